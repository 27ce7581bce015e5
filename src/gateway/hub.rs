//! One worker's connections and topics, and the writing to and closing of those connections.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use slab::Slab;
use tokio::sync::mpsc;

use super::clock::{self, Tick};
use super::connection::{Connection, LINGER, Phase};
use super::inbox::Inbox;
use super::meters::{self, Meters};
use super::output::Output;
use super::topics::Topics;
use super::upkeep::PROBES_PER_TICK;
use super::websocket::{self, Opcode};
use super::{Client, ConnectionId, Feature, Remote, Shared, Subscriber, TopicId, reasons};
use crate::protocol::{Body, Close, Error, ErrorCode, PayloadError, Reply};

/// A worker's connections and topics, as features reach them.
pub struct Hub {
    pub(super) shared: Arc<Shared>,
    pub(super) index: usize,
    pub(super) inbox: Arc<Inbox>,
    pub(super) now: Tick,
    pub(super) connections: Slab<Connection>,
    /// Connections by their user's key.
    pub(super) users: BTreeSet<(u64, u32)>,
    /// Connections that may have something to read, or room to write.
    pub(super) ready: VecDeque<ConnectionId>,
    pub(super) topics: Topics,
    /// Dropped when the feed is confirmed, which is what [`Hub::confirmed`] waits for.
    pub(super) awaited: foldhash::HashMap<u32, Vec<mpsc::Sender<()>>>,
    pub(super) subscriptions: usize,
    pub(super) output: Output,
    /// The sum of the connections' own bytes.
    pub(super) own_bytes: usize,
    pub(super) notices: VecDeque<Notice>,
    /// Latency samples that may still be taken in this tick.
    pub(super) probes: u32,
    pub(super) meters: Meters,
    serial: u32,
}

/// What features are told once the step that caused it is over.
pub(super) enum Notice {
    Joined(Subscriber),
    Left(Subscriber),
    Released {
        owner: usize,
        connection: ConnectionId,
        topic: TopicId,
    },
    /// A topic may have nobody left. It closes only now, so that its slot is not used again too early.
    Vacated(TopicId),
    Disconnected(Arc<Client>),
}

impl Hub {
    /// `None` once the connection has begun to close.
    pub fn client(&self, connection: ConnectionId) -> Option<&Arc<Client>> {
        self.connection(connection)?.client.as_ref()
    }

    /// A user's connections on this worker.
    pub fn connections_of(&self, user: &str) -> Vec<ConnectionId> {
        let key = self.shared.census.user_key(user);
        let slots = self.users.range((key, 0)..=(key, u32::MAX)).map(|&(_, slot)| slot);
        let clients = slots.filter_map(|slot| self.connections[slot as usize].client.as_ref());
        clients.filter(|client| client.user == user).map(|client| client.connection).collect()
    }

    pub fn remote(&self) -> Remote {
        Remote(self.inbox.clone())
    }

    /// Runs `future` as a task, and then `then` back on this worker.
    pub fn spawn<F: Feature, T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut F, &mut Hub, T) + Send + 'static,
    ) {
        let remote = self.remote();
        tokio::spawn(async move {
            let output = future.await;
            remote.run(|feature, hub| then(feature, hub, output));
        });
    }

    /// Closes a connection, after as much of its pending output as the socket takes at once.
    pub fn close(&mut self, connection: ConnectionId, close: &Close) {
        self.close_as(connection, close, meters::reason(close));
    }

    pub(super) fn new(shared: Arc<Shared>, index: usize) -> Self {
        Self {
            index,
            inbox: shared.inboxes[index].clone(),
            now: Tick(0),
            connections: Slab::new(),
            users: BTreeSet::new(),
            ready: VecDeque::new(),
            topics: Topics::default(),
            awaited: Default::default(),
            subscriptions: 0,
            output: Output::new(shared.settings.max_pending_bytes),
            own_bytes: 0,
            notices: VecDeque::new(),
            probes: PROBES_PER_TICK,
            meters: Meters::new(index),
            serial: 0,
            shared,
        }
    }

    pub(super) fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    pub(super) fn id(&self, slot: u32) -> ConnectionId {
        ConnectionId { slot, serial: self.connections[slot as usize].serial }
    }

    /// The connection, unless it has begun to close.
    pub(super) fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections
            .get(id.index())
            .filter(|found| found.serial == id.serial && found.phase != Phase::Closing)
    }

    pub(super) fn connection_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.with_socket(id).filter(|found| found.phase != Phase::Closing)
    }

    /// The connection, for as long as its socket is open.
    pub(super) fn with_socket(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(id.index()).filter(|found| found.serial == id.serial)
    }

    /// Gives the connection another turn at reading.
    pub(super) fn requeue(&mut self, id: ConnectionId) {
        if let Some(connection) = self.with_socket(id)
            && !std::mem::replace(&mut connection.is_queued, true)
        {
            self.ready.push_back(id);
        }
    }

    /// To be called when something has ended that the connection's commands may be waiting for.
    pub(super) fn unstall(&mut self, id: ConnectionId) {
        if self.connection(id).is_some_and(Connection::holds_commands) {
            self.requeue(id);
        }
    }

    pub(super) fn encode(&self, id: ConnectionId, reply: &Reply) -> Result<Vec<u8>, PayloadError> {
        let mut bytes = Vec::new();
        self.output.encoding(id.slot).encode(reply, &mut bytes).map(|()| bytes)
    }

    /// Queues a reply or a push. It fails only if a JSON client cannot take a payload in it.
    pub(super) fn try_send(&mut self, id: ConnectionId, reply: &Reply) -> Result<(), Error> {
        if self.connection(id).is_some() {
            let bytes = self.encode(id, reply).map_err(|error| ErrorCode::NotAvailable.because(error))?;
            self.output.send(id.slot, bytes);
        }
        Ok(())
    }

    pub(super) fn reply(&mut self, id: ConnectionId, command: u32, outcome: Result<Body, Error>) {
        if let Err(error) = outcome.and_then(|body| self.try_send(id, &Reply::new(command, body))) {
            meters::command_failed(&error);
            self.try_send(id, &Reply::error(command, error)).expect("an error has no payload");
        }
    }

    /// Writes all that is pending, in one call unless it is very much.
    pub(super) fn flush(&mut self, slot: u32) {
        if self.write_pending(slot).is_err() {
            return self.remove(self.id(slot));
        }
        let socket = &self.connections[slot as usize].socket;
        self.output.flushed(slot, socket.is_blocked());
        if socket.is_blocked() {
            if socket.unsent() + self.output.pending_bytes(slot) > self.shared.settings.max_pending_bytes {
                self.close(self.id(slot), &Close::SLOW);
            }
            self.recount(slot);
        }
    }

    fn write_pending(&mut self, slot: u32) -> io::Result<()> {
        let Self { connections, output, meters: Meters { latency, writes, written_bytes, .. }, .. } = self;
        let socket = &mut connections[slot as usize].socket;
        let sample = |published_at| {
            let micros = clock::stamp().wrapping_sub(published_at).cast_signed();
            latency.record(f64::from(micros.max(0)) / 1e6);
        };
        while !socket.is_blocked()
            && let Some(frame) = output.take_frame(slot, sample)
        {
            writes.increment(1);
            written_bytes.increment(frame.len() as u64);
            socket.write(frame)?;
        }
        Ok(())
    }

    pub(super) fn pong(&mut self, id: ConnectionId, payload: &[u8]) {
        let mut frame = Vec::new();
        websocket::write_frame(&mut frame, Opcode::Pong, payload);
        match self.connections[id.index()].socket.write(&frame) {
            Ok(()) => self.flush(id.slot),
            Err(_) => self.remove(id),
        }
    }

    /// Brings the count of buffered bytes up to date with one connection.
    pub(super) fn recount(&mut self, slot: u32) {
        if let Some(connection) = self.connections.get_mut(slot as usize) {
            self.own_bytes -= connection.counted_bytes;
            connection.counted_bytes = connection.own_bytes();
            self.own_bytes += connection.counted_bytes;
        }
    }

    pub(super) fn close_as(&mut self, id: ConnectionId, close: &Close, reason: &'static str) {
        if self.connection(id).is_none() {
            return;
        }
        let mut frame = Vec::new();
        websocket::write_close(&mut frame, close.code, &close.reason);
        let written =
            self.write_pending(id.slot).and_then(|()| self.connections[id.index()].socket.write(&frame));
        self.end_session(id, reason);
        let socket = &mut self.connections[id.index()].socket;
        match written {
            Err(_) => return self.remove(id),
            Ok(()) if socket.is_blocked() => {}
            Ok(()) => socket.shut_down(),
        }
        self.recount(id.slot);
        self.requeue(id);
    }

    /// Drops a connection's socket.
    pub(super) fn remove(&mut self, id: ConnectionId) {
        if self.connection(id).is_some() {
            self.end_session(id, reasons::CONNECTION_LOST);
        }
        if self.with_socket(id).is_some() {
            self.own_bytes -= self.connections.remove(id.index()).counted_bytes;
        }
    }

    /// Lets go of everything but the socket.
    fn end_session(&mut self, id: ConnectionId, reason: &'static str) {
        self.release_all(id);
        meters::dropped(reason, self.output.discard(id.slot) as u64);
        meters::disconnected(reason);

        let connection = &mut self.connections[id.index()];
        connection.phase = Phase::Closing;
        connection.deadline = self.now + LINGER;
        connection.decoder = Default::default();
        connection.extras = None;
        let Some(client) = connection.client.take() else {
            return tracing::debug!(reason, "closed a connection before connect");
        };
        tracing::debug!(reason, client = client.id(), user = client.user, "disconnected");
        let key = self.shared.census.user_key(&client.user);
        if self.users.remove(&(key, id.slot)) {
            self.shared.census.remove_user(key);
        }
        self.notices.push_back(Notice::Disconnected(client));
    }
}
