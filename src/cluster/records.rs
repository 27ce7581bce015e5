//! The JSON values that nodes and ring-admin keep in etcd, besides the routing state.
//!
//! Readers ignore fields that they do not know and default those that are missing, so a release
//! can add fields freely.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ring::{Layout, RoutingState, ShardId};

/// What a node says of itself. It lasts as long as the node's lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    /// The name that operators know it by. Two nodes may share one.
    pub name: String,
    /// The release of ringway that it runs.
    pub release: String,
    /// Unix milliseconds.
    pub started_at: u64,
    /// The last routing version whose work it has finished.
    pub acknowledged: u64,
    /// Shards that have not answered it for the shard timeout.
    pub unreachable: Vec<ShardId>,
    /// Whatever else the program wants known, such as its URLs.
    pub details: BTreeMap<String, String>,
    /// Set while etcd has an older routing state than the node knows to have existed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ahead: Option<Ahead>,

    /// The node's incarnation, from the key. A restart makes a new one.
    #[serde(skip)]
    pub id: String,
    /// The key's lease. Revoking it evicts the node.
    #[serde(skip)]
    pub lease: i64,
    /// The revision at which it registered.
    #[serde(skip)]
    pub joined_revision: i64,
    /// Whether an operator has asked it to drain.
    #[serde(skip)]
    pub drain_requested: bool,
}

/// A node's evidence that etcd was wiped or restored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ahead {
    /// The state that the node routes by.
    pub state: RoutingState,
    /// The highest version that it has seen stamped on a shard.
    pub stamp: u64,
    /// etcd's revision when the node noticed. Operators' keys up to here are not to be trusted.
    pub noticed_revision: i64,
}

/// Who wants the ring changed, and how fast. It counts when it is written in one transaction
/// with the operators' keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// An operator, or the kind of event.
    pub by: String,
    /// Resubscriptions a second on each node, if not the default.
    pub pace: Option<u32>,
}

/// How a handover ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The cluster runs on `to`.
    Finished,
    /// The cluster stayed on `from`.
    Aborted,
}

/// A handover that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastChange {
    /// The routing version that ended it.
    pub version: u64,
    /// An operator, or the kind of event.
    pub by: String,
    /// Unix milliseconds.
    pub started_at: u64,
    /// Unix milliseconds.
    pub ended_at: u64,
    /// `None` for the cluster's first ring.
    pub from: Option<Layout>,
    /// The ring that was wanted.
    pub to: Layout,
    /// How it ended.
    pub outcome: Outcome,
}
