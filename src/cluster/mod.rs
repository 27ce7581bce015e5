//! The cluster's keys in etcd, a node's membership, and the coordinator.

mod access;
mod coordinator;
mod decide;
mod etcd;
mod keys;
mod records;
mod secrets;
pub(crate) mod session;
mod snapshot;
pub(crate) mod stamp;
pub(crate) mod standing;

pub use access::{Access, ClusterOptions, Secret};
pub use decide::DEFAULT_PACE;
pub use etcd::{Etcd, Write};
pub use keys::{Key, Keys};
pub use records::{Ahead, Outcome, PastChange, Registration, Request};
pub use secrets::{AccessSettings, secret};
pub use snapshot::{Snapshot, Stored};

/// Why the cluster could not be reached or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong; trying again will not help.
    #[error("{0}")]
    Settings(String),
    /// etcd did not answer, or refused.
    #[error("etcd at {endpoint}: {cause}")]
    Etcd {
        /// The endpoint that was tried last.
        endpoint: String,
        /// What went wrong there.
        cause: String,
    },
    /// A later release wrote the routing state.
    #[error("the routing state has format {0}, which this release cannot read; upgrade it")]
    NewerFormat(u64),
    /// The node did not become ready, or a shard did not answer, in time.
    #[error("gave up waiting for {0}")]
    Unavailable(String),
}

/// The current time in Unix milliseconds.
pub fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
