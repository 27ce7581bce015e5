//! From a socket's bytes to commands, in order.
//!
//! A command waits, with all that follows it, while the connection is stalled or its channel's subscription is
//! pending. Waiting commands stay as bytes, and the socket is not read meanwhile, so TCP pushes back on the client.

use std::borrow::Cow;

use bytes::{Buf, Bytes};

use super::connection::{Connection, Phase};
use super::load::Seat;
use super::socket::{Socket, Transport};
use super::websocket::Incoming;
use super::worker::Worker;
use super::{ConnectionId, meters, reasons};
use crate::protocol::{Close, Command, Encoding, Request};

/// With these, a flooding client holds up the others for about a millisecond at a time.
const COMMANDS_PER_TURN: usize = 256;
const READS_PER_TURN: usize = 2;

impl Worker {
    /// Takes on a connection, with the bytes that came behind its handshake.
    pub fn adopt(&mut self, transport: Transport, encoding: Encoding, seat: Seat, mut early: Vec<u8>) {
        let hub = &mut self.hub;
        let id = ConnectionId { slot: hub.connections.vacant_key() as u32, serial: hub.next_serial() };
        let Ok(socket) = Socket::new(transport, &self.poller, &hub.inbox, id) else {
            return meters::refused(reasons::ACCEPT_FAILED);
        };
        hub.connections.insert(Connection::new(socket, id.serial, seat, hub.now, &hub.shared.settings));
        hub.output.open(id, encoding);
        hub.requeue(id);
        self.take_frames(id, &mut early, &mut { COMMANDS_PER_TURN });
    }

    /// Queues the connections whose sockets have become ready.
    pub fn hear_sockets(&mut self) {
        for (slot, event) in self.poller.take_events() {
            if let Some(connection) = self.hub.connections.get_mut(slot) {
                connection.socket.hear(event);
                self.hub.requeue(self.hub.id(slot as u32));
            }
        }
    }

    /// Gives a connection its turn at whatever its socket is ready for. Returns how many commands it ran.
    pub fn attend(&mut self, id: ConnectionId, buffer: &mut [u8]) -> usize {
        let Some(connection) = self.hub.with_socket(id) else { return 0 };
        connection.is_queued = false;
        if connection.socket.is_blocked() {
            match connection.socket.resume() {
                Err(_) => self.hub.remove(id),
                Ok(()) if connection.socket.is_blocked() => {}
                Ok(()) if connection.phase == Phase::Closing => connection.socket.shut_down(),
                Ok(()) => self.hub.flush(id.slot),
            }
        }
        let mut budget = COMMANDS_PER_TURN;
        self.take_held(id, &mut budget);
        self.read(id, buffer, &mut budget);
        self.hub.recount(id.slot);
        COMMANDS_PER_TURN - budget
    }

    fn read(&mut self, id: ConnectionId, buffer: &mut [u8], budget: &mut usize) {
        for _ in 0..READS_PER_TURN {
            let Some(connection) = self.hub.with_socket(id).filter(|found| !found.holds_commands()) else {
                return;
            };
            match connection.socket.read(buffer) {
                Ok(0) => return,
                Ok(length) => self.take_frames(id, &mut buffer[..length], budget),
                Err(_) => return self.hub.remove(id),
            }
        }
        self.hub.requeue(id);
    }

    fn take_frames(&mut self, id: ConnectionId, mut input: &mut [u8], budget: &mut usize) {
        let limit = self.hub.shared.settings.max_message_bytes;
        while let Some(connection) = self.hub.connection_mut(id) {
            match connection.decoder.next(&mut input, limit) {
                Ok(None) => return,
                Ok(Some(Incoming::Message(_, message))) => self.take_message(id, message, budget),
                Ok(Some(Incoming::Ping(payload))) if self.spend(id) => self.hub.pong(id, &payload),
                Ok(Some(Incoming::Ping(_) | Incoming::Pong)) => {}
                Ok(Some(Incoming::Close(code))) => {
                    self.hub.close_as(id, &Close::new(code.unwrap_or(1000), ""), reasons::CLIENT_CLOSED);
                }
                Err(violation) => self.hub.close(id, &Close::new(violation.code(), violation.reason())),
            }
        }
    }

    fn take_message(&mut self, id: ConnectionId, message: Cow<[u8]>, budget: &mut usize) {
        let must_queue = self.hub.connections[id.index()].holds_commands();
        let Some(left) =
            (if must_queue { Some(message.len()) } else { self.run_message(id, &message, budget) })
        else {
            return;
        };
        let mut message = Bytes::from(message.into_owned());
        message.advance(message.len() - left);
        let extras = self.hub.connections[id.index()].extras();
        extras.held_bytes += left;
        extras.held.push_back(message);
    }

    fn take_held(&mut self, id: ConnectionId, budget: &mut usize) {
        while let Some(message) =
            self.hub.connection(id).and_then(|found| found.extras.as_ref()?.held.front()).cloned()
        {
            let left = self.run_message(id, &message, budget);
            let Some(connection) = self.hub.connection_mut(id) else { return };
            let (extras, done) = (connection.extras(), message.len() - left.unwrap_or(0));
            extras.held_bytes -= done;
            if left.is_some() {
                return extras.held[0].advance(done);
            }
            extras.held.pop_front();
            connection.tidy();
        }
    }

    /// Runs a message's commands. If some have to wait, returns how many bytes at its end they take.
    fn run_message(&mut self, id: ConnectionId, message: &[u8], budget: &mut usize) -> Option<usize> {
        let mut commands = self.hub.output.encoding(id.slot).commands(message);
        let mut left = message.len();
        loop {
            if self.hub.connection(id)?.is_stalled() {
                return Some(left);
            }
            if *budget == 0 {
                self.hub.requeue(id);
                return Some(left);
            }
            match commands.next()? {
                Ok(command) if self.must_wait(id, &command) => return Some(left),
                Ok(command) if self.spend(id) => self.run_command(id, command),
                Ok(_) => {}
                Err(_) => self.hub.close(id, &Close::BAD_REQUEST),
            }
            self.settle();
            *budget -= 1;
            left = commands.rest().len();
            if left == 0 {
                return None;
            }
        }
    }

    fn must_wait(&self, id: ConnectionId, command: &Command) -> bool {
        let channel = match &command.request {
            _ if !self.hub.connections[id.index()].is_joining_any() => return false,
            Some(Request::Subscribe(request)) => &request.channel,
            Some(Request::Publish(request)) => &request.channel,
            Some(Request::History(request)) => &request.channel,
            Some(Request::SubRefresh(request)) => &request.channel,
            Some(
                Request::Unsubscribe(request) | Request::Presence(request) | Request::PresenceStats(request),
            ) => &request.channel,
            _ => return false,
        };
        self.hub.topics.find(None, channel).is_some_and(|topic| self.hub.ticket(id, topic).is_some())
    }

    /// Counts a command against the rate limit, and closes the connection if it is over.
    fn spend(&mut self, id: ConnectionId) -> bool {
        let hub = &mut self.hub;
        let allowed = hub.connections[id.index()].allowance.spend(hub.now, &hub.shared.settings);
        if !allowed {
            hub.close(id, &reasons::COMMAND_RATE);
        }
        allowed
    }
}
