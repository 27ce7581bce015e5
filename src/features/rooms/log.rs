//! The database as the recovery engine's log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::db::{Db, Head};
use super::event::{Hint, Message, Revocation, RoomEvent, publication, room_of};
use super::receipts::Receipts;
use super::seats::Seats;
use crate::features::recovery::{Log, Page, Position};
use crate::gateway::{ChannelEvent, Envelope};
use crate::protocol::Publication;
use crate::router::Event;
use crate::store::StoreError;

const PAGE: i64 = 256;

pub struct RoomLog {
    pub db: Db,
    pub seats: Seats,
    pub receipts: Receipts,
}

fn position(head: &Head) -> Position {
    Position { epoch: (*head.epoch).into(), offset: head.position as u64 }
}

impl Log for RoomLog {
    const NAME: &'static str = "rooms";

    async fn read(&self, channel: &str, after: Option<u64>) -> Result<Page, StoreError> {
        let room = room_of(channel).unwrap_or_default();
        let head = self.db.head(room).await?;
        self.seats.enforce(room, head.removed_at).await?;
        let publications = match after.map(|after| after as i64) {
            Some(after) if after < head.position => self.entries(&head, after).await?,
            _ => Vec::new(),
        };
        Ok(Page { head: position(&head), publications })
    }

    async fn heads(&self, channels: &[Arc<str>]) -> Result<Vec<Position>, StoreError> {
        let rooms: Vec<_> = channels.iter().map(|channel| room_of(channel).unwrap_or_default()).collect();
        let heads = self.db.heads(&rooms).await?;
        let heads: HashMap<_, _> = heads.iter().map(|head| (&*head.room, head)).collect();
        let missing = Head::default();
        Ok(rooms.iter().map(|room| position(heads.get(room).copied().unwrap_or(&missing))).collect())
    }

    fn observe(&self, channel: &Arc<str>, event: &Event) -> bool {
        let room = room_of(channel).unwrap_or_default();
        match event {
            Event::Message(message) if message.meta.is_empty() => {
                if let Some(user) = Hint::of(message).and_then(|hint| hint.about) {
                    self.receipts.changed(room, user);
                }
                return false;
            }
            Event::Message(message) => {
                if let Some(revocation) = Revocation::of(&message.data)
                    && let Some(Envelope { event: ChannelEvent::Publication(entry), .. }) =
                        Envelope::open(message)
                {
                    self.seats.revoke(room, entry.offset as i64, &revocation);
                }
            }
            Event::Resumed => self.receipts.all_changed(room),
            // Subscribers who were let in before the feed came up have missed hints too.
            Event::Subscribed if self.seats.is_served(room) => self.receipts.all_changed(room),
            Event::Subscribed | Event::Gap => {}
        }
        true
    }
}

impl RoomLog {
    /// Merges the changes and the messages that follow `after`.
    async fn entries(&self, head: &Head, after: i64) -> Result<Vec<Publication>, StoreError> {
        let pool = self.db.read().await?;
        let changes = sqlx::query_as(
            "SELECT position, last_id, event FROM room_changes WHERE room = $1 AND position > $2
             AND position <= $3 ORDER BY position LIMIT $4",
        );
        let changes: Vec<(i64, i64, String)> =
            changes.bind(&head.room).bind(after).bind(head.position).bind(PAGE).fetch_all(pool).await?;
        // Only messages lie between `after` and the next change, so counting back gives the ID at `after`.
        let (end, last_id) =
            changes.first().map_or((head.position, head.last_id), |next| (next.0 - 1, next.1));
        let messages = sqlx::query_as(
            "SELECT position, id, user_id, data, sent_at FROM room_messages WHERE room = $1 AND id > $2
             AND id <= $3 ORDER BY id LIMIT $4",
        );
        let messages = messages.bind(&head.room).bind(last_id - (end - after)).bind(head.last_id).bind(PAGE);

        let mut events: BTreeMap<_, _> = changes.into_iter().map(|(at, _, event)| (at, event)).collect();
        for (at, id, user, data, sent_at) in messages.fetch_all(pool).await? {
            let event = match data {
                Some(data) => RoomEvent::Message(&Message::stored(id, user, data, sent_at)?).encode(),
                None => RoomEvent::Deleted { id }.encode(),
            };
            events.insert(at, event);
        }
        let first = events.keys().next().copied().unwrap_or_default();
        let unbroken = events.into_iter().zip(first..).take_while(|((at, _), expected)| at == expected);
        Ok(unbroken.map(|((at, event), _)| publication(at, event)).collect())
    }
}
