//! The gateway's own words for why it closed a connection, refused one or dropped a message.

use crate::protocol::Close;

// Closes whose reason says more than the protocol's usual words for the code.
pub const COMMAND_RATE: Close = Close::new(3013, "command rate limit");
pub const NODE_BUFFERS: Close = Close::new(3008, "node buffer limit");
pub const NOT_READY: Close = Close::new(3011, "node not ready");
pub const CONNECT_FAILED: Close = Close::new(3011, "connect failed");
pub const MISSED_RING_CHANGE: Close = Close::new(3011, "node missed a ring change");
pub const SUBSCRIPTION_FAILED: Close = Close::new(3004, "server-side subscription failed");

// Connections that the client ended.
pub const CLIENT_CLOSED: &str = "client closed";
pub const CONNECTION_LOST: &str = "connection lost";

// Sockets that did not become clients.
pub const ACCEPT_FAILED: &str = "accept failed";
pub const HTTP_LIMIT: &str = "HTTP connection limit";
pub const HANDSHAKE_TIMEOUT: &str = "handshake timeout";
pub const NODE_FULL: &str = "node connection limit";

// Messages that went to nobody.
pub const INBOX_FULL: &str = "worker inbox limit";
pub const NOT_JSON: &str = "not JSON";
pub const UNKNOWN_FORMAT: &str = "unknown format";
