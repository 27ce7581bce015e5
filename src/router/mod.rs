//! Publish and subscribe over the ring.
//!
//! A [`Router`] is a node of the cluster: it registers in etcd, keeps two connections to each
//! shard, and takes part in every handover. No message waits for etcd.

mod audience;
mod connection;
mod inbound;
mod monitor;
mod outbound;
mod shared;
mod subscription;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use self::shared::Shared;
pub use self::{
    audience::{Event, Sink},
    outbound::{MAX_MESSAGE_SIZE, PublishError},
    subscription::Subscription,
};
use crate::cluster::{ClusterOptions, Etcd, Snapshot, session::Session};
pub use crate::{cluster::Error, ring::Message};

/// How long [`Router::connect`] waits.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How a [`Router`] joins the cluster.
#[derive(Clone, Debug)]
pub struct RouterOptions {
    /// Where the cluster is.
    pub cluster: ClusterOptions,
    /// What `ring-admin status` calls this node.
    pub name: String,
    /// How long a handover waits for a node that has died. At least 2 s, which is etcd's least.
    pub lease_ttl: Duration,
    /// How long a shard may stay silent before this node finds it dead.
    pub shard_timeout: Duration,
    /// Shown in the node's registration.
    pub details: BTreeMap<String, String>,
}

impl Default for RouterOptions {
    fn default() -> Self {
        Self {
            cluster: ClusterOptions::default(),
            name: format!("router-{}", std::process::id()),
            lease_ttl: Duration::from_secs(5),
            shard_timeout: Duration::from_millis(1500),
            details: BTreeMap::new(),
        }
    }
}

impl RouterOptions {
    /// Finds what would stop a router from starting, without connecting to anything.
    pub fn check(&self) -> Result<(), Error> {
        if self.lease_ttl < Duration::from_secs(2) {
            return Err(Error::Settings("the lease must last at least 2 s".into()));
        }
        if self.shard_timeout < Duration::from_millis(100) {
            return Err(Error::Settings("the shard timeout must be at least 100 ms".into()));
        }
        self.cluster.shard_access.redis_certificates()?;
        Etcd::new(&self.cluster).map(drop)
    }

    /// How long a publish or a subscription waits for a shard: past a failover, and within the
    /// 5 s after which SDKs give up.
    fn patience(&self) -> Duration {
        self.shard_timeout * 2 + Duration::from_secs(1)
    }
}

/// Whether a node can serve.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// What the node waits for. `None` means that it is ready.
    pub waiting_for: Option<String>,
    /// How often the node has found that it missed a ring change. Its subscribers missed messages
    /// each time, so a server should send its clients elsewhere.
    pub resets: u64,
    /// Whether an operator ran `ring-admin node drain`.
    pub drain_requested: bool,
}

/// A handle on the cluster. Clones share one node, which leaves when the last is dropped.
///
/// ```no_run
/// use ringway::{Event, Router, RouterOptions};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let router = Router::connect(RouterOptions::default()).await?;
/// let mut feed = router.subscribe("feed:alice").await?;
/// router.publish("feed:alice", r#"{"text":"hello"}"#).await?;
/// match feed.recv().await {
///     Event::Message(message) => println!("{:?}", message.data),
///     other => println!("{other:?}"),
/// }
/// router.leave().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Router {
    shared: Arc<Shared>,
    session: TaskTracker,
    _stop_when_dropped: Arc<DropGuard>,
}

impl Router {
    /// Joins in the background, for as long as that takes. [`Self::status`] tells how it goes.
    pub fn start(options: RouterOptions) -> Result<Self, Error> {
        options.check()?;
        let etcd = Etcd::new(&options.cluster)?;
        let shared = Shared::new(options.clone());
        let session = TaskTracker::new();
        let joining = Session::new(shared.clone(), etcd, options.cluster, shared.id(), options.lease_ttl);
        session.spawn(joining.run(shared.stop.clone()));
        session.close();
        shared.spawn(inbound::sweep(shared.clone()));
        shared.spawn(monitor::report(shared.clone()));
        Ok(Self { _stop_when_dropped: Arc::new(shared.stop.clone().drop_guard()), shared, session })
    }

    /// Joins, and waits up to 30 s to be ready. The error says what is missing.
    pub async fn connect(options: RouterOptions) -> Result<Self, Error> {
        let router = Self::start(options)?;
        let mut status = router.status();
        let _ = tokio::time::timeout(CONNECT_TIMEOUT, status.wait_for(|now| now.waiting_for.is_none())).await;
        let waiting_for = status.borrow().waiting_for.clone();
        waiting_for.map_or(Ok(router), |what| Err(Error::Unavailable(what)))
    }

    /// The node's status, now and as it changes.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.shared.status.subscribe()
    }

    /// The cluster as this node last read it. While etcd answers, that is about a second old at most.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.shared.snapshot()
    }

    /// The node's incarnation, as in [`crate::cluster::Registration::id`].
    pub fn id(&self) -> String {
        self.shared.id()
    }

    /// Adds to what the node's registration shows.
    pub fn set_detail(&self, key: &str, value: &str) {
        self.shared.set_detail(key, value);
    }

    /// Publishes on `namespace:publisher` or `publisher`; the publisher ID picks the shard.
    ///
    /// The message is queued before this returns, so subscribers get a channel's messages in the
    /// order of the calls, and many can be under way at once. The future says how it went.
    pub fn publish<D: Into<Bytes>>(
        &self,
        channel: &str,
        data: D,
    ) -> impl Future<Output = Result<(), PublishError>> + Send + use<D> {
        let (done, outcome) = oneshot::channel();
        let message = Message { data: data.into(), meta: Bytes::new() };
        self.publish_with(channel, message, move |result| done.send(result).unwrap_or_default());
        async { outcome.await.unwrap_or(Err(PublishError::Unknown)) }
    }

    /// [`Self::publish`] with a callback, which runs once, perhaps before this returns, and must
    /// not block.
    pub fn publish_with(
        &self,
        channel: &str,
        message: Message,
        done: impl FnOnce(Result<(), PublishError>) + Send + 'static,
    ) {
        outbound::publish(&self.shared, channel, message, Box::new(done));
    }

    /// Follows a channel. The subscription gets everything published after this returns.
    ///
    /// Fails if the channel's shard stays down for longer than a failover takes.
    pub async fn subscribe(&self, channel: &str) -> Result<Subscription, Error> {
        let mut subscription = Subscription::new(self.clone(), channel.into());
        match tokio::time::timeout(self.shared.options.patience(), subscription.recv()).await {
            Ok(_subscribed) => Ok(subscription),
            Err(_) => {
                let waiting_for = self.shared.status.borrow().waiting_for.clone();
                Err(Error::Unavailable(waiting_for.unwrap_or_else(|| "the channel's shard".into())))
            }
        }
    }

    /// Follows a channel with no queue in between: `sink` gets each [`Event`] along with `key`.
    /// However many attach, the node holds one subscription in Redis.
    pub fn attach(&self, channel: Arc<str>, sink: Arc<dyn Sink>, key: u64) {
        self.shared.with_listener(|listener| listener.join(channel, |audience| audience.add(sink, key)));
    }

    /// Undoes [`Self::attach`]. The sink gets no event for it once this has returned.
    pub fn detach(&self, channel: &str, sink: &Arc<dyn Sink>, key: u64) {
        self.shared.with_listener(|listener| listener.leave(channel, |audience| audience.remove(sink, key)));
    }

    /// Waits until every publish is answered, and deregisters, so that no handover waits for the
    /// lease to run out. The router and its clones serve no more.
    pub async fn leave(&self) {
        outbound::flush(&self.shared).await;
        self.shared.shut_down();
        self.session.wait().await;
    }
}
