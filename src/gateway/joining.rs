//! The start of a subscription: who may have it, the wait for the router or a feature, and the reply.
//!
//! A connection joins a topic's subscribers in the step that queues its reply, so no message can come before that.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::clock::{Expiry, Tick};
use super::connection::{Guard, Terms};
use super::handles::Unanswered;
use super::hub::{Hub, Notice};
use super::topics::Source;
use super::worker::Worker;
use super::{Claim, Client, ConnectionId, Pending, meters, reasons};
use crate::auth::{Grant, Namespace, check_channel_name};
use crate::protocol::{
    Body, Encoding, Error, ErrorCode, PushEvent, Reply, SubscribePush, SubscribeRequest, SubscribeResult,
};

/// Checked once a second. SDKs wait 5 s, and some then drop the whole connection.
const JOIN_TIMEOUT: Duration = Duration::from_millis(3500);
/// Measured in Protobuf. JSON is longer, and some SDKs close on a message over 1 MiB.
const CONNECT_REPLY_BYTES: usize = 256 * 1024;

/// Who asked for a subscription, which decides how the client hears of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Command(u32),
    Connect,
    Backend,
}

/// A pending subscription. A reconnect storm makes very many, so it is small.
pub(super) struct Joining {
    origin: Origin,
    serial: u32,
    pub deadline: Tick,
    was_recovering: bool,
    grant: Option<Box<Grant>>,
}

/// Names one attempt to subscribe, so that a late answer cannot settle the next.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    connection: ConnectionId,
    topic: u32,
    serial: u32,
}

/// What a channel's name says about it.
pub(super) struct Route {
    pub source: Source,
    /// `None` for a reserved name.
    pub namespace: Option<Arc<Namespace>>,
}

impl Route {
    /// Whether the client may ask for the channel without a token.
    pub fn is_open_to(&self, client: &Client, channel: &str) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| namespace.may_subscribe(channel, &client.user))
    }
}

impl Worker {
    pub fn route(&self, channel: &str) -> Result<Route, Error> {
        let namespace = self.hub.shared.namespaces.resolve(channel).cloned();
        if namespace.is_err() {
            check_channel_name(channel)?;
        }
        let claim = (0..).zip(&self.features).find_map(|(owner, feature)| {
            Some(match feature.claim(channel, namespace.as_deref().ok())? {
                Claim::Fed => Source::Fed { owner },
                Claim::View => Source::View { owner },
            })
        });
        match claim {
            Some(source) => Ok(Route { source, namespace: namespace.ok() }),
            None => Ok(Route { source: Source::Router, namespace: Some(namespace?) }),
        }
    }

    /// Starts a subscription that the channel's rules or a grant allow. The answer may come before this returns.
    pub fn join(
        &mut self,
        client: &Arc<Client>,
        origin: Origin,
        route: Route,
        request: SubscribeRequest,
        grant: Grant,
    ) -> Result<(), Error> {
        let (hub, id) = (&mut self.hub, client.connection);
        let Some(connection) = hub.connection(id) else { return Ok(()) };
        let limit = hub.shared.settings.max_subscriptions;
        if hub.subscription(id, &request.channel).is_some() {
            return Err(ErrorCode::AlreadySubscribed.into());
        }
        if connection.topics.len() - connection.feeds as usize >= limit {
            return Err(too_many_subscriptions(limit));
        }
        match &route.namespace {
            Some(namespace) => check_encoding(namespace, client)?,
            None if client.user.is_empty() => return Err(ErrorCode::PermissionDenied.into()),
            None => {}
        }

        let topic = hub.open_topic(&request.channel, route.source, route.namespace.clone());
        let ticket = Ticket { connection: id, topic, serial: hub.next_serial() };
        let overrides = grant.overrides;
        let joining = Joining {
            origin,
            serial: ticket.serial,
            deadline: hub.now + JOIN_TIMEOUT,
            was_recovering: request.recover,
            grant: (grant != Grant::default()).then(|| Box::new(grant)),
        };
        let connection = &mut hub.connections[id.index()];
        connection.topics.insert(topic);
        connection.extras().joining.insert(topic, joining);
        hub.topics[topic].joining.insert(id.slot);

        if let Some(owner) = route.source.owner() {
            let pending = Pending {
                client: client.clone(),
                channel: hub.topics[topic].name.clone(),
                topic: hub.topics.id(topic),
                namespace: route.namespace,
                request,
                overrides,
                answer: Unanswered(Some((hub.inbox.clone(), ticket))),
            };
            self.features[owner].subscribe(hub, pending);
        } else if hub.topics[topic].is_live {
            hub.admit(ticket, SubscribeResult::default(), None);
        }
        Ok(())
    }
}

pub(super) fn too_many_subscriptions(limit: usize) -> Error {
    ErrorCode::LimitExceeded.because(format_args!("the limit is {limit} subscriptions"))
}

pub(super) fn check_encoding(namespace: &Namespace, client: &Client) -> Result<(), Error> {
    if namespace.binary && client.encoding == Encoding::Json {
        return Err(ErrorCode::BadRequest.because("the channel is binary, and needs a Protobuf client"));
    }
    Ok(())
}

impl Hub {
    /// Confirms a subscription at once: what is sent after this follows the reply. Returns whether it has begun;
    /// if not, [`Feature::released`](super::Feature::released) has been called or will be.
    pub fn accept(&mut self, mut pending: Pending, result: SubscribeResult) -> bool {
        pending.answer.0.take().is_some_and(|(_, ticket)| self.admit(ticket, result, None))
    }

    /// Whether the client still waits for this answer.
    pub fn is_wanted(&self, pending: &Pending) -> bool {
        pending.answer.0.as_ref().is_some_and(|&(_, ticket)| self.joining(ticket).is_some())
    }

    pub(super) fn ticket(&self, connection: ConnectionId, topic: u32) -> Option<Ticket> {
        Some(Ticket { connection, topic, serial: self.connection(connection)?.joining(topic)?.serial })
    }

    fn joining(&self, ticket: Ticket) -> Option<&Joining> {
        self.connection(ticket.connection)?
            .joining(ticket.topic)
            .filter(|found| found.serial == ticket.serial)
    }

    /// Admits everybody who waits for a plain channel.
    pub(super) fn admit_waiting(&mut self, topic: u32) {
        for slot in std::mem::take(&mut self.topics[topic].joining).iter() {
            if let Some(ticket) = self.ticket(self.id(*slot), topic) {
                self.admit(ticket, SubscribeResult::default(), None);
            }
        }
    }

    pub(super) fn admit(
        &mut self,
        ticket: Ticket,
        mut result: SubscribeResult,
        guard: Option<Guard>,
    ) -> bool {
        let Ticket { connection: id, topic, .. } = ticket;
        let Some(joining) = self.joining(ticket) else { return false };
        let Grant { expires_at, info, data, overrides } =
            joining.grant.as_deref().cloned().unwrap_or_default();
        let expiry = Expiry::new(expires_at, self.now, self.shared.settings.expiry_grace);
        let origin = joining.origin;
        (result.expires, result.ttl, result.was_recovering) =
            (expiry.expires, expiry.ttl, joining.was_recovering);
        if result.data.is_empty() {
            result.data = data;
        }
        if let Err(error) = self.announce(id, origin, topic, result) {
            self.refuse(ticket, error);
            return false;
        }

        let is_server_side = !matches!(origin, Origin::Command(_));
        let terms = Terms { chan_info: info, overrides, expires_at: expiry.deadline, is_server_side, guard };
        self.stop_joining(id, topic);
        self.topics[topic].subscribers.insert(id.slot);
        self.subscriptions += 1;
        self.notices.extend(self.subscriber(id, topic, &terms).map(Notice::Joined));
        let connection = &mut self.connections[id.index()];
        connection.set_terms(topic, terms);
        connection.tidy();
        self.finish_connecting(id);
        true
    }

    fn announce(
        &mut self,
        id: ConnectionId,
        origin: Origin,
        topic: u32,
        mut result: SubscribeResult,
    ) -> Result<(), Error> {
        let channel = self.topics[topic].name.clone();
        // Recovered publications that the reply has no room for follow it, which is the same to an SDK.
        let mut following = Vec::new();
        match origin {
            Origin::Command(command) => self.try_send(id, &Reply::new(command, Body::Subscribe(result)))?,
            Origin::Connect => {
                if let Some(connecting) = &mut self.connections[id.index()].extras().connecting {
                    connecting.subs_bytes += result.encoded_len();
                    if connecting.subs_bytes > CONNECT_REPLY_BYTES {
                        following = std::mem::take(&mut result.publications);
                    }
                    connecting.subs.insert(channel.to_string(), result);
                }
            }
            Origin::Backend => {
                let SubscribeResult { recoverable, epoch, offset, positioned, data, publications, .. } =
                    result;
                let start = SubscribePush { recoverable, epoch, offset, positioned, data };
                self.try_send(id, &Reply::push(&*channel, PushEvent::Subscribe(start)))?;
                following = publications;
            }
        }
        following
            .into_iter()
            .try_for_each(|next| self.try_send(id, &Reply::push(&*channel, PushEvent::Pub(next))))
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, error: Error) {
        let Some(origin) = self.joining(ticket).map(|joining| joining.origin) else { return };
        self.release(ticket.connection, ticket.topic);
        self.report_refusal(ticket.connection, origin, error);
        self.finish_connecting(ticket.connection);
    }

    pub(super) fn report_refusal(&mut self, id: ConnectionId, origin: Origin, error: Error) {
        match origin {
            Origin::Command(command) => self.reply(id, command, Err(error)),
            // There is no reply to carry the error, and the client must not believe that all is well.
            _ if error.temporary => self.close(id, &reasons::SUBSCRIPTION_FAILED),
            _ => {
                tracing::debug!(%error, "refused a server-side subscription");
                meters::command_failed(&error);
            }
        }
    }

    pub(super) fn stop_joining(&mut self, id: ConnectionId, topic: u32) {
        self.topics[topic].joining.remove(id.slot);
        self.connections[id.index()].extras().joining.remove(&topic);
        self.unstall(id);
    }
}
