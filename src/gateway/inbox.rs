//! The one way into a worker from other tasks. Mail is handled in the order in which it was posted.
//!
//! Messages are bounded in bytes; the topics that lose one are reported after the mail that came before.
//! All other mail answers something that the worker began, or comes with a connection, and is bounded by those.

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::control;
use super::ids::{ConnectionId, TopicId};
use super::worker::Worker;
use crate::router::{Event, PublishError, Sink};

const ORDER_BYTES: usize = 4 * 1024 * 1024;

pub(super) enum Mail {
    Event(TopicId, Event),
    /// This many of the topic's messages did not fit.
    Overflow(TopicId, u64),
    Published(ConnectionId, u32, Result<(), PublishError>),
    Run(Box<dyn FnOnce(&mut Worker) + Send>),
}

#[derive(Default)]
struct Queues {
    mail: VecDeque<Mail>,
    message_bytes: usize,
    overflowed: foldhash::HashMap<TopicId, u64>,
    ready: Vec<ConnectionId>,
    sleeper: Option<Waker>,
}

pub(super) struct Inbox {
    queues: Mutex<Queues>,
    max_bytes: usize,
}

impl Inbox {
    pub fn new(max_bytes: usize) -> Self {
        Self { queues: Mutex::default(), max_bytes }
    }

    pub fn post(&self, mail: Mail) {
        self.change(|queues| queues.mail.push_back(mail));
    }

    pub fn run(&self, job: impl FnOnce(&mut Worker) + Send + 'static) {
        self.post(Mail::Run(Box::new(job)));
    }

    /// Says that a TLS connection's socket can be read or written.
    pub fn ring(&self, connection: ConnectionId) {
        self.change(|queues| queues.ready.push(connection));
    }

    /// Hands over the ready connections, and new mail once the worker has finished the last batch.
    pub fn collect(&self, mail: &mut VecDeque<Mail>, ready: &mut VecDeque<ConnectionId>) {
        let queues = &mut *self.queues.lock();
        ready.extend(queues.ready.drain(..));
        if mail.is_empty() {
            mem::swap(mail, &mut queues.mail);
            queues.message_bytes = 0;
            let overflowed = mem::take(&mut queues.overflowed);
            mail.extend(overflowed.into_iter().map(|(topic, count)| Mail::Overflow(topic, count)));
        }
    }

    pub fn poll_filled(&self, context: &Context) -> Poll<()> {
        let mut queues = self.queues.lock();
        if queues.mail.is_empty() && queues.ready.is_empty() {
            queues.sleeper = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn trim(&self) {
        self.queues.lock().mail.shrink_to(1024);
    }

    fn change(&self, change: impl FnOnce(&mut Queues)) {
        let mut queues = self.queues.lock();
        change(&mut queues);
        let sleeper = queues.sleeper.take();
        drop(queues);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
    }
}

impl Sink for Inbox {
    fn deliver(&self, key: u64, event: Event) {
        let topic = TopicId::from_key(key);
        self.change(|queues| {
            if let Event::Message(message) = &event {
                // Nobody could be told of a lost order, so orders have room of their own.
                let reserve = if topic == control::TOPIC { ORDER_BYTES } else { 0 };
                // Once full it stays full until collected, so no message follows a lost one unannounced.
                if queues.message_bytes >= self.max_bytes.saturating_add(reserve) {
                    *queues.overflowed.entry(topic).or_default() += 1;
                    return;
                }
                queues.message_bytes += size_of::<Mail>() + message.data.len() + message.meta.len();
            }
            queues.mail.push_back(Mail::Event(topic, event));
        });
    }
}
