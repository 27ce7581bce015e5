//! What a worker does by the clock or under pressure: pings, deadlines, draining, and shedding memory.
//!
//! There are no timers per connection. Each tick sweeps a tenth of them, so a deadline is met within a second.

use std::cmp::Reverse;

use super::clock::{TICKS_PER_SECOND, Tick};
use super::connection::Phase;
use super::worker::Worker;
use super::{ConnectionId, Hub, reasons};
use crate::protocol::{Close, ErrorCode, Unsubscribe};

/// A small node need not take the whole drain period.
const LEAST_CLOSES_PER_TICK: usize = 20;
pub(super) const PROBES_PER_TICK: u32 = 10;

#[derive(Default)]
pub(super) struct Upkeep {
    sweeps: u32,
    drained_by: Option<Tick>,
    /// Nobody was to blame for the buffers, so there is no point in looking again before the next tick.
    shed_in_vain: bool,
}

impl Worker {
    pub fn tick(&mut self) {
        let part = self.upkeep.sweeps % TICKS_PER_SECOND;
        self.upkeep.sweeps = part + 1;
        self.upkeep.shed_in_vain = false;
        for slot in (part..self.hub.output.slots()).step_by(TICKS_PER_SECOND as usize) {
            if self.hub.connections.contains(slot as usize) {
                self.hub.check_deadlines(self.hub.id(slot));
                self.settle();
            }
        }
        if let Some(end) = self.upkeep.drained_by {
            let share = self.hub.connections.len().div_ceil(end.since(self.hub.now) as usize + 1);
            self.close_some(share.max(LEAST_CLOSES_PER_TICK), &Close::SHUTDOWN);
        }
        if part == 0 {
            for feature in &mut self.features {
                feature.tick(&mut self.hub);
            }
            self.settle();
            self.hub.output.trim();
            self.hub.inbox.trim();
            self.hub.notices.shrink_to(64);
            self.mail.shrink_to(1024);
        }
        let hub = &mut self.hub;
        hub.probes = PROBES_PER_TICK;
        hub.shared.census.report(hub.index, hub.subscriptions, hub.topics.len());
        hub.meters.buffered_bytes.set(hub.buffered() as f64);
    }

    pub fn start_draining(&mut self) {
        self.upkeep.drained_by.get_or_insert(self.hub.now + self.hub.shared.settings.drain_period);
    }

    pub fn close_some(&mut self, count: usize, close: &Close) {
        let open = self.hub.connections.iter().filter(|(_, connection)| connection.phase != Phase::Closing);
        for id in open.take(count).map(|(slot, _)| self.hub.id(slot as u32)).collect::<Vec<_>>() {
            self.hub.close(id, close);
            self.settle();
        }
    }

    /// This worker's share of `max_buffered_bytes`.
    pub fn buffer_limit(&self) -> usize {
        self.hub.shared.settings.max_buffered_bytes / self.hub.shared.inboxes.len()
    }

    /// Over the buffer limit, drops the connections that hold the most, until together they leave half of it to
    /// those that keep up.
    pub fn shed(&mut self) {
        let limit = self.buffer_limit();
        if self.hub.buffered() <= limit || self.upkeep.shed_in_vain {
            return;
        }
        let hub = &self.hub;
        let holders = hub.connections.iter().map(|(slot, connection)| {
            let is_stuck = connection.socket.is_blocked() || connection.phase == Phase::Connecting;
            let stuck_bytes = if is_stuck { hub.output.pending_bytes(slot as u32) } else { 0 };
            (Reverse(connection.counted_bytes + stuck_bytes), hub.id(slot as u32))
        });
        let mut holders: Vec<_> = holders.filter(|&(Reverse(bytes), _)| bytes > 0).collect();
        holders.sort_unstable();
        let mut held: usize = holders.iter().map(|(Reverse(bytes), _)| bytes).sum();
        for (Reverse(bytes), id) in holders {
            if held <= limit / 2 || self.hub.buffered() <= limit - limit / 4 {
                break;
            }
            held -= bytes;
            self.hub.close(id, &reasons::NODE_BUFFERS);
            if self.hub.with_socket(id).is_some_and(|connection| connection.socket.is_blocked()) {
                self.hub.remove(id);
            }
            self.settle();
        }
        self.upkeep.shed_in_vain = self.hub.buffered() > limit;
    }
}

impl Hub {
    fn buffered(&self) -> usize {
        self.own_bytes + self.output.buffered()
    }

    fn check_deadlines(&mut self, id: ConnectionId) {
        let (now, settings) = (self.now, &self.shared.settings);
        let connection = &mut self.connections[id.index()];
        if now >= connection.deadline {
            match connection.phase {
                Phase::Fresh => return self.close(id, &Close::STALE),
                Phase::Refused => return self.close(id, &reasons::CONNECT_FAILED),
                Phase::Closing => return self.remove(id),
                // Its steps have deadlines of their own.
                Phase::Connecting => {}
                // The pong may be among what the node has not read.
                Phase::Open if connection.holds_commands() => {
                    connection.deadline = now + settings.pong_timeout
                }
                Phase::Open => return self.close(id, &Close::NO_PONG),
            }
        }
        if connection.phase == Phase::Open {
            if now >= connection.expires_at {
                return self.close(id, &Close::CONNECTION_EXPIRED);
            }
            if now >= connection.ping_at {
                connection.ping_at = now + settings.ping_interval;
                connection.deadline = connection.deadline.min(now + settings.pong_timeout);
                self.output.send(id.slot, self.output.encoding(id.slot).ping().to_vec());
            }
        }
        self.check_subscriptions(id);
    }

    fn check_subscriptions(&mut self, id: ConnectionId) {
        let now = self.now;
        let Some(extras) = &mut self.connections[id.index()].extras else { return };
        let late = extras.joining.iter().filter(|(_, joining)| now >= joining.deadline);
        let late: Vec<u32> = late.map(|(&topic, _)| topic).collect();
        let mut expired = Vec::new();
        if now >= extras.next_expiry {
            extras.next_expiry = Tick::NEVER;
            for (&topic, terms) in &extras.terms {
                if now >= terms.expires_at {
                    expired.push(topic);
                } else {
                    extras.next_expiry = extras.next_expiry.min(terms.expires_at);
                }
            }
        }
        for topic in late {
            if let Some(ticket) = self.ticket(id, topic) {
                self.refuse(
                    ticket,
                    ErrorCode::Internal.because("the subscription was not confirmed in time"),
                );
            }
        }
        for topic in expired {
            self.end(id, self.topics.id(topic), Unsubscribe::expired());
        }
    }
}
