//! Channels with history: publishing, recovering, and a storm of reconnects.

use std::time::{Duration, Instant};

use anyhow::Result;
use ringway_bench::{Graph, Load, Plan, Report};
use tokio::time::sleep;

use crate::harness::{Bench, HISTORY, Server, Stopwatch, Value};

const UNTIL_CALLED: Duration = Duration::from_hours(1);

/// Each publish has one subscriber, so deliveries are publishes.
pub async fn publish(bench: &Bench) -> Result<()> {
    let users = bench.options.users.unwrap_or(200) as u32;
    for kind in bench.options.protocol_servers() {
        let server = bench.start(kind).await?;
        let graph = Graph::new((0..users).map(|user| vec![(user + 1) % users]).collect());
        bench.highest_rates(&server, plan(bench, &server, graph, 8e3)).await?;
    }
    Ok(())
}

/// 2,000 clients with 10 subscriptions each come back to 20 missed messages on every one.
pub async fn recovery(bench: &Bench) -> Result<()> {
    const MISSED: u64 = 20;
    let readers = bench.options.users.unwrap_or(2_000);
    let channels = readers.div_ceil(8);
    let graph = audience(channels, readers, bench.options.friends.unwrap_or(10));
    let (readers, subscriptions) = (channels..graph.users(), graph.subscriptions() as u64);
    for kind in bench.options.protocol_servers() {
        let server = bench.start(kind).await?;
        let load = Load::start(Plan { rate: 0.0, ..plan(bench, &server, graph.clone(), 0.0) }).await?;
        load.reconnect(readers.clone(), None, UNTIL_CALLED).await;
        load.set_rate((graph.subscriptions() as u64 * MISSED) as f64).await;
        sleep(Duration::from_secs(1)).await;
        load.set_rate(0.0).await;
        sleep(Duration::from_millis(300)).await;

        let stopwatch = Stopwatch::start(&server.pids)?;
        load.reconnect(readers.clone(), None, Duration::ZERO).await;
        load.ready().await?;
        bench.record_throughput(&server.name, "recovery", subscriptions, &stopwatch)?;
        let report = load.finish().await;
        bench.results.add(&server.name, "messages replayed", Value::Count(report.counts.delivered));
        check_recovered(bench, &server, &report, subscriptions);
    }
    Ok(())
}

pub async fn reconnect(bench: &Bench) -> Result<()> {
    const AWAY: Duration = Duration::from_secs(1);
    let readers = bench.options.users.unwrap_or(10_000);
    let channels = readers.div_ceil(100);
    let graph = audience(channels, readers, bench.options.friends.unwrap_or(1));
    for kind in bench.options.protocol_servers() {
        let server = bench.start(kind).await?;
        let plan = plan(bench, &server, graph.clone(), graph.subscriptions() as f64 * 2.0);
        let load = Load::start(Plan { connect_window: usize::MAX, ..plan }).await?;
        load.reconnect(channels..graph.users(), None, UNTIL_CALLED).await;
        sleep(AWAY).await;

        let started = Instant::now();
        load.reconnect(channels..graph.users(), None, Duration::ZERO).await;
        load.ready().await?;
        bench.results.add(&server.name, "until the last has recovered", started.elapsed());
        check_recovered(bench, &server, &load.finish().await, graph.subscriptions() as u64);
    }
    Ok(())
}

fn plan(bench: &Bench, server: &Server, graph: Graph, rate: f64) -> Plan {
    let rate = bench.options.rate.unwrap_or(rate);
    Plan { rate, publishers: 1, ..bench.plan(server, graph).with_history(HISTORY) }
}

/// The first `channels` users only publish, so they can stay while the readers are away.
fn audience(channels: usize, readers: usize, each: usize) -> Graph {
    let follows = |reader| (0..each).map(|nth| ((reader * each + nth) % channels) as u32).collect();
    Graph::new(vec![Vec::new(); channels].into_iter().chain((0..readers).map(follows)).collect())
}

fn check_recovered(bench: &Bench, server: &Server, report: &Report, subscriptions: u64) {
    let counts = &report.counts;
    let passed =
        report.is_exact_except(|_| false) && counts.recovered >= subscriptions && counts.unrecovered == 0;
    bench.results.check(&server.name, "all recovered, exactly", passed, report);
}
