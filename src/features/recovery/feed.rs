//! One channel's numbered messages, put in order. No I/O: events go in and [`Effect`]s come out.
//!
//! Whoever is admitted at a position is then given every later offset of that epoch, once and in order,
//! or is interrupted. The live feed may lose, repeat and reorder; the log has the last word.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How often a feed that [needs ticks](Feed::needs_ticks) gets one.
pub const TICK: Duration = Duration::from_millis(50);
/// Publishers on several nodes cross all the time, so a hole gets a whole tick to close by itself.
const TICKS_BEFORE_FILL: u32 = 2;
const TICKS_BETWEEN_FILLS: u32 = 10;
/// A short log may have dropped what the live feed is still bringing.
const TICKS_BEFORE_GIVING_UP: u32 = 30;
/// Messages that wait for an earlier one. More are dropped, and read from the log in their turn.
const MAX_HELD: u64 = 4096;
/// No log gets this far, and JavaScript and Lua can count no further.
pub const MAX_OFFSET: u64 = 1 << 53;
pub const MAX_REPLAY: u64 = 10_000;
/// A replay is one WebSocket message, and the Python SDK closes on those over 1 MiB.
pub const MAX_REPLAY_BYTES: usize = 900_000;

/// A place in a log. Offsets count from 1, and mean nothing outside their epoch.
#[derive(Debug, Clone, PartialEq)]
pub struct Position {
    pub epoch: Arc<str>,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry<M> {
    pub offset: u64,
    /// At least its size on the wire.
    pub bytes: usize,
    pub message: M,
}

/// A log's head, and the oldest entries that it has after the offset asked for, with no holes.
/// It may stop short of the head, but is empty only if the log has no such entries.
#[derive(Debug)]
pub struct Page<M> {
    pub head: Position,
    pub entries: Vec<Entry<M>>,
}

/// Why subscribers cannot be given what comes next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interruption {
    NewEpoch,
    PastRetention,
}

#[derive(Debug, PartialEq)]
pub enum Effect<M, S> {
    /// Read the log after this offset, or only its head. One read is under way at a time.
    Read(Option<u64>),
    Deliver(M),
    /// The subscriber is to get the deliveries after this one. `replay` is all that lies between the
    /// position it asked for and `position`, if it asked and that can be had.
    Admit {
        subscriber: S,
        position: Position,
        replay: Option<Vec<M>>,
    },
    /// The log cannot be read just now.
    Refuse(S),
    /// Everybody admitted so far must be told, and get no more.
    Interrupt(Interruption),
}

/// How much an applicant knows of the log's head.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// A read that began before it applied will not do: it may come from a node that is ahead of us.
    None,
    Reading,
    Head(u64),
}

struct Applicant<S> {
    subscriber: S,
    /// An empty epoch matches any.
    since: Option<Position>,
    sight: Sight,
}

struct Reading {
    after: Option<u64>,
    /// The highest offset known before it began, which the log must therefore have reached.
    known_head: u64,
    delivered: u64,
}

pub struct Feed<M, S> {
    /// The last offset delivered. `None` before the first read.
    position: Option<Position>,
    known_head: u64,
    /// The log has nothing below this offset.
    oldest: u64,
    /// Entries past the position that wait their turn, and those before it that an applicant wants.
    window: BTreeMap<u64, Entry<M>>,
    /// The lowest offset that an applicant wants.
    wanted_from: u64,
    /// Live entries of another epoch, until a read says whether it is the newer one.
    strangers: Vec<(Arc<str>, Entry<M>)>,
    applicants: Vec<Applicant<S>>,
    reading: Option<Reading>,
    wants_read: bool,
    /// Reads wait until the live feed is up or given up on, so that nothing falls between the two.
    started: bool,
    stalled_ticks: u32,
}

impl<M: Clone, S> Feed<M, S> {
    pub fn new() -> Self {
        Self {
            position: None,
            known_head: 0,
            oldest: 0,
            window: BTreeMap::new(),
            wanted_from: u64::MAX,
            strangers: Vec::new(),
            applicants: Vec::new(),
            reading: None,
            wants_read: false,
            started: false,
            stalled_ticks: 0,
        }
    }

    pub fn start(&mut self, out: &mut Vec<Effect<M, S>>) {
        self.started = true;
        self.read_if_wanted(out);
    }

    pub fn apply(&mut self, subscriber: S, mut since: Option<Position>, out: &mut Vec<Effect<M, S>>) {
        if let Some(since) = &mut since {
            since.offset = since.offset.min(MAX_OFFSET);
            self.wanted_from = self.wanted_from.min(since.offset + 1);
        }
        self.applicants.push(Applicant { subscriber, since, sight: Sight::None });
        self.wants_read = true;
        self.read_if_wanted(out);
    }

    pub fn on_live(&mut self, epoch: &str, entry: Entry<M>, out: &mut Vec<Effect<M, S>>) {
        if self.position.as_ref().is_some_and(|position| *position.epoch == *epoch) {
            let was = self.offset();
            self.take(entry, out);
            if self.offset() > was && self.reading.is_none() && !self.applicants.is_empty() {
                self.settle_applicants(out);
            }
        } else {
            if (self.strangers.len() as u64) < MAX_HELD {
                self.strangers.push((epoch.into(), entry));
            }
            self.wants_read = true;
        }
        self.read_if_wanted(out);
    }

    /// The result of a head check, which may be stale by now.
    pub fn on_head(&mut self, head: &Position, out: &mut Vec<Effect<M, S>>) {
        match &self.position {
            Some(position) if position.epoch == head.epoch && position.offset <= head.offset => {
                self.known_head = self.known_head.max(head.offset);
            }
            _ => self.wants_read = true,
        }
        self.read_if_wanted(out);
    }

    pub fn on_page(&mut self, page: Page<M>, out: &mut Vec<Effect<M, S>>) {
        let Some(reading) = self.reading.take() else { return };
        let Page { head, entries } = page;
        let continues = self.position.as_ref().is_some_and(|position| position.epoch == head.epoch);
        if !continues || head.offset < reading.delivered {
            self.jump(head.clone(), Interruption::NewEpoch, out);
            self.window.clear();
            (self.known_head, self.oldest) = (head.offset, 0);
        } else if head.offset < reading.known_head {
            // The live feed named an offset that the log never gave out.
            self.window.retain(|&offset, _| offset <= head.offset);
            self.known_head = head.offset;
        }
        self.known_head = self.known_head.max(head.offset);
        if let Some(after) = reading.after {
            let first = entries.first().map_or(head.offset + 1, |entry| entry.offset);
            if first > after + 1 {
                self.oldest = self.oldest.max(first);
            }
        }
        let was = self.offset();
        entries.into_iter().for_each(|entry| self.take(entry, out));
        self.wants_read |= was < self.offset() && self.offset() < head.offset;
        for (epoch, entry) in std::mem::take(&mut self.strangers) {
            if epoch == head.epoch {
                self.take(entry, out);
            }
        }
        for applicant in &mut self.applicants {
            match applicant.sight {
                Sight::None => {}
                Sight::Head(seen) if continues && seen <= head.offset => {}
                _ => applicant.sight = Sight::Head(head.offset),
            }
        }
        self.settle_applicants(out);
        self.read_if_wanted(out);
    }

    pub fn on_read_failed(&mut self, out: &mut Vec<Effect<M, S>>) {
        (self.reading, self.wants_read, self.wanted_from) = (None, false, u64::MAX);
        out.extend(self.applicants.drain(..).map(|applicant| Effect::Refuse(applicant.subscriber)));
        self.prune();
    }

    pub fn needs_ticks(&self) -> bool {
        self.known_head > self.offset() || !self.strangers.is_empty()
    }

    pub fn on_tick(&mut self, out: &mut Vec<Effect<M, S>>) {
        if !self.needs_ticks() {
            return;
        }
        self.stalled_ticks += 1;
        match self.position.clone() {
            Some(position) if position.offset + 1 < self.oldest => {
                if self.stalled_ticks >= TICKS_BEFORE_GIVING_UP {
                    self.jump(
                        Position { offset: self.known_head, ..position },
                        Interruption::PastRetention,
                        out,
                    );
                    self.settle_applicants(out);
                }
            }
            _ => self.wants_read |= self.stalled_ticks % TICKS_BETWEEN_FILLS == TICKS_BEFORE_FILL,
        }
        self.read_if_wanted(out);
    }

    fn offset(&self) -> u64 {
        self.position.as_ref().map_or(0, |position| position.offset)
    }

    fn jump(&mut self, to: Position, why: Interruption, out: &mut Vec<Effect<M, S>>) {
        if self.position.replace(to).is_some() {
            out.push(Effect::Interrupt(why));
        }
        self.stalled_ticks = 0;
    }

    /// Takes in an entry of the current epoch, and delivers whatever is now in turn.
    fn take(&mut self, entry: Entry<M>, out: &mut Vec<Effect<M, S>>) {
        let Some(position) = &mut self.position else { return };
        self.known_head = self.known_head.max(entry.offset);
        if entry.offset == position.offset + 1 && self.window.is_empty() && entry.offset < self.wanted_from {
            (position.offset, self.stalled_ticks) = (entry.offset, 0);
            return out.push(Effect::Deliver(entry.message));
        }
        if entry.offset <= position.offset + MAX_HELD {
            self.window.entry(entry.offset).or_insert(entry);
        }
        while let Some(next) = self.window.get(&(position.offset + 1)) {
            (position.offset, self.stalled_ticks) = (next.offset, 0);
            out.push(Effect::Deliver(next.message.clone()));
        }
        self.prune();
    }

    fn prune(&mut self) {
        let next = self.offset() + 1;
        let keep_from = self.wanted_from.clamp(next.saturating_sub(MAX_REPLAY), next);
        while let Some(first) = self.window.first_entry().filter(|first| *first.key() < keep_from) {
            first.remove();
        }
        if self.window.is_empty() {
            // An emptied map keeps its root, which would cost each idle channel a kilobyte.
            self.window = BTreeMap::new();
        }
    }

    fn settle_applicants(&mut self, out: &mut Vec<Effect<M, S>>) {
        let Some(position) = self.position.clone() else { return };
        for applicant in std::mem::take(&mut self.applicants) {
            let replay = match applicant.sight {
                Sight::Head(head) if head <= position.offset => self.replay(&applicant, head),
                _ => Replay::NotYet,
            };
            let replay = match replay {
                Replay::Whole(messages) => Some(messages),
                Replay::Impossible => None,
                Replay::Missing(_) | Replay::NotYet => {
                    self.wants_read |= matches!(replay, Replay::Missing(_));
                    self.applicants.push(applicant);
                    continue;
                }
            };
            out.push(Effect::Admit { subscriber: applicant.subscriber, position: position.clone(), replay });
        }
        let wanted = self.applicants.iter().filter_map(|applicant| applicant.since.as_ref());
        self.wanted_from = wanted.map(|since| since.offset + 1).min().unwrap_or(u64::MAX);
        self.prune();
    }

    /// What the window can do for an applicant, up to the position. `head` bounds what it can have seen.
    fn replay(&self, applicant: &Applicant<S>, head: u64) -> Replay<M> {
        let Some(since) = &applicant.since else { return Replay::Impossible };
        let Some(position) = &self.position else { return Replay::Missing(since.offset) };
        let same_epoch = since.epoch.is_empty() || since.epoch == position.epoch;
        if !same_epoch || since.offset > head || position.offset.saturating_sub(since.offset) > MAX_REPLAY {
            return Replay::Impossible;
        }
        let (mut reached, mut bytes) = (since.offset, 0);
        let held = || self.window.range(since.offset + 1..).map(|(_, entry)| entry);
        for entry in held() {
            if entry.offset != reached + 1 || entry.offset > position.offset {
                break;
            }
            (reached, bytes) = (entry.offset, bytes + entry.bytes);
        }
        if bytes > MAX_REPLAY_BYTES || (reached < position.offset && reached + 1 < self.oldest) {
            Replay::Impossible
        } else if reached < position.offset {
            Replay::Missing(reached)
        } else {
            let whole = held().take_while(|entry| entry.offset <= position.offset);
            Replay::Whole(whole.map(|entry| entry.message.clone()).collect())
        }
    }

    fn read_if_wanted(&mut self, out: &mut Vec<Effect<M, S>>) {
        if !self.wants_read || !self.started || self.reading.is_some() {
            return;
        }
        let own = self.position.as_ref().map(|position| position.offset);
        let missing = self.applicants.iter().filter_map(|applicant| match self.replay(applicant, u64::MAX) {
            Replay::Missing(after) => Some(after),
            _ => None,
        });
        let after = missing.chain(own).min();
        for applicant in self.applicants.iter_mut().filter(|applicant| applicant.sight == Sight::None) {
            applicant.sight = Sight::Reading;
        }
        self.wants_read = false;
        self.reading = Some(Reading { after, known_head: self.known_head, delivered: self.offset() });
        out.push(Effect::Read(after));
    }
}

enum Replay<M> {
    Whole(Vec<M>),
    /// The log must be read after this offset.
    Missing(u64),
    NotYet,
    Impossible,
}
