//! What clients send.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use prost::{Message, Oneof};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Empty, Error, ErrorCode, StreamPosition, payload};

/// One request, and the ID that its reply repeats.
#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// `None` in a pong, and for a request that ringway does not know.
    #[prost(oneof = "Request", tags = "4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15")]
    pub request: Option<Request>,
}

impl Command {
    /// Any command that neither expects a reply nor is a `send` answers a ping.
    pub fn is_pong(&self) -> bool {
        self.id == 0 && !matches!(self.request, Some(Request::Send(_)))
    }
}

/// What a command asks for.
#[derive(Clone, PartialEq, Oneof)]
pub enum Request {
    #[prost(message, tag = "4")]
    Connect(ConnectRequest),
    #[prost(message, tag = "5")]
    Subscribe(SubscribeRequest),
    #[prost(message, tag = "6")]
    Unsubscribe(ChannelRequest),
    #[prost(message, tag = "7")]
    Publish(PublishRequest),
    #[prost(message, tag = "8")]
    Presence(ChannelRequest),
    #[prost(message, tag = "9")]
    PresenceStats(ChannelRequest),
    #[prost(message, tag = "10")]
    History(HistoryRequest),
    #[prost(message, tag = "12")]
    Send(SendRequest),
    #[prost(message, tag = "13")]
    Rpc(RpcRequest),
    #[prost(message, tag = "14")]
    Refresh(RefreshRequest),
    #[prost(message, tag = "15")]
    SubRefresh(SubRefreshRequest),
}

// By hand, because `#[serde(flatten)]` buffers values and so cannot keep a payload's bytes.
impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(CommandVisitor)
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Field {
    Id,
    Connect,
    Subscribe,
    Unsubscribe,
    Publish,
    Presence,
    PresenceStats,
    History,
    Send,
    Rpc,
    Refresh,
    SubRefresh,
    #[serde(other)]
    Unknown,
}

struct CommandVisitor;

impl<'de> Visitor<'de> for CommandVisitor {
    type Value = Command;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a command")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Command, A::Error> {
        let mut command = Command::default();
        while let Some(field) = map.next_key()? {
            let request = &mut command.request;
            match field {
                Field::Id => command.id = map.next_value()?,
                Field::Connect => *request = Some(Request::Connect(map.next_value()?)),
                Field::Subscribe => *request = Some(Request::Subscribe(map.next_value()?)),
                Field::Unsubscribe => *request = Some(Request::Unsubscribe(map.next_value()?)),
                Field::Publish => *request = Some(Request::Publish(map.next_value()?)),
                Field::Presence => *request = Some(Request::Presence(map.next_value()?)),
                Field::PresenceStats => *request = Some(Request::PresenceStats(map.next_value()?)),
                Field::History => *request = Some(Request::History(map.next_value()?)),
                Field::Send => *request = Some(Request::Send(map.next_value()?)),
                Field::Rpc => *request = Some(Request::Rpc(map.next_value()?)),
                Field::Refresh => *request = Some(Request::Refresh(map.next_value()?)),
                Field::SubRefresh => *request = Some(Request::SubRefresh(map.next_value()?)),
                Field::Unknown => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(command)
    }
}

/// The first command of a connection.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct ConnectRequest {
    #[prost(string, tag = "1")]
    pub token: String,
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(with = "payload")]
    pub data: Bytes,
    /// Positions in server-side subscriptions. No proof of permission.
    #[prost(btree_map = "string, message", tag = "3")]
    pub subs: BTreeMap<String, SubscribeRequest>,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(string, tag = "5")]
    pub version: String,
}

/// Joins a channel, from a known position if `recover` is set.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct SubscribeRequest {
    #[prost(string, tag = "1")]
    pub channel: String,
    #[prost(string, tag = "2")]
    pub token: String,
    #[prost(bool, tag = "3")]
    pub recover: bool,
    #[prost(string, tag = "6")]
    pub epoch: String,
    #[prost(uint64, tag = "7")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "8")]
    #[serde(with = "payload")]
    pub data: Bytes,
    #[prost(bool, tag = "9")]
    pub positioned: bool,
    #[prost(bool, tag = "10")]
    pub recoverable: bool,
    #[prost(bool, tag = "11")]
    pub join_leave: bool,
    /// A tag filter, of which only the presence matters.
    #[prost(message, optional, tag = "13")]
    pub tf: Option<Empty>,
    #[prost(int64, tag = "14")]
    pub flag: i64,
    /// Non-zero asks for a kind of channel that ringway does not have.
    #[prost(int32, tag = "15")]
    #[serde(rename = "type")]
    pub kind: i32,
}

impl SubscribeRequest {
    /// Refuses the options that cannot be ignored without delivering the wrong messages.
    pub fn check_supported(&self) -> Result<(), Error> {
        if self.kind != 0 {
            return Err(ErrorCode::PermissionDenied.because("only stream subscriptions are supported"));
        }
        if self.tf.is_some() {
            return Err(ErrorCode::BadRequest.because("tag filters are not supported"));
        }
        Ok(())
    }

    /// Whether a failed recovery must be error 112 instead of `recovered: false`.
    pub fn rejects_unrecovered(&self) -> bool {
        self.flag & 2 != 0
    }
}

/// A request that only names a channel.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct ChannelRequest {
    #[prost(string, tag = "1")]
    pub channel: String,
}

/// Publishes to a channel.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct PublishRequest {
    #[prost(string, tag = "1")]
    pub channel: String,
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(with = "payload")]
    pub data: Bytes,
    /// Non-zero asks for a kind of channel that ringway does not have.
    #[prost(int32, tag = "3")]
    #[serde(rename = "type")]
    pub kind: i32,
}

/// Reads a channel's history.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct HistoryRequest {
    #[prost(string, tag = "1")]
    pub channel: String,
    /// Zero asks for the position alone, and a negative number for everything.
    #[prost(int32, tag = "7")]
    pub limit: i32,
    /// Exclusive.
    #[prost(message, optional, tag = "8")]
    pub since: Option<StreamPosition>,
    #[prost(bool, tag = "9")]
    pub reverse: bool,
}

/// A message to the server that expects no reply.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct SendRequest {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(with = "payload")]
    pub data: Bytes,
}

/// Calls a feature's method.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct RpcRequest {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(with = "payload")]
    pub data: Bytes,
    #[prost(string, tag = "2")]
    pub method: String,
}

/// Extends the connection with a new token.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct RefreshRequest {
    #[prost(string, tag = "1")]
    pub token: String,
}

/// Extends a subscription with a new token.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct SubRefreshRequest {
    #[prost(string, tag = "1")]
    pub channel: String,
    #[prost(string, tag = "2")]
    pub token: String,
    /// Non-zero asks for a kind of channel that ringway does not have.
    #[prost(int32, tag = "3")]
    #[serde(rename = "type")]
    pub kind: i32,
}
