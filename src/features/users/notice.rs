//! What is published when a user changes.

use serde::{Deserialize, Serialize};

/// The internal channel of a user's notices.
pub fn notice_channel(user: &str) -> String {
    format!("~user:{user}")
}

/// One change to one user, as JSON. Notices from different nodes can cross or be lost, so load the user again
/// on each.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub user: String,
    /// 0 if the user was erased.
    pub version: i64,
    /// Former friends, whose access can end before the user is loaded.
    pub removed: Vec<String>,
}

impl Notice {
    pub fn decode(data: &[u8]) -> Option<Self> {
        serde_json::from_slice(data).ok()
    }

    pub fn is_erasure(&self) -> bool {
        self.version == 0
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers always serialise")
    }
}
