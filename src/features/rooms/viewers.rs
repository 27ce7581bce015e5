//! Who is viewing a room. That is an expiring session and never lasting data, so it ends with its node.
//!
//! While the state Redis is down, a node knows only its own viewers; the others show their saved cursors.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use metrics::{Counter, counter};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::announcer::Announcer;
use super::counts::VIEWING;
use super::db::Db;
use super::meters;
use crate::features::sessions::{Member, Session, Sessions};
use crate::store::{StateRedis, StoreError};

/// How long a call waits for the state Redis before it does without.
const PATIENCE: Duration = Duration::from_secs(1);

/// Names one stay in a room, so that a member who is removed and added again is no longer viewing.
fn viewer(user: &str, since: i64) -> String {
    format!("{since}:{user}")
}

#[derive(Clone)]
pub struct Viewers {
    sessions: Option<Sessions>,
    /// By room, how many of this node's connections each viewer has.
    local: Arc<Mutex<HashMap<String, HashMap<String, u32>>>>,
    announcer: Announcer,
    failures: Counter,
}

/// One connection's viewing of one room, until it is dropped.
pub struct Viewing {
    pub since: i64,
    room: String,
    viewer: String,
    viewers: Viewers,
    _session: Option<Session>,
}

/// The viewers of some rooms at one moment.
pub struct Snapshot(HashMap<String, HashSet<String>>);

impl Snapshot {
    pub fn has(&self, room: &str, user: &str, since: i64) -> bool {
        self.0.get(room).is_some_and(|viewers| !viewers.is_empty() && viewers.contains(&viewer(user, since)))
    }

    /// Cursors as clients see them: of all members, or of those among `users`. A leaver saves the cursor
    /// and then stops viewing, so one that is read after the snapshot never seems to go back.
    pub async fn cursors(
        &self,
        db: &Db,
        room: &str,
        users: Option<&[String]>,
    ) -> Result<BTreeMap<String, i64>, StoreError> {
        let shown = db.cursors(room, users).await?.into_iter().map(|cursor| {
            let is_viewing = self.has(room, &cursor.user, cursor.since);
            (cursor.user, if is_viewing { VIEWING } else { cursor.read_id })
        });
        Ok(shown.collect())
    }
}

impl Viewers {
    pub fn start(state: Option<&StateRedis>, lease: Duration, announcer: &Announcer) -> Self {
        let sessions = state.map(|state| {
            let announcer = announcer.clone();
            Sessions::start(state, "viewing", lease, move |change| {
                if let Some((_, user)) = change.member.user.split_once(':').filter(|_| change.user_changed) {
                    announcer.cursor(&change.group, user);
                }
            })
        });
        let failures = counter!(meters::VIEWER_FAILURES);
        Self { sessions, local: Arc::default(), announcer: announcer.clone(), failures }
    }

    pub fn enter(&self, room: &str, user: &str, since: i64) -> Viewing {
        let viewer = viewer(user, since);
        *self.local.lock().entry(room.into()).or_default().entry(viewer.clone()).or_default() += 1;
        let member = Member { user: viewer.clone(), info: Bytes::new() };
        let session = self.sessions.as_ref().map(|sessions| sessions.join(room, &member));
        Viewing { since, room: room.into(), viewer, viewers: self.clone(), _session: session }
    }

    /// Follows entering or leaving: waits until other nodes can see it, and tells them.
    pub async fn settle(&self, room: &str, user: &str) {
        if let Some(sessions) = &self.sessions {
            _ = timeout(PATIENCE, sessions.settled(room)).await;
        }
        // The sessions' own report does not come while Redis is down.
        self.announcer.cursor(room, user);
    }

    pub async fn of(&self, rooms: impl IntoIterator<Item = String>) -> Snapshot {
        let rooms: Vec<_> = rooms.into_iter().collect();
        let mut shared = Vec::new();
        if let Some(sessions) = &self.sessions {
            match timeout(PATIENCE, try_join_all(rooms.iter().map(|room| sessions.users(room)))).await {
                Ok(Ok(found)) => shared = found,
                _ => self.failures.increment(1),
            }
        }
        shared.resize_with(rooms.len(), HashMap::new);
        let local = self.local.lock();
        let merge = |(room, shared): (String, HashMap<String, u32>)| {
            let own = local.get(&room).into_iter().flat_map(HashMap::keys).cloned();
            let viewers = shared.into_keys().chain(own).collect();
            (room, viewers)
        };
        Snapshot(rooms.into_iter().zip(shared).map(merge).collect())
    }

    pub async fn flush(&self) {
        if let Some(sessions) = &self.sessions {
            sessions.flush().await;
        }
    }
}

impl Drop for Viewing {
    fn drop(&mut self) {
        let mut local = self.viewers.local.lock();
        let Some(viewers) = local.get_mut(&self.room) else { return };
        match viewers.get_mut(&self.viewer) {
            Some(connections) if *connections > 1 => *connections -= 1,
            _ => _ = viewers.remove(&self.viewer),
        }
        if viewers.is_empty() {
            local.remove(&self.room);
        }
    }
}
