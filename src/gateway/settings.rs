//! The gateway's settings: limits, timing, browser origins and TLS.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::origins::Origins;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub allowed_origins: Origins,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// Sets of connections that run in parallel. The default is one for each of the runtime's threads.
    pub workers: Option<usize>,

    /// SDKs send `connect` and every `subscribe` in one message, so this must fit thousands of tokens.
    pub max_message_bytes: usize,
    pub max_payload_bytes: usize,
    pub max_subscriptions: usize,
    pub max_commands_per_second: u32,
    pub max_command_burst: u32,
    pub max_connections: usize,
    pub max_connections_per_user: usize,
    /// Sockets that are in the handshake or make plain HTTP requests.
    pub max_http_connections: usize,
    /// Output that waits for one client whose socket is full.
    pub max_pending_bytes: usize,
    /// Unsent output and unfinished input, over all clients.
    pub max_buffered_bytes: usize,
    /// Messages from the shards that wait for one worker.
    pub max_inbox_bytes: usize,

    #[serde(with = "humantime_serde")]
    pub handshake_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub ping_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub pong_timeout: Duration,
    /// SDKs start to refresh a token only when it expires.
    #[serde(with = "humantime_serde")]
    pub expiry_grace: Duration,
    /// The longest that a drain spreads its closes over.
    #[serde(with = "humantime_serde")]
    pub drain_period: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allowed_origins: Origins::default(),
            tls_cert_file: None,
            tls_key_file: None,
            workers: None,
            max_message_bytes: 2 * MIB,
            max_payload_bytes: 64 * KIB,
            max_subscriptions: 10_000,
            max_commands_per_second: 10_000,
            max_command_burst: 30_000,
            max_connections: 250_000,
            max_connections_per_user: 128,
            max_http_connections: 10_000,
            max_pending_bytes: 4 * MIB,
            max_buffered_bytes: 256 * MIB,
            max_inbox_bytes: 32 * MIB,
            handshake_timeout: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(10),
            ping_interval: Duration::from_secs(25),
            pong_timeout: Duration::from_secs(8),
            expiry_grace: Duration::from_secs(25),
            drain_period: Duration::from_secs(15),
        }
    }
}

impl Settings {
    /// Checks the values, and that the TLS files can be used.
    pub fn check(&self) -> anyhow::Result<()> {
        self.check_values()?;
        super::listener::tls_acceptor(self).map(drop)
    }

    pub(super) fn check_values(&self) -> anyhow::Result<()> {
        let counts = [
            ("workers", self.workers.unwrap_or(1)),
            ("max_message_bytes", self.max_message_bytes),
            ("max_payload_bytes", self.max_payload_bytes),
            ("max_subscriptions", self.max_subscriptions),
            ("max_commands_per_second", self.max_commands_per_second as usize),
            ("max_command_burst", self.max_command_burst as usize),
            ("max_connections", self.max_connections),
            ("max_connections_per_user", self.max_connections_per_user),
            ("max_http_connections", self.max_http_connections),
            ("max_pending_bytes", self.max_pending_bytes),
            ("max_buffered_bytes", self.max_buffered_bytes),
            ("max_inbox_bytes", self.max_inbox_bytes),
        ];
        for (name, count) in counts {
            anyhow::ensure!(count > 0, "{name} must be at least 1");
        }
        let times = [
            ("handshake_timeout", self.handshake_timeout),
            ("connect_timeout", self.connect_timeout),
            ("ping_interval", self.ping_interval),
            ("pong_timeout", self.pong_timeout),
        ];
        for (name, time) in times {
            anyhow::ensure!(time >= Duration::from_secs(1), "{name} must be at least 1s");
        }
        anyhow::ensure!(
            self.max_payload_bytes <= 512 * KIB,
            "max_payload_bytes must be at most 524288: some SDKs close on a message over 1 MiB"
        );
        Ok(())
    }
}
