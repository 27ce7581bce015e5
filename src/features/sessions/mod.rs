//! "This connection is here until it leaves or its node stops renewing."
//!
//! A session puts a user in a group: a channel, a room, or the user's own ID. A node renews one lease per
//! partition, however many sessions it holds, and the first node to find a lease expired removes its
//! sessions. Redis decides each change atomically, and the node that made it reports it; if that
//! node dies first, the one that reaps it does. A node refills a Redis that lost its sessions, without
//! reporting them again.

mod ledger;
mod numbered;
mod partition;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join};
use tokio::sync::{mpsc, oneshot};

use self::partition::{Order, Partition};
use crate::store::{self, Command, Script, StateRedis, StoreError};

/// Lets a Redis Cluster spread the groups. Part of the stored format.
const PARTITIONS: usize = 16;

static PLAIN: Script = Script::new(concat!(include_str!("plain.lua"), include_str!("apply.lua")));

/// For a feature that keeps state of its own in step with its sessions, and decides what is reported.
#[derive(Clone)]
pub struct Rules {
    /// The rules in Lua, followed by `apply.lua`, which describes them.
    pub script: &'static Script,
    /// JSON, for the script.
    pub settings: String,
    /// The longest time between two of the script's ticks.
    pub tick: Duration,
    /// How long a partition rests after a write, so that the next ones share a step.
    pub pause: Duration,
}

/// Who is present.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub user: String,
    /// Whatever the feature wants back when it lists the group, or hears of a change.
    pub info: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChangeKind {
    Joined,
    Left,
    /// Its node stopped renewing.
    Expired,
}

/// Reported on one node of the cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub kind: ChangeKind,
    pub group: Arc<str>,
    pub member: Member,
    /// This was the user's first session in the group, or their last.
    pub user_changed: bool,
    /// This was the group's first session, or its last.
    pub group_changed: bool,
    /// Unix milliseconds by Redis's clock, which orders the reports of different nodes.
    pub time: i64,
}

/// Dropping it leaves the group.
#[must_use]
pub struct Session {
    number: u64,
    partition: mpsc::UnboundedSender<Order>,
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.partition.send(Order::Leave(self.number));
    }
}

#[derive(Clone)]
pub struct Sessions(Arc<Inner>);

struct Inner {
    redis: StateRedis,
    /// Each partition's key prefix, and its task. The task takes orders at once, even while Redis is down.
    partitions: Vec<(String, mpsc::UnboundedSender<Order>)>,
    next_number: AtomicU64,
}

impl Sessions {
    /// `kind` names these sessions in keys and metrics. A dead node's sessions end after about `lease`.
    /// `report` must not block.
    pub fn start(
        redis: &StateRedis,
        kind: &'static str,
        lease: Duration,
        report: impl Fn(Change) + Send + Sync + 'static,
    ) -> Self {
        let rules = Rules { script: &PLAIN, settings: "{}".into(), tick: lease, pause: Duration::ZERO };
        Self::with_rules(redis, kind, lease, &rules, report)
    }

    /// [`Self::start`], with `rules` deciding what is reported.
    pub fn with_rules(
        redis: &StateRedis,
        kind: &'static str,
        lease: Duration,
        rules: &Rules,
        report: impl Fn(Change) + Send + Sync + 'static,
    ) -> Self {
        let node = format!("{:016x}", rand::random::<u64>());
        let report: Arc<dyn Fn(Change) + Send + Sync> = Arc::new(report);
        let partitions = (0..PARTITIONS).map(|index| {
            let key = format!("{}sessions:1:{{{kind}:{index}}}", redis.prefix());
            let (orders, queue) = mpsc::unbounded_channel();
            let partition = Partition::new(
                redis.clone(),
                kind,
                key.clone(),
                node.clone(),
                lease,
                rules.clone(),
                report.clone(),
            );
            tokio::spawn(partition.run(queue));
            (key, orders)
        });
        Self(Arc::new(Inner {
            partitions: partitions.collect(),
            redis: redis.clone(),
            next_number: 0.into(),
        }))
    }

    /// Never fails: while Redis is down the session waits in this node.
    pub fn join(&self, group: &str, member: &Member) -> Session {
        let number = self.0.next_number.fetch_add(1, Ordering::Relaxed);
        let partition = self.partition(group).1.clone();
        _ = partition.send(Order::Join(number, group.into(), member.encode()));
        Session { number, partition }
    }

    /// Has the [`Rules`] run their `touched` for `group`, once for all calls that wait together.
    pub fn touch(&self, group: &str) {
        _ = self.partition(group).1.send(Order::Touch(group.into()));
    }

    /// Waits until this node's earlier joins and leaves of `group` are stored and reported, or have failed.
    pub fn settled(&self, group: &str) -> impl Future<Output = ()> + use<> {
        settle(&self.partition(group).1)
    }

    /// The same for every group, before the node exits.
    pub async fn flush(&self) {
        join_all(self.0.partitions.iter().map(|(_, partition)| settle(partition))).await;
    }

    /// One entry per session, on any node.
    pub async fn members(&self, group: &str) -> Result<Vec<Member>, StoreError> {
        let sessions: Vec<Vec<u8>> = self.0.redis.run(self.command("HVALS", "group", group)).await?;
        Ok(sessions.into_iter().filter_map(|session| Member::decode(session.into())).collect())
    }

    /// The users in a group, and how many sessions each has.
    pub async fn users(&self, group: &str) -> Result<HashMap<String, u32>, StoreError> {
        self.0.redis.run(self.command("HGETALL", "users", group)).await
    }

    /// How many sessions a group has, and how many users.
    pub async fn count(&self, group: &str) -> Result<(u32, u32), StoreError> {
        let length = |kind| self.0.redis.run(self.command("HLEN", kind, group));
        try_join(length("group"), length("users")).await
    }

    /// The number that the [`Rules`] keep at `key(kind, group)`, for each group, in one round trip.
    pub async fn numbers(&self, kind: &str, groups: &[&str]) -> Result<Vec<Option<i64>>, StoreError> {
        let Inner { redis, partitions, .. } = &*self.0;
        let mut reads = Vec::new();
        reads.resize_with(if redis.is_cluster() { PARTITIONS } else { 1 }, || None::<(Command, Vec<usize>)>);
        // Polls come here 50 groups at a time, so one buffer serves every key.
        let (mut key, count) = (String::new(), reads.len());
        for (index, group) in groups.iter().enumerate() {
            let partition = store::partition(group, PARTITIONS);
            key.clear();
            key.extend([&partitions[partition].0, ":", kind, ":", group]);
            let read = &mut reads[partition % count];
            let (command, mut indexes) = match read.take() {
                Some((command, indexes)) => (command.arg(&key), indexes),
                None => (Command::new("MGET", &key), Vec::with_capacity(groups.len() / count)),
            };
            indexes.push(index);
            *read = Some((command, indexes));
        }
        let run = |(command, indexes)| (redis.run::<Vec<Option<i64>>>(command), indexes);
        let mut numbers = vec![None; groups.len()];
        for (reply, indexes) in Vec::from_iter(reads.into_iter().flatten().map(run)) {
            indexes.into_iter().zip(reply.await?).for_each(|(index, number)| numbers[index] = number);
        }
        Ok(numbers)
    }

    /// Deletes what the [`Rules`] keep at `key(kind, group)`.
    pub async fn delete(&self, kind: &str, group: &str) -> Result<(), StoreError> {
        self.0.redis.run(self.command("DEL", kind, group)).await
    }

    fn command(&self, name: &str, kind: &str, group: &str) -> Command {
        Command::new(name, &self.key(kind, group))
    }

    fn key(&self, kind: &str, group: &str) -> String {
        [&self.partition(group).0, kind, group].join(":")
    }

    fn partition(&self, group: &str) -> &(String, mpsc::UnboundedSender<Order>) {
        &self.0.partitions[store::partition(group, PARTITIONS)]
    }
}

fn settle(partition: &mpsc::UnboundedSender<Order>) -> impl Future<Output = ()> + use<> {
    let (done, settled) = oneshot::channel();
    _ = partition.send(Order::Settle(done));
    async move { _ = settled.await }
}

impl Member {
    /// `<length of user>:<user><info>`
    fn encode(&self) -> Bytes {
        [format!("{}:{}", self.user.len(), self.user).as_bytes(), &self.info].concat().into()
    }

    fn decode(stored: Bytes) -> Option<Self> {
        let start = stored.iter().position(|&byte| byte == b':')? + 1;
        let end = start.checked_add(str::from_utf8(&stored[..start - 1]).ok()?.parse().ok()?)?;
        Some(Self { user: str::from_utf8(stored.get(start..end)?).ok()?.into(), info: stored.slice(end..) })
    }
}
