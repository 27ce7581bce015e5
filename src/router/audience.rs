//! Those within the node who follow one channel.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ring::{Message, listener::Audience};

/// What happens on a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Everything published from now on will come. It is each [`Sink`]'s first event; a
    /// [`super::Subscription`] has had it already.
    Subscribed,
    /// A publication.
    Message(Message),
    /// Messages may be lost from here on. None is doubled or reordered.
    Gap,
    /// The gap is over. This is the moment to reload whatever the lost messages would have changed.
    Resumed,
}

/// Receives the events of the channels that it is attached to.
pub trait Sink: Send + Sync {
    /// Runs under the router's lock: put the event in a queue, and do not call the router.
    fn deliver(&self, key: u64, event: Event);
}

struct Attachment {
    sink: Arc<dyn Sink>,
    key: u64,
    is_confirmed: bool,
}

#[derive(Default)]
pub(super) struct Sinks(SmallVec<[Attachment; 1]>);

impl Sinks {
    pub fn add(&mut self, sink: Arc<dyn Sink>, key: u64) {
        self.0.push(Attachment { sink, key, is_confirmed: false });
    }

    pub fn remove(&mut self, sink: &Arc<dyn Sink>, key: u64) {
        if let Some(index) = self.0.iter().position(|one| one.key == key && Arc::ptr_eq(&one.sink, sink)) {
            self.0.swap_remove(index);
        }
    }

    fn tell(&self, event: Event) {
        let mut confirmed = self.0.iter().filter(|one| one.is_confirmed);
        // The last gets the event itself: the first clone of a payload allocates.
        let Some(last) = confirmed.next_back() else { return };
        confirmed.for_each(|one| one.sink.deliver(one.key, event.clone()));
        last.sink.deliver(last.key, event);
    }
}

impl Audience for Sinks {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn confirm(&mut self, in_gap: bool) {
        for one in self.0.iter_mut().filter(|one| !one.is_confirmed) {
            one.is_confirmed = true;
            one.sink.deliver(one.key, Event::Subscribed);
            if in_gap {
                one.sink.deliver(one.key, Event::Gap);
            }
        }
    }

    fn deliver(&mut self, message: Message) {
        self.tell(Event::Message(message));
    }

    fn set_gap(&mut self, in_gap: bool) {
        self.tell(if in_gap { Event::Gap } else { Event::Resumed });
    }
}
