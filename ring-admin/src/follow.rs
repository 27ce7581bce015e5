//! Watches a change through its handover, and says how it goes. The nodes do the work, so it does
//! not matter to them when this stops.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use ringway::{cluster::Snapshot, ring::Phase};
use serde::Serialize;

use crate::{
    console::{Console, printable},
    failure::{Failure, Kind, Result},
    model::{
        handover::{Goal, Progress, describe, is_overdue},
        health,
    },
    settings::Cluster,
    text::{self, plural},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PHASES: [Phase; 3] = [Phase::Listen, Phase::Switch, Phase::Release];
/// After an etcd outage, the nodes take a moment to register again.
const PATIENCE_WITHOUT_NODES: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every node routes by the new ring.
    Finished,
    /// The keys are written, and there is no running ring to hand over from.
    Written,
    Unchanged,
}

#[derive(Serialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub seconds: f64,
    pub nodes: usize,
    /// The routing version.
    pub version: Option<u64>,
}

impl Ending {
    pub fn new(outcome: Outcome, snapshot: &Snapshot, took: Duration) -> Self {
        let version = snapshot.state.as_ref().map(|state| state.version);
        Self { outcome, seconds: took.as_secs_f64(), nodes: snapshot.nodes.len(), version }
    }
}

/// `written` is the cluster as the request left it, and `expected_seconds` what the pace allows.
pub async fn follow(
    cluster: &Cluster,
    goal: &Goal,
    written: Snapshot,
    expected_seconds: f64,
    timeout: Option<Duration>,
) -> Result<Ending> {
    if written.nodes.is_empty() || written.state.is_none() {
        return Ok(Ending::new(Outcome::Written, &written, Duration::ZERO));
    }
    let mut narrator = Narrator::new(cluster.console, expected_seconds);
    let stopped = tokio::select! {
        ending = poll(cluster, goal, written, &mut narrator) => return ending,
        () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => "the time is up",
        _ = tokio::signal::ctrl_c() => "interrupted",
    };
    let stalls = narrator.stalls.iter().map(|stall| format!("\n       {stall}"));
    Err(Kind::Unfinished
        .because(format!(
            "{stopped}, but the change stands and the nodes carry on{}",
            stalls.collect::<String>()
        ))
        .next("follow it with `ring-admin status --watch`"))
}

async fn poll(
    cluster: &Cluster,
    goal: &Goal,
    mut snapshot: Snapshot,
    narrator: &mut Narrator,
) -> Result<Ending> {
    let first_version = snapshot.state.as_ref().map_or(0, |state| state.version);
    let started = Instant::now();
    let mut saw_nodes = started;
    loop {
        let end = |outcome| Ok(Ending::new(outcome, &snapshot, started.elapsed()));
        if !snapshot.nodes.is_empty() {
            saw_nodes = Instant::now();
            match goal.progress(&snapshot) {
                Progress::Running => narrator.observe(&snapshot),
                Progress::Finished => {
                    if snapshot.state.as_ref().is_some_and(|state| state.version > first_version + 1) {
                        narrator.passed(PHASES.len(), &snapshot);
                    }
                    return end(Outcome::Finished);
                }
                Progress::Overtaken if goal.was_reached(&cluster.etcd.history().await?, first_version) => {
                    return end(Outcome::Finished);
                }
                Progress::Overtaken => return Err(overtaken(&snapshot)),
            }
        } else if saw_nodes.elapsed() > PATIENCE_WITHOUT_NODES {
            return end(Outcome::Written);
        }
        snapshot = loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            match cluster.etcd.snapshot().await {
                Ok(snapshot) => break snapshot,
                Err(error) => {
                    narrator.stalled([format!("{error}; traffic flows on, and the handover waits")])
                }
            }
            saw_nodes = Instant::now();
        };
    }
}

fn overtaken(snapshot: &Snapshot) -> Failure {
    let request =
        snapshot.request.as_ref().filter(|request| request.revision >= crate::model::ring_revision(snapshot));
    let cause = match (health::refusal(snapshot), request) {
        (Some(refusal), _) => refusal.to_string(),
        (None, Some(request)) => format!("a later change by {} took over", request.value.by),
        (None, None) => "a later write to etcd took over".into(),
    };
    Kind::Conflict
        .because(format!("the change was called off before any traffic moved: {cause}"))
        .next("see where the ring is heading with `ring-admin status`")
}

/// Prints each event once. A terminal also gets a live line.
struct Narrator {
    console: Console,
    live: ProgressBar,
    expected_seconds: f64,
    started: Instant,
    /// The routing version last seen, and since when.
    step: (u64, Instant),
    /// How many of the handover's phases have been reported as done.
    phases_passed: usize,
    waiting_for: BTreeSet<String>,
    stalls: BTreeSet<String>,
}

impl Narrator {
    fn new(console: Console, expected_seconds: f64) -> Self {
        let now = Instant::now();
        Self {
            console,
            live: ProgressBar::new_spinner(),
            expected_seconds,
            started: now,
            step: (0, now),
            phases_passed: 0,
            waiting_for: BTreeSet::new(),
            stalls: BTreeSet::new(),
        }
    }

    fn observe(&mut self, snapshot: &Snapshot) {
        let Some(state) = snapshot.state.as_ref().filter(|_| !health::is_recovering(snapshot)) else {
            return self.stalled(health::findings(snapshot).into_iter().map(|finding| finding.message));
        };
        let phase = state.phase.as_str();
        let waiting_for: BTreeSet<_> = snapshot.laggards().map(|node| node.name.clone()).collect();
        let count = format!(
            "{} of {}",
            snapshot.nodes.len() - snapshot.laggards().count(),
            plural(snapshot.nodes.len(), "node")
        );
        let standing = match waiting_for.is_empty() {
            true => format!("{count} done"),
            false => format!("{count} done; waiting for {}", text::list(&waiting_for)),
        };
        if self.step.0 != state.version {
            self.step = (state.version, Instant::now());
            if let Some(number) = PHASES.iter().position(|phase| *phase == state.phase) {
                self.passed(number, snapshot);
                self.say(&format!("{phase:<8} {}: {standing}", describe(state.phase)));
            }
        } else if waiting_for != self.waiting_for && !waiting_for.is_empty() {
            self.say(&format!("{phase:<8} {standing}"));
        }
        self.waiting_for = waiting_for;

        let seconds = self.step.1.elapsed().as_secs_f64();
        let due = if matches!(state.phase, Phase::Listen | Phase::Release) {
            self.expected_seconds / 2.0
        } else {
            0.0
        };
        let of_due = if due >= 1.0 { format!(" of about {}", text::seconds(due)) } else { String::new() };
        self.live
            .set_message(printable(&format!("{phase} for {}{of_due}: {standing}", text::seconds(seconds))));
        let wedged = health::wedged_nodes(snapshot).filter(|_| is_overdue(seconds, due));
        self.stalled(
            health::unreachable_shards(snapshot).into_iter().chain(wedged).map(|finding| finding.message),
        );
    }

    /// Reports the first `phases` as done, even those that began and ended between two readings.
    fn passed(&mut self, phases: usize, snapshot: &Snapshot) {
        for phase in PHASES.iter().take(phases).skip(self.phases_passed) {
            self.say(&format!("{:<8} done on {}", phase.as_str(), plural(snapshot.nodes.len(), "node")));
        }
        self.phases_passed = phases;
    }

    fn stalled(&mut self, stalls: impl IntoIterator<Item = String>) {
        let stalls: BTreeSet<_> = stalls.into_iter().collect();
        stalls.difference(&self.stalls).for_each(|stall| self.say(stall));
        self.stalls = stalls;
    }

    fn say(&self, event: &str) {
        self.live.suspend(|| {
            self.console.note(format!("{:>5.1}s  {event}", self.started.elapsed().as_secs_f64()))
        });
    }
}

impl Drop for Narrator {
    fn drop(&mut self) {
        self.live.finish_and_clear();
    }
}
