//! Translates between the protocol's JSON form and its Protobuf form, so that one test covers both.
//!
//! It shares nothing with the server's types, so a wrong field number there fails a test. A payload that
//! is not JSON is written `{"$bytes": [255, 0]}`.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use serde_json::{Value, json};

use self::Kind::{Flag, List, Map, Message, Number, Payload, Text};

type Fields = &'static [(&'static str, u32, Kind)];

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Payload,
    Flag,
    Number,
    Message(Fields),
    List(Fields),
    Map(&'static Kind),
}

#[rustfmt::skip]
mod schema {
    use super::*;

    const CHANNEL: Kind = Message(&[("channel", 1, Text)]);
    const SUBSCRIBE: Kind = Message(&[("channel", 1, Text), ("token", 2, Text), ("recover", 3, Flag), ("epoch", 6, Text),
        ("offset", 7, Number), ("data", 8, Payload), ("positioned", 9, Flag), ("recoverable", 10, Flag),
        ("join_leave", 11, Flag), ("delta", 12, Text), ("tf", 13, Message(&[])), ("flag", 14, Number), ("type", 15, Number)]);
    pub const COMMAND: Fields = &[
        ("id", 1, Number),
        ("connect", 4, Message(&[("token", 1, Text), ("data", 2, Payload), ("subs", 3, Map(&SUBSCRIBE)), ("name", 4, Text),
            ("version", 5, Text), ("headers", 6, Map(&Text))])),
        ("subscribe", 5, SUBSCRIBE),
        ("unsubscribe", 6, CHANNEL),
        ("publish", 7, Message(&[("channel", 1, Text), ("data", 2, Payload), ("type", 3, Number)])),
        ("presence", 8, CHANNEL),
        ("presence_stats", 9, CHANNEL),
        ("history", 10, Message(&[("channel", 1, Text), ("limit", 7, Number),
            ("since", 8, Message(&[("offset", 1, Number), ("epoch", 2, Text)])), ("reverse", 9, Flag)])),
        ("ping", 11, Message(&[])),
        ("send", 12, Message(&[("data", 1, Payload)])),
        ("rpc", 13, Message(&[("data", 1, Payload), ("method", 2, Text)])),
        ("refresh", 14, Message(&[("token", 1, Text)])),
        ("sub_refresh", 15, Message(&[("channel", 1, Text), ("token", 2, Text), ("type", 3, Number)])),
    ];

    const INFO: Kind = Message(&[("user", 1, Text), ("client", 2, Text), ("conn_info", 3, Payload), ("chan_info", 4, Payload)]);
    const PUBLICATION: Fields = &[("data", 4, Payload), ("info", 5, INFO), ("offset", 6, Number), ("tags", 7, Map(&Text)),
        ("time", 9, Number)];
    const SUBSCRIBED: Kind = Message(&[("expires", 1, Flag), ("ttl", 2, Number), ("recoverable", 3, Flag), ("epoch", 6, Text),
        ("publications", 7, List(PUBLICATION)), ("recovered", 8, Flag), ("offset", 9, Number), ("positioned", 10, Flag),
        ("data", 11, Payload), ("was_recovering", 12, Flag)]);
    const PUSH: Fields = &[
        ("channel", 2, Text),
        ("pub", 4, Message(PUBLICATION)),
        ("join", 5, Message(&[("info", 1, INFO)])),
        ("leave", 6, Message(&[("info", 1, INFO)])),
        ("unsubscribe", 7, Message(&[("code", 2, Number), ("reason", 3, Text)])),
        ("message", 8, Message(&[("data", 1, Payload)])),
        ("subscribe", 9, Message(&[("recoverable", 1, Flag), ("epoch", 4, Text), ("offset", 5, Number),
            ("positioned", 6, Flag), ("data", 7, Payload)])),
    ];
    pub const REPLY: Fields = &[
        ("id", 1, Number),
        ("error", 2, Message(&[("code", 1, Number), ("message", 2, Text), ("temporary", 3, Flag)])),
        ("push", 4, Message(PUSH)),
        ("connect", 5, Message(&[("client", 1, Text), ("version", 2, Text), ("expires", 3, Flag), ("ttl", 4, Number),
            ("data", 5, Payload), ("subs", 6, Map(&SUBSCRIBED)), ("ping", 7, Number), ("pong", 8, Flag), ("time", 11, Number)])),
        ("subscribe", 6, SUBSCRIBED),
        ("unsubscribe", 7, Message(&[])),
        ("publish", 8, Message(&[])),
        ("presence", 9, Message(&[("presence", 1, Map(&INFO))])),
        ("presence_stats", 10, Message(&[("num_clients", 1, Number), ("num_users", 2, Number)])),
        ("history", 11, Message(&[("publications", 1, List(PUBLICATION)), ("epoch", 2, Text), ("offset", 3, Number)])),
        ("rpc", 13, Message(&[("data", 1, Payload)])),
        ("refresh", 14, Message(&[("client", 1, Text), ("version", 2, Text), ("expires", 3, Flag), ("ttl", 4, Number)])),
        ("sub_refresh", 15, Message(&[("expires", 1, Flag), ("ttl", 2, Number)])),
    ];
}

/// One command, with its length in front.
pub fn encode_command(command: &Value) -> Vec<u8> {
    let mut out = vec![];
    put_delimited(&encode(schema::COMMAND, command), &mut out);
    out
}

pub fn decode_replies(mut bytes: &[u8]) -> Vec<Value> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| decode(schema::REPLY, take_delimited(&mut bytes))))
        .collect()
}

fn map_entry(value: Kind) -> [(&'static str, u32, Kind); 2] {
    [("key", 1, Text), ("value", 2, value)]
}

fn encode(fields: &[(&str, u32, Kind)], message: &Value) -> Vec<u8> {
    let mut out = vec![];
    for (name, value) in message.as_object().unwrap() {
        let &(_, tag, kind) =
            fields.iter().find(|field| field.0 == name).unwrap_or_else(|| panic!("no field {name}"));
        let parts = match kind {
            Flag | Number => {
                encode_key(tag, WireType::Varint, &mut out);
                encode_varint(value.as_i64().or(value.as_bool().map(i64::from)).unwrap() as u64, &mut out);
                continue;
            }
            Text => vec![value.as_str().unwrap().into()],
            Payload => vec![
                serde_json::from_value(value["$bytes"].clone()).unwrap_or(value.to_string().into_bytes()),
            ],
            Message(fields) => vec![encode(fields, value)],
            List(_) => unreachable!("no command holds a list"),
            Map(kind) => {
                let entries = value.as_object().unwrap().iter();
                entries
                    .map(|(key, value)| encode(&map_entry(*kind), &json!({"key": key, "value": value})))
                    .collect()
            }
        };
        for part in parts {
            encode_key(tag, WireType::LengthDelimited, &mut out);
            put_delimited(&part, &mut out);
        }
    }
    out
}

fn decode(fields: &[(&str, u32, Kind)], mut bytes: &[u8]) -> Value {
    let (mut message, bytes) = (json!({}), &mut bytes);
    while !bytes.is_empty() {
        let (tag, _) = decode_key(bytes).unwrap();
        let &(name, _, kind) =
            fields.iter().find(|field| field.1 == tag).unwrap_or_else(|| panic!("no field {tag}"));
        let slot = &mut message[name];
        match kind {
            Flag => *slot = json!(decode_varint(bytes).unwrap() != 0),
            Number => *slot = json!(decode_varint(bytes).unwrap()),
            Text => *slot = json!(str::from_utf8(take_delimited(bytes)).unwrap()),
            Payload => {
                let payload = take_delimited(bytes);
                *slot = serde_json::from_slice(payload).unwrap_or_else(|_| json!({"$bytes": payload}));
            }
            Message(fields) => *slot = decode(fields, take_delimited(bytes)),
            List(fields) => match (slot, decode(fields, take_delimited(bytes))) {
                (Value::Array(items), item) => items.push(item),
                (slot, item) => *slot = json!([item]),
            },
            Map(kind) => {
                let entry = decode(&map_entry(*kind), take_delimited(bytes));
                slot[entry["key"].as_str().unwrap()] = entry["value"].clone();
            }
        }
    }
    message
}

fn put_delimited(part: &[u8], out: &mut Vec<u8>) {
    encode_varint(part.len() as u64, out);
    out.extend(part);
}

fn take_delimited<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = decode_varint(bytes).unwrap() as usize;
    bytes.split_off(..length).unwrap()
}
