//! Resizes under load, judged by the clients' accounts and by Redis's own counters.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use redis::InfoDict;
use ringway::local::{Cluster, Shard};
use ringway_bench::{Graph, Plan};
use tokio::time::sleep;

use crate::harness::{Bench, Server, Value, measure::warmed_up};

/// A p99 within this passes, however low the steady one is.
const ALWAYS_FINE: Duration = Duration::from_millis(25);
/// Counted with the resize, so that a backlog it leaves behind is too.
const AFTERMATH: Duration = Duration::from_millis(200);

pub async fn tour(bench: &Bench) -> Result<()> {
    let server = bench.ringway_unpinned(bench.cluster(3)?.shards(4).spares(4)).await?;
    let graph = bench.graph_or(Graph::mutual_friends, 4_000, 44);
    let plan = Plan { rate: bench.options.rate.unwrap_or(105e3), ..bench.plan(&server, graph) };
    resize(bench, &server, plan, &[4, 6, 3, 8]).await
}

pub async fn million(bench: &Bench) -> Result<()> {
    let server = bench.ringway_unpinned(bench.cluster(1)?.shards(4).spares(1)).await?;
    let own_channels = |users, each, _| {
        Graph::new(
            (0..users)
                .map(|user| (user * each..(user + 1) * each).map(|channel| channel as u32).collect())
                .collect(),
        )
    };
    let graph = bench.graph_or(own_channels, 1_000, 1_000);
    let plan = Plan { rate: bench.options.rate.unwrap_or(20e3), ..bench.plan(&server, graph) };
    resize(bench, &server, plan, &[4, 5]).await
}

async fn resize(bench: &Bench, server: &Server, plan: Plan, sizes: &[usize]) -> Result<()> {
    let (results, name, cluster) = (&bench.results, &server.name, server.cluster());
    let (rate, steady) = (plan.rate, bench.options.duration_or(2));
    results.add(name, "users", Value::Count(plan.graph.users() as u64));
    results.add(name, "channels", Value::Count(plan.graph.channels() as u64));
    let load = warmed_up(Plan { burst: 2, ..plan }).await?;
    load.set_rate(rate).await;
    let started = Instant::now();
    sleep(steady).await;

    let mut steps = Vec::new();
    for (from, to) in sizes.iter().zip(&sizes[1..]) {
        let step = format!("{from} to {to} shards");
        load.period(&step).await;
        let asked = Instant::now();
        cluster.resize(*to).await?;
        results.add(name, &format!("{step}: time"), asked.elapsed());
        sleep(AFTERMATH).await;
        load.period("steady").await;
        check_counters(bench, cluster, &step, *to, steady / 2).await?;
        steps.push(step);
    }
    let elapsed = started.elapsed();
    let report = load.finish().await;

    results.add(name, "deliveries", Value::PerSecond(report.counts.delivered as f64 / elapsed.as_secs_f64()));
    bench.record_accounts(name, &report);
    results.check(name, "no client was disturbed", report.is_undisturbed(), &report);
    let p99 = |period: &str| Some(report.periods.get(period)?.p99);
    let steady = p99("steady").context("nothing was delivered")?;
    results.add(name, "steady: p99", steady);
    let mut worst = Duration::ZERO;
    for step in steps {
        let during = p99(&step).with_context(|| format!("nothing was delivered from {step}"))?;
        results.add(name, &format!("{step}: p99"), during);
        worst = worst.max(during);
    }
    let own_delay = format!("the generator's own delay was {}", Value::from(report.generator_delay));
    results.check(name, "p99 within twice steady, or 25 ms", worst <= ALWAYS_FINE.max(steady * 2), own_delay);
    Ok(())
}

async fn check_counters(
    bench: &Bench,
    cluster: &Cluster,
    step: &str,
    size: usize,
    watch: Duration,
) -> Result<()> {
    let before = try_join_all(cluster.shards.iter().map(counters)).await?;
    sleep(watch).await;
    let after = try_join_all(cluster.shards.iter().map(counters)).await?;
    let seen: Vec<_> =
        before.iter().zip(after).map(|(before, after)| (after.0 - before.0, after.1)).collect();
    eprintln!("{step}: publishes and subscribed channels by shard: {seen:?}");
    let (ring, others) = seen.split_at(size);
    // Each node also probes each shard, on a channel of its own; that alone must not pass for traffic.
    let (probes, busiest) = (cluster.nodes.len() as u64, ring.iter().max().map_or(0, |busiest| busiest.0));
    let has_traffic = |&(publishes, channels): &(u64, u64)| publishes * 4 > busiest && channels > probes;
    let passed = ring.iter().all(has_traffic) && others.iter().all(|&idle| idle == (0, 0));
    let claim = format!("{step}: Redis shows traffic on the ring, and no subscription off it");
    bench.results.check("ringway", &claim, passed, format!("publishes and channels: {seen:?}"));
    Ok(())
}

/// PUBLISH calls so far, and channels with a subscriber.
async fn counters(shard: &Shard) -> Result<(u64, u64)> {
    let info: InfoDict = shard.query(&["INFO", "everything"]).await?;
    let publishes = match info.get::<String>("cmdstat_publish") {
        Some(stats) => stats.split(['=', ',']).nth(1).context("no call count")?.parse()?,
        None => 0,
    };
    Ok((publishes, info.get("pubsub_channels").context("INFO has no pubsub_channels")?))
}
