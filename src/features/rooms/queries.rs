//! Reading messages, cursors, room lists and badges.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::counts::Unread;
use super::db::batch;
use super::event::{Message, RoomId};
use super::{Rooms, no_such_room, not_a_member};
use crate::features::recovery::MAX_REPLAY_BYTES as MAX_REPLY_BYTES;
use crate::protocol::{Error, ErrorCode};
use crate::store::StoreError;

const DEFAULT_MESSAGES: u32 = 50;
const MAX_LIMIT: u32 = 1000;

/// The columns of a [`BadgeRow`]. IDs are consecutive, so only the messages that do not count
/// are counted, each kind from an index of its own: the cost does not grow with the unread ones.
const BADGE: &str = "m.room, m.user_id, m.since, r.last_id - m.read_id
    - (SELECT COUNT(*) FROM room_messages o
       WHERE o.user_id = m.user_id AND o.room = m.room AND o.id > m.read_id)
    - (SELECT COUNT(*) FROM room_messages d
       WHERE d.room = m.room AND d.id > m.read_id AND d.data IS NULL AND d.user_id <> m.user_id)";
const MEMBERS: &str = "room_members m JOIN rooms r ON r.id = m.room";

pub struct Badge {
    pub room: String,
    pub user: String,
    pub unread: i64,
}

/// Room, user, `since` and the stored unread count.
type BadgeRow = (String, String, i64, i64);

#[derive(Deserialize)]
pub struct MessagesRequest {
    room: RoomId,
    after: Option<u64>,
    before: Option<u64>,
    limit: Option<u32>,
}

#[derive(Serialize)]
pub struct Messages {
    messages: Vec<Counted>,
    /// There are others in the direction of paging.
    more: bool,
}

#[derive(Serialize)]
struct Counted {
    #[serde(flatten)]
    message: Message,
    unread: usize,
}

#[derive(Serialize)]
pub struct Cursors {
    cursors: BTreeMap<String, i64>,
}

#[derive(Deserialize)]
pub struct ListRequest {
    after: Option<RoomId>,
    limit: Option<u32>,
}

#[derive(Serialize)]
pub struct List {
    rooms: Vec<Listed>,
    /// The `after` of the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    room: String,
    members: i64,
    unread: i64,
    last_message: Option<Message>,
}

/// A message ID from a request, as the database compares it.
pub fn stored_id(id: u64) -> i64 {
    id.try_into().unwrap_or(i64::MAX)
}

fn page_size(limit: Option<u32>, default: u32) -> Result<usize, Error> {
    match limit.unwrap_or(default) {
        limit @ 1..=MAX_LIMIT => Ok(limit as usize),
        _ => Err(ErrorCode::BadRequest.because(format_args!("limit must be from 1 to {MAX_LIMIT}"))),
    }
}

/// Counts what goes into one reply. The first item always fits.
struct Budget {
    limit: usize,
    items: usize,
    bytes: usize,
}

impl Budget {
    fn new(limit: usize) -> Self {
        Self { limit, items: 0, bytes: 0 }
    }

    fn fits(&mut self, bytes: usize) -> bool {
        (self.items, self.bytes) = (self.items + 1, self.bytes + bytes);
        self.items == 1 || (self.items <= self.limit && self.bytes <= MAX_REPLY_BYTES)
    }
}

impl Rooms {
    /// `(user, room)` for every membership of these users. Joining or leaving raises the user's version.
    pub async fn rooms_of<U: AsRef<str>>(&self, users: &[U]) -> Result<Vec<(String, String)>, StoreError> {
        let sql = "SELECT user_id, room FROM room_members WHERE user_id IN (SELECT value->>0 FROM BATCH)";
        let query = sqlx::query_as(self.0.db.sql(sql)).bind(batch(users.iter().map(|user| [user.as_ref()])));
        Ok(query.fetch_all(self.0.db.read().await?).await?)
    }

    /// The IDs that `user`, or else the backend, may see: those above the first and up to the second.
    /// The upper bound keeps out whatever is sent after a removal that overtakes the caller.
    async fn visible(&self, room: &str, user: Option<&str>) -> Result<(i64, i64), Error> {
        if let Some(user) = user {
            let membership = self.0.db.membership(room, user).await?.ok_or_else(not_a_member)?;
            return Ok((membership.sees_after, membership.last_id));
        }
        let head = self.0.db.head(room).await?;
        head.is_open.then_some((0, head.last_id)).ok_or_else(no_such_room)
    }

    pub(super) async fn cursors(&self, room: &str, user: Option<&str>) -> Result<Cursors, Error> {
        self.visible(room, user).await?;
        Ok(Cursors { cursors: self.all_cursors(room).await? })
    }

    async fn all_cursors(&self, room: &str) -> Result<BTreeMap<String, i64>, StoreError> {
        self.0.viewers.of([room.to_owned()]).await.cursors(&self.0.db, room, None).await
    }

    /// Pages forwards from `after` if it is given, and otherwise back from `before` or the end.
    pub(super) async fn messages(
        &self,
        request: MessagesRequest,
        user: Option<&str>,
    ) -> Result<Messages, Error> {
        let MessagesRequest { room: RoomId(room), after, before, limit } = request;
        let limit = page_size(limit, DEFAULT_MESSAGES)?;
        let (floor, last) = self.visible(&room, user).await?;
        let between =
            (floor.max(after.map_or(0, stored_id)), (last + 1).min(before.map_or(i64::MAX, stored_id)));
        let (mut messages, more) = self.page(&room, between, after.is_some(), limit).await?;
        messages.sort_unstable_by_key(|message| message.id);
        let cursors = self.all_cursors(&room).await?;
        let unread = Unread::new(&cursors);
        let count = |message: Message| Counted { unread: unread.count(message.id, &message.user), message };
        Ok(Messages { messages: messages.into_iter().map(count).collect(), more })
    }

    async fn page(
        &self,
        room: &str,
        (after, before): (i64, i64),
        forwards: bool,
        limit: usize,
    ) -> Result<(Vec<Message>, bool), StoreError> {
        let sql = format!(
            "SELECT id, user_id, data, sent_at FROM room_messages
             WHERE room = $1 AND id > $2 AND id < $3 AND data IS NOT NULL ORDER BY id {} LIMIT $4",
            if forwards { "ASC" } else { "DESC" }
        );
        let query = sqlx::query_as(self.0.db.sql(&sql)).bind(room).bind(after).bind(before);
        let mut rows = query.bind(limit as i64 + 1).fetch(self.0.db.read().await?);
        let (mut messages, mut budget) = (Vec::new(), Budget::new(limit));
        while let Some((id, user, data, sent_at)) = rows.try_next().await? {
            let message = Message::stored(id, user, data, sent_at)?;
            if !budget.fits(message.size()) {
                return Ok((messages, true));
            }
            messages.push(message);
        }
        Ok((messages, false))
    }

    /// Pages follow the rooms' IDs, which stay put; within a page the latest message comes first.
    pub(super) async fn list(&self, user: &str, request: ListRequest) -> Result<List, Error> {
        let (limit, after) = (page_size(request.limit, MAX_LIMIT)?, request.after.map(|after| after.0));
        let mut list = self.list_page(user, &after.unwrap_or_default(), limit).await?;
        let sent_at = |listed: &Listed| listed.last_message.as_ref().map(|message| message.sent_at);
        list.rooms.sort_by_key(|listed| std::cmp::Reverse(sent_at(listed)));
        Ok(list)
    }

    async fn list_page(&self, user: &str, after: &str, limit: usize) -> Result<List, StoreError> {
        let sql = format!(
            "SELECT {BADGE}, r.members, l.id, l.user_id, l.data, l.sent_at FROM {MEMBERS}
             LEFT JOIN room_messages l ON l.room = m.room AND l.id = (
                 SELECT id FROM room_messages WHERE room = m.room AND id > m.sees_after AND data IS NOT NULL
                 ORDER BY id DESC LIMIT 1)
             WHERE m.user_id = $1 AND m.room > $2 ORDER BY m.room LIMIT $3"
        );
        type Row = (String, String, i64, i64, i64, Option<i64>, Option<String>, Option<String>, Option<i64>);
        let query = sqlx::query_as::<_, Row>(self.0.db.sql(&sql)).bind(user).bind(after);
        let mut rows = query.bind(limit as i64 + 1).fetch(self.0.db.read().await?);
        let (mut stored, mut details, mut budget) = (Vec::<BadgeRow>::new(), Vec::new(), Budget::new(limit));
        let mut next = None;
        while let Some((room, user, since, unread, members, id, sender, data, sent_at)) =
            rows.try_next().await?
        {
            let last = id.zip(sender).zip(data.zip(sent_at));
            let last =
                last.map(|((id, user), (data, at))| Message::stored(id, user, data, at)).transpose()?;
            if !budget.fits(room.len() + 80 + last.as_ref().map_or(0, Message::size)) {
                next = stored.last().map(|row| row.0.clone());
                break;
            }
            stored.push((room, user, since, unread));
            details.push((members, last));
        }
        drop(rows);
        let rooms = self.less_viewed(stored).await.into_iter().zip(details);
        let rooms = rooms.map(|(Badge { room, unread, .. }, (members, last_message))| Listed {
            room,
            members,
            unread,
            last_message,
        });
        Ok(List { rooms: rooms.collect(), next })
    }

    /// The badges of those among these `(room, user)` pairs that are memberships.
    pub(super) async fn badges(&self, pairs: &[(String, String)]) -> Result<Vec<Badge>, StoreError> {
        let filter = "(m.room, m.user_id) IN (SELECT value->>0, value->>1 FROM BATCH)";
        self.select_badges(filter, batch(pairs)).await
    }

    /// Every badge of these users.
    pub(super) async fn badges_of(&self, users: &[String]) -> Result<Vec<Badge>, StoreError> {
        let users = batch(users.iter().map(|user| [user]));
        self.select_badges("m.user_id IN (SELECT value->>0 FROM BATCH)", users).await
    }

    async fn select_badges(&self, filter: &str, batch: String) -> Result<Vec<Badge>, StoreError> {
        let sql = self.0.db.sql(&format!("SELECT {BADGE} FROM {MEMBERS} WHERE {filter}"));
        let stored = sqlx::query_as(sql).bind(batch).fetch_all(self.0.db.read().await?).await?;
        Ok(self.less_viewed(stored).await)
    }

    async fn less_viewed(&self, stored: Vec<BadgeRow>) -> Vec<Badge> {
        let rooms: BTreeSet<_> = stored.iter().filter(|row| row.3 > 0).map(|row| row.0.clone()).collect();
        let viewers = self.0.viewers.of(rooms).await;
        let badge = |(room, user, since, unread): BadgeRow| {
            let unread = if viewers.has(&room, &user, since) { 0 } else { unread };
            Badge { room, user, unread }
        };
        stored.into_iter().map(badge).collect()
    }
}
