//! A subscription's life: asked for, confirmed, churned, and recovered after a break, as an SDK would.

use std::ops::Range;

use rand::RngExt;

use super::{
    clients::{Command, RETRY_DELAY},
    engine::{Engine, Timer},
    ledger::Micros,
};
use crate::dialect::Position;

/// How many of the first subscriptions may be unconfirmed at once.
const WINDOW: usize = 4096;
const CATCH_UP_POLL: Micros = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its user has not begun to follow anything yet.
    Unwanted,
    Wanted,
    Asked,
    Live,
    /// Picked by churn. It stays until it has what it is owed, so that leaving hides no loss.
    Leaving,
    Unsubscribing,
    /// Refused for good, or its reader is stalled. A reconnect asks again.
    GivenUp,
}

pub struct Subscriptions {
    states: Vec<State>,
    /// Set where the channel has history.
    epochs: Vec<Option<Box<str>>>,
    in_transit: usize,
    /// Users whose first subscriptions wait for room in the window.
    pub to_follow: Range<usize>,
    pub refused: usize,
}

impl Subscriptions {
    pub fn new(count: usize) -> Self {
        Self {
            states: vec![State::Unwanted; count],
            epochs: vec![None; count],
            in_transit: 0,
            to_follow: 0..0,
            refused: 0,
        }
    }

    pub fn unconfirmed(&self) -> usize {
        self.in_transit + self.to_follow.len()
    }

    fn set(&mut self, subscription: usize, state: State) {
        let in_transit =
            |state| usize::from(matches!(state, State::Wanted | State::Asked | State::Unsubscribing));
        self.in_transit += in_transit(state);
        self.in_transit -= in_transit(std::mem::replace(&mut self.states[subscription], state));
    }
}

impl Engine {
    pub fn start_following(&mut self) {
        while self.subscriptions.in_transit < WINDOW
            && let Some(user) = self.subscriptions.to_follow.next()
        {
            for subscription in self.ledger.subscriptions_of(user) {
                if self.subscriptions.states[subscription] == State::Unwanted {
                    self.subscriptions.set(subscription, State::Wanted);
                }
            }
            self.subscribe(user, self.ledger.subscriptions_of(user));
        }
    }

    /// Asks for those of `range` that are wanted.
    pub fn subscribe(&mut self, user: usize, range: Range<usize>) {
        let step = if self.plan.dialect.subscribes_at_once() { range.len().max(1) } else { 1 };
        for first in range.step_by(step) {
            if self.subscriptions.states[first] != State::Wanted || !self.clients[user].is_connected() {
                continue;
            }
            let asked = first..first + step;
            asked.clone().for_each(|subscription| self.subscriptions.set(subscription, State::Asked));
            let channels: Vec<_> =
                asked.clone().map(|subscription| self.ledger.channel_of(subscription)).collect();
            let epoch = self.subscriptions.epochs[first].as_deref();
            let since =
                epoch.map(|epoch| Position { epoch: epoch.into(), offset: self.ledger.offset_of(first) });
            let id = self.clients[user].expect_answer(Command::Subscribe(asked));
            self.plan.dialect.subscribe(id, &channels, since, &mut self.message);
            self.send(user);
        }
    }

    pub fn on_subscribed(
        &mut self,
        user: usize,
        range: Range<usize>,
        position: Option<Position>,
        recovered: bool,
    ) {
        if self.plan.needs_history && position.is_none() {
            self.note_error("subscribe: the channel has no history and recovery".into());
            return self.on_refused(user, range, false);
        }
        let node = self.clients[user].node as u8;
        for subscription in range {
            self.subscriptions.set(subscription, State::Live);
            let epoch = position.as_ref().map(|position| position.epoch.as_str().into());
            let was_recovering =
                std::mem::replace(&mut self.subscriptions.epochs[subscription], epoch).is_some();
            if was_recovering && recovered {
                self.ledger.counts.recovered += 1;
                self.ledger.resume(subscription, node);
            } else {
                self.ledger.counts.unrecovered += u64::from(was_recovering);
                self.ledger.begin(
                    subscription,
                    node,
                    position.as_ref().map_or(0, |position| position.offset),
                );
            }
        }
    }

    pub fn on_refused(&mut self, user: usize, range: Range<usize>, temporary: bool) {
        if temporary {
            self.subscribe_again(user, range);
        } else {
            self.subscriptions.refused += range.len();
            self.give_up(range);
        }
    }

    pub fn on_unsubscribed(&mut self, user: usize, channel: &str, resubscribe: bool) {
        let mut range = self.ledger.subscriptions_of(user);
        if !self.plan.dialect.subscribes_at_once() {
            let found = range.find(|&subscription| self.ledger.channel_of(subscription) == channel);
            range = found.map_or(0..0, |subscription| subscription..subscription + 1);
        }
        if range.is_empty() || !matches!(self.subscriptions.states[range.start], State::Live | State::Leaving)
        {
            return;
        }
        if resubscribe {
            self.ledger.counts.resubscribes += 1;
            self.subscribe_again(user, range);
        } else {
            self.note_error("unsubscribed by the server".into());
            self.on_refused(user, range, false);
        }
    }

    fn subscribe_again(&mut self, user: usize, range: Range<usize>) {
        let delay = self.rng.random_range(RETRY_DELAY);
        self.set_timer(user, delay, Timer::Subscribe { first: range.start, end: range.end });
        self.suspend(range);
    }

    /// With history a subscription is still owed what it misses; without, nothing until it is back.
    pub fn suspend(&mut self, range: Range<usize>) {
        for subscription in range {
            if self.subscriptions.states[subscription] != State::Unwanted {
                self.subscriptions.set(subscription, State::Wanted);
            }
            if self.subscriptions.epochs[subscription].is_none() {
                self.ledger.interrupt(subscription);
            }
        }
    }

    pub fn give_up(&mut self, range: Range<usize>) {
        for subscription in range {
            self.subscriptions.set(subscription, State::GivenUp);
            self.subscriptions.epochs[subscription] = None;
            self.ledger.interrupt(subscription);
        }
    }

    pub fn churn_one(&mut self) {
        let subscription = self.rng.random_range(0..self.subscriptions.states.len().max(1));
        if self.subscriptions.states.get(subscription) == Some(&State::Live)
            && !self.plan.dialect.subscribes_at_once()
        {
            self.subscriptions.set(subscription, State::Leaving);
            let leave = Timer::Leave { subscription, since: self.now() };
            self.set_timer(self.ledger.user_of(subscription), CATCH_UP_POLL, leave);
        }
    }

    pub fn leave_once_caught_up(&mut self, user: usize, subscription: usize, since: Micros) {
        if self.subscriptions.states[subscription] != State::Leaving {
            return;
        }
        if !self.ledger.has_caught_up(subscription, since) {
            return self.set_timer(user, CATCH_UP_POLL, Timer::Leave { subscription, since });
        }
        self.subscriptions.set(subscription, State::Unsubscribing);
        let id = self.clients[user].expect_answer(Command::Unsubscribe(subscription));
        self.plan.dialect.unsubscribe(id, self.ledger.channel_of(subscription), &mut self.message);
        self.send(user);
    }

    pub fn on_left(&mut self, user: usize, subscription: usize) {
        self.ledger.counts.churned += 1;
        self.ledger.end(subscription);
        self.ledger.expect_traffic(subscription..subscription + 1, self.now());
        self.subscriptions.epochs[subscription] = None;
        self.subscribe_again(user, subscription..subscription + 1);
    }
}
