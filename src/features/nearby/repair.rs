//! Makes up for what pub/sub can lose.
//!
//! After a gap, a feed shows nothing new until the database has confirmed its user's consent and its viewers'
//! circles. A notice that was lost with no gap to show for it is found in the database's log of changes.

use std::mem;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::join_all;

use super::Shared;
use super::consent::Circle;
use super::feeds::name;
use super::record::{Record, location_channel};
use super::view::Kind;
use super::worker::{ViewKey, Worker};
use crate::features::users::Changes;
use crate::gateway::{Hub, TopicId};
use crate::store::{StoreError, now_ms};

/// Keeps a backlog of reads from holding up the state Redis.
const READS_PER_TICK: usize = 100_000;
const TICKS_PER_CELL_SWEEP: u32 = 30;

/// How far a person's feed can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Opening,
    Live,
    Lost,
    /// Live again, and waiting for a repair.
    Regained,
    Repairing,
}

impl Link {
    pub fn is_in_doubt(self) -> bool {
        !matches!(self, Self::Opening | Self::Live)
    }
}

/// What to read from the cache a second time. A record is published and cached at once, so one that was published
/// just before its feed went live may reach the cache just after the first read.
#[derive(Default)]
struct Rereads {
    users: HashSet<String>,
    cells: HashSet<TopicId>,
}

#[derive(Default)]
pub struct Chores {
    regained: Vec<TopicId>,
    is_repairing: bool,
    /// Members whose version is to be compared with the database's.
    suspects: HashSet<Arc<str>>,
    is_checking: bool,
    /// A tick moves the first to the second, so that each waits at least a second.
    fresh: Rereads,
    due: Rereads,
    is_rereading: bool,
    failed: Vec<ViewKey>,
    ticks: u32,
}

impl Chores {
    pub fn check_soon(&mut self, user: &Arc<str>) {
        self.suspects.insert(user.clone());
    }

    pub fn read_again(&mut self, user: &str) {
        if !self.fresh.users.contains(user) {
            self.fresh.users.insert(user.into());
        }
    }

    pub fn read_cell_again(&mut self, cell: TopicId) {
        self.fresh.cells.insert(cell);
    }

    pub fn retry(&mut self, view: ViewKey) {
        self.failed.push(view);
    }
}

struct Findings {
    /// For each feed, what the cache and the database say.
    records: Vec<[Record; 2]>,
    changed: Vec<(ViewKey, Circle)>,
}

impl Shared {
    async fn examine(
        &self,
        users: &[String],
        views: &[(ViewKey, Arc<str>, i64)],
    ) -> Result<Findings, StoreError> {
        let viewers: Vec<_> = views.iter().map(|(_, viewer, held)| (viewer.clone(), *held)).collect();
        let (cached, consents, outdated) = tokio::join!(
            self.cache.read(users),
            self.consents.current(users),
            self.users.changed_since(&viewers)
        );
        let (cached, outdated) = (cached.unwrap_or_else(|_| vec![None; users.len()]), outdated?);
        let mut changed = Vec::new();
        for (key, viewer, _) in views {
            if outdated.contains(&**viewer) {
                changed.push((*key, self.consents.circle(viewer, key.kind).await?));
            }
        }
        let records = cached.into_iter().zip(consents?);
        let records = records.map(|(cached, consent)| [cached.unwrap_or_default(), Record::empty(consent)]);
        Ok(Findings { records: records.collect(), changed })
    }
}

impl Worker {
    pub fn lose_link(&mut self, feed: TopicId) {
        if let Some(person) = self.people.on(feed) {
            person.link = Link::Lost;
        }
    }

    /// A load goes on without these feeds, so any that is not live yet will need a repair.
    pub fn give_up_on(&mut self, feeds: &[TopicId]) {
        for &feed in feeds {
            if self.people.on(feed).is_some_and(|person| person.link == Link::Opening) {
                self.lose_link(feed);
            }
        }
    }

    pub fn gain_link(&mut self, hub: &mut Hub, feed: TopicId) {
        let Some(person) = self.people.on(feed) else { return self.chores.read_cell_again(feed) };
        if !person.link.is_in_doubt() {
            person.link = Link::Live;
            return;
        }
        person.link = Link::Regained;
        if self.chores.regained.is_empty() {
            // A shard's feeds come back together, and this runs after those that are already in the mail.
            hub.remote().run(Self::repair);
        }
        self.chores.regained.push(feed);
    }

    fn repair(&mut self, hub: &mut Hub) {
        if self.chores.is_repairing || self.chores.regained.is_empty() {
            return;
        }
        self.chores.is_repairing = true;
        let mut feeds = mem::take(&mut self.chores.regained);
        feeds.retain(|&feed| self.shift(feed, Link::Regained, Link::Repairing));
        let users: Vec<_> = feeds.iter().map(|&feed| name(hub, feed).to_owned()).collect();
        let views: Vec<_> =
            self.views.all().map(|view| (view.key, view.user.clone(), view.version)).collect();
        let shared = self.shared.clone();
        let examine = async move { shared.examine(&users, &views).await };
        hub.spawn(examine, move |worker: &mut Self, hub, findings| {
            worker.chores.is_repairing = false;
            let Ok(Findings { records, changed }) = findings else {
                feeds.retain(|&feed| worker.shift(feed, Link::Repairing, Link::Regained));
                return worker.chores.regained.extend(feeds);
            };
            for (key, circle) in changed {
                worker.restrict(hub, key, &circle);
                worker.refresh(hub, key);
            }
            worker.meters.repairs.increment(feeds.len() as u64);
            for (feed, records) in feeds.into_iter().zip(records) {
                worker.shift(feed, Link::Repairing, Link::Live);
                worker.learn(hub, feed, records);
                worker.chores.read_again(name(hub, feed));
            }
            worker.repair(hub);
        });
    }

    fn shift(&mut self, feed: TopicId, from: Link, to: Link) -> bool {
        self.people.on(feed).filter(|person| person.link == from).map(|person| person.link = to).is_some()
    }

    pub fn do_chores(&mut self, hub: &mut Hub) {
        self.repair(hub);
        self.check_versions(hub);
        self.reread(hub);
        for key in mem::take(&mut self.chores.failed) {
            self.refresh(hub, key);
        }
        self.chores.ticks = (self.chores.ticks + 1) % TICKS_PER_CELL_SWEEP;
        if self.chores.ticks == 0 {
            let oldest = now_ms() - self.shared.settings.ttl_ms();
            self.cells.values_mut().for_each(|cell| cell.forget_before(oldest));
        }
    }

    /// Looks into the members who may have changed. Most have been loaded again already, on their notice.
    pub fn suspect(&mut self, hub: &mut Hub, changes: &Changes) {
        let users = match changes.follows_outage {
            true => self.members.users(),
            false => {
                changes.users.iter().filter_map(|user| Some(self.members.find(user)?.user.clone())).collect()
            }
        };
        for user in users {
            match self.members.find(&user).and_then(|member| member.choices.as_ref()) {
                Some(_) => self.chores.check_soon(&user),
                // Their first read may have begun before the change, and there is no version to compare yet.
                None => self.reload(hub, &user),
            }
        }
        self.check_versions(hub);
    }

    fn check_versions(&mut self, hub: &mut Hub) {
        let chores = &mut self.chores;
        if chores.is_checking {
            return;
        }
        let users = mem::take(&mut chores.suspects);
        let mut held = Vec::with_capacity(users.len());
        for member in users.iter().filter_map(|user| self.members.find(user)) {
            let views = member.views.iter().filter_map(|&key| Some(self.views.get(key)?.version));
            let versions = member.choices.iter().map(|(choices, _)| choices.version).chain(views);
            held.extend(versions.map(|version| (member.user.clone(), version)));
        }
        held.dedup();
        if held.is_empty() {
            return;
        }
        chores.is_checking = true;
        let shared = self.shared.clone();
        hub.spawn(
            async move { shared.users.changed_since(&held).await },
            |worker: &mut Self, hub, changed| {
                worker.chores.is_checking = false;
                let Ok(changed) = changed else { return worker.chores.suspects.extend(users) };
                changed.into_iter().for_each(|user| worker.reload(hub, &user.into()));
                worker.check_versions(hub);
            },
        );
    }

    fn reread(&mut self, hub: &mut Hub) {
        let Chores { fresh, due, is_rereading, .. } = &mut self.chores;
        if *is_rereading {
            return;
        }
        let Rereads { users, cells } = mem::replace(due, mem::take(fresh));
        let mut users = users.into_iter();
        let (users, rest): (Vec<_>, _) = (users.by_ref().take(READS_PER_TICK).collect(), users);
        due.users.extend(rest);
        let cells = cells.into_iter().filter(|cell| self.cells.contains_key(cell));
        let cells: Vec<_> = cells.map(|cell| (cell, name(hub, cell).to_owned())).collect();
        if users.is_empty() && cells.is_empty() {
            return;
        }
        *is_rereading = true;
        let shared = self.shared.clone();
        let read = async move {
            let occupants = join_all(cells.iter().map(|(_, cell)| shared.cache.occupants(cell)));
            let (records, occupants) = tokio::join!(shared.cache.read(&users), occupants);
            (users, records, cells.into_iter().map(|(feed, _)| feed).zip(occupants).collect::<Vec<_>>())
        };
        hub.spawn(read, |worker: &mut Self, hub, (users, records, cells)| {
            worker.chores.is_rereading = false;
            for (index, user) in users.iter().enumerate() {
                match records.as_ref().map(|records| records[index]) {
                    Ok(Some(record)) => worker.learn_of(hub, user, record),
                    Err(_) if worker.is_of_interest(hub, user) => worker.chores.read_again(user),
                    _ => {}
                }
            }
            for (feed, occupants) in cells {
                match occupants {
                    Ok(occupants) => {
                        worker.fill_cell(feed, occupants);
                        worker.look_at_cell(hub, feed);
                    }
                    Err(_) => worker.chores.read_cell_again(feed),
                }
            }
        });
    }

    fn feeds_of(&self, hub: &Hub, user: &str) -> [Option<TopicId>; 2] {
        let channel = location_channel(user);
        Kind::BOTH.map(|kind| hub.feed(self.topics[kind as usize]?, &channel))
    }

    fn is_of_interest(&mut self, hub: &Hub, user: &str) -> bool {
        self.members.get(user).is_some() || self.feeds_of(hub, user) != [None; 2]
    }

    fn learn_of(&mut self, hub: &mut Hub, user: &str, record: Record) {
        self.hear_own(hub, user, record);
        for feed in self.feeds_of(hub, user).into_iter().flatten() {
            self.learn(hub, feed, [record]);
        }
    }
}
