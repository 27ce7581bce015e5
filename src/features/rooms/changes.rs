//! Changes to a room other than messages and cursors. Each is one transaction, and safe to repeat.

use std::collections::BTreeSet;

use super::db::{Head, batch};
use super::event::RoomEvent;
use super::{Rooms, no_such_room, not_a_member};
use crate::features::users::Users;
use crate::protocol::{Error, ErrorCode};
use crate::store::{StoreError, Transaction};

/// A room's cursors are all sent in one reply.
const MAX_MEMBERS: usize = 10_000;

/// A locked room, and what must be announced if the change is committed.
pub struct Change {
    rooms: Rooms,
    pub transaction: Transaction,
    head: Head,
    entries: Vec<(i64, String)>,
    /// Who has joined or left.
    moved: Vec<String>,
}

impl Change {
    /// A room that does not exist has a closed head.
    pub async fn begin(rooms: &Rooms, room: &str) -> Result<Self, StoreError> {
        rooms.0.users.tables().prepare().await?;
        let transaction = rooms.0.db.write().await?;
        let head = Head { room: room.into(), ..Head::default() };
        let mut change = Self { rooms: rooms.clone(), transaction, head, entries: vec![], moved: vec![] };
        change.lock().await?;
        Ok(change)
    }

    async fn lock(&mut self) -> Result<(), StoreError> {
        if let Some(head) = self.rooms.0.db.lock(&mut self.transaction, [&*self.head.room]).await?.pop() {
            self.head = head;
        }
        Ok(())
    }

    fn if_open(self) -> Result<Self, Error> {
        if self.head.is_open { Ok(self) } else { Err(no_such_room()) }
    }

    /// Appends to the room's log.
    pub async fn record(&mut self, event: RoomEvent<'_>) -> Result<(), StoreError> {
        let user = match event {
            RoomEvent::Added { user, .. } | RoomEvent::Removed { user } => Some(user),
            _ => None,
        };
        let json = event.encode();
        self.head.position += 1;
        sqlx::query(
            "INSERT INTO room_changes (room, position, last_id, user_id, event)
             VALUES ($1, $2, $3, NULLIF($4, ''), $5)",
        )
        .bind(&self.head.room)
        .bind(self.head.position)
        .bind(self.head.last_id)
        .bind(user.unwrap_or_default())
        .bind(&json)
        .execute(&mut *self.transaction)
        .await?;
        self.entries.push((self.head.position, json));
        Ok(())
    }

    async fn members(&mut self) -> Result<BTreeSet<String>, StoreError> {
        let query = sqlx::query_scalar("SELECT user_id FROM room_members WHERE room = $1");
        Ok(query.bind(&self.head.room).fetch_all(&mut *self.transaction).await?.into_iter().collect())
    }

    async fn has_member(&mut self, user: &str) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT since FROM room_members WHERE room = $1 AND user_id = $2");
        Ok(query.bind(&self.head.room).bind(user).fetch_optional(&mut *self.transaction).await?.is_some())
    }

    /// Their cursors start at the last message, so nothing from before counts as unread.
    async fn admit(&mut self, users: Vec<String>, sees_history: bool) -> Result<(), Error> {
        self.head.members += users.len() as i64;
        if self.head.members > MAX_MEMBERS as i64 {
            return Err(ErrorCode::LimitExceeded.because(format_args!("the limit is {MAX_MEMBERS} members")));
        }
        let insert = "INSERT INTO room_members (room, user_id, since, sees_after, read_id)
            SELECT $2, value->>0, $3, $4, $5 FROM BATCH";
        let query = sqlx::query(self.rooms.0.db.sql(insert))
            .bind(batch(users.iter().map(|user| [user])))
            .bind(&self.head.room)
            .bind(self.head.position)
            .bind(if sees_history { 0 } else { self.head.last_id })
            .bind(self.head.last_id);
        query.execute(&mut *self.transaction).await.map_err(StoreError::from)?;
        self.moved.extend(users);
        Ok(())
    }

    pub async fn remove(&mut self, user: &str) -> Result<(), StoreError> {
        let query = sqlx::query("DELETE FROM room_members WHERE room = $1 AND user_id = $2");
        if query.bind(&self.head.room).bind(user).execute(&mut *self.transaction).await?.rows_affected() > 0 {
            self.record(RoomEvent::Removed { user }).await?;
            self.head.members -= 1;
            self.head.removed_at = self.head.position;
            self.moved.push(user.into());
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        let Self { rooms: Rooms(rooms), mut transaction, head, entries, moved } = self;
        sqlx::query("UPDATE rooms SET is_open = $2, members = $3, head = $4, removed_at = $5 WHERE id = $1")
            .bind(&head.room)
            .bind(i64::from(head.is_open))
            .bind(head.members)
            .bind(head.position)
            .bind(head.removed_at)
            .execute(&mut *transaction)
            .await?;
        // Room-mates may see each other's status, so this changes their permissions.
        let notices =
            Users::touch(&mut transaction, &Vec::from_iter(moved.iter().map(String::as_str))).await?;
        transaction.commit().await?;
        for (position, event) in entries {
            rooms.announcer.entry(&head.room, &head.epoch, position, event);
        }
        moved.iter().for_each(|user| rooms.announcer.inbox(&head.room, user));
        rooms.users.announce(&notices);
        Ok(())
    }
}

impl Rooms {
    pub(super) async fn create(&self, room: &str, members: BTreeSet<String>) -> Result<(), Error> {
        let mut change = Change::begin(self, room).await?;
        let insert = sqlx::query(
            "INSERT INTO rooms (id, epoch, is_open, members, head, last_id, removed_at)
             VALUES ($1, $2, 0, 0, 0, 0, 0) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(room).bind(format!("{:08x}", rand::random::<u32>()));
        insert.execute(&mut *change.transaction).await.map_err(StoreError::from)?;
        change.lock().await?;
        if !change.head.is_open {
            change.head.is_open = true;
            change.admit(members.into_iter().collect(), false).await?;
        } else if change.members().await? != members {
            return Err(ErrorCode::BadRequest.because("the room exists already, with other members"));
        }
        Ok(change.commit().await?)
    }

    pub(super) async fn add(&self, room: &str, user: &str, sees_history: bool) -> Result<(), Error> {
        let mut change = Change::begin(self, room).await?.if_open()?;
        if !change.has_member(user).await? {
            change.record(RoomEvent::Added { user, cursor: change.head.last_id }).await?;
            change.admit(vec![user.into()], sees_history).await?;
        }
        Ok(change.commit().await?)
    }

    pub(super) async fn remove(&self, room: &str, user: &str) -> Result<(), Error> {
        let mut change = Change::begin(self, room).await?.if_open()?;
        change.remove(user).await?;
        Ok(change.commit().await?)
    }

    pub(super) async fn destroy(&self, room: &str) -> Result<(), StoreError> {
        let mut change = Change::begin(self, room).await?;
        if !change.head.is_open {
            return Ok(());
        }
        change.moved = change.members().await?.into_iter().collect();
        for delete in [
            "DELETE FROM room_members WHERE room = $1",
            "DELETE FROM room_messages WHERE room = $1",
            "DELETE FROM room_changes WHERE room = $1",
        ] {
            sqlx::query(delete).bind(room).execute(&mut *change.transaction).await?;
        }
        change.record(RoomEvent::Destroyed).await?;
        change.head = Head { is_open: false, members: 0, removed_at: change.head.position, ..change.head };
        change.commit().await
    }

    /// A `user` may delete only their own messages; the backend, any.
    pub(super) async fn delete(&self, room: &str, id: i64, user: Option<&str>) -> Result<(), Error> {
        let mut change = Change::begin(self, room).await?;
        if let Some(user) = user
            && !change.has_member(user).await?
        {
            return Err(not_a_member());
        }
        let mut change = change.if_open()?;
        let select = sqlx::query_scalar("SELECT user_id FROM room_messages WHERE room = $1 AND id = $2");
        let sender = select.bind(room).bind(id).fetch_optional(&mut *change.transaction).await;
        let sender: String = (sender.map_err(StoreError::from)?)
            .ok_or_else(|| ErrorCode::BadRequest.because("there is no such message"))?;
        if user.is_some_and(|user| user != sender) {
            return Err(ErrorCode::PermissionDenied.because("only its sender may delete a message"));
        }
        let blank = sqlx::query(
            "UPDATE room_messages SET data = NULL WHERE room = $1 AND id = $2 AND data IS NOT NULL",
        );
        let blanked = blank.bind(room).bind(id).execute(&mut *change.transaction).await;
        if blanked.map_err(StoreError::from)?.rows_affected() > 0 {
            change.record(RoomEvent::Deleted { id }).await?;
        }
        Ok(change.commit().await?)
    }
}
