//! Where features keep their data: the state Redis for what expires, the database for what lasts.
//!
//! Both connect lazily and fail promptly, so a store that is down costs only the calls that need it.

mod database;
mod identity;
mod redis;
mod schema;
mod turns;

use std::hash::Hasher;
use std::sync::atomic::{AtomicI64, Ordering};

pub use self::database::{Database, Tables, Transaction, placeholders};
pub use self::identity::DATABASE_DETAIL;
pub use self::redis::{Command, Script, StateRedis};
pub use self::schema::Schema;
use crate::protocol::{self, ErrorCode};

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The operator must change a setting.
    #[error("{0}")]
    Settings(String),
    /// Worth another try. A write that fails this way may still have happened.
    #[error("state Redis: {0}")]
    Redis(String),
    /// Worth another try. A commit that fails this way may still have happened.
    #[error("database: {0}")]
    Database(String),
}

impl From<::redis::RedisError> for StoreError {
    fn from(error: ::redis::RedisError) -> Self {
        Self::Redis(error.to_string())
    }
}

impl From<::redis::ParsingError> for StoreError {
    fn from(_: ::redis::ParsingError) -> Self {
        // The error's own text quotes the reply, which may hold users' data.
        Self::Redis("a reply had an unexpected shape".into())
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        metrics::counter!("ringway_store_errors_total", "store" => "database").increment(1);
        Self::Database(match error {
            sqlx::Error::PoolTimedOut => {
                "no connection in time: it is down, unreachable or overloaded".into()
            }
            error => error.to_string(),
        })
    }
}

/// Clients hear only which store failed; its address and the cause go to the log, at most once a second.
impl From<StoreError> for protocol::Error {
    fn from(error: StoreError) -> Self {
        static LAST_LOGGED: AtomicI64 = AtomicI64::new(0);
        let second = now_ms() / 1000;
        if LAST_LOGGED.swap(second, Ordering::Relaxed) != second {
            tracing::warn!(%error, "a call failed");
        }
        ErrorCode::Internal.because(match error {
            StoreError::Settings(_) => "a store is set up wrongly; see the node's log",
            StoreError::Redis(_) => "the state Redis is unavailable",
            StoreError::Database(_) => "the database is unavailable",
        })
    }
}

/// Which of `count` partitions a name belongs to. Stored keys depend on it, so it never changes.
pub fn partition(name: &str, count: usize) -> usize {
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write(name.as_bytes());
    (hasher.finish() % count as u64) as usize
}

/// The time in Unix milliseconds, as the database stores it.
pub fn now_ms() -> i64 {
    crate::cluster::unix_millis() as i64
}

fn describe_metrics() {
    metrics::describe_counter!("ringway_store_errors_total", "Failed calls to a store");
    metrics::describe_gauge!("ringway_store_up", "1 while every server of a state Redis answers");
}
