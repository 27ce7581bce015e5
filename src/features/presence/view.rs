//! The `presence` view of one worker's connections.
//!
//! Whatever may have changed what a subscriber should see only marks it as doubtful. One round at a time
//! reads the doubtful statuses and permissions, and sends the differences. So events cannot cross or double,
//! each is checked as it is sent, and a slow recheck of everybody makes up for any lost message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Presence;
use super::answer::{Query, Statuses};
use super::meters::Degraded;
use super::plugin::Plugin;
use super::roster::{self, Status};
use crate::features::json::parse;
use crate::gateway::{Client, ConnectionId, Hub, Pending, TopicId};
use crate::protocol::SubscribeResult;

/// A subscriber does not wait longer for a shard that is down. It catches up when the shard is back.
const FEED_PATIENCE: Duration = Duration::from_millis(500);
/// A pair is a subscriber and a user they watch.
const PAIRS_PER_ROUND: usize = 4000;
const RECHECK_TICKS: usize = 30;
const RECHECKED_PAIRS_PER_TICK: usize = 20_000;

struct Watcher {
    client: Arc<Client>,
    view: TopicId,
    /// Tells this subscription from the connection's next.
    serial: u64,
    /// Until the first round answers it.
    pending: Option<Box<Pending>>,
    /// False until its feeds are confirmed.
    is_ready: bool,
    /// It has had a degraded answer, and is owed a full one.
    is_degraded: bool,
    /// In the order of their feeds.
    shown: Box<[(TopicId, Status)]>,
    /// Indexes into `shown`. The watcher is in the queue while there are any.
    doubts: BTreeSet<usize>,
}

/// One watcher's part in a round.
struct Check {
    connection: ConnectionId,
    serial: u64,
    /// Each doubt, and its place among the round's feeds.
    doubts: Vec<(usize, usize)>,
}

pub struct View {
    presence: Presence,
    watchers: BTreeMap<ConnectionId, Watcher>,
    queue: VecDeque<ConnectionId>,
    serial: u64,
    is_reading: bool,
    /// Those whose round failed. They wait for the next tick.
    failed: BTreeSet<ConnectionId>,
    last_rechecked: Option<ConnectionId>,
    /// Thirtieths of a watcher that the recheck is behind by.
    recheck_debt: usize,
}

impl View {
    pub fn new(presence: Presence) -> Self {
        Self {
            presence,
            watchers: BTreeMap::new(),
            queue: VecDeque::new(),
            serial: 0,
            is_reading: false,
            failed: BTreeSet::new(),
            last_rechecked: None,
            recheck_debt: 0,
        }
    }

    pub fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {
        let inner = &self.presence.0;
        let users =
            match parse::<Query>(&pending.request.data).and_then(|q| q.users(inner.settings.max_users)) {
                Ok(users) => users,
                Err(error) => return pending.refuse(error),
            };
        inner.meters.subscribes.increment(1);
        if users.is_empty() {
            hub.accept(pending, reply(&Statuses::new([])));
            return;
        }
        let (connection, view) = (pending.client.connection, pending.topic);
        let follow = |user: &String| hub.follow(connection, view, &roster::feed(user));
        let Some(mut feeds) = users.iter().map(follow).collect::<Option<Vec<_>>>() else { return };
        feeds.sort_unstable();
        self.serial += 1;
        let serial = self.serial;
        let watcher = Watcher {
            client: pending.client.clone(),
            view,
            serial,
            pending: Some(Box::new(pending)),
            is_ready: false,
            is_degraded: false,
            shown: feeds.iter().map(|&feed| (feed, Status::Unknown)).collect(),
            doubts: BTreeSet::new(),
        };
        if self.watchers.insert(connection, watcher).is_none() {
            inner.meters.watchers.increment(1);
        }
        let confirmed = tokio::time::timeout(FEED_PATIENCE, hub.confirmed(feeds));
        hub.spawn(confirmed, move |Plugin { view, .. }: &mut Plugin, hub, _| {
            if let Some(watcher) = view.watchers.get_mut(&connection).filter(|found| found.serial == serial) {
                watcher.is_ready = true;
                view.doubt(connection, None);
                view.start_round(hub);
            }
        });
    }

    pub fn release(&mut self, connection: ConnectionId) {
        if self.watchers.remove(&connection).is_some() {
            self.presence.0.meters.watchers.decrement(1);
        }
    }

    pub fn feed_changed(&mut self, hub: &mut Hub, feed: TopicId) {
        hub.followers(feed).for_each(|connection| self.doubt(connection, Some(feed)));
        self.start_round(hub);
    }

    /// These users' friends, rooms or hiding may have changed.
    pub fn users_changed(&mut self, hub: &mut Hub, users: &[String]) {
        let Some(view) = self.watchers.values().next().map(|watcher| watcher.view) else { return };
        for user in users {
            hub.connections_of(user).into_iter().for_each(|connection| self.doubt(connection, None));
            if let Some(feed) = hub.feed(view, &roster::feed(user)) {
                hub.followers(feed).for_each(|connection| self.doubt(connection, Some(feed)));
            }
        }
        self.start_round(hub);
    }

    pub fn tick(&mut self, hub: &mut Hub) {
        std::mem::take(&mut self.failed).into_iter().for_each(|connection| self.doubt(connection, None));
        self.recheck_debt += self.watchers.len();
        let mut pairs = 0;
        while self.recheck_debt >= RECHECK_TICKS && pairs < RECHECKED_PAIRS_PER_TICK {
            let after = self.last_rechecked.map_or(Bound::Unbounded, Bound::Excluded);
            let mut in_turn = self.watchers.range((after, Bound::Unbounded)).chain(&self.watchers);
            let Some((&connection, watcher)) = in_turn.next() else { break };
            pairs += watcher.shown.len();
            self.recheck_debt -= RECHECK_TICKS;
            self.last_rechecked = Some(connection);
            self.doubt(connection, None);
        }
        self.recheck_debt %= RECHECK_TICKS;
        self.start_round(hub);
    }

    /// Marks one of a watcher's users, or all of them.
    fn doubt(&mut self, connection: ConnectionId, feed: Option<TopicId>) {
        let Some(watcher) = self.watchers.get_mut(&connection).filter(|found| found.is_ready) else { return };
        let was_queued = !watcher.doubts.is_empty();
        match feed.filter(|_| !watcher.is_degraded) {
            Some(feed) => watcher.doubts.extend(watcher.shown.binary_search_by_key(&feed, |shown| shown.0)),
            None => watcher.doubts = (0..watcher.shown.len()).collect(),
        }
        match (&watcher.pending, was_queued) {
            (_, true) => {}
            (Some(_), false) => self.queue.push_front(connection),
            (None, false) => self.queue.push_back(connection),
        }
    }

    fn start_round(&mut self, hub: &mut Hub) {
        if self.is_reading {
            return;
        }
        let (mut checks, mut viewers, mut pairs) = (Vec::new(), Vec::new(), 0);
        let (mut feeds, mut places) = (Vec::new(), HashMap::default());
        while pairs < PAIRS_PER_ROUND
            && let Some(connection) = self.queue.pop_front()
        {
            let Some(watcher) = self.watchers.get_mut(&connection).filter(|found| !found.doubts.is_empty())
            else {
                continue;
            };
            let place = |doubt: usize| {
                let feed = watcher.shown[doubt].0;
                let place = places.entry(feed).or_insert_with(|| {
                    feeds.push(hub.name(feed).cloned().unwrap_or_default());
                    feeds.len() - 1
                });
                (doubt, *place)
            };
            let doubts: Vec<_> = std::mem::take(&mut watcher.doubts).into_iter().map(place).collect();
            pairs += doubts.len();
            viewers.push(watcher.client.clone());
            checks.push(Check { connection, serial: watcher.serial, doubts });
        }
        if checks.is_empty() {
            return;
        }
        self.is_reading = true;
        let presence = self.presence.clone();
        let read = async move { (read(&presence, &viewers, &feeds, &checks).await, feeds, checks) };
        hub.spawn(read, |Plugin { view, .. }: &mut Plugin, hub, (statuses, feeds, checks)| {
            for (index, check) in checks.iter().enumerate() {
                view.show(hub, check, &feeds, statuses.as_ref().ok().map(|all| all[index].as_slice()));
            }
            view.is_reading = false;
            view.start_round(hub);
        });
    }

    /// Tells one watcher what a round found. `statuses` is `None` if it failed.
    fn show(&mut self, hub: &mut Hub, check: &Check, feeds: &[Arc<str>], statuses: Option<&[Status]>) {
        let Check { connection, serial, doubts } = check;
        let Some(watcher) = self.watchers.get_mut(connection).filter(|found| found.serial == *serial) else {
            return;
        };
        let user = |place: usize| roster::user_of(&feeds[place]);
        let Some(statuses) = statuses else {
            self.failed.insert(*connection);
            if let Some(pending) = watcher.pending.take() {
                watcher.is_degraded = true;
                hub.accept(*pending, reply(&Statuses::degraded(doubts.iter().map(|doubt| user(doubt.1)))));
            }
            return;
        };
        let is_owed_all = watcher.pending.is_some() || watcher.is_degraded;
        watcher.is_degraded &= doubts.len() < watcher.shown.len();
        let news = Statuses::new(doubts.iter().zip(statuses).filter_map(|(&(doubt, place), &status)| {
            let before = std::mem::replace(&mut watcher.shown[doubt].1, status);
            (is_owed_all || before != status).then(|| (user(place), status))
        }));
        match watcher.pending.take() {
            Some(pending) => _ = hub.accept(*pending, reply(&news)),
            None if news.users.is_empty() => {}
            None => hub.send(*connection, watcher.view, news.encode()),
        }
    }
}

/// For each check, what its viewer may see of each user in doubt.
async fn read(
    presence: &Presence,
    viewers: &[Arc<Client>],
    feeds: &[Arc<str>],
    checks: &[Check],
) -> Result<Vec<Vec<Status>>, Degraded> {
    let users = feeds.iter().map(|feed| roster::user_of(feed));
    let names: Vec<_> = viewers.iter().map(|client| client.user.as_str()).chain(users).collect();
    let first_user = viewers.len();
    let sight = presence.sight(&names, first_user).await?;
    let statuses = presence.read(&names[first_user..]).await?;
    let shown =
        |viewer, user| if sight.allows(viewer, first_user + user) { statuses[user] } else { Status::Unknown };
    let checked =
        |(viewer, check): (usize, &Check)| check.doubts.iter().map(|doubt| shown(viewer, doubt.1)).collect();
    Ok(checks.iter().enumerate().map(checked).collect())
}

fn reply(statuses: &Statuses<&str>) -> SubscribeResult {
    SubscribeResult { data: statuses.encode(), ..SubscribeResult::default() }
}
