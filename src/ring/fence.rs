//! Keeps a moving channel in order.
//!
//! A publisher starts on the new shard only after the old one has answered, so whatever precedes
//! a message from the new shard is already in the old shard's output to this node. The answer to
//! any command sent on the old link *after the message was read* follows that output. Until then
//! the message waits here.

use std::collections::VecDeque;

use super::Envelope;

/// Past this the old link is closed, which counts as a gap.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(super) enum Held {
    Message(Envelope),
    /// A confirmation waits too. Otherwise a new subscriber could get a late message from the old
    /// shard, and then not the next one, which passed the new shard before it had subscribed there.
    Confirmation,
}

impl Held {
    fn footprint(&self) -> usize {
        match self {
            Self::Message(envelope) => envelope.message.footprint(),
            Self::Confirmation => 0,
        }
    }
}

/// What waits for one old link, in arrival order, each with its channel's slot.
#[derive(Clone, Debug, Default)]
pub(super) struct Fence {
    /// Held since before the command in flight was sent.
    covered: VecDeque<(u32, Held)>,
    uncovered: VecDeque<(u32, Held)>,
    bytes: usize,
}

impl Fence {
    pub fn hold(&mut self, slot: u32, held: Held) {
        self.bytes += held.footprint();
        self.uncovered.push_back((slot, held));
    }

    pub fn is_overflowing(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub fn needs_command(&self) -> bool {
        !self.uncovered.is_empty()
    }

    pub fn len(&self) -> usize {
        self.covered.len() + self.uncovered.len()
    }

    pub fn command_sent(&mut self) {
        self.covered.append(&mut self.uncovered);
    }

    /// Lets go of what the command covered, and of all that belongs to a channel that `has_left`
    /// the old link: nothing more can come for it from there.
    pub fn command_answered(&mut self, has_left: impl Fn(u32) -> bool) -> VecDeque<(u32, Held)> {
        let mut released = std::mem::take(&mut self.covered);
        for (slot, held) in std::mem::take(&mut self.uncovered) {
            let queue = if has_left(slot) { &mut released } else { &mut self.uncovered };
            queue.push_back((slot, held));
        }
        self.bytes -= released.iter().map(|(_, held)| held.footprint()).sum::<usize>();
        released
    }
}
