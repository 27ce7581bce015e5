//! The task around the feeds: it follows channels on the router, reads the log and drives the gateway.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior};

use super::feed::{self, Effect, Entry, Feed, Interruption, TICK};
use super::meters::Meters;
use super::{Log, Page, Position, wire_size};
use crate::gateway::{ChannelEvent, Envelope, Gateway, Pending};
use crate::protocol::{ErrorCode, Publication, SubscribeResult, Unsubscribe};
use crate::router::{Event, Message, Router, Sink};
use crate::store::StoreError;

/// How often a quiet channel's head is checked.
const CHECK_QUIET: Duration = Duration::from_secs(4);
/// The same while its live feed is down, when the log is the only source.
const CHECK_DEAF: Duration = Duration::from_millis(500);
/// How long a first subscriber waits for the live feed before the log alone serves it.
const LINK_PATIENCE: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// One check a tick, so a node asks for at most 10,000 heads a second however many channels it has.
const HEADS_PER_CHECK: usize = 500;
/// Live messages beyond this are dropped, and then found in the log.
const QUEUE_BYTES: usize = 64 << 20;

/// Serves the subscriptions of one kind of log.
#[derive(Clone)]
pub struct Recovery(mpsc::UnboundedSender<Input>);

impl Recovery {
    pub fn start<L: Log>(log: Arc<L>, router: &Router, gateway: &Gateway) -> Self {
        let (inputs, queue) = mpsc::unbounded_channel();
        let engine = Engine {
            log,
            router: router.clone(),
            gateway: gateway.clone(),
            sink: Arc::new(LiveSink { inputs: inputs.clone(), room: Arc::new(Semaphore::new(QUEUE_BYTES)) }),
            inputs: inputs.clone(),
            channels: HashMap::default(),
            keys: HashMap::default(),
            next_key: 0,
            linking: VecDeque::new(),
            quiet_checks: VecDeque::new(),
            deaf: HashSet::default(),
            deaf_check: Instant::now(),
            ticking: HashSet::default(),
            unchecked: VecDeque::new(),
            checking: false,
            reads: FuturesUnordered::new(),
            effects: Vec::new(),
            meters: Meters::new(L::NAME),
        };
        tokio::spawn(engine.run(queue));
        Self(inputs)
    }

    /// Answers a subscription that has passed its permission checks, and feeds it from then on.
    pub fn subscribe(&self, pending: Pending) {
        self.subscribe_with(pending, ());
    }

    /// The same, keeping `guard` until the subscription is refused or ends.
    pub fn subscribe_with(&self, pending: Pending, guard: impl Send + 'static) {
        _ = self.0.send(Input::Subscribe(Box::new((pending, Box::new(guard)))));
    }
}

/// A publication, and the message that it came in unless it came from the log.
type Item = (Publication, Option<Message>);
type Subscriber = Box<(Pending, Box<dyn Send>)>;
type Effects = Vec<Effect<Item, Subscriber>>;

enum Input {
    Subscribe(Subscriber),
    Unsubscribed(u64),
    Live(u64, Event, Option<OwnedSemaphorePermit>),
}

enum Outcome {
    Page(u64, Result<Page, StoreError>),
    Heads(Vec<u64>, Result<Vec<Position>, StoreError>),
}

struct LiveSink {
    inputs: mpsc::UnboundedSender<Input>,
    room: Arc<Semaphore>,
}

impl Sink for LiveSink {
    fn deliver(&self, key: u64, event: Event) {
        let room = match &event {
            Event::Message(Message { data, meta }) => {
                let bytes = size_of::<Input>() + data.len() + meta.len();
                let Ok(room) = self.room.clone().try_acquire_many_owned(bytes as u32) else { return };
                Some(room)
            }
            _ => None,
        };
        _ = self.inputs.send(Input::Live(key, event, room));
    }
}

/// The gateway drops it when a subscription ends.
struct Hold {
    key: u64,
    inputs: mpsc::UnboundedSender<Input>,
    _guard: Box<dyn Send>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        _ = self.inputs.send(Input::Unsubscribed(self.key));
    }
}

struct Channel {
    name: Arc<str>,
    feed: Feed<Item, Subscriber>,
    /// Admitted or waiting.
    subscribers: usize,
    linked: bool,
    /// It had a live publication since the last timer, and the next would show any hole.
    busy: bool,
    awaits_check: bool,
}

struct Engine<L> {
    log: Arc<L>,
    router: Router,
    gateway: Gateway,
    sink: Arc<dyn Sink>,
    inputs: mpsc::UnboundedSender<Input>,
    /// A key is never used twice, so whatever arrives late for a closed channel finds nothing.
    channels: HashMap<u64, Box<Channel>>,
    keys: HashMap<Arc<str>, u64>,
    next_key: u64,
    linking: VecDeque<(Instant, u64)>,
    quiet_checks: VecDeque<(Instant, u64)>,
    deaf: HashSet<u64>,
    deaf_check: Instant,
    ticking: HashSet<u64>,
    unchecked: VecDeque<u64>,
    checking: bool,
    reads: FuturesUnordered<BoxFuture<'static, Outcome>>,
    effects: Effects,
    meters: Meters,
}

impl<L: Log> Engine<L> {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Input>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut inputs = Vec::new();
        loop {
            tokio::select! {
                _ = queue.recv_many(&mut inputs, 1024) => inputs.drain(..).for_each(|input| self.on_input(input)),
                Some(outcome) = self.reads.next() => {
                    self.on_outcome(outcome);
                    while let Some(Some(outcome)) = self.reads.next().now_or_never() {
                        self.on_outcome(outcome);
                    }
                }
                _ = ticks.tick(), if !self.quiet_checks.is_empty() => self.on_tick(Instant::now()),
            }
        }
    }

    fn on_input(&mut self, input: Input) {
        match input {
            Input::Subscribe(subscriber) => {
                let key = self.hold(&subscriber.0.channel);
                let request = &subscriber.0.request;
                let since = request
                    .recover
                    .then(|| Position { epoch: (*request.epoch).into(), offset: request.offset });
                self.drive(key, |feed, out| feed.apply(subscriber, since, out));
            }
            Input::Unsubscribed(key) => self.release(key),
            Input::Live(key, event, _room) => self.on_live(key, event),
        }
    }

    fn hold(&mut self, name: &str) -> u64 {
        let key = self.keys.get(name).copied().unwrap_or(self.next_key);
        let channel = self.channels.entry(key).or_insert_with(|| {
            let (name, now) = (Arc::<str>::from(name), Instant::now());
            self.next_key += 1;
            self.keys.insert(name.clone(), key);
            self.linking.push_back((now + LINK_PATIENCE, key));
            self.quiet_checks.push_back((now + CHECK_QUIET, key));
            self.router.attach(name.clone(), self.sink.clone(), key);
            self.meters.channels.increment(1);
            let feed = Feed::new();
            Box::new(Channel { name, feed, subscribers: 0, linked: false, busy: false, awaits_check: false })
        });
        channel.subscribers += 1;
        key
    }

    fn release(&mut self, key: u64) {
        let Some(channel) = self.channels.get_mut(&key) else { return };
        channel.subscribers -= 1;
        if channel.subscribers == 0 {
            self.router.detach(&channel.name, &self.sink, key);
            self.keys.remove(&channel.name);
            self.channels.remove(&key);
            self.deaf.remove(&key);
            self.meters.channels.decrement(1);
        }
    }

    fn on_live(&mut self, key: u64, event: Event) {
        let Some(channel) = self.channels.get_mut(&key) else { return };
        let wanted = self.log.observe(&channel.name, &event);
        match event {
            Event::Message(_) if !wanted => {}
            Event::Message(message) => match Envelope::open(&message) {
                Some(Envelope { event: ChannelEvent::Publication(publication), epoch, .. })
                    if (1..=feed::MAX_OFFSET).contains(&publication.offset) =>
                {
                    channel.busy = true;
                    self.drive(key, |feed, out| feed.on_live(&epoch, entry(publication, Some(message)), out));
                }
                _ => self.gateway.deliver(&channel.name, message),
            },
            Event::Gap => _ = self.deaf.insert(key),
            Event::Subscribed | Event::Resumed => {
                channel.linked = true;
                if self.deaf.remove(&key) {
                    self.want_check(key);
                }
                self.drive(key, Feed::start);
            }
        }
    }

    fn on_tick(&mut self, now: Instant) {
        while let Some((_, key)) = self.linking.pop_front_if(|(due, _)| *due <= now) {
            if self.channels.get(&key).is_some_and(|channel| !channel.linked) {
                self.deaf.insert(key);
                self.drive(key, Feed::start);
            }
        }
        // Quiet channels give way to deaf ones, but never altogether.
        let longest = HEADS_PER_CHECK.max(self.unchecked.len() + HEADS_PER_CHECK / 5);
        while self.unchecked.len() < longest
            && let Some((_, key)) = self.quiet_checks.pop_front_if(|(due, _)| *due <= now)
        {
            let Some(channel) = self.channels.get_mut(&key) else { continue };
            self.quiet_checks.push_back((now + CHECK_QUIET, key));
            if !std::mem::take(&mut channel.busy) {
                self.want_check(key);
            }
        }
        if now >= self.deaf_check {
            self.deaf_check = now + CHECK_DEAF;
            self.deaf.clone().into_iter().for_each(|key| self.want_check(key));
        }
        for key in std::mem::take(&mut self.ticking) {
            self.drive(key, Feed::on_tick);
        }
        self.check_heads();
    }

    fn want_check(&mut self, key: u64) {
        if self
            .channels
            .get_mut(&key)
            .is_some_and(|channel| !std::mem::replace(&mut channel.awaits_check, true))
        {
            self.unchecked.push_back(key);
        }
    }

    fn check_heads(&mut self) {
        if self.checking || self.unchecked.is_empty() {
            return;
        }
        let open = std::iter::from_fn(|| self.unchecked.pop_front()).filter_map(|key| {
            let channel = self.channels.get_mut(&key)?;
            channel.awaits_check = false;
            Some((key, channel.name.clone()))
        });
        let (keys, names): (Vec<_>, Vec<_>) = open.take(HEADS_PER_CHECK).unzip();
        if !keys.is_empty() {
            let log = self.log.clone();
            self.checking = true;
            self.reads.push(async move { Outcome::Heads(keys, promptly(log.heads(&names)).await) }.boxed());
        }
    }

    fn on_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Page(key, Ok(Page { head, publications })) => {
                let entries = publications.into_iter().map(|publication| entry(publication, None)).collect();
                self.drive(key, |feed, out| feed.on_page(feed::Page { head, entries }, out));
            }
            Outcome::Page(key, Err(error)) => {
                tracing::debug!(log = L::NAME, %error, "cannot read a log");
                self.drive(key, Feed::on_read_failed);
            }
            Outcome::Heads(keys, heads) => {
                self.checking = false;
                // After a failure the timer comes round again.
                for (key, head) in keys.into_iter().zip(heads.unwrap_or_default()) {
                    self.drive(key, |feed, out| feed.on_head(&head, out));
                }
            }
        }
    }

    /// Gives a feed an event and carries out its effects.
    fn drive(&mut self, key: u64, event: impl FnOnce(&mut Feed<Item, Subscriber>, &mut Effects)) {
        let Some(channel) = self.channels.get_mut(&key) else { return };
        event(&mut channel.feed, &mut self.effects);
        if channel.feed.needs_ticks() {
            self.ticking.insert(key);
        }
        let hold = |guard| Hold { key, inputs: self.inputs.clone(), _guard: guard };
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Deliver((_, Some(message))) => self.gateway.deliver(&channel.name, message),
                Effect::Deliver((publication, None)) => {
                    self.meters.filled.increment(1);
                    self.gateway.deliver(&channel.name, Envelope::publication(publication).into_message());
                }
                Effect::Read(after) => {
                    let (log, name) = (self.log.clone(), channel.name.clone());
                    self.reads.push(
                        async move { Outcome::Page(key, promptly(log.read(&name, after)).await) }.boxed(),
                    );
                }
                Effect::Admit { subscriber, position, replay } => {
                    admit(subscriber.0, hold(subscriber.1), &position, replay, &self.meters);
                }
                Effect::Refuse(subscriber) => {
                    self.meters.refused.increment(subscriber.0.request.recover.into());
                    drop(hold(subscriber.1));
                    subscriber.0.refuse(ErrorCode::Internal.because("the channel's history is unavailable"));
                }
                Effect::Interrupt(why) => {
                    match why {
                        Interruption::NewEpoch => self.meters.new_epoch.increment(1),
                        Interruption::PastRetention => self.meters.past_retention.increment(1),
                    }
                    self.gateway.end(&channel.name, Unsubscribe::insufficient_state());
                }
            }
        }
    }
}

fn admit(pending: Pending, hold: Hold, position: &Position, replay: Option<Vec<Item>>, meters: &Meters) {
    let (request, recovered) = (&pending.request, replay.is_some());
    if recovered {
        meters.recovered.increment(1);
    } else if request.recover {
        meters.unrecovered.increment(1);
        if request.rejects_unrecovered() {
            return pending.refuse(ErrorCode::UnrecoverablePosition);
        }
    }
    let result = SubscribeResult {
        recoverable: true,
        positioned: true,
        recovered,
        epoch: position.epoch.to_string(),
        offset: if recovered { request.offset } else { position.offset },
        publications: replay.into_iter().flatten().map(|(publication, _)| publication).collect(),
        ..SubscribeResult::default()
    };
    pending.accept(result, hold);
}

fn entry(publication: Publication, live: Option<Message>) -> Entry<Item> {
    Entry { offset: publication.offset, bytes: wire_size(&publication), message: (publication, live) }
}

async fn promptly<T>(read: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let too_slow = |_| Err(StoreError::Database("the log did not answer in time".into()));
    tokio::time::timeout(READ_TIMEOUT, read).await.unwrap_or_else(too_slow)
}
