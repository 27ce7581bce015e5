//! When each publish is due. The times are fixed in advance, so a slow server cannot slow them.

use rand::{Rng, seq::SliceRandom};

use super::ledger::Micros;

/// Evenly spaced events.
#[derive(Clone, Copy)]
pub struct Beat {
    next: f64,
    interval: f64,
}

impl Beat {
    pub const STOPPED: Self = Self { next: f64::INFINITY, interval: f64::INFINITY };

    pub fn new(per_second: f64, now: Micros) -> Self {
        if per_second > 0.0 { Self { next: now as f64, interval: 1e6 / per_second } } else { Self::STOPPED }
    }

    pub fn next(&self) -> Micros {
        self.next as Micros
    }

    pub fn take_due(&mut self, now: Micros) -> Option<Micros> {
        let due = self.next();
        (due <= now).then(|| {
            self.next += self.interval;
            due
        })
    }
}

/// The streams take turns, in one shuffled order.
pub struct Schedule {
    pub beat: Beat,
    order: Vec<u32>,
    turn: usize,
}

impl Schedule {
    pub fn new(streams: usize, rng: &mut impl Rng) -> Self {
        let mut order: Vec<u32> = (0..streams as u32).collect();
        order.shuffle(rng);
        Self { beat: Beat::STOPPED, order, turn: 0 }
    }

    pub fn take_due(&mut self, now: Micros) -> Option<(usize, Micros)> {
        let due = self.beat.take_due(now)?;
        self.turn = (self.turn + 1) % self.order.len();
        Some((self.order[self.turn] as usize, due))
    }
}
