//! `status`: the ring, its load, the nodes and what is wrong, once or as it changes.

use std::{collections::BTreeMap, fmt, time::Duration};

use futures_util::future::join_all;
use ringway::{
    cluster::{Registration, Snapshot, unix_millis},
    ring::{Layout, Phase, Shard},
};
use serde::Serialize;

use super::history::differences;
use crate::{
    failure::{Kind, Result},
    model::{
        checks::{Finding, check},
        current_ring,
        handover::{describe, is_overdue},
        health,
        load::{Load, Measured},
        movement,
    },
    servers,
    settings::Cluster,
    text::{self, count, or_dash, percent, plural},
    typed::{self, number},
};

#[derive(clap::Args)]
pub struct Args {
    /// Keep showing it, until Ctrl-C; with --json, one line each time
    #[arg(long, short)]
    watch: bool,
    /// Time between updates
    #[arg(long, value_name = "TIME", value_parser = number::time, default_value = "1s", requires = "watch")]
    interval: Duration,
    /// Exit with 8 if there is a problem
    #[arg(long, conflicts_with = "watch")]
    check: bool,
}

#[derive(Serialize)]
struct Status {
    /// Unix milliseconds.
    at: u64,
    /// No finding is an error.
    healthy: bool,
    /// Every node routes by the ring that is wanted.
    settled: bool,
    version: Option<u64>,
    phase: Option<Phase>,
    ring: Vec<String>,
    /// Why the ring key is not followed.
    refused: Option<String>,
    handover: Option<Handover>,
    load: Load,
    shards: Vec<Server>,
    standbys: Vec<Server>,
    nodes: Vec<Node>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Handover {
    by: String,
    started_at: u64,
    rate: Option<u32>,
    from: Vec<String>,
    to: Vec<String>,
    differences: Vec<String>,
    waiting_for: Vec<String>,
}

#[derive(Default, Serialize)]
struct Server {
    name: String,
    /// `None` if it is malformed.
    address: Option<String>,
    /// `active`, `joining`, `leaving`, `spare` or `standby`.
    role: &'static str,
    /// `up`, `dead`, `cut off` (from some nodes), `no answer` (to ring-admin) or `unfit`.
    state: &'static str,
    weight: Option<u32>,
    share: Option<f64>,
    load: Option<Measured>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    id: String,
    release: String,
    started_at: u64,
    /// The last routing version whose work it has finished.
    version: u64,
    coordinator: bool,
    draining: bool,
    subscriptions: Option<f64>,
    unreachable: Vec<String>,
    internal_url: Option<String>,
}

/// The shares of the ring last seen; a large one takes a while to work out.
type Shares = Option<(Layout, Vec<f64>)>;

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let (console, mut shares) = (cluster.console, None);
    if !args.watch {
        let status = read(cluster, &mut shares).await?;
        console.report(&status)?;
        return if args.check && !status.healthy { Err(Kind::Check.because("unhealthy")) } else { Ok(()) };
    }
    loop {
        let next = tokio::time::sleep(args.interval);
        let status = read(cluster, &mut shares).await;
        console.clear();
        match status {
            Ok(status) => console.report(&status)?,
            Err(failure) if failure.kind == Kind::Unreachable => drop(console.fail(&failure)),
            Err(failure) => return Err(failure),
        }
        next.await;
    }
}

async fn read(cluster: &Cluster, shares: &mut Shares) -> Result<Status> {
    let snapshot = cluster.etcd.snapshot().await?;
    let ring = current_ring(&snapshot);
    if shares.as_ref().map(|(known, _)| known) != ring.as_ref() {
        *shares =
            ring.clone().map(|ring| (movement::shares(&ring), ring)).map(|(shares, ring)| (ring, shares));
    }
    let running = snapshot.state.as_ref().filter(|_| !snapshot.nodes.is_empty());
    let mut in_use: Vec<&Shard> = match running {
        Some(state) => state.shards().collect(),
        None => ring.iter().flat_map(|ring| &ring.shards).collect(),
    };
    in_use.sort_by_cached_key(|shard| text::natural(&shard.name));

    let mut findings = health::findings(&snapshot);
    let measuring = servers::measure(cluster, in_use.iter().copied(), snapshot.nodes.len(), servers::GLANCE);
    let (readings, (idle, idle_findings)) =
        tokio::join!(measuring, idle_servers(cluster, &snapshot, &in_use));
    let mut shards = Vec::new();
    for (shard, reading) in in_use.iter().zip(readings) {
        let is_in = |ring: &Layout| ring.shards.iter().any(|other| other.id() == shard.id());
        let role = match running.map(|state| (is_in(&state.from), is_in(&state.to))) {
            Some((false, _)) => "joining",
            Some((_, false)) => "leaving",
            _ => "active",
        };
        let state = match &reading {
            _ if snapshot.is_dead(shard) => "dead",
            _ if snapshot.cut_off_from(shard).next().is_some() => "cut off",
            Ok(_) => "up",
            Err(cause) => {
                let finding = if running.is_some() { Finding::warning } else { Finding::error };
                findings.push(finding(format!("ring-admin cannot reach {}: {cause}", shard.name)));
                "no answer"
            }
        };
        let share = shares.as_ref().and_then(|(ring, shares)| {
            Some(shares[ring.shards.iter().position(|one| one.id() == shard.id())?])
        });
        let (name, address) = (shard.name.clone(), Some(shard.address.to_string()));
        shards.push(Server {
            name,
            address,
            role,
            state,
            weight: Some(shard.weight),
            share,
            load: reading.ok(),
        });
    }
    findings.extend(idle_findings);
    let (standbys, spares): (Vec<_>, Vec<_>) = idle.into_iter().partition(|server| server.role == "standby");
    shards.extend(spares);

    let measured = || shards.iter().filter_map(|server| server.load.as_ref());
    let mut subscriptions = BTreeMap::<&str, f64>::new();
    for (node, held) in measured().flat_map(|measured| &measured.subscriptions_by_node) {
        *subscriptions.entry(node).or_default() += held;
    }
    let mut nodes: Vec<_> = snapshot.nodes.iter().map(|one| node(&snapshot, one, &subscriptions)).collect();
    nodes.sort_by_cached_key(|node| text::natural(&node.name));
    let load = Load::total(measured().map(|measured| &measured.load));

    let handover = handover(&snapshot);
    if let Some(Handover { started_at, rate, .. }) = &handover {
        // At the most, a node subscribes and unsubscribes all that it holds.
        let due = rate.map_or(0.0, |rate| 2.0 * load.channels / f64::from(rate.max(1)));
        if is_overdue(seconds_since(*started_at), due) {
            // A step that ended while the shards were being measured was not stuck.
            let later = cluster.etcd.snapshot().await?;
            findings.extend(health::wedged_nodes(&later).filter(|_| later.state == snapshot.state));
        }
    }
    findings.sort_by_key(|finding| finding.severity);
    Ok(Status {
        at: unix_millis(),
        healthy: !findings.iter().any(Finding::is_error),
        settled: snapshot.is_settled(),
        version: snapshot.state.as_ref().map(|state| state.version),
        phase: snapshot.state.as_ref().map(|state| state.phase),
        ring: ring.as_ref().map(|ring| typed::ring::words(&ring.entries())).unwrap_or_default(),
        refused: health::refusal(&snapshot).map(|cause| cause.to_string()),
        handover,
        load,
        shards,
        standbys,
        nodes,
        findings,
    })
}

/// The spare shards and the standbys, checked as they would be before use.
async fn idle_servers(
    cluster: &Cluster,
    snapshot: &Snapshot,
    in_use: &[&Shard],
) -> (Vec<Server>, Vec<Finding>) {
    let spares = snapshot.shards.iter().filter(|(name, _)| in_use.iter().all(|shard| shard.name != **name));
    let mut idle: Vec<_> = spares
        .map(|spare| ("spare", spare))
        .chain(snapshot.standbys.iter().map(|one| ("standby", one)))
        .collect();
    idle.sort_by_cached_key(|(_, (name, _))| text::natural(name));
    let checked = join_all(idle.into_iter().map(async |(role, (name, stored))| {
        let answer = match &stored.value {
            Ok(address) => servers::inspect(cluster, address).await,
            Err(error) => Err(format!("its address is malformed: {error}")),
        };
        let mut faults: Vec<_> = check(name, &answer, []).into_iter().filter(Finding::is_error).collect();
        if role == "standby" && stored.value.is_ok() && snapshot.free_standbys().all(|(free, _)| free != name)
        {
            faults.push(Finding::error(format!(
                "{name} has a shard's address; run `ring-admin shard remove {name}`"
            )));
        }
        let state = match (&answer, faults.is_empty()) {
            (Err(_), _) => "no answer",
            (Ok(_), false) => "unfit",
            (Ok(_), true) => "up",
        };
        let address = stored.value.as_ref().ok().map(ToString::to_string);
        let warnings =
            faults.into_iter().map(move |fault| Finding::warning(format!("{role} {}", fault.message)));
        (Server { name: name.clone(), address, role, state, ..Server::default() }, warnings)
    }));
    let (servers, findings): (Vec<_>, Vec<_>) = checked.await.into_iter().unzip();
    (servers, findings.into_iter().flatten().collect())
}

fn node(snapshot: &Snapshot, node: &Registration, subscriptions: &BTreeMap<&str, f64>) -> Node {
    let shards = snapshot.state.iter().flat_map(|state| state.shards());
    Node {
        name: node.name.clone(),
        id: node.id.clone(),
        release: node.release.clone(),
        started_at: node.started_at,
        version: node.acknowledged,
        coordinator: snapshot.coordinator().is_some_and(|coordinator| coordinator.id == node.id),
        draining: node.drain_requested,
        subscriptions: subscriptions.get(node.name.as_str()).copied(),
        unreachable: shards
            .filter(|shard| node.unreachable.contains(&shard.id()))
            .map(|shard| shard.name.clone())
            .collect(),
        internal_url: node.details.get("internal_url").cloned(),
    }
}

/// The handover under way, or one that is asked for and waits for a node to catch up.
fn handover(snapshot: &Snapshot) -> Option<Handover> {
    let state =
        snapshot.state.as_ref().filter(|_| !snapshot.nodes.is_empty() && !health::is_recovering(snapshot))?;
    let to = match state.phase {
        Phase::Stable => snapshot.target().filter(|target| *target != state.to)?,
        _ => state.to.clone(),
    };
    let by = match state.phase {
        Phase::Stable => "a request that has not started".into(),
        _ => state.change.by.clone(),
    };
    Some(Handover {
        by,
        started_at: state.change.started_at,
        rate: state.change.pace,
        from: typed::ring::words(&state.from.entries()),
        to: typed::ring::words(&to.entries()),
        differences: differences(Some(&state.from), &to),
        waiting_for: snapshot.laggards().map(|node| node.name.clone()).collect(),
    })
}

fn seconds_since(moment: u64) -> f64 {
    unix_millis().saturating_sub(moment) as f64 / 1000.0
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match (self.healthy, &self.handover) {
            (false, _) => "Needs attention",
            (true, Some(_)) => "Handover in progress",
            (true, None) => "Healthy",
        };
        let [shards, standbys, nodes] =
            [(self.ring.len(), "shard"), (self.standbys.len(), "standby"), (self.nodes.len(), "node")]
                .map(|(n, noun)| plural(n, noun));
        let version = self.version.map_or(String::new(), |version| format!(", version {version}"));
        writeln!(f, "{verdict}: {shards}, {standbys}, {nodes}{version} ({})", text::moment(self.at))?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;

        if let (Some(handover), Some(phase)) = (&self.handover, self.phase) {
            writeln!(f, "\nChange   {}", text::list(&handover.differences))?;
            if phase != Phase::Stable {
                writeln!(
                    f,
                    "By       {}, {} ago",
                    handover.by,
                    text::seconds(seconds_since(handover.started_at))
                )?;
                writeln!(f, "Phase    {}: {}", phase.as_str(), describe(phase))?;
            }
            if !handover.waiting_for.is_empty() {
                writeln!(f, "Waiting  for {}", text::list(&handover.waiting_for))?;
            }
        }
        if !(self.shards.is_empty() && self.standbys.is_empty()) {
            let headings = [
                "SHARD",
                "ADDRESS",
                "ROLE",
                "STATE",
                ">SHARE",
                ">CHANNELS",
                ">PUBLISHES/S",
                ">PUSHES/S",
                ">CPU",
                ">MEMORY",
            ];
            let rows = self.shards.iter().chain(&self.standbys).map(Server::row);
            writeln!(f, "\n{}", text::table(headings, rows))?;
            let Load { channels, publishes_per_second, pushes_per_second, .. } = self.load;
            let [channels, publishes, pushes] =
                [channels, publishes_per_second, pushes_per_second].map(count);
            writeln!(f, "In all: {channels} channels, {publishes} publishes/s, {pushes} pushes/s")?;
        }
        if !self.nodes.is_empty() {
            let headings = ["NODE", "RELEASE", ">UP", ">VERSION", ">SUBSCRIPTIONS", "NOTES"];
            writeln!(f, "\n{}", text::table(headings, self.nodes.iter().map(|node| node.row(self.version))))?;
        }
        Ok(())
    }
}

impl Server {
    fn row(&self) -> [String; 10] {
        let load = |cell: fn(&Measured) -> String| or_dash(self.load.as_ref().map(cell));
        [
            self.weight
                .filter(|&weight| weight != 1)
                .map_or(self.name.clone(), |weight| format!("{}={weight}", self.name)),
            or_dash(self.address.clone()),
            self.role.into(),
            self.state.into(),
            or_dash(self.share.map(percent)),
            load(|measured| count(measured.load.channels)),
            load(|measured| count(measured.load.publishes_per_second)),
            load(|measured| count(measured.load.pushes_per_second)),
            load(|measured| format!("{:.0}%", measured.cpu * 100.0)),
            load(|measured| text::bytes(measured.memory_bytes)),
        ]
    }
}

impl Node {
    fn row(&self, version: Option<u64>) -> [String; 6] {
        let notes = [
            self.coordinator.then(|| "coordinator".into()),
            self.draining.then(|| "draining".into()),
            version.is_some_and(|version| self.version < version).then(|| "behind".into()),
            (!self.unreachable.is_empty()).then(|| format!("cannot reach {}", text::list(&self.unreachable))),
        ];
        [
            self.name.clone(),
            self.release.clone(),
            text::seconds(seconds_since(self.started_at).round().max(1.0)),
            self.version.to_string(),
            or_dash(self.subscriptions.map(count)),
            notes.into_iter().flatten().collect::<Vec<String>>().join(", "),
        ]
    }
}
