//! The subscribing half of a node: which channels to follow on which shards, what to pass on, and
//! when a phase is done.
//!
//! The caller owns the connections. It sends what [`Listener::next_command`] returns and reports
//! answers, messages and failures in wire order.

mod channel;
mod link;
mod reconcile;

use std::{collections::BTreeMap, fmt, hash::BuildHasher, sync::Arc};

use hashbrown::HashTable;
use slab::Slab;

use self::{
    channel::{Channel, Confirmation, LegState},
    link::{Batch, Health, Link},
};
use super::{Envelope, Message, Phase, Route, ShardId, fence::Held};

/// A channel's subscribers within the node.
pub trait Audience: Default {
    /// The node unsubscribes once nobody is left.
    fn is_empty(&self) -> bool;
    /// Those still waiting will get everything published from now on, unless `in_gap`.
    fn confirm(&mut self, in_gap: bool);
    /// A message for those confirmed.
    fn deliver(&mut self, message: Message);
    /// Messages may be lost from when this turns true until it turns false.
    fn set_gap(&mut self, in_gap: bool);
}

/// What to do next on a shard's subscriber connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Never empty.
    Subscribe(Vec<Arc<str>>),
    /// Never empty.
    Unsubscribe(Vec<Arc<str>>),
    /// Moves the fence, or proves the link alive.
    Ping,
    /// The link's fence overflowed, and the listener has given the connection up.
    Reconnect,
}

/// Figures for monitoring.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Channels followed now.
    pub channels: usize,
    /// Messages waiting in fences now.
    pub held: usize,
    /// The share of channels that the current phase has dealt with.
    pub progress: f64,
    /// Subscriptions added or removed by handovers and repairs, in all.
    pub resubscriptions: u64,
    /// Times that a channel entered a gap, in all.
    pub gaps: u64,
    /// Messages dropped for going backwards, in all.
    pub out_of_order: u64,
}

/// See the module's description.
#[derive(Clone, Default)]
pub struct Listener<A> {
    route: Option<Arc<Route>>,
    channels: Slab<Channel<A>>,
    slots: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    links: BTreeMap<ShardId, Link>,
    /// The next slot to bring in line with the route and the links' health.
    sweep: Option<usize>,
    /// The same for a pass over only the channels in trouble, which no pace holds back.
    repair: Option<usize>,
    /// How many channels the acknowledgement waits for.
    owed: usize,
    acknowledged: bool,
    woken: Vec<ShardId>,
    changed: bool,
    totals: Counts,
}

impl<A: Audience> Listener<A> {
    /// Starts on a new routing state. [`Self::sweep`] does the work.
    pub fn apply(&mut self, route: Arc<Route>) {
        self.acknowledged &= self.route.as_ref().is_some_and(|old| route.listens_like(old));
        for shard in route.shard_ids() {
            self.links.entry(shard).or_default();
        }
        self.route = Some(route);
        self.restart_sweep();
    }

    /// Gives up the route and every link, keeping the channels for the next route.
    pub fn halt(&mut self) {
        (self.route, self.sweep, self.repair, self.owed, self.acknowledged) = (None, None, None, 0, false);
        self.links.clear();
        self.changed = true;
        for (_, channel) in &mut self.channels {
            channel.legs.clear();
            channel.owed = false;
            if std::mem::replace(&mut channel.confirmation, Confirmation::Waiting) == Confirmation::Given {
                self.totals.gaps += u64::from(!channel.in_gap);
                channel.set_gap(true);
            }
        }
    }

    /// The route in use.
    pub fn route(&self) -> Option<&Route> {
        self.route.as_deref()
    }

    /// The version whose subscribing and unsubscribing is done.
    pub fn acknowledged(&self) -> Option<u64> {
        self.route.as_ref().filter(|_| self.acknowledged).map(|route| route.state().version)
    }

    /// Lets `add` add to the channel's audience, and follows the channel.
    pub fn join(&mut self, name: Arc<str>, add: impl FnOnce(&mut A)) {
        let slot = self.slot(&name).unwrap_or_else(|| {
            let hash = self.hasher.hash_one(&*name);
            let slot = self.channels.insert(Channel::new(name)) as u32;
            let rehash = |&slot: &u32| self.hasher.hash_one(&*self.channels[slot as usize].name);
            self.slots.insert_unique(hash, slot, rehash);
            slot
        });
        let channel = &mut self.channels[slot as usize];
        add(&mut channel.audience);
        if channel.confirmation == Confirmation::Given {
            channel.confirm();
        } else {
            self.reconcile(slot);
        }
    }

    /// Lets `remove` remove from the channel's audience, and drops the channel if nobody is left.
    pub fn leave(&mut self, name: &str, remove: impl FnOnce(&mut A)) {
        let Some(slot) = self.slot(name) else { return };
        let audience = &mut self.channels[slot as usize].audience;
        remove(audience);
        if audience.is_empty() {
            self.reconcile(slot);
            self.try_acknowledge();
        }
    }

    /// A message was read from the shard.
    pub fn received(&mut self, shard: ShardId, name: &str, envelope: Envelope) {
        let Some(slot) = self.slot(name) else { return };
        if self.channels[slot as usize].leg(shard).is_none() {
            return;
        }
        match self.fence_of(slot).filter(|&old| old != shard) {
            None => self.release(slot, Held::Message(envelope)),
            Some(old) => {
                let fence = &mut self.wake(old).fence;
                fence.hold(slot, Held::Message(envelope));
                if fence.is_overflowing() {
                    self.link_down(old);
                }
            }
        }
    }

    /// The command to send now, if the last one has been answered and there is reason to.
    pub fn next_command(&mut self, shard: ShardId, ping_if_idle: bool) -> Option<Command> {
        let link = self.links.get_mut(&shard)?;
        if link.health == Health::Down {
            return Some(Command::Reconnect);
        }
        let names =
            |slots: &[u32]| slots.iter().map(|&slot| self.channels[slot as usize].name.clone()).collect();
        Some(match link.start_batch(ping_if_idle)? {
            Batch::Join(slots) => Command::Subscribe(names(slots)),
            Batch::Leave(slots) => Command::Unsubscribe(names(slots)),
            Batch::Ping => Command::Ping,
        })
    }

    /// The shard answered the command in flight.
    pub fn answered(&mut self, shard: ShardId) {
        let Some(link) = self.links.get_mut(&shard) else { return };
        let slots = match link.in_flight.take() {
            Some(Batch::Join(slots) | Batch::Leave(slots)) => slots,
            Some(Batch::Ping) => Vec::new(),
            None => return,
        };
        for &slot in &slots {
            self.channels[slot as usize].legs.retain(|leg| {
                if leg.shard == shard && leg.state == LegState::Joining {
                    leg.state = LegState::Joined;
                }
                leg.shard != shard || leg.state == LegState::Joined
            });
        }
        let released = link.fence.command_answered(|slot| self.channels[slot as usize].leg(shard).is_none());
        for (slot, held) in released {
            self.release(slot, held);
        }
        for slot in slots {
            self.reconcile(slot);
        }
        self.try_acknowledge();
    }

    /// A new connection to the shard is ready, with no subscriptions on it.
    pub fn link_up(&mut self, shard: ShardId) {
        if let Some(link) = self.links.get_mut(&shard) {
            link.health = Health::Up;
            self.health_changed();
        }
    }

    /// The connection to the shard is lost, or could not be made.
    pub fn link_down(&mut self, shard: ShardId) {
        let Some(link) = self.links.get_mut(&shard).filter(|link| link.health != Health::Down) else {
            return;
        };
        let mut fence = std::mem::take(link).fence;
        link.health = Health::Down;
        let could_lose = self.may_carry_messages(shard);
        let mut affected = Vec::new();
        for (slot, channel) in self.channels.iter_mut().filter(|(_, channel)| channel.leg(shard).is_some()) {
            channel.legs.retain(|leg| leg.shard != shard);
            if could_lose && channel.confirmation == Confirmation::Given {
                self.totals.gaps += u64::from(!channel.in_gap);
                channel.set_gap(true);
            }
            affected.push(slot as u32);
        }
        for (slot, held) in fence.command_answered(|_| true) {
            // Whether the confirmation still stands is decided anew below.
            match (held, &mut self.channels[slot as usize].confirmation) {
                (Held::Confirmation, fenced @ Confirmation::Fenced) => *fenced = Confirmation::Waiting,
                (Held::Confirmation, _) => {}
                (message, _) => self.release(slot, message),
            }
        }
        self.health_changed();
        for slot in affected {
            self.reconcile(slot);
        }
    }

    /// The shards to keep connections to.
    pub fn links(&self) -> impl Iterator<Item = ShardId> {
        self.links.keys().copied()
    }

    /// A link that was idle and now has a command.
    pub fn take_woken(&mut self) -> Option<ShardId> {
        self.woken.pop()
    }

    /// Whether the links, the acknowledgement or the need to sweep changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Figures for monitoring.
    pub fn counts(&self) -> Counts {
        let channels = self.channels.len();
        let to_do = self.owed + self.sweep.map_or(0, |next| channels.saturating_sub(next));
        let is_awaited = |shard| self.route.as_ref().is_some_and(|route| route.awaits(shard));
        let is_stalled =
            self.links.iter().any(|(&shard, link)| link.health != Health::Up && is_awaited(shard));
        Counts {
            channels,
            held: self.links.values().map(|link| link.fence.len()).sum(),
            progress: match (self.acknowledged, is_stalled) {
                (true, _) => 1.0,
                (false, true) => 0.0,
                (false, false) => (1.0 - to_do as f64 / channels as f64).max(0.0),
            },
            ..self.totals
        }
    }

    #[cfg(test)]
    pub(super) fn audience(&self, name: &str) -> Option<&A> {
        Some(&self.channels[self.slot(name)? as usize].audience)
    }

    fn slot(&self, name: &str) -> Option<u32> {
        let is_named = |&slot: &u32| &*self.channels[slot as usize].name == name;
        self.slots.find(self.hasher.hash_one(name), is_named).copied()
    }

    /// The old shard of a moving channel that is subscribed on both.
    fn fence_of(&self, slot: u32) -> Option<ShardId> {
        let channel = &self.channels[slot as usize];
        let route = self.route.as_ref().filter(|_| channel.legs.len() > 1)?;
        let new = (route.state().phase != Phase::Stable).then(|| route.new_owner(&channel.name))?;
        channel.legs.iter().map(|leg| leg.shard).find(|&shard| shard != new)
    }

    fn release(&mut self, slot: u32, held: Held) {
        let channel = &mut self.channels[slot as usize];
        match held {
            Held::Message(envelope) => self.totals.out_of_order += u64::from(!channel.deliver(envelope)),
            Held::Confirmation if channel.confirmation == Confirmation::Fenced => channel.confirm(),
            Held::Confirmation => {}
        }
    }

    /// The link, which the caller is about to give work.
    fn wake(&mut self, shard: ShardId) -> &mut Link {
        let link = self.links.get_mut(&shard).expect("a link outlives its legs");
        if !link.has_work() {
            self.woken.push(shard);
        }
        link
    }
}

/// Leaves out the name index and the totals, so that listeners that will behave alike print alike.
impl<A: fmt::Debug> fmt::Debug for Listener<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.route, Vec::from_iter(&self.channels), &self.links, self.sweep, self.repair, self.acknowledged)
            .fmt(f)
    }
}
