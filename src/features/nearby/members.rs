//! The users who use the feature on this worker: where they are, and what they have chosen.
//!
//! Each follows their own two channels, to hear of their other devices' fixes and of changes to their account.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::calls::{Call, Replies, Reply};
use super::consent::Choices;
use super::meters;
use super::record::{Audience, Fix, Record, Signal, location_channel};
use super::report::Track;
use super::view::Kind;
use super::worker::{ViewKey, Worker};
use crate::features::users::{Notice, notice_channel};
use crate::gateway::{Client, ConnectionId, Hub, Remote};
use crate::router::{Event, Router, Sink};
use crate::store::{StoreError, now_ms};

/// Events that may wait for one worker. The log of changes makes up for a dropped notice.
const INBOX_LIMIT: usize = 100_000;
const NOTICES: u64 = 0;
const LOCATIONS: u64 = 1;

pub struct Member {
    pub user: Arc<str>,
    pub track: Track,
    /// `None` until first read.
    pub choices: Option<(Choices, Replies)>,
    pub views: SmallVec<[ViewKey; 1]>,
    /// Calls that wait for the choices to be read or changed. The gateway bounds them.
    pub waiting: VecDeque<(Call, Reply)>,
    pub is_changing: bool,
    /// The choices cannot be relied on until they are read.
    pub is_unsure: bool,
    /// How many changes have begun. A read that one has overtaken is out of date.
    pub changes: u32,
    is_reading: bool,
    is_outdated: bool,
    connections: SmallVec<[ConnectionId; 1]>,
    ear: Arc<dyn Sink>,
}

impl Member {
    pub fn is_ready(&self) -> bool {
        !self.is_unsure && !self.is_changing
    }
}

pub struct Members {
    by_user: HashMap<Arc<str>, Member>,
    router: Router,
    /// Marks this worker's own messages, which it need not hear.
    pub sender: Bytes,
    queued: Arc<AtomicUsize>,
}

impl Members {
    pub fn new(router: Router) -> Self {
        let sender = Bytes::from_static(rand::random::<[u8; 8]>().to_vec().leak());
        Self { by_user: HashMap::default(), router, sender, queued: Arc::default() }
    }

    pub fn get(&mut self, user: &str) -> Option<&mut Member> {
        self.by_user.get_mut(user)
    }

    pub fn find(&self, user: &str) -> Option<&Member> {
        self.by_user.get(user)
    }

    pub fn users(&self) -> Vec<Arc<str>> {
        self.by_user.keys().cloned().collect()
    }

    pub fn views_of(&self, user: &str) -> SmallVec<[ViewKey; 1]> {
        self.by_user.get(user).map(|member| member.views.clone()).unwrap_or_default()
    }

    pub fn join(&mut self, hub: &Hub, client: &Client) -> &mut Member {
        if !self.by_user.contains_key(&*client.user) {
            let user: Arc<str> = client.user.as_str().into();
            let (sender, queued) = (self.sender.clone(), self.queued.clone());
            let ear: Arc<dyn Sink> =
                Arc::new(Ear { user: user.clone(), remote: hub.remote(), sender, queued });
            self.router.attach(notice_channel(&user).into(), ear.clone(), NOTICES);
            self.router.attach(location_channel(&user).into(), ear.clone(), LOCATIONS);
            let member = Member {
                user: user.clone(),
                track: Track::default(),
                choices: None,
                views: SmallVec::new(),
                waiting: VecDeque::new(),
                is_changing: false,
                is_unsure: true,
                changes: 0,
                is_reading: false,
                is_outdated: false,
                connections: SmallVec::new(),
                ear,
            };
            self.by_user.insert(user, member);
        }
        let member = self.get(&client.user).expect("it was just added");
        if !member.connections.contains(&client.connection) {
            member.connections.push(client.connection);
        }
        member
    }

    pub fn leave(&mut self, client: &Client) {
        if let Some(member) = self.get(&client.user) {
            member.connections.retain(|connection| *connection != client.connection);
            self.retire_if_idle(&client.user);
        }
    }

    /// The calls of a client that has gone still count.
    fn retire_if_idle(&mut self, user: &str) {
        let is_idle = |member: &Member| {
            member.connections.is_empty()
                && member.waiting.is_empty()
                && !member.is_changing
                && !member.is_reading
        };
        if self.by_user.get(user).is_some_and(is_idle)
            && let Some(member) = self.by_user.remove(user)
        {
            self.router.detach(&notice_channel(user), &member.ear, NOTICES);
            self.router.detach(&location_channel(user), &member.ear, LOCATIONS);
        }
    }
}

/// Passes one member's events to their worker. A client with no view has no feeds to hear them through.
struct Ear {
    user: Arc<str>,
    remote: Remote,
    sender: Bytes,
    queued: Arc<AtomicUsize>,
}

impl Sink for Ear {
    fn deliver(&self, key: u64, event: Event) {
        if matches!(&event, Event::Message(message) if message.meta == self.sender) {
            return;
        }
        if self.queued.load(Ordering::Relaxed) >= INBOX_LIMIT {
            return meters::dropped(meters::INBOX_FULL, 1);
        }
        self.queued.fetch_add(1, Ordering::Relaxed);
        let user = self.user.clone();
        self.remote.run(move |worker: &mut Worker, hub| {
            worker.members.queued.fetch_sub(1, Ordering::Relaxed);
            worker.hear(hub, &user, key, event);
        });
    }
}

impl Worker {
    fn hear(&mut self, hub: &mut Hub, user: &Arc<str>, key: u64, event: Event) {
        let Some(member) = self.members.get(user) else { return };
        match (key, event) {
            (_, Event::Gap) => {}
            (NOTICES, Event::Message(message)) => {
                let notice = Notice::decode(&message.data);
                if notice.as_ref().is_some_and(Notice::is_erasure) {
                    self.forget_position(hub, user);
                }
                self.drop_friends(hub, user, &notice.unwrap_or_default().removed);
                self.reload(hub, user);
            }
            (NOTICES, _) => self.chores.check_soon(user),
            (_, Event::Message(message)) => match Signal::decode(&message.data) {
                Some(Signal::Record(record)) => self.hear_own(hub, user, record),
                Some(Signal::Ask) => self.repeat(user),
                _ => {}
            },
            (_, _) => {
                if !member.views.is_empty() {
                    self.shared.courier.ask(user, self.members.sender.clone());
                }
                self.chores.read_again(user);
            }
        }
    }

    /// Takes in a record of the member's own, from another device or from the cache.
    pub fn hear_own(&mut self, hub: &mut Hub, user: &str, record: Record) {
        let Some((member, fix)) = self.members.get(user).zip(record.fix) else { return };
        if member.track.hear(fix) {
            self.moved(hub, user, Some(fix));
        }
    }

    pub fn moved(&mut self, hub: &mut Hub, user: &str, fix: Option<Fix>) {
        for key in self.members.views_of(user) {
            let Some(view) = self.views.get(key) else { continue };
            view.list.move_to(fix.map(|fix| fix.place.point()));
            self.review(hub, key);
            if key.kind == Kind::Strangers {
                self.look_around(hub, key, fix);
            }
        }
    }

    fn forget_position(&mut self, hub: &mut Hub, user: &str) {
        if let Some(member) = self.members.get(user) {
            member.track = Track::default();
            self.moved(hub, user, None);
        }
    }

    fn drop_friends(&mut self, hub: &mut Hub, user: &str, former: &[String]) {
        for key in self.members.views_of(user).into_iter().filter(|key| key.kind == Kind::Friends) {
            let Some(topic) = self.views.get(key).map(|view| view.topic) else { continue };
            for friend in former {
                if let Some(feed) = hub.feed(topic, &location_channel(friend)) {
                    self.forbid(hub, key, feed);
                }
            }
        }
    }

    /// The member's latest fix under their latest consent.
    pub fn own_record(&mut self, user: &str) -> Option<Record> {
        let member = self.members.get(user)?;
        let fix = member.track.latest().filter(|fix| fix.received + self.shared.settings.ttl_ms() > now_ms());
        Some(Record { consent: member.choices.as_ref()?.0.consent, fix })
    }

    fn repeat(&mut self, user: &Arc<str>) {
        if let Some(record) = self.own_record(user).filter(|record| record.fix.is_some()) {
            self.shared.courier.publish(user, record, self.members.sender.clone());
        }
    }

    /// Something about the user has changed in the database.
    pub fn reload(&mut self, hub: &mut Hub, user: &Arc<str>) {
        let Some(member) = self.members.get(user) else { return };
        member.is_outdated = true;
        for key in self.members.views_of(user) {
            self.refresh(hub, key);
        }
        self.proceed(hub, user);
    }

    /// Runs the calls that can run, and reads the choices if they are missing or out of date.
    /// Updates do not wait for a second read: whoever receives them knows of a withdrawal by other means.
    pub fn proceed(&mut self, hub: &mut Hub, user: &Arc<str>) {
        while let Some(member) = self.members.get(user)
            && member.is_ready()
            && let Some((call, reply)) = member.waiting.pop_front()
        {
            self.run(hub, user, call, reply);
        }
        self.members.retire_if_idle(user);
        let Some(member) = self.members.get(user) else { return };
        let is_first = member.choices.is_none();
        if member.is_reading || member.is_changing || !(member.is_outdated || member.is_unsure) {
            return;
        }
        (member.is_reading, member.is_outdated) = (true, false);
        let (shared, user, changes) = (self.shared.clone(), user.clone(), member.changes);
        let read = async move {
            let cached = async { if is_first { shared.cache.read_one(&user).await.ok()? } else { None } };
            let (choices, cached) = tokio::join!(shared.consents.choices(&user), cached);
            (user, choices, cached)
        };
        hub.spawn(read, move |worker: &mut Self, hub, (user, choices, cached)| {
            worker.hear_own(hub, &user, cached.unwrap_or_default());
            worker.finish_reading(hub, &user, changes, choices);
        });
    }

    fn finish_reading(
        &mut self,
        hub: &mut Hub,
        user: &Arc<str>,
        changes: u32,
        read: Result<Choices, StoreError>,
    ) {
        let Some(member) = self.members.get(user) else { return };
        member.is_reading = false;
        match read {
            Ok(_) if member.changes != changes => member.is_outdated = true,
            Ok(choices) => self.adopt(hub, user, choices),
            Err(error) if member.is_unsure => {
                member.waiting.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone().into()))));
                return self.members.retire_if_idle(user);
            }
            Err(_) => self.chores.check_soon(user),
        }
        self.proceed(hub, user);
    }

    /// Takes on new choices. If the consent is new, it goes out with the latest fix or in its place.
    pub fn adopt(&mut self, hub: &mut Hub, user: &Arc<str>, choices: Choices) {
        let Some(member) = self.members.get(user) else { return };
        member.is_unsure = false;
        let (version, consent, replies) = (choices.version, choices.consent, Replies::new(&choices));
        let Some((before, _)) = member.choices.replace((choices, replies)) else { return };
        if (before.version != 0 && version == 0) || (before.consent.version != 0 && consent.version == 0) {
            self.forget_position(hub, user);
            // The erasure's own signal may have been lost with its notice.
            let mut ended = before.consent;
            (ended.version, ended.audience) = (ended.version + 1, Audience::Nobody);
            self.shared.courier.publish(user, Record::empty(ended), Bytes::new());
            self.shared.courier.store(user, Record::empty(ended));
        } else if consent != before.consent
            && let Some(record) = self.own_record(user)
        {
            self.shared.courier.publish(user, record, self.members.sender.clone());
            self.shared.courier.store(user, record);
        }
    }
}
