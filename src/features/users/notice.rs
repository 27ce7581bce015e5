//! What is published when a user changes.

use serde::{Deserialize, Serialize};

/// The internal channel of a user's notices.
pub fn notice_channel(user: &str) -> String {
    format!("~user:{user}")
}

/// One change to one user, as JSON. Notices from different nodes can cross or be lost, so apply one only
/// if it [follows](Notice::follows) the version you hold, and otherwise load the user again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub user: String,
    /// 0 if the user was erased.
    pub version: i64,
    /// New friends.
    pub added: Vec<String>,
    /// Former friends.
    pub removed: Vec<String>,
    /// The profile changed.
    pub profile: bool,
}

impl Notice {
    pub fn decode(data: &[u8]) -> Option<Self> {
        serde_json::from_slice(data).ok()
    }

    pub fn follows(&self, held_version: i64) -> bool {
        self.version == held_version + 1
    }

    pub fn is_erasure(&self) -> bool {
        self.version == 0
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers always serialise")
    }
}
