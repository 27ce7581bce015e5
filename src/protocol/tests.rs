use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::Value;

use super::payload::{MAX_DIGITS, MAX_NESTING};
use super::*;

const BOTH: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

fn decode(encoding: Encoding, message: &[u8]) -> Result<Vec<Command>, DecodeError> {
    encoding.commands(message).collect()
}

fn encode(encoding: Encoding, reply: &Reply) -> Vec<u8> {
    let mut out = Vec::new();
    encoding.encode(reply, &mut out).unwrap();
    out
}

fn json(reply: &Reply) -> String {
    String::from_utf8(encode(Encoding::Json, reply)).unwrap()
}

fn publish(id: u32, channel: &str, data: impl Into<Bytes>) -> Command {
    let request = PublishRequest { channel: channel.into(), data: data.into(), kind: 0 };
    Command { id, request: Some(Request::Publish(request)) }
}

fn check(data: impl Into<Vec<u8>>) -> Result<Bytes, PayloadError> {
    json_payload(data.into().into())
}

#[test]
fn a_message_holds_several_commands_with_exact_payloads() {
    let message = concat!(
        r#"{"id":1,"publish":{"channel":"a","data":{"b": 1.50,"a":"\u0041"},"new":[1]}}"#,
        "\n{}\n",
        r#"{"publish":{"data":"hi","channel":"b"},"id":2}"#,
        "\n"
    );
    let wanted =
        [publish(1, "a", r#"{"b": 1.50,"a":"\u0041"}"#), Command::default(), publish(2, "b", r#""hi""#)];
    assert_eq!(decode(Encoding::Json, message.as_bytes()).unwrap(), wanted);

    let mut commands = Encoding::Json.commands(message.as_bytes());
    commands.next();
    assert_eq!(decode(Encoding::Json, commands.rest()).unwrap(), wanted[1..]);
}

#[test]
fn protobuf_field_numbers_are_the_published_ones() {
    let message = b"\x0a\x08\x07\x3a\x06\x0a\x01a\x12\x01\xff\x00";
    assert_eq!(
        decode(Encoding::Protobuf, message).unwrap(),
        [publish(7, "a", &b"\xff"[..]), Command::default()]
    );
    let subscribed = Reply::new(2, Body::Subscribe(SubscribeResult::default()));
    assert_eq!(encode(Encoding::Protobuf, &subscribed), b"\x04\x08\x02\x32\x00");
}

#[test]
fn empty_and_malformed_messages_are_errors() {
    for message in ["", "\n", "[]", "null", "7", "{", r#"{"id":-1}"#, r#"{"id":1,"publish":7}"#, "{}x"] {
        assert_eq!(decode(Encoding::Json, message.as_bytes()), Err(DecodeError), "{message}");
    }
    for message in [&b""[..], b"\x05\x08", b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f"] {
        assert_eq!(decode(Encoding::Protobuf, message), Err(DecodeError), "{message:?}");
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    let message = format!(r#"{{"id":1,"other":{deep},"publish":{{"channel":"a","data":{deep}}}}}"#);
    assert_eq!(decode(Encoding::Json, message.as_bytes()).unwrap(), [publish(1, "a", deep.clone())]);
    assert_eq!(Encoding::Json.json_payload(deep.into()), Err(PayloadError::TooDeep));
}

#[test]
fn options_that_change_what_is_delivered_are_refused_and_others_ignored() {
    let verdict = |fields: &str| {
        let request: SubscribeRequest = serde_json::from_str(fields).unwrap();
        request.check_supported().map_err(|error| error.code)
    };
    assert_eq!(verdict(r#"{"delta":"fossil","flag":1}"#), Ok(()));
    assert_eq!(verdict(r#"{"tf":{"key":"a","cmp":"eq","val":"b"}}"#), Err(107));
    assert_eq!(verdict(r#"{"type":1}"#), Err(103));
}

#[test]
fn zero_values_are_left_out_but_empty_results_are_not() {
    assert_eq!(json(&Reply::new(2, Body::Subscribe(Default::default()))), r#"{"id":2,"subscribe":{}}"#);
    assert_eq!(
        json(&Reply::new(3, Body::History(Default::default()))),
        r#"{"id":3,"history":{"publications":[],"epoch":"","offset":0}}"#
    );
    assert_eq!(
        json(&Reply::error(4, ErrorCode::Internal)),
        r#"{"id":4,"error":{"code":100,"message":"internal server error","temporary":true}}"#
    );
    let subs = [("a".into(), SubscribeResult::default())].into();
    let connected = Reply::new(1, Body::Connect(ConnectResult { subs, ping: 9, ..Default::default() }));
    assert_eq!(
        encode(Encoding::Protobuf, &connected),
        b"\x0d\x08\x01\x2a\x09\x38\x09\x32\x05\x0a\x01a\x12\x00"
    );
    for encoding in BOTH {
        assert_eq!(encode(encoding, &Reply::default()), encoding.ping());
    }
}

#[test]
fn a_reply_never_embeds_a_newline_or_unchecked_bytes() {
    let rpc = |data: &'static str| Reply::new(1, Body::Rpc(Data { data: data.into() }));
    assert_eq!(json(&rpc("[1,\n2]")), r#"{"id":1,"rpc":{"data":[1,2]}}"#);
    let mut out = b"before".to_vec();
    assert!(Encoding::Json.encode(&rpc("1}}\n{\"id\":9,\"rpc\":{\"data\":2"), &mut out).is_err());
    assert_eq!(out, b"before");
}

#[test]
fn a_payload_is_exactly_one_json_value() {
    assert_eq!(check("{\r\n \"a\": \"x\\ny\"\n}\n").unwrap(), "{\r \"a\": \"x\\ny\"}");
    assert_eq!(check(""), Err(PayloadError::Empty));
    for bad in [&b"1\n2"[..], b"\"a\nb\"", b"tr\nue", b"{}}", b" ", b"\"\xff\"", b"\xef\xbb\xbf1", b"NaN"] {
        assert_eq!(check(bad), Err(PayloadError::NotJson), "{bad:?}");
    }
}

#[test]
fn limits_apply_outside_strings_only() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(check(format!("[{0},{0}]", nested(MAX_NESTING - 1))).is_ok());
    assert_eq!(check(nested(MAX_NESTING + 1)), Err(PayloadError::TooDeep));
    assert_eq!(check(format!(r#"["\\",{}]"#, nested(MAX_NESTING))), Err(PayloadError::TooDeep));
    assert!(check("1".repeat(MAX_DIGITS)).is_ok());
    assert_eq!(check("1".repeat(MAX_DIGITS + 1)), Err(PayloadError::NumberTooLong));
    assert!(check(format!(r#""\"{}{}""#, nested(999), "1".repeat(9999))).is_ok());
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,40}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((".{0,4}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Overwrites, inserts and removes bytes: nearly valid input reaches further than noise does.
fn damage(mut bytes: Vec<u8>, edits: &[(usize, u8, u8)]) -> Vec<u8> {
    for &(at, byte, kind) in edits {
        let at = at % (bytes.len() + 1);
        match kind % 3 {
            0 if at < bytes.len() => bytes[at] = byte,
            1 if at < bytes.len() => _ = bytes.remove(at),
            _ => bytes.insert(at, byte),
        }
    }
    bytes
}

fn edits() -> impl Strategy<Value = Vec<(usize, u8, u8)>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"{}[]\",:\\\n 0"[..])];
    prop::collection::vec((any::<usize>(), byte, any::<u8>()), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_fast_encoders_agree_with_the_derived_ones(
        id in 1..=u32::MAX,
        (channel, user) in ("(?s).{1,200}", prop::option::of("(?s).{0,9}")),
        (data, conn_info) in (any_json(), prop::option::of(any_json())),
        offset in prop_oneof![Just(0), any::<u64>()],
        tags in prop::collection::btree_map(".{0,3}", ".{0,3}", 0..2),
    ) {
        let conn_info: Bytes = conn_info.map(|info| info.to_string().into()).unwrap_or_default();
        let info = user.map(|user| ClientInfo { user, client: "c".into(), chan_info: conn_info.clone(), conn_info });
        let publication = Publication { data: data.to_string().into(), info, offset, tags };
        for encoding in BOTH {
            let (mut push, mut reply) = (Vec::new(), Vec::new());
            encoding.encode_publication(&channel, &publication, &mut push);
            encoding.encode_publish_reply(id, &mut reply);
            prop_assert_eq!(push, encode(encoding, &Reply::push(&channel, PushEvent::Pub(publication.clone()))));
            prop_assert_eq!(reply, encode(encoding, &Reply::new(id, Body::Publish(Empty {}))));
        }
    }

    #[test]
    fn decoders_survive_damage_and_pass_only_real_json(data in any_json(), edits in edits()) {
        let text = format!(r#"{{"id":1,"publish":{{"channel":"a","data":{data:#}}}}}"#);
        let binary = publish(1, "a", data.to_string()).encode_length_delimited_to_vec();
        for (encoding, message) in [(Encoding::Json, text.into_bytes()), (Encoding::Protobuf, binary)] {
            let message = damage(message.repeat(2), &edits);
            let commands: Vec<_> = encoding.commands(&message).take(message.len() + 2).collect();
            prop_assert!((1..=message.len() + 1).contains(&commands.len()));
            prop_assert!(!edits.is_empty() || matches!(commands[..], [Ok(_), Ok(_)]));
            for command in commands.into_iter().flatten() {
                if let Some(Request::Publish(PublishRequest { data, .. })) = command.request {
                    prop_assert_eq!(encoding.json_payload(data.clone()), json_payload(data));
                }
            }
        }
    }

    #[test]
    fn no_accepted_payload_escapes_its_publication(data in any_json(), edits in edits()) {
        type Fields = BTreeMap<String, Box<serde_json::value::RawValue>>;
        let Ok(data) = check(damage(format!("{data:#}").into_bytes(), &edits)) else {
            prop_assert!(!edits.is_empty());
            return Ok(());
        };
        let mut out = Vec::new();
        Encoding::Json.encode_publication("a", &Publication { data: data.clone(), ..Default::default() }, &mut out);
        prop_assert!(!out.contains(&b'\n'));
        let mut json = String::from_utf8(out).unwrap();
        for (key, siblings) in [("push", 1), ("pub", 2), ("data", 1)] {
            let fields: Fields = serde_json::from_str(&json).unwrap();
            prop_assert_eq!(fields.len(), siblings);
            json = fields[key].get().to_owned();
        }
        prop_assert_eq!(json.as_bytes(), data.trim_ascii());
    }
}
