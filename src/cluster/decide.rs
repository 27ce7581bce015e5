//! What the coordinator should do next, given a snapshot. No I/O.

use super::{Registration, Snapshot};
use crate::ring::{Change, Layout, Phase, RoutingState, Shard, coordinator::next_state};

/// Resubscriptions a second on each node during a resize, unless the operator sets a rate.
pub const DEFAULT_PACE: u32 = 200_000;

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    /// Make this the routing state.
    Write(RoutingState),
    /// etcd went backwards: register this running shard's address again.
    Repair(&'a Shard),
    /// Stop waiting for this node.
    Evict(&'a Registration),
}

/// What the snapshot does not say.
#[derive(Clone, Copy, Default)]
pub(super) struct Circumstances {
    pub unix_millis: u64,
    /// For the cluster's first state.
    pub lineage: u32,
    /// The current step has taken longer than a lease period.
    pub is_overdue: bool,
}

pub(super) fn decide(snapshot: &Snapshot, now: Circumstances) -> Option<Step<'_>> {
    if let Some(step) = recover(snapshot) {
        return Some(step);
    }
    let mut change = requested_change(snapshot, now.unix_millis);
    let Some(state) = &snapshot.state else {
        return Some(Step::Write(RoutingState::first(snapshot.target()?, now.lineage, change)));
    };

    let is_urgent = state.shards().any(|shard| snapshot.is_dead(shard) && !stalls_listen(state, shard));
    if is_urgent {
        change.pace = None;
    }
    // A new shard that has died since the nodes acknowledged Listen stalls it all the same.
    let is_stalled =
        state.shards().any(|s| stalls_listen(state, s) && snapshot.cut_off_from(s).next().is_some());
    let acknowledged = snapshot.nodes.iter().map(|node| if is_stalled { 0 } else { node.acknowledged });
    let target = rescue(snapshot, state).or_else(|| snapshot.target())?;
    if let Some(next) = next_state(state, &target, &change, acknowledged) {
        return Some(Step::Write(next));
    }

    if !is_urgent || snapshot.laggards().next().is_none() {
        return None;
    }
    if state.change.pace.is_some() {
        let change = Change { pace: None, ..state.change.clone() };
        return Some(Step::Write(RoutingState { change, ..state.clone() }));
    }
    // When most nodes lag, the fault is not theirs.
    let is_minority = snapshot.laggards().count() * 2 <= snapshot.nodes.len();
    snapshot.laggards().next().filter(|_| now.is_overdue && is_minority).map(Step::Evict)
}

/// The dead shards that carry traffic and have not been given another address yet.
pub(super) fn shards_to_fail_over(snapshot: &Snapshot) -> impl Iterator<Item = &Shard> {
    let running = snapshot.state.iter().flat_map(|state| &state.publishing().shards);
    running.filter(|shard| {
        let is_replaced = snapshot.address_of(&shard.name).is_ok_and(|address| address != shard.address);
        snapshot.is_dead(shard) && !is_replaced && snapshot.nodes.iter().all(|node| node.ahead.is_none())
    })
}

fn stalls_listen(state: &RoutingState, shard: &Shard) -> bool {
    state.phase == Phase::Listen && state.new_shards().any(|new| new == shard)
}

/// The running ring with only its dead shards replaced. That goes before any resize.
fn rescue(snapshot: &Snapshot, state: &RoutingState) -> Option<Layout> {
    let running = state.publishing();
    let rescued = running
        .readdressed(|shard| snapshot.address_of(&shard.name).ok().filter(|_| snapshot.is_dead(shard)));
    (rescued != *running).then_some(rescued)
}

fn requested_change(snapshot: &Snapshot, started_at: u64) -> Change {
    let in_ring = snapshot.target().into_iter().flat_map(|target| target.shards);
    let addresses = in_ring.filter_map(|shard| Some(snapshot.shards.get(&shard.name)?.revision));
    let last_edit = addresses.chain(snapshot.ring.as_ref().map(|ring| ring.revision)).max().unwrap_or(0);
    let request = snapshot.request.as_ref().filter(|request| request.revision >= last_edit);
    Change {
        by: request.map_or("a direct write to etcd".into(), |request| request.value.by.clone()),
        started_at,
        pace: request.and_then(|request| request.value.pace).or(Some(DEFAULT_PACE)),
    }
}

/// After a wipe or a restore, puts back the highest state that any node holds.
fn recover(snapshot: &Snapshot) -> Option<Step<'_>> {
    let evidence = || snapshot.nodes.iter().filter_map(|node| node.ahead.as_ref());
    let held = &evidence().max_by_key(|ahead| ahead.state.version)?.state;
    let stamp =
        evidence().filter(|ahead| ahead.state.lineage == held.lineage).map(|ahead| ahead.stamp).max()?;
    if snapshot.state.as_ref().is_some_and(|state| state.version >= held.version.max(stamp)) {
        return None;
    }
    let noticed = evidence().map(|ahead| ahead.noticed_revision).min()?;
    let is_outdated = |shard: &&Shard| {
        let stored = snapshot.shards.get(&shard.name);
        stored.is_none_or(|stored| stored.revision <= noticed && stored.value.as_ref() != Ok(&shard.address))
    };
    if let Some(shard) = held.to.shards.iter().find(is_outdated) {
        return Some(Step::Repair(shard));
    }
    let restored_ring_revision = snapshot.ring.as_ref().map(|ring| ring.revision).filter(|&at| at <= noticed);
    let mut resumed = RoutingState { restored_ring_revision, ..held.clone() };
    if stamp > held.version {
        // Every node that held the later state is gone. Numbering past the stamp lets the rest in.
        (resumed.version, resumed.barrier) = (stamp + 1, stamp);
    }
    Some(Step::Write(resumed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Stored;

    /// Three nodes that have acknowledged `state`, whose `to` is the wanted ring.
    fn cluster(phase: Phase, from: Layout, to: Layout) -> Snapshot {
        let change = Change { pace: Some(10), ..Change::default() };
        let state = RoutingState { phase, from, version: 7, ..RoutingState::first(to.clone(), 1, change) };
        let stored =
            |shard: &Shard| (shard.name.clone(), Stored { value: Ok(shard.address.clone()), revision: 1 });
        Snapshot {
            ring: Some(Stored { value: serde_json::to_string(&to.entries()).unwrap(), revision: 1 }),
            shards: state.shards().map(stored).collect(),
            nodes: vec![Registration { acknowledged: 7, ..Registration::default() }; 3],
            state: Some(state),
            ..Snapshot::default()
        }
    }

    fn report_dead(snapshot: &mut Snapshot, number: u32, nodes: usize) {
        let id = Layout::of([number]).shards[0].id();
        snapshot.nodes[..nodes].iter_mut().for_each(|node| node.unreachable.push(id));
    }

    fn written(snapshot: &Snapshot) -> RoutingState {
        match decide(snapshot, Circumstances::default()) {
            Some(Step::Write(state)) => state,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_failover_needs_most_nodes_then_aborts_listen_and_moves_one_shard() {
        let mut snapshot = cluster(Phase::Listen, Layout::of(1..=2), Layout::of(1..=3));
        report_dead(&mut snapshot, 1, 1);
        assert_eq!(shards_to_fail_over(&snapshot).count(), 0);
        report_dead(&mut snapshot, 1, 2);
        assert_eq!(shards_to_fail_over(&snapshot).count(), 1);

        snapshot.shards.get_mut("p_1").unwrap().value = "standby".parse();
        assert_eq!(shards_to_fail_over(&snapshot).count(), 0);
        let aborted = written(&snapshot);
        assert_eq!((aborted.phase, &aborted.to), (Phase::Stable, &Layout::of(1..=2)));

        snapshot.state = Some(aborted);
        snapshot.nodes.iter_mut().for_each(|node| node.acknowledged = 8);
        let failover = written(&snapshot);
        assert_eq!(failover.to.entries(), failover.from.entries());
        assert_eq!((failover.new_shards().count(), failover.change.pace), (1, None));
    }

    #[test]
    fn a_new_shard_that_one_node_cannot_reach_stalls_listen() {
        let mut snapshot = cluster(Phase::Listen, Layout::of(1..=2), Layout::of(1..=3));
        assert_eq!(written(&snapshot).phase, Phase::Switch);
        report_dead(&mut snapshot, 3, 1);
        assert_eq!(decide(&snapshot, Circumstances { is_overdue: true, ..Circumstances::default() }), None);
    }

    #[test]
    fn a_waiting_failover_lifts_the_pace_and_then_evicts_a_lagging_minority() {
        let overdue = Circumstances { is_overdue: true, ..Circumstances::default() };
        let mut snapshot = cluster(Phase::Release, Layout::of(1..=2), Layout::of(1..=3));
        snapshot.nodes[2].acknowledged = 6;
        assert_eq!(decide(&snapshot, overdue), None);

        report_dead(&mut snapshot, 1, 2);
        let hurried = written(&snapshot);
        assert_eq!((hurried.version, hurried.change.pace), (7, None));

        snapshot.state = Some(hurried);
        assert_eq!(decide(&snapshot, Circumstances::default()), None);
        assert_eq!(decide(&snapshot, overdue), Some(Step::Evict(&snapshot.nodes[2])));
        snapshot.nodes[1].acknowledged = 6;
        assert_eq!(decide(&snapshot, overdue), None);
    }
}
