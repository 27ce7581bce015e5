//! A worker's loop: take in mail, read the sockets that are ready, flush the longest waiting, and let others run.

use std::any::Any;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, MissedTickBehavior};

use super::clock::{TICK, Tick};
use super::hub::{Hub, Notice};
use super::inbox::Mail;
use super::poller::Poller;
use super::repeats::Heard;
use super::topics::Source;
use super::upkeep::Upkeep;
use super::{Feature, Shared, control};

/// Few enough that new messages soon join the pass under way, and enough to outweigh a trip through the runtime.
const FLUSHES_PER_TURN: usize = 100;
/// Each turn also costs a round trip to every shard. When the queue is long, so is the wait, and fewer, longer
/// turns shorten it by more than they delay what comes in.
const TURNS_PER_PASS: usize = 16;
/// Taking in is far cheaper than writing, so these are reached only in a burst or an overload.
const MAIL_PER_TURN: usize = 4096;
const DELIVERIES_PER_TURN: u64 = 200_000;
const READS_AND_COMMANDS_PER_TURN: usize = 1024;
const READ_BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Worker {
    pub hub: Hub,
    pub poller: Poller,
    pub features: Vec<Box<dyn Feature>>,
    pub upkeep: Upkeep,
    pub mail: VecDeque<Mail>,
    pub orders: Heard,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, index: usize, features: Vec<Box<dyn Feature>>) -> io::Result<Self> {
        let (hub, poller) = (Hub::new(shared, index), Poller::new()?);
        hub.shared.router.attach(control::CHANNEL.into(), hub.inbox.clone(), control::TOPIC.key());
        let (upkeep, mail, orders) = Default::default();
        Ok(Self { hub, poller, features, upkeep, mail, orders })
    }

    /// The runtime's budget is off: it would make sockets look full or empty when they are not.
    pub fn run(mut self) -> impl Future<Output = Infallible> {
        unconstrained(async move {
            let started = Instant::now();
            let mut ticks = tokio::time::interval_at(started, TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            let mut buffer = vec![0; READ_BUFFER_BYTES];
            loop {
                let turn = Instant::now();
                let now = Tick(((turn - started).as_millis() / TICK.as_millis()) as u32);
                self.take_turn(now, &mut buffer);
                self.hub.meters.busy_micros.increment(turn.elapsed().as_micros() as u64);

                if self.has_work() {
                    tokio::task::yield_now().await;
                } else {
                    let (inbox, poller) = (&self.hub.inbox, &self.poller);
                    let mut waited = false;
                    poll_fn(|context| {
                        if std::mem::replace(&mut waited, true) {
                            return std::task::Poll::Ready(());
                        }
                        // Even with work at hand, the tasks that share this thread get their turn first.
                        if inbox.poll_filled(context).is_ready()
                            || poller.poll_events(context).is_ready()
                            || ticks.poll_tick(context).is_ready()
                        {
                            context.waker().wake_by_ref();
                        }
                        std::task::Poll::Pending
                    })
                    .await;
                }
            }
        })
    }

    fn has_work(&self) -> bool {
        self.hub.output.dirty() > 0 || !self.mail.is_empty() || !self.hub.ready.is_empty()
    }

    fn take_turn(&mut self, now: Tick, buffer: &mut [u8]) {
        let has_ticked = std::mem::replace(&mut self.hub.now, now) != now;
        self.hub.inbox.collect(&mut self.mail, &mut self.hub.ready);
        self.hear_sockets();
        self.take_mail();

        let mut work = 0;
        // A connection that asks for another turn gets it after the flushes.
        for _ in 0..self.hub.ready.len() {
            let Some(id) = self.hub.ready.pop_front_if(|_| work < READS_AND_COMMANDS_PER_TURN) else { break };
            work += 1 + self.attend(id, buffer);
            self.settle();
        }
        if has_ticked {
            self.tick();
        }

        for _ in 0..FLUSHES_PER_TURN.max(self.hub.output.dirty() / TURNS_PER_PASS) {
            let Some(slot) = self.hub.output.next_dirty() else { break };
            self.hub.flush(slot);
        }
        self.settle();
        self.shed();
        self.hub.meters.report();
    }

    fn take_mail(&mut self) {
        let enough = self.hub.output.queued() + DELIVERIES_PER_TURN;
        let buffer_limit = self.buffer_limit();
        for _ in 0..MAIL_PER_TURN {
            // With its buffers full, the worker writes before it takes more.
            let is_backed_up = self.hub.output.buffered() > buffer_limit && self.hub.output.dirty() > 0;
            let may_go_on = !is_backed_up && self.hub.output.queued() < enough;
            match self.mail.pop_front_if(|_| may_go_on) {
                None => break,
                Some(Mail::Event(topic, event)) => self.take_event(topic, event),
                Some(Mail::Overflow(topic, count)) => self.take_overflow(topic, count),
                Some(Mail::Published(id, command, outcome)) => self.hub.published(id, command, outcome),
                Some(Mail::Run(job)) => job(self),
            }
            self.settle();
        }
    }

    /// Tells the features what has happened, until that causes nothing more.
    pub fn settle(&mut self) {
        let Self { hub, features, .. } = self;
        while let Some(notice) = hub.notices.pop_front() {
            match notice {
                Notice::Joined(subscriber) => {
                    features.iter_mut().for_each(|feature| feature.joined(hub, &subscriber))
                }
                Notice::Left(subscriber) => {
                    features.iter_mut().for_each(|feature| feature.left(hub, &subscriber))
                }
                Notice::Released { owner, connection, topic } => {
                    features[owner].released(hub, connection, topic)
                }
                Notice::Vacated(topic) => {
                    if let Some(Source::Feed { owner, .. }) = hub.close_topic(topic) {
                        features[usize::from(owner)].feed_closed(topic);
                    }
                }
                Notice::Disconnected(client) => {
                    features.iter_mut().for_each(|feature| feature.disconnected(hub, &client));
                }
            }
        }
    }

    pub fn with_feature<F: Feature>(&mut self, job: impl FnOnce(&mut F, &mut Hub)) {
        let mut features = self.features.iter_mut().map(|feature| &mut **feature as &mut dyn Any);
        match features.find_map(|feature| feature.downcast_mut()) {
            Some(feature) => job(feature, &mut self.hub),
            None => tracing::error!("{} is not one of the gateway's features", std::any::type_name::<F>()),
        }
    }
}
