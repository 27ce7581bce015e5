//! A feed against a simulated log, a hostile live feed and clients that come and go.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::feed::{Effect, Entry, Feed, MAX_REPLAY_BYTES, Page, Position};

/// A message is the epoch and the offset that it was appended at.
type Stamp = (u64, u64);

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Away,
    Waiting,
    Admitted,
}

#[derive(Default)]
struct Client {
    phase: Phase,
    seen: Option<Stamp>,
    /// Failed recoveries and interruptions.
    told: usize,
}

struct World {
    rng: StdRng,
    feed: Feed<Stamp, usize>,
    epoch: u64,
    head: u64,
    keeps: u64,
    bytes: usize,
    live: Vec<Stamp>,
    asked: Option<Option<u64>>,
    answer: Option<Page<Stamp>>,
    clients: Vec<Client>,
    reads: usize,
}

fn position((epoch, offset): Stamp) -> Position {
    Position { epoch: Arc::from(epoch.to_string()), offset }
}

impl World {
    fn new(seed: u64, keeps: u64) -> Self {
        let mut world = Self {
            rng: StdRng::seed_from_u64(seed),
            feed: Feed::new(),
            epoch: 0,
            head: 0,
            keeps,
            bytes: 1,
            live: Vec::new(),
            asked: None,
            answer: None,
            clients: (0..4).map(|_| Client::default()).collect(),
            reads: 0,
        };
        world.drive(Feed::start);
        world
    }

    /// Checks each effect as a client would, if clients checked.
    fn drive(&mut self, event: impl FnOnce(&mut Feed<Stamp, usize>, &mut Vec<Effect<Stamp, usize>>)) {
        let mut effects = Vec::new();
        event(&mut self.feed, &mut effects);
        for effect in effects {
            let admitted = self.clients.iter_mut().filter(|client| client.phase == Phase::Admitted);
            match effect {
                Effect::Read(after) => {
                    assert!(
                        self.asked.replace(after).is_none() && self.answer.is_none(),
                        "two reads at once"
                    );
                    self.reads += 1;
                }
                Effect::Deliver(stamp) => admitted.for_each(|client| client.receive(stamp)),
                Effect::Interrupt(_) => admitted.for_each(|client| {
                    client.phase = Phase::Away;
                    client.told += 1;
                }),
                Effect::Refuse(index) => self.clients[index].phase = Phase::Away,
                Effect::Admit { subscriber, position, replay } => {
                    let client = &mut self.clients[subscriber];
                    let at = Some((position.epoch.parse().unwrap(), position.offset));
                    client.phase = Phase::Admitted;
                    match replay {
                        Some(replay) => replay.into_iter().for_each(|stamp| client.receive(stamp)),
                        None => client.told += usize::from(std::mem::replace(&mut client.seen, at).is_some()),
                    }
                    assert_eq!(client.seen, at, "the replay stops short");
                }
            }
        }
    }

    fn append(&mut self) {
        self.head += 1;
        self.live.push((self.epoch, self.head));
    }

    fn arrive(&mut self, stamp: Stamp) {
        let entry = Entry { offset: stamp.1, bytes: self.bytes, message: stamp };
        self.drive(|feed, out| feed.on_live(&stamp.0.to_string(), entry, out));
    }

    fn subscribe(&mut self, index: usize) {
        if self.clients[index].phase == Phase::Away {
            self.clients[index].phase = Phase::Waiting;
            let since = self.clients[index].seen.map(position);
            self.drive(|feed, out| feed.apply(index, since, out));
        }
    }

    /// Moves a read on by one of its two halves: the log's look, or the answer's arrival.
    fn advance_read(&mut self) {
        if let Some(page) = self.answer.take() {
            self.drive(|feed, out| feed.on_page(page, out));
        } else if let Some(after) = self.asked.take() {
            let first = after.unwrap_or(self.head).max(self.head.saturating_sub(self.keeps)) + 1;
            let offsets = (first..=self.head).take(self.rng.random_range(1..8));
            let entries =
                offsets.map(|offset| Entry { offset, bytes: self.bytes, message: (self.epoch, offset) });
            self.answer = Some(Page { head: position((self.epoch, self.head)), entries: entries.collect() });
        }
    }

    fn check_head(&mut self) {
        let head = position((self.epoch, self.head));
        self.drive(|feed, out| feed.on_head(&head, out));
    }

    fn step(&mut self, loses_data: bool) {
        let index = self.rng.random_range(0..self.clients.len());
        match self.rng.random_range(0..100) {
            0..25 => self.append(),
            25..50 if !self.live.is_empty() => {
                let at = self.rng.random_range(0..self.live.len().min(3));
                let stamp = if self.rng.random_bool(0.1) { self.live[at] } else { self.live.remove(at) };
                if self.rng.random_bool(0.8) {
                    self.arrive(stamp);
                }
            }
            50..70 => self.advance_read(),
            70..72 if self.answer.take().is_some() => self.drive(Feed::on_read_failed),
            72..82 => self.drive(Feed::on_tick),
            82..84 => self.check_head(),
            84..92 => self.subscribe(index),
            92..96 if self.clients[index].phase == Phase::Admitted => self.clients[index].phase = Phase::Away,
            // On another node, which may be ahead of this one.
            96..99 if self.clients[index].phase == Phase::Away => {
                self.clients[index].seen = Some((self.epoch, self.head));
            }
            99 if loses_data => {
                self.epoch += 1;
                self.head = self.rng.random_range(0..=self.head);
            }
            _ => {}
        }
    }

    /// With no more live messages, everybody must still reach the head.
    fn settle(&mut self) {
        for round in 0..400 {
            if round % 50 == 0 {
                self.check_head();
            }
            (0..self.clients.len()).for_each(|index| self.subscribe(index));
            self.advance_read();
            self.drive(Feed::on_tick);
        }
        for client in &self.clients {
            assert!(client.phase == Phase::Admitted);
            assert_eq!(client.seen, Some((self.epoch, self.head)));
        }
        assert!(self.asked.is_none() && self.answer.is_none() && !self.feed.needs_ticks(), "never at rest");
    }

    fn told(&self) -> usize {
        self.clients.iter().map(|client| client.told).sum()
    }
}

impl Client {
    fn receive(&mut self, stamp: Stamp) {
        assert_eq!(self.seen.map(|(epoch, offset)| (epoch, offset + 1)), Some(stamp), "out of turn");
        self.seen = Some(stamp);
    }
}

#[test]
fn while_the_log_keeps_everything_nobody_misses_anything() {
    for seed in 0..300 {
        let mut world = World::new(seed, u64::MAX);
        (0..500).for_each(|_| world.step(false));
        world.settle();
        assert_eq!(world.told(), 0, "seed {seed}");
    }
}

#[test]
fn when_the_log_loses_data_clients_get_an_exact_run_or_are_told() {
    let mut told = 0;
    for seed in 0..600 {
        let mut world = World::new(seed, [0, 1, 5, 1000][seed as usize % 4]);
        (0..500).for_each(|_| world.step(seed % 3 > 0));
        world.settle();
        told += world.told();
    }
    assert!(told > 0);
}

#[test]
fn crossed_messages_cost_no_read_and_a_short_log_no_interruption() {
    let mut world = World::new(0, 1);
    world.settle();
    (0..100).for_each(|_| world.append());
    let reads = world.reads;
    [2, 1, 4, 3].into_iter().for_each(|offset| world.arrive((0, offset)));
    assert_eq!(world.reads, reads);

    // The live feed is slow, not lossy.
    world.check_head();
    for offset in 5..=100 {
        (0..3).for_each(|_| world.drive(Feed::on_tick));
        world.advance_read();
        world.arrive((0, offset));
    }
    world.settle();
    assert_eq!(world.told(), 0);
}

#[test]
fn a_replay_is_refused_if_too_large_or_from_the_future() {
    let mut world = World::new(0, u64::MAX);
    world.bytes = MAX_REPLAY_BYTES / 10;
    (0..20).for_each(|_| world.append());
    for (client, offset) in world.clients.iter_mut().zip([9, 10, 21, u64::MAX]) {
        client.seen = Some((0, offset));
    }
    world.settle();
    assert_eq!(world.clients.iter().map(|client| client.told).collect::<Vec<_>>(), [1, 0, 1, 1]);
}

#[test]
fn an_offset_that_the_log_never_gave_out_is_forgotten() {
    let mut world = World::new(0, 10);
    world.settle();
    world.arrive((0, 500));
    world.settle();
    assert_eq!(world.told(), 0);
}
