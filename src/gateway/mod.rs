//! WebSocket clients: their sockets, commands, subscriptions and limits, and the fan-out to them.
//!
//! Each core runs a worker that owns its connections outright, with no task, timer or buffer per connection.
//! A worker takes turns at its mail, its readable sockets and a hundred or more flushes, so an idle node writes at
//! once and a busy one packs more into each write. The gateway knows no feature by name: see [`Feature`].

mod clock;
mod commands;
mod connection;
mod control;
mod delivery;
mod envelope;
mod feature;
mod handles;
mod hub;
mod ids;
mod inbox;
mod input;
mod joining;
mod listener;
mod load;
mod meters;
mod origins;
mod output;
mod poller;
mod reasons;
mod repeats;
mod session;
mod settings;
mod socket;
mod subscriptions;
mod topics;
mod upkeep;
pub mod websocket;
mod worker;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub use self::control::Audience;
pub use self::envelope::{ChannelEvent, Envelope};
pub use self::feature::{Answer, Claim, Client, Feature, FeatureFactory, Subscriber};
pub use self::handles::{Pending, Remote};
pub use self::hub::Hub;
pub use self::ids::{ConnectionId, TopicId};
use self::inbox::Inbox;
use self::load::Census;
pub use self::load::Load;
pub use self::origins::Origins;
use self::repeats::Repeater;
pub use self::settings::Settings;
use self::worker::Worker;
use crate::auth::{Namespaces, Verifier};
use crate::protocol::{Close, Error, ErrorCode, Unsubscribe};
use crate::router::{Event, Message, PublishError, Router, Sink};

/// A node's side of its clients. Clones share everything.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

/// The workers that have a topic open for one channel.
type Outlets = SmallVec<[(usize, TopicId); 2]>;

struct Shared {
    settings: Settings,
    router: Router,
    verifier: Arc<Verifier>,
    namespaces: Arc<Namespaces>,
    tls: Option<TlsAcceptor>,
    inboxes: Vec<Arc<Inbox>>,
    census: Arc<Census>,
    fed: Mutex<foldhash::HashMap<Arc<str>, Outlets>>,
    repeater: Repeater,
}

impl Gateway {
    /// Checks the settings and reads the TLS files. Call it on the runtime, once the metrics recorder is set.
    pub fn new(
        settings: Settings,
        router: Router,
        verifier: Arc<Verifier>,
        namespaces: Arc<Namespaces>,
    ) -> anyhow::Result<Self> {
        settings.check_values()?;
        meters::describe();
        meters::register_faults();
        let workers = settings.workers.unwrap_or(tokio::runtime::Handle::current().metrics().num_workers());
        let inbox = |_| Arc::new(Inbox::new(settings.max_inbox_bytes));
        Ok(Self(Arc::new(Shared {
            tls: listener::tls_acceptor(&settings)?,
            inboxes: (0..workers).map(inbox).collect(),
            census: Arc::new(Census::new(&settings, workers)?),
            fed: Mutex::default(),
            repeater: Repeater::default(),
            settings,
            router,
            verifier,
            namespaces,
        })))
    }

    /// Serves WebSocket clients, and `routes` beside them with CORS for the allowed origins. Call it once.
    ///
    /// It returns only if a worker cannot start or has panicked. The node must then exit, or that worker's
    /// clients would go deaf.
    pub async fn serve(
        self,
        listener: TcpListener,
        routes: axum::Router,
        features: Vec<FeatureFactory>,
    ) -> anyhow::Result<Infallible> {
        let mut workers = JoinSet::new();
        for index in 0..self.0.inboxes.len() {
            let features = features.iter().map(|make| make()).collect();
            let worker = Worker::new(self.0.clone(), index, features).context("cannot start a worker")?;
            workers.spawn(worker.run());
        }
        tokio::select! {
            never = listener::accept(self.clone(), listener, routes) => Ok(never),
            never = self.watch_resets() => Ok(never),
            Some(Err(panic)) = workers.join_next() => Err(panic).context("a gateway worker has stopped"),
        }
    }

    /// Refuses new clients at once, then closes the present ones gradually, with a reconnect code.
    /// Returns when they have gone, and at the latest a few seconds after `drain_period`.
    pub async fn drain(&self) {
        self.0.census.start_draining();
        self.on_every_worker(|worker| worker.start_draining());
        let deadline = self.0.settings.drain_period + connection::LINGER;
        if tokio::time::timeout(deadline, self.0.census.emptied()).await.is_err() {
            tracing::warn!(sockets = self.load().connections, "the drain has reached its deadline");
        }
    }

    pub fn load(&self) -> Load {
        self.0.census.load()
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Refuses a payload that is empty or over `max_payload_bytes`.
    pub fn check_payload_size(&self, data: &[u8]) -> Result<(), Error> {
        self.0.check_payload_size(data)
    }

    /// Gives a message to this node's subscribers of a [`Claim::Fed`] channel.
    ///
    /// This, [`Self::end`], [`Self::end_user`] and [`Pending::accept`] never wait, and take effect in call order.
    pub fn deliver(&self, channel: &str, message: Message) {
        for &(worker, topic) in self.0.fed.lock().get(channel).into_iter().flatten() {
            self.0.inboxes[worker].deliver(topic.key(), Event::Message(message.clone()));
        }
    }

    /// Ends this node's subscriptions to a channel. Pending ones are left for the feature to answer.
    pub fn end(&self, channel: &str, why: Unsubscribe) {
        let channel = channel.to_owned();
        self.on_every_worker(move |worker| {
            if let Some(topic) = worker.hub.topics.find(None, &channel) {
                worker.hub.end_all(topic, &why);
            }
        });
    }

    /// Ends one user's subscriptions to a channel on this node, and refuses their pending ones.
    pub fn end_user(&self, channel: &str, user: &str, why: Unsubscribe) {
        let (channel, user) = (channel.to_owned(), user.to_owned());
        self.on_every_worker(move |worker| {
            for connection in worker.hub.connections_of(&user) {
                worker.hub.end_channel(connection, &channel, why.clone());
            }
        });
    }

    /// Runs `job` on each worker's instance of a feature.
    pub fn each<F: Feature>(&self, job: impl FnOnce(&mut F, &mut Hub) + Clone + Send + 'static) {
        self.on_every_worker(|worker| worker.with_feature(job));
    }

    fn on_every_worker(&self, job: impl FnOnce(&mut Worker) + Clone + Send + 'static) {
        for inbox in &self.0.inboxes {
            inbox.run(job.clone());
        }
    }

    async fn watch_resets(&self) -> Infallible {
        let mut status = self.0.router.status();
        let mut resets = status.borrow().resets;
        while let Ok(latest) =
            status.wait_for(|status| status.resets > resets).await.map(|status| status.resets)
        {
            resets = latest;
            self.on_every_worker(|worker| worker.close_some(usize::MAX, &reasons::MISSED_RING_CHANGE));
        }
        std::future::pending().await
    }
}

impl Shared {
    /// Why this node takes no new clients, if so.
    fn refusal(&self) -> Option<Close> {
        if self.census.is_draining() {
            return Some(Close::SHUTDOWN);
        }
        self.router.status().borrow().waiting_for.is_some().then_some(reasons::NOT_READY)
    }

    fn check_payload_size(&self, data: &[u8]) -> Result<(), Error> {
        let limit = self.settings.max_payload_bytes;
        if data.len() > limit {
            return Err(
                ErrorCode::LimitExceeded.because(format_args!("data is over the limit of {limit} bytes"))
            );
        }
        if data.is_empty() { Err(crate::protocol::PayloadError::Empty.into()) } else { Ok(()) }
    }
}

/// What a client or a backend is told when the router could not confirm a publish.
pub fn publish_error(error: PublishError) -> Error {
    let code = match error {
        PublishError::TooLarge => ErrorCode::LimitExceeded,
        PublishError::Overloaded => ErrorCode::TooManyRequests,
        _ => ErrorCode::Internal,
    };
    code.because(error)
}
