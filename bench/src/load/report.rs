//! What a run saw.

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// Publishes sent.
    pub published: u64,
    pub confirmed: u64,
    /// Publishes that the server refused. They may still arrive.
    pub publish_errors: u64,
    /// Publishes whose connection ended before the answer. They may still arrive.
    pub unanswered: u64,
    /// Publishes that fell due while their client was away or its socket was full.
    pub unsent: u64,
    /// Deliveries, not counting doubles.
    pub delivered: u64,
    /// Confirmed publishes that never reached a subscription confirmed before they were sent.
    pub lost: u64,
    pub doubled: u64,
    /// Deliveries that came after a later message from the same publishing connection.
    pub reordered: u64,
    /// Deliveries on a channel that the client had no confirmed subscription to.
    pub stray: u64,
    /// History channels: offsets that skipped, repeated, or differed between subscribers.
    pub offset_faults: u64,
    /// Publications that somebody else sent.
    pub unnumbered: u64,
    /// Owed deliveries still on their way when the client was disconnected or told to resubscribe.
    pub interrupted: u64,
    /// Established connections that ended.
    pub reconnects: u64,
    /// Times the server told a client to resubscribe.
    pub resubscribes: u64,
    /// History resubscriptions that replayed everything missed.
    pub recovered: u64,
    /// History resubscriptions that were answered `recovered: false`.
    pub unrecovered: u64,
    /// Subscriptions dropped and made again by churn.
    pub churned: u64,
}

impl Counts {
    /// Deliveries that were owed, and those that were not owed but came.
    pub fn expected(&self) -> u64 {
        self.delivered + self.lost
    }

    /// Deliveries that no outage excuses.
    pub fn corrupted(&self) -> u64 {
        self.doubled + self.reordered + self.stray + self.offset_faults
    }

    /// Everything that a user would have noticed.
    pub fn disturbances(&self) -> u64 {
        let publishes = self.publish_errors + self.unanswered + self.unsent;
        self.corrupted() + self.lost + publishes + self.reconnects + self.resubscribes
    }
}

/// Time from when a message was due to be sent until it was read.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Latency {
    pub deliveries: u64,
    pub p50: Duration,
    pub p99: Duration,
    pub p999: Duration,
    pub max: Duration,
}

impl Latency {
    /// A histogram of microseconds, good to 1%.
    pub fn histogram() -> Histogram<u64> {
        Histogram::new_with_max(3_600_000_000, 2).expect("constant bounds")
    }

    pub fn of(micros: &Histogram<u64>) -> Self {
        let at = |quantile| Duration::from_micros(micros.value_at_quantile(quantile));
        Self { deliveries: micros.len(), p50: at(0.5), p99: at(0.99), p999: at(0.999), max: at(1.0) }
    }
}

/// A run of one publisher's messages that one subscriber never got.
#[derive(Clone, Debug)]
pub struct Loss {
    pub channel: String,
    pub user: usize,
    /// The subscriber's node, as an index into the plan's nodes.
    pub node: usize,
    pub publisher_node: usize,
    /// When the first and the last of them were due to be sent.
    pub sent: RangeInclusive<Instant>,
    pub count: u64,
}

/// Covers the time since the start, or since the report before.
#[derive(Clone, Debug)]
pub struct Report {
    pub counts: Counts,
    pub latency: Latency,
    /// Latency by the period in which a message was due.
    pub periods: BTreeMap<String, Latency>,
    /// The first million runs of lost messages.
    pub losses: Vec<Loss>,
    /// By channel: the longest that any subscriber waited between two messages of one publisher.
    /// It includes the publisher's usual interval.
    pub silences: BTreeMap<String, Duration>,
    /// Error replies and disconnects, counted by what the server said.
    pub errors: BTreeMap<String, u64>,
    /// Subscriptions that were wanted but not confirmed at the end.
    pub stranded: usize,
    /// The generator's own share of latency: its p99 lateness in sending plus that in reading.
    pub generator_delay: Duration,
}

impl Report {
    /// Whether the generator itself caused a third of the p99, so that the server may be faster than shown.
    pub fn generator_is_limit(&self) -> bool {
        self.generator_delay >= (self.latency.p99 / 3).max(Duration::from_millis(5))
    }

    /// Lost deliveries that `exempt` does not excuse.
    pub fn lost_except(&self, exempt: impl Fn(&Loss) -> bool) -> u64 {
        self.counts.lost - self.losses.iter().filter(|loss| exempt(loss)).map(|loss| loss.count).sum::<u64>()
    }

    pub fn longest_silence(&self) -> Duration {
        self.silences.values().copied().max().unwrap_or_default()
    }

    /// Traffic flowed, nothing was lost, doubled or reordered, and no client saw an error or a disconnect.
    pub fn is_undisturbed(&self) -> bool {
        self.is_exact_except(|_| false) && self.counts.disturbances() == 0 && self.errors.is_empty()
    }

    /// Traffic flowed, every client ended up subscribed, nothing was doubled or reordered, and
    /// only what `exempt` excuses was lost. Errors and reconnects are allowed.
    pub fn is_exact_except(&self, exempt: impl Fn(&Loss) -> bool) -> bool {
        self.counts.delivered > 0
            && self.stranded == 0
            && self.counts.corrupted() == 0
            && self.lost_except(exempt) == 0
    }

    #[track_caller]
    pub fn assert_undisturbed(&self) {
        assert!(self.is_undisturbed(), "clients were disturbed: {self}");
    }

    #[track_caller]
    pub fn assert_exact(&self) {
        self.assert_exact_except(|_| false);
    }

    #[track_caller]
    pub fn assert_exact_except(&self, exempt: impl Fn(&Loss) -> bool) {
        let unexcused = self.losses.iter().find(|loss| !exempt(loss));
        assert!(
            self.is_exact_except(&exempt),
            "delivery was not exact: {self}\nfirst unexcused loss: {unexcused:?}"
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}, stranded: {}, errors: {:?}", self.counts, self.stranded, self.errors)?;
        for (name, Latency { p50, p99, max, .. }) in &self.periods {
            write!(f, "\n{name}: p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}")?;
        }
        Ok(())
    }
}
