//! Who is online, whoever may know it.
//!
//! Sockets are sessions and polls are touches. Redis decides each user's coming and going, in the same step
//! as the write that causes it, and one node announces it.

use std::time::Duration;

use bytes::Bytes;
use metrics::counter;
use serde_json::json;

use super::Settings;
use crate::features::sessions::{Change, ChangeKind, Member, Rules, Session, Sessions};
use crate::router::{Message, Router};
use crate::store::{Script, StateRedis, StoreError};
use crate::webhooks::Webhooks;

static SCRIPT: Script =
    Script::new(concat!(include_str!("status.lua"), include_str!("../sessions/apply.lua")));

const FEED: &str = "~status:";
const SEEN: &str = "seen";
const TICK: Duration = Duration::from_secs(1);
/// A storm of connects or polls costs at most 20 steps a second in each partition.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    /// Never seen, seen too long ago, or not for this viewer to know.
    #[default]
    Unknown,
    Online,
    /// Last seen at this time, in Unix milliseconds.
    Offline(i64),
}

/// The internal channel that says when to read a user's status again. Its messages say nothing more, so
/// their order does not matter.
pub fn feed(user: &str) -> String {
    [FEED, user].concat()
}

pub fn user_of(feed: &str) -> &str {
    feed.strip_prefix(FEED).unwrap_or(feed)
}

fn nudge(router: &Router, user: &str) {
    router.publish_with(&feed(user), Message { data: "1".into(), meta: Bytes::new() }, |_| {});
}

pub struct Roster {
    sessions: Sessions,
    router: Router,
}

impl Roster {
    pub fn start(
        settings: &Settings,
        redis: &StateRedis,
        lease: Duration,
        router: &Router,
        webhooks: &Webhooks,
    ) -> Self {
        let [ttl, grace, keep, lease_ms] = [settings.ttl, settings.grace, settings.keep_last_seen, lease]
            .map(|time| time.as_millis() as u64);
        let settings = json!({"ttl": ttl, "grace": grace, "keep": keep, "lease": lease_ms}).to_string();
        let rules = Rules { script: &SCRIPT, settings, tick: TICK, pause: PAUSE };
        let sessions =
            Sessions::with_rules(redis, "user", lease, &rules, announcer(router.clone(), webhooks));
        Self { sessions, router: router.clone() }
    }

    /// The user is online until this is dropped, and for the grace period after.
    pub fn connect(&self, user: &str) -> Session {
        self.sessions.join(user, &Member { user: String::new(), info: Bytes::new() })
    }

    /// Keeps the user online for the TTL.
    pub fn heartbeat(&self, user: &str) {
        self.sessions.touch(user);
    }

    /// Waits until the user's connects and heartbeats on this node are stored, or have failed.
    pub async fn settled(&self, user: &str) {
        self.sessions.settled(user).await;
    }

    pub async fn read(&self, users: &[&str]) -> Result<Vec<Status>, StoreError> {
        let status = |seen| match seen {
            None => Status::Unknown,
            Some(..0) => Status::Online,
            Some(time) => Status::Offline(time),
        };
        Ok(self.sessions.numbers(SEEN, users).await?.into_iter().map(status).collect())
    }

    pub async fn erase(&self, user: &str) -> Result<(), StoreError> {
        self.settled(user).await;
        self.sessions.delete(SEEN, user).await?;
        nudge(&self.router, user);
        Ok(())
    }

    pub async fn flush(&self) {
        self.sessions.flush().await;
    }
}

fn announcer(router: Router, webhooks: &Webhooks) -> impl Fn(Change) + use<> {
    let outlets = |event, status| {
        (webhooks.event(event), counter!("ringway_presence_changes_total", "status" => status))
    };
    let (online, offline) = (outlets("user.online", "online"), outlets("user.offline", "offline"));
    move |change| {
        let (webhook, count) = if change.kind == ChangeKind::Joined { &online } else { &offline };
        count.increment(1);
        nudge(&router, &change.group);
        if webhook.is_wanted() {
            let last_seen = serde_json::from_slice(&change.member.info).unwrap_or(change.time);
            webhook.send_at(change.time, &json!({"user": change.group, "last_seen": last_seen}));
        }
    }
}
