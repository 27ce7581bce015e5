//! The growth of the server's resident memory as idle connections, then subscriptions, are added.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringway_bench::{Graph, Load, Plan};

use crate::harness::{Bench, Value, resident_bytes};

pub async fn run(bench: &Bench) -> Result<()> {
    let graph = bench.graph_or(Graph::friends, 10_000, 40);
    let rest = bench.options.duration_or(2);
    for kind in bench.options.servers() {
        let server = bench.start(kind).await?;
        let pid = *server.pids.first().context("measuring memory needs --pids")?;
        // These pay for what a server sets up once, such as compiled code.
        let _first = Load::start(Plan { rate: 0.0, ..bench.plan(&server, Graph::broadcast(500)) }).await?;
        let empty = at_rest(pid, rest / 2).await?;
        let load = Load::connect(bench.plan(&server, graph.clone())).await?;
        let connected = at_rest(pid, rest).await?;
        load.subscribe().await?;
        let subscribed = at_rest(pid, rest).await?;

        let per = |bytes: f64, count: usize| Value::Bytes(bytes / count as f64);
        bench.results.add(&server.name, "at the start", Value::Bytes(empty));
        bench.results.add(&server.name, "per idle connection", per(connected - empty, graph.users()));
        bench.results.add(
            &server.name,
            "per subscription",
            per(subscribed - connected, graph.subscriptions()),
        );
    }
    Ok(())
}

/// The lowest reading, which gives a garbage collector its chance.
async fn at_rest(pid: u32, duration: Duration) -> Result<f64> {
    let (started, mut lowest) = (Instant::now(), f64::INFINITY);
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        lowest = lowest.min(resident_bytes(pid)?);
        if started.elapsed() >= duration {
            return Ok(lowest);
        }
    }
}
