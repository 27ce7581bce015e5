//! `plan`, and the planning that `apply` and `rollback` share.

use futures_util::future::join_all;
use ringway::{
    cluster::{DEFAULT_PACE, Snapshot},
    ring::{Address, Layout, RingEntry, Shard},
};

use crate::{
    failure::{Kind, Result},
    model::{
        capacity::Capacity,
        checks::Finding,
        current_ring,
        plan::{Plan, ring_of_size, spares},
    },
    servers,
    settings::Cluster,
    typed::{self, number},
};

#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Args {
    #[command(flatten)]
    ring: Ring,
    /// Exit with 8 if applying this would change the ring
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Ring {
    /// Every shard of the new ring; NAME=2 sets a weight
    #[arg(value_name = "SHARD")]
    shards: Vec<String>,
    /// Pick this many of the registered shards, keeping the current ones first
    #[arg(long, value_name = "N", value_parser = number::whole)]
    size: Option<u32>,
}

impl Ring {
    pub async fn entries(&self, cluster: &Cluster, snapshot: &Snapshot) -> Result<Vec<RingEntry>> {
        let current = snapshot.target().map(|ring| ring.entries()).unwrap_or_default();
        let Some(size) = self.size.map(|size| size as usize) else {
            return Ok(typed::ring::parse(&self.shards, &current)?);
        };
        let mut spares = spares(snapshot);
        if size > current.len() && size < current.len() + spares.len() {
            // There is a choice, so those that would fail their checks go last.
            let is_unfit = async |&(name, address): &(&str, &Address)| {
                servers::vet(cluster, &[(name, address)], &[]).await.iter().any(Finding::is_error)
            };
            let mut judged: Vec<_> =
                join_all(spares.iter().map(is_unfit)).await.into_iter().zip(spares).collect();
            judged.sort_by_key(|(is_unfit, _)| *is_unfit);
            spares = judged.into_iter().map(|(_, spare)| spare).collect();
        }
        ring_of_size(snapshot, size, &spares)
    }
}

#[derive(clap::Args)]
pub struct Assumptions {
    /// Resubscriptions a second on each node
    #[arg(long, value_parser = number::whole, default_value_t = DEFAULT_PACE)]
    pub rate: u32,
    #[command(flatten)]
    pub capacity: Capacity,
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let snapshot = cluster.etcd.snapshot().await?;
    let to = resolve(&snapshot, &args.ring.entries(cluster, &snapshot).await?)?;
    let plan = prepare(cluster, &snapshot, &to, &args.assumptions).await;
    cluster.console.report(&plan)?;
    if args.check && plan.changes { Err(Kind::Check.because("the ring differs")) } else { Ok(()) }
}

pub fn resolve(snapshot: &Snapshot, entries: &[RingEntry]) -> Result<Layout> {
    if let Some(RingEntry { name, .. }) = entries.iter().find(|entry| {
        snapshot.standbys.contains_key(&entry.name) && !snapshot.shards.contains_key(&entry.name)
    }) {
        return Err(Kind::BadInput
            .because(format!("{name} is a standby, kept for failover"))
            .next(format!("make it a shard with `ring-admin shard add {name} URL`")));
    }
    Ok(Layout::resolve(entries, snapshot.virtual_nodes(), |name| snapshot.address_of(name))?)
}

/// Measures the current ring and checks the shards that are new in `to`.
pub async fn prepare(cluster: &Cluster, snapshot: &Snapshot, to: &Layout, assumptions: &Assumptions) -> Plan {
    let current = current_ring(snapshot).map(|ring| ring.shards).unwrap_or_default();
    let is_kept = |shard: &&Shard| current.iter().any(|old| old.id() == shard.id());
    let (kept, new): (Vec<_>, Vec<_>) = to.shards.iter().partition(is_kept);
    let [kept, new] = [kept, new]
        .map(|shards| shards.iter().map(|shard| (&*shard.name, &shard.address)).collect::<Vec<_>>());
    let findings = servers::vet(cluster, &new, &kept).await;

    // With no node there is no load, and no reason to wait for a reading.
    let running = if snapshot.nodes.is_empty() { &[] } else { &current[..] };
    let readings = servers::measure(cluster, running, snapshot.nodes.len(), servers::GLANCE).await;
    let measured =
        running.iter().zip(readings).filter_map(|(shard, reading)| Some((shard.name.clone(), reading.ok()?)));
    let mut plan = Plan::new(snapshot, to, &measured.collect(), assumptions.rate, assumptions.capacity);
    plan.findings.extend(findings);
    plan
}
