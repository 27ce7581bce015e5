//! The stamp: the last version that every node acknowledged, written on the shards themselves.
//!
//! It is how a node that etcd has forgotten learns that the ring has moved on without it.

use crate::ring::RoutingState;

/// Long enough for any partition; short enough that a retired shard ends up empty.
pub(crate) const LIFETIME_SECONDS: u64 = 30 * 24 * 3600;

pub(crate) fn key(redis_prefix: &str, state: &RoutingState) -> String {
    format!("{redis_prefix}stamp:{}", state.lineage)
}
