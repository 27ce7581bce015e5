//! The feature's metrics.

use metrics::{Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram};

use super::view::Kind;

pub const HISTORY_FULL: &str = "history queue limit";
pub const HISTORY_WITHDRAWN: &str = "consent withdrawn";
pub const CACHE_FULL: &str = "cache queue limit";
pub const RESEND_FULL: &str = "resend queue limit";
pub const INBOX_FULL: &str = "worker inbox limit";

pub fn describe() {
    describe_counter!("ringway_nearby_updates_total", "Calls of nearby.update by outcome");
    describe_gauge!("ringway_nearby_views", "Subscriptions to nearby friends or strangers");
    describe_histogram!(
        "ringway_nearby_snapshot_duration_seconds",
        "From subscribing to nearby to the reply"
    );
    describe_counter!("ringway_nearby_repairs_total", "Location feeds that were checked again after a gap");
    describe_counter!("ringway_nearby_cache_errors_total", "Failed reads and writes of the location cache");
    describe_gauge!("ringway_nearby_history_queued", "Positions that wait to be written to history");
    describe_counter!("ringway_nearby_history_written_total", "Positions written to history");
    describe_counter!("ringway_nearby_history_expired_total", "Positions deleted from history for their age");
    describe_counter!("ringway_nearby_dropped_total", "Positions and signals that were dropped, by reason");
    for reason in [HISTORY_FULL, HISTORY_WITHDRAWN, CACHE_FULL, RESEND_FULL, INBOX_FULL] {
        dropped(reason, 0);
    }
    cache_errors().increment(0);
}

pub fn dropped(reason: &'static str, count: usize) {
    counter!("ringway_nearby_dropped_total", "reason" => reason).increment(count as u64);
}

pub fn cache_errors() -> Counter {
    counter!("ringway_nearby_cache_errors_total")
}

/// A worker's cached handles.
pub struct Meters {
    pub shared: Counter,
    pub private: Counter,
    pub stale: Counter,
    pub invalid: Counter,
    pub repairs: Counter,
    pub snapshots: Histogram,
    views: [Gauge; 2],
}

impl Meters {
    pub fn new() -> Self {
        let updates = |outcome| counter!("ringway_nearby_updates_total", "outcome" => outcome);
        Self {
            shared: updates("shared"),
            private: updates("private"),
            stale: updates("stale"),
            invalid: updates("invalid"),
            repairs: counter!("ringway_nearby_repairs_total"),
            snapshots: histogram!("ringway_nearby_snapshot_duration_seconds"),
            views: ["friends", "everyone"].map(|view| gauge!("ringway_nearby_views", "view" => view)),
        }
    }

    pub fn views(&self, kind: Kind) -> &Gauge {
        &self.views[kind as usize]
    }
}
