//! A worker's coarse time, small enough to keep several deadlines in each connection.

use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) const TICKS_PER_SECOND: u32 = 10;
pub(super) const TICK: Duration = Duration::from_millis(1000 / TICKS_PER_SECOND as u64);

/// Ticks since the worker started; they last 13 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(pub u32);

impl Tick {
    pub const NEVER: Self = Self(u32::MAX);

    pub fn since(self, earlier: Self) -> u32 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Default for Tick {
    fn default() -> Self {
        Self::NEVER
    }
}

impl Add<Duration> for Tick {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(
            self.0.saturating_add(
                u32::try_from(time.as_millis().div_ceil(TICK.as_millis())).unwrap_or(u32::MAX),
            ),
        )
    }
}

/// When a grant ends: as the client is told it, and when the gateway acts.
pub(super) struct Expiry {
    pub expires: bool,
    pub ttl: u32,
    pub deadline: Tick,
}

impl Expiry {
    pub fn new(unix_seconds: Option<u64>, now: Tick, grace: Duration) -> Self {
        let Some(end) = unix_seconds else { return Self { expires: false, ttl: 0, deadline: Tick::NEVER } };
        let ttl = end.saturating_sub(unix_time().as_secs()).clamp(1, u32::MAX.into());
        Self { expires: true, ttl: ttl as u32, deadline: now + Duration::from_secs(ttl) + grace }
    }
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The low bits of Unix microseconds: enough to time a delivery.
pub(super) fn stamp() -> u32 {
    unix_time().as_micros() as u32
}
