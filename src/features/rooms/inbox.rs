//! `inbox`: one connection's unread badges, on one worker.
//!
//! It follows the user's hints and the feed of each of their rooms. An event only marks a badge as stale;
//! stale badges are read from the database in rounds, and those that differ are pushed. A badge is thus
//! never computed from events, and a removed member's is never pushed.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use bytes::Bytes;
use metrics::{Gauge, gauge};
use serde_json::json;

use super::event::{Hint, inbox_channel, room_channel, room_of};
use super::queries::Badge;
use super::{Rooms, meters};
use crate::auth::Namespace;
use crate::gateway::{Claim, ConnectionId, Feature, Hub, Pending, TopicId};
use crate::protocol::{ErrorCode, SubscribeResult, Unsubscribe};
use crate::router::Event;
use crate::store::StoreError;

const CHANNEL: &str = "inbox";
const MAX_ROOMS: usize = 4000;
const INBOXES_PER_ROUND: usize = 100;
const BADGES_PER_ROUND: usize = 2000;
/// Lets a busy room's messages share a round.
const REST: Duration = Duration::from_millis(25);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A node that dies between a commit and its publish leaves no gap to see, so each inbox is also
/// reloaded once in this many seconds.
const RELOAD_TICKS: usize = 60;

/// First in, first out, and nothing in it twice.
struct Queue<T>(VecDeque<T>, HashSet<T>);

impl<T: Clone + Eq + Hash> Queue<T> {
    fn new() -> Self {
        Self(VecDeque::new(), HashSet::new())
    }

    fn push(&mut self, item: T) {
        if self.1.insert(item.clone()) {
            self.0.push_back(item);
        }
    }

    fn pop(&mut self) -> Option<T> {
        self.0.pop_front().inspect(|item| _ = self.1.remove(item))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Stale {
    /// The badge of everybody who follows this room's feed.
    Room(TopicId),
    Badge(ConnectionId, String),
}

struct Inbox {
    user: String,
    view: TopicId,
    pending: Option<Box<Pending>>,
    /// What the client has been told.
    badges: HashMap<String, i64>,
}

#[derive(Default)]
struct Round {
    inboxes: Vec<ConnectionId>,
    badges: Vec<(ConnectionId, String)>,
}

/// By user, then by room.
type Loaded = HashMap<String, HashMap<String, i64>>;

pub struct Inboxes {
    rooms: Rooms,
    open: foldhash::HashMap<ConnectionId, Inbox>,
    /// New subscriptions, which go before the reloads.
    opening: Queue<ConnectionId>,
    reloads: Queue<ConnectionId>,
    stale: Queue<Stale>,
    is_busy: bool,
    ticks: usize,
    gauge: Gauge,
}

impl Inboxes {
    pub fn new(rooms: Rooms) -> Self {
        Self {
            rooms,
            open: Default::default(),
            opening: Queue::new(),
            reloads: Queue::new(),
            stale: Queue::new(),
            is_busy: false,
            ticks: 0,
            gauge: gauge!(meters::INBOXES),
        }
    }

    fn next_round(&mut self, hub: &Hub) -> Round {
        let waiting = std::iter::from_fn(|| self.opening.pop().or_else(|| self.reloads.pop()));
        let inboxes = waiting.filter(|connection| self.open.contains_key(connection));
        let mut round = Round { inboxes: inboxes.take(INBOXES_PER_ROUND).collect(), badges: Vec::new() };
        while round.badges.len() < BADGES_PER_ROUND
            && let Some(stale) = self.stale.pop()
        {
            match stale {
                Stale::Badge(connection, room) => round.badges.push((connection, room)),
                Stale::Room(feed) => {
                    let Some(room) = hub.name(feed).and_then(|name| room_of(name)) else { continue };
                    round.badges.extend(hub.followers(feed).map(|connection| (connection, room.into())));
                }
            }
        }
        round.badges.retain(|(connection, _)| self.open.contains_key(connection));
        round
    }

    /// One round at a time, so that an older answer never follows a newer one.
    fn work(&mut self, hub: &mut Hub) {
        if self.is_busy {
            return;
        }
        let round = self.next_round(hub);
        if round.inboxes.is_empty() && round.badges.is_empty() {
            return;
        }
        self.is_busy = true;
        let user = |connection| self.open[connection].user.clone();
        let users = round.inboxes.iter().map(user).collect();
        let pairs = round.badges.iter().map(|(connection, room)| (room.clone(), user(connection))).collect();
        hub.spawn(load(self.rooms.clone(), users, pairs), |this: &mut Self, hub, loaded| {
            let rest = this.finish(hub, round, loaded);
            let rested = async move {
                if let Some(rest) = rest {
                    tokio::time::sleep(rest).await;
                }
            };
            hub.spawn(rested, |this: &mut Self, hub, ()| {
                this.is_busy = false;
                this.work(hub);
            });
        });
    }

    /// Returns how long to rest.
    fn finish(
        &mut self,
        hub: &mut Hub,
        round: Round,
        loaded: Result<Loaded, StoreError>,
    ) -> Option<Duration> {
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                self.put_back(round, &error);
                return Some(REST_AFTER_FAILURE);
            }
        };
        let has_backlog = round.badges.len() >= BADGES_PER_ROUND || round.inboxes.len() == INBOXES_PER_ROUND;
        let nothing = HashMap::new();
        for connection in round.inboxes {
            if let Some(inbox) = self.open.get(&connection) {
                self.replace(hub, connection, loaded.get(&inbox.user).unwrap_or(&nothing));
            }
        }
        for (connection, room) in round.badges {
            if let Some(inbox) = self.open.get(&connection) {
                let unread = loaded.get(&inbox.user).and_then(|badges| badges.get(&room));
                self.set(hub, connection, &room, unread.copied());
            }
        }
        (!has_backlog && self.opening.is_empty()).then_some(REST)
    }

    fn put_back(&mut self, round: Round, error: &StoreError) {
        for connection in round.inboxes {
            match self.open.get_mut(&connection).and_then(|inbox| inbox.pending.take()) {
                Some(pending) => pending.refuse(error.clone()),
                None => self.reloads.push(connection),
            }
        }
        round
            .badges
            .into_iter()
            .for_each(|(connection, room)| self.stale.push(Stale::Badge(connection, room)));
    }

    fn replace(&mut self, hub: &mut Hub, connection: ConnectionId, badges: &HashMap<String, i64>) {
        let Some(inbox) = self.open.get_mut(&connection) else { return };
        if badges.len() > MAX_ROOMS
            && let Some(pending) = inbox.pending.take()
        {
            let limit = format_args!("inbox serves users with at most {MAX_ROOMS} rooms");
            return pending.refuse(ErrorCode::LimitExceeded.because(limit));
        }
        let (pending, known) = (inbox.pending.take(), inbox.badges.keys());
        let rooms: BTreeSet<_> = known.chain(badges.keys()).cloned().collect();
        // The hub sends nothing on a view that is still pending.
        rooms.iter().for_each(|room| self.set(hub, connection, room, badges.get(room).copied()));
        if let Some(pending) = pending {
            let listed =
                rooms.iter().filter_map(|room| Some(json!({"room": room, "unread": badges.get(room)?})));
            let data = json!({"rooms": Vec::from_iter(listed)}).to_string().into();
            hub.accept(*pending, SubscribeResult { data, ..SubscribeResult::default() });
        }
    }

    /// `None` means that the user is not a member.
    fn set(&mut self, hub: &mut Hub, connection: ConnectionId, room: &str, unread: Option<i64>) {
        let Some(inbox) = self.open.get_mut(&connection) else { return };
        let told = inbox.badges.get(room).copied();
        if told == unread {
            return;
        }
        let event = if let Some(unread) = unread {
            if told.is_none() {
                if inbox.badges.len() >= MAX_ROOMS {
                    return hub.end(connection, inbox.view, Unsubscribe::insufficient_state());
                }
                hub.follow(connection, inbox.view, &room_channel(room));
                // A message may have come between the read and now.
                self.stale.push(Stale::Badge(connection, room.into()));
            }
            inbox.badges.insert(room.into(), unread);
            json!({"type": "unread", "room": room, "unread": unread})
        } else {
            if let Some(feed) = hub.feed(inbox.view, &room_channel(room)) {
                hub.unfollow(connection, feed);
            }
            inbox.badges.remove(room);
            json!({"type": "removed", "room": room, "unread": 0})
        };
        hub.send(connection, inbox.view, Bytes::from(event.to_string()));
    }
}

async fn load(rooms: Rooms, users: Vec<String>, pairs: Vec<(String, String)>) -> Result<Loaded, StoreError> {
    let mut badges = if pairs.is_empty() { Vec::new() } else { rooms.badges(&pairs).await? };
    if !users.is_empty() {
        badges.retain(|badge| !users.contains(&badge.user));
        badges.extend(rooms.badges_of(&users).await?);
    }
    let mut loaded = Loaded::new();
    for Badge { room, user, unread } in badges {
        loaded.entry(user).or_default().insert(room, unread);
    }
    Ok(loaded)
}

impl Feature for Inboxes {
    fn claim(&self, channel: &str, _namespace: Option<&Namespace>) -> Option<Claim> {
        (channel == CHANNEL).then_some(Claim::View)
    }

    fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {
        let (connection, user, view) =
            (pending.client.connection, pending.client.user.clone(), pending.topic);
        hub.follow(connection, view, &inbox_channel(&user));
        self.open.insert(
            connection,
            Inbox { user, view, pending: Some(Box::new(pending)), badges: HashMap::new() },
        );
        self.gauge.increment(1);
        self.opening.push(connection);
        self.work(hub);
    }

    fn released(&mut self, _hub: &mut Hub, connection: ConnectionId, _topic: TopicId) {
        self.open.remove(&connection);
        self.gauge.decrement(1);
    }

    fn feed_event(&mut self, hub: &mut Hub, feed: TopicId, event: Event) {
        let is_room = hub.name(feed).is_some_and(|name| room_of(name).is_some());
        let about = match &event {
            Event::Gap => return,
            Event::Message(message) => Hint::of(message).and_then(|hint| hint.about),
            Event::Subscribed | Event::Resumed => None,
        };
        match (is_room, about) {
            // One member's cursor: their own inboxes get a hint of their own.
            (true, Some(_)) => return,
            (true, None) => self.stale.push(Stale::Room(feed)),
            (false, Some(room)) => {
                hub.followers(feed)
                    .for_each(|follower| self.stale.push(Stale::Badge(follower, room.clone())));
            }
            (false, None) => hub.followers(feed).for_each(|follower| self.reloads.push(follower)),
        }
        self.work(hub);
    }

    fn tick(&mut self, hub: &mut Hub) {
        self.ticks = (self.ticks + 1) % RELOAD_TICKS;
        let due = self.open.keys().filter(|connection| connection.index() % RELOAD_TICKS == self.ticks);
        due.for_each(|&connection| self.reloads.push(connection));
        self.work(hub);
    }
}
