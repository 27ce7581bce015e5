//! The generator's thread: one event loop over every client's socket, the schedule and the timers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    sync::mpsc::{Receiver, TryRecvError},
    time::{Duration, Instant},
};

use anyhow::Result;
use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};
use rand::{SeedableRng, rngs::StdRng};

use super::{
    Latency, Plan, Report,
    clients::Client,
    ledger::{Ledger, Micros},
    schedule::{Beat, Schedule},
    socket::Endpoint,
    subscriptions::Subscriptions,
};
use crate::dialect::Heard;

pub const WAKER: Token = Token(usize::MAX);
/// Sending and reading alternate in slices this small, so that neither makes the other late.
const READS_PER_SLICE: usize = 16;
const SENDS_PER_SLICE: usize = 64;
const FORGET_INTERVAL: Micros = 10_000_000;

pub type Order = Box<dyn FnOnce(&mut Engine) + Send>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Dial,
    GiveUpConnecting,
    Subscribe { first: usize, end: usize },
    Leave { subscription: usize, since: Micros },
}

/// A timer holds only for the connection that set it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Alarm {
    at: Micros,
    user: usize,
    connection: u32,
    timer: Timer,
}

pub struct Engine {
    pub plan: Plan,
    pub poll: Poll,
    pub endpoints: Vec<Endpoint>,
    pub clients: Vec<Client>,
    pub subscriptions: Subscriptions,
    pub ledger: Ledger,
    pub rng: StdRng,
    pub churn: Beat,
    pub errors: BTreeMap<String, u64>,
    /// Users waiting for room in the connect window, and how many are in it.
    pub to_dial: VecDeque<usize>,
    pub connecting: usize,
    pub connected: usize,
    /// Users with output to write.
    pub dirty: Vec<usize>,
    /// Buffers shared by all clients.
    pub input: Vec<u8>,
    pub message: Vec<u8>,
    pub heard: Vec<Heard>,
    started: Instant,
    schedule: Schedule,
    stopped_at: Micros,
    alarms: BinaryHeap<Reverse<Alarm>>,
    send_delay: Histogram<u64>,
    read_delay: Histogram<u64>,
}

impl Engine {
    pub fn new(plan: Plan) -> Result<Self> {
        let started = Instant::now();
        let mut rng = StdRng::seed_from_u64(plan.seed);
        let users = plan.graph.users();
        let mut engine = Self {
            poll: Poll::new()?,
            endpoints: Vec::new(),
            clients: (0..users).map(|user| Client::new(user % plan.nodes.len())).collect(),
            subscriptions: Subscriptions::new(plan.graph.subscriptions()),
            ledger: Ledger::new(&plan, started),
            schedule: Schedule::new(plan.streams(), &mut rng),
            rng,
            churn: Beat::STOPPED,
            errors: BTreeMap::new(),
            to_dial: (0..users).collect(),
            connecting: 0,
            connected: 0,
            dirty: Vec::new(),
            input: vec![0; 256 << 10],
            message: Vec::new(),
            heard: Vec::new(),
            started,
            stopped_at: 0,
            alarms: BinaryHeap::new(),
            send_delay: Latency::histogram(),
            read_delay: Latency::histogram(),
            plan,
        };
        for url in engine.plan.nodes.clone() {
            engine.add_node(&url)?;
        }
        Ok(engine)
    }

    pub fn add_node(&mut self, url: &str) -> Result<usize> {
        self.endpoints.push(Endpoint::new(
            url,
            self.plan.dialect.subprotocol(),
            self.plan.ca_file.as_deref(),
        )?);
        Ok(self.endpoints.len() - 1)
    }

    pub fn now(&self) -> Micros {
        self.started.elapsed().as_micros() as Micros
    }

    /// Runs until the sender of `orders` is dropped.
    pub fn run(mut self, orders: &Receiver<Order>) {
        let mut events = Events::with_capacity(self.clients.len() + 1);
        let mut forgetting = Beat::new(1e6 / FORGET_INTERVAL as f64, FORGET_INTERVAL);
        loop {
            match orders.try_recv() {
                Ok(order) => {
                    order(&mut self);
                    continue;
                }
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => {}
            }
            self.run_timers();
            if forgetting.take_due(self.now()).is_some() {
                self.ledger.forget_old(self.now());
            }
            self.send_due();
            if self.poll.poll(&mut events, Some(self.idle_time())).is_ok() {
                self.read_all(&events);
            }
        }
    }

    fn idle_time(&self) -> Duration {
        let publish = self.schedule.beat.next();
        if self.plan.spin && publish != Micros::MAX || !self.dirty.is_empty() {
            return Duration::ZERO;
        }
        let alarm = self.alarms.peek().map_or(Micros::MAX, |alarm| alarm.0.at);
        let wait = publish.min(alarm).min(self.churn.next()).saturating_sub(self.now());
        Duration::from_micros(wait.min(FORGET_INTERVAL))
    }

    fn read_all(&mut self, events: &Events) {
        let (began, delivered) = (self.now(), self.ledger.counts.delivered);
        for (event, count) in events.iter().filter(|event| event.token() != WAKER).zip(1..) {
            self.on_ready(event.token().0, event.is_read_closed());
            if count % READS_PER_SLICE == 0 {
                self.send_due();
            }
        }
        // A message waits in its socket for about one pass.
        let delivered = self.ledger.counts.delivered - delivered;
        if delivered > 0 {
            self.read_delay.saturating_record_n(self.now() - began, delivered);
        }
    }

    fn send_due(&mut self) {
        let now = self.now();
        for _ in 0..SENDS_PER_SLICE {
            let Some((stream, due)) = self.schedule.take_due(now) else { break };
            self.send_delay.saturating_record(now - due);
            (0..self.plan.burst).for_each(|_| self.publish(stream, due));
        }
        while let Some(user) = self.dirty.pop() {
            self.flush(user);
        }
    }

    pub fn set_timer(&mut self, user: usize, after: Micros, timer: Timer) {
        let alarm = Alarm { at: self.now() + after, user, connection: self.clients[user].connection, timer };
        self.alarms.push(Reverse(alarm));
    }

    fn run_timers(&mut self) {
        let now = self.now();
        while self.alarms.peek().is_some_and(|alarm| alarm.0.at <= now)
            && let Some(Reverse(Alarm { user, connection, timer, .. })) = self.alarms.pop()
        {
            match timer {
                _ if connection != self.clients[user].connection => {}
                Timer::Dial => self.to_dial.push_back(user),
                Timer::GiveUpConnecting => self.give_up_connecting(user),
                Timer::Subscribe { first, end } => self.subscribe(user, first..end),
                Timer::Leave { subscription, since } => self.leave_once_caught_up(user, subscription, since),
            }
        }
        while self.churn.take_due(now).is_some() {
            self.churn_one();
        }
        while self.connecting < self.plan.connect_window
            && let Some(user) = self.to_dial.pop_front()
        {
            self.dial(user);
        }
        self.start_following();
    }

    /// Sends what is overdue first: a generator that fell behind must not drop its debt.
    pub fn set_rate(&mut self, deliveries: f64) {
        let now = self.now();
        while self.schedule.beat.next() <= now {
            self.send_due();
        }
        if self.schedule.beat.next() == Micros::MAX {
            if deliveries > 0.0 {
                self.ledger.expect_traffic(0..self.plan.graph.subscriptions(), now);
            }
        } else {
            self.stopped_at = now;
        }
        let per_turn = self.plan.graph.fan_out() * f64::from(self.plan.burst);
        self.schedule.beat = Beat::new(if per_turn > 0.0 { deliveries / per_turn } else { 0.0 }, self.now());
    }

    pub fn note_error(&mut self, error: String) {
        *self.errors.entry(error).or_default() += 1;
    }

    pub fn is_ready(&self) -> bool {
        self.connected == self.clients.len() && self.subscriptions.unconfirmed() == 0
    }

    pub fn has_settled(&self) -> bool {
        self.is_ready()
            && self.clients.iter().all(Client::is_answered)
            && self.ledger.everyone_has_caught_up()
    }

    pub fn latencies(&self) -> Histogram<u64> {
        let mut all = Latency::histogram();
        self.ledger.periods.iter().for_each(|(_, period)| all += period);
        all
    }

    /// Writes off what is still owed, and starts the accounts afresh.
    pub fn close_books(&mut self) -> Report {
        (0..self.clients.len()).for_each(|user| self.abandon_publishes(user));
        let silences = self.ledger.take_silences(self.stopped_at);
        self.ledger.close_before(Micros::MAX);
        let periods = self.ledger.periods.iter().filter(|(_, period)| !period.is_empty());
        let report = Report {
            latency: Latency::of(&self.latencies()),
            periods: periods.map(|(name, period)| (name.clone(), Latency::of(period))).collect(),
            counts: std::mem::take(&mut self.ledger.counts),
            losses: std::mem::take(&mut self.ledger.losses),
            silences,
            errors: std::mem::take(&mut self.errors),
            stranded: self.subscriptions.unconfirmed(),
            generator_delay: Latency::of(&self.send_delay).p99 + Latency::of(&self.read_delay).p99,
        };
        self.ledger.periods.iter_mut().for_each(|(_, period)| period.reset());
        self.send_delay.reset();
        self.read_delay.reset();
        report
    }
}
