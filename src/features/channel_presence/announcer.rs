//! Turns changes of sessions into join and leave events for subscribers, and webhooks for the backend.

use metrics::{Counter, counter, describe_counter};
use prost::Message;
use serde_json::json;

use crate::features::sessions::{Change, ChangeKind};
use crate::gateway::Envelope;
use crate::protocol::ClientInfo;
use crate::router::Router;
use crate::webhooks::{Webhook, Webhooks};

/// Starts the group of a channel's clients that are announced but not listed. No channel's name does.
pub(super) const UNLISTED: char = '~';

/// What a session stores, so that any node can announce its end.
#[derive(Message)]
pub(super) struct Occupant {
    #[prost(message, optional, tag = "1")]
    pub info: Option<ClientInfo>,
    #[prost(bool, tag = "2")]
    pub announced: bool,
}

pub(super) struct Announcer {
    router: Router,
    occupied: Webhook,
    vacated: Webhook,
    user_joined: Webhook,
    user_left: Webhook,
    joins: Counter,
    leaves: Counter,
    expiries: Counter,
}

impl Announcer {
    pub fn new(router: Router, webhooks: &Webhooks) -> Self {
        describe_counter!("ringway_channel_presence_changes_total", "Clients that came to or left a channel");
        let changes = |change| counter!("ringway_channel_presence_changes_total", "change" => change);
        Self {
            router,
            occupied: webhooks.event("channel.occupied"),
            vacated: webhooks.event("channel.vacated"),
            user_joined: webhooks.event("channel.user_joined"),
            user_left: webhooks.event("channel.user_left"),
            joins: changes("joined"),
            leaves: changes("left"),
            expiries: changes("expired"),
        }
    }

    pub fn announce(&self, change: &Change) {
        match change.kind {
            ChangeKind::Joined => self.joins.increment(1),
            ChangeKind::Left => self.leaves.increment(1),
            ChangeKind::Expired => self.expiries.increment(1),
        }
        let joined = change.kind == ChangeKind::Joined;
        let unlisted = change.group.strip_prefix(UNLISTED);
        let channel = unlisted.unwrap_or(&change.group);
        if let Ok(Occupant { info: Some(info), announced: true }) =
            Occupant::decode(change.member.info.clone())
        {
            let envelope = if joined { Envelope::join(info) } else { Envelope::leave(info) };
            self.router.publish_with(channel, envelope.into_message(), |_| {});
        }
        if unlisted.is_some() || !change.user_changed {
            return;
        }
        if joined && change.group_changed {
            self.occupied.send_at(change.time, &json!({"channel": channel}));
        }
        let of_user = if joined { &self.user_joined } else { &self.user_left };
        if of_user.is_wanted() && !change.member.user.is_empty() {
            of_user.send_at(change.time, &json!({"channel": channel, "user": change.member.user}));
        }
        if !joined && change.group_changed {
            self.vacated.send_at(change.time, &json!({"channel": channel}));
        }
    }
}
