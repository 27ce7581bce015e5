//! One gateway worker's share of the feature: its state, and the hooks through which the gateway drives it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::Shared;
use super::feeds::Person;
use super::members::Members;
use super::meters::Meters;
use super::record::Signal;
use super::repair::Chores;
use super::strangers::Cell;
use super::view::{Kind, List};
use crate::auth::Namespace;
use crate::features::json::parse;
use crate::gateway::{Answer, Claim, Client, ConnectionId, Feature, Hub, Pending, Remote, TopicId};
use crate::protocol::{Error, ErrorCode};
use crate::router::Event;

pub struct Worker {
    pub(super) shared: Arc<Shared>,
    pub members: Members,
    pub views: Views,
    pub people: Slots<Person>,
    pub cells: HashMap<TopicId, Cell>,
    /// When to look at whether somebody has gone quiet. A person has one entry at most.
    pub expiries: BinaryHeap<Reverse<(i64, TopicId)>>,
    /// The topic of each kind of view, as last seen.
    pub topics: [Option<TopicId>; 2],
    pub chores: Chores,
    pub meters: Meters,
    serial: u64,
}

/// One connection's subscription.
pub struct View {
    pub list: List,
    /// The subscription and when it was asked for, until it is answered. Nothing is sent before that.
    pub pending: Option<Box<(Pending, Instant)>>,
    pub key: ViewKey,
    pub topic: TopicId,
    pub user: Arc<str>,
    pub radius_m: u32,
    /// The viewer's version when their circle was last read.
    pub version: i64,
    pub is_loading: bool,
    /// Something has changed since the load under way began.
    pub is_outdated: bool,
    /// For a view of strangers: the cell that it is centred on, those that it follows, and who hides from it.
    pub cell: Option<String>,
    pub cells: Vec<TopicId>,
    pub hidden_by: HashSet<String>,
}

/// Names one subscription, so that a late result cannot reach the connection's next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ViewKey {
    pub connection: ConnectionId,
    pub kind: Kind,
    serial: u64,
}

/// State by the index of a connection or a topic.
pub struct Slots<T>(Vec<Option<T>>);

impl<T> Slots<T> {
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index)?.as_ref()
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.0.get_mut(index)?.as_mut()
    }

    pub fn entry(&mut self, index: usize) -> &mut Option<T> {
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        &mut self.0[index]
    }
}

pub struct Views([Slots<View>; 2]);

impl Views {
    pub fn of(&mut self, connection: ConnectionId, kind: Kind) -> Option<&mut View> {
        self.0[kind as usize].get_mut(connection.index()).filter(|view| view.key.connection == connection)
    }

    pub fn get(&mut self, key: ViewKey) -> Option<&mut View> {
        self.of(key.connection, key.kind).filter(|view| view.key == key)
    }

    pub fn all(&self) -> impl Iterator<Item = &View> {
        self.0.iter().flat_map(|views| views.0.iter().flatten())
    }
}

#[derive(Deserialize)]
struct Options {
    radius_m: Option<f64>,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            members: Members::new(shared.router.clone()),
            shared,
            views: Views([Slots(Vec::new()), Slots(Vec::new())]),
            people: Slots(Vec::new()),
            cells: HashMap::default(),
            expiries: BinaryHeap::new(),
            topics: [None; 2],
            chores: Chores::default(),
            meters: Meters::new(),
            serial: 0,
        }
    }

    fn radius_m(&self, data: &[u8]) -> Result<u32, Error> {
        let settings = &self.shared.settings;
        let radius = parse::<Options>(data)?.radius_m.unwrap_or(settings.radius_m.into());
        if radius < 1.0 {
            return Err(ErrorCode::BadRequest.because("radius_m must be at least 1"));
        }
        Ok((radius.round() as u32).min(settings.max_radius_m))
    }
}

/// Runs `job` on the worker, from a task, and waits for its result.
pub async fn on_worker<T: Send + 'static>(
    remote: &Remote,
    job: impl FnOnce(&mut Worker, &mut Hub) -> Option<T> + Send + 'static,
) -> Option<T> {
    let (sender, result) = oneshot::channel();
    remote.run(|worker, hub| drop(sender.send(job(worker, hub))));
    result.await.ok()?
}

impl Feature for Worker {
    fn claim(&self, channel: &str, _: Option<&Namespace>) -> Option<Claim> {
        Kind::of(channel).map(|_| Claim::View)
    }

    fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {
        let Some(kind) = Kind::of(&pending.channel) else { return };
        let radius_m = match self.radius_m(&pending.request.data) {
            Ok(radius_m) => radius_m,
            Err(error) => return pending.refuse(error),
        };
        self.serial += 1;
        let key = ViewKey { connection: pending.client.connection, kind, serial: self.serial };
        let member = self.members.join(hub, &pending.client);
        member.views.push(key);
        let mut list = List::new(radius_m);
        list.move_to(member.track.latest().map(|fix| fix.place.point()));
        self.topics[kind as usize] = Some(pending.topic);
        *self.views.0[kind as usize].entry(key.connection.index()) = Some(View {
            list,
            key,
            topic: pending.topic,
            user: member.user.clone(),
            radius_m,
            pending: Some(Box::new((pending, Instant::now()))),
            version: 0,
            is_loading: false,
            is_outdated: false,
            cell: None,
            cells: Vec::new(),
            hidden_by: HashSet::new(),
        });
        self.meters.views(kind).increment(1);
        self.refresh(hub, key);
    }

    fn released(&mut self, _: &mut Hub, connection: ConnectionId, topic: TopicId) {
        for views in &mut self.views.0 {
            let is_it = |view: &mut View| view.key.connection == connection && view.topic == topic;
            let Some(view) = views.entry(connection.index()).take_if(is_it) else { continue };
            self.meters.views(view.key.kind).decrement(1);
            if let Some(member) = self.members.get(&view.user) {
                member.views.retain(|key| *key != view.key);
            }
        }
    }

    fn feed_event(&mut self, hub: &mut Hub, feed: TopicId, event: Event) {
        match event {
            Event::Message(message) => match Signal::decode(&message.data) {
                Some(Signal::Record(record)) => self.learn(hub, feed, [record]),
                Some(Signal::Revoked(viewer)) => self.revoke(hub, feed, viewer),
                Some(Signal::Present(user, record)) => self.notice_stranger(hub, feed, user, record),
                Some(Signal::Ask) | None => {}
            },
            Event::Gap => self.lose_link(feed),
            Event::Subscribed | Event::Resumed => self.gain_link(hub, feed),
        }
    }

    fn feed_closed(&mut self, feed: TopicId) {
        self.people.entry(feed.index()).take_if(|person| person.feed == feed);
        self.cells.remove(&feed);
    }

    fn rpc(
        &mut self,
        hub: &mut Hub,
        client: &Arc<Client>,
        method: &str,
        data: &Bytes,
    ) -> Option<Answer<Bytes>> {
        self.call(hub, client, method, data)
    }

    fn disconnected(&mut self, _: &mut Hub, client: &Arc<Client>) {
        self.members.leave(client);
    }

    fn tick(&mut self, hub: &mut Hub) {
        self.expire(hub);
        self.do_chores(hub);
    }
}
