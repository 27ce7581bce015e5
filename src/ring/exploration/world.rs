//! The two nodes, the coordinator, the shards and the wires between them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::ring::{
    Change, Envelope, Layout, Message, Phase, Route, RoutingState, ShardId,
    coordinator::next_state,
    listener::{Audience, Command, Listener},
    publisher::Publisher,
};

const CHANNEL: &str = "c";

/// The ring goes from shard 1 alone to shard 2 alone.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub messages: u8,
    /// The shard that the operator asks for instead, at any moment.
    pub second_thoughts: Option<u32>,
    /// How often the subscriber subscribes, at any moments. With 0 it is there from the start.
    pub subscribes_late: u8,
    /// How many of the subscriber's links break, at any moments.
    pub cuts: u8,
    /// The coordinator takes every node's acknowledgement for granted.
    pub ignores_barrier: bool,
    /// A PING counts as answered as soon as it is sent.
    pub skips_fence: bool,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    Lost,
    Overtaken,
    NeedlessGap,
    Stuck,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Coordinate,
    ChangeMind,
    PublisherLearns,
    ListenerLearns,
    Publish,
    Subscribe,
    Unsubscribe,
    Sweep,
    Wire(ShardId, Hop),
}

#[derive(Clone, Copy, Debug)]
pub enum Hop {
    SendBatch,
    RunBatch,
    ReadBatchReply,
    Connect,
    SendCommand,
    RunCommand,
    Read,
    Cut,
}

#[derive(Clone, Debug, Default)]
struct Reader {
    is_present: bool,
    is_confirmed: bool,
    received: Vec<u8>,
    in_gap: bool,
    saw_gap: bool,
}

impl Audience for Reader {
    fn is_empty(&self) -> bool {
        !self.is_present
    }

    fn confirm(&mut self, in_gap: bool) {
        self.is_confirmed = true;
        self.set_gap(in_gap || self.in_gap);
    }

    fn deliver(&mut self, message: Message) {
        if self.is_confirmed {
            self.received.push(message.data[0]);
        }
    }

    fn set_gap(&mut self, in_gap: bool) {
        self.in_gap = in_gap && self.is_confirmed;
        self.saw_gap |= self.in_gap;
    }
}

/// A shard with both nodes' connections to it.
#[derive(Clone, Debug, Default)]
struct Wire {
    batch: Vec<Envelope>,
    batch_reply: bool,
    is_connected: bool,
    command: Option<Command>,
    is_subscribed: bool,
    /// On the way to the subscriber: messages, and `None` for the answer to its command.
    output: VecDeque<Option<Envelope>>,
}

#[derive(Clone, Debug)]
pub struct World {
    current: Arc<Route>,
    target: u32,
    /// The shards of the current route, which its short `Debug` form leaves out.
    rings: [ShardId; 2],
    publisher: Publisher<()>,
    listener: Listener<Reader>,
    learnt: [u64; 2],
    wires: BTreeMap<ShardId, Wire>,
    published: u8,
    /// How many messages had been published when the subscription was confirmed.
    owed_after: Option<u8>,
    subscribes_left: u8,
    cuts_made: u8,
}

fn ring(shard: u32) -> Layout {
    thread_local!(static RINGS: [Layout; 3] = [1, 2, 3].map(|n| Layout { virtual_nodes: 1, ..Layout::of([n]) }));
    RINGS.with(|rings| rings[shard as usize - 1].clone())
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let first = ring(1).shards[0].id();
        let mut world = Self {
            current: Arc::new(Route::new(RoutingState::first(ring(1), 0, Change::default()), None)),
            target: 1,
            rings: [first; 2],
            publisher: Publisher::new(1),
            listener: Listener::default(),
            learnt: [0; 2],
            wires: BTreeMap::new(),
            published: 0,
            owed_after: None,
            subscribes_left: scenario.subscribes_late.max(1),
            cuts_made: 0,
        };
        let hop = |hop| Event::Wire(first, hop);
        let join = [Event::PublisherLearns, Event::ListenerLearns, hop(Hop::Connect), Event::Sweep];
        let subscribe = [Event::Subscribe, hop(Hop::SendCommand), hop(Hop::RunCommand), hop(Hop::Read)];
        for event in join.into_iter().chain(subscribe.into_iter().filter(|_| scenario.subscribes_late == 0)) {
            world = world.after(event, &scenario).unwrap();
        }
        Self { target: 2, ..world }
    }

    pub fn successors(&self, scenario: &Scenario) -> Vec<(Event, World)> {
        use {Event::*, Hop::*};
        let hops = [SendBatch, RunBatch, ReadBatchReply, Connect, SendCommand, RunCommand, Read, Cut];
        let on_wires = self.wires.keys().flat_map(|&shard| hops.map(|hop| Wire(shard, hop)));
        let events =
            [Coordinate, ChangeMind, PublisherLearns, ListenerLearns, Publish, Subscribe, Unsubscribe, Sweep];
        events
            .into_iter()
            .chain(on_wires)
            .filter_map(|event| Some((event, self.after(event, scenario)?)))
            .collect()
    }

    /// `is_final` means that nothing more can happen.
    pub fn check(&self, is_final: bool) -> Result<(), Fault> {
        let reader = self.reader();
        let steps = || reader.received.windows(2).map(|pair| i16::from(pair[1]) - i16::from(pair[0]));
        let owed = self.owed_after.map_or(0..0, |before| before..self.published);
        let has_hole = steps().any(|step| step > 1);
        let is_short = is_final && !owed.into_iter().all(|number| reader.received.contains(&number));
        let is_done = || {
            let subscribed =
                self.wires.iter().filter(|(_, wire)| wire.is_subscribed).map(|(&shard, _)| shard);
            self.current.state().phase == Phase::Stable
                && subscribed.eq([ring(self.target).shards[0].id()])
                && (reader.is_confirmed && !reader.in_gap && self.publisher.is_idle())
        };
        if steps().any(|step| step < 1) || (self.listener.counts().out_of_order > 0 && !reader.saw_gap) {
            Err(Fault::Overtaken)
        } else if (is_short || (has_hole && is_final)) && !reader.saw_gap {
            Err(Fault::Lost)
        } else if reader.saw_gap && self.cuts_made == 0 {
            Err(Fault::NeedlessGap)
        } else if is_final && !is_done() {
            Err(Fault::Stuck)
        } else {
            Ok(())
        }
    }

    fn reader(&self) -> Reader {
        self.listener.audience(CHANNEL).cloned().unwrap_or_default()
    }

    /// `None` if the event cannot happen now.
    fn after(&self, event: Event, scenario: &Scenario) -> Option<World> {
        let version = self.current.state().version;
        let is_present = self.listener.audience(CHANNEL).is_some_and(|reader| reader.is_present);
        let when = |is_possible: bool| is_possible.then(|| self.clone());
        let mut next;
        match event {
            Event::Coordinate => {
                let said = [self.publisher.acknowledged(), self.listener.acknowledged()];
                let said =
                    said.map(|said| if scenario.ignores_barrier { version } else { said.unwrap_or(0) });
                let state = next_state(self.current.state(), &ring(self.target), &Change::default(), said)?;
                next = self.clone();
                next.current = Arc::new(Route::new(state, Some(&self.current)));
                next.rings = [next.current.old_owner(CHANNEL), next.current.new_owner(CHANNEL)];
            }
            Event::ChangeMind => {
                next = when(self.target == 2 && scenario.second_thoughts.is_some())?;
                next.target = scenario.second_thoughts?;
            }
            Event::PublisherLearns => {
                next = when(self.learnt[0] < version)?;
                next.learnt[0] = version;
                next.publisher.apply(self.current.clone());
                self.rings.into_iter().for_each(|shard| next.publisher.set_up(shard, true));
            }
            Event::ListenerLearns => {
                next = when(self.learnt[1] < version)?;
                next.learnt[1] = version;
                next.listener.apply(self.current.clone());
            }
            Event::Publish => {
                next = when(self.published < scenario.messages)?;
                let message = Message { data: vec![self.published].into(), ..Message::default() };
                next.publisher.publish(CHANNEL.into(), message, ()).unwrap();
                next.published += 1;
            }
            Event::Subscribe => {
                next = when(!is_present && self.subscribes_left > 0)?;
                next.subscribes_left -= 1;
                next.listener.join(CHANNEL.into(), |reader| reader.is_present = true);
            }
            Event::Unsubscribe => {
                next = when(is_present && self.subscribes_left > 0)?;
                next.owed_after = None;
                next.listener.leave(CHANNEL, |reader| *reader = Reader::default());
            }
            Event::Sweep => {
                next = when(self.listener.is_sweeping())?;
                next.listener.sweep(usize::MAX);
            }
            Event::Wire(shard, hop) => next = self.after_hop(shard, hop, scenario)?,
        }
        next.tidy();
        Some(next)
    }

    fn after_hop(&self, shard: ShardId, hop: Hop, scenario: &Scenario) -> Option<World> {
        let wire = &self.wires[&shard];
        let is_possible = match hop {
            Hop::SendBatch => self.publisher.queued_bytes() > 0,
            Hop::RunBatch => !wire.batch.is_empty(),
            Hop::ReadBatchReply => wire.batch_reply,
            Hop::Connect => !wire.is_connected && self.listener.links().any(|link| link == shard),
            Hop::SendCommand => wire.is_connected && wire.command.is_none(),
            Hop::RunCommand => wire.command.is_some(),
            Hop::Read => !wire.output.is_empty(),
            Hop::Cut => wire.is_connected && self.cuts_made < scenario.cuts,
        };
        let mut next = is_possible.then(|| self.clone())?;
        let wire = next.wires.get_mut(&shard).unwrap();
        match hop {
            Hop::SendBatch => {
                let batch = Some(next.publisher.next_batch(shard)).filter(|batch| !batch.is_empty())?;
                wire.batch = batch.into_iter().map(|outgoing| outgoing.envelope).collect();
            }
            Hop::RunBatch => {
                let envelope = wire.batch.remove(0);
                wire.output.extend(wire.is_subscribed.then_some(Some(envelope)));
                wire.batch_reply = wire.batch.is_empty();
            }
            Hop::ReadBatchReply => {
                wire.batch_reply = false;
                next.publisher.batch_ended(shard);
            }
            Hop::Connect => {
                wire.is_connected = true;
                next.listener.link_up(shard);
            }
            Hop::SendCommand => match next.listener.next_command(shard, false)? {
                Command::Ping if scenario.skips_fence => next.listener.answered(shard),
                command => wire.command = Some(command),
            },
            Hop::RunCommand => {
                match wire.command.take()? {
                    Command::Subscribe(_) => wire.is_subscribed = true,
                    Command::Unsubscribe(_) => wire.is_subscribed = false,
                    Command::Ping | Command::Reconnect => {}
                }
                wire.output.push_back(None);
            }
            Hop::Read => match wire.output.pop_front()? {
                Some(envelope) => next.listener.received(shard, CHANNEL, envelope),
                None => next.listener.answered(shard),
            },
            Hop::Cut => {
                wire.disconnect();
                next.cuts_made += 1;
                next.listener.link_down(shard);
            }
        }
        Some(next)
    }

    /// Does what the router does after each call into the machines.
    fn tidy(&mut self) {
        while self.listener.take_woken().or(self.publisher.take_woken()).is_some() {}
        for shard in self.listener.links().chain(self.publisher.links()) {
            self.wires.entry(shard).or_default();
        }
        for (shard, wire) in &mut self.wires {
            if self.listener.links().all(|link| link != *shard) {
                wire.disconnect();
            }
        }
        if self.listener.audience(CHANNEL).is_some_and(|reader| reader.is_confirmed) {
            self.owed_after.get_or_insert(self.published);
        }
    }
}

impl Wire {
    fn disconnect(&mut self) {
        (self.is_connected, self.is_subscribed, self.command) = (false, false, None);
        self.output.clear();
    }
}
