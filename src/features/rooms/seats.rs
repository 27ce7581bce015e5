//! This node's room subscriptions, and their end when a member is removed.
//!
//! A removal is an entry in the room's log, so nothing later can be delivered before the node has seen it
//! live or has read the log. The first calls [`Seats::revoke`] and the second [`Seats::enforce`], both
//! before the engine goes on; a lost notice therefore lets nothing through.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use metrics::{Counter, counter};
use parking_lot::Mutex;

use super::db::Db;
use super::event::Revocation;
use super::plugin::Plugin;
use super::{meters, not_a_member};
use crate::gateway::{ConnectionId, Remote, TopicId};
use crate::protocol::{Error, ErrorCode, Unsubscribe};
use crate::store::StoreError;

/// A check starts again when a removal from the room overtakes it.
const CHECK_ATTEMPTS: usize = 5;

/// Where a subscription is, on its worker.
pub struct Place {
    pub worker: Remote,
    pub connection: ConnectionId,
    pub topic: TopicId,
}

#[derive(Default)]
struct Room {
    /// Seats, including those that are being checked or have been ended.
    holders: usize,
    next_number: u64,
    /// By user and seat number: since when they are a member, and their subscription.
    seated: HashMap<String, HashMap<u64, (i64, Place)>>,
    /// The last removal that the node knows of.
    removed_at: i64,
    /// Everybody seated was still a member after this removal.
    enforced: i64,
    is_served: bool,
}

#[derive(Clone)]
pub struct Seats {
    db: Db,
    rooms: Arc<Mutex<HashMap<String, Room>>>,
    revocations: Counter,
}

/// Held for as long as a subscription lasts.
pub struct Seat {
    /// The position at which the member joined.
    pub since: i64,
    seats: Seats,
    room: String,
    user: String,
    number: u64,
}

impl Seats {
    pub fn new(db: &Db) -> Self {
        Self { db: db.clone(), rooms: Arc::default(), revocations: counter!(meters::REVOCATIONS) }
    }

    /// Checks that `user` is a member.
    pub async fn take(&self, room: &str, user: &str, place: Place) -> Result<Seat, Error> {
        let mut seat = self.reserve(room, user);
        for _ in 0..CHECK_ATTEMPTS {
            let membership = self.db.membership(room, user).await?.ok_or_else(not_a_member)?;
            let mut rooms = self.rooms.lock();
            let room = rooms.get_mut(room).expect("a seat keeps its room");
            if membership.removed_at >= room.removed_at {
                room.removed_at = membership.removed_at;
                if room.seated.is_empty() {
                    room.enforced = membership.removed_at;
                }
                seat.since = membership.since;
                room.seated.entry(user.into()).or_default().insert(seat.number, (seat.since, place));
                return Ok(seat);
            }
        }
        Err(ErrorCode::Internal.because("the room's members are changing"))
    }

    fn reserve(&self, room: &str, user: &str) -> Seat {
        let mut rooms = self.rooms.lock();
        let entry = rooms.entry(room.into()).or_default();
        entry.holders += 1;
        entry.next_number += 1;
        Seat {
            since: 0,
            seats: self.clone(),
            room: room.into(),
            user: user.into(),
            number: entry.next_number,
        }
    }

    /// Whether the engine has read the room's log, as it does before it lets anybody in.
    pub fn is_served(&self, room: &str) -> bool {
        self.rooms.lock().get(room).is_some_and(|room| room.is_served)
    }

    /// Acts on the entry at `position`.
    pub fn revoke(&self, name: &str, position: i64, revocation: &Revocation) {
        let mut rooms = self.rooms.lock();
        let Some(room) = rooms.get_mut(name) else { return };
        room.removed_at = room.removed_at.max(position);
        self.end(name, room, position, |seated, _| match revocation {
            Revocation::Removed { user } => user == seated,
            Revocation::Destroyed => true,
        });
    }

    /// Ends the subscriptions of all who were removed up to the position `removed_at`.
    pub async fn enforce(&self, name: &str, removed_at: i64) -> Result<(), StoreError> {
        let is_behind = self.rooms.lock().get_mut(name).is_some_and(|room| {
            room.removed_at = room.removed_at.max(removed_at);
            room.is_served = true;
            room.enforced < removed_at
        });
        if is_behind {
            let members = self.db.cursors(name, None).await?;
            let members: HashSet<_> = members.iter().map(|member| (&*member.user, member.since)).collect();
            if let Some(room) = self.rooms.lock().get_mut(name) {
                self.end(name, room, removed_at, |user, since| !members.contains(&(user, since)));
                room.enforced = room.enforced.max(removed_at);
            }
        }
        Ok(())
    }

    /// Spares those who joined at `position` or later.
    fn end(&self, name: &str, room: &mut Room, position: i64, is_removed: impl Fn(&str, i64) -> bool) {
        room.seated.retain(|user, seats| {
            let removed = seats.extract_if(|_, (since, _)| *since < position && is_removed(user, *since));
            for (_, (since, Place { worker, connection, topic })) in removed {
                self.revocations.increment(1);
                let why = Unsubscribe { reason: "removed from room".into(), ..Unsubscribe::server() };
                let name = name.to_owned();
                worker.run(move |plugin: &mut Plugin, hub| {
                    plugin.stop_viewing(connection, &name, since);
                    hub.end(connection, topic, why);
                });
            }
            !seats.is_empty()
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut rooms = self.seats.rooms.lock();
        let Some(room) = rooms.get_mut(&self.room) else { return };
        if let Some(seats) = room.seated.get_mut(&self.user) {
            seats.remove(&self.number);
            if seats.is_empty() {
                room.seated.remove(&self.user);
            }
        }
        room.holders -= 1;
        if room.holders == 0 {
            rooms.remove(&self.room);
        }
    }
}
