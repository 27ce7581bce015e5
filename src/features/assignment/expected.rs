//! How many of the clients that were sent to this node are still on their way. No I/O.
//!
//! Redis counts the assignments, and the node counts how many of them are settled. Both only grow, so a
//! heartbeat that is lost or repeated does no harm.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A client that has not come by then is taken not to come.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Expected {
    settled: u64,
    /// The count of assignments at each recent heartbeat.
    assigned: VecDeque<(Instant, u64)>,
}

impl Expected {
    /// How many assignments are settled, now that `arrivals` more clients have connected. It may be more than
    /// there are, because clients also come unassigned.
    pub fn settle(&mut self, arrivals: u64, now: Instant) -> u64 {
        self.settled += arrivals;
        while let Some((_, overdue)) = self.assigned.pop_front_if(|(at, _)| now - *at >= PATIENCE) {
            self.settled = self.settled.max(overdue);
        }
        self.settled
    }

    /// Takes Redis's count of assignments, and gives the number still expected.
    pub fn assigned(&mut self, assigned: u64, now: Instant) -> u64 {
        // The count starts again when the node's record has lapsed.
        if self.assigned.back().is_some_and(|&(_, before)| before > assigned) {
            *self = Self::default();
        }
        self.assigned.push_back((now, assigned));
        self.settled = self.settled.min(assigned);
        assigned - self.settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_expected_until_they_come_or_are_overdue() {
        let (mut expected, start) = (Expected::default(), Instant::now());
        let mut beat = |second, arrivals, assigned| {
            let now = start + Duration::from_secs(second);
            expected.settle(arrivals, now);
            expected.assigned(assigned, now)
        };
        assert_eq!(beat(0, 500, 0), 0, "unassigned clients are no credit for later");
        assert_eq!(beat(1, 0, 100), 100);
        assert_eq!(beat(2, 30, 100), 70);
        assert_eq!(beat(5, 0, 120), 90);
        assert_eq!(beat(11, 0, 120), 20);
        assert_eq!(beat(12, 0, 7), 7, "Redis has lost its count");
        assert_eq!(beat(16, 0, 7), 7);
        assert_eq!(beat(22, 0, 7), 0);
    }
}
