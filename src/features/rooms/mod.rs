//! Rooms: durable messages, read cursors and unread counts.
//!
//! The database is the truth. A room's messages and membership changes form one numbered log, which the
//! recovery engine serves. Cursors and badges are state, not history: a change sends only a hint, and
//! each node that has somebody to tell reads the state afresh, so hints may cross or repeat.

mod announcer;
mod batch;
mod calls;
mod changes;
mod counts;
mod db;
mod event;
mod inbox;
mod log;
mod meters;
mod offline;
mod personal;
mod plugin;
mod queries;
mod receipts;
mod seats;
mod viewers;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use self::announcer::Announcer;
use self::db::Db;
use self::log::RoomLog;
use self::offline::Notifier;
pub use self::offline::Reachability;
use self::receipts::Receipts;
use self::seats::Seats;
use self::viewers::Viewers;
use self::writer::Writer;
use super::recovery::Recovery;
use super::users::Users;
use crate::gateway::{FeatureFactory, Gateway};
use crate::protocol::{Error, ErrorCode};
use crate::router::Router;
use crate::store::{Database, StateRedis};
use crate::webhooks::Webhooks;

/// How long a stopping node waits for the database and the state Redis.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Rooms(Arc<Inner>);

struct Inner {
    db: Db,
    users: Users,
    gateway: Gateway,
    announcer: Announcer,
    writer: Writer,
    viewers: Viewers,
    seats: Seats,
    recovery: Recovery,
    notifier: Notifier,
    /// Viewers on their way out, whose cursors are still to be saved.
    leaving: TaskTracker,
}

impl Rooms {
    /// Without a `state` Redis, a node knows only of its own viewers.
    pub fn start(
        database: &Database,
        users: &Users,
        state: Option<&StateRedis>,
        session_ttl: Duration,
        router: &Router,
        gateway: &Gateway,
        webhooks: &Webhooks,
    ) -> Self {
        meters::describe();
        let (db, announcer) = (Db::new(database), Announcer::start(router));
        let viewers = Viewers::start(state, session_ttl, &announcer);
        let notifier = Notifier::start(&db, &viewers, webhooks);
        let seats = Seats::new(&db);
        let receipts = Receipts::new(&db, &seats, &viewers, gateway);
        let log = Arc::new(RoomLog { db: db.clone(), seats: seats.clone(), receipts });
        let rooms = Self(Arc::new(Inner {
            writer: Writer::start(&db, &announcer, &notifier),
            recovery: Recovery::start(log, router, gateway),
            users: users.clone(),
            gateway: gateway.clone(),
            leaving: TaskTracker::new(),
            db,
            announcer,
            viewers,
            seats,
            notifier,
        }));
        users.add_part(Arc::new(rooms.clone()));
        rooms
    }

    /// The `room:` channels, `inbox` and the `room.*` calls.
    pub fn plugins(&self) -> [FeatureFactory; 2] {
        let (for_rooms, for_inboxes) = (self.clone(), self.clone());
        [
            Box::new(move || Box::new(plugin::Plugin::new(for_rooms.clone()))),
            Box::new(move || Box::new(inbox::Inboxes::new(for_inboxes.clone()))),
        ]
    }

    /// Says who needs no push notification. Until it is set, everybody counts as offline.
    pub fn set_reachability(&self, reachability: Arc<dyn Reachability>) {
        self.0.notifier.set_reachability(reachability);
    }

    /// Saves the cursors of the viewers who have gone, before the node exits.
    pub async fn flush(&self) {
        self.0.leaving.close();
        let flush = async {
            self.0.leaving.wait().await;
            self.0.writer.flush().await;
            tokio::join!(self.0.notifier.flush(), self.0.viewers.flush());
        };
        if tokio::time::timeout(FLUSH_PATIENCE, flush).await.is_err() {
            tracing::warn!(reason = "shutdown", "some read cursors or push notifications may be lost");
        }
    }
}

/// The same whether or not the room exists, so that clients cannot probe for rooms.
fn not_a_member() -> Error {
    ErrorCode::PermissionDenied.because("the user is not a member of this room")
}

fn no_such_room() -> Error {
    ErrorCode::UnknownChannel.because("there is no such room")
}
