//! Status's metrics, and the log of its degraded answers.

use std::fmt::Display;
use std::time::{Duration, Instant};

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};
use parking_lot::Mutex;

const LOG_EVERY: Duration = Duration::from_secs(10);

/// A store has failed or is slow. It has been counted and logged.
pub struct Degraded;

pub struct Meters {
    pub polls: Counter,
    pub rpcs: Counter,
    pub subscribes: Counter,
    pub api_calls: Counter,
    pub duration: Histogram,
    pub watchers: Gauge,
    pub redis: Failures,
    pub database: Failures,
}

impl Meters {
    pub fn new() -> Self {
        describe_counter!("ringway_presence_queries_total", "Queries for online status");
        describe_counter!("ringway_presence_degraded_total", "Status reads that a store failed or delayed");
        describe_counter!("ringway_presence_changes_total", "Users announced as online or offline");
        describe_counter!("ringway_presence_cache_misses_total", "Users loaded to check who may see whom");
        describe_gauge!("ringway_presence_cache_bytes", "Memory that holds who may see whom");
        describe_gauge!("ringway_presence_watchers", "Subscriptions to the presence view");
        describe_histogram!(
            "ringway_presence_query_duration_seconds",
            "Time taken by clients' status queries"
        );
        let queries = |via| counter!("ringway_presence_queries_total", "via" => via);
        let failures = |store| Failures {
            store,
            count: counter!("ringway_presence_degraded_total", "store" => store),
            logged: Mutex::default(),
        };
        Self {
            polls: queries("poll"),
            rpcs: queries("rpc"),
            subscribes: queries("subscribe"),
            api_calls: queries("api"),
            duration: histogram!("ringway_presence_query_duration_seconds"),
            watchers: gauge!("ringway_presence_watchers"),
            redis: failures("redis"),
            database: failures("database"),
        }
    }
}

pub struct Failures {
    store: &'static str,
    count: Counter,
    logged: Mutex<Option<Instant>>,
}

impl Failures {
    /// Gives `read` at most `patience`.
    pub async fn within<T>(
        &self,
        patience: Duration,
        read: impl Future<Output = Result<T, impl Display>>,
    ) -> Result<T, Degraded> {
        match tokio::time::timeout(patience, read).await {
            Ok(outcome) => outcome.map_err(|error| self.note(error)),
            Err(_) => Err(self.note(format_args!("no answer in {patience:?}"))),
        }
    }

    fn note(&self, cause: impl Display) -> Degraded {
        self.count.increment(1);
        let mut logged = self.logged.lock();
        if logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *logged = Some(Instant::now());
            tracing::warn!(store = self.store, %cause, "online status is degraded");
        }
        Degraded
    }
}
