//! The routing state: the one value that the coordinator writes and every node routes by.

use serde::{Deserialize, Serialize};

use super::{Layout, Shard};

/// The format of the routing state, which covers the placement hash too.
pub const STATE_FORMAT: u32 = 1;

/// A step of the handover, and what it permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// No handover: `from` and `to` are the same ring.
    Stable,
    /// Nodes publish under `from` and listen under both. The handover can still be aborted.
    Listen,
    /// Nodes publish under `to` and listen under both.
    Switch,
    /// Nodes publish under `to` and unsubscribe from `from`.
    Release,
}

impl Phase {
    /// The spelling used in etcd, logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stable => "stable",
            Self::Listen => "listen",
            Self::Switch => "switch",
            Self::Release => "release",
        }
    }
}

/// Who started a handover, when, and how fast it may go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// An operator, or the kind of event.
    pub by: String,
    /// Unix milliseconds.
    pub started_at: u64,
    /// Resubscriptions a second on each node. `None` lifts the pacing.
    pub pace: Option<u32>,
}

/// What every node routes by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoutingState {
    /// See [`STATE_FORMAT`].
    pub format: u32,
    /// Chosen at random for a cluster's first state, so that versions of an earlier cluster on
    /// the same servers mean nothing to this one.
    pub lineage: u32,
    /// Grows with every step.
    pub version: u64,
    /// The last version that every registered node acknowledged. A node that did not has missed
    /// a step.
    pub barrier: u64,
    /// The step under way.
    pub phase: Phase,
    /// The ring being left.
    pub from: Layout,
    /// The ring being entered.
    pub to: Layout,
    /// The handover under way, or the last one.
    pub change: Change,
    /// The etcd revision of a ring key that came back with a restore, and so starts no resize.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_ring_revision: Option<i64>,
}

impl RoutingState {
    /// A cluster's first state.
    pub fn first(layout: Layout, lineage: u32, change: Change) -> Self {
        Self {
            format: STATE_FORMAT,
            lineage,
            version: 1,
            barrier: 0,
            phase: Phase::Stable,
            from: layout.clone(),
            to: layout,
            change,
            restored_ring_revision: None,
        }
    }

    /// The ring that nodes publish under.
    pub fn publishing(&self) -> &Layout {
        if self.phase == Phase::Listen { &self.from } else { &self.to }
    }

    /// The shards of both rings, each once.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.from.shards.iter().chain(self.new_shards())
    }

    /// The shards whose name or address is in `to` alone.
    pub fn new_shards(&self) -> impl Iterator<Item = &Shard> {
        let is_new =
            |shard: &&Shard| self.from.shard(&shard.name).is_none_or(|old| old.address != shard.address);
        self.to.shards.iter().filter(is_new)
    }

    /// Whether both are the same step of the same handover, whatever its pace.
    pub fn is_same_step(&self, other: &Self) -> bool {
        (self.lineage, self.version, self.phase) == (other.lineage, other.version, other.phase)
            && (&self.from, &self.to) == (&other.from, &other.to)
    }

    /// Whether a node can go on to this state without loss, when it holds `held` and the
    /// coordinator has waited for it up to version `vouched`.
    pub fn follows(&self, held: &Self, vouched: u64) -> bool {
        self.is_same_step(held)
            || (self.lineage == held.lineage && self.version > held.version && self.barrier <= vouched)
    }
}
