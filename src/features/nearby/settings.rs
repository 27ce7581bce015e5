//! The `[nearby]` table of the config file.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// The number of cells that a view of strangers follows grows with the square of its radius.
const LARGEST_RADIUS_M: u32 = 500_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For a subscription that names none.
    pub radius_m: u32,
    pub max_radius_m: u32,
    /// How long a position lasts without another update.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    /// Zero keeps no history.
    #[serde(with = "humantime_serde")]
    pub history_retention: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            radius_m: 8047,
            max_radius_m: 50_000,
            ttl: Duration::from_mins(10),
            history_retention: Duration::from_hours(30 * 24),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(self.radius_m > 0, "radius_m must be at least 1");
        ensure!(
            (1..=LARGEST_RADIUS_M).contains(&self.max_radius_m),
            "max_radius_m must be from 1 to {LARGEST_RADIUS_M}"
        );
        ensure!(
            (Duration::from_secs(1)..=Duration::from_hours(7 * 24)).contains(&self.ttl),
            "ttl must be from 1s to 7days"
        );
        Ok(())
    }

    pub(super) fn ttl_ms(&self) -> i64 {
        self.ttl.as_millis() as i64
    }
}
