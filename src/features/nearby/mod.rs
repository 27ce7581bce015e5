//! Nearby friends: who is within a radius, how far away, and since when.
//!
//! The database decides who may see whom. A position travels as a [`record::Record`] that names the consent it
//! was sent under, and a later consent overrides it wherever the two meet: in a viewer's node, in the cache and
//! in the history's writer. The position of somebody who does not share is never stored.

mod api;
mod cache;
mod calls;
mod consent;
mod courier;
mod feeds;
mod geo;
mod history;
mod loading;
mod members;
mod meters;
mod record;
mod repair;
mod report;
mod settings;
mod strangers;
mod view;
mod worker;

use std::sync::Arc;

use tokio::sync::Semaphore;

use self::cache::Cache;
use self::consent::Consents;
use self::courier::Courier;
use self::history::History;
pub use self::settings::Settings;
use self::worker::Worker;
use crate::features::users::Users;
use crate::gateway::{FeatureFactory, Gateway};
use crate::router::Router;
use crate::store::{Database, StateRedis};

/// In a storm of subscriptions the first are finished before the rest begin, rather than all timing out together.
const SNAPSHOTS_AT_ONCE: usize = 256;

/// What the whole node shares.
#[derive(Clone)]
pub struct Nearby(Arc<Shared>);

struct Shared {
    settings: Settings,
    router: Router,
    gateway: Gateway,
    users: Users,
    consents: Consents,
    cache: Cache,
    courier: Arc<Courier>,
    history: Arc<History>,
    snapshots: Semaphore,
}

impl Nearby {
    /// Without a state Redis there is no cache, and friends appear as they report.
    pub fn start(
        settings: &Settings,
        router: &Router,
        gateway: &Gateway,
        users: &Users,
        database: &Database,
        state: Option<&StateRedis>,
    ) -> Self {
        meters::describe();
        let consents = Consents::new(database, users);
        let cache = Cache::new(state.cloned(), settings.ttl_ms());
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            router: router.clone(),
            gateway: gateway.clone(),
            users: users.clone(),
            courier: Courier::start(router.clone(), cache.clone(), settings.ttl_ms()),
            history: History::start(consents.clone(), settings.history_retention),
            consents,
            cache,
            snapshots: Semaphore::new(SNAPSHOTS_AT_ONCE),
        });
        users.add_part(shared.clone());
        Self(shared)
    }

    pub fn plugin(&self) -> FeatureFactory {
        let shared = self.0.clone();
        Box::new(move || Box::new(Worker::new(shared.clone())))
    }

    /// Writes what is queued. A node calls it as it stops.
    pub async fn flush(self) {
        let (history, _) = tokio::join!(self.0.history.flush(), self.0.courier.store_queued());
        if let Err(error) = history {
            tracing::warn!(%error, "the last location history was not written");
        }
    }
}
