//! Tells other nodes of committed changes. What a shard did not confirm is hinted at until it does.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::event::{Hint, inbox_channel, publication, room_channel};
use crate::gateway::Envelope;
use crate::router::{Message, Router};

const RETRY: Duration = Duration::from_millis(500);
/// Past this, listeners rely on their own checks after a gap and on a timer.
const MAX_UNSENT: usize = 100_000;

#[derive(Clone)]
pub struct Announcer {
    router: Router,
    unsent: Arc<Mutex<HashSet<(String, Hint)>>>,
}

impl Announcer {
    pub fn start(router: &Router) -> Self {
        let announcer = Self { router: router.clone(), unsent: Arc::default() };
        let retrier = announcer.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RETRY).await;
                let unsent = std::mem::take(&mut *retrier.unsent.lock());
                unsent.into_iter().for_each(|(channel, hint)| retrier.hint(channel, hint.about));
            }
        });
        announcer
    }

    /// Publishes an entry of a room's log.
    pub fn entry(&self, room: &str, epoch: &str, position: i64, event: String) {
        let envelope = Envelope::publication(publication(position, event)).with_epoch(epoch).checked(true);
        self.publish(room_channel(room), envelope.into_message(), Hint { about: None });
    }

    /// An entry may never have been published.
    pub fn log_grew(&self, room: &str) {
        self.hint(room_channel(room), None);
    }

    /// A member's cursor has moved, or they have begun or stopped viewing.
    pub fn cursor(&self, room: &str, user: &str) {
        self.hint(room_channel(room), Some(user.into()));
        self.inbox(room, user);
    }

    pub fn inbox(&self, room: &str, user: &str) {
        self.hint(inbox_channel(user), Some(room.into()));
    }

    fn hint(&self, channel: String, about: Option<String>) {
        let hint = Hint { about };
        self.publish(channel, Message { data: hint.encode(), meta: Bytes::new() }, hint);
    }

    fn publish(&self, channel: String, message: Message, if_lost: Hint) {
        let (unsent, retry) = (self.unsent.clone(), (channel.clone(), if_lost));
        self.router.publish_with(&channel, message, move |outcome| {
            if outcome.is_err() {
                let mut unsent = unsent.lock();
                if unsent.len() < MAX_UNSENT {
                    unsent.insert(retry);
                }
            }
        });
    }
}
