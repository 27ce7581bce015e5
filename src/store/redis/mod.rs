//! The state Redis: one server, Sentinel or Redis Cluster behind one handle.
//!
//! Commands issued at about the same time share a pipeline, and those on one key run in the order of
//! their calls. None runs twice. One that fails may or may not have run.

mod dispatch;
mod servers;
mod target;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use futures_util::future::try_join_all;
use redis::cluster_routing::Slot;
use redis::{Cmd, FromRedisValue, ToRedisArgs};
use tokio::sync::{mpsc, oneshot};

use self::dispatch::Request;
use self::servers::Servers;
use self::target::{Kind, Target};
use super::StoreError;
use crate::cluster::Access;

const QUEUE: usize = 65_536;
/// Keeps one `MGET` from holding the server for long.
const KEYS_PER_READ: usize = 1000;

/// A Lua script, loaded on each server when it is first needed there. Keep it in a `static`.
pub struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }

    /// A call with these `KEYS`: at least one, and all with one `{hash tag}` if Redis is a cluster.
    pub fn call<K: AsRef<str>>(&'static self, keys: &[K]) -> Command {
        let mut command = redis::cmd("EVALSHA");
        command.arg(self.hash()).arg(keys.len());
        for key in keys {
            command.arg(key.as_ref());
        }
        Command { command, script: Some(self), slot: Slot::for_key(keys[0].as_ref()) }
    }

    fn hash(&self) -> &str {
        self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().into())
    }
}

/// A command and the slot that it belongs to.
#[derive(Clone)]
pub struct Command {
    command: Cmd,
    script: Option<&'static Script>,
    slot: Slot,
}

impl Command {
    /// A command whose first argument is its key: `Command::new("SET", &key).arg(value)`.
    pub fn new(name: &str, key: &str) -> Self {
        let mut command = redis::cmd(name);
        command.arg(key);
        Self { command, script: None, slot: Slot::for_key(key) }
    }

    #[must_use]
    pub fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }
}

#[derive(Clone)]
pub struct StateRedis {
    queue: mpsc::Sender<Request>,
    prefix: Arc<str>,
    is_cluster: bool,
    errors: metrics::Counter,
}

impl StateRedis {
    /// Checks the settings and connects in the background. `prefix` is the cluster's Redis prefix.
    pub fn new(url: &str, access: &Access, prefix: String) -> Result<Self, StoreError> {
        Self::named("state", url, access, prefix)
    }

    /// A further Redis, which logs and metrics call `store`.
    pub fn named(
        store: &'static str,
        url: &str,
        access: &Access,
        prefix: String,
    ) -> Result<Self, StoreError> {
        super::describe_metrics();
        let servers = Servers::new(Target::parse(url)?, access)?;
        let is_cluster = servers.target.kind == Kind::Cluster;
        let (queue, requests) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            let first = servers.locate().await;
            tokio::select! {
                () = dispatch::run(&servers, requests) => {}
                () = servers.follow(store, first) => {}
            }
        });
        let errors = metrics::counter!("ringway_store_errors_total", "store" => store);
        Ok(Self { queue, prefix: prefix.into(), is_cluster, errors })
    }

    /// What every key must start with. Follow it with the feature's name and its format's version.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether the keys of one command must share a hash tag.
    pub fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    /// Queues the command before it returns; dropping the future only ignores the reply.
    pub fn run<T: FromRedisValue>(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T> {
        let Command { command, script, slot } = command;
        let (reply, answer) = oneshot::channel();
        // A full queue drops the request, and with it `reply`.
        _ = self.queue.try_send(Request { command, script, slot: self.is_cluster.then_some(slot), reply });
        let errors = self.errors.clone();
        async move {
            let overloaded = |_| Err(StoreError::Redis("too many commands are waiting".into()));
            let value = answer.await.unwrap_or_else(overloaded).inspect_err(|_| errors.increment(1))?;
            Ok(T::from_redis_value(value)?)
        }
    }

    /// The strings at `keys`, in order, whatever their slots, in one round trip.
    pub async fn get_many<K: AsRef<str>>(&self, keys: &[K]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let groups = self.batches(keys.iter().map(AsRef::as_ref), KEYS_PER_READ);
        let reads = groups.iter().map(|group| {
            let first = Command::new("MGET", keys[group[0]].as_ref());
            self.run::<Vec<Option<Vec<u8>>>>(
                group[1..].iter().fold(first, |read, &i| read.arg(keys[i].as_ref())),
            )
        });
        let replies = try_join_all(reads).await?;
        let mut values = vec![None; keys.len()];
        for (&index, value) in groups.iter().flatten().zip(replies.into_iter().flatten()) {
            values[index] = value;
        }
        Ok(values)
    }

    /// Splits `keys` into batches of at most `size` that one command may name, as ascending indexes.
    pub fn batches<'k>(&self, keys: impl Iterator<Item = &'k str>, size: usize) -> Vec<Vec<usize>> {
        let mut by_slot: HashMap<Option<Slot>, Vec<usize>> = HashMap::new();
        for (index, key) in keys.enumerate() {
            by_slot.entry(self.is_cluster.then(|| Slot::for_key(key))).or_default().push(index);
        }
        by_slot.values().flat_map(|indexes| indexes.chunks(size).map(Vec::from)).collect()
    }
}
