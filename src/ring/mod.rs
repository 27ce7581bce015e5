//! Placement and the handover's state machines. Nothing here does I/O or reads a clock.
//!
//! The invariant that the machines keep together: every ring that any node publishes under is one
//! that every node listens under.

mod address;
pub mod coordinator;
mod entry;
mod envelope;
#[cfg(test)]
mod exploration;
mod fence;
mod layout;
pub mod listener;
mod placement;
pub mod publisher;
mod route;
mod state;

pub use address::{Address, AddressError};
pub use entry::{RingEntry, RingError, check_entries, check_shard_name, parse_ring};
pub use envelope::{Envelope, Message};
pub use layout::{Layout, Shard, ShardId, VIRTUAL_NODES};
pub use placement::{Placement, publisher_id};
pub use route::Route;
pub use state::{Change, Phase, RoutingState, STATE_FORMAT};
