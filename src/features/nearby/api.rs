//! The backend's calls: `nearby.history`, and this feature's part in export, erasure and unfriending.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::history::Position;
use super::record::{Audience, Record};
use super::worker::Worker;
use super::{Nearby, Shared};
use crate::api::Methods;
use crate::features::users::{Changes, Notice, UserData, UserId};
use crate::protocol::{Error, ErrorCode};
use crate::store::StoreError;

const DEFAULT_PAGE: u32 = 1000;
const MAX_PAGE: u32 = 10_000;

#[derive(Deserialize)]
struct Query {
    user: UserId,
    from: Option<i64>,
    to: Option<i64>,
    limit: Option<u32>,
}

#[derive(Serialize)]
struct Page {
    locations: Vec<Position>,
    /// The `from` of the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<i64>,
}

#[derive(Serialize)]
struct Export {
    shared_with: Audience,
    hidden_from: Vec<String>,
    location: Option<Position>,
    history: Vec<Position>,
}

impl Nearby {
    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(&self.0, "nearby.history", async |shared, query| shared.page(query).await);
    }
}

impl Shared {
    async fn page(&self, Query { user, from, to, limit }: Query) -> Result<Page, Error> {
        let (from, to, limit) = (from.unwrap_or(0), to.unwrap_or(i64::MAX), limit.unwrap_or(DEFAULT_PAGE));
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(ErrorCode::BadRequest.because(format_args!("limit must be from 1 to {MAX_PAGE}")));
        }
        if from > to {
            return Err(ErrorCode::BadRequest.because("from is later than to"));
        }
        self.history.flush().await?;
        let from = from.max(self.history.horizon());
        let mut locations = self.history.read(&user.0, from, to, i64::from(limit) + 1).await?;
        let next = locations.get(limit as usize).map(|position| position.updated_at);
        locations.truncate(limit as usize);
        Ok(Page { locations, next })
    }
}

impl UserData for Shared {
    fn name(&self) -> &'static str {
        "nearby"
    }

    fn export<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<Box<RawValue>, StoreError>> {
        Box::pin(async move {
            self.history.flush().await?;
            let choices = self.consents.choices(user).await?;
            let location = self.cache.read_one(user).await?.and_then(|record| record.fix).map(|fix| {
                let (lat, lon) = fix.place.degrees();
                Position { lat, lon, updated_at: fix.at }
            });
            let export = Export {
                shared_with: choices.consent.audience,
                hidden_from: choices.hidden_from,
                location,
                history: self.history.read(user, 0, i64::MAX, i64::MAX).await?,
            };
            Ok(to_raw_value(&export).expect("strings and finite numbers always serialise"))
        })
    }

    fn erase<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let record = Record::empty(self.consents.erase(user).await?);
            let user = Arc::from(user);
            self.courier.publish(&user, record, Bytes::new());
            let stored = self.courier.store_now(&[(user.clone(), record)]).await;
            // This displaces whatever waits in this node's queue, and tries again if the cache is down.
            self.courier.store(&user, record);
            stored
        })
    }

    fn changed(&self, notice: &Notice) {
        notice.removed.iter().for_each(|viewer| self.courier.revoke(&notice.user, viewer));
    }

    fn logged(&self, changes: &Changes) {
        if changes.follows_outage || !changes.users.is_empty() {
            let changes = changes.clone();
            self.gateway.each(move |worker: &mut Worker, hub| worker.suspect(hub, &changes));
        }
    }
}
