//! `apply` and `rollback`: plan, check, ask, write against the planned revision, and follow.

use std::{fmt, time::Duration};

use ringway::{
    cluster::{self, Key, PastChange, Snapshot},
    ring::{Layout, Phase, RingEntry},
};
use serde::Serialize;

use super::{
    off_peak::OffPeak,
    plan::{Assumptions, Ring, prepare, resolve},
    read_for_change,
};
use crate::{
    failure::{Failure, Kind, Result},
    follow::{Ending, Outcome, follow},
    model::{checks::enforce, current_ring, handover::Goal, plan::Plan, ring_revision},
    servers,
    settings::Cluster,
    text::{self, percent, plural},
    typed::{self, number},
};

/// etcd allows 128 conditions in a transaction. Past these, the nodes refuse a ring whose shard
/// was removed meanwhile.
const MOST_SHARD_CONDITIONS: usize = 100;

#[derive(clap::Args)]
#[group(id = "apply")]
pub struct Args {
    #[command(flatten)]
    ring: Ring,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Go ahead despite a failed check, too much load or a handover under way
    #[arg(long)]
    force: bool,
    /// Only if the ring is still at the revision that `plan` showed
    #[arg(long, value_name = "N")]
    revision: Option<i64>,
    /// Stop waiting for the handover after this long; it goes on all the same
    #[arg(long, value_name = "TIME", value_parser = number::time)]
    timeout: Option<Duration>,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    off_peak: OffPeak,
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    ending: Ending,
    ring: Vec<String>,
    /// The shards that left the ring.
    removed: Vec<Removed>,
    plan: Plan,
}

#[derive(Serialize)]
struct Removed {
    name: String,
    /// By Redis's own count, afterwards.
    subscriptions_left: Option<f64>,
}

pub async fn apply(cluster: &Cluster, Args { ring, options }: Args) -> Result<Summary> {
    let snapshot = read_for_change(cluster).await?;
    let entries = ring.entries(cluster, &snapshot).await?;
    change(cluster, snapshot, entries, options).await
}

pub async fn rollback(cluster: &Cluster, options: Options) -> Result<Summary> {
    let snapshot = read_for_change(cluster).await?;
    let entries = previous_ring(&snapshot, &cluster.etcd.history().await?)?;
    change(cluster, snapshot, entries, options).await
}

async fn change(
    cluster: &Cluster,
    mut snapshot: Snapshot,
    entries: Vec<RingEntry>,
    options: Options,
) -> Result<Summary> {
    let Options { force, revision, timeout, assumptions, off_peak } = options;
    let console = cluster.console;
    let revision = revision.unwrap_or(ring_revision(&snapshot));
    let review = async |snapshot: &Snapshot, is_final: bool| -> Result<(Layout, Plan)> {
        if ring_revision(snapshot) != revision {
            return Err(Failure::overtaken());
        }
        let to = resolve(snapshot, &entries)?;
        if !force {
            refuse_to_cut_in(snapshot, &to)?;
        }
        let plan = prepare(cluster, snapshot, &to, &assumptions).await;
        if plan.changes {
            console.preview(&plan)?;
            // The load that counts is the one at the time of the change.
            enforce(plan.findings.iter().chain(plan.overload.iter().filter(|_| is_final)), force)?;
        }
        Ok((to, plan))
    };

    let (mut to, mut plan) = review(&snapshot, !off_peak.is_set()).await?;
    if plan.changes {
        console.confirm(&format!("Apply this plan{}?", off_peak.describe()?))?;
        if off_peak.is_set() {
            off_peak.wait(cluster, revision).await?;
            console.note("The moment has come. Planning again.");
            snapshot = read_for_change(cluster).await?;
            (to, plan) = review(&snapshot, true).await?;
        }
    } else if snapshot.is_settled() || snapshot.nodes.is_empty() {
        let ending = Ending::new(Outcome::Unchanged, &snapshot, Duration::ZERO);
        return Ok(Summary { ending, ring: plan.to.clone(), removed: Vec::new(), plan });
    } else {
        console.note("That ring has been asked for already; following its handover.");
    }

    let from = current_ring(&snapshot).map(|ring| ring.shards).unwrap_or_default();
    let mut expected_seconds = plan.estimated_seconds;
    if plan.changes {
        snapshot = write(cluster, &snapshot, &to, plan.rate).await?;
    } else if let Some(pace) = snapshot.state.as_ref().and_then(|state| state.change.pace) {
        expected_seconds *= f64::from(plan.rate) / f64::from(pace.max(1));
    }
    let ending = follow(cluster, &Goal::Ring(entries), snapshot, expected_seconds, timeout).await?;

    let gone: Vec<_> = from.iter().filter(|shard| to.shard(&shard.name).is_none()).collect();
    let readings = servers::measure(cluster, gone.clone(), 0, Duration::ZERO).await;
    let removed = gone.iter().zip(readings).map(|(shard, reading)| Removed {
        name: shard.name.clone(),
        subscriptions_left: reading.ok().map(|measured| measured.load.subscriptions),
    });
    Ok(Summary { ending, ring: plan.to.clone(), removed: removed.collect(), plan })
}

/// Another operator's handover may be called off, but not turned into a third ring by accident.
fn refuse_to_cut_in(snapshot: &Snapshot, to: &Layout) -> Result<()> {
    let (Some(state), Some(target)) = (&snapshot.state, snapshot.target()) else { return Ok(()) };
    let is_under_way = !snapshot.nodes.is_empty() && target.entries() != state.from.entries();
    if is_under_way && [&target, &state.from, &state.to].iter().all(|ring| ring.entries() != to.entries()) {
        return Err(Kind::Conflict
            .because(format!("a handover to {} is under way", plural(target.shards.len(), "shard")))
            .next("wait for it (`ring-admin status --watch`), or call it off with `ring-admin rollback`"));
    }
    Ok(())
}

async fn write(cluster: &Cluster, planned_on: &Snapshot, to: &Layout, rate: u32) -> Result<Snapshot> {
    let mut write = cluster
        .etcd
        .write()
        .if_at(Key::Ring, ring_revision(planned_on))
        .if_none_changed_after(Key::Shard(""), planned_on.revision);
    // That condition does not see a deletion, and only a shard outside the ring can be removed.
    let current = planned_on.target();
    let new = to
        .shards
        .iter()
        .filter(|shard| current.as_ref().is_none_or(|ring| ring.shard(&shard.name).is_none()));
    for shard in new.take(MOST_SHARD_CONDITIONS) {
        write = write.if_at(Key::Shard(&shard.name), planned_on.shards[&shard.name].revision);
    }
    let write = write.put_json(Key::Ring, &to.entries()).put_json(Key::Request, &cluster.request(Some(rate)));
    let (is_written, snapshot) = write.commit_and_read().await.map_err(|error| {
        Failure::from(error).next("the write may have gone through; check with `ring-admin status`")
    })?;
    // A write that was tried again on another member fails on its own first success.
    if is_written || snapshot.wanted().as_ref() == Ok(to) { Ok(snapshot) } else { Err(Failure::overtaken()) }
}

/// The ring that undoes the latest request, whether that was refused, is under way or has finished.
fn previous_ring(snapshot: &Snapshot, history: &[PastChange]) -> Result<Vec<RingEntry>> {
    let nothing = |why: &str| Kind::Refused.because(format!("there is nothing to roll back: {why}"));
    let by_name = "name the ring that you want with `ring-admin apply`";
    let state = snapshot.state.as_ref().ok_or_else(|| nothing("no node has run yet").next(by_name))?;
    let Ok(wanted) = snapshot.wanted() else { return Ok(state.to.entries()) };
    let from = state.from.entries();
    if wanted.entries() != from || state.to.entries() != from {
        return Ok(from);
    }
    let last = history.first().filter(|_| state.phase == Phase::Stable);
    match last.map(|last| (last.outcome, last.from.as_ref().map(Layout::entries))) {
        Some((cluster::Outcome::Finished, Some(before))) if before != from => Ok(before),
        Some((cluster::Outcome::Aborted, _)) => Err(nothing("the last change was called off").next(by_name)),
        Some((_, None)) => Err(nothing("this is the cluster's first ring").next(by_name)),
        None if history.is_empty() => Err(nothing("etcd has no history").next(by_name)),
        _ => {
            let mut finished = history.iter().filter(|past| past.outcome == cluster::Outcome::Finished);
            let earlier =
                finished.find_map(|past| Some(past.from.as_ref()?.entries()).filter(|ring| *ring != from));
            let resize = earlier.map_or(String::new(), |ring| {
                format!(
                    ", or undo the resize before it with `ring-admin apply {}`",
                    typed::ring::words(&ring).join(" ")
                )
            });
            Err(Kind::Refused
                .because("the last change replaced a shard's server, which rollback does not undo")
                .next(format!("move it back with `ring-admin replace NAME URL`{resize}")))
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ring = format!("{} ({})", plural(self.ring.len(), "shard"), text::list(&self.ring));
        match self.ending.outcome {
            Outcome::Unchanged => return writeln!(f, "No change: the ring already has these {ring}."),
            Outcome::Written => writeln!(f, "Wrote a ring of {ring}. Nodes use it as they start.")?,
            Outcome::Finished if self.plan.moved_share == 0.0 => {
                writeln!(f, "Done: the ring stays at {ring}, and the ring key agrees.")?;
            }
            Outcome::Finished => {
                let Ending { seconds, nodes, version, .. } = self.ending;
                writeln!(f, "Done in {}: the ring has {ring}.", text::seconds(seconds.max(0.1)))?;
                let (moved, version) = (percent(self.plan.moved_share), version.unwrap_or_default());
                writeln!(
                    f,
                    "{moved} of channels moved; {} confirmed version {version}.",
                    plural(nodes, "node")
                )?;
            }
        }
        let (empty, others): (Vec<_>, Vec<_>) =
            self.removed.iter().partition(|shard| shard.subscriptions_left == Some(0.0));
        if !empty.is_empty() {
            let names = text::list(empty.iter().map(|shard| &shard.name));
            writeln!(
                f,
                "No subscription is left on {names}. Before you stop one, run `ring-admin shard remove NAME`."
            )?;
        }
        others.iter().try_for_each(|Removed { name, subscriptions_left }| match subscriptions_left {
            Some(left) => {
                writeln!(f, "{name} has left the ring, but something still holds {left} subscriptions on it.")
            }
            None => writeln!(f, "{name} has left the ring, and does not answer."),
        })
    }
}
