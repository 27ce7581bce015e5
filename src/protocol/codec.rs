//! Turns a WebSocket message into commands, and replies into bytes.
//!
//! Every `encode_*` appends one reply to `out`. Replies that share a WebSocket message are joined with
//! [`Encoding::separator`].

use bytes::Bytes;
use prost::Message;
use prost::encoding::{self, WireType};
use serde::Serialize;

use super::{Body, Command, ConnectResult, PayloadError, Publication, Reply, payload};

/// A connection's wire format, fixed at the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// Text messages: objects separated by newlines.
    Json,
    /// Binary messages: each reply or command follows its length.
    Protobuf,
}

impl Encoding {
    /// The commands in one WebSocket message. An empty message is an error.
    pub fn commands(self, message: &[u8]) -> Commands<'_> {
        Commands { encoding: self, rest: message, started: false }
    }

    /// [`json_payload`](super::json_payload) for the payload of a command decoded from this encoding:
    /// what arrived as JSON is not parsed again.
    pub fn json_payload(self, data: Bytes) -> Result<Bytes, PayloadError> {
        match self {
            Self::Json => payload::parsed_json_payload(data),
            Self::Protobuf => payload::json_payload(data),
        }
    }

    /// What stands between two replies in one WebSocket message.
    pub const fn separator(self) -> &'static [u8] {
        match self {
            Self::Json => b"\n",
            Self::Protobuf => b"",
        }
    }

    /// An encoded ping, which is also a client's pong.
    pub const fn ping(self) -> &'static [u8] {
        match self {
            Self::Json => b"{}",
            Self::Protobuf => b"\0",
        }
    }

    /// Appends any reply. Fails, leaving `out` as it was, if a payload cannot be embedded in JSON.
    pub fn encode(self, reply: &Reply, out: &mut Vec<u8>) -> Result<(), PayloadError> {
        let start = out.len();
        match self {
            Self::Json => {
                if serde_json::to_writer(&mut *out, reply).is_err() {
                    out.truncate(start);
                    return Err(PayloadError::NotJson);
                }
                if out[start..].contains(&b'\n') {
                    let encoded = out.split_off(start);
                    out.extend(encoded.into_iter().filter(|&byte| byte != b'\n'));
                }
            }
            Self::Protobuf => match &reply.body {
                Some(Body::Connect(result)) => protobuf_connect(reply.id, result, out),
                _ => reply.encode_length_delimited(out).expect("a Vec grows"),
            },
        }
        Ok(())
    }

    /// Appends the reply to a successful publish, without building a [`Reply`].
    pub fn encode_publish_reply(self, id: u32, out: &mut Vec<u8>) {
        match self {
            Self::Json => {
                out.extend_from_slice(br#"{"id":"#);
                out.extend_from_slice(itoa::Buffer::new().format(id).as_bytes());
                out.extend_from_slice(br#","publish":{}}"#);
            }
            Self::Protobuf => {
                out.push(encoding::uint32::encoded_len(REPLY_ID, &id) as u8 + 2);
                encoding::uint32::encode(REPLY_ID, &id, out);
                open_field(REPLY_PUBLISH, 0, out);
            }
        }
    }

    /// Appends a publication's push, without allocating or parsing. For JSON, its payloads **must** have
    /// passed [`json_payload`](super::json_payload): unchecked bytes could forge protocol messages.
    pub fn encode_publication(self, channel: &str, publication: &Publication, out: &mut Vec<u8>) {
        match self {
            Self::Json => json_publication(channel, publication, out),
            Self::Protobuf => {
                let push = field_len(channel.len()) + field_len(publication.encoded_len());
                encoding::encode_varint(field_len(push) as u64, out);
                open_field(REPLY_PUSH, push, out);
                open_field(PUSH_CHANNEL, channel.len(), out);
                out.extend_from_slice(channel.as_bytes());
                encoding::message::encode(PUSH_PUB, publication, out);
            }
        }
    }
}

const REPLY_ID: u32 = 1;
const REPLY_PUSH: u32 = 4;
const REPLY_CONNECT: u32 = 5;
const REPLY_PUBLISH: u32 = 8;
const PUSH_CHANNEL: u32 = 2;
const PUSH_PUB: u32 = 4;
const CONNECT_SUBS: u32 = 6;
const ENTRY_KEY: u32 = 1;
const ENTRY_VALUE: u32 = 2;

/// The size of a length-delimited field whose number is below 16.
fn field_len(content: usize) -> usize {
    1 + prost::length_delimiter_len(content) + content
}

fn open_field(number: u32, content: usize, out: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, out);
    encoding::encode_varint(content as u64, out);
}

/// prost leaves out a map's empty values, and the JavaScript SDK then fails on a null in `subs`.
fn protobuf_connect(id: u32, result: &ConnectResult, out: &mut Vec<u8>) {
    let mut result = result.clone();
    let subs = std::mem::take(&mut result.subs);
    let mut body = result.encode_to_vec();
    for (channel, subscribed) in subs {
        open_field(CONNECT_SUBS, field_len(channel.len()) + field_len(subscribed.encoded_len()), &mut body);
        encoding::string::encode(ENTRY_KEY, &channel, &mut body);
        encoding::message::encode(ENTRY_VALUE, &subscribed, &mut body);
    }
    encoding::encode_varint(
        (encoding::uint32::encoded_len(REPLY_ID, &id) + field_len(body.len())) as u64,
        out,
    );
    encoding::uint32::encode(REPLY_ID, &id, out);
    encoding::bytes::encode(REPLY_CONNECT, &body, out);
}

fn json_publication(channel: &str, publication: &Publication, out: &mut Vec<u8>) {
    fn value(prefix: &str, value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
        out.extend_from_slice(prefix.as_bytes());
        serde_json::to_writer(out, value).expect("strings and numbers serialise");
    }
    fn raw(prefix: &str, json: &[u8], out: &mut Vec<u8>) {
        if !json.is_empty() {
            out.extend_from_slice(prefix.as_bytes());
            out.extend_from_slice(json);
        }
    }

    let Publication { data, info, offset, tags } = publication;
    value(r#"{"push":{"channel":"#, channel, out);
    raw(r#","pub":{"data":"#, if data.is_empty() { b"null" } else { data }, out);
    if let Some(info) = info {
        value(r#","info":{"user":"#, &info.user, out);
        value(r#","client":"#, &info.client, out);
        raw(r#","conn_info":"#, &info.conn_info, out);
        raw(r#","chan_info":"#, &info.chan_info, out);
        out.push(b'}');
    }
    if *offset != 0 {
        value(r#","offset":"#, offset, out);
    }
    if !tags.is_empty() {
        value(r#","tags":"#, tags, out);
    }
    out.extend_from_slice(b"}}}");
}

/// A message that is not a sequence of commands. It holds none of the input, which may carry a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is not a sequence of commands")]
pub struct DecodeError;

/// The commands of one message, decoded one at a time. It ends after the first error.
///
/// A payload is copied once, so that a queued publish does not keep the read buffer alive.
pub struct Commands<'a> {
    encoding: Encoding,
    rest: &'a [u8],
    started: bool,
}

impl<'a> Commands<'a> {
    /// What is not decoded yet. Unless empty, it is a message of its own, to be resumed later.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn decode(&mut self) -> Option<Command> {
        match self.encoding {
            Encoding::Json => {
                let mut stream = serde_json::Deserializer::from_slice(self.rest).into_iter();
                let command = stream.next()?.ok()?;
                self.rest = self.rest[stream.byte_offset()..].trim_ascii_start();
                Some(command)
            }
            Encoding::Protobuf => Command::decode_length_delimited(&mut self.rest).ok(),
        }
    }
}

impl Iterator for Commands<'_> {
    type Item = Result<Command, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        if std::mem::replace(&mut self.started, true) && self.rest.is_empty() {
            return None;
        }
        let command = self.decode();
        if command.is_none() {
            self.rest = &[];
        }
        Some(command.ok_or(DecodeError))
    }
}
