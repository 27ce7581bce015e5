//! What a worker keeps for each connection. Whatever an idle one does not need is boxed, and dropped when empty.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::clock::{TICKS_PER_SECOND, Tick};
use super::ids::Slots;
use super::joining::Joining;
use super::load::Seat;
use super::socket::Socket;
use super::websocket::Decoder;
use super::{Client, Settings};
use crate::auth::Overrides;
use crate::protocol::SubscribeResult;

/// How long a closed connection waits for its peer. Dropping it sooner could destroy the close frame in flight.
pub(super) const LINGER: Duration = Duration::from_secs(5);
const MAX_CALLS: u16 = 256;

pub(super) type Guard = Box<dyn Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waits for `connect`.
    Fresh,
    /// Checks the token and joins its channels; later commands wait.
    Connecting,
    /// `connect` got an error; later commands are ignored.
    Refused,
    Open,
    /// The close frame is written, and only the socket is left.
    Closing,
}

pub(super) struct Connection {
    pub socket: Socket,
    pub decoder: Decoder,
    pub serial: u32,
    pub phase: Phase,
    /// It is in the worker's queue of connections to read.
    pub is_queued: bool,
    /// A token waits for its key, and later commands wait for the token.
    pub is_verifying: bool,
    /// Answers that features still owe.
    pub calls: u16,
    pub client: Option<Arc<Client>>,
    /// Subscriptions, pending or not, and the feeds behind views.
    pub topics: Slots,
    pub feeds: u32,
    pub opened_at: Tick,
    pub ping_at: Tick,
    /// For what the phase waits for: `connect`, a pong, or the peer's close.
    pub deadline: Tick,
    pub expires_at: Tick,
    pub allowance: Allowance,
    /// Its part in the worker's count of buffered bytes.
    pub counted_bytes: usize,
    pub extras: Option<Box<Extras>>,
    _seat: Seat,
}

#[derive(Default)]
pub(super) struct Extras {
    /// Messages whose commands have to wait. The socket is not read while there are any.
    pub held: VecDeque<Bytes>,
    pub held_bytes: usize,
    pub joining: foldhash::HashMap<u32, Joining>,
    pub terms: foldhash::HashMap<u32, Terms>,
    /// No subscription expires before this.
    pub next_expiry: Tick,
    pub connecting: Option<Box<Connecting>>,
}

/// A connect reply that waits for its server-side subscriptions.
pub(super) struct Connecting {
    pub id: u32,
    pub expires_at: Option<u64>,
    pub subs: BTreeMap<String, SubscribeResult>,
    pub subs_bytes: usize,
}

/// What sets a subscription apart from the usual one, which has no entry.
#[derive(Default)]
pub(super) struct Terms {
    pub chan_info: Bytes,
    pub overrides: Overrides,
    pub expires_at: Tick,
    pub is_server_side: bool,
    pub guard: Option<Guard>,
}

impl Terms {
    pub fn are_usual(&self) -> bool {
        self.chan_info.is_empty()
            && self.overrides == Overrides::default()
            && self.expires_at == Tick::NEVER
            && !self.is_server_side
            && self.guard.is_none()
    }
}

impl Connection {
    pub fn new(socket: Socket, serial: u32, seat: Seat, now: Tick, settings: &Settings) -> Self {
        Self {
            socket,
            decoder: Decoder::default(),
            serial,
            phase: Phase::Fresh,
            is_queued: false,
            is_verifying: false,
            calls: 0,
            client: None,
            topics: Slots::default(),
            feeds: 0,
            opened_at: now,
            ping_at: Tick::NEVER,
            deadline: now + settings.connect_timeout,
            expires_at: Tick::NEVER,
            allowance: Allowance { left: settings.max_command_burst, refilled_at: now },
            counted_bytes: 0,
            extras: None,
            _seat: seat,
        }
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Frees the extras that are no longer in use.
    pub fn tidy(&mut self) {
        let Some(extras) = &mut self.extras else { return };
        if extras.joining.is_empty() && extras.held.is_empty() {
            extras.joining.shrink_to_fit();
            extras.held.shrink_to_fit();
            if extras.terms.is_empty() && extras.connecting.is_none() {
                self.extras = None;
            }
        }
    }

    pub fn joining(&self, topic: u32) -> Option<&Joining> {
        self.extras.as_ref()?.joining.get(&topic)
    }

    pub fn is_joining_any(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.joining.is_empty())
    }

    pub fn terms(&self, topic: u32) -> Option<&Terms> {
        self.extras.as_ref()?.terms.get(&topic)
    }

    pub fn set_terms(&mut self, topic: u32, terms: Terms) {
        if !terms.are_usual() {
            let extras = self.extras();
            extras.next_expiry = extras.next_expiry.min(terms.expires_at);
            extras.terms.insert(topic, terms);
        }
    }

    pub fn take_terms(&mut self, topic: u32) -> Terms {
        self.extras.as_mut().and_then(|extras| extras.terms.remove(&topic)).unwrap_or_default()
    }

    pub fn holds_commands(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.held.is_empty())
    }

    /// Whether every further command has to wait.
    pub fn is_stalled(&self) -> bool {
        self.phase == Phase::Connecting || self.is_verifying || self.calls >= MAX_CALLS
    }

    /// The bytes that it alone keeps in memory.
    pub fn own_bytes(&self) -> usize {
        self.socket.unsent()
            + self.decoder.buffered()
            + self.extras.as_ref().map_or(0, |extras| extras.held_bytes)
    }
}

/// A token bucket of commands.
pub(super) struct Allowance {
    left: u32,
    refilled_at: Tick,
}

impl Allowance {
    pub fn spend(&mut self, now: Tick, settings: &Settings) -> bool {
        let earned =
            now.since(self.refilled_at).saturating_mul(settings.max_commands_per_second) / TICKS_PER_SECOND;
        if earned > 0 {
            self.left = self.left.saturating_add(earned).min(settings.max_command_burst);
            self.refilled_at = now;
        }
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }
}
