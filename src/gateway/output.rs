//! What a worker's connections have yet to be sent, and the order in which they are served.
//!
//! A message is encoded once per encoding. A delivery is eight bytes that refer to it, so it takes no lock and no
//! atomic, and allocates only when the pool of lists is empty. Bytes are copied once, into the frame being written.

use std::collections::VecDeque;
use std::mem;

use slab::Slab;

use super::ids::ConnectionId;
use super::websocket::{MAX_HEADER, Opcode, prepend_header};
use crate::protocol::Encoding;

/// A frame takes no more messages past this size. It bounds what a partial write leaves to be kept.
const FRAME_BYTES: usize = 128 * 1024;
/// Longer lists are rare, and go back to the allocator.
const POOLED_ITEMS: usize = 1024;
/// In place of a message: `number` is when the one before it was published.
const PROBE: u32 = u32::MAX;
/// Stands where each recipient's own number goes, and is the largest that fits.
pub(super) const PLACEHOLDER: &[u8; 8] = b"99999999";

pub(super) struct Encoded {
    bytes: Vec<u8>,
    number_at: Option<u32>,
    recipients: u32,
}

impl Encoded {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes, number_at: None, recipients: 0 }
    }

    /// The last [`PLACEHOLDER`] in `bytes` is replaced for each recipient.
    pub fn numbered(bytes: Vec<u8>) -> Self {
        let number_at = bytes.windows(PLACEHOLDER.len()).rposition(|window| window == PLACEHOLDER);
        Self { bytes, number_at: number_at.map(|at| at as u32), recipients: 0 }
    }
}

#[derive(Clone, Copy)]
struct Item {
    message: u32,
    number: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Idle,
    Queued,
    /// The socket is full; the flush resumes when it has room.
    Blocked,
    /// Nothing may overtake the connect reply, which is not ready.
    Corked,
}

/// All that fan-out touches of a connection, kept apart from the rest so that it stays in cache.
struct Outbox {
    items: Vec<Item>,
    bytes: usize,
    serial: u32,
    encoding: Encoding,
    turn: Turn,
}

pub(super) struct Output {
    messages: Slab<Encoded>,
    message_bytes: usize,
    outboxes: Vec<Outbox>,
    dirty: VecDeque<u32>,
    pool: Vec<Vec<Item>>,
    frame: Vec<u8>,
    max_pending: usize,
    queued: u64,
}

impl Output {
    pub fn new(max_pending: usize) -> Self {
        Self {
            messages: Slab::new(),
            message_bytes: 0,
            outboxes: Vec::new(),
            dirty: VecDeque::new(),
            pool: Vec::new(),
            frame: Vec::new(),
            max_pending,
            queued: 0,
        }
    }

    /// Slots are opened in the order of a slab: a free one, or the next.
    pub fn open(&mut self, id: ConnectionId, encoding: Encoding) {
        let outbox = Outbox { items: Vec::new(), bytes: 0, serial: id.serial, encoding, turn: Turn::Corked };
        match self.outboxes.get_mut(id.index()) {
            Some(free) => *free = outbox,
            None => self.outboxes.push(outbox),
        }
    }

    pub fn encoding(&self, slot: u32) -> Encoding {
        self.outboxes[slot as usize].encoding
    }

    /// Queues one message for each recipient that `filter` gives a number, and returns how many those are.
    pub fn fan_out(
        &mut self,
        recipients: &[u32],
        mut encode: impl FnMut(Encoding) -> Encoded,
        mut filter: impl FnMut(ConnectionId) -> Option<u32>,
    ) -> usize {
        #[derive(Clone, Copy, Default)]
        struct Shared {
            message: u32,
            length: usize,
            recipients: u32,
        }
        let mut by_encoding = [Shared::default(); 2];
        for &slot in recipients {
            let outbox = &mut self.outboxes[slot as usize];
            let Some(number) = filter(ConnectionId { slot, serial: outbox.serial }) else { continue };
            let shared = &mut by_encoding[usize::from(outbox.encoding == Encoding::Json)];
            if shared.recipients == 0 {
                let encoded = encode(outbox.encoding);
                shared.length = encoded.bytes.len();
                shared.message = self.messages.insert(encoded) as u32;
            }
            shared.recipients += 1;

            if outbox.items.capacity() == 0 {
                outbox.items = self.pool.pop().unwrap_or_default();
            }
            outbox.items.push(Item { message: shared.message, number });
            outbox.bytes += shared.length;
            // A reader that is too far behind is judged at its next flush, so it needs one.
            if outbox.turn == Turn::Idle || (outbox.turn == Turn::Blocked && outbox.bytes > self.max_pending)
            {
                outbox.turn = Turn::Queued;
                self.dirty.push_back(slot);
            }
        }
        let mut deliveries = 0;
        for shared in by_encoding.iter().filter(|shared| shared.recipients > 0) {
            self.messages[shared.message as usize].recipients = shared.recipients;
            self.message_bytes += shared.length;
            deliveries += shared.recipients as usize;
        }
        self.queued += deliveries as u64;
        deliveries
    }

    pub fn send(&mut self, slot: u32, mut bytes: Vec<u8>) {
        self.fan_out(&[slot], |_| Encoded::plain(mem::take(&mut bytes)), |_| Some(0));
    }

    /// Puts the connect reply ahead of what has gathered behind it, and lets it all go.
    pub fn uncork(&mut self, slot: u32, reply: Vec<u8>) {
        self.outboxes[slot as usize].turn = Turn::Idle;
        self.send(slot, reply);
        self.outboxes[slot as usize].items.rotate_right(1);
    }

    /// Has `take_frame` report `published_at` when it reaches the message that was queued last.
    pub fn probe(&mut self, slot: u32, published_at: u32) {
        let items = &mut self.outboxes[slot as usize].items;
        if !items.is_empty() {
            items.push(Item { message: PROBE, number: published_at });
        }
    }

    /// The connection that has waited longest.
    pub fn next_dirty(&mut self) -> Option<u32> {
        loop {
            let slot = self.dirty.pop_front()?;
            if self.outboxes[slot as usize].turn == Turn::Queued {
                return Some(slot);
            }
        }
    }

    /// How many connections wait to be flushed.
    pub fn dirty(&self) -> usize {
        self.dirty.len()
    }

    /// Packs the oldest pending messages into one WebSocket frame.
    pub fn take_frame(&mut self, slot: u32, mut probed: impl FnMut(u32)) -> Option<&[u8]> {
        let outbox = &mut self.outboxes[slot as usize];
        if outbox.bytes == 0 || outbox.turn == Turn::Corked {
            return None;
        }
        self.frame.resize(MAX_HEADER, 0);
        let mut taken = 0;
        for item in &outbox.items {
            if item.message == PROBE {
                probed(item.number);
                taken += 1;
                continue;
            }
            let message = &mut self.messages[item.message as usize];
            let length = message.bytes.len();
            if self.frame.len() > MAX_HEADER {
                if self.frame.len() + length > FRAME_BYTES {
                    break;
                }
                if let &[separator] = outbox.encoding.separator() {
                    self.frame.push(separator);
                }
            }
            let start = self.frame.len();
            self.frame.extend_from_slice(&message.bytes);
            if let Some(at) = message.number_at {
                write_number(&mut self.frame[start + at as usize..][..PLACEHOLDER.len()], item.number);
            }
            outbox.bytes -= length;
            taken += 1;
            self.message_bytes -= release(&mut self.messages, item.message);
        }
        outbox.items.drain(..taken);
        if outbox.items.is_empty() {
            let list = mem::take(&mut outbox.items);
            if list.capacity() <= POOLED_ITEMS {
                self.pool.push(list);
            }
        }

        let opcode = if outbox.encoding == Encoding::Json { Opcode::Text } else { Opcode::Binary };
        let (header, payload) = self.frame.split_at_mut(MAX_HEADER);
        let start = prepend_header(header, opcode, payload.len());
        Some(&self.frame[start..])
    }

    /// How many deliveries were ever queued.
    pub fn queued(&self) -> u64 {
        self.queued
    }

    /// One more than the highest slot that was ever open.
    pub fn slots(&self) -> u32 {
        self.outboxes.len() as u32
    }

    /// Ends a connection's turn. It is `blocked` if its socket did not take everything.
    pub fn flushed(&mut self, slot: u32, blocked: bool) {
        let turn = &mut self.outboxes[slot as usize].turn;
        if *turn != Turn::Corked {
            *turn = if blocked { Turn::Blocked } else { Turn::Idle };
        }
    }

    /// Drops what is pending, and returns how many messages that was.
    pub fn discard(&mut self, slot: u32) -> usize {
        let outbox = &mut self.outboxes[slot as usize];
        outbox.bytes = 0;
        if outbox.turn != Turn::Corked {
            outbox.turn = Turn::Idle;
        }
        let mut dropped = 0;
        for item in mem::take(&mut outbox.items).iter().filter(|item| item.message != PROBE) {
            self.message_bytes -= release(&mut self.messages, item.message);
            dropped += 1;
        }
        dropped
    }

    pub fn pending_bytes(&self, slot: u32) -> usize {
        self.outboxes[slot as usize].bytes
    }

    /// The size of all pending messages, each counted once.
    pub fn buffered(&self) -> usize {
        self.message_bytes
    }

    /// Gives back, bit by bit, what a burst has left behind.
    pub fn trim(&mut self) {
        self.pool.truncate(self.pool.len() / 2);
        if self.messages.is_empty() && self.messages.capacity() > POOLED_ITEMS {
            self.messages = Slab::new();
        }
    }
}

/// Counts one recipient off, and returns the bytes that this frees.
fn release(messages: &mut Slab<Encoded>, message: u32) -> usize {
    let recipients = &mut messages[message as usize].recipients;
    *recipients -= 1;
    if *recipients == 0 { messages.remove(message as usize).bytes.len() } else { 0 }
}

/// Right-aligns `number` after spaces, which JSON ignores, so that no length in the encoding changes.
fn write_number(field: &mut [u8], number: u32) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    if let Some(padding) = field.len().checked_sub(digits.len()) {
        field[..padding].fill(b' ');
        field[padding..].copy_from_slice(digits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Connections past their connect reply, with the given encodings.
    fn output(encodings: &[Encoding]) -> Output {
        let mut output = Output::new(1000);
        for (slot, &encoding) in (0..).zip(encodings) {
            output.open(ConnectionId { slot, serial: 1 }, encoding);
            output.outboxes[slot as usize].turn = Turn::Idle;
        }
        output
    }

    fn short_frame(output: &mut Output, slot: u32) -> Option<String> {
        output.take_frame(slot, |_| {}).map(|frame| String::from_utf8_lossy(&frame[2..]).into_owned())
    }

    #[test]
    fn a_message_is_encoded_once_per_encoding_and_freed_by_its_last_recipient() {
        let mut output = output(&[Encoding::Json, Encoding::Protobuf, Encoding::Json]);
        let mut encoded = 0;
        for text in ["a", "b"] {
            let encode = |_| {
                encoded += 1;
                Encoded::plain(text.into())
            };
            assert_eq!(output.fan_out(&[2, 0, 1], encode, |_| Some(0)), 3);
        }
        assert_eq!(encoded, 4);
        assert_eq!(std::iter::from_fn(|| output.next_dirty()).collect::<Vec<_>>(), [2, 0, 1]);
        assert_eq!(short_frame(&mut output, 0).unwrap(), "a\nb");
        assert_eq!(short_frame(&mut output, 1).unwrap(), "ab");
        assert_eq!(output.discard(2), 2);
        assert_eq!((output.buffered(), output.messages.len()), (0, 0));
    }

    #[test]
    fn each_recipient_gets_its_own_number_or_nothing() {
        let mut output = output(&[Encoding::Json; 4]);
        let numbers = [Some(7), None, Some(20_037_508), Some(u32::MAX)];
        let encode = |_| Encoded::numbered(b"[99999999,99999999]".into());
        output.fan_out(&[0, 1, 2, 3], encode, |id| numbers[id.index()]);
        let frames = [0, 1, 2, 3].map(|slot| short_frame(&mut output, slot).unwrap_or_default());
        assert_eq!(frames, ["[99999999,       7]", "", "[99999999,20037508]", "[99999999,99999999]"]);
    }

    #[test]
    fn nothing_overtakes_the_connect_reply() {
        let mut output = Output::new(1000);
        output.open(ConnectionId { slot: 0, serial: 1 }, Encoding::Json);
        output.send(0, "early".into());
        assert_eq!((output.next_dirty(), short_frame(&mut output, 0)), (None, None));
        output.uncork(0, "connect".into());
        assert_eq!(short_frame(&mut output, 0).unwrap(), "connect\nearly");
    }

    #[test]
    fn a_backlog_leaves_in_bounded_frames() {
        let mut output = output(&[Encoding::Protobuf]);
        for _ in 0..100 {
            output.send(0, vec![0; 30_000]);
        }
        let sizes: Vec<_> = std::iter::from_fn(|| output.take_frame(0, |_| {}).map(<[u8]>::len)).collect();
        assert_eq!(sizes, [120_000 + MAX_HEADER; 25]);
    }
}
