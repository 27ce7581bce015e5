//! Room IDs, channel names, and the events that subscribers get.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::features::json;
use crate::protocol::Publication;
use crate::store::StoreError;

const PREFIX: &str = "room:";
const MAX_ROOM_LEN: usize = 200;

/// A room's ID in a request. An integer stands for its digits.
#[derive(Debug, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct RoomId(pub String);

impl TryFrom<serde_json::Value> for RoomId {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let id = json::id(value, "room", MAX_ROOM_LEN)?;
        if !id.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            Err("a room ID is part of a channel name, and must be printable ASCII".into())
        } else {
            Ok(Self(id))
        }
    }
}

pub fn room_channel(room: &str) -> String {
    [PREFIX, room].concat()
}

pub fn room_of(channel: &str) -> Option<&str> {
    channel.strip_prefix(PREFIX)
}

/// The internal channel on which a user's inboxes hear that a cursor or a membership has changed.
pub fn inbox_channel(user: &str) -> String {
    format!("~inbox:{user}")
}

#[derive(Serialize)]
pub struct Message {
    pub id: i64,
    pub user: String,
    pub data: Box<RawValue>,
    pub sent_at: i64,
}

impl Message {
    pub fn stored(id: i64, user: String, data: String, sent_at: i64) -> Result<Self, StoreError> {
        let data = RawValue::from_string(data)
            .map_err(|_| StoreError::Database("a stored room message is not JSON".into()))?;
        Ok(Self { id, user, data, sent_at })
    }

    /// About what it takes in a reply.
    pub fn size(&self) -> usize {
        self.user.len() + self.data.get().len() + 100
    }
}

/// A publication on a room's channel. All but `Cursors` are in the log.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RoomEvent<'a> {
    Message(&'a Message),
    Deleted {
        id: i64,
    },
    Added {
        user: &'a str,
        cursor: i64,
    },
    Removed {
        user: &'a str,
    },
    /// A user was erased, so whatever a client holds may be out of date.
    Reload,
    Destroyed,
    Cursors {
        cursors: &'a BTreeMap<String, i64>,
    },
}

impl RoomEvent<'_> {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("strings, numbers and JSON always serialise")
    }
}

pub fn publication(position: i64, event: String) -> Publication {
    Publication { data: event.into(), offset: position as u64, ..Publication::default() }
}

/// Who loses access with an event.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Revocation {
    Removed { user: String },
    Destroyed,
}

impl Revocation {
    pub fn of(event: &[u8]) -> Option<Self> {
        // Nearly every event is a message, and those are spared the parsing.
        if event.starts_with(br#"{"type":"message""#) { None } else { serde_json::from_slice(event).ok() }
    }
}

/// Says "read the state again". On a room's channel it names the user whose cursor has changed, or
/// nobody if the log has grown. On an inbox channel it names the room. It travels with no `meta`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hint {
    pub about: Option<String>,
}

impl Hint {
    pub fn encode(&self) -> Bytes {
        json::json(self)
    }

    pub fn of(message: &crate::router::Message) -> Option<Self> {
        message.meta.is_empty().then(|| serde_json::from_slice(&message.data).ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_removal_revokes() {
        let of = |event: RoomEvent| Revocation::of(event.encode().as_bytes());
        let removal = RoomEvent::Removed { user: "a\"b" };
        let lookalike = Message::stored(1, "a".into(), removal.encode(), 0).unwrap();
        assert_eq!(of(removal), Some(Revocation::Removed { user: "a\"b".into() }));
        assert_eq!(of(RoomEvent::Destroyed), Some(Revocation::Destroyed));
        assert_eq!(of(RoomEvent::Message(&lookalike)), None);
        assert_eq!(of(RoomEvent::Added { user: "a", cursor: 0 }), None);
    }
}
