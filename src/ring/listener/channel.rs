//! One channel that the node follows: where it is subscribed, and what its audience has been told.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Audience;
use crate::ring::{Envelope, ShardId};

/// Bounds what a channel remembers of nodes that have come and gone.
const MAX_ORIGINS: usize = 256;

/// A leg has at most one command outstanding, so Redis and the node cannot disagree about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LegState {
    Joining,
    Joined,
    Leaving,
}

/// The channel's subscription on one shard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leg {
    pub shard: ShardId,
    pub state: LegState,
}

/// Whether someone who subscribes now would get everything published from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Confirmation {
    Waiting,
    Fenced,
    Given,
}

#[derive(Clone, Debug)]
pub(super) struct Channel<A> {
    pub name: Arc<str>,
    pub audience: A,
    pub legs: SmallVec<[Leg; 2]>,
    pub confirmation: Confirmation,
    pub in_gap: bool,
    /// The node's acknowledgement waits for this channel.
    pub owed: bool,
    /// The last sequence number delivered from each origin.
    delivered: SmallVec<[(u64, u64); 1]>,
}

impl<A: Audience> Channel<A> {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            audience: A::default(),
            legs: SmallVec::new(),
            confirmation: Confirmation::Waiting,
            in_gap: false,
            owed: false,
            delivered: SmallVec::new(),
        }
    }

    pub fn leg(&self, shard: ShardId) -> Option<LegState> {
        self.legs.iter().find(|leg| leg.shard == shard).map(|leg| leg.state)
    }

    pub fn is_joined(&self, shard: ShardId) -> bool {
        self.leg(shard) == Some(LegState::Joined)
    }

    pub fn is_in_trouble(&self) -> bool {
        self.in_gap || self.confirmation == Confirmation::Waiting
    }

    pub fn confirm(&mut self) {
        self.confirmation = Confirmation::Given;
        self.audience.confirm(self.in_gap);
    }

    pub fn set_gap(&mut self, in_gap: bool) {
        if std::mem::replace(&mut self.in_gap, in_gap) != in_gap {
            self.audience.set_gap(in_gap);
        }
    }

    /// Passes the message on, unless it goes backwards: a PUBLISH that was given up on can still
    /// run after later ones.
    pub fn deliver(&mut self, Envelope { origin, sequence, message }: Envelope) -> bool {
        match self.delivered.iter_mut().find(|(known, _)| *known == origin) {
            Some((_, last)) if sequence <= *last => return false,
            Some((_, last)) => *last = sequence,
            None => {
                if self.delivered.len() == MAX_ORIGINS {
                    self.delivered.remove(0);
                }
                self.delivered.push((origin, sequence));
            }
        }
        self.audience.deliver(message);
        true
    }
}
