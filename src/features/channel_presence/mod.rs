//! Who is in a channel, with join and leave events, on top of expiring sessions.
//!
//! The node that changes a session announces it, so a dead node's clients leave once, by whichever node
//! reaps them.

mod announcer;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use prost::Message as _;
use serde::Deserialize;

use self::announcer::{Announcer, Occupant, UNLISTED};
use super::sessions::{Member, Session, Sessions};
use crate::api::Methods;
use crate::auth::{Flag, Namespaces};
use crate::gateway::{Answer, ConnectionId, Feature, Hub, Subscriber};
use crate::protocol::{Error, ErrorCode, PresenceResult, PresenceStatsResult};
use crate::router::Router;
use crate::store::StateRedis;
use crate::webhooks::Webhooks;

/// A longer list would not fit in a message that every SDK accepts.
const MAX_LISTED_TO_CLIENTS: u32 = 5000;

pub struct ChannelPresence {
    sessions: Sessions,
    namespaces: Arc<Namespaces>,
    /// Those of one worker's connections.
    held: HashMap<(ConnectionId, Arc<str>), Session>,
}

/// A clone shares the sessions, and is ready to serve another worker.
impl Clone for ChannelPresence {
    fn clone(&self) -> Self {
        Self {
            sessions: self.sessions.clone(),
            namespaces: self.namespaces.clone(),
            held: HashMap::default(),
        }
    }
}

#[derive(Deserialize)]
struct Channel {
    #[serde(default)]
    channel: String,
}

impl ChannelPresence {
    /// A dead node's clients leave after about `session_ttl`.
    pub fn start(
        redis: &StateRedis,
        router: &Router,
        namespaces: Arc<Namespaces>,
        webhooks: &Webhooks,
        session_ttl: Duration,
    ) -> Self {
        let announcer = Announcer::new(router.clone(), webhooks);
        let sessions =
            Sessions::start(redis, "channel", session_ttl, move |change| announcer.announce(&change));
        Self { sessions, namespaces, held: HashMap::default() }
    }

    /// Waits until the leaves of clients that have gone are announced.
    pub async fn flush(&self) {
        self.sessions.flush().await;
    }

    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(self, "presence", async |presence, Channel { channel }| {
            presence.check(&channel)?;
            presence.list(&channel).await
        });
        methods.add_with(self, "presence_stats", async |presence, Channel { channel }| {
            presence.check(&channel)?;
            presence.count(&channel).await
        });
    }

    fn check(&self, channel: &str) -> Result<(), Error> {
        if self.namespaces.resolve(channel)?.presence { Ok(()) } else { Err(ErrorCode::NotAvailable.into()) }
    }

    async fn list(&self, channel: &str) -> Result<PresenceResult, Error> {
        // A client that has just subscribed here expects to see itself.
        self.sessions.settled(channel).await;
        let members = self.sessions.members(channel).await?;
        let infos = members.into_iter().filter_map(|member| Occupant::decode(member.info).ok()?.info);
        Ok(PresenceResult { presence: infos.map(|info| (info.client.clone(), info)).collect() })
    }

    async fn count(&self, channel: &str) -> Result<PresenceStatsResult, Error> {
        self.sessions.settled(channel).await;
        let (num_clients, num_users) = self.sessions.count(channel).await?;
        Ok(PresenceStatsResult { num_clients, num_users })
    }
}

impl Feature for ChannelPresence {
    fn presence(&mut self, channel: &str) -> Option<Answer<PresenceResult>> {
        let (presence, channel) = (self.clone(), channel.to_owned());
        Some(Answer::later(async move {
            if presence.count(&channel).await?.num_clients > MAX_LISTED_TO_CLIENTS {
                return Err(ErrorCode::LimitExceeded.because(format_args!(
                    "the channel has more than {MAX_LISTED_TO_CLIENTS} clients; use presence_stats"
                )));
            }
            presence.list(&channel).await
        }))
    }

    fn presence_stats(&mut self, channel: &str) -> Option<Answer<PresenceStatsResult>> {
        let (presence, channel) = (self.clone(), channel.to_owned());
        Some(Answer::later(async move { presence.count(&channel).await }))
    }

    fn joined(&mut self, _hub: &mut Hub, subscriber: &Subscriber) {
        let Subscriber { client, channel, namespace: Some(namespace), overrides, .. } = subscriber else {
            return;
        };
        let choose = |flag: Option<Flag>, otherwise| flag.map_or(otherwise, |flag| flag.value);
        let announced = choose(overrides.join_leave, namespace.join_leave);
        let group = match choose(overrides.presence, namespace.presence) {
            true => channel.to_string(),
            false if announced => format!("{UNLISTED}{channel}"),
            false => return,
        };
        let info = Occupant { info: Some(subscriber.info()), announced }.encode_to_vec().into();
        let session = self.sessions.join(&group, &Member { user: client.user.clone(), info });
        self.held.insert((client.connection, channel.clone()), session);
    }

    fn left(&mut self, _hub: &mut Hub, subscriber: &Subscriber) {
        self.held.remove(&(subscriber.client.connection, subscriber.channel.clone()));
    }
}
