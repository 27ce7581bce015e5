//! The people whom a worker's views follow, and the way from their records to clients. This is the hot path.
//!
//! A position is encoded once for all its viewers. Each costs a search, a range test and, if in range, a root.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::value::RawValue;

use super::geo::Point;
use super::record::{Fix, Record, subject};
use super::repair::Link;
use super::view::{Change, Kind};
use super::worker::{Slots, ViewKey, Worker};
use crate::features::json::json;
use crate::gateway::{Hub, TopicId};
use crate::store::now_ms;

/// One user, as one kind of view knows them.
pub struct Person {
    /// What viewers see, which lags `record` while the link is in doubt. A stranger's is snapped.
    pub sight: Option<(Point, Fix)>,
    pub feed: TopicId,
    pub link: Link,
    kind: Kind,
    record: Record,
    has_expiry: bool,
}

impl Person {
    pub fn new(feed: TopicId, kind: Kind) -> Self {
        Self { sight: None, feed, link: Link::Opening, kind, record: Record::default(), has_expiry: false }
    }
}

impl Slots<Person> {
    pub fn on(&mut self, feed: TopicId) -> Option<&mut Person> {
        self.get_mut(feed.index()).filter(|person| person.feed == feed)
    }

    pub fn locate(&self, person: usize) -> Option<&Point> {
        self.get(person)?.sight.as_ref().map(|(point, _)| point)
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "location")]
pub struct Location<'a> {
    user: &'a str,
    lat: f64,
    lon: f64,
    updated_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    distance_m: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<&'a RawValue>,
}

impl<'a> Location<'a> {
    pub fn new(user: &'a str, fix: &Fix, distance_m: Option<u32>) -> Self {
        let (lat, lon) = fix.place.degrees();
        Self { user, lat, lon, updated_at: fix.at, distance_m, profile: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "gone")]
struct Gone<'a> {
    user: &'a str,
}

/// The user or cell of an open feed.
pub fn name(hub: &Hub, feed: TopicId) -> &str {
    hub.name(feed).map_or("", |channel| subject(channel))
}

impl Worker {
    /// Takes in records of one person, and tells their viewers whatever follows from the latest.
    pub fn learn(&mut self, hub: &mut Hub, feed: TopicId, records: impl IntoIterator<Item = Record>) {
        let Some(person) = self.people.on(feed) else { return };
        for record in records {
            person.record.advance(record.for_audience(person.kind.audience()));
        }
        let ttl = self.shared.settings.ttl_ms();
        person.record.fix.take_if(|fix| fix.received + ttl <= now_ms());
        let (kind, seen) = (person.kind, person.sight.map(|(_, fix)| fix));
        let fix = match person.record.fix {
            // The gap may have swallowed a revocation.
            Some(_) if person.link.is_in_doubt() => seen.filter(|fix| fix.received + ttl > now_ms()),
            fix if kind == Kind::Strangers => fix.map(Fix::snapped),
            fix => fix,
        };
        if let Some(fix) = fix
            && !std::mem::replace(&mut person.has_expiry, true)
        {
            self.expiries.push(Reverse((fix.received + ttl, feed)));
        }
        if fix == seen {
            return;
        }
        person.sight = fix.map(|fix| (fix.place.point(), fix));

        let point = person.sight.as_ref().map(|(point, _)| point);
        let mut see = |connection| {
            let view = self.views.of(connection, kind).filter(|view| view.pending.is_none())?;
            view.list.see(feed.index(), point)
        };
        let gone = |hub: &Hub| json(&Gone { user: name(hub, feed) });
        let Some(fix) = fix else {
            return hub.fan_out(feed, gone(hub), |connection| see(connection).is_some());
        };
        let mut left_behind = Vec::new();
        let location = json(&Location::new(name(hub, feed), &fix, None));
        hub.fan_out_numbered(feed, &location, "distance_m", |connection| match see(connection)? {
            Change::At(metres) => Some(metres),
            Change::Gone => {
                left_behind.push(connection);
                None
            }
        });
        if !left_behind.is_empty() {
            left_behind.sort_unstable();
            hub.fan_out(feed, gone(hub), |connection| left_behind.binary_search(&connection).is_ok());
        }
    }

    /// Brings one list up to date with its viewer's position and with everybody who is allowed in it.
    pub fn review(&mut self, hub: &mut Hub, key: ViewKey) {
        let Some(view) = self.views.get(key).filter(|view| view.pending.is_none()) else { return };
        let (people, topic) = (&self.people, view.topic);
        let tell = |person, change| {
            let Some(Person { feed, sight, .. }) = people.get(person) else { return };
            let user = name(hub, *feed);
            let data = match (change, sight) {
                (Change::At(metres), Some((_, fix))) => json(&Location::new(user, fix, Some(metres))),
                _ => json(&Gone { user }),
            };
            hub.send(key.connection, topic, data);
        };
        view.list.review(|person| people.locate(person), tell);
    }

    /// Takes one person out of one view.
    pub fn forbid(&mut self, hub: &mut Hub, key: ViewKey, feed: TopicId) {
        let Some(view) = self.views.get(key) else { return };
        if view.list.forbid(feed.index()).is_some() {
            hub.send(key.connection, view.topic, json(&Gone { user: name(hub, feed) }));
        }
        hub.unfollow(key.connection, feed);
    }

    /// Acts first and asks the database afterwards, which puts it right if the signal is out of date.
    pub fn revoke(&mut self, hub: &mut Hub, feed: TopicId, viewer: &str) {
        let Some(kind) = self.people.on(feed).map(|person| person.kind) else { return };
        for key in self.members.views_of(viewer).into_iter().filter(|key| key.kind == kind) {
            self.forbid(hub, key, feed);
            self.refresh(hub, key);
        }
    }

    /// Removes those who have gone quiet.
    pub fn expire(&mut self, hub: &mut Hub) {
        let now = now_ms();
        while let Some(&Reverse((time, feed))) = self.expiries.peek()
            && time <= now
        {
            self.expiries.pop();
            if let Some(person) = self.people.on(feed) {
                person.has_expiry = false;
                self.learn(hub, feed, None);
            }
        }
    }
}
