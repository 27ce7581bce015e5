//! Makes an order that takes access away outlast a broken link.
//!
//! Pub/sub can lose it, and its sender cannot tell. So the sender repeats it for some minutes, and a worker acts on
//! the first copy that it hears, for the connections that are older than the order.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::clock::{TICK, Tick};

/// Seconds after the order. The gaps grow, so that a short outage ends soon and a long one costs little.
const SCHEDULE: [u64; 6] = [1, 3, 10, 30, 100, 300];
/// Well past the last repeat.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
const MAX_WAITING_BYTES: usize = 16 << 20;
/// About what an order's task takes besides the order.
const TASK_BYTES: usize = 512;

/// Marks one copy of an order.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Repeat {
    id: u64,
    /// An age and not a time, so that the nodes' clocks need not agree.
    age_ms: u64,
}

impl Repeat {
    pub fn first() -> Self {
        Self { id: rand::random(), age_ms: 0 }
    }

    /// Whether a connection was open when the order was given. Within a tick of that, it counts as open.
    pub fn covers(self, opened_at: Tick, now: Tick) -> bool {
        TICK * now.since(opened_at).saturating_add(1) >= Duration::from_millis(self.age_ms)
    }
}

/// The sender's side.
pub(super) struct Repeater {
    /// One permit per byte that may wait.
    room: Arc<Semaphore>,
}

impl Default for Repeater {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(MAX_WAITING_BYTES)) }
    }
}

impl Repeater {
    /// Calls `send` for each later copy of an order of `bytes` that has just gone out, unless too many wait.
    pub fn start(&self, first: Repeat, bytes: usize, mut send: impl FnMut(Repeat) + Send + 'static) {
        let Ok(room) = self.room.clone().try_acquire_many_owned((bytes + TASK_BYTES) as u32) else {
            return tracing::debug!("too many orders wait to be repeated; this one is sent only once");
        };
        let sent_at = Instant::now();
        tokio::spawn(async move {
            for seconds in SCHEDULE {
                sleep_until(sent_at + Duration::from_secs(seconds)).await;
                send(Repeat { age_ms: sent_at.elapsed().as_millis() as u64, ..first });
            }
            drop(room);
        });
    }
}

/// The orders that a worker has heard lately.
#[derive(Default)]
pub(super) struct Heard {
    recent: foldhash::HashSet<u64>,
    earlier: foldhash::HashSet<u64>,
    turns_at: Option<Tick>,
}

impl Heard {
    /// Notes a copy, and returns whether it is the first of its order.
    pub fn is_new(&mut self, copy: Repeat, now: Tick) -> bool {
        if self.turns_at.is_none_or(|at| now >= at) {
            self.earlier = mem::take(&mut self.recent);
            self.turns_at = Some(now + REMEMBERED_FOR);
        }
        !self.earlier.contains(&copy.id) && self.recent.insert(copy.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_remembered_past_its_last_repeat_and_not_for_ever() {
        let (mut heard, order, start) = (Heard::default(), Repeat::first(), Tick(0));
        assert!(heard.is_new(Repeat::first(), start));
        let just_before_a_turn = Tick((start + REMEMBERED_FOR).0 - 1);
        assert!(heard.is_new(order, just_before_a_turn));
        for seconds in SCHEDULE {
            assert!(!heard.is_new(order, just_before_a_turn + Duration::from_secs(seconds)));
        }
        assert!(heard.is_new(order, start + 3 * REMEMBERED_FOR));
    }
}
