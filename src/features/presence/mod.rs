//! Online status. A user is online while they have a socket on any node, or have polled lately.
//!
//! Clients learn only what they may see, and to them a hidden user, a stranger and a user who does not exist
//! look the same. A store that fails or is slow gives a prompt answer with everybody offline.

mod answer;
mod cache;
mod db;
mod http;
mod meters;
mod plugin;
mod roster;
mod settings;
mod view;
mod visibility;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use serde_json::value::{RawValue, to_raw_value};

use self::answer::{Entry, Query, Statuses};
use self::db::Db;
use self::meters::{Degraded, Meters};
use self::plugin::Plugin;
use self::roster::{Roster, Status};
pub use self::settings::{Settings, VisibleTo};
use self::visibility::{Sight, Visibility};
use super::rooms::{Reachability, Rooms};
use super::users::{Changes, Notice, UserData, Users};
use crate::api::Methods;
use crate::gateway::{FeatureFactory, Gateway};
use crate::router::Router;
use crate::store::{Database, StateRedis, StoreError, now_ms};
use crate::webhooks::Webhooks;

/// Only a query about users who are not in memory waits for the database.
const DATABASE_PATIENCE: Duration = Duration::from_millis(1500);

/// What status is built on.
pub struct Parts<'a> {
    pub redis: &'a StateRedis,
    pub database: &'a Database,
    pub users: &'a Users,
    pub rooms: &'a Rooms,
    pub router: &'a Router,
    pub gateway: &'a Gateway,
    pub webhooks: &'a Webhooks,
}

#[derive(Clone)]
pub struct Presence(Arc<Inner>);

struct Inner {
    settings: Settings,
    roster: Roster,
    visibility: Visibility,
    meters: Meters,
    gateway: Gateway,
}

impl Presence {
    /// A dead node's sockets count as closed after about `session_ttl`.
    pub fn start(settings: &Settings, session_ttl: Duration, parts: Parts) -> Self {
        let Parts { redis, database, users, rooms, router, gateway, webhooks } = parts;
        let presence = Self(Arc::new(Inner {
            meters: Meters::new(),
            roster: Roster::start(settings, redis, session_ttl, router, webhooks),
            visibility: Visibility::new(settings, Db::new(database, users), rooms),
            settings: settings.clone(),
            gateway: gateway.clone(),
        }));
        users.add_part(Arc::new(presence.clone()));
        rooms.set_reachability(Arc::new(presence.clone()));
        let inner = presence.0.clone();
        tokio::spawn(async move { inner.visibility.keep_dropping_unused().await });
        presence
    }

    /// Sockets, the `presence` view and the `presence.*` calls.
    pub fn plugin(&self) -> FeatureFactory {
        let presence = self.clone();
        Box::new(move || Box::new(Plugin::new(presence.clone())))
    }

    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(self, "presence.get", async |presence, query: Query| {
            presence.0.meters.api_calls.increment(1);
            let users = query.users(presence.0.settings.max_users)?;
            Ok(presence.truth(&users).await.unwrap_or_else(|_| Statuses::degraded(users)))
        });
    }

    /// Waits until the closing of this node's sockets is stored.
    pub async fn flush(self) {
        self.0.roster.flush().await;
    }

    /// What `viewer`, who has a socket here or has just polled, may know of `users`.
    async fn ask<'a>(&self, viewer: &str, users: &'a [String]) -> Statuses<&'a String> {
        let started = Instant::now();
        let answer = match self.seen_by(viewer, users).await {
            Ok(statuses) => Statuses::new(users.iter().zip(statuses)),
            Err(Degraded) => Statuses::degraded(users),
        };
        self.0.meters.duration.record(started.elapsed());
        answer
    }

    async fn seen_by(&self, viewer: &str, users: &[String]) -> Result<Vec<Status>, Degraded> {
        let Inner { settings, roster, meters, .. } = &*self.0;
        let names: Vec<_> = [viewer].into_iter().chain(users.iter().map(String::as_str)).collect();
        let sight = self.sight(&names, 1).await?;
        let read = async {
            let statuses = roster.read(&names).await?;
            if statuses[0] == Status::Online {
                return Ok(statuses);
            }
            // The viewer is only now coming online. Once they have an answer, others must see that too.
            roster.settled(viewer).await;
            roster.read(&names).await
        };
        let statuses = meters.redis.within(settings.timeout, read).await?;
        let shown = |user| if sight.allows(0, user) { statuses[user] } else { Status::Unknown };
        Ok((1..names.len()).map(shown).collect())
    }

    /// The backend's answer, which hides nobody.
    async fn truth(&self, users: &[String]) -> Result<Statuses<String>, Degraded> {
        let names: Vec<_> = users.iter().map(String::as_str).collect();
        let sight = self.sight(&names, 0).await?;
        let mut answer = Statuses::new(users.iter().cloned().zip(self.read(&names).await?));
        for (index, (_, entry)) in answer.users.iter_mut().enumerate() {
            entry.hidden = Some(sight.is_hidden(index));
        }
        Ok(answer)
    }

    async fn sight(&self, users: &[&str], viewers: usize) -> Result<Sight, Degraded> {
        self.0.meters.database.within(DATABASE_PATIENCE, self.0.visibility.sight(users, viewers)).await
    }

    async fn read(&self, users: &[&str]) -> Result<Vec<Status>, Degraded> {
        self.0.meters.redis.within(self.0.settings.timeout, self.0.roster.read(users)).await
    }
}

impl Reachability for Presence {
    fn online<'a>(&'a self, users: &'a [String]) -> BoxFuture<'a, Result<Vec<bool>, StoreError>> {
        Box::pin(async {
            let statuses = self.0.roster.read(&Vec::from_iter(users.iter().map(String::as_str))).await?;
            Ok(statuses.into_iter().map(|status| status == Status::Online).collect())
        })
    }
}

impl UserData for Presence {
    fn name(&self) -> &'static str {
        "presence"
    }

    fn export<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<Box<RawValue>, StoreError>> {
        Box::pin(async move {
            let mut entry = Entry::new(self.0.roster.read(&[user]).await?[0], now_ms());
            entry.hidden = Some(!self.0.visibility.db.hidden(&[user]).await?.is_empty());
            Ok(to_raw_value(&entry).expect("flags and numbers always serialise"))
        })
    }

    fn erase<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            // In this order, so that a hidden user does not show in between.
            self.0.roster.erase(user).await?;
            self.0.visibility.db.set_hidden(user, false).await
        })
    }

    fn changed(&self, notice: &Notice) {
        self.0.visibility.forget(&notice.user);
    }

    fn logged(&self, changes: &Changes) {
        self.0.visibility.take_in(changes);
        if !changes.users.is_empty() {
            let users = changes.users.clone();
            self.0.gateway.each(move |plugin: &mut Plugin, hub| plugin.view.users_changed(hub, &users));
        }
    }
}
