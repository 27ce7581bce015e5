//! The Protobuf encoding. Publications are read in place; the rest is decoded into ringway's types.

use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use ringway::protocol::{
    Body, ChannelRequest, Command, ConnectRequest, PublishRequest, Push, PushEvent, Reply, Request,
    SubscribeRequest, SubscribeResult,
};

use super::{Heard, Position, Stamp, failed, unsubscribed};

const REPLY_PUSH: u32 = 4;
const PUSH_PUBLICATION: u32 = 4;
const PUBLICATION_DATA: u32 = 4;
const PUBLICATION_OFFSET: u32 = 6;

fn command(id: u32, request: Request, out: &mut Vec<u8>) {
    Command { id, request: Some(request) }.encode_length_delimited(out).expect("a Vec grows");
}

pub fn greet(token: String, out: &mut Vec<u8>) {
    command(1, Request::Connect(ConnectRequest { token, ..Default::default() }), out);
}

pub fn subscribe(id: u32, channel: &str, since: Option<Position>, out: &mut Vec<u8>) {
    let mut request = SubscribeRequest { channel: channel.into(), ..Default::default() };
    if let Some(Position { epoch, offset }) = since {
        (request.recover, request.epoch, request.offset) = (true, epoch, offset);
    }
    command(id, Request::Subscribe(request), out);
}

pub fn unsubscribe(id: u32, channel: &str, out: &mut Vec<u8>) {
    command(id, Request::Unsubscribe(ChannelRequest { channel: channel.into() }), out);
}

pub fn publish(id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
    let mut data = Vec::with_capacity(size);
    stamp.write_payload(size, &mut data);
    command(
        id,
        Request::Publish(PublishRequest { channel: channel.into(), data: data.into(), kind: 0 }),
        out,
    );
}

pub fn read(mut message: &[u8], heard: &mut Vec<Heard>) {
    while !message.is_empty() {
        let Some(reply) = take_delimited(&mut message) else { return heard.push(Heard::Unreadable) };
        if let Some(publication) = publication(reply) {
            heard.push(publication);
        } else if let Ok(reply) = Reply::decode(reply) {
            interpret(reply, heard);
        } else {
            heard.push(Heard::Unreadable);
        }
    }
}

fn publication(mut reply: &[u8]) -> Option<Heard> {
    let mut push = take_field(&mut reply, REPLY_PUSH)?;
    let mut publication = take_field(&mut push, PUSH_PUBLICATION)?;
    let stamp = Stamp::find(take_field(&mut publication, PUBLICATION_DATA)?);
    let offset =
        seek(&mut publication, PUBLICATION_OFFSET).and_then(|()| decode_varint(&mut publication).ok());
    Some(Heard::publication(stamp, offset.unwrap_or(0)))
}

fn take_field<'a>(fields: &mut &'a [u8], number: u32) -> Option<&'a [u8]> {
    seek(fields, number)?;
    take_delimited(fields)
}

/// Skips to the value of a field. Servers write fields in ascending order.
fn seek(fields: &mut &[u8], number: u32) -> Option<()> {
    while !fields.is_empty() {
        match decode_key(fields).ok()? {
            (found, _) if found == number => return Some(()),
            (_, WireType::Varint) => _ = decode_varint(fields).ok()?,
            _ => _ = take_delimited(fields)?,
        }
    }
    None
}

fn take_delimited<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode_varint(input).ok()?;
    input.split_off(..length as usize)
}

fn interpret(Reply { id, body }: Reply, heard: &mut Vec<Heard>) {
    match body {
        Some(Body::Error(error)) => heard.push(failed(id, error.code, &error.message, error.temporary)),
        Some(Body::Subscribe(SubscribeResult {
            recoverable,
            recovered,
            epoch,
            offset,
            publications,
            ..
        })) => {
            let position = recoverable.then(|| Box::new(Position { epoch, offset }));
            heard.push(Heard::Subscribed { id, position, recovered });
            heard.extend(
                publications
                    .iter()
                    .map(|missed| Heard::publication(Stamp::find(&missed.data), missed.offset)),
            );
        }
        Some(Body::Push(Push { channel, event: Some(PushEvent::Unsubscribe(cause)) })) => {
            heard.push(unsubscribed(&channel, cause.code));
        }
        Some(Body::Push(_)) => {}
        None if id == 0 => heard.push(Heard::Ping(b"\0")),
        _ => heard.push(Heard::Done { id }),
    }
}
