//! Whether a node can trust the route that it holds. Shared by its etcd session and its shard links.

use std::time::Duration;

use tokio::time::Instant;

/// What a node knows of how far the cluster has waited for it.
#[derive(Debug, Default)]
pub(crate) struct Standing {
    /// The last version that the node acknowledged while registered.
    pub vouched: u64,
    /// The highest stamp that it has read from a shard.
    pub stamp: u64,
    lease_sure_until: Option<Instant>,
}

impl Standing {
    /// Counts from when the request was sent, less a margin for clocks that run at different rates.
    pub fn lease_renewed(&mut self, sent_at: Instant, ttl: Duration) {
        self.lease_sure_until = Some(sent_at + ttl.mul_f32(0.9));
    }

    pub fn lease_lost(&mut self) {
        self.lease_sure_until = None;
    }

    /// While this holds, no phase starts without the node.
    pub fn is_lease_sure(&self) -> bool {
        self.lease_sure_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether the cluster has passed a barrier that the node did not.
    pub fn is_left_behind(&self) -> bool {
        self.stamp > self.vouched
    }
}
