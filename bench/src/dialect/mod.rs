//! What clients say to each kind of server. Scheduling, sockets and accounting are the same for all.

mod centrifugo;
mod peers;
mod stamp;

pub use centrifugo::{Call, Centrifugo, Workload};
pub use peers::{Bun, SocketIo};
pub use stamp::Stamp;

/// A place in a channel's history.
#[derive(Clone, Debug)]
pub struct Position {
    pub epoch: String,
    pub offset: u64,
}

/// What a server said. An `id` of 0 stands for the oldest unanswered command.
pub enum Heard {
    Delivery {
        stamp: Stamp,
        offset: u64,
    },
    /// A publication without a stamp.
    Unnumbered,
    Done {
        id: u32,
    },
    /// If `recovered`, the missed messages follow as deliveries.
    Subscribed {
        id: u32,
        position: Option<Box<Position>>,
        recovered: bool,
    },
    Failed {
        id: u32,
        error: Box<str>,
        temporary: bool,
    },
    Unsubscribed {
        channel: Box<str>,
        resubscribe: bool,
    },
    /// To be answered with this message.
    Ping(&'static [u8]),
    Unreadable,
}

/// Each writing method appends one WebSocket message to `out`.
pub trait Dialect: Send + Sync {
    fn subprotocol(&self) -> Option<&str> {
        None
    }

    fn is_binary(&self) -> bool {
        false
    }

    /// If not, every publish counts as confirmed.
    fn confirms_publishes(&self) -> bool {
        false
    }

    /// Whether one command subscribes a client to all its channels. Such a client cannot churn.
    fn subscribes_at_once(&self) -> bool {
        true
    }

    /// Logs in, and returns how many commands that took. Their IDs count from 1.
    fn greet(&self, user: usize, out: &mut Vec<u8>) -> u32;

    fn subscribe(&self, id: u32, channels: &[&str], since: Option<Position>, out: &mut Vec<u8>);

    fn unsubscribe(&self, _id: u32, _channel: &str, _out: &mut Vec<u8>) {}

    fn publish(&self, id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>);

    /// Runs for every message received, so a delivery must cost no parse and no allocation.
    fn read(&self, message: &[u8], heard: &mut Vec<Heard>);
}

impl Heard {
    fn publication(stamp: Option<Stamp>, offset: u64) -> Self {
        stamp.map_or(Self::Unnumbered, |stamp| Self::Delivery { stamp, offset })
    }

    fn subscribed(id: u32) -> Self {
        Self::Subscribed { id, position: None, recovered: false }
    }
}
