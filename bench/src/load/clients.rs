//! A client's life: dial, log in, publish, take replies, and reconnect elsewhere when it ends.

use std::{collections::VecDeque, ops::Range};

use mio::Token;
use rand::RngExt;

use super::{
    engine::{Engine, Timer},
    ledger::{Micros, Outcome},
    socket::{Input, Socket, Unread},
};
use crate::dialect::{Dialect, Heard, Stamp};

const CONNECT_TIMEOUT: Micros = 10_000_000;
pub const RETRY_DELAY: Range<Micros> = 20_000..200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Away,
    Connecting,
    Connected,
    /// Connected, but reading nothing.
    Stalled,
}

pub enum Command {
    Greeting,
    Publish(Stamp),
    Subscribe(Range<usize>),
    Unsubscribe(usize),
}

pub struct Client {
    pub node: usize,
    /// Counts this user's connections.
    pub connection: u32,
    phase: Phase,
    socket: Option<Socket>,
    is_dirty: bool,
    last_id: u32,
    unanswered: VecDeque<(u32, Command)>,
}

impl Client {
    pub fn new(node: usize) -> Self {
        Self {
            node,
            connection: 0,
            phase: Phase::Away,
            socket: None,
            is_dirty: false,
            last_id: 0,
            unanswered: VecDeque::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.phase == Phase::Connected
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// Returns the ID to send the command with.
    pub fn expect_answer(&mut self, command: Command) -> u32 {
        self.last_id += 1;
        self.unanswered.push_back((self.last_id, command));
        self.last_id
    }

    fn take_answered(&mut self, id: u32) -> Option<Command> {
        let index = self.unanswered.iter().position(|(sent, _)| id == 0 || *sent == id)?;
        self.unanswered.remove(index).map(|(_, command)| command)
    }
}

impl Engine {
    pub fn dial(&mut self, user: usize) {
        let client = &mut self.clients[user];
        if client.phase != Phase::Away {
            return;
        }
        client.phase = Phase::Connecting;
        self.connecting += 1;
        match Socket::dial(&self.endpoints[client.node], self.poll.registry(), Token(user)) {
            Ok(socket) => {
                client.socket = Some(socket);
                self.set_timer(user, CONNECT_TIMEOUT, Timer::GiveUpConnecting);
            }
            Err(error) => self.fail(user, &error.to_string()),
        }
    }

    pub fn give_up_connecting(&mut self, user: usize) {
        if self.clients[user].phase == Phase::Connecting {
            self.fail(user, "timed out");
        }
    }

    /// Queues the message in `self.message`.
    pub fn send(&mut self, user: usize) {
        let client = &mut self.clients[user];
        if let Some(socket) = &mut client.socket {
            socket.queue(self.plan.dialect.is_binary(), &self.message);
            if !std::mem::replace(&mut client.is_dirty, true) {
                self.dirty.push(user);
            }
        }
        self.message.clear();
    }

    pub fn flush(&mut self, user: usize) {
        let client = &mut self.clients[user];
        client.is_dirty = false;
        if let Some(Err(error)) = client.socket.as_mut().map(Socket::flush) {
            // The server's close frame, if it sent one, says more than a broken pipe.
            let connection = client.connection;
            self.read(user, true);
            if self.clients[user].connection == connection {
                self.fail(user, &error.to_string());
            }
        }
    }

    pub fn publish(&mut self, stream: usize, due: Micros) {
        let (channel, user) = self.plan.stream(stream);
        let client = &mut self.clients[user];
        if client.phase == Phase::Stalled {
            return;
        }
        if !client.is_connected() || client.socket.as_ref().is_some_and(Socket::is_full) {
            self.ledger.counts.unsent += 1;
            return;
        }
        let stamp = self.ledger.publish(stream, due, client.connection as u8, client.node as u8);
        let dialect: &dyn Dialect = &*self.plan.dialect;
        let id = if dialect.confirms_publishes() {
            client.expect_answer(Command::Publish(stamp))
        } else {
            self.ledger.answer(stamp, Outcome::Confirmed);
            0
        };
        dialect.publish(id, &self.ledger.channel_names[channel], stamp, self.plan.payload, &mut self.message);
        self.send(user);
    }

    pub fn on_ready(&mut self, user: usize, is_closing: bool) {
        if self.clients[user].phase != Phase::Stalled {
            self.read(user, is_closing);
            self.flush(user);
        }
    }

    fn read(&mut self, user: usize, is_closing: bool) {
        let connection = self.clients[user].connection;
        while let Some(socket) = &mut self.clients[user].socket {
            let (mut heard, mut opened) = (std::mem::take(&mut self.heard), false);
            let result = socket.read(&mut self.input, |input| match input {
                Input::Opened => opened = true,
                Input::Message(message) => self.plan.dialect.read(message, &mut heard),
            });
            if opened {
                self.greet(user);
            }
            let now = self.now();
            for item in heard.drain(..) {
                match item {
                    _ if self.clients[user].connection != connection => {}
                    Heard::Delivery { stamp, offset } => self.ledger.deliver(user, stamp, offset, now),
                    other => self.on_heard(user, other),
                }
            }
            self.heard = heard;
            match result {
                _ if self.clients[user].connection != connection => return,
                Ok(Unread::Data) => {}
                Ok(Unread::AtMostTheEnd) if is_closing => {}
                Ok(_) => return,
                Err(error) => return self.fail(user, &error.to_string()),
            }
        }
    }

    fn greet(&mut self, user: usize) {
        match self.plan.dialect.greet(user, &mut self.message) {
            0 => self.on_logged_in(user),
            commands => {
                for _ in 0..commands {
                    self.clients[user].expect_answer(Command::Greeting);
                }
                self.send(user);
            }
        }
    }

    fn on_logged_in(&mut self, user: usize) {
        self.clients[user].phase = Phase::Connected;
        self.connecting -= 1;
        self.connected += 1;
        self.subscribe(user, self.ledger.subscriptions_of(user));
    }

    fn on_heard(&mut self, user: usize, heard: Heard) {
        match heard {
            Heard::Delivery { .. } => unreachable!("deliveries go straight to the ledger"),
            Heard::Unnumbered => self.ledger.counts.unnumbered += 1,
            Heard::Unreadable => self.note_error("unreadable message".into()),
            Heard::Ping(pong) => {
                self.message.extend(pong);
                self.send(user);
            }
            Heard::Unsubscribed { channel, resubscribe } => self.on_unsubscribed(user, &channel, resubscribe),
            Heard::Done { id } => match self.clients[user].take_answered(id) {
                Some(Command::Publish(stamp)) => self.ledger.answer(stamp, Outcome::Confirmed),
                Some(Command::Unsubscribe(subscription)) => self.on_left(user, subscription),
                Some(Command::Greeting) if self.clients[user].is_answered() => self.on_logged_in(user),
                _ => {}
            },
            Heard::Subscribed { id, position, recovered } => {
                if let Some(Command::Subscribe(range)) = self.clients[user].take_answered(id) {
                    self.on_subscribed(user, range, position.map(|position| *position), recovered);
                }
            }
            Heard::Failed { id, error, temporary } => match self.clients[user].take_answered(id) {
                Some(Command::Publish(stamp)) => {
                    self.ledger.answer(stamp, Outcome::Refused);
                    self.note_error(format!("publish: {error}"));
                }
                Some(Command::Subscribe(range)) => {
                    self.note_error(format!("subscribe: {error}"));
                    self.on_refused(user, range, temporary);
                }
                Some(Command::Greeting | Command::Unsubscribe(_)) => self.fail(user, &error),
                None => {}
            },
        }
    }

    /// The connection ended against our will: try the next node.
    fn fail(&mut self, user: usize, cause: &str) {
        let client = &self.clients[user];
        let stage = if client.phase == Phase::Connecting { "connect" } else { "disconnect" };
        let next_node = (client.node + 1) % self.endpoints.len();
        self.note_error(format!("{stage}: {cause}"));
        let delay = self.rng.random_range(RETRY_DELAY);
        self.reconnect(user, next_node, delay);
    }

    pub fn reconnect(&mut self, user: usize, node: usize, after: Micros) {
        self.abandon_commands(user);
        let client = &mut self.clients[user];
        match std::mem::replace(&mut client.phase, Phase::Away) {
            Phase::Away => {}
            Phase::Connecting => self.connecting -= 1,
            Phase::Connected | Phase::Stalled => {
                self.connected -= 1;
                self.ledger.counts.reconnects += 1;
            }
        }
        (client.socket, client.node, client.last_id) = (None, node, 0);
        self.suspend(self.ledger.subscriptions_of(user));
        self.set_timer(user, after, Timer::Dial);
    }

    /// Stops reading for good. The user is owed nothing until it is reconnected.
    pub fn stall(&mut self, user: usize) {
        if self.clients[user].is_connected() {
            self.abandon_commands(user);
            self.clients[user].phase = Phase::Stalled;
            self.give_up(self.ledger.subscriptions_of(user));
        }
    }

    /// Also cancels the connection's timers.
    fn abandon_commands(&mut self, user: usize) {
        self.abandon_publishes(user);
        self.clients[user].unanswered.clear();
        self.clients[user].connection += 1;
    }

    pub fn abandon_publishes(&mut self, user: usize) {
        self.clients[user].unanswered.retain(|(_, command)| {
            let Command::Publish(stamp) = command else { return true };
            self.ledger.answer(*stamp, Outcome::Unanswered);
            false
        });
    }
}
