//! What traffic to generate.

use std::{path::PathBuf, sync::Arc, time::Duration};

use crate::{
    Graph,
    dialect::{Centrifugo, Dialect},
};

/// Start from [`Plan::new`] and override fields with `..`.
#[derive(Clone)]
pub struct Plan {
    /// User `n` logs in as `"n"`.
    pub graph: Graph,
    /// WebSocket URLs. User `n` starts on node `n % nodes.len()`, and tries the next after a disconnect.
    pub nodes: Vec<String>,
    pub dialect: Arc<dyn Dialect>,
    /// Channel `n` is named `<namespace>:n`. If the server keeps history there, offsets are checked
    /// and clients recover when they resubscribe.
    pub namespace: String,
    /// Refuse to start unless the server does keep history, so that a run cannot pass without it.
    pub needs_history: bool,
    /// Deliveries a second that [`Load::start`](super::Load::start) begins with.
    pub rate: f64,
    /// Channel `n` is published to by this many users, from user `n` upwards.
    pub publishers: usize,
    /// Messages that a publisher sends back to back. Bursts are what a handover could reorder.
    pub burst: u32,
    /// Bytes of JSON in a message, at least 20.
    pub payload: usize,
    pub seed: u64,
    /// How many clients may be connecting at once.
    pub connect_window: usize,
    /// How long to wait for clients to connect, and for owed messages once nothing more arrives.
    pub patience: Duration,
    /// Poll rather than sleep between sends. Sleeping adds up to 1 ms to latency; polling takes a core.
    pub spin: bool,
    /// The certificate authority for `wss://` nodes.
    pub ca_file: Option<PathBuf>,
}

impl Plan {
    /// 2,000 deliveries a second of 100-byte JSON on `feed:` channels.
    pub fn new(graph: Graph, nodes: Vec<String>, token_secret: &str) -> Self {
        Self {
            graph,
            nodes,
            dialect: Arc::new(Centrifugo::json(token_secret)),
            namespace: "feed".into(),
            needs_history: false,
            rate: 2_000.0,
            publishers: 1,
            burst: 1,
            payload: 100,
            seed: 1,
            connect_window: 256,
            patience: Duration::from_secs(20),
            spin: false,
            ca_file: None,
        }
    }

    /// The same traffic in a namespace that must keep history.
    pub fn with_history(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), needs_history: true, ..self }
    }

    pub fn channel_name(&self, channel: usize) -> String {
        format!("{}:{channel}", self.namespace)
    }

    /// A stream is one publisher's messages on one channel: the unit that order is promised for.
    pub(super) fn streams(&self) -> usize {
        self.graph.channels() * self.publishers
    }

    /// The stream's channel and its publishing user.
    pub(super) fn stream(&self, stream: usize) -> (usize, usize) {
        let channel = stream / self.publishers;
        (channel, (channel + stream % self.publishers) % self.graph.users())
    }
}
