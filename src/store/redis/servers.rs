//! Finds the servers that hold the data now, and keeps one connection to each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Value, cmd};
use tokio::sync::Notify;

use super::target::{Kind, Target};
use crate::cluster::{Access, Secret};
use crate::store::StoreError;

/// Below the SDKs' five seconds, so that a client hears our error and not its own timeout.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A planned failover breaks no connection, so it has to be looked for.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Server {
    pub address: Arc<str>,
    pub connection: MultiplexedConnection,
    /// Hashes of the scripts that this connection has loaded.
    pub scripts: Mutex<HashSet<&'static str>>,
}

/// First slot, last slot and their primary.
type SlotRange = (u16, u16, Arc<str>);

#[derive(Default)]
struct Layout {
    /// The one primary, unless this is a cluster.
    only: Option<Arc<str>>,
    ranges: Vec<SlotRange>,
    owners: HashMap<Slot, Arc<str>>,
    connected: HashMap<Arc<str>, Arc<Server>>,
    last_error: Option<StoreError>,
}

pub(super) struct Servers {
    pub target: Target,
    access: Access,
    layout: RwLock<Layout>,
    /// Sentinels or cluster members to ask, the last that answered first.
    guides: Mutex<Vec<Arc<str>>>,
    changed: Notify,
}

impl Servers {
    pub fn new(target: Target, access: &Access) -> Result<Self, StoreError> {
        let guides = Mutex::new(target.seeds.iter().map(|seed| seed.as_str().into()).collect());
        let servers = Self {
            target,
            access: access.clone(),
            layout: RwLock::default(),
            guides,
            changed: Notify::new(),
        };
        // An unreadable certificate should stop the node now, not fail each call later.
        servers.client(&servers.target.seeds[0])?;
        Ok(servers)
    }

    /// Fails at once while the slot's server is away. `slot` is `None` outside a cluster.
    pub fn for_slot(&self, slot: Option<Slot>) -> Result<Arc<Server>, StoreError> {
        let layout = self.layout.read();
        let address = slot.map_or(layout.only.as_ref(), |slot| layout.owners.get(&slot));
        address.and_then(|address| layout.connected.get(address).cloned()).ok_or_else(|| {
            layout.last_error.clone().unwrap_or_else(|| StoreError::Redis("no server holds this key".into()))
        })
    }

    /// The server that a redirection names.
    pub async fn redirected_to(&self, address: &str) -> Result<Arc<Server>, StoreError> {
        self.changed.notify_one();
        self.connect(address).await
    }

    /// Gives up a connection, so that calls fail at once until there is a new one.
    pub fn lose(&self, server: &Arc<Server>, cause: impl std::fmt::Display) -> StoreError {
        let error = StoreError::Redis(format!("{}: {cause}", server.address));
        let mut layout = self.layout.write();
        if layout.connected.get(&server.address).is_some_and(|current| Arc::ptr_eq(current, server)) {
            layout.connected.remove(&server.address);
            layout.last_error = Some(error.clone());
            self.changed.notify_one();
        }
        error
    }

    /// Follows failovers for ever, starting from the outcome of a first `locate`.
    pub async fn follow(&self, store: &'static str, mut outcome: Result<(), StoreError>) {
        let up = metrics::gauge!("ringway_store_up", "store" => store);
        let mut was_up = true;
        loop {
            match &outcome {
                Ok(()) if !was_up => tracing::info!(store, "the state Redis is back"),
                Err(error) if was_up => tracing::warn!(store, %error, "the state Redis is unavailable"),
                _ => {}
            }
            was_up = outcome.is_ok();
            up.set(u8::from(was_up));
            tokio::time::sleep(RETRY).await;
            if was_up {
                _ = tokio::time::timeout(LOOK_AGAIN, self.changed.notified()).await;
            }
            outcome = self.locate().await;
        }
    }

    /// Learns who the primaries are, and checks or makes a connection to each.
    pub async fn locate(&self) -> Result<(), StoreError> {
        let found = match self.target.kind {
            Kind::Single => {
                self.layout.write().only = Some(self.target.seeds[0].as_str().into());
                Ok(())
            }
            _ => self.ask_guides().await,
        };
        let primaries: HashSet<_> = {
            let layout = self.layout.read();
            layout.only.iter().chain(layout.ranges.iter().map(|range| &range.2)).cloned().collect()
        };
        let checked = join_all(primaries.iter().map(|address| self.check_primary(address))).await;
        let outcome = found.and(checked.into_iter().collect());
        if let Err(error) = &outcome {
            self.layout.write().last_error = Some(error.clone());
        }
        outcome
    }

    async fn check_primary(&self, address: &str) -> Result<(), StoreError> {
        let server = self.connect(address).await?;
        match cmd("PING").exec_async(&mut server.connection.clone()).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.lose(&server, error)),
        }
    }

    async fn ask_guides(&self) -> Result<(), StoreError> {
        let guides = self.guides.lock().clone();
        let mut outcome = Ok(());
        for guide in guides {
            outcome = match &self.target.kind {
                Kind::Sentinel { name, .. } => self.ask_sentinel(&guide, name).await,
                _ => self.ask_member(&guide).await,
            };
            if outcome.is_ok() {
                self.guides.lock().sort_by_key(|other| *other != guide);
                break;
            }
            self.layout.write().connected.remove(&guide);
        }
        outcome
    }

    async fn ask_sentinel(&self, sentinel: &str, name: &str) -> Result<(), StoreError> {
        let mut connection = self.connect(sentinel).await?.connection.clone();
        let primary: Option<(String, u16)> =
            cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut connection).await?;
        let (host, port) = primary
            .ok_or_else(|| StoreError::Redis(format!("the sentinel {sentinel} watches no `{name}`")))?;
        self.layout.write().only = Some(address(&host, port, sentinel));
        Ok(())
    }

    async fn ask_member(&self, member: &str) -> Result<(), StoreError> {
        let mut connection = self.connect(member).await?.connection.clone();
        let rows: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
        let mut ranges: Vec<_> = rows.iter().filter_map(|row| slot_range(row, member)).collect();
        if ranges.is_empty() {
            return Err(StoreError::Redis(format!("the cluster member {member} knows of no slots")));
        }
        ranges.sort();
        let mut layout = self.layout.write();
        if layout.ranges != ranges {
            let mut guides = self.guides.lock();
            guides.retain(|guide| self.is_seed(guide));
            layout.owners.clear();
            for (first, last, owner) in &ranges {
                layout
                    .owners
                    .extend((*first..=*last).filter_map(Slot::new).map(|slot| (slot, owner.clone())));
                if !guides.contains(owner) {
                    guides.push(owner.clone());
                }
            }
            layout.connected.retain(|address, _| guides.contains(address));
            layout.ranges = ranges;
        }
        Ok(())
    }

    async fn connect(&self, address: &str) -> Result<Arc<Server>, StoreError> {
        if let Some(server) = self.layout.read().connected.get(address) {
            return Ok(server.clone());
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let connection = self
            .client(address)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(|error| StoreError::Redis(format!("{address}: {error}")))?;
        let server = Arc::new(Server { address: address.into(), connection, scripts: Mutex::default() });
        Ok(self.layout.write().connected.entry(server.address.clone()).or_insert(server).clone())
    }

    fn client(&self, address: &str) -> Result<Client, StoreError> {
        let client = match &self.target.kind {
            Kind::Sentinel { user, password, .. } if self.is_seed(address) => {
                let mut access = self.access.clone();
                if let Some(password) = password {
                    (access.user, access.password) = (user.clone(), Some(Secret::new(password.clone())));
                }
                access.redis_client(&self.target.sentinel_url(address))
            }
            _ => self.access.redis_client(&self.target.server_url(address)),
        };
        client.map_err(|error| StoreError::Settings(format!("the state Redis: {error}")))
    }

    fn is_seed(&self, address: &str) -> bool {
        self.target.seeds.iter().any(|seed| seed == address)
    }
}

fn slot_range(row: &[Value], asked: &str) -> Option<SlotRange> {
    let [first, last, Value::Array(primary), ..] = row else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();
    let host = String::from_redis_value_ref(primary.first()?).unwrap_or_default();
    Some((number(first)?, number(last)?, address(&host, number(primary.get(1)?)?, asked)))
}

/// Redis leaves the host empty to mean "the one you asked", and writes IPv6 without brackets.
pub(super) fn address(host: &str, port: u16, asked: &str) -> Arc<str> {
    match host {
        "" => format!("{}:{port}", asked.rsplit_once(':').map_or(asked, |(host, _)| host)),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
    .into()
}
