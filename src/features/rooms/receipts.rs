//! Tells this node's subscribers of cursors that have changed.
//!
//! One task per room reads the current values, so events never cross. It then rests for a time that
//! grows with the room, and whatever changes meanwhile shares the next event.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::db::Db;
use super::event::{RoomEvent, publication, room_channel};
use super::seats::Seats;
use super::viewers::Viewers;
use crate::gateway::{Envelope, Gateway};
use crate::store::StoreError;

const REST_PER_MEMBER: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// Leaves database connections for the messages. Rooms that wait their turn coalesce more.
const READS_AT_ONCE: usize = 2;

#[derive(Default)]
struct Changed {
    users: BTreeSet<String>,
    everybody: bool,
}

#[derive(Clone)]
pub struct Receipts(Arc<Inner>);

struct Inner {
    db: Db,
    seats: Seats,
    viewers: Viewers,
    gateway: Gateway,
    /// A room is here while its task runs.
    changed: Mutex<HashMap<String, Changed>>,
    turns: tokio::sync::Semaphore,
}

impl Receipts {
    pub fn new(db: &Db, seats: &Seats, viewers: &Viewers, gateway: &Gateway) -> Self {
        Self(Arc::new(Inner {
            db: db.clone(),
            seats: seats.clone(),
            viewers: viewers.clone(),
            gateway: gateway.clone(),
            changed: Mutex::default(),
            turns: tokio::sync::Semaphore::new(READS_AT_ONCE),
        }))
    }

    pub fn changed(&self, room: &str, user: String) {
        self.note(room, |changed| _ = changed.users.insert(user));
    }

    pub fn all_changed(&self, room: &str) {
        self.note(room, |changed| changed.everybody = true);
    }

    fn note(&self, room: &str, change: impl FnOnce(&mut Changed)) {
        change(self.0.changed.lock().entry(room.into()).or_insert_with(|| {
            tokio::spawn(self.clone().run(room.into()));
            Changed::default()
        }));
    }

    async fn run(self, room: String) {
        while let Some(changed) = self.take(&room) {
            let rest = self.tell(&room, changed).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot read a room's cursors");
                if self.0.seats.is_served(&room) {
                    self.all_changed(&room);
                }
                LONGEST_REST
            });
            tokio::time::sleep(rest).await;
        }
    }

    fn take(&self, room: &str) -> Option<Changed> {
        let mut rooms = self.0.changed.lock();
        let changed = std::mem::take(rooms.get_mut(room)?);
        if changed.users.is_empty() && !changed.everybody {
            rooms.remove(room);
            return None;
        }
        Some(changed)
    }

    /// Returns how long to rest.
    async fn tell(&self, room: &str, changed: Changed) -> Result<Duration, StoreError> {
        let Inner { db, seats, viewers, gateway, turns, .. } = &*self.0;
        let viewers = viewers.of([room.to_owned()]).await;
        let _turn = turns.acquire().await;
        let users = Vec::from_iter(changed.users);
        let cursors = viewers.cursors(db, room, (!changed.everybody).then_some(&users)).await?;
        // These events are not in the log, so they make their own check for removed members.
        let head = db.head(room).await?;
        seats.enforce(room, head.removed_at).await?;
        if !cursors.is_empty() {
            let event = publication(0, RoomEvent::Cursors { cursors: &cursors }.encode());
            gateway.deliver(&room_channel(room), Envelope::publication(event).checked(true).into_message());
        }
        Ok(LONGEST_REST.min(REST_PER_MEMBER * head.members as u32))
    }
}
