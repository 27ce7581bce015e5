//! The JSON encoding. Publications and publish replies are recognised by their bytes; the rest is parsed.

use std::io::Write;

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{Call, Heard, Position, Stamp, Workload, failed, unsubscribed};

pub fn greet(token: &str, calls: &[Call], out: &mut Vec<u8>) {
    let _ = write!(out, r#"{{"id":1,"connect":{{"token":"{token}"}}}}"#);
    for ((method, data), id) in calls.iter().zip(2..) {
        let _ = write!(out, "\n{}", json!({"id": id, "rpc": {"method": method, "data": data}}));
    }
}

pub fn subscribe(id: u32, channel: &str, since: Option<Position>, out: &mut Vec<u8>) {
    let _ = write!(out, r#"{{"id":{id},"subscribe":{{"channel":"{channel}""#);
    if let Some(Position { epoch, offset }) = since {
        let _ = write!(out, r#","recover":true,"epoch":{},"offset":{offset}"#, json!(epoch));
    }
    out.extend(b"}}");
}

pub fn unsubscribe(id: u32, channel: &str, out: &mut Vec<u8>) {
    let _ = write!(out, r#"{{"id":{id},"unsubscribe":{{"channel":"{channel}"}}}}"#);
}

pub fn publish(
    workload: Option<&dyn Workload>,
    id: u32,
    channel: &str,
    stamp: Stamp,
    size: usize,
    out: &mut Vec<u8>,
) {
    let (command, target) = match workload {
        Some(workload) => (r#","rpc":{"method":""#, workload.method()),
        None => (r#","publish":{"channel":""#, channel),
    };
    for part in [r#"{"id":"#, itoa::Buffer::new().format(id), command, target, r#"","data":"#] {
        out.extend(part.as_bytes());
    }
    match workload {
        Some(workload) => workload.write(channel, stamp, size, out),
        None => stamp.write_payload(size, out),
    }
    out.extend(b"}}");
}

pub fn read(workload: Option<&dyn Workload>, message: &[u8], heard: &mut Vec<Heard>) {
    let find_stamp =
        |text: &[u8]| workload.map_or_else(|| Stamp::find(text), |workload| workload.stamp(text));
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', message).chain([message.len()]) {
        let line = &message[start..end];
        start = end + 1;
        if line.starts_with(br#"{"push":"#)
            && let Some(stamp) = find_stamp(line)
        {
            heard.push(Heard::Delivery { stamp, offset: trailing_offset(line).unwrap_or(0) });
        } else if let Some(id) = published_id(line) {
            heard.push(Heard::Done { id });
        } else {
            match serde_json::from_slice(line) {
                Ok(reply) => interpret(reply, find_stamp, heard),
                Err(_) => heard.push(Heard::Unreadable),
            }
        }
    }
}

/// Servers write the offset last in a publication that has no tags.
fn trailing_offset(push: &[u8]) -> Option<u64> {
    let rest = push.strip_suffix(b"}}}")?;
    let (key, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    number(digits).filter(|_| key.ends_with(br#""offset":"#))
}

fn published_id(reply: &[u8]) -> Option<u32> {
    number(reply.strip_prefix(br#"{"id":"#)?.strip_suffix(br#","publish":{}}"#)?).map(|id| id as u32)
}

fn number(digits: &[u8]) -> Option<u64> {
    digits
        .iter()
        .try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0')))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply<'a> {
    id: u32,
    error: Option<Error>,
    #[serde(borrow)]
    subscribe: Option<Subscribed<'a>>,
    #[serde(borrow)]
    push: Option<Push<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Error {
    code: u32,
    message: String,
    temporary: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subscribed<'a> {
    recoverable: bool,
    recovered: bool,
    epoch: String,
    offset: u64,
    #[serde(borrow)]
    publications: Vec<Publication<'a>>,
}

#[derive(Deserialize)]
struct Publication<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
    #[serde(default)]
    offset: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Push<'a> {
    channel: String,
    #[serde(borrow, rename = "pub")]
    publication: Option<&'a RawValue>,
    unsubscribe: Option<Error>,
}

fn interpret(reply: Reply, find_stamp: impl Fn(&[u8]) -> Option<Stamp>, heard: &mut Vec<Heard>) {
    let id = reply.id;
    match reply {
        Reply { error: Some(error), .. } => {
            heard.push(failed(id, error.code, &error.message, error.temporary))
        }
        Reply {
            subscribe: Some(Subscribed { recoverable, recovered, epoch, offset, publications }), ..
        } => {
            let position = recoverable.then(|| Box::new(Position { epoch, offset }));
            heard.push(Heard::Subscribed { id, position, recovered });
            for Publication { data, offset } in publications {
                heard.push(Heard::publication(find_stamp(data.get().as_bytes()), offset));
            }
        }
        Reply { push: Some(Push { publication: Some(_), .. }), .. } => heard.push(Heard::Unnumbered),
        Reply { push: Some(Push { unsubscribe: Some(cause), channel, .. }), .. } => {
            heard.push(unsubscribed(&channel, cause.code));
        }
        Reply { push: Some(_), .. } => {}
        Reply { id: 0, .. } => heard.push(Heard::Ping(b"{}")),
        Reply { .. } => heard.push(Heard::Done { id }),
    }
}
