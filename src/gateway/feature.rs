//! How a feature plugs in its channels, calls and hooks.

use std::any::Any;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{ConnectionId, Hub, Pending, TopicId};
use crate::auth::{Namespace, Overrides};
use crate::protocol::{
    ClientInfo, Encoding, Error, HistoryRequest, HistoryResult, PresenceResult, PresenceStatsResult,
    Publication,
};
use crate::router::Event;

/// Makes one worker's instance of a feature.
pub type FeatureFactory = Box<dyn Fn() -> Box<dyn Feature> + Send + Sync>;

/// A feature, as one worker sees it. Every method is optional.
///
/// Each worker has its own instance, so state about its connections needs no lock; what the whole node shares
/// goes in an `Arc`. Methods run on the delivery path and must not block: to wait, return [`Answer::later`] or
/// use [`Hub::spawn`]. They are never re-entered: what one causes is reported after it has returned. IDs of
/// things that have gone are harmless to use.
///
/// A feature can own two kinds of channel:
///
/// - A **fed** channel is the same for all subscribers, and the feature stands between the router and them. It
///   follows the channel itself, and calls [`Gateway::deliver`](super::Gateway::deliver) in the order it wants. A
///   subscriber gets exactly what is delivered after its [`Pending::accept`].
/// - A **view** differs for each connection. The feature has the connection [`Hub::follow`] any number of *feeds*
///   (router channels, usually internal ones), gets their events once per worker in [`Self::feed_event`], and
///   passes them on with [`Hub::fan_out`] or [`Hub::send`]. Feeds are dropped with the view.
#[allow(unused_variables)]
pub trait Feature: Any + Send {
    /// Whether this feature owns a channel. The first feature to say so does.
    ///
    /// With a `namespace`, its permissions are checked before the feature hears of a request. Without one, the
    /// name is reserved or unknown: tokens count for nothing, anonymous users and generic publish, history and
    /// presence calls are refused, and [`Self::subscribe`] alone decides who gets in.
    fn claim(&self, channel: &str, namespace: Option<&Namespace>) -> Option<Claim> {
        None
    }

    /// Somebody asks for a claimed channel. Answer now or later, within three seconds.
    fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {}

    /// Follows each [`Self::subscribe`] exactly once: the subscription was refused, timed out or has ended.
    fn released(&mut self, hub: &mut Hub, connection: ConnectionId, topic: TopicId) {}

    /// An event on a feed. `Subscribed` comes once, when the worker's first follower has opened it.
    fn feed_event(&mut self, hub: &mut Hub, feed: TopicId, event: Event) {}

    /// A feed has lost its last follower on this worker.
    fn feed_closed(&mut self, feed: TopicId) {}

    /// A permitted, checked publication on a claimed channel; `None` sends it straight to the router.
    /// Calls come in the connection's order, so enqueue before returning.
    fn publish(
        &mut self,
        channel: &str,
        namespace: &Arc<Namespace>,
        publication: &Publication,
    ) -> Option<Answer<()>> {
        None
    }

    /// A permitted call on a namespace with history. Here and below, `None` leaves it to the next feature.
    fn history(
        &mut self,
        request: &HistoryRequest,
        namespace: &Arc<Namespace>,
    ) -> Option<Answer<HistoryResult>> {
        None
    }

    /// A permitted call on a namespace with presence.
    fn presence(&mut self, channel: &str) -> Option<Answer<PresenceResult>> {
        None
    }

    fn presence_stats(&mut self, channel: &str) -> Option<Answer<PresenceStatsResult>> {
        None
    }

    /// `data` is within the payload limit and otherwise unchecked. The client may be anonymous.
    /// The answer is JSON, or empty.
    fn rpc(
        &mut self,
        hub: &mut Hub,
        client: &Arc<Client>,
        method: &str,
        data: &Bytes,
    ) -> Option<Answer<Bytes>> {
        None
    }

    /// A client has authenticated. This comes before anything else about it.
    fn connected(&mut self, hub: &mut Hub, client: &Arc<Client>) {}

    /// Follows each [`Self::connected`] exactly once, after the client's subscriptions have ended.
    fn disconnected(&mut self, hub: &mut Hub, client: &Arc<Client>) {}

    /// A subscription to any channel has begun, and its reply is queued.
    fn joined(&mut self, hub: &mut Hub, subscriber: &Subscriber) {}

    /// Follows each [`Self::joined`] exactly once.
    fn left(&mut self, hub: &mut Hub, subscriber: &Subscriber) {}

    /// Called about once a second.
    fn tick(&mut self, hub: &mut Hub) {}
}

/// The kinds of channel that a [`Feature`] can own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Fed,
    View,
}

/// A feature's answer to a command.
pub enum Answer<T> {
    Now(Result<T, Error>),
    /// Runs as a task, even if the client goes. After ten seconds it is dropped, and the client gets a temporary
    /// error. A connection with 256 of these under way is not read until one ends.
    Later(BoxFuture<'static, Result<T, Error>>),
}

impl<T> Answer<T> {
    pub fn later(future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self {
        Self::Later(Box::pin(future))
    }
}

/// An authenticated connection.
#[derive(Debug)]
pub struct Client {
    pub connection: ConnectionId,
    pub(super) id: [u8; 12],
    /// Empty for the anonymous user.
    pub user: String,
    /// The token's `info`: checked JSON, or empty.
    pub conn_info: Bytes,
    pub encoding: Encoding,
}

impl Client {
    /// Random, and so unique in the cluster.
    pub fn id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.id)
    }

    pub fn info(&self, chan_info: Bytes) -> ClientInfo {
        ClientInfo {
            user: self.user.clone(),
            client: self.id(),
            conn_info: self.conn_info.clone(),
            chan_info,
        }
    }
}

/// One client on one channel.
pub struct Subscriber {
    pub client: Arc<Client>,
    pub channel: Arc<str>,
    /// `None` for a reserved name.
    pub namespace: Option<Arc<Namespace>>,
    pub chan_info: Bytes,
    pub overrides: Overrides,
}

impl Subscriber {
    pub fn info(&self) -> ClientInfo {
        self.client.info(self.chan_info.clone())
    }
}
