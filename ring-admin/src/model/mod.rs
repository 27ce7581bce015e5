//! What ring-admin works out from etcd's keys and the shards' counters. Nothing here does I/O.

pub mod capacity;
pub mod checks;
pub mod handover;
pub mod health;
pub mod load;
pub mod movement;
pub mod plan;
pub mod sizing;

use ringway::{cluster::Snapshot, ring::Layout};

/// The ring that carries the traffic or, with no node running, the one that would.
pub fn current_ring(snapshot: &Snapshot) -> Option<Layout> {
    let running = snapshot.state.as_ref().filter(|_| !snapshot.nodes.is_empty());
    running.map(|state| state.publishing().clone()).or_else(|| snapshot.target())
}

/// What a write that depends on the ring key is conditional on.
pub fn ring_revision(snapshot: &Snapshot) -> i64 {
    snapshot.ring.as_ref().map_or(0, |ring| ring.revision)
}

#[cfg(test)]
pub mod fixtures {
    use ringway::{
        cluster::{Registration, Stored},
        ring::{Change, Phase, RingEntry, RoutingState, Shard, VIRTUAL_NODES},
    };

    use super::*;

    /// Shards named `p_N`, each on a host of the same name.
    pub fn layout(numbers: impl IntoIterator<Item = u32>) -> Layout {
        let entries: Vec<_> = numbers.into_iter().map(|n| RingEntry::from(&*format!("p_{n}"))).collect();
        Layout::resolve(&entries, VIRTUAL_NODES, |name| Ok(name.parse().unwrap())).unwrap()
    }

    /// Nodes `a` and `b` have acknowledged this step, and `to` is the wanted ring.
    pub fn cluster(phase: Phase, from: Layout, to: Layout) -> Snapshot {
        let state = RoutingState { phase, from, version: 7, ..RoutingState::first(to, 1, Change::default()) };
        let stored =
            |shard: &Shard| (shard.name.clone(), Stored { value: Ok(shard.address.clone()), revision: 1 });
        let node =
            |name: &str| Registration { name: name.into(), acknowledged: 7, ..Registration::default() };
        let mut snapshot = Snapshot {
            shards: state.shards().map(stored).collect(),
            nodes: vec![node("a"), node("b")],
            ..Snapshot::default()
        };
        want(&mut snapshot, &state.to);
        Snapshot { state: Some(state), ..snapshot }
    }

    pub fn want(snapshot: &mut Snapshot, ring: &Layout) {
        snapshot.ring = Some(Stored { value: serde_json::to_string(&ring.entries()).unwrap(), revision: 1 });
    }
}
