//! The accounts: what was sent, who is owed it, and what came. No I/O, and time comes in as a number.
//!
//! A subscription is owed every confirmed publish sent after its own confirmation. A delivery costs one
//! search of its user's channels and no allocation. Only the last minute of publishes is remembered.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;

use super::{Counts, Latency, Loss, Plan};
use crate::dialect::Stamp;

/// Microseconds since the generator started.
pub type Micros = u64;

/// A message that takes longer than this counts as lost.
const MEMORY: Micros = 60_000_000;
const MAX_LOSSES: usize = 1_000_000;
const UNSUBSCRIBED: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Pending,
    Confirmed,
    Refused,
    Unanswered,
}

struct Sent {
    due: Micros,
    /// As the first subscriber saw it; 0 until then.
    offset: u32,
    connection: u8,
    node: u8,
    period: u8,
    outcome: Outcome,
}

#[derive(Default)]
struct Stream {
    /// The number of `sent[0]`.
    first: u32,
    sent: VecDeque<Sent>,
    silence_ms: u32,
}

impl Stream {
    fn end(&self) -> u32 {
        self.first + self.sent.len() as u32
    }

    fn get(&mut self, number: u32) -> Option<&mut Sent> {
        self.sent.get_mut(number.wrapping_sub(self.first) as usize)
    }

    fn confirmed(&self, numbers: Range<u32>) -> impl Iterator<Item = &Sent> {
        let index = |number: u32| (number.saturating_sub(self.first) as usize).min(self.sent.len());
        let end = index(numbers.end);
        self.sent.range(index(numbers.start).min(end)..end).filter(|sent| sent.outcome == Outcome::Confirmed)
    }
}

/// One subscription's place in one stream.
#[derive(Clone, Copy)]
struct Cursor {
    /// One past the highest number seen.
    next: u32,
    owed_from: u32,
    heard_ms: u32,
}

impl Cursor {
    fn first_awaited(&self) -> u32 {
        self.next.max(self.owed_from)
    }
}

/// Numbers that a cursor has passed without seeing.
struct Hole {
    end: u32,
    node: u8,
}

pub struct Ledger {
    pub counts: Counts,
    pub losses: Vec<Loss>,
    /// Latency by period.
    pub periods: Vec<(String, Histogram<u64>)>,
    period: u8,
    started: Instant,
    pub channel_names: Vec<String>,
    publishers: usize,
    streams: Vec<Stream>,
    /// Subscriptions are numbered user by user; this is where each user's begin.
    first_subscription: Vec<usize>,
    /// By subscription.
    channels: Vec<u32>,
    nodes: Vec<u8>,
    offsets: Vec<u64>,
    /// By subscription, then by publisher.
    cursors: Vec<Cursor>,
    /// By cursor and first missing number.
    holes: BTreeMap<(usize, u32), Hole>,
}

impl Ledger {
    pub fn new(plan: &Plan, started: Instant) -> Self {
        let (mut first_subscription, mut channels) = (vec![0], Vec::new());
        for user in 0..plan.graph.users() {
            channels.extend(plan.graph.follows(user));
            first_subscription.push(channels.len());
        }
        Self {
            counts: Counts::default(),
            losses: Vec::new(),
            periods: vec![("steady".into(), Latency::histogram())],
            period: 0,
            started,
            channel_names: (0..plan.graph.channels()).map(|channel| plan.channel_name(channel)).collect(),
            publishers: plan.publishers,
            streams: (0..plan.streams()).map(|_| Stream::default()).collect(),
            first_subscription,
            nodes: vec![0; channels.len()],
            offsets: vec![0; channels.len()],
            cursors: vec![
                Cursor { next: 0, owed_from: UNSUBSCRIBED, heard_ms: 0 };
                channels.len() * plan.publishers
            ],
            channels,
            holes: BTreeMap::new(),
        }
    }

    pub fn subscriptions_of(&self, user: usize) -> Range<usize> {
        self.first_subscription[user]..self.first_subscription[user + 1]
    }

    pub fn user_of(&self, subscription: usize) -> usize {
        self.first_subscription.partition_point(|&first| first <= subscription) - 1
    }

    pub fn channel_of(&self, subscription: usize) -> &str {
        &self.channel_names[self.channels[subscription] as usize]
    }

    pub fn offset_of(&self, subscription: usize) -> u64 {
        self.offsets[subscription]
    }

    fn cursors_of(&self, subscription: usize) -> Range<usize> {
        subscription * self.publishers..(subscription + 1) * self.publishers
    }

    fn stream_of(&self, cursor: usize) -> usize {
        self.channels[cursor / self.publishers] as usize * self.publishers + cursor % self.publishers
    }

    pub fn enter_period(&mut self, name: String) {
        let known = self.periods.iter().position(|(known, _)| *known == name);
        self.period = known.unwrap_or(self.periods.len()).try_into().expect("at most 256 period names");
        if known.is_none() {
            self.periods.push((name, Latency::histogram()));
        }
    }

    /// Numbers a publish. `connection` tells one connection of its publisher from the next.
    pub fn publish(&mut self, stream: usize, due: Micros, connection: u8, node: u8) -> Stamp {
        let stamp = Stamp { stream: stream as u32, number: self.streams[stream].end() };
        let sent = Sent { due, offset: 0, connection, node, period: self.period, outcome: Outcome::Pending };
        self.streams[stream].sent.push_back(sent);
        self.counts.published += 1;
        stamp
    }

    pub fn answer(&mut self, stamp: Stamp, outcome: Outcome) {
        match outcome {
            Outcome::Confirmed => self.counts.confirmed += 1,
            Outcome::Refused => self.counts.publish_errors += 1,
            Outcome::Pending | Outcome::Unanswered => self.counts.unanswered += 1,
        }
        if let Some(sent) = self.streams[stamp.stream as usize].get(stamp.number) {
            sent.outcome = outcome;
        }
    }

    /// A confirmed subscription that starts from nothing, at `offset` if the channel has history.
    pub fn begin(&mut self, subscription: usize, node: u8, offset: u64) {
        self.interrupt(subscription);
        self.resume(subscription, node);
        self.offsets[subscription] = offset;
        for cursor in self.cursors_of(subscription) {
            self.cursors[cursor].next = 0;
            self.cursors[cursor].owed_from = self.streams[self.stream_of(cursor)].end();
        }
    }

    /// A recovered subscription: it is still owed all that it missed.
    pub fn resume(&mut self, subscription: usize, node: u8) {
        self.nodes[subscription] = node;
    }

    /// The subscription ended and its client knows, so what was on its way is not lost.
    pub fn interrupt(&mut self, subscription: usize) {
        for cursor in self.cursors_of(subscription) {
            self.counts.interrupted += self.awaited(cursor).count() as u64;
        }
        self.end(subscription);
    }

    pub fn end(&mut self, subscription: usize) {
        for cursor in self.cursors_of(subscription) {
            self.cursors[cursor].owed_from = UNSUBSCRIBED;
        }
    }

    pub fn deliver(&mut self, user: usize, stamp: Stamp, offset: u64, now: Micros) {
        let Some((subscription, index)) = self.find_cursor(user, stamp) else {
            self.counts.stray += 1;
            return;
        };
        let cursor = &mut self.cursors[index];
        let stream = &mut self.streams[stamp.stream as usize];
        let now_ms = (now / 1000) as u32;
        stream.silence_ms = stream.silence_ms.max(now_ms.saturating_sub(cursor.heard_ms));
        cursor.heard_ms = now_ms;

        if stamp.number >= cursor.next {
            if stamp.number > cursor.first_awaited() {
                let hole = Hole { end: stamp.number, node: self.nodes[subscription] };
                self.holes.insert((index, cursor.first_awaited()), hole);
            }
            cursor.next = stamp.number + 1;
        } else if fill(&mut self.holes, index, stamp.number) {
            let mut connection = |number| stream.get(number).map(|sent| sent.connection);
            self.counts.reordered += u64::from(connection(stamp.number) == connection(cursor.next - 1));
        } else {
            self.counts.doubled += 1;
            return;
        }

        self.counts.delivered += 1;
        let Some(sent) = stream.get(stamp.number) else { return };
        self.periods[usize::from(sent.period)].1.saturating_record(now.saturating_sub(sent.due));
        if offset != 0 {
            if sent.offset == 0 {
                sent.offset = offset as u32;
            }
            let last = &mut self.offsets[subscription];
            self.counts.offset_faults += u64::from(offset != *last + 1 || sent.offset != offset as u32);
            *last = offset.max(*last);
        }
    }

    fn find_cursor(&self, user: usize, stamp: Stamp) -> Option<(usize, usize)> {
        let (channel, publisher) =
            (stamp.stream / self.publishers as u32, stamp.stream as usize % self.publishers);
        let own = self.subscriptions_of(user);
        let subscription = own.start + self.channels[own].binary_search(&channel).ok()?;
        let cursor = subscription * self.publishers + publisher;
        let was_sent = stamp.number < self.streams[stamp.stream as usize].end();
        (was_sent && self.cursors[cursor].owed_from != UNSUBSCRIBED).then_some((subscription, cursor))
    }

    /// Confirmed publishes past the last one that the cursor saw.
    fn awaited(&self, cursor: usize) -> impl Iterator<Item = &Sent> {
        self.streams[self.stream_of(cursor)].confirmed(self.cursors[cursor].first_awaited()..u32::MAX)
    }

    pub fn has_caught_up(&self, subscription: usize, to: Micros) -> bool {
        self.cursors_of(subscription)
            .all(|cursor| self.awaited(cursor).next().is_none_or(|sent| sent.due > to))
    }

    pub fn everyone_has_caught_up(&self) -> bool {
        (0..self.channels.len()).all(|subscription| self.has_caught_up(subscription, Micros::MAX))
    }

    /// Silence counts from now for these subscriptions, because nothing was meant to arrive before.
    pub fn expect_traffic(&mut self, subscriptions: Range<usize>, now: Micros) {
        for cursor in
            &mut self.cursors[subscriptions.start * self.publishers..subscriptions.end * self.publishers]
        {
            cursor.heard_ms = (now / 1000) as u32;
        }
    }

    /// The longest silence of each channel, counting those still unbroken when publishing stopped.
    pub fn take_silences(&mut self, stopped: Micros) -> BTreeMap<String, Duration> {
        for (index, cursor) in self.cursors.iter().enumerate() {
            if cursor.owed_from != UNSUBSCRIBED {
                let stream = self.stream_of(index);
                let silence_ms = &mut self.streams[stream].silence_ms;
                *silence_ms = ((stopped / 1000) as u32).saturating_sub(cursor.heard_ms).max(*silence_ms);
            }
        }
        let longest = self.streams.chunks_mut(self.publishers).map(|streams| {
            let silences = streams.iter_mut().map(|stream| std::mem::take(&mut stream.silence_ms));
            Duration::from_millis(silences.max().unwrap_or(0).into())
        });
        self.channel_names.iter().cloned().zip(longest).collect()
    }

    pub fn forget_old(&mut self, now: Micros) {
        if let Some(limit) = now.checked_sub(MEMORY) {
            self.close_before(limit);
        }
    }

    /// Forgets the publishes due before `limit`. Those still owed to someone are lost.
    pub fn close_before(&mut self, limit: Micros) {
        let first_kept =
            |stream: &Stream| stream.first + stream.sent.partition_point(|sent| sent.due < limit) as u32;
        let kept: Vec<u32> = self.streams.iter().map(first_kept).collect();
        if self.streams.iter().zip(&kept).all(|(stream, &kept)| stream.first == kept) {
            return;
        }
        for ((cursor, start), hole) in std::mem::take(&mut self.holes) {
            let split = kept[self.stream_of(cursor)].clamp(start, hole.end);
            self.write_off(cursor, start..split, hole.node);
            if split < hole.end {
                self.holes.insert((cursor, split), hole);
            }
        }
        for cursor in 0..self.cursors.len() {
            let overdue = self.cursors[cursor].first_awaited()..kept[self.stream_of(cursor)];
            if !overdue.is_empty() {
                self.cursors[cursor].owed_from = overdue.end;
                self.write_off(cursor, overdue, self.nodes[cursor / self.publishers]);
            }
        }
        for (stream, kept) in self.streams.iter_mut().zip(kept) {
            stream.sent.drain(..(kept - stream.first) as usize);
            stream.first = kept;
        }
    }

    fn write_off(&mut self, cursor: usize, numbers: Range<u32>, node: u8) {
        let subscription = cursor / self.publishers;
        let lost: Vec<_> = self.streams[self.stream_of(cursor)].confirmed(numbers).collect();
        self.counts.lost += lost.len() as u64;
        for run in lost.chunk_by(|a, b| a.node == b.node).take(MAX_LOSSES - self.losses.len()) {
            let due = |sent: &Sent| self.started + Duration::from_micros(sent.due);
            self.losses.push(Loss {
                channel: self.channel_of(subscription).to_owned(),
                user: self.user_of(subscription),
                node: node.into(),
                publisher_node: run[0].node.into(),
                sent: due(run[0])..=due(run[run.len() - 1]),
                count: run.len() as u64,
            });
        }
    }
}

/// Takes `number` out of the cursor's holes. False if it is in none, and so was seen before.
fn fill(holes: &mut BTreeMap<(usize, u32), Hole>, cursor: usize, number: u32) -> bool {
    let Some((&(_, start), &Hole { end, node })) = holes.range((cursor, 0)..=(cursor, number)).next_back()
    else {
        return false;
    };
    if number >= end {
        return false;
    }
    holes.remove(&(cursor, start));
    for rest in [start..number, number + 1..end].into_iter().filter(|rest| !rest.is_empty()) {
        holes.insert((cursor, rest.start), Hole { end: rest.end, node });
    }
    true
}

#[cfg(test)]
mod tests;
