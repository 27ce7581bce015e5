//! Who follows what: opening and closing topics, the feeds behind views, and the end of a subscription.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::connection::Terms;
use super::hub::{Hub, Notice};
use super::topics::Source;
use super::{ConnectionId, Subscriber, TopicId, meters};
use crate::auth::Namespace;
use crate::protocol::{Close, ErrorCode, PushEvent, Reply, Unsubscribe};
use crate::router::Sink;

/// From this code up, SDKs subscribe again.
const RESUBSCRIBE: u32 = 2500;

impl Hub {
    /// Has a connection's view, pending or accepted, follow a router channel. Following twice changes nothing.
    /// `None` means that the connection no longer has the view. The feature bounds how many it follows.
    pub fn follow(&mut self, connection: ConnectionId, view: TopicId, channel: &str) -> Option<TopicId> {
        let Source::View { owner } = self.topics.get(view)?.source else { return None };
        self.connection(connection).filter(|found| found.topics.contains(view.slot))?;
        let feed = self.open_topic(channel, Source::Feed { owner, view: view.slot }, None);
        let follower = &mut self.connections[connection.index()];
        if follower.topics.insert(feed) {
            follower.feeds += 1;
            self.topics[feed].subscribers.insert(connection.slot);
            self.subscriptions += 1;
        }
        Some(self.topics.id(feed))
    }

    pub fn unfollow(&mut self, connection: ConnectionId, feed: TopicId) {
        if self.topics.get(feed).is_some_and(|topic| topic.source.view().is_some()) {
            self.release(connection, feed.slot);
        }
    }

    /// A view's feed of this name, if anybody on this worker follows it.
    pub fn feed(&self, view: TopicId, channel: &str) -> Option<TopicId> {
        self.topics.get(view)?;
        self.topics.find(Some(view.slot), channel).map(|slot| self.topics.id(slot))
    }

    /// The feeds that a connection follows for a view.
    pub fn feeds(&self, connection: ConnectionId, view: TopicId) -> impl Iterator<Item = TopicId> {
        let follower = self.topics.get(view).and(self.connection(connection));
        let slots = follower.into_iter().flat_map(|follower| follower.topics.iter().copied());
        slots
            .filter(move |&slot| self.topics[slot].source.view() == Some(view.slot))
            .map(|slot| self.topics.id(slot))
    }

    /// The view that a feed serves.
    pub fn view_of(&self, feed: TopicId) -> Option<TopicId> {
        self.topics.get(feed)?.source.view().map(|view| self.topics.id(view))
    }

    /// A feed's followers, or a channel's accepted subscribers.
    pub fn followers(&self, topic: TopicId) -> impl Iterator<Item = ConnectionId> {
        self.topics
            .get(topic)
            .into_iter()
            .flat_map(|topic| topic.subscribers.iter())
            .map(|&slot| self.id(slot))
    }

    pub fn name(&self, topic: TopicId) -> Option<&Arc<str>> {
        self.topics.get(topic).map(|topic| &topic.name)
    }

    /// Resolves once each of these feeds is live or closed: whatever is published on them from then on arrives, or
    /// is reported as a gap. It waits for as long as a shard is down, so put a timeout around it.
    pub fn confirmed<I: IntoIterator<Item = TopicId>>(
        &mut self,
        feeds: I,
    ) -> impl Future<Output = ()> + use<I> {
        let (sender, mut receiver) = mpsc::channel(1);
        for feed in feeds {
            if self.topics.get(feed).is_some_and(|topic| topic.source.view().is_some() && !topic.is_live) {
                let waiting = self.awaited.entry(feed.slot).or_default();
                waiting.retain(|other| !other.is_closed());
                waiting.push(sender.clone());
            }
        }
        async move { _ = receiver.recv().await }
    }

    /// Ends one subscription, or refuses it if it is pending.
    pub fn end(&mut self, connection: ConnectionId, topic: TopicId, why: Unsubscribe) {
        let Some(found) = self.connection(connection).filter(|found| found.topics.contains(topic.slot))
        else {
            return;
        };
        let Some(channel) = self.topics.get(topic).filter(|topic| topic.source.view().is_none()) else {
            return;
        };
        let resubscribes = why.code >= RESUBSCRIBE;
        if let Some(ticket) = self.ticket(connection, topic.slot) {
            let code = if resubscribes { ErrorCode::Internal } else { ErrorCode::PermissionDenied };
            return self.refuse(ticket, code.because(why.reason));
        }
        meters::subscription_ended(why.code);
        // An SDK renews a server-side subscription only by reconnecting.
        if resubscribes && found.terms(topic.slot).is_some_and(|terms| terms.is_server_side) {
            let expired = why == Unsubscribe::expired();
            return self.close(
                connection,
                &if expired { Close::SUBSCRIPTION_EXPIRED } else { Close::INSUFFICIENT_STATE },
            );
        }
        let push = Reply::push(&*channel.name, PushEvent::Unsubscribe(why));
        self.try_send(connection, &push).expect("an unsubscribe has no payload");
        self.release(connection, topic.slot);
    }

    pub(super) fn end_channel(&mut self, connection: ConnectionId, channel: &str, why: Unsubscribe) {
        if let Some(topic) = self.topics.find(None, channel) {
            self.end(connection, self.topics.id(topic), why);
        }
    }

    pub(super) fn end_every(&mut self, connection: ConnectionId, why: &Unsubscribe) {
        let slots = self.connections[connection.index()].topics.iter().rev();
        for topic in slots.map(|&slot| self.topics.id(slot)).collect::<Vec<_>>() {
            self.end(connection, topic, why.clone());
        }
    }

    pub(super) fn end_all(&mut self, topic: u32, why: &Unsubscribe) {
        // From the back, so that the sorted list does not shift.
        while let Some(&slot) = self.topics[topic].subscribers.last() {
            self.end(self.id(slot), self.topics.id(topic), why.clone());
        }
    }

    /// The topic, if the connection is subscribed to this channel or about to be.
    pub(super) fn subscription(&self, id: ConnectionId, channel: &str) -> Option<u32> {
        let connection = self.connection(id)?;
        self.topics.find(None, channel).filter(|&topic| connection.topics.contains(topic))
    }

    pub(super) fn open_topic(
        &mut self,
        name: &str,
        source: Source,
        namespace: Option<Arc<Namespace>>,
    ) -> u32 {
        if let Some(slot) = self.topics.find(source.view(), name) {
            return slot;
        }
        let id = self.topics.insert(name, source, namespace);
        let name = self.topics[id.slot].name.clone();
        match source {
            Source::Router | Source::Feed { .. } => {
                self.shared.router.attach(name, self.inbox.clone(), id.key())
            }
            Source::Fed { .. } => self.shared.fed.lock().entry(name).or_default().push((self.index, id)),
            Source::View { .. } => {}
        }
        id.slot
    }

    /// Closes a topic if nobody is left on it, and returns what kind it was.
    pub(super) fn close_topic(&mut self, id: TopicId) -> Option<Source> {
        self.topics.get(id).filter(|topic| topic.subscribers.is_empty() && topic.joining.is_empty())?;
        let topic = self.topics.remove(id.slot);
        self.awaited.remove(&id.slot);
        match topic.source {
            Source::Router | Source::Feed { .. } => {
                self.shared.router.detach(&topic.name, &(self.inbox.clone() as Arc<dyn Sink>), id.key());
            }
            Source::Fed { .. } => {
                let mut fed = self.shared.fed.lock();
                if let Some(outlets) = fed.get_mut(&topic.name) {
                    outlets.retain(|(worker, _)| *worker != self.index);
                    if outlets.is_empty() {
                        fed.remove(&topic.name);
                    }
                }
            }
            Source::View { .. } => {}
        }
        Some(topic.source)
    }

    /// Takes a connection off a topic, and off a view's feeds with it. The client is told nothing.
    pub(super) fn release(&mut self, id: ConnectionId, topic: u32) {
        if !self.connection_mut(id).is_some_and(|connection| connection.topics.remove(topic)) {
            return;
        }
        let source = self.topics[topic].source;
        let topic_id = self.topics.id(topic);
        if let Source::View { .. } = source {
            for feed in self.feeds(id, topic_id).collect::<Vec<_>>().into_iter().rev() {
                self.release(id, feed.slot);
            }
        }
        let was_subscribed = self.topics[topic].subscribers.remove(id.slot);
        self.subscriptions -= usize::from(was_subscribed);

        let connection = &mut self.connections[id.index()];
        if source.view().is_some() {
            connection.feeds -= 1;
        } else {
            if was_subscribed {
                let terms = connection.take_terms(topic);
                self.notices.extend(self.subscriber(id, topic, &terms).map(Notice::Left));
            } else {
                self.stop_joining(id, topic);
            }
            let released = |owner| Notice::Released { owner, connection: id, topic: topic_id };
            self.notices.extend(source.owner().map(released));
            self.connections[id.index()].tidy();
        }
        if self.topics[topic].subscribers.is_empty() && self.topics[topic].joining.is_empty() {
            self.notices.push_back(Notice::Vacated(topic_id));
        }
    }

    pub(super) fn release_all(&mut self, id: ConnectionId) {
        while let Some(&topic) = self.connections[id.index()].topics.last() {
            self.release(id, topic);
        }
    }

    pub(super) fn subscriber(&self, id: ConnectionId, topic: u32, terms: &Terms) -> Option<Subscriber> {
        Some(Subscriber {
            client: self.client(id)?.clone(),
            channel: self.topics[topic].name.clone(),
            namespace: self.topics[topic].namespace.clone(),
            chan_info: terms.chan_info.clone(),
            overrides: terms.overrides,
        })
    }
}
