//! A backend's orders about a user's connections, carried to every node on one internal channel.

use serde::{Deserialize, Serialize};

use super::joining::Origin;
use super::repeats::Repeat;
use super::worker::Worker;
use super::{Gateway, TopicId, meters, publish_error, reasons};
use crate::auth::{Grant, Overrides, check_channel_name};
use crate::protocol::{Close, Error, ErrorCode, StreamPosition, SubscribeRequest, Unsubscribe};
use crate::router::Event;

/// The name carries the format's version.
pub(super) const CHANNEL: &str = "~control:1";
/// No real topic has serial 0.
pub(super) const TOPIC: TopicId = TopicId { slot: 0, serial: 0 };

/// Some of a user's current connections, on all nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audience {
    pub user: String,
    /// Only the connection with this client ID.
    pub client: Option<String>,
    /// Client IDs to leave out.
    pub except: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Order {
    audience: Audience,
    action: Action,
    /// `None` for an order that grants access: coming late, it could undo one that took the access away.
    repeat: Option<Repeat>,
}

impl Order {
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an order serialises")
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Subscribe { channel: String, grant: GrantText, since: Option<StreamPosition> },
    Unsubscribe { channel: String },
    Disconnect { code: u16, reason: String },
}

/// A [`Grant`] as it travels. Its payloads are checked JSON, and so text.
#[derive(Clone, Serialize, Deserialize)]
struct GrantText {
    expires_at: Option<u64>,
    info: String,
    data: String,
    overrides: Overrides,
}

impl From<Grant> for GrantText {
    fn from(Grant { expires_at, info, data, overrides }: Grant) -> Self {
        let [info, data] = [info, data].map(|json| String::from_utf8_lossy(&json).into_owned());
        Self { expires_at, info, data, overrides }
    }
}

impl From<GrantText> for Grant {
    fn from(GrantText { expires_at, info, data, overrides }: GrantText) -> Self {
        Self { expires_at, info: info.into(), data: data.into(), overrides }
    }
}

/// Each of these returns once the order is on its way to all nodes, and succeeds if there is no such connection.
impl Gateway {
    /// Starts server-side subscriptions. Reserved channels are refused.
    pub async fn subscribe_user(
        &self,
        audience: Audience,
        channel: &str,
        grant: Grant,
        since: Option<StreamPosition>,
    ) -> Result<(), Error> {
        self.0.namespaces.resolve(channel)?;
        self.order(audience, Action::Subscribe { channel: channel.into(), grant: grant.into(), since }).await
    }

    /// With an empty `channel`, ends every subscription.
    pub async fn unsubscribe_user(&self, audience: Audience, channel: &str) -> Result<(), Error> {
        if !channel.is_empty() {
            check_channel_name(channel)?;
            // A reserved name passes: taking access away gets round no check.
            if let Err(error) = self.0.namespaces.resolve(channel)
                && error.is(ErrorCode::UnknownChannel)
            {
                return Err(error);
            }
        }
        self.order(audience, Action::Unsubscribe { channel: channel.into() }).await
    }

    pub async fn disconnect_user(&self, audience: Audience, close: Close) -> Result<(), Error> {
        if !(3000..5000).contains(&close.code) {
            return Err(ErrorCode::BadRequest.because("a disconnect code is from 3000 to 4999"));
        }
        // Some SDKs misread a reason that is empty or JSON, and then reconnect when they should not.
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&close.reason).is_ok();
        if is_json || !(1..=Close::MAX_REASON).contains(&close.reason.len()) {
            return Err(ErrorCode::BadRequest.because("a disconnect reason is 1 to 123 bytes of plain words"));
        }
        self.order(audience, Action::Disconnect { code: close.code, reason: close.reason.into() }).await
    }

    async fn order(&self, audience: Audience, action: Action) -> Result<(), Error> {
        if audience.user.is_empty() {
            return Err(ErrorCode::BadRequest.because("user is empty"));
        }
        let repeat = (!matches!(action, Action::Subscribe { .. })).then(Repeat::first);
        let mut order = Order { audience, action, repeat };
        let (router, encoded) = (self.0.router.clone(), order.encode());
        let bytes = encoded.len();
        self.check_payload_size(&encoded)?;
        router.publish(CHANNEL, encoded).await.map_err(publish_error)?;
        if let Some(first) = repeat {
            self.0.repeater.start(first, bytes, move |copy| {
                order.repeat = Some(copy);
                // It is queued by now, and the next copy is the retry.
                drop(router.publish(CHANNEL, order.encode()));
            });
        }
        Ok(())
    }
}

impl Worker {
    pub fn take_order(&mut self, event: Event) {
        let Event::Message(message) = event else { return };
        let Ok(Order { audience, action, repeat }) = serde_json::from_slice(&message.data) else {
            return meters::dropped(reasons::UNKNOWN_FORMAT, 1);
        };
        let now = self.hub.now;
        if repeat.is_some_and(|copy| !self.orders.is_new(copy, now)) {
            return;
        }
        for id in self.hub.connections_of(&audience.user) {
            let Some(client) = self.hub.client(id).cloned() else { continue };
            if audience.client.as_ref().is_some_and(|only| *only != client.id())
                || audience.except.contains(&client.id())
                || repeat.is_some_and(|copy| !copy.covers(self.hub.connections[id.index()].opened_at, now))
            {
                continue;
            }
            match action.clone() {
                Action::Subscribe { channel, grant, since } => {
                    let recover = since.is_some();
                    let StreamPosition { offset, epoch } = since.unwrap_or_default();
                    let request = SubscribeRequest { channel, recover, offset, epoch, ..Default::default() };
                    let joined = (self.route(&request.channel))
                        .and_then(|route| self.join(&client, Origin::Backend, route, request, grant.into()));
                    if let Err(error) = joined {
                        self.hub.report_refusal(id, Origin::Backend, error);
                    }
                }
                Action::Unsubscribe { channel } if channel.is_empty() => {
                    self.hub.end_every(id, &Unsubscribe::server())
                }
                Action::Unsubscribe { channel } => self.hub.end_channel(id, &channel, Unsubscribe::server()),
                Action::Disconnect { code, reason } => {
                    self.hub.close(id, &Close { code, reason: reason.into() })
                }
            }
            self.settle();
        }
    }
}
