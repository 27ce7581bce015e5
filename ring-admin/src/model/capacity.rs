//! What one shard can carry. `size`, `plan` and `apply` all take their defaults from here.

use serde::Serialize;

use super::load::Load;
use crate::typed::number;

/// What `scripts/bench router` carries through one shard. Redis alone, with deep pipelines, does twice that.
pub const PUSHES_PER_SECOND: &str = "1M";
/// A channel with one subscriber, from the same run. Further subscribers of the same channel cost less.
pub const BYTES_PER_SUBSCRIBER: &str = "220";
/// Not a measurement: what a modest server can spare.
pub const SHARD_MEMORY: &str = "8GB";

#[derive(Clone, Copy, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub struct Capacity {
    /// Pushes a second that one shard can make
    #[arg(
        long = "shard-capacity",
        env = "RINGWAY_SHARD_CAPACITY",
        value_name = "RATE",
        id = "shard_capacity"
    )]
    #[arg(value_parser = number::count, default_value = PUSHES_PER_SECOND)]
    pub pushes_per_second: f64,
    /// Memory that one shard has for subscriptions
    #[arg(long = "shard-memory", env = "RINGWAY_SHARD_MEMORY", value_name = "SIZE", id = "shard_memory")]
    #[arg(value_parser = number::bytes, default_value = SHARD_MEMORY)]
    pub memory_bytes: f64,
    /// Memory that one subscription takes in Redis
    #[arg(long, value_name = "SIZE", value_parser = number::bytes, default_value = BYTES_PER_SUBSCRIBER)]
    pub bytes_per_subscriber: f64,
    /// Allow for this much more than the load, such as 30%
    #[arg(long, value_name = "PERCENT", value_parser = number::share, default_value = "0%")]
    pub headroom: f64,
}

impl Capacity {
    /// How many shards' CPU the load takes, with headroom.
    pub fn cpu(&self, load: &Load) -> f64 {
        load.work() * (1.0 + self.headroom) / self.pushes_per_second
    }

    /// How many shards' memory the load takes, with headroom.
    pub fn memory(&self, load: &Load) -> f64 {
        load.subscriptions * self.bytes_per_subscriber * (1.0 + self.headroom) / self.memory_bytes
    }

    /// Above 1, the load is too much for one shard.
    pub fn used_by(&self, load: &Load) -> f64 {
        self.cpu(load).max(self.memory(load))
    }
}
