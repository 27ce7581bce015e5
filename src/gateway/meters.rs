//! The gateway's metrics. Handles that a worker uses per message are looked up once.

use std::borrow::Cow;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};

use super::reasons::*;
use crate::protocol::{Close, Error, ErrorCode, Request};

const METHODS: [&str; 11] = [
    "connect",
    "subscribe",
    "unsubscribe",
    "publish",
    "presence",
    "presence_stats",
    "history",
    "send",
    "rpc",
    "refresh",
    "sub_refresh",
];

/// A counter that the workers share, touched once a turn.
pub(super) struct Tally {
    counter: Counter,
    count: u64,
}

impl From<Counter> for Tally {
    fn from(counter: Counter) -> Self {
        Self { counter, count: 0 }
    }
}

impl Tally {
    pub fn increment(&mut self, by: u64) {
        self.count += by;
    }
}

pub(super) struct Meters {
    commands: [Tally; METHODS.len()],
    pub received: Tally,
    pub deliveries: Tally,
    pub writes: Tally,
    pub written_bytes: Tally,
    pub latency: Histogram,
    pub busy_micros: Counter,
    pub buffered_bytes: Gauge,
}

impl Meters {
    pub fn new(worker: usize) -> Self {
        let worker = [("worker", worker.to_string())];
        Self {
            commands: METHODS.map(|method| counter!("ringway_commands_total", "method" => method).into()),
            received: counter!("ringway_fan_outs_total").into(),
            deliveries: counter!("ringway_deliveries_total").into(),
            writes: counter!("ringway_socket_writes_total").into(),
            written_bytes: counter!("ringway_sent_bytes_total").into(),
            latency: histogram!("ringway_delivery_latency_seconds"),
            busy_micros: counter!("ringway_worker_busy_microseconds_total", &worker),
            buffered_bytes: gauge!("ringway_buffered_bytes", &worker),
        }
    }

    /// Adds what the turn has counted to the node's counters.
    pub fn report(&mut self) {
        let stages = [&mut self.received, &mut self.deliveries, &mut self.writes, &mut self.written_bytes];
        for tally in self.commands.iter_mut().chain(stages).filter(|tally| tally.count > 0) {
            tally.counter.increment(std::mem::take(&mut tally.count));
        }
    }

    pub fn command(&mut self, request: &Request) {
        let index = match request {
            Request::Connect(_) => 0,
            Request::Subscribe(_) => 1,
            Request::Unsubscribe(_) => 2,
            Request::Publish(_) => 3,
            Request::Presence(_) => 4,
            Request::PresenceStats(_) => 5,
            Request::History(_) => 6,
            Request::Send(_) => 7,
            Request::Rpc(_) => 8,
            Request::Refresh(_) => 9,
            Request::SubRefresh(_) => 10,
        };
        self.commands[index].increment(1);
    }
}

/// A close's label. Reasons that a backend made up share one, so that the labels stay few.
pub(super) fn reason(close: &Close) -> &'static str {
    match close.reason {
        Cow::Borrowed(reason) => reason,
        Cow::Owned(_) => "force disconnect",
    }
}

pub(super) fn command_failed(error: &Error) {
    counter!("ringway_command_errors_total", "code" => error.code.to_string()).increment(1);
}

pub(super) fn disconnected(reason: &'static str) {
    counter!("ringway_disconnects_total", "reason" => reason).increment(1);
}

pub(super) fn refused(reason: &'static str) {
    tracing::debug!(reason, "refused a connection");
    counter!("ringway_refused_connections_total", "reason" => reason).increment(1);
}

pub(super) fn subscription_ended(code: u32) {
    counter!("ringway_ended_subscriptions_total", "code" => code.to_string()).increment(1);
}

pub(super) fn dropped(reason: &'static str, count: u64) {
    if count > 0 {
        tracing::debug!(reason, count, "dropped messages");
        counter!("ringway_dropped_messages_total", "reason" => reason).increment(count);
    }
}

/// Starts the series that mean trouble at zero. Prometheus sees no increase in a series' first value.
pub(super) fn register_faults() {
    let closes = [
        Close::SLOW,
        Close::NO_PONG,
        Close::CONNECTION_LIMIT,
        Close::MESSAGE_TOO_BIG,
        Close::INSUFFICIENT_STATE,
        COMMAND_RATE,
        NODE_BUFFERS,
        MISSED_RING_CHANGE,
        SUBSCRIPTION_FAILED,
    ];
    for close in &closes {
        counter!("ringway_disconnects_total", "reason" => reason(close)).increment(0);
    }
    for reason in [INBOX_FULL, NOT_JSON, UNKNOWN_FORMAT, reason(&Close::SLOW), reason(&NODE_BUFFERS)] {
        counter!("ringway_dropped_messages_total", "reason" => reason).increment(0);
    }
    for reason in [ACCEPT_FAILED, HANDSHAKE_TIMEOUT, HTTP_LIMIT, NODE_FULL, reason(&NOT_READY)] {
        counter!("ringway_refused_connections_total", "reason" => reason).increment(0);
    }
    for code in [ErrorCode::Internal, ErrorCode::TooManyRequests] {
        counter!("ringway_command_errors_total", "code" => (code as u32).to_string()).increment(0);
    }
}

pub(super) fn describe() {
    describe_gauge!("ringway_connections", "Open WebSocket connections");
    describe_gauge!("ringway_connections_limit", "How many WebSocket connections the node takes");
    describe_gauge!("ringway_users", "Distinct users who are connected");
    describe_gauge!("ringway_subscriptions", "Subscriptions, counting each feed that a view follows");
    describe_gauge!("ringway_buffered_bytes", "Unsent output and unfinished input, by worker");
    describe_gauge!("ringway_draining", "1 while the node sends its clients elsewhere");
    describe_counter!("ringway_commands_total", "Commands from clients, by method");
    describe_counter!("ringway_command_errors_total", "Error replies to clients, by protocol code");
    describe_counter!("ringway_fan_outs_total", "Messages that reached a worker for its subscribers");
    describe_counter!("ringway_deliveries_total", "Messages queued for a subscriber");
    describe_counter!("ringway_socket_writes_total", "Writes to clients; each carries all that was pending");
    describe_counter!("ringway_sent_bytes_total", "Bytes written to clients");
    describe_counter!("ringway_worker_busy_microseconds_total", "Time spent working, by worker");
    describe_counter!("ringway_disconnects_total", "Connections that ended, by reason");
    describe_counter!("ringway_refused_connections_total", "Sockets that did not become clients, by reason");
    describe_counter!("ringway_ended_subscriptions_total", "Subscriptions that the node ended, by code");
    describe_counter!("ringway_dropped_messages_total", "Messages that did not reach a client, by reason");
    describe_histogram!(
        "ringway_delivery_latency_seconds",
        "From a publish on any node to the subscriber's socket, sampled; includes clock differences"
    );
}
