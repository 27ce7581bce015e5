//! The server side of RFC 6455 without extensions: frames in, frames out, and the opening handshake.
//!
//! Nothing here does I/O or knows the client protocol. An idle [`Decoder`] holds no memory, and a message that
//! arrives in one read is unmasked in place and never copied.

mod decoder;
mod handshake;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Incoming, Violation};
pub use handshake::{accept, offered_protocols};

/// The longest header of a frame that a server sends.
pub const MAX_HEADER: usize = 10;
const MAX_CONTROL_PAYLOAD: usize = 125;
const FINAL: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

/// Writes a frame's header at the end of `space`, just before its payload, and returns where it starts.
pub fn prepend_header(space: &mut [u8], opcode: Opcode, length: usize) -> usize {
    let (marker, extra) = match length {
        0..=125 => (length as u8, 0),
        126..=0xffff => (126, 2),
        _ => (127, 8),
    };
    let start = space.len() - 2 - extra;
    space[start] = FINAL | opcode as u8;
    space[start + 1] = marker;
    space[start + 2..].copy_from_slice(&(length as u64).to_be_bytes()[8 - extra..]);
    start
}

pub fn write_frame(out: &mut Vec<u8>, opcode: Opcode, payload: &[u8]) {
    let mut header = [0; MAX_HEADER];
    let start = prepend_header(&mut header, opcode, payload.len());
    out.extend_from_slice(&header[start..]);
    out.extend_from_slice(payload);
}

/// Writes a close frame, cutting the reason to what a control frame can hold.
pub fn write_close(out: &mut Vec<u8>, code: u16, reason: &str) {
    let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_PAYLOAD - 2)];
    write_frame(out, Opcode::Close, &[&code.to_be_bytes(), reason.as_bytes()].concat());
}
