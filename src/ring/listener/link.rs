//! The commands waiting for one shard's subscriber connection.

use std::collections::VecDeque;

use crate::ring::fence::Fence;

/// About a millisecond of Redis's time. A fence waits for at most two such commands.
pub(super) const MAX_BATCH: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    /// Not tried yet. It is waited for, where one that is down is not.
    #[default]
    Connecting,
    Up,
    Down,
}

/// A command, with the slots of its channels.
#[derive(Clone, Debug)]
pub(super) enum Batch {
    Join(Vec<u32>),
    Leave(Vec<u32>),
    Ping,
}

/// One command is in flight at a time; what piles up meanwhile makes the next batch.
#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub health: Health,
    pub joining: VecDeque<u32>,
    pub leaving: VecDeque<u32>,
    pub in_flight: Option<Batch>,
    pub fence: Fence,
    /// Joins and leaves take turns, so that neither starves.
    leave_next: bool,
}

impl Link {
    pub fn backlog(&self) -> usize {
        self.joining.len() + self.leaving.len()
    }

    pub fn has_work(&self) -> bool {
        self.in_flight.is_some() || self.backlog() > 0 || self.fence.needs_command()
    }

    pub fn start_batch(&mut self, ping_if_idle: bool) -> Option<&Batch> {
        if self.in_flight.is_some() || !(ping_if_idle || self.has_work()) {
            return None;
        }
        let take = |queue: &mut VecDeque<u32>| queue.drain(..queue.len().min(MAX_BATCH)).collect();
        let batch = if !self.leaving.is_empty() && (self.leave_next || self.joining.is_empty()) {
            Batch::Leave(take(&mut self.leaving))
        } else if !self.joining.is_empty() {
            Batch::Join(take(&mut self.joining))
        } else {
            Batch::Ping
        };
        self.leave_next = matches!(batch, Batch::Join(_));
        self.fence.command_sent();
        Some(self.in_flight.insert(batch))
    }
}
