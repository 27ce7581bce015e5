//! One channel's events as a stream, behind a bounded queue.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures_util::Stream;
use parking_lot::Mutex;

use super::{Event, Router, Sink};

const MAX_QUEUE_BYTES: usize = 64 << 20;

/// A confirmed subscription, and an endless [`Stream`] of its events. Dropping it unsubscribes.
///
/// A reader that falls 64 MiB behind delays nobody else: it gets [`Event::Gap`], and then
/// [`Event::Resumed`] once it has caught up.
pub struct Subscription {
    router: Router,
    channel: Arc<str>,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    bytes: usize,
    reader: Option<Waker>,
    is_overflowing: bool,
    is_link_in_gap: bool,
}

impl Queue {
    fn set_gap(&mut self, is_overflowing: bool, is_link_in_gap: bool) {
        let was_in_gap = self.is_overflowing || self.is_link_in_gap;
        (self.is_overflowing, self.is_link_in_gap) = (is_overflowing, is_link_in_gap);
        if was_in_gap != (is_overflowing || is_link_in_gap) {
            self.events.push_back(if was_in_gap { Event::Resumed } else { Event::Gap });
        }
    }

    fn push(&mut self, event: Event) {
        match &event {
            Event::Gap | Event::Resumed => self.set_gap(self.is_overflowing, event == Event::Gap),
            // Notices between nodes, such as joins and leaves.
            Event::Message(message) if message.data.is_empty() && !message.meta.is_empty() => {}
            Event::Message(_) if self.is_overflowing || self.bytes > MAX_QUEUE_BYTES => {
                self.set_gap(true, self.is_link_in_gap);
            }
            Event::Message(message) => {
                self.bytes += message.footprint();
                self.events.push_back(event);
            }
            Event::Subscribed => self.events.push_back(event),
        }
    }

    fn pop(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            self.set_gap(false, self.is_link_in_gap);
        }
        let event = self.events.pop_front();
        if let Some(Event::Message(message)) = &event {
            self.bytes -= message.footprint();
        }
        event
    }
}

impl Sink for Mutex<Queue> {
    fn deliver(&self, _: u64, event: Event) {
        let mut queue = self.lock();
        queue.push(event);
        if let Some(reader) = queue.reader.take() {
            reader.wake();
        }
    }
}

impl Subscription {
    pub(super) fn new(router: Router, channel: Arc<str>) -> Self {
        let queue = Arc::new(Mutex::new(Queue::default()));
        router.attach(channel.clone(), queue.clone(), 0);
        Self { router, channel, queue }
    }

    /// The next event. Cancelling the wait loses none.
    pub async fn recv(&mut self) -> Event {
        std::future::poll_fn(|context| self.poll_event(context)).await
    }

    fn poll_event(&self, context: &Context<'_>) -> Poll<Event> {
        let mut queue = self.queue.lock();
        let event = queue.pop();
        if event.is_none() {
            queue.reader = Some(context.waker().clone());
        }
        event.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.poll_event(context).map(Some)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.router.detach(&self.channel, &(self.queue.clone() as Arc<dyn Sink>), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::Message;

    #[test]
    fn a_reader_that_falls_behind_is_told_of_the_gap_and_of_its_end() {
        let message = Event::Message(Message { data: vec![0; 1 << 20].into(), ..Message::default() });
        let mut queue = Queue::default();
        (0..100).for_each(|_| queue.push(message.clone()));
        let events: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(events.len(), 66);
        assert_eq!(events[64..], [Event::Gap, Event::Resumed]);
        queue.push(message.clone());
        assert!(queue.pop() == Some(message));
    }
}
