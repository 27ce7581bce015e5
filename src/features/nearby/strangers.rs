//! Finds the strangers near a viewer, through the channels of geohash cells.
//!
//! A cell only says whom to look at. Each stranger in range is then followed as a friend would be, so consent,
//! hiding, expiry and repair work the same way for both. Every position here is snapped.

use foldhash::{HashMap, HashSet};

use super::feeds::name;
use super::geo::Point;
use super::loading::Followed;
use super::record::{Fix, Record, cell_channel, location_channel};
use super::view::Kind;
use super::worker::{View, ViewKey, Worker};
use crate::gateway::{Hub, TopicId};
use crate::store::now_ms;

/// In a crowd, a view takes in the nearest.
const MAX_STRANGERS: usize = 1000;

#[derive(Default)]
pub struct Cell {
    occupants: HashMap<String, (Point, Record)>,
    is_filled: bool,
}

impl Cell {
    fn note(&mut self, user: &str, record: Record) -> Option<Point> {
        let Some(fix) = record.public_fix() else {
            if self.occupants.get(user).is_some_and(|(_, held)| held.consent.version < record.consent.version)
            {
                self.occupants.remove(user);
            }
            return None;
        };
        let (point, record) = (fix.place.point(), Record { fix: Some(fix), ..record });
        match self.occupants.get_mut(user) {
            Some((known, held)) => _ = held.advance(record).then(|| *known = point),
            None => _ = self.occupants.insert(user.into(), (point, record)),
        }
        Some(point)
    }

    pub fn forget_before(&mut self, time: i64) {
        self.occupants.retain(|_, (_, record)| record.fix.is_some_and(|fix| fix.received > time));
    }
}

impl View {
    fn may_meet(&self, user: &str) -> bool {
        *self.user != *user && !self.hidden_by.contains(user)
    }

    fn has_met(&self, hub: &Hub, user: &str) -> bool {
        hub.feed(self.topic, &location_channel(user)).is_some_and(|feed| self.list.allows(feed.index()))
    }

    /// The strangers in range, nearest first.
    fn candidates<'a>(&self, cells: &'a HashMap<TopicId, Cell>, oldest: i64) -> Vec<&'a str> {
        let occupants = self.cells.iter().filter_map(|feed| cells.get(feed)).flat_map(|cell| &cell.occupants);
        let mut near: Vec<_> = occupants
            .filter(|(_, (_, record))| record.fix.is_some_and(|fix| fix.received > oldest))
            .filter_map(|(user, (point, _))| Some((self.list.reach(point)?, user.as_str())))
            .filter(|(_, user)| self.may_meet(user))
            .collect();
        near.sort_unstable();
        near.into_iter().take(MAX_STRANGERS).map(|(_, user)| user).collect()
    }
}

impl Worker {
    /// Moves a view to the cells around its viewer, and returns those that have not been read yet.
    pub fn follow_cells(&mut self, hub: &mut Hub, key: ViewKey) -> Option<Followed> {
        let view = self.views.get(key)?;
        let place = self.members.get(&view.user)?.track.latest().map(|fix| fix.place);
        view.cell = place.map(|place| place.cell());
        let around = place.map(|place| place.cells_around(view.radius_m.into())).unwrap_or_default();
        let before = std::mem::take(&mut view.cells);
        let (mut feeds, mut names) = (Vec::new(), Vec::new());
        for cell in around {
            let feed = hub.follow(key.connection, view.topic, &cell_channel(&cell))?;
            view.cells.push(feed);
            if !self.cells.entry(feed).or_default().is_filled {
                self.chores.read_cell_again(feed);
                feeds.push(feed);
                names.push(cell);
            }
        }
        for feed in before.into_iter().filter(|feed| !view.cells.contains(feed)) {
            hub.unfollow(key.connection, feed);
        }
        Some(Followed { confirmed: Box::pin(hub.confirmed(feeds.clone())), feeds, names })
    }

    pub fn fill_cell(&mut self, feed: TopicId, occupants: Vec<(String, Record)>) {
        let Some(cell) = self.cells.get_mut(&feed) else { return };
        cell.is_filled = true;
        occupants.into_iter().for_each(|(user, record)| _ = cell.note(&user, record));
    }

    /// Lets go of the strangers whom a view no longer needs, and returns those whom it does.
    pub fn survey(&mut self, hub: &mut Hub, key: ViewKey) -> Vec<String> {
        let Some(view) = self.views.get(key) else { return Vec::new() };
        let wanted = view.candidates(&self.cells, now_ms() - self.shared.settings.ttl_ms());
        let is_crowded = wanted.len() == MAX_STRANGERS;
        let wanted: HashSet<_> = wanted.into_iter().collect();
        let is_needed = |feed: &TopicId| {
            self.cells.contains_key(feed)
                || wanted.contains(name(hub, *feed))
                || (view.list.shows(feed.index()) && !is_crowded)
        };
        let needless: Vec<_> =
            hub.feeds(key.connection, view.topic).filter(|feed| !is_needed(feed)).collect();
        let wanted = wanted.into_iter().map(String::from).collect();
        needless.into_iter().for_each(|feed| self.forbid(hub, key, feed));
        wanted
    }

    /// Loads a view again if its viewer has changed cell, or has somebody new in range.
    pub fn look_around(&mut self, hub: &mut Hub, key: ViewKey, fix: Option<Fix>) {
        let Some(view) = self.views.get(key) else { return };
        let oldest = now_ms() - self.shared.settings.ttl_ms();
        if view.cell != fix.map(|fix| fix.place.cell())
            || view.candidates(&self.cells, oldest).iter().any(|user| !view.has_met(hub, user))
        {
            self.refresh(hub, key);
        }
    }

    /// Has everybody who follows a cell look around.
    pub fn look_at_cell(&mut self, hub: &mut Hub, feed: TopicId) {
        for connection in hub.followers(feed).collect::<Vec<_>>() {
            let Some(view) = self.views.of(connection, Kind::Strangers) else { continue };
            let (key, fix) =
                (view.key, self.members.get(&view.user).and_then(|member| member.track.latest()));
            self.look_around(hub, key, fix);
        }
    }

    pub fn notice_stranger(&mut self, hub: &mut Hub, cell: TopicId, user: &str, record: Record) {
        let Some(point) = self.cells.get_mut(&cell).and_then(|cell| cell.note(user, record)) else { return };
        let feed = hub.view_of(cell).and_then(|topic| hub.feed(topic, &location_channel(user)));
        let meets = |connection| {
            let view = self.views.of(connection, Kind::Strangers)?;
            view.list.reach(&point)?;
            let is_new = feed.is_none_or(|feed| !view.list.allows(feed.index()));
            // A full view makes room when its viewer next reports.
            (is_new && view.list.allowed() < MAX_STRANGERS && view.may_meet(user)).then_some(view.key)
        };
        let meetings: Vec<_> = hub.followers(cell).filter_map(meets).collect();
        meetings.into_iter().for_each(|key| self.refresh(hub, key));
    }

    /// The latest that a view's cells have heard of a user, which serves when the cache does not.
    pub fn heard_in_cells(&mut self, key: ViewKey, user: &str) -> Option<Record> {
        let cells = self.views.get(key)?.cells.iter().filter_map(|feed| self.cells.get(feed));
        let records = cells.filter_map(|cell| Some(cell.occupants.get(user)?.1));
        records.reduce(|mut latest, record| {
            latest.advance(record);
            latest
        })
    }
}
