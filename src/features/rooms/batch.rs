//! One transaction for many sends and reads, in the same few statements however many there are.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use foldhash::HashMap;
use serde_json::value::RawValue;
use sqlx::AnyConnection;

use super::db::{Db, Head, batch};
use crate::store::StoreError;

pub struct Write {
    pub room: String,
    /// Empty for the backend, which needs no membership.
    pub user: String,
    pub action: Action,
}

pub enum Action {
    Send {
        data: Box<RawValue>,
        retry_key: Option<String>,
    },
    /// Moves the cursor up to `id` or the last message, whichever is lower. With `since`, only if the
    /// member has stayed in the room since then.
    Read {
        id: i64,
        since: Option<i64>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Sent { id: i64, position: i64, epoch: String },
    Repeated { id: i64 },
    Read { since: i64, moved: bool },
    NotAMember,
    NoSuchRoom,
}

pub struct Committed {
    /// One for each write, in order.
    pub outcomes: Vec<Outcome>,
    pub cursor_writes: u64,
}

/// Keys are the sender's own, so that nobody can swallow another's message by guessing one. A room's keys
/// start alike, so that the index pages of quiet rooms stay out of the cache. Part of the stored format.
pub fn retry_key(room: &str, user: &str, key: &str) -> String {
    let [place, whole] =
        [room, &[room, user, key].join("\0")].map(|text| digest::digest(&digest::SHA256, text.as_bytes()));
    BASE64_STANDARD_NO_PAD.encode([&place.as_ref()[..3], &whole.as_ref()[..15]].concat())
}

/// For one write: the member's `since` and cursor, and the ID of the message that has its key.
type Found = (Option<i64>, Option<i64>, Option<i64>);

pub async fn commit(db: &Db, writes: &[Write], sent_at: i64) -> Result<Committed, StoreError> {
    let rooms: BTreeSet<&str> = writes.iter().map(|write| &*write.room).collect();
    let mut transaction = db.write().await?;
    let heads = db.lock(&mut transaction, rooms).await?;
    let found = look_up(db, &mut transaction, writes).await?;
    let mut plan = Plan::new(heads);
    let outcomes = writes.iter().zip(found).map(|(write, found)| plan.add(write, found)).collect();
    let cursor_writes = plan.store(db, &mut transaction, sent_at).await?;
    transaction.commit().await?;
    Ok(Committed { outcomes, cursor_writes })
}

async fn look_up(
    db: &Db,
    connection: &mut AnyConnection,
    writes: &[Write],
) -> Result<Vec<Found>, StoreError> {
    let rows = writes.iter().enumerate().map(|(index, write)| {
        let key = match &write.action {
            Action::Send { retry_key, .. } => retry_key.as_deref(),
            Action::Read { .. } => None,
        };
        (index, &write.room, &write.user, key)
    });
    let sql = "SELECT
            (SELECT since FROM room_members WHERE room = b.value->>1 AND user_id = b.value->>2),
            (SELECT read_id FROM room_members WHERE room = b.value->>1 AND user_id = b.value->>2),
            (SELECT m.id FROM room_messages m WHERE retry_key = b.value->>3)
        FROM BATCH ORDER BY CAST(b.value->>0 AS BIGINT)";
    Ok(sqlx::query_as(db.sql(sql)).bind(batch(rows)).fetch_all(connection).await?)
}

/// Room, ID, position, sender, data and key.
type NewMessage<'a> = (&'a str, i64, i64, &'a str, &'a str, Option<&'a str>);

/// What the writes come to when taken one after another. No I/O until [`Plan::store`].
#[derive(Default)]
struct Plan<'a> {
    heads: HashMap<String, Head>,
    grown: BTreeSet<&'a str>,
    messages: Vec<NewMessage<'a>>,
    keys: HashMap<&'a str, i64>,
    cursors: BTreeMap<(&'a str, &'a str), i64>,
}

impl<'a> Plan<'a> {
    fn new(heads: Vec<Head>) -> Self {
        let open = heads.into_iter().filter(|head| head.is_open);
        Self { heads: open.map(|head| (head.room.clone(), head)).collect(), ..Self::default() }
    }

    fn add(&mut self, write: &'a Write, (member_since, read_id, earlier): Found) -> Outcome {
        let Write { room, user, action } = write;
        let Some(head) = self.heads.get_mut(room) else { return Outcome::NoSuchRoom };
        match action {
            Action::Send { data, retry_key } => {
                let key = retry_key.as_deref();
                if member_since.is_none() && !user.is_empty() {
                    return Outcome::NotAMember;
                }
                if let Some(id) = earlier.or_else(|| self.keys.get(key?).copied()) {
                    return Outcome::Repeated { id };
                }
                head.last_id += 1;
                head.position += 1;
                self.grown.insert(room);
                self.keys.extend(key.map(|key| (key, head.last_id)));
                self.messages.push((room, head.last_id, head.position, user, data.get(), key));
                Outcome::Sent { id: head.last_id, position: head.position, epoch: head.epoch.clone() }
            }
            Action::Read { id, since } => {
                let Some((since, stored)) =
                    member_since.zip(read_id).filter(|(found, _)| since.is_none_or(|since| since == *found))
                else {
                    return Outcome::NotAMember;
                };
                let (member, id) = ((&**room, &**user), head.last_id.min(*id));
                let moved = id > self.cursors.get(&member).copied().unwrap_or(stored);
                if moved {
                    self.cursors.insert(member, id);
                }
                Outcome::Read { since, moved }
            }
        }
    }

    /// Returns how many cursors it wrote.
    async fn store(&self, db: &Db, connection: &mut AnyConnection, sent_at: i64) -> Result<u64, StoreError> {
        if !self.messages.is_empty() {
            let insert = "INSERT INTO room_messages (room, id, position, user_id, data, retry_key, sent_at)
                SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS BIGINT),
                       value->>3, value->>4, value->>5, $2
                FROM BATCH";
            let messages = batch(&self.messages);
            sqlx::query(db.sql(insert)).bind(messages).bind(sent_at).execute(&mut *connection).await?;

            let update =
                "UPDATE rooms SET head = CAST(value->>1 AS BIGINT), last_id = CAST(value->>2 AS BIGINT)
                FROM BATCH WHERE rooms.id = value->>0";
            let heads = self.grown.iter().map(|&room| &self.heads[room]);
            let heads = batch(heads.map(|head| (&head.room, head.position, head.last_id)));
            sqlx::query(db.sql(update)).bind(heads).execute(&mut *connection).await?;
        }
        if self.cursors.is_empty() {
            return Ok(0);
        }
        let update = "UPDATE room_members SET read_id = CAST(value->>2 AS BIGINT)
            FROM BATCH WHERE room = value->>0 AND user_id = value->>1";
        let cursors = batch(self.cursors.iter().map(|((room, user), id)| (room, user, id)));
        Ok(sqlx::query(db.sql(update)).bind(cursors).execute(connection).await?.rows_affected())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_in_one_batch_see_each_other() {
        let write = |action| Write { room: "r".into(), user: "a".into(), action };
        let send = || {
            write(Action::Send { data: RawValue::NULL.to_owned(), retry_key: Some(retry_key("r", "a", "k")) })
        };
        let read = |id, since| write(Action::Read { id, since });
        let writes = [send(), send(), read(99, None), read(4, None), read(5, Some(0))];
        let head = Head { room: "r".into(), is_open: true, position: 6, last_id: 4, ..Head::default() };
        let mut plan = Plan::new(vec![head]);
        let outcomes: Vec<_> = writes.iter().map(|write| plan.add(write, (Some(2), Some(3), None))).collect();
        let expected = [
            Outcome::Sent { id: 5, position: 7, epoch: String::new() },
            Outcome::Repeated { id: 5 },
            Outcome::Read { since: 2, moved: true },
            Outcome::Read { since: 2, moved: false },
            Outcome::NotAMember,
        ];
        assert_eq!(outcomes, expected);
        assert_eq!((plan.messages.len(), plan.cursors), (1, [(("r", "a"), 5)].into()));
    }
}
