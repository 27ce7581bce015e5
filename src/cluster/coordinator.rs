//! Carries out the coordinator's decisions on etcd and the shards.
//!
//! Every write is conditional on the snapshot that it was decided on, so two nodes that both
//! believe themselves the coordinator do no harm, and a successor needs nothing handed over.

use std::time::Duration;

use futures_util::future::join_all;
use redis::AsyncConnectionConfig;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    ClusterOptions, Error, Etcd, Key, Outcome, PastChange, Request, Snapshot,
    decide::{Circumstances, Step, decide, shards_to_fail_over},
    stamp, unix_millis,
};
use crate::ring::{Address, Phase, RoutingState, Shard};

const SHARD_CALL_TIMEOUT: Duration = Duration::from_millis(500);
/// A shard that keeps dying wherever it is put, from overload say, gets this many standbys...
const FAILOVERS_PER_WINDOW: usize = 2;
/// ...in this long.
const FAILOVER_WINDOW: Duration = Duration::from_secs(600);
/// A handover takes four versions, so the history has about the last fifty.
const HISTORY_VERSIONS: u64 = 200;

pub(super) struct Coordinator {
    options: ClusterOptions,
    lease_ttl: Duration,
    quiet_until: Instant,
    saw_etcd_behind: bool,
    /// The revision of the routing state last seen, and since when.
    step_since: (i64, Instant),
    failovers: Vec<(String, Instant)>,
}

impl Coordinator {
    pub fn new(options: ClusterOptions, lease_ttl: Duration) -> Self {
        let now = Instant::now();
        Self {
            options,
            lease_ttl,
            quiet_until: now,
            saw_etcd_behind: false,
            step_since: (0, now),
            failovers: Vec::new(),
        }
    }

    /// Does nothing for a lease period, in which the nodes that etcd forgot register again.
    pub fn wait_for_others(&mut self) {
        self.quiet_until = Instant::now() + self.lease_ttl;
    }

    /// Takes at most one step. Returns whether there is reason to read etcd again at once.
    pub async fn step(&mut self, etcd: &Etcd, snapshot: &Snapshot) -> Result<bool, Error> {
        let is_etcd_behind = snapshot.nodes.iter().any(|node| {
            let in_etcd = snapshot.state.as_ref().map_or(0, |state| state.version);
            node.ahead.as_ref().is_some_and(|ahead| ahead.state.version.max(ahead.stamp) > in_etcd)
        });
        if is_etcd_behind && !self.saw_etcd_behind {
            self.wait_for_others();
        }
        self.saw_etcd_behind = is_etcd_behind;
        if self.step_since.0 != snapshot.state_revision {
            self.step_since = (snapshot.state_revision, Instant::now());
        }
        if Instant::now() < self.quiet_until {
            return Ok(false);
        }
        for shard in shards_to_fail_over(snapshot) {
            if self.fail_over(etcd, snapshot, shard).await? {
                return Ok(true);
            }
        }

        let is_overdue = self.step_since.1.elapsed() > self.lease_ttl;
        match decide(
            snapshot,
            Circumstances { unix_millis: unix_millis(), lineage: rand::random(), is_overdue },
        ) {
            None => return Ok(false),
            Some(Step::Write(next)) => self.write_state(etcd, snapshot, &next).await?,
            Some(Step::Repair(shard)) => {
                warn!(shard = shard.name, address = %shard.address, "etcd went backwards; registering the shard again");
                let key = Key::Shard(&shard.name);
                let write = etcd.write().if_none_changed_after(key, snapshot.revision);
                write.put(key, shard.address.expose()).commit().await?;
            }
            Some(Step::Evict(node)) => {
                warn!(node = node.name, "evicting a node that holds up a failover");
                metrics::counter!("ringway_evictions_total").increment(1);
                etcd.evict(node).await?;
            }
        }
        Ok(true)
    }

    async fn write_state(&self, etcd: &Etcd, snapshot: &Snapshot, next: &RoutingState) -> Result<(), Error> {
        let is_new_step = snapshot.state.as_ref().is_none_or(|state| state.version != next.version);
        if is_new_step && matches!(next.phase, Phase::Switch | Phase::Release) {
            self.stamp(snapshot, next).await;
        }
        let mut write = etcd
            .write()
            .if_at(Key::State, snapshot.state_revision)
            .if_no_node_joined_after(snapshot.revision)
            .put_json(Key::State, next);
        if let Some(past) = ended_change(snapshot.state.as_ref(), next) {
            let [key, oldest] =
                [next.version, next.version.saturating_sub(HISTORY_VERSIONS)].map(|v| format!("{v:020}"));
            write = write.put_json(Key::Past(&key), &past).delete_range(Key::Past(""), Key::Past(&oldest));
        }
        if write.commit().await? {
            let (phase, by) = (next.phase.as_str(), &next.change.by);
            info!(version = next.version, phase, from = %next.from, to = %next.to, ?by, "wrote the routing state");
        }
        Ok(())
    }

    async fn stamp(&self, snapshot: &Snapshot, next: &RoutingState) {
        let mut set = redis::cmd("SET");
        set.arg(stamp::key(&self.options.redis_prefix(), next)).arg(next.barrier);
        set.arg("EX").arg(stamp::LIFETIME_SECONDS);
        let stamp = async |shard: &Shard| {
            if self.call::<()>(&shard.address, &set).await.is_none() {
                warn!(shard = shard.name, "could not stamp the shard; going on without");
            }
        };
        join_all(next.shards().filter(|shard| !snapshot.is_dead(shard)).map(stamp)).await;
    }

    /// Gives the shard's name a working standby's address. The handover follows as for any other
    /// change of address.
    async fn fail_over(&mut self, etcd: &Etcd, snapshot: &Snapshot, shard: &Shard) -> Result<bool, Error> {
        self.failovers.retain(|(_, when)| when.elapsed() < FAILOVER_WINDOW);
        if self.failovers.iter().filter(|(name, _)| *name == shard.name).count() >= FAILOVERS_PER_WINDOW {
            return Ok(false);
        }
        let role = redis::cmd("ROLE");
        let roles = join_all(
            snapshot.free_standbys().map(|(_, address)| self.call::<Vec<redis::Value>>(address, &role)),
        );
        let primary = redis::Value::BulkString(b"master".into());
        let mut answers = snapshot.free_standbys().zip(roles.await);
        let working =
            answers.find(|(_, role)| role.as_ref().is_some_and(|role| role.first() == Some(&primary)));
        let Some(((standby, address), _)) = working else { return Ok(false) };

        let request = Request { by: format!("failover of {} to {standby}", shard.name), pace: None };
        let swapped = etcd
            .write()
            .if_at(Key::Standby(standby), snapshot.standbys[standby].revision)
            .if_at(
                Key::Shard(&shard.name),
                snapshot.shards.get(&shard.name).map_or(0, |stored| stored.revision),
            )
            .put(Key::Shard(&shard.name), address.expose())
            .delete(Key::Standby(standby))
            .put_json(Key::Request, &request);
        if swapped.commit().await? {
            warn!(shard = shard.name, standby, %address, "most nodes find the shard dead; failing over");
            metrics::counter!("ringway_failovers_total").increment(1);
            self.failovers.push((shard.name.clone(), Instant::now()));
        }
        Ok(true)
    }

    async fn call<T: redis::FromRedisValue>(&self, address: &Address, command: &redis::Cmd) -> Option<T> {
        let client = self.options.shard_access.redis_client(address.expose()).ok()?;
        let limit = Some(SHARD_CALL_TIMEOUT);
        let config = AsyncConnectionConfig::new().set_connection_timeout(limit).set_response_timeout(limit);
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await.ok()?;
        command.query_async(&mut connection).await.ok()
    }
}

fn ended_change(state: Option<&RoutingState>, next: &RoutingState) -> Option<PastChange> {
    let outcome = match (state.map(|state| (state.phase, state.version + 1)), next.phase) {
        (None, _) if next.version == 1 => Outcome::Finished,
        (Some((Phase::Release, version)), Phase::Stable) if version == next.version => Outcome::Finished,
        (Some((Phase::Listen, version)), Phase::Stable) if version == next.version => Outcome::Aborted,
        _ => return None,
    };
    Some(PastChange {
        version: next.version,
        by: next.change.by.clone(),
        started_at: next.change.started_at,
        ended_at: unix_millis(),
        from: state.map(|state| state.from.clone()),
        to: state.unwrap_or(next).to.clone(),
        outcome,
    })
}
