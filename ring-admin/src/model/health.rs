//! What etcd's keys say is wrong with the cluster, and what to do about it.

use std::collections::BTreeSet;

use ringway::{
    cluster::Snapshot,
    ring::{Phase, RingError, Shard, parse_ring},
};

use super::checks::Finding;
use crate::{text, typed};

/// Why the ring key is not being followed. A cluster that never had one is not refusing it.
pub fn refusal(snapshot: &Snapshot) -> Option<RingError> {
    snapshot.wanted().err().filter(|_| snapshot.ring.is_some() || snapshot.state.is_some())
}

/// Whether the nodes are putting back what etcd lost. Until they have, its keys mislead.
pub fn is_recovering(snapshot: &Snapshot) -> bool {
    snapshot.nodes.iter().any(|node| node.ahead.is_some())
}

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    if is_recovering(snapshot) {
        let message = "etcd was wiped or restored; traffic flows on, and the nodes put the running ring \
            back after one lease period";
        return vec![Finding::error(message)];
    }
    let mut findings = Vec::new();
    match (refusal(snapshot), snapshot.target()) {
        (Some(RingError::Restored), Some(ring)) => {
            let restored = snapshot.ring.iter().flat_map(|key| parse_ring(&key.value).unwrap_or_default());
            findings.push(Finding::error(format!(
                "the ring key came back with an etcd restore, and is not followed. It names {}; the nodes run \
                on {}. Keep the running ring with `ring-admin apply --size {}`, or apply another",
                text::list(typed::ring::words(&restored.collect::<Vec<_>>())),
                text::list(typed::ring::words(&ring.entries())),
                ring.shards.len()
            )));
        }
        (Some(cause), Some(_)) => findings.push(Finding::error(format!(
            "the ring value is refused: {cause}. The last good ring stays; `ring-admin rollback` writes it back"
        ))),
        (Some(cause), None) => findings.push(Finding::error(format!("the ring value is refused: {cause}"))),
        (None, None) => findings.push(Finding::error(
            "there is no ring yet at this --etcd and --prefix; run `ring-admin shard add NAME URL`, then \
            `ring-admin apply NAME...`",
        )),
        (None, Some(_)) => {}
    }
    if snapshot.nodes.is_empty() {
        findings.push(Finding::error("no node is running"));
    }
    findings.extend(unreachable_shards(snapshot));
    let releases: BTreeSet<_> = snapshot.nodes.iter().map(|node| &node.release).collect();
    if releases.len() > 1 {
        findings
            .push(Finding::warning(format!("the nodes run different releases: {}", text::list(releases))));
    }
    findings
}

/// Names each shard that a node cannot reach, with the nodes.
pub fn unreachable_shards(snapshot: &Snapshot) -> Vec<Finding> {
    let Some(state) = &snapshot.state else { return Vec::new() };
    let target = snapshot.target();
    let finding = |shard: &Shard| {
        let nodes = text::list(snapshot.cut_off_from(shard).map(|node| &node.name));
        let Shard { name, address, .. } = shard;
        let fact = format!("{nodes} cannot reach {name} at {address}");
        let is_wanted =
            target.as_ref().and_then(|ring| ring.shard(name)).is_some_and(|new| new.address == *address);
        if nodes.is_empty() {
            None
        } else if state.phase == Phase::Listen && state.new_shards().any(|new| new == shard) {
            let way_out = match state.from.shard(name) {
                Some(_) => format!("choose another server with `ring-admin replace {name} URL`"),
                None => "call it off with `ring-admin rollback`".into(),
            };
            Some(Finding::error(format!(
                "the handover is stalled: {fact}. Traffic stays on the old ring; repair the link, or {way_out}"
            )))
        } else if !is_wanted {
            Some(Finding::warning(format!("{fact}, which is leaving the ring")))
        } else if snapshot.is_dead(shard) {
            let url = if snapshot.free_standbys().next().is_some() { "" } else { " URL" };
            Some(Finding::error(format!(
                "{name} is dead: {fact}. Its channels are down; restart it, or run `ring-admin replace {name}{url}`"
            )))
        } else {
            Some(Finding::error(format!(
                "{fact}, though other nodes can; repair the link, or drain the node"
            )))
        }
    };
    state.shards().filter_map(finding).collect()
}

/// Names the nodes that a step has waited too long for, unless a shard is the reason.
pub fn wedged_nodes(snapshot: &Snapshot) -> Option<Finding> {
    let state = snapshot.state.as_ref()?;
    let is_excused = |id| state.phase == Phase::Listen && state.new_shards().any(|shard| shard.id() == id);
    let wedged = snapshot.laggards().filter(|node| !node.unreachable.iter().copied().any(is_excused));
    let names: Vec<_> = wedged.map(|node| &node.name).collect();
    Some(Finding::error(format!(
        "the handover is stalled waiting for {}; see its log and, if it is wedged, run `ring-admin node evict {}`",
        text::list(&names),
        names.first()?
    )))
}
