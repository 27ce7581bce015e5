//! Turns a client's bytes, split anywhere, into messages and control frames.

use std::borrow::Cow;
use std::mem;

use smallvec::SmallVec;

use super::{FINAL, MAX_CONTROL_PAYLOAD, Opcode};

const MASKED: u8 = 0x80;
const LONGEST_HEADER: usize = 14;

#[derive(Debug, PartialEq, Eq)]
pub enum Incoming<'a> {
    /// A whole message: `Opcode::Text`, and then valid UTF-8, or `Opcode::Binary`.
    Message(Opcode, Cow<'a, [u8]>),
    Ping(Cow<'a, [u8]>),
    Pong,
    Close(Option<u16>),
}

/// Why the connection must be closed. The decoder is of no use afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Framing,
    NotUtf8,
    TooLarge,
}

impl Violation {
    pub const fn code(self) -> u16 {
        match self {
            Self::Framing => 1002,
            Self::NotUtf8 => 1007,
            Self::TooLarge => 1009,
        }
    }

    pub const fn reason(self) -> &'static str {
        match self {
            Self::Framing => "malformed frame",
            Self::NotUtf8 => "text is not UTF-8",
            Self::TooLarge => "message size limit",
        }
    }
}

#[derive(Default)]
pub struct Decoder {
    partial: Option<Box<Partial>>,
}

impl Decoder {
    /// Takes the next item off the front of `input`. `None` means that all of it is used and more is needed.
    ///
    /// A message over `limit` bytes is refused at its header, and memory grows only with the bytes received.
    pub fn next<'a>(
        &mut self,
        input: &mut &'a mut [u8],
        limit: usize,
    ) -> Result<Option<Incoming<'a>>, Violation> {
        if input.is_empty() {
            return Ok(None);
        }
        if self.partial.is_none()
            && let Some((frame, header_length)) = Frame::parse(input, limit)?
            && frame.is_final
            && frame.opcode != Opcode::Continuation
            && input.len() - header_length >= frame.remaining
        {
            let payload = &mut take(input, header_length + frame.remaining)[header_length..];
            unmask(payload, frame.mask);
            return complete(frame.opcode, Cow::Borrowed(payload)).map(Some);
        }
        let partial = self.partial.get_or_insert_default();
        let incoming = partial.next(input, limit)?;
        if partial.header.is_empty() && partial.frame.is_none() && partial.kind.is_none() {
            self.partial = None;
        }
        Ok(incoming)
    }

    /// Bytes held for a message that has not ended yet.
    pub fn buffered(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.message.len())
    }
}

/// What has arrived of a frame or of a fragmented message.
#[derive(Default)]
struct Partial {
    header: SmallVec<[u8; LONGEST_HEADER]>,
    frame: Option<Frame>,
    /// Control frames may come between the fragments of a message.
    control: Vec<u8>,
    kind: Option<Opcode>,
    message: Vec<u8>,
    /// How much of a text message is known to be UTF-8.
    checked: usize,
}

impl Partial {
    fn next(&mut self, input: &mut &mut [u8], limit: usize) -> Result<Option<Incoming<'static>>, Violation> {
        loop {
            let Some(mut frame) = self.current_frame(input, limit)? else { return Ok(None) };
            let chunk = take(input, frame.remaining.min(input.len()));
            unmask(chunk, frame.mask);
            frame.mask.rotate_left(chunk.len() % 4);
            frame.remaining -= chunk.len();
            if frame.is_control() {
                self.control.extend_from_slice(chunk);
            } else {
                self.extend_message(chunk)?;
            }

            if frame.remaining > 0 {
                self.frame = Some(frame);
                return Ok(None);
            }
            if frame.is_control() {
                return complete(frame.opcode, mem::take(&mut self.control).into()).map(Some);
            }
            if let Some(kind) = self.kind.take_if(|_| frame.is_final) {
                self.checked = 0;
                return complete(kind, mem::take(&mut self.message).into()).map(Some);
            }
        }
    }

    fn current_frame(&mut self, input: &mut &mut [u8], limit: usize) -> Result<Option<Frame>, Violation> {
        if let Some(frame) = self.frame.take() {
            return Ok(Some(frame));
        }
        let known = self.header.len();
        self.header.extend_from_slice(&input[..input.len().min(LONGEST_HEADER - known)]);
        let Some((frame, length)) = Frame::parse(&self.header, limit - self.message.len())? else {
            take(input, input.len());
            return Ok(None);
        };
        take(input, length - known);
        self.header.clear();
        match (frame.opcode, self.kind) {
            (Opcode::Text | Opcode::Binary, None) => self.kind = Some(frame.opcode),
            (Opcode::Text | Opcode::Binary, Some(_)) | (Opcode::Continuation, None) => {
                return Err(Violation::Framing);
            }
            _ => {}
        }
        Ok(Some(frame))
    }

    fn extend_message(&mut self, chunk: &[u8]) -> Result<(), Violation> {
        self.message.extend_from_slice(chunk);
        if self.kind == Some(Opcode::Text) {
            self.checked += match str::from_utf8(&self.message[self.checked..]) {
                Ok(text) => text.len(),
                Err(cut_short) if cut_short.error_len().is_none() => cut_short.valid_up_to(),
                Err(_) => return Err(Violation::NotUtf8),
            };
        }
        Ok(())
    }
}

struct Frame {
    opcode: Opcode,
    is_final: bool,
    /// Rotated so that it starts at the next payload byte.
    mask: [u8; 4],
    remaining: usize,
}

impl Frame {
    fn is_control(&self) -> bool {
        matches!(self.opcode, Opcode::Close | Opcode::Ping | Opcode::Pong)
    }

    /// Returns the frame and the length of its header, once the whole header is there.
    fn parse(bytes: &[u8], room: usize) -> Result<Option<(Self, usize)>, Violation> {
        let &[first, second, ..] = bytes else { return Ok(None) };
        // The reserved bits are matched with the opcode: no extension gives them a meaning.
        let opcode = match first & !FINAL {
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err(Violation::Framing),
        };
        if second & MASKED == 0 {
            return Err(Violation::Framing);
        }
        let (short_length, mask_at) = match second & !MASKED {
            126 => (0, 4),
            127 => (0, 10),
            length => (u64::from(length), 2),
        };
        let Some(&mask) = bytes.get(mask_at..).and_then(|rest| rest.first_chunk()) else { return Ok(None) };
        let length = bytes[2..mask_at].iter().fold(short_length, |sum, &byte| sum << 8 | u64::from(byte));
        let remaining = usize::try_from(length).unwrap_or(usize::MAX);
        let frame = Self { opcode, is_final: first & FINAL != 0, mask, remaining };

        if frame.is_control() && (!frame.is_final || remaining > MAX_CONTROL_PAYLOAD) {
            return Err(Violation::Framing);
        }
        if !frame.is_control() && remaining > room {
            return Err(Violation::TooLarge);
        }
        Ok(Some((frame, mask_at + mask.len())))
    }
}

fn complete(opcode: Opcode, payload: Cow<'_, [u8]>) -> Result<Incoming<'_>, Violation> {
    match opcode {
        Opcode::Text if str::from_utf8(&payload).is_err() => Err(Violation::NotUtf8),
        Opcode::Text | Opcode::Binary => Ok(Incoming::Message(opcode, payload)),
        Opcode::Ping => Ok(Incoming::Ping(payload)),
        Opcode::Pong => Ok(Incoming::Pong),
        Opcode::Close => close_code(&payload).map(Incoming::Close),
        Opcode::Continuation => Err(Violation::Framing),
    }
}

fn close_code(payload: &[u8]) -> Result<Option<u16>, Violation> {
    if payload.is_empty() {
        return Ok(None);
    }
    let (code, reason) = payload.split_first_chunk().ok_or(Violation::Framing)?;
    match u16::from_be_bytes(*code) {
        _ if str::from_utf8(reason).is_err() => Err(Violation::NotUtf8),
        code @ (1000..=1003 | 1007..=1014 | 3000..=4999) => Ok(Some(code)),
        _ => Err(Violation::Framing),
    }
}

fn take<'a>(input: &mut &'a mut [u8], length: usize) -> &'a mut [u8] {
    let (front, rest) = mem::take(input).split_at_mut(length);
    *input = rest;
    front
}

fn unmask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, tail) = payload.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, key) in tail.iter_mut().zip(mask) {
        *byte ^= key;
    }
}
