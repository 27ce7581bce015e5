//! The calls that need no connection: the backend's methods, and most of the clients' RPCs.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::batch::{Action, Outcome, Write, retry_key};
use super::event::RoomId;
use super::queries::{ListRequest, stored_id};
use super::{Rooms, no_such_room, not_a_member};
use crate::api::Methods;
use crate::features::json::{json, parse};
use crate::features::users::UserId;
use crate::gateway::Answer;
use crate::protocol::{Empty, Error, ErrorCode, json_payload};

const MAX_KEY_LEN: usize = 255;

#[derive(Deserialize)]
pub struct InRoom {
    pub room: RoomId,
}

#[derive(Deserialize)]
struct Create {
    room: RoomId,
    members: BTreeSet<UserId>,
}

#[derive(Deserialize)]
struct Member {
    room: RoomId,
    user: UserId,
    /// For `rooms.add`: they may see the messages from before.
    #[serde(default)]
    history: bool,
}

#[derive(Deserialize)]
struct SendRequest {
    room: RoomId,
    /// Only the backend chooses the sender.
    user: Option<UserId>,
    data: Box<RawValue>,
    key: Option<String>,
}

#[derive(Deserialize)]
struct AtMessage {
    room: RoomId,
    id: u64,
}

#[derive(Deserialize)]
struct ListOf {
    user: UserId,
    #[serde(flatten)]
    page: ListRequest,
}

#[derive(Serialize)]
struct Sent {
    id: i64,
}

pub fn answer<T: Serialize>(call: impl Future<Output = Result<T, Error>> + Send + 'static) -> Answer<Bytes> {
    Answer::later(async { Ok(json(&call.await?)) })
}

impl Rooms {
    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(self, "rooms.create", async |rooms, Create { room, members }| {
            rooms.create(&room.0, members.into_iter().map(|member| member.0).collect()).await
        });
        methods.add_with(self, "rooms.destroy", async |rooms, InRoom { room }| {
            Ok(rooms.destroy(&room.0).await?)
        });
        methods.add_with(self, "rooms.add", async |rooms, Member { room, user, history }| {
            rooms.add(&room.0, &user.0, history).await
        });
        methods.add_with(self, "rooms.remove", async |rooms, Member { room, user, .. }| {
            rooms.remove(&room.0, &user.0).await
        });
        methods.add_with(self, "rooms.send", async |rooms, mut request: SendRequest| {
            let sender = request.user.take().map(|user| user.0).unwrap_or_default();
            rooms.send(sender, request, no_such_room)?.await
        });
        methods.add_with(self, "rooms.delete", async |rooms, AtMessage { room, id }| {
            rooms.delete(&room.0, stored_id(id), None).await
        });
        methods.add_with(self, "rooms.messages", async |rooms, request| rooms.messages(request, None).await);
        methods.add_with(self, "rooms.cursors", async |rooms, InRoom { room }| {
            rooms.cursors(&room.0, None).await
        });
        methods.add_with(self, "rooms.list", async |rooms, ListOf { user, page }| {
            rooms.list(&user.0, page).await
        });
    }

    /// Sends and reads are queued before this returns, so they keep their connection's order.
    pub(super) fn rpc(&self, user: String, call: &str, data: &[u8]) -> Result<Answer<Bytes>, Error> {
        let rooms = self.clone();
        Ok(match call {
            "send" => answer(self.send(user, parse(data)?, not_a_member)?),
            "read" => {
                let AtMessage { room, id } = parse(data)?;
                let read = self.read(room.0, user, stored_id(id), None);
                answer(async { read.await.map(|_| Empty {}) })
            }
            "delete" => {
                let AtMessage { room, id } = parse(data)?;
                answer(
                    async move { rooms.delete(&room.0, stored_id(id), Some(&user)).await.map(|()| Empty {}) },
                )
            }
            "messages" => {
                let request = parse(data)?;
                answer(async move { rooms.messages(request, Some(&user)).await })
            }
            "cursors" => {
                let InRoom { room } = parse(data)?;
                answer(async move { rooms.cursors(&room.0, Some(&user)).await })
            }
            "list" => {
                let request = parse(data)?;
                answer(async move { rooms.list(&user, request).await })
            }
            _ => return Err(ErrorCode::MethodNotFound.into()),
        })
    }

    fn send(
        &self,
        user: String,
        SendRequest { room: RoomId(room), data, key, .. }: SendRequest,
        missing_room: fn() -> Error,
    ) -> Result<impl Future<Output = Result<Sent, Error>> + use<>, Error> {
        self.0.gateway.check_payload_size(data.get().as_bytes())?;
        let checked = json_payload(Bytes::copy_from_slice(data.get().as_bytes()))?;
        // The check changes a payload only by taking out its line breaks.
        let data = match checked.len() == data.get().len() {
            true => data,
            false => {
                serde_json::from_slice(&checked).map_err(|error| ErrorCode::BadRequest.because(error))?
            }
        };
        let key = key.filter(|key| !key.is_empty());
        if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_LEN) {
            return Err(ErrorCode::BadRequest
                .because(format_args!("key is longer than the limit of {MAX_KEY_LEN} bytes")));
        }
        let retry_key = key.map(|key| retry_key(&room, &user, &key));
        let written = self.0.writer.write(Write { room, user, action: Action::Send { data, retry_key } });
        Ok(async move {
            match written.await? {
                Outcome::Sent { id, .. } | Outcome::Repeated { id } => Ok(Sent { id }),
                Outcome::NoSuchRoom => Err(missing_room()),
                _ => Err(not_a_member()),
            }
        })
    }

    /// Queues an [`Action::Read`], and gives the member's `since`.
    pub(super) fn read(
        &self,
        room: String,
        user: String,
        id: i64,
        since: Option<i64>,
    ) -> impl Future<Output = Result<i64, Error>> + use<> {
        let written = self.0.writer.write(Write { room, user, action: Action::Read { id, since } });
        async {
            match written.await? {
                Outcome::Read { since, .. } => Ok(since),
                _ => Err(not_a_member()),
            }
        }
    }
}
