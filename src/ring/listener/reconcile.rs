//! Brings channels in line with the route: one at a time as things happen to them, and all of them
//! in a paced sweep when the route or a link's health changes.

use std::hash::BuildHasher;

use super::{
    Audience, Listener,
    channel::{Confirmation, Leg, LegState},
    link::{Health, MAX_BATCH},
};
use crate::ring::{Phase, ShardId, fence::Held};

/// Slots visited in one call of `sweep`: about a third of a millisecond.
const SWEEP_SLICE: usize = 2048;

impl<A: Audience> Listener<A> {
    /// Whether [`Self::sweep`] has work.
    pub fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    /// Resubscriptions a second that the next call of [`Self::sweep`] should keep to.
    pub fn pace(&self) -> Option<u32> {
        self.route.as_ref().filter(|_| !self.acknowledged && self.repair.is_none())?.state().change.pace
    }

    /// Goes on with the sweep for a bounded time, and stops after about `allowance`
    /// resubscriptions. Returns how many it queued.
    pub fn sweep(&mut self, allowance: usize) -> usize {
        let is_repair = self.repair.is_some();
        let Some(mut next) = self.repair.or(self.sweep) else { return 0 };
        // A client's own subscription should not find a long queue ahead of it.
        let backlog = self.links.values().map(|link| link.backlog()).max().unwrap_or(0);
        let allowance = allowance.min((2 * MAX_BATCH).saturating_sub(backlog));
        let end = if self.channels.is_empty() { 0 } else { self.channels.capacity() };
        let (stop, mut queued) = (end.min(next + SWEEP_SLICE), 0);
        while next < stop && queued < allowance {
            if self.channels.get(next).is_some_and(|channel| !is_repair || channel.is_in_trouble()) {
                queued += self.reconcile(next as u32);
            }
            next += 1;
        }
        *(if is_repair { &mut self.repair } else { &mut self.sweep }) = (next < end).then_some(next);
        self.totals.resubscriptions += queued as u64;
        self.try_acknowledge();
        queued
    }

    pub(super) fn restart_sweep(&mut self) {
        self.sweep = Some(0);
        self.changed = true;
    }

    /// A link's channels must not stay deaf until a slow handover gets round to them.
    pub(super) fn health_changed(&mut self) {
        self.repair = (!self.acknowledged).then_some(0);
        self.restart_sweep();
    }

    /// Queues the commands that the channel needs, and tells its audience where it stands.
    /// Returns the number of commands.
    pub(super) fn reconcile(&mut self, slot: u32) -> usize {
        let channel = &self.channels[slot as usize];
        let route = self.route.as_ref().filter(|_| !channel.audience.is_empty());
        let listening = route.map(|route| route.listening(&channel.name));
        let wanted = [listening.map(|(primary, _)| primary), listening.and_then(|(_, other)| other)];

        let queued = self.adjust_legs(slot, wanted);
        let channel = &mut self.channels[slot as usize];
        match listening {
            Some((primary, other)) => self.update_audience(slot, primary, other),
            None if channel.audience.is_empty() => {
                (channel.confirmation, channel.in_gap) = (Confirmation::Waiting, false);
            }
            None => {}
        }
        self.update_owed(slot, wanted);

        let channel = &self.channels[slot as usize];
        if channel.audience.is_empty() && channel.legs.is_empty() {
            let hash = self.hasher.hash_one(&*self.channels.remove(slot as usize).name);
            self.slots.find_entry(hash, |&other| other == slot).expect("every channel is indexed").remove();
        }
        queued
    }

    fn adjust_legs(&mut self, slot: u32, wanted: [Option<ShardId>; 2]) -> usize {
        let mut legs = std::mem::take(&mut self.channels[slot as usize].legs);
        let mut queued = 0;
        for leg in &mut legs {
            if leg.state == LegState::Joined && !wanted.contains(&Some(leg.shard)) {
                leg.state = LegState::Leaving;
                self.wake(leg.shard).leaving.push_back(slot);
                queued += 1;
            }
        }
        for shard in wanted.into_iter().flatten() {
            if self.health(shard) == Health::Up && legs.iter().all(|leg| leg.shard != shard) {
                legs.push(Leg { shard, state: LegState::Joining });
                self.wake(shard).joining.push_back(slot);
                queued += 1;
            }
        }
        self.channels[slot as usize].legs = legs;
        queued
    }

    fn update_audience(&mut self, slot: u32, primary: ShardId, other: Option<ShardId>) {
        let channel = &self.channels[slot as usize];
        let missing = other.filter(|&shard| !channel.is_joined(shard));
        let is_whole = channel.is_joined(primary) && missing.is_none();
        let can_confirm =
            channel.is_joined(primary) && missing.is_none_or(|shard| !self.is_worth_awaiting(shard));
        let is_losing =
            missing.is_some_and(|shard| self.health(shard) == Health::Down && self.may_carry_messages(shard));
        let fence = self.fence_of(slot).filter(|_| missing.is_none());

        let channel = &mut self.channels[slot as usize];
        if is_whole || (is_losing && can_confirm) {
            self.totals.gaps += u64::from(is_losing && !channel.in_gap);
            channel.set_gap(is_losing);
        }
        match (can_confirm, channel.confirmation, fence) {
            (false, Confirmation::Given, _) if channel.is_joined(primary) => {}
            (false, ..) => channel.confirmation = Confirmation::Waiting,
            (true, Confirmation::Waiting, None) => channel.confirm(),
            (true, Confirmation::Waiting, Some(old)) => {
                channel.confirmation = Confirmation::Fenced;
                self.wake(old).fence.hold(slot, Held::Confirmation);
            }
            (true, ..) => {}
        }
    }

    /// Whether a confirmation must wait for the shard that this node does not publish on.
    ///
    /// Nobody publishes there until this node acknowledges Listen, and while the sweep runs the
    /// acknowledgement waits for the channel instead. After the sweep it is the confirmation that
    /// waits, or a stream of new subscriptions would put the acknowledgement off for ever.
    fn is_worth_awaiting(&self, shard: ShardId) -> bool {
        let in_listen = self.route.as_ref().is_some_and(|route| route.state().phase == Phase::Listen);
        let before_acknowledging = in_listen && !self.acknowledged;
        match self.health(shard) {
            Health::Down => false,
            Health::Connecting => !before_acknowledging,
            Health::Up => !(before_acknowledging && self.is_sweeping()),
        }
    }

    /// Whether messages may reach the shard, or be on their way from it, without this node's say.
    pub(super) fn may_carry_messages(&self, shard: ShardId) -> bool {
        self.route
            .as_ref()
            .is_some_and(|route| route.shard(shard).is_some() && (self.acknowledged || !route.awaits(shard)))
    }

    fn update_owed(&mut self, slot: u32, wanted: [Option<ShardId>; 2]) {
        let channel = &self.channels[slot as usize];
        let is_settled = channel.legs.iter().all(|leg| wanted.contains(&Some(leg.shard)))
            && wanted
                .iter()
                .flatten()
                .all(|&shard| channel.is_joined(shard) || self.health(shard) == Health::Down);
        let owed = !is_settled && (channel.owed || (self.is_sweeping() && !self.acknowledged));
        let was_owed = std::mem::replace(&mut self.channels[slot as usize].owed, owed);
        self.owed = self.owed + usize::from(owed) - usize::from(was_owed);
    }

    pub(super) fn try_acknowledge(&mut self) {
        let Some(route) = &self.route else { return };
        if self.acknowledged || self.is_sweeping() || self.owed > 0 {
            return;
        }
        let is_resolved = |shard| match self.health(shard) {
            Health::Up => true,
            Health::Down => !route.awaits(shard),
            Health::Connecting => false,
        };
        if route.shard_ids().all(is_resolved) {
            self.links.retain(|shard, _| route.shard_ids().any(|needed| needed == *shard));
            (self.acknowledged, self.changed) = (true, true);
        }
    }

    fn health(&self, shard: ShardId) -> Health {
        self.links.get(&shard).map_or(Health::Down, |link| link.health)
    }
}
