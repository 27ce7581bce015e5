//! Closes whose reason says more than the protocol's usual words for the code.

use crate::protocol::Close;

pub const COMMAND_RATE: Close = Close::new(3013, "command rate limit");
pub const NODE_BUFFERS: Close = Close::new(3008, "node buffer limit");
pub const NOT_READY: Close = Close::new(3011, "node not ready");
pub const CONNECT_FAILED: Close = Close::new(3011, "connect failed");
pub const MISSED_RING_CHANGE: Close = Close::new(3011, "node missed a ring change");
pub const SUBSCRIPTION_FAILED: Close = Close::new(3004, "server-side subscription failed");
/// A connection that ends with no close frame from us.
pub const CLIENT_CLOSED: &str = "client closed";
pub const CONNECTION_LOST: &str = "connection lost";
