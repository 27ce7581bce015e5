//! The `room.message` webhook: a committed message, and the members who are offline and have not read it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::BoxFuture;
use metrics::Counter;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::db::{Db, batch};
use super::event::Message;
use super::meters;
use super::viewers::Viewers;
use crate::store::StoreError;
use crate::webhooks::{Webhook, Webhooks};

const QUEUE_BYTES: u32 = 16 << 20;
const MESSAGES_PER_LOOKUP: usize = 500;
const USERS_PER_CALL: usize = 1000;

/// Knows who is online.
pub trait Reachability: Send + Sync {
    /// One answer per user, in order. It is the truth even for those who hide their status.
    fn online<'a>(&'a self, users: &'a [String]) -> BoxFuture<'a, Result<Vec<bool>, StoreError>>;
}

type Queued = (String, Message, OwnedSemaphorePermit);
/// Room, user, `since` and cursor.
type MemberRow = (String, String, i64, i64);

#[derive(Serialize)]
struct Notification<'a> {
    room: &'a str,
    #[serde(flatten)]
    message: &'a Message,
    offline: Vec<&'a str>,
}

#[derive(Clone)]
pub struct Notifier(Arc<Inner>);

struct Inner {
    db: Db,
    viewers: Viewers,
    webhook: Webhook,
    reachability: OnceLock<Arc<dyn Reachability>>,
    queue: mpsc::UnboundedSender<Queued>,
    /// One permit per byte that may wait.
    space: Arc<Semaphore>,
    overflowed: Counter,
    failed: Counter,
}

impl Notifier {
    pub fn start(db: &Db, viewers: &Viewers, webhooks: &Webhooks) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let notifier = Self(Arc::new(Inner {
            db: db.clone(),
            viewers: viewers.clone(),
            webhook: webhooks.event("room.message"),
            reachability: OnceLock::new(),
            queue,
            space: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            overflowed: meters::notifications_dropped("queue_full"),
            failed: meters::notifications_dropped("database"),
        }));
        tokio::spawn(notifier.clone().run(queued));
        notifier
    }

    pub fn set_reachability(&self, reachability: Arc<dyn Reachability>) {
        _ = self.0.reachability.set(reachability);
    }

    pub fn sent(&self, room: String, message: Message) {
        if self.0.webhook.is_wanted() {
            match self.0.space.clone().try_acquire_many_owned((room.len() + message.size()) as u32) {
                Ok(space) => _ = self.0.queue.send((room, message, space)),
                Err(_) => self.0.overflowed.increment(1),
            }
        }
    }

    pub async fn flush(&self) {
        drop(self.0.space.acquire_many(QUEUE_BYTES).await);
    }

    async fn run(self, mut queue: mpsc::UnboundedReceiver<Queued>) {
        let mut messages = Vec::new();
        while queue.recv_many(&mut messages, MESSAGES_PER_LOOKUP).await > 0 {
            let rooms: BTreeSet<_> = messages.iter().map(|(room, ..)| room.clone()).collect();
            match (|| self.members(&rooms)).retry(ExponentialBuilder::default()).await {
                Ok(members) => self.notify(&messages, &self.offline(rooms, members).await),
                Err(error) => {
                    tracing::warn!(reason = "database", %error, "dropping push notifications");
                    self.0.failed.increment(messages.len() as u64);
                }
            }
            messages.clear();
        }
    }

    async fn members(&self, rooms: &BTreeSet<String>) -> Result<Vec<MemberRow>, StoreError> {
        let sql = "SELECT room, user_id, since, read_id FROM room_members
            WHERE room IN (SELECT value->>0 FROM BATCH) ORDER BY room, user_id";
        let query = sqlx::query_as(self.0.db.sql(sql)).bind(batch(rooms.iter().map(|room| [room])));
        Ok(query.fetch_all(self.0.db.read().await?).await?)
    }

    /// Each room's offline members, with their cursors.
    async fn offline(
        &self,
        rooms: BTreeSet<String>,
        members: Vec<MemberRow>,
    ) -> HashMap<String, Vec<(String, i64)>> {
        let users = Vec::from_iter(BTreeSet::from_iter(members.iter().map(|member| member.1.clone())));
        let (online, viewers) = tokio::join!(self.online(&users), self.0.viewers.of(rooms));
        let mut offline = HashMap::<_, Vec<_>>::new();
        for (room, user, since, cursor) in members {
            if !online.contains(&*user) && !viewers.has(&room, &user, since) {
                offline.entry(room).or_default().push((user, cursor));
            }
        }
        offline
    }

    /// In doubt a user is offline: a needless notification does less harm than a missing one.
    async fn online<'a>(&self, users: &'a [String]) -> HashSet<&'a str> {
        let mut online = HashSet::new();
        let Some(reachability) = self.0.reachability.get() else { return online };
        for users in users.chunks(USERS_PER_CALL) {
            let Ok(answers) = reachability.online(users).await else { break };
            online.extend(
                users.iter().zip(answers).filter(|(_, is_online)| *is_online).map(|(user, _)| &**user),
            );
        }
        online
    }

    fn notify(&self, messages: &[Queued], offline: &HashMap<String, Vec<(String, i64)>>) {
        for (room, message, _) in messages {
            let members = offline.get(room).into_iter().flatten();
            let behind = members.filter(|(user, cursor)| *cursor < message.id && *user != message.user);
            let offline: Vec<_> = behind.map(|(user, _)| &**user).collect();
            if !offline.is_empty() {
                self.0.webhook.send_at(message.sent_at, &Notification { room, message, offline });
            }
        }
    }
}
