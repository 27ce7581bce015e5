//! `size`: for a workload, or for what the cluster carries now.

use std::time::Duration;

use crate::{
    failure::{Failure, Kind, Result},
    model::{
        capacity::Capacity,
        current_ring,
        load::Load,
        sizing::{Demand, Sizing, Step, Workload},
    },
    servers,
    settings::Cluster,
    text::{self, count, plural},
    typed::number,
};

#[derive(clap::Args)]
pub struct Args {
    /// Count one push for each subscribed node, out of this many; `live` asks the cluster
    #[arg(long, value_name = "N", value_parser = nodes, requires = "Workload")]
    nodes: Option<Nodes>,
    /// How long to measure the live cluster for
    #[arg(long, value_name = "TIME", value_parser = number::time, default_value = "2s", conflicts_with = "Workload")]
    sample: Duration,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    capacity: Capacity,
}

#[derive(Clone, Copy)]
enum Nodes {
    Live,
    Given(u32),
}

fn nodes(text: &str) -> std::result::Result<Nodes, String> {
    if text.eq_ignore_ascii_case("live") { Ok(Nodes::Live) } else { number::whole(text).map(Nodes::Given) }
}

/// A workload needs no cluster, so `cluster` is called only if there is something to ask it.
pub async fn run(cluster: impl FnOnce() -> Result<Cluster>, args: Args) -> Result<Sizing> {
    let demand = match args.nodes {
        _ if args.workload == Workload::default() => measure(&cluster()?, args.sample).await?,
        None => args.workload.demand(None)?,
        Some(Nodes::Given(nodes)) => args.workload.demand(Some(nodes as usize))?,
        Some(Nodes::Live) => match cluster()?.etcd.snapshot().await?.nodes.len() {
            0 => return Err(Kind::Refused.because("no node is running").next("give --nodes a number")),
            nodes => args.workload.demand(Some(nodes))?,
        },
    };
    Ok(Sizing::new(demand, args.capacity))
}

async fn measure(cluster: &Cluster, period: Duration) -> Result<Demand> {
    let otherwise =
        "or describe a workload: `ring-admin size --users 10M --interval 30s --friends 400 --online 10%`";
    let snapshot = cluster.etcd.snapshot().await;
    let snapshot =
        snapshot.map_err(|error| Failure::from(error).next(format!("check --etcd, {otherwise}")))?;
    let ring = current_ring(&snapshot)
        .ok_or_else(|| Failure::no_ring().next(format!("start the cluster, {otherwise}")))?;
    let (shards, nodes) = (ring.shards.len(), snapshot.nodes.len());
    let time = text::seconds(period.as_secs_f64());
    cluster.console.note(format!("Measuring {} for {time}.", plural(shards, "shard")));

    let mut load = Load::default();
    let mut cores = 0.0;
    for (shard, reading) in
        ring.shards.iter().zip(servers::measure(cluster, &ring.shards, nodes, period).await)
    {
        let measured = reading.map_err(|cause| {
            Kind::Unreachable
                .because(format!("the load on {} cannot be measured: {cause}", shard.name))
                .next(format!("see `ring-admin status`, {otherwise}"))
        })?;
        load.add(&measured.load, 1.0);
        cores += measured.cpu;
    }
    let rate = |rate| format!("{}/s", count(rate));
    let working = vec![
        Step::new(
            "Updates",
            format!("measured for {time}, in which Redis used {cores:.2} cores"),
            rate(load.publishes_per_second),
        ),
        Step::new(
            "Pushes",
            format!("one for each subscribed node, of {nodes}"),
            rate(load.pushes_per_second),
        ),
        Step::new(
            "Subscriptions",
            format!("on {} channels", count(load.channels)),
            count(load.subscriptions),
        ),
    ];
    Ok(Demand { load, nodes: Some(nodes), current_shards: Some(shards), working })
}
