//! The ring as the demo page shows it, and the three buttons that change it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::cluster::{Etcd, Snapshot};
use crate::local::{Cluster, Shard, wait_for};
use crate::ring::{Address, Placement, RingEntry, RoutingState};

/// A killed shard that no standby has replaced by then comes back by itself.
const OUTAGE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Add,
    Remove,
    Kill,
}

pub struct Buttons {
    cluster: Arc<Cluster>,
    keys: Etcd,
    /// Held until a press has run its course.
    busy: Arc<Mutex<()>>,
}

impl Buttons {
    pub async fn new(cluster: Arc<Cluster>) -> Result<Self> {
        Ok(Self { keys: cluster.keys().await?, cluster, busy: Arc::default() })
    }

    async fn read(&self) -> Result<(RoutingState, Snapshot)> {
        let snapshot = self.keys.snapshot().await?;
        Ok((snapshot.state.clone().context("etcd holds no routing state")?, snapshot))
    }

    /// A failover moves a name to another server, so servers are found by address.
    fn server_at(&self, address: &Address) -> Option<&Shard> {
        self.cluster
            .shards
            .iter()
            .chain(&self.cluster.standbys)
            .find(|server| server.url() == address.expose())
    }

    pub async fn view(&self) -> Result<Value> {
        let (state, snapshot) = self.read().await?;
        let shards = state.to.shards.iter().map(|shard| {
            let killed = self.server_at(&shard.address).is_some_and(|server| server.exit_status().is_some());
            json!({"name": shard.name, "up": !killed})
        });
        let idle = self.busy.try_lock().is_ok() && snapshot.is_settled();
        let actions = [
            (Action::Add, spare(&state, &snapshot).is_some()),
            (Action::Remove, state.to.shards.len() > 1),
            (Action::Kill, true),
        ];
        let actions =
            actions.into_iter().filter_map(|(action, possible)| (idle && possible).then_some(action));
        Ok(json!({
            "version": state.version,
            "phase": state.phase,
            "shards": shards.collect::<Vec<_>>(),
            "actions": actions.collect::<Vec<_>>(),
        }))
    }

    /// The name of each publisher's shard.
    pub async fn locate(&self, publishers: &[String]) -> Result<Vec<String>> {
        let placement = Placement::new(self.read().await?.0.to);
        Ok(publishers.iter().map(|publisher| placement.shard_of(publisher).name.clone()).collect())
    }

    pub async fn press(self: &Arc<Self>, action: Action) -> Result<()> {
        let (state, snapshot) = self.read().await?;
        let busy = self.busy.clone().try_lock_owned().ok().filter(|_| snapshot.is_settled());
        let busy = busy.context("The last change has not finished yet.")?;
        let mut ring = state.to.entries();
        match action {
            Action::Add => {
                ring.push(RingEntry::from(spare(&state, &snapshot).context("No spare shard is left.")?))
            }
            Action::Remove => {
                ensure!(ring.len() > 1, "A ring needs at least one shard.");
                ring.pop();
            }
            Action::Kill => {
                let victim =
                    state.to.shards.choose(&mut rand::rng()).context("The ring is empty.")?.address.clone();
                let buttons = self.clone();
                tokio::spawn(async move {
                    if let Err(error) = buttons.kill_and_recycle(&victim).await {
                        eprintln!("Cannot kill and restart {victim}: {error:#}");
                    }
                    drop(busy);
                });
                return Ok(());
            }
        }
        Ok(self.keys.put_ring(&ring).await?)
    }

    /// The killed server returns as the next standby, so the button works any number of times.
    async fn kill_and_recycle(&self, address: &Address) -> Result<()> {
        let server = self.server_at(address).context("`ringway dev` did not start it")?;
        server.kill();
        let replaced = wait_for("the failover", || async {
            ensure!(
                self.read().await?.0.shards().all(|shard| shard.address != *address),
                "still in the ring"
            );
            Ok(())
        });
        let replaced = matches!(tokio::time::timeout(OUTAGE, replaced).await, Ok(Ok(())));
        server.restart().await?;
        if replaced {
            self.keys.add_standby(&format!("standby_{}", server.address().port()), address).await?;
        }
        Ok(())
    }
}

/// The first registered shard that is not in the ring.
fn spare<'a>(state: &RoutingState, snapshot: &'a Snapshot) -> Option<&'a str> {
    snapshot.shards.keys().map(String::as_str).find(|name| state.to.shard(name).is_none())
}
