//! The publishing half of a node: which shard gets each message, and when.
//!
//! Each shard has one batch in flight at a time. A batch is never sent again, because an
//! unanswered PUBLISH may still run. A channel that moves starts on its new shard only after the
//! old one has answered.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{Envelope, Message, Route, ShardId};

/// What may wait for one shard.
const MAX_QUEUE_BYTES: usize = 64 << 20;
/// A batch stays well below the 8 MB at which Redis starts to count a subscriber as slow.
const MAX_BATCH_BYTES: usize = 512 << 10;

/// A message on its way to a shard, with the caller's `ticket` for reporting how it went.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Outgoing<T> {
    pub channel: Box<str>,
    pub envelope: Envelope,
    pub ticket: T,
}

/// Why a message was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The node has no route.
    NoRoute,
    /// The shard's queue is full.
    Full,
}

#[derive(Clone, Debug)]
struct Lane<T> {
    queue: VecDeque<Outgoing<T>>,
    /// Messages of channels that have moved away, which wait for the batch in flight here.
    parked: VecDeque<Outgoing<T>>,
    bytes: usize,
    is_up: bool,
    in_flight: bool,
    /// The batch in flight was sent under the previous ring.
    draining: bool,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        let (queue, parked) = (VecDeque::new(), VecDeque::new());
        Self { queue, parked, bytes: 0, is_up: false, in_flight: false, draining: false }
    }
}

impl<T> Lane<T> {
    fn take_while(&mut self, mut wanted: impl FnMut(&Outgoing<T>) -> bool) -> Vec<Outgoing<T>> {
        let count = self.queue.iter().take_while(|outgoing| wanted(outgoing)).count();
        let taken: Vec<_> = self.queue.drain(..count).collect();
        self.bytes -= footprint(&taken);
        taken
    }
}

fn footprint<'a, T: 'a>(messages: impl IntoIterator<Item = &'a Outgoing<T>>) -> usize {
    messages.into_iter().map(|outgoing| outgoing.envelope.message.footprint()).sum()
}

/// See the module's description.
#[derive(Clone, Debug)]
pub struct Publisher<T> {
    origin: u64,
    sequence: u64,
    route: Option<Arc<Route>>,
    lanes: BTreeMap<ShardId, Lane<T>>,
    lanes_draining: usize,
    woken: Vec<ShardId>,
}

impl<T> Publisher<T> {
    /// `origin` is the node's incarnation: a number that no other node has had.
    pub fn new(origin: u64) -> Self {
        Self {
            origin,
            sequence: 0,
            route: None,
            lanes: BTreeMap::new(),
            lanes_draining: 0,
            woken: Vec::new(),
        }
    }

    /// Starts on a new routing state. What has not been sent yet goes by the new ring.
    pub fn apply(&mut self, route: Arc<Route>) {
        for shard in route.shard_ids() {
            self.lanes.entry(shard).or_default();
        }
        let old = self.route.replace(route.clone());
        if old.is_some_and(|old| old.state().publishing() != route.state().publishing()) {
            let mut unsent = Vec::new();
            for lane in self.lanes.values_mut() {
                lane.draining = lane.in_flight;
                unsent.append(&mut lane.take_while(|_| true));
            }
            self.lanes_draining = self.lanes.values().filter(|lane| lane.draining).count();
            unsent.into_iter().for_each(|outgoing| self.place(outgoing));
        }
        self.lanes.retain(|shard, _| route.shard_ids().any(|needed| needed == *shard));
    }

    /// Gives up the route and every lane. Returns what was not sent.
    pub fn halt(&mut self) -> Vec<Outgoing<T>> {
        (self.route, self.lanes_draining) = (None, 0);
        let lanes = std::mem::take(&mut self.lanes).into_values();
        lanes.flat_map(|lane| lane.queue.into_iter().chain(lane.parked)).collect()
    }

    /// The version under which nothing older is unanswered, and whose new shards are connected.
    pub fn acknowledged(&self) -> Option<u64> {
        let route = self.route.as_ref()?;
        let is_done =
            self.lanes.iter().all(|(&shard, lane)| !lane.draining && (lane.is_up || !route.awaits(shard)));
        is_done.then_some(route.state().version)
    }

    /// Numbers the message and queues it, or hands the ticket back.
    pub fn publish(&mut self, channel: Box<str>, message: Message, ticket: T) -> Result<(), (T, Refusal)> {
        let Some(lane) = self.lane_for(&channel) else { return Err((ticket, Refusal::NoRoute)) };
        if self.lanes[&lane.0].bytes > MAX_QUEUE_BYTES {
            return Err((ticket, Refusal::Full));
        }
        self.sequence += 1;
        let envelope = Envelope { origin: self.origin, sequence: self.sequence, message };
        self.push(lane, Outgoing { channel, envelope, ticket });
        Ok(())
    }

    /// The batch to send now. It is empty if there is nothing to send or one is in flight.
    pub fn next_batch(&mut self, shard: ShardId) -> Vec<Outgoing<T>> {
        let Some(lane) = self.lanes.get_mut(&shard).filter(|lane| !lane.in_flight) else { return Vec::new() };
        let mut bytes = 0;
        let batch = lane.take_while(|outgoing| {
            let has_room = bytes < MAX_BATCH_BYTES;
            bytes += outgoing.envelope.message.footprint();
            has_room
        });
        lane.in_flight = !batch.is_empty();
        batch
    }

    /// The batch in flight was answered, or given up on. Returns whether the acknowledgement was
    /// waiting for that.
    pub fn batch_ended(&mut self, shard: ShardId) -> bool {
        let Some(lane) = self.lanes.get_mut(&shard) else { return false };
        lane.in_flight = false;
        if !std::mem::take(&mut lane.draining) {
            return false;
        }
        self.lanes_draining -= 1;
        let parked = std::mem::take(&mut lane.parked);
        lane.bytes -= footprint(&parked);
        parked.into_iter().for_each(|outgoing| self.place(outgoing));
        true
    }

    /// Whether the shard has a working connection.
    pub fn set_up(&mut self, shard: ShardId, is_up: bool) {
        if let Some(lane) = self.lanes.get_mut(&shard) {
            lane.is_up = is_up;
        }
    }

    /// Removes the oldest messages waiting for the shard, as long as `is_overdue`.
    pub fn take_overdue(&mut self, shard: ShardId, is_overdue: impl Fn(&T) -> bool) -> Vec<Outgoing<T>> {
        let lane = self.lanes.get_mut(&shard);
        lane.map_or_else(Vec::new, |lane| lane.take_while(|outgoing| is_overdue(&outgoing.ticket)))
    }

    /// The shards to keep connections to.
    pub fn links(&self) -> impl Iterator<Item = ShardId> {
        self.lanes.keys().copied()
    }

    /// A lane that was idle and now has a batch.
    pub fn take_woken(&mut self) -> Option<ShardId> {
        self.woken.pop()
    }

    /// What waits to be sent.
    pub fn queued_bytes(&self) -> usize {
        self.lanes.values().map(|lane| lane.bytes).sum()
    }

    /// Whether every message has been answered or given up on.
    pub fn is_idle(&self) -> bool {
        self.lanes.values().all(|lane| lane.bytes == 0 && !lane.in_flight)
    }

    /// The lane that takes the channel's next message, and whether to park it there.
    fn lane_for(&self, channel: &str) -> Option<(ShardId, bool)> {
        let route = self.route.as_ref()?;
        let owner = route.publishing().owner(channel);
        if self.lanes_draining > 0 {
            let old = route.old_owner(channel);
            if old != owner && self.lanes.get(&old).is_some_and(|lane| lane.draining) {
                return Some((old, true));
            }
        }
        Some((owner, false))
    }

    fn place(&mut self, outgoing: Outgoing<T>) {
        let lane = self.lane_for(&outgoing.channel).expect("only a node with a route has messages");
        self.push(lane, outgoing);
    }

    fn push(&mut self, (shard, park): (ShardId, bool), outgoing: Outgoing<T>) {
        let lane = self.lanes.get_mut(&shard).expect("every shard of the route has a lane");
        if !lane.in_flight && lane.queue.is_empty() {
            self.woken.push(shard);
        }
        lane.bytes += outgoing.envelope.message.footprint();
        if park { &mut lane.parked } else { &mut lane.queue }.push_back(outgoing);
    }
}
