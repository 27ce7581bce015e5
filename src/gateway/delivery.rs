//! From a topic's events to its subscribers' pending output.

use bytes::Bytes;

use super::output::{Encoded, PLACEHOLDER};
use super::reasons::{INBOX_FULL, NOT_JSON, UNKNOWN_FORMAT};
use super::topics::Source;
use super::worker::Worker;
use super::{ChannelEvent, ConnectionId, Envelope, Hub, TopicId, control, meters};
use crate::protocol::{Encoding, Member, Publication, PushEvent, Reply, Unsubscribe, json_payload};
use crate::router::{Event, Message};

/// Room for a push's own fields and a publisher's info, so that encoding seldom reallocates.
const PUSH_OVERHEAD: usize = 128;

impl Worker {
    pub fn take_event(&mut self, id: TopicId, event: Event) {
        if id == control::TOPIC {
            return self.take_order(event);
        }
        let hub = &mut self.hub;
        let Some(source) = hub.topics.get(id).map(|topic| topic.source) else { return };
        match event {
            Event::Message(_) => hub.meters.received.increment(1),
            Event::Gap => hub.topics[id.slot].is_live = false,
            Event::Subscribed | Event::Resumed => {
                hub.topics[id.slot].is_live = true;
                hub.awaited.remove(&id.slot);
            }
        }
        match (source, event) {
            (Source::Feed { owner, .. }, event) => {
                self.features[usize::from(owner)].feed_event(hub, id, event)
            }
            (_, Event::Message(message)) => hub.deliver(id.slot, &message),
            (_, Event::Subscribed | Event::Resumed) => hub.admit_waiting(id.slot),
            (_, Event::Gap) => {}
        }
    }

    /// The worker fell so far behind that messages were dropped. Nobody may go on as if they had not been.
    pub fn take_overflow(&mut self, id: TopicId, count: u64) {
        meters::dropped(INBOX_FULL, count);
        let Some(topic) = self.hub.topics.get(id) else { return };
        match topic.source {
            Source::Feed { .. } if topic.is_live => {
                self.take_event(id, Event::Gap);
                self.take_event(id, Event::Resumed);
            }
            Source::Feed { .. } => {}
            _ => self.hub.end_all(id.slot, &Unsubscribe::insufficient_state()),
        }
    }
}

impl Hub {
    /// Sends a JSON value as a publication on one connection's view, unless that is pending or has ended.
    pub fn send(&mut self, connection: ConnectionId, view: TopicId, data: Bytes) {
        let is_subscribed =
            self.topics.get(view).is_some_and(|view| view.subscribers.contains(connection.slot));
        if is_subscribed
            && self.connection(connection).is_some()
            && let Some(publication) = checked(data)
        {
            let bytes =
                encode(self.output.encoding(connection.slot), &self.topics[view.slot].name, &publication);
            self.output.send(connection.slot, bytes);
            self.meters.deliveries.increment(1);
        }
    }

    /// Sends a JSON value, encoded once, on the view of each follower of a feed that `wants` it.
    /// Given a view, it goes to the view's subscribers.
    ///
    /// A connection may follow feeds while its view is pending. `wants` must say no for it, because nothing may
    /// come before the reply.
    pub fn fan_out(&mut self, feed: TopicId, data: Bytes, mut wants: impl FnMut(ConnectionId) -> bool) {
        self.fan_out_view(feed, data, Encoded::plain, |connection| wants(connection).then_some(0));
    }

    /// [`Self::fan_out`] for a JSON object with at least one field, to which each recipient's own number is added
    /// as `field`. A recipient is skipped by giving it none. Numbers stop at 99,999,999.
    pub fn fan_out_numbered(
        &mut self,
        feed: TopicId,
        object: &[u8],
        field: &str,
        number: impl FnMut(ConnectionId) -> Option<u32>,
    ) {
        let open = object.trim_ascii_end().strip_suffix(b"}").unwrap_or_default();
        let data = [open, b",\"", field.as_bytes(), b"\":", PLACEHOLDER, b"}"].concat();
        self.fan_out_view(feed, data.into(), Encoded::numbered, number);
    }

    fn fan_out_view(
        &mut self,
        feed: TopicId,
        data: Bytes,
        finish: fn(Vec<u8>) -> Encoded,
        filter: impl FnMut(ConnectionId) -> Option<u32>,
    ) {
        let Some((topic, publication)) = self.topics.get(feed).zip(checked(data)) else { return };
        let channel = &self.topics[topic.source.view().unwrap_or(feed.slot)].name;
        let encode = |encoding| finish(encode(encoding, channel, &publication));
        self.meters.deliveries.increment(self.output.fan_out(&topic.subscribers, encode, filter) as u64);
    }

    fn deliver(&mut self, topic: u32, message: &Message) {
        let topic = &self.topics[topic];
        let Some(mut envelope) = Envelope::open(message) else { return meters::dropped(UNKNOWN_FORMAT, 1) };
        let is_binary = topic.namespace.as_ref().is_some_and(|namespace| namespace.binary);
        if !is_binary && envelope.check_json().is_err() {
            return meters::dropped(NOT_JSON, 1);
        }
        let member = |info: &_| Member { info: Some(Clone::clone(info)) };
        let encode = |encoding| {
            Encoded::plain(match &envelope.event {
                ChannelEvent::Publication(publication) => encode(encoding, &topic.name, publication),
                ChannelEvent::Join(info) => encode_push(encoding, &topic.name, PushEvent::Join(member(info))),
                ChannelEvent::Leave(info) => {
                    encode_push(encoding, &topic.name, PushEvent::Leave(member(info)))
                }
            })
        };
        let deliveries = self.output.fan_out(&topic.subscribers, encode, |_| Some(0));
        self.meters.deliveries.increment(deliveries as u64);

        if self.probes > 0 && deliveries > 0 && envelope.published_at != 0 {
            self.probes -= 1;
            self.output.probe(topic.subscribers[rand::random_range(..deliveries)], envelope.published_at);
        }
    }
}

fn checked(data: Bytes) -> Option<Publication> {
    let data = json_payload(data).inspect_err(|_| meters::dropped(NOT_JSON, 1)).ok()?;
    Some(Publication { data, ..Publication::default() })
}

fn encode(encoding: Encoding, channel: &str, publication: &Publication) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(PUSH_OVERHEAD + channel.len() + publication.data.len());
    encoding.encode_publication(channel, publication, &mut bytes);
    bytes
}

fn encode_push(encoding: Encoding, channel: &str, event: PushEvent) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding.encode(&Reply::push(channel, event), &mut bytes).expect("its payloads were checked");
    bytes
}
