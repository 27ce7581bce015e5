//! The rooms' part of `users.export` and `users.erase`.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::Rooms;
use super::changes::Change;
use super::event::{Message, RoomEvent};
use crate::features::users::UserData;
use crate::store::StoreError;

#[derive(Serialize)]
struct Export {
    memberships: Vec<Stay>,
    changes: Vec<Logged>,
    messages: Vec<Sent>,
}

/// An addition or removal of the user, which a room's log keeps after they have left.
#[derive(Serialize)]
struct Logged {
    room: String,
    event: Box<RawValue>,
}

#[derive(Serialize)]
struct Stay {
    room: String,
    cursor: i64,
}

#[derive(Serialize)]
struct Sent {
    room: String,
    #[serde(flatten)]
    message: Message,
}

impl UserData for Rooms {
    fn name(&self) -> &'static str {
        "rooms"
    }

    fn export<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<Box<RawValue>, StoreError>> {
        self.export_user(user).boxed()
    }

    fn erase<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        self.erase_user(user).boxed()
    }
}

impl Rooms {
    async fn export_user(&self, user: &str) -> Result<Box<RawValue>, StoreError> {
        let pool = self.0.db.read().await?;
        let stays = sqlx::query_as("SELECT room, read_id FROM room_members WHERE user_id = $1 ORDER BY room");
        let stays = stays.bind(user).fetch_all(pool).await?;
        let sent = sqlx::query_as(
            "SELECT room, id, data, sent_at FROM room_messages WHERE user_id = $1 AND data IS NOT NULL
             ORDER BY room, id",
        );
        let sent = sent.bind(user).fetch_all(pool).await?.into_iter().map(|(room, id, data, sent_at)| {
            Ok(Sent { room, message: Message::stored(id, user.into(), data, sent_at)? })
        });
        let changes =
            sqlx::query_as("SELECT room, event FROM room_changes WHERE user_id = $1 ORDER BY room, position");
        let changes = changes.bind(user).fetch_all(pool).await?.into_iter().map(|(room, event)| {
            let damaged = |_| StoreError::Database("a stored room event is not JSON".into());
            Ok(Logged { room, event: RawValue::from_string(event).map_err(damaged)? })
        });
        let export = Export {
            memberships: stays.into_iter().map(|(room, cursor)| Stay { room, cursor }).collect(),
            changes: changes.collect::<Result<_, StoreError>>()?,
            messages: sent.collect::<Result<_, StoreError>>()?,
        };
        Ok(to_raw_value(&export).expect("strings, numbers and JSON always serialise"))
    }

    /// Sends that are still queued find the user removed, and are refused.
    async fn erase_user(&self, user: &str) -> Result<(), StoreError> {
        let rooms = sqlx::query_scalar(
            "SELECT room FROM room_members WHERE user_id = $1
             UNION SELECT room FROM room_messages WHERE user_id = $1
             UNION SELECT room FROM room_changes WHERE user_id = $1",
        );
        let rooms: Vec<String> = rooms.bind(user).fetch_all(self.0.db.read().await?).await?;
        for room in rooms {
            let mut change = Change::begin(self, &room).await?;
            change.remove(user).await?;
            // The rows stay, nameless and empty, so that the log has no holes.
            let messages = sqlx::query(
                "UPDATE room_messages SET user_id = '', data = NULL, retry_key = NULL
                 WHERE user_id = $1 AND room = $2",
            );
            messages.bind(user).bind(&room).execute(&mut *change.transaction).await?;
            let events = sqlx::query(
                "UPDATE room_changes SET user_id = NULL, event = $3 WHERE user_id = $1 AND room = $2",
            );
            events
                .bind(user)
                .bind(&room)
                .bind(RoomEvent::Reload.encode())
                .execute(&mut *change.transaction)
                .await?;
            change.record(RoomEvent::Reload).await?;
            change.commit().await?;
        }
        Ok(())
    }
}
