//! Where a requested change stands, and how long its steps should take.

use ringway::{
    cluster::{Outcome, PastChange, Snapshot},
    ring::{Layout, Phase, RingEntry, Shard},
};

use super::health;

/// A step has stalled when it has taken twice its due, and this many seconds more.
const GRACE_SECONDS: f64 = 3.0;

/// What a command asked for. Neither is upset by a failover elsewhere on the ring.
pub enum Goal {
    Ring(Vec<RingEntry>),
    Shard(Shard),
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Running,
    Finished,
    /// The cluster is heading somewhere else now.
    Overtaken,
}

impl Goal {
    fn is_met_by(&self, layout: &Layout) -> bool {
        match self {
            Self::Ring(entries) => layout.entries() == *entries,
            Self::Shard(goal) => layout.shard(&goal.name).is_some_and(|shard| shard.address == goal.address),
        }
    }

    pub fn progress(&self, snapshot: &Snapshot) -> Progress {
        let Some(state) = snapshot.state.as_ref().filter(|_| !health::is_recovering(snapshot)) else {
            return Progress::Running;
        };
        let is_wanted = snapshot.target().is_some_and(|target| self.is_met_by(&target));
        let is_past_return = state.phase != Phase::Listen && self.is_met_by(&state.to);
        match (is_wanted, is_past_return) {
            (true, _) if snapshot.is_settled() => Progress::Finished,
            (false, true) if state.phase == Phase::Stable => Progress::Finished,
            (false, false) => Progress::Overtaken,
            _ => Progress::Running,
        }
    }

    /// Whether the goal was reached after `version`, however briefly.
    pub fn was_reached(&self, history: &[PastChange], version: u64) -> bool {
        let mut since = history.iter().filter(|past| past.version > version);
        since.any(|past| past.outcome == Outcome::Finished && self.is_met_by(&past.to))
    }
}

pub fn is_overdue(seconds: f64, expected_seconds: f64) -> bool {
    seconds > expected_seconds * 2.0 + GRACE_SECONDS
}

/// What the nodes do in a phase.
pub fn describe(phase: Phase) -> &'static str {
    match phase {
        Phase::Listen => "subscribing on the new ring",
        Phase::Switch => "publishing to the new ring",
        Phase::Release => "unsubscribing from the old ring",
        Phase::Stable => "settling",
    }
}

#[test]
fn a_change_of_mind_overtakes_only_before_switch() {
    use super::fixtures::{cluster, layout, want};
    let (small, large) = (layout(1..=2), layout(1..=3));
    let goal = Goal::Ring(large.entries());
    for (phase, from, undisturbed, after_a_change_of_mind) in [
        (Phase::Listen, &small, Progress::Running, Progress::Overtaken),
        (Phase::Switch, &small, Progress::Running, Progress::Running),
        (Phase::Release, &small, Progress::Running, Progress::Running),
        (Phase::Stable, &large, Progress::Finished, Progress::Finished),
    ] {
        let mut snapshot = cluster(phase, from.clone(), large.clone());
        assert_eq!(goal.progress(&snapshot), undisturbed, "{phase:?}");
        want(&mut snapshot, &small);
        assert_eq!(goal.progress(&snapshot), after_a_change_of_mind, "{phase:?}");
    }
    let mut snapshot = cluster(Phase::Stable, large.clone(), large);
    snapshot.nodes[1].acknowledged -= 1;
    assert_eq!(goal.progress(&snapshot), Progress::Running);
}
