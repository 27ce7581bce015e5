//! Status on one worker: a session for each socket, and the way in to the calls and the view.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::Presence;
use super::answer::Query;
use super::view::View;
use crate::auth::Namespace;
use crate::features::json::parse;
use crate::features::sessions::Session;
use crate::gateway::{Answer, Claim, Client, ConnectionId, Feature, Hub, Pending, TopicId};
use crate::protocol::{Error, ErrorCode};
use crate::router::Event;

pub struct Plugin {
    presence: Presence,
    /// By connection index.
    sessions: Vec<Option<Session>>,
    /// The end of each connection's last `presence.hide`. The next waits for it, so that the last choice holds.
    last_hides: HashMap<ConnectionId, oneshot::Receiver<()>>,
    pub view: View,
}

#[derive(Deserialize)]
struct Hide {
    hidden: bool,
}

impl Plugin {
    pub fn new(presence: Presence) -> Self {
        let view = View::new(presence.clone());
        Self { presence, sessions: Vec::new(), last_hides: HashMap::default(), view }
    }
}

impl Feature for Plugin {
    fn claim(&self, channel: &str, _: Option<&Namespace>) -> Option<Claim> {
        (channel == "presence").then_some(Claim::View)
    }

    fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {
        self.view.subscribe(hub, pending);
    }

    fn released(&mut self, _: &mut Hub, connection: ConnectionId, _: TopicId) {
        self.view.release(connection);
    }

    fn feed_event(&mut self, hub: &mut Hub, feed: TopicId, event: Event) {
        if event != Event::Gap {
            self.view.feed_changed(hub, feed);
        }
    }

    fn rpc(
        &mut self,
        _: &mut Hub,
        client: &Arc<Client>,
        method: &str,
        data: &Bytes,
    ) -> Option<Answer<Bytes>> {
        if !matches!(method, "presence.get" | "presence.hide") {
            return None;
        }
        if client.user.is_empty() {
            return Some(Answer::Now(Err(
                ErrorCode::PermissionDenied.because("anonymous users have no status")
            )));
        }
        let (presence, client, data) = (self.presence.clone(), client.clone(), data.clone());
        if method == "presence.get" {
            return Some(Answer::later(async move { get(&presence, &client.user, &data).await }));
        }
        let (done, ended) = oneshot::channel();
        let before = self.last_hides.insert(client.connection, ended);
        Some(Answer::later(async move {
            if let Some(before) = before {
                _ = before.await;
            }
            let answer = hide(&presence, &client.user, &data).await;
            _ = done.send(());
            answer
        }))
    }

    fn connected(&mut self, _: &mut Hub, client: &Arc<Client>) {
        if !client.user.is_empty() {
            let index = client.connection.index();
            self.sessions.resize_with(self.sessions.len().max(index + 1), || None);
            self.sessions[index] = Some(self.presence.0.roster.connect(&client.user));
        }
    }

    fn disconnected(&mut self, _: &mut Hub, client: &Arc<Client>) {
        if !client.user.is_empty() {
            self.sessions[client.connection.index()] = None;
            self.last_hides.remove(&client.connection);
        }
    }

    fn tick(&mut self, hub: &mut Hub) {
        self.view.tick(hub);
    }
}

async fn get(presence: &Presence, user: &str, data: &[u8]) -> Result<Bytes, Error> {
    let users = parse::<Query>(data)?.users(presence.0.settings.max_users)?;
    presence.0.meters.rpcs.increment(1);
    Ok(presence.ask(user, &users).await.encode())
}

async fn hide(presence: &Presence, user: &str, data: &[u8]) -> Result<Bytes, Error> {
    let Hide { hidden } = parse(data)?;
    presence.0.visibility.db.set_hidden(user, hidden).await?;
    Ok(Bytes::from_static(b"{}"))
}
