//! The `[presence]` table.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::cluster::AccessSettings;
use crate::store::StateRedis;

/// The Redis URL may hold a password, so there is no `Debug`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub visible_to: VisibleTo,
    /// How long a poll keeps a user online.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    /// How long a user stays online after their last socket has closed.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    #[serde(with = "humantime_serde")]
    pub keep_last_seen: Duration,
    /// How long a query waits for Redis before it gives a degraded answer.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The most users in one query or subscription.
    pub max_users: usize,
    /// The memory for remembering who may see whom.
    pub max_cache_bytes: usize,
    /// A Redis for status alone. Without it, the state Redis.
    pub redis: Option<String>,
    pub redis_access: AccessSettings,
}

/// Who may see a user who is not hidden.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VisibleTo {
    Friends,
    FriendsAndRooms,
    Everyone,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            visible_to: VisibleTo::FriendsAndRooms,
            ttl: Duration::from_secs(60),
            grace: Duration::from_secs(5),
            keep_last_seen: Duration::from_secs(30 * 24 * 3600),
            timeout: Duration::from_millis(500),
            max_users: 1000,
            max_cache_bytes: 256 << 20,
            redis: None,
            redis_access: AccessSettings::default(),
        }
    }
}

impl Settings {
    /// Checks the settings, and opens the Redis of status's own if they name one.
    pub fn open(&self, prefix: String) -> Result<Option<StateRedis>> {
        let second = Duration::from_secs(1);
        ensure!(self.ttl >= second, "ttl must be at least 1s");
        ensure!(self.keep_last_seen >= second, "keep_last_seen must be at least 1s");
        let longest = self.ttl.max(self.grace).max(self.keep_last_seen);
        ensure!(
            longest.as_secs() <= u32::MAX.into(),
            "ttl, grace and keep_last_seen must be under 136 years"
        );
        ensure!(!self.timeout.is_zero(), "timeout must be more than zero");
        ensure!(self.max_users > 0, "max_users must be more than zero");
        let access = self.redis_access.resolve("PRESENCE")?;
        let open = |url| StateRedis::named("presence", url, &access, prefix).context("redis");
        self.redis.as_deref().map(open).transpose()
    }
}
