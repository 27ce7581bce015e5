//! Reads and writes of the cluster's keys, through whichever member of etcd answers.

use std::{error::Error as _, sync::Arc, time::Duration};

use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp,
    TxnOpResponse, WatchOptions, WatchStream,
};
use parking_lot::Mutex;
use serde::Serialize;

use super::{ClusterOptions, Error, Key, Keys, PastChange, Registration, Snapshot, keys::LIVE_KEYS};
use crate::ring::{Address, RingEntry};

/// Short enough to try another member within a lease period.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to etcd. Clones share it.
///
/// The client crate would pick a member at random for each call, dead or not. This sticks to one
/// until it fails, and then tries each of the others once, so every call must be safe to repeat.
#[derive(Clone)]
pub struct Etcd {
    keys: Keys,
    members: Arc<[(String, ConnectOptions)]>,
    current: Arc<Mutex<Current>>,
}

#[derive(Default)]
struct Current {
    failures: usize,
    client: Option<Client>,
}

impl Etcd {
    /// Checks the settings, without connecting.
    pub fn new(options: &ClusterOptions) -> Result<Self, Error> {
        let member = |url: &String| {
            let url = url.trim();
            if url.contains('@') {
                return Err(Error::Settings(
                    "give etcd's user and password as settings, not in its URL".into(),
                ));
            }
            let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
            match url::Url::parse(&url).as_ref().map(url::Url::scheme) {
                Ok(scheme @ ("http" | "https")) => {
                    Ok((url.clone(), options.etcd_access.etcd_options(scheme == "https")?))
                }
                _ => Err(Error::Settings(format!("{url:?} is not an etcd URL such as http://host:2379"))),
            }
        };
        let members: Arc<[_]> = options.etcd.iter().map(member).collect::<Result<_, _>>()?;
        if members.is_empty() {
            return Err(Error::Settings("no etcd URL is set".into()));
        }
        Ok(Self { keys: Keys::new(&options.prefix)?, members, current: Arc::default() })
    }

    /// Checks the settings and that etcd answers.
    pub async fn connect(options: &ClusterOptions) -> Result<Self, Error> {
        let etcd = Self::new(options)?;
        etcd.snapshot().await?;
        Ok(etcd)
    }

    /// The names of this cluster's keys.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// Reads every live key at one revision.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        Ok(self.write().commit_and_read().await?.1)
    }

    /// The handovers that have ended, newest first.
    pub async fn history(&self) -> Result<Vec<PastChange>, Error> {
        let prefix = &self.keys.path(Key::Past(""));
        let options = || Some(GetOptions::new().with_prefix());
        let found = self.call(|mut client| async move { client.get(&**prefix, options()).await }).await?;
        Ok(found.kvs().iter().rev().filter_map(|pair| serde_json::from_slice(pair.value()).ok()).collect())
    }

    /// Starts a transaction.
    pub fn write(&self) -> Write<'_> {
        Write { etcd: self, conditions: Vec::new(), operations: Vec::new() }
    }

    /// Registers a shard, or gives it a new address.
    pub async fn add_shard(&self, name: &str, address: &Address) -> Result<(), Error> {
        self.write().put(Key::Shard(name), address.expose()).commit().await.map(drop)
    }

    /// Registers a spare for failover.
    pub async fn add_standby(&self, name: &str, address: &Address) -> Result<(), Error> {
        self.write().put(Key::Standby(name), address.expose()).commit().await.map(drop)
    }

    /// Sets the wanted ring, whatever it was.
    pub async fn put_ring(&self, entries: &[RingEntry]) -> Result<(), Error> {
        self.write().put_json(Key::Ring, entries).commit().await.map(drop)
    }

    /// Asks a node to drain. The request goes when the node does.
    pub async fn request_drain(&self, node: &Registration) -> Result<(), Error> {
        self.write().put_leased(Key::Drain(&node.id), "", node.lease).commit().await.map(drop)
    }

    /// Ends a node's registration, so that a handover no longer waits for it.
    pub async fn evict(&self, node: &Registration) -> Result<(), Error> {
        self.revoke_lease(node.lease).await
    }

    pub(super) async fn grant_lease(&self, ttl: Duration) -> Result<i64, Error> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        self.call(|mut client| async move { Ok(client.lease_grant(seconds, None).await?.id()) }).await
    }

    /// Returns whether the lease still exists.
    pub(super) async fn renew_lease(&self, lease: i64) -> Result<bool, Error> {
        // Opening the stream renews once and checks the answer.
        self.call(|mut client| async move {
            match client.lease_keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })
        .await
    }

    pub(super) async fn revoke_lease(&self, lease: i64) -> Result<(), Error> {
        self.call(|mut client| async move { client.lease_revoke(lease).await.map(drop) }).await
    }

    /// Watches every key of the cluster from now on. The stream's messages say only that it is
    /// time to read again, so compaction or a restore cannot make a reader miss a change.
    pub(super) async fn watch(&self) -> Result<WatchStream, Error> {
        self.call(|mut client| async move {
            let [config, own] = self.keys.watched();
            let mut stream = client.watch(config, Some(WatchOptions::new().with_prefix())).await?;
            stream.watch(own, Some(WatchOptions::new().with_prefix())).await?;
            let mut created = 0;
            while created < 2 {
                match stream.message().await? {
                    Some(message) if !message.canceled() => created += usize::from(message.created()),
                    refused => {
                        let reason =
                            refused.as_ref().map_or("the stream ended", |message| message.cancel_reason());
                        return Err(etcd_client::Error::WatchError(reason.into()));
                    }
                }
            }
            Ok(stream)
        })
        .await
    }

    /// Grows whenever a member fails. A watch opened before that may be on a dead one.
    pub(super) fn failures(&self) -> usize {
        self.current.lock().failures
    }

    async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let mut untried = self.members.len();
        loop {
            let (failures, connected) = {
                let current = self.current.lock();
                (current.failures, current.client.clone())
            };
            let (url, options) = &self.members[failures % self.members.len()];
            let attempt = async {
                let client = match connected {
                    Some(client) => client,
                    None => {
                        let client = Client::connect([url], Some(options.clone())).await?;
                        self.current.lock().client = Some(client.clone());
                        client
                    }
                };
                request(client).await
            };
            let cause = match tokio::time::timeout(CALL_TIMEOUT, attempt).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => describe(&error),
                Err(_) => format!("no answer within {CALL_TIMEOUT:?}"),
            };
            *self.current.lock() = Current { failures: failures + 1, client: None };
            untried -= 1;
            if untried == 0 {
                return Err(Error::Etcd { endpoint: url.clone(), cause });
            }
        }
    }
}

/// The innermost cause says the most: "Connection refused" rather than "transport error".
fn describe(error: &etcd_client::Error) -> String {
    let etcd_client::Error::GRpcStatus(status) = error else { return error.to_string() };
    let innermost = std::iter::successors(status.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Changes that take effect together, and only if every condition holds.
#[must_use]
pub struct Write<'a> {
    etcd: &'a Etcd,
    conditions: Vec<Compare>,
    operations: Vec<TxnOp>,
}

impl Write<'_> {
    /// Only if `revision` last changed the key. 0 means that it does not exist.
    pub fn if_at(self, key: Key, revision: i64) -> Self {
        let path = self.etcd.keys.path(key);
        self.when(Compare::mod_revision(path, CompareOp::Equal, revision))
    }

    /// Only if no key that starts with `prefix` was added or changed after `revision`.
    pub fn if_none_changed_after(self, prefix: Key, revision: i64) -> Self {
        let path = self.etcd.keys.path(prefix);
        self.when(Compare::mod_revision(path, CompareOp::Less, revision + 1).with_prefix())
    }

    pub(super) fn if_no_node_joined_after(self, revision: i64) -> Self {
        let path = self.etcd.keys.path(Key::Node(""));
        self.when(Compare::create_revision(path, CompareOp::Less, revision + 1).with_prefix())
    }

    pub(super) fn if_exists(self, key: Key) -> Self {
        let path = self.etcd.keys.path(key);
        self.when(Compare::create_revision(path, CompareOp::Greater, 0))
    }

    /// Sets a key.
    pub fn put(self, key: Key, value: &str) -> Self {
        self.put_leased(key, value, 0)
    }

    /// Sets a key to the value's JSON.
    pub fn put_json(self, key: Key, value: &(impl Serialize + ?Sized)) -> Self {
        self.put_json_leased(key, value, 0)
    }

    pub(super) fn put_json_leased(self, key: Key, value: &(impl Serialize + ?Sized), lease: i64) -> Self {
        self.put_leased(key, &serde_json::to_string(value).expect("records have string keys"), lease)
    }

    fn put_leased(self, key: Key, value: &str, lease: i64) -> Self {
        let path = self.etcd.keys.path(key);
        self.then(TxnOp::put(path, value, Some(PutOptions::new().with_lease(lease))))
    }

    /// Removes a key.
    pub fn delete(self, key: Key) -> Self {
        let path = self.etcd.keys.path(key);
        self.then(TxnOp::delete(path, None))
    }

    pub(super) fn delete_range(self, first: Key, end: Key) -> Self {
        let (first, end) = (self.etcd.keys.path(first), self.etcd.keys.path(end));
        self.then(TxnOp::delete(first, Some(DeleteOptions::new().with_range(end))))
    }

    /// Returns whether the conditions held.
    pub async fn commit(self) -> Result<bool, Error> {
        let txn = &Txn::new().when(self.conditions).and_then(self.operations);
        self.etcd.call(|mut client| async move { Ok(client.txn(txn.clone()).await?.succeeded()) }).await
    }

    /// Returns whether the conditions held, and the cluster as this transaction left it.
    pub async fn commit_and_read(self) -> Result<(bool, Snapshot), Error> {
        let Self { etcd, conditions, mut operations } = self;
        let reads = LIVE_KEYS.map(|key| {
            let path = etcd.keys.path(key);
            let options = path.ends_with('/').then(|| GetOptions::new().with_prefix());
            TxnOp::get(path, options)
        });
        operations.extend(reads.clone());
        let txn = &Txn::new().when(conditions).and_then(operations).or_else(reads);
        let response = etcd.call(|mut client| async move { client.txn(txn.clone()).await }).await?;

        let revision = response.header().map_or(0, |header| header.revision());
        let mut snapshot = Snapshot { revision, ..Snapshot::default() };
        let answers = response.op_responses().into_iter().filter_map(|answer| match answer {
            TxnOpResponse::Get(found) => Some(found),
            _ => None,
        });
        for (kind, found) in LIVE_KEYS.into_iter().zip(answers) {
            for pair in found.kvs() {
                snapshot.add(&etcd.keys, kind, pair)?;
            }
        }
        snapshot.nodes.sort_by_key(|node| node.joined_revision);
        Ok((response.succeeded(), snapshot))
    }

    fn when(mut self, condition: Compare) -> Self {
        self.conditions.push(condition);
        self
    }

    fn then(mut self, operation: TxnOp) -> Self {
        self.operations.push(operation);
        self
    }
}
