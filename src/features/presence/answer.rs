//! The JSON of queries and their answers.

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::roster::Status;
use crate::features::users::UserId;
use crate::protocol::{Error, ErrorCode};
use crate::store::now_ms;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    users: Vec<UserId>,
}

impl Query {
    /// Each user once, in byte order.
    pub fn users(self, limit: usize) -> Result<Vec<String>, Error> {
        let mut users: Vec<_> = self.users.into_iter().map(|user| user.0).collect();
        users.sort_unstable();
        users.dedup();
        if users.len() > limit {
            return Err(ErrorCode::LimitExceeded.because(format_args!("users is over the limit of {limit}")));
        }
        Ok(users)
    }
}

#[derive(Serialize)]
pub struct Entry {
    online: bool,
    last_seen: Option<i64>,
    /// Only the backend is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<bool>,
}

impl Entry {
    pub fn new(status: Status, now: i64) -> Self {
        let (online, last_seen) = match status {
            Status::Unknown => (false, None),
            Status::Online => (true, Some(now)),
            Status::Offline(time) => (false, Some(time)),
        };
        Self { online, last_seen, hidden: None }
    }
}

/// An answer, or a publication on the view.
#[derive(Serialize)]
#[serde(bound = "U: Serialize")]
pub struct Statuses<U> {
    #[serde(serialize_with = "as_map")]
    pub users: Vec<(U, Entry)>,
    degraded: bool,
}

impl<U: Serialize> Statuses<U> {
    pub fn new(statuses: impl IntoIterator<Item = (U, Status)>) -> Self {
        let now = now_ms();
        let users = statuses.into_iter().map(|(user, status)| (user, Entry::new(status, now))).collect();
        Self { users, degraded: false }
    }

    /// Everybody offline, for want of a store.
    pub fn degraded(users: impl IntoIterator<Item = U>) -> Self {
        Self { degraded: true, ..Self::new(users.into_iter().map(|user| (user, Status::Unknown))) }
    }

    pub fn encode(&self) -> Bytes {
        let mut json = Vec::with_capacity(64 * (self.users.len() + 1));
        serde_json::to_writer(&mut json, self).expect("strings and numbers always serialise");
        json.into()
    }
}

fn as_map<U: Serialize, S: Serializer>(users: &[(U, Entry)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(users.iter().map(|(user, entry)| (user, entry)))
}
