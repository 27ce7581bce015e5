//! The names of the cluster's keys in etcd.

use super::Error;

/// A key, or with an empty name, the prefix of all keys of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// The wanted ring.
    Ring,
    /// The address of the shard with that name.
    Shard(&'a str),
    /// The address of the standby with that name.
    Standby(&'a str),
    /// Who asked for the wanted ring; see [`super::Request`].
    Request,
    /// The routing state.
    State,
    /// The registration of the node with that ID.
    Node(&'a str),
    /// Asks the node with that ID to drain.
    Drain(&'a str),
    /// The handover that ended at that version, which is padded to sort.
    Past(&'a str),
}

/// The keys that make up a snapshot.
pub(super) const LIVE_KEYS: [Key<'static>; 7] =
    [Key::Ring, Key::Shard(""), Key::Standby(""), Key::Request, Key::State, Key::Node(""), Key::Drain("")];

/// Spells keys under the cluster's prefix.
#[derive(Clone, Debug)]
pub struct Keys {
    root: String,
}

impl Keys {
    /// `prefix` is empty, or one plain word with or without slashes around it.
    pub fn new(prefix: &str) -> Result<Self, Error> {
        match prefix.trim_matches('/') {
            "" => Ok(Self { root: String::new() }),
            // These two would put one cluster's keys inside another's.
            word if crate::ring::check_shard_name(word).is_ok() && !matches!(word, "config" | "ringway") => {
                Ok(Self { root: format!("/{word}") })
            }
            _ => Err(Error::Settings(
                "the prefix must be one word of letters, digits, '_', '-' or '.', and not config or ringway"
                    .into(),
            )),
        }
    }

    /// The key's full name.
    pub fn path(&self, key: Key) -> String {
        let (stem, name) = match key {
            Key::Ring => ("/config/pub_sub_ring", ""),
            Key::Shard(name) => ("/config/pub_sub_shards/", name),
            Key::Standby(name) => ("/ringway/standbys/", name),
            Key::Request => ("/ringway/request", ""),
            Key::State => ("/ringway/state", ""),
            Key::Node(id) => ("/ringway/nodes/", id),
            Key::Drain(id) => ("/ringway/drain/", id),
            Key::Past(version) => ("/ringway/history/", version),
        };
        format!("{}{stem}{name}", self.root)
    }

    /// The two prefixes that cover every key.
    pub(super) fn watched(&self) -> [String; 2] {
        ["/config/pub_sub_", "/ringway/"].map(|stem| format!("{}{stem}", self.root))
    }
}
