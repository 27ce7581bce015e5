//! All of the cluster's live keys at one revision, and what they add up to.

use std::collections::BTreeMap;

use etcd_client::KeyValue;

use super::{Error, Key, Keys, Registration, Request};
use crate::ring::{
    Address, AddressError, Layout, Phase, RingError, RoutingState, STATE_FORMAT, Shard, VIRTUAL_NODES,
    parse_ring,
};

/// A value with the revision that last changed it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Stored<T> {
    pub value: T,
    pub revision: i64,
}

/// The cluster as etcd has it.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// etcd's revision when this was read.
    pub revision: i64,
    /// The ring key, as written.
    pub ring: Option<Stored<String>>,
    /// The registered shards, in the ring or not.
    pub shards: BTreeMap<String, Stored<Result<Address, AddressError>>>,
    /// The spares for failover.
    pub standbys: BTreeMap<String, Stored<Result<Address, AddressError>>>,
    /// Who last asked for a change.
    pub request: Option<Stored<Request>>,
    /// `None` until a node has run, or if the value is damaged.
    pub state: Option<RoutingState>,
    /// The revision that last changed the state's key; 0 if there is none.
    pub state_revision: i64,
    /// In the order in which they registered.
    pub nodes: Vec<Registration>,
}

impl Snapshot {
    pub(super) fn add(&mut self, keys: &Keys, kind: Key, pair: &KeyValue) -> Result<(), Error> {
        let name = String::from_utf8_lossy(&pair.key()[keys.path(kind).len()..]).into_owned();
        let text = String::from_utf8_lossy(pair.value());
        let revision = pair.mod_revision();
        match kind {
            Key::Ring => self.ring = Some(Stored { value: text.into_owned(), revision }),
            Key::Shard(_) => drop(self.shards.insert(name, Stored { value: text.parse(), revision })),
            Key::Standby(_) => drop(self.standbys.insert(name, Stored { value: text.parse(), revision })),
            Key::Request => {
                self.request = serde_json::from_str(&text).ok().map(|value| Stored { value, revision })
            }
            Key::State => (self.state, self.state_revision) = (parse_state(&text)?, revision),
            // One that cannot be read has acknowledged nothing, which holds a handover up safely.
            Key::Node(_) => self.nodes.push(Registration {
                id: name,
                lease: pair.lease(),
                joined_revision: pair.create_revision(),
                ..serde_json::from_str(&text).unwrap_or_default()
            }),
            Key::Drain(_) => self.nodes.iter_mut().for_each(|node| node.drain_requested |= node.id == name),
            Key::Past(_) => {}
        }
        Ok(())
    }

    /// The node that has been registered longest walks the cluster through handovers.
    pub fn coordinator(&self) -> Option<&Registration> {
        self.nodes.first()
    }

    /// The registered address of a shard.
    pub fn address_of(&self, name: &str) -> Result<Address, RingError> {
        let stored = self.shards.get(name).ok_or_else(|| RingError::UnknownShard(name.into()))?;
        stored.value.clone().map_err(|error| RingError::BadAddress(name.into(), error))
    }

    /// The placement parameter that a new layout for this cluster gets.
    pub fn virtual_nodes(&self) -> u32 {
        self.state.as_ref().map_or(VIRTUAL_NODES, |state| state.to.virtual_nodes)
    }

    /// The ring that the operators' keys ask for, or why they are refused.
    pub fn wanted(&self) -> Result<Layout, RingError> {
        let ring = self.ring.as_ref().ok_or(RingError::Missing)?;
        let entries = parse_ring(&ring.value)?;
        if let Some(state) = &self.state
            && state.restored_ring_revision == Some(ring.revision)
            && state.to.entries() != entries
        {
            return Err(RingError::Restored);
        }
        Layout::resolve(&entries, self.virtual_nodes(), |name| self.address_of(name))
    }

    /// Where the cluster is heading: the wanted ring or, if that is refused, the last good one.
    /// A shard can be replaced either way.
    pub fn target(&self) -> Option<Layout> {
        let last_good =
            || Some(self.state.as_ref()?.to.readdressed(|shard| self.address_of(&shard.name).ok()));
        self.wanted().ok().or_else(last_good)
    }

    /// Whether the cluster has reached its target, and every node has said so.
    pub fn is_settled(&self) -> bool {
        self.state.as_ref().is_some_and(|state| {
            state.phase == Phase::Stable
                && self.target().as_ref() == Some(&state.to)
                && self.nodes.iter().all(|node| node.acknowledged == state.version && node.ahead.is_none())
        })
    }

    /// The nodes that the current step waits for.
    pub fn laggards(&self) -> impl Iterator<Item = &Registration> {
        let version = self.state.as_ref().map_or(0, |state| state.version);
        self.nodes.iter().filter(move |node| node.acknowledged < version)
    }

    /// The nodes that cannot reach the shard.
    pub fn cut_off_from(&self, shard: &Shard) -> impl Iterator<Item = &Registration> {
        let id = shard.id();
        self.nodes.iter().filter(move |node| node.unreachable.contains(&id))
    }

    /// Whether most nodes cannot reach the shard.
    pub fn is_dead(&self, shard: &Shard) -> bool {
        self.cut_off_from(shard).count() * 2 > self.nodes.len()
    }

    /// The standbys whose address no shard has. A restore can bring back one that is now in use.
    pub fn free_standbys(&self) -> impl Iterator<Item = (&str, &Address)> {
        let in_use = |address: &Address| {
            let registered = self.shards.values().filter_map(|stored| stored.value.as_ref().ok());
            let running = self.state.iter().flat_map(RoutingState::shards).map(|shard| &shard.address);
            registered.chain(running).any(|other| other.endpoint() == address.endpoint())
        };
        let standbys = self.standbys.iter();
        let readable =
            standbys.filter_map(|(name, stored)| Some((name.as_str(), stored.value.as_ref().ok()?)));
        readable.filter(move |(_, address)| !in_use(address))
    }
}

/// A damaged state counts as missing, so that the nodes put back the one they hold.
fn parse_state(text: &str) -> Result<Option<RoutingState>, Error> {
    let Ok(value) = serde_json::from_str::<serde_json::Value>(text) else { return Ok(None) };
    if let Some(format) = value["format"].as_u64().filter(|&format| format > u64::from(STATE_FORMAT)) {
        return Err(Error::NewerFormat(format));
    }
    let is_sound = |layout: &Layout| {
        (1..=4 * VIRTUAL_NODES).contains(&layout.virtual_nodes)
            && crate::ring::check_entries(&layout.entries()).is_ok()
    };
    Ok(serde_json::from_value(value)
        .ok()
        .filter(|state: &RoutingState| is_sound(&state.from) && is_sound(&state.to)))
}
