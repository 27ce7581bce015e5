//! Recovery times: the longest silence that a subscriber hears when a shard or a node fails.

use std::time::Duration;

use anyhow::Result;
use ringway_bench::{Graph, Load, Plan};
use tokio::time::sleep;

use crate::harness::{Bench, HISTORY, Server, ring};

const TARGET: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KillShard,
    HangShard,
    KillNode,
}

pub async fn run(bench: &Bench) -> Result<()> {
    for (name, fault) in [
        ("killed shard", Fault::KillShard),
        ("hung shard", Fault::HangShard),
        ("killed node", Fault::KillNode),
    ] {
        let server = bench.ringway_unpinned(bench.cluster(3)?.shards(4).standbys(1)).await?;
        inflict(bench, &server, name, fault).await?;
    }
    Ok(())
}

async fn inflict(bench: &Bench, server: &Server, name: &str, fault: Fault) -> Result<()> {
    // 20 messages a second on each channel, so a silence overstates the outage by at most 50 ms.
    let graph = bench.graph_or(Graph::friends, 90, 5);
    let plan = Plan {
        rate: bench.options.rate.unwrap_or(graph.subscriptions() as f64 * 20.0),
        ..bench.plan(server, graph)
    };
    let history = Load::start(plan.clone().with_history(HISTORY)).await?;
    let plain = Load::start(plan).await?;
    let cluster = server.cluster();
    let (before, victim) = (ring::layout(cluster).await?, &cluster.shards[0]);
    sleep(Duration::from_millis(500)).await;

    match fault {
        Fault::KillShard => victim.kill(),
        Fault::HangShard => victim.pause(),
        Fault::KillNode => cluster.nodes[0].kill(),
    }
    if fault != Fault::KillNode {
        ring::failed_over(cluster, &before).await?;
    }
    sleep(Duration::from_secs(1)).await;
    let (plain, history) = tokio::join!(plain.finish(), history.finish());

    let is_on_victim = ring::channels_on(before, &victim.name);
    let is_hit = |channel: &str| fault != Fault::KillNode && is_on_victim(channel);
    let results = &bench.results;
    results.add("ringway", &format!("{name}: silence"), plain.longest_silence());
    results.add("ringway", &format!("{name}: silence with history"), history.longest_silence());
    if fault != Fault::KillNode {
        let elsewhere =
            plain.silences.iter().filter(|(channel, _)| !is_hit(channel)).map(|(_, silence)| *silence);
        results.add(
            "ringway",
            &format!("{name}: silence on other shards"),
            elsewhere.max().unwrap_or_default(),
        );
    }
    results.check(
        "ringway",
        &format!("{name}: flowing within 3 s"),
        plain.longest_silence() <= TARGET,
        &plain,
    );
    let is_confined = plain.is_exact_except(|loss| is_hit(&loss.channel));
    results.check(
        "ringway",
        &format!("{name}: no other loss, no double, no reordering"),
        is_confined,
        &plain,
    );
    results.check(
        "ringway",
        &format!("{name}: no loss with history"),
        history.is_exact_except(|_| false),
        &history,
    );
    Ok(())
}
