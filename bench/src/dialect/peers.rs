//! The protocols of the servers in `bench/peers`. Neither logs in or confirms a publish.

use super::{Dialect, Heard, Position, Stamp};

pub struct Bun;

impl Dialect for Bun {
    fn greet(&self, _user: usize, _out: &mut Vec<u8>) -> u32 {
        0
    }

    fn subscribe(&self, _id: u32, channels: &[&str], _since: Option<Position>, out: &mut Vec<u8>) {
        out.push(b'S');
        out.extend(channels.join(" ").as_bytes());
    }

    fn publish(&self, _id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
        out.push(b'P');
        out.extend(channel.as_bytes());
        out.push(b' ');
        stamp.write_payload(size, out);
    }

    fn read(&self, message: &[u8], heard: &mut Vec<Heard>) {
        heard.push(match message {
            [b'P', ..] => Heard::publication(Stamp::find(message), 0),
            b"ok" => Heard::subscribed(0),
            _ => Heard::Unreadable,
        });
    }
}

/// Socket.IO 5 packets inside Engine.IO 4 packets, on the WebSocket transport.
pub struct SocketIo;

impl Dialect for SocketIo {
    fn greet(&self, _user: usize, out: &mut Vec<u8>) -> u32 {
        out.extend(b"40");
        1
    }

    fn subscribe(&self, id: u32, channels: &[&str], _since: Option<Position>, out: &mut Vec<u8>) {
        out.extend(format!("42{id}{}", serde_json::json!(["s", channels])).as_bytes());
    }

    fn publish(&self, _id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
        out.extend(br#"42["p",""#);
        out.extend(channel.as_bytes());
        out.extend(br#"","#);
        stamp.write_payload(size, out);
        out.push(b']');
    }

    fn read(&self, message: &[u8], heard: &mut Vec<Heard>) {
        heard.push(match message {
            [b'4', b'2', ..] => Heard::publication(Stamp::find(message), 0),
            [b'4', b'3', ..] => Heard::subscribed(0),
            [b'4', b'0', ..] => Heard::Done { id: 0 },
            [b'0', ..] => return,
            b"2" => Heard::Ping(b"3"),
            _ => Heard::Unreadable,
        });
    }
}
