//! How fast clients get through the handshake and login, and then their subscriptions.

use anyhow::Result;
use ringway_bench::{Graph, Load};

use crate::harness::{Bench, Stopwatch};

pub async fn run(bench: &Bench) -> Result<()> {
    let graph = bench.graph_or(Graph::friends, 10_000, 20);
    for kind in bench.options.servers() {
        let server = bench.start(kind).await?;
        let plan = bench.plan(&server, graph.clone());

        let stopwatch = Stopwatch::start(&server.pids)?;
        let load = Load::connect(plan).await?;
        bench.record_throughput(&server.name, "connect", graph.users() as u64, &stopwatch)?;

        let stopwatch = Stopwatch::start(&server.pids)?;
        load.subscribe().await?;
        bench.record_throughput(&server.name, "subscribe", graph.subscriptions() as u64, &stopwatch)?;
    }
    Ok(())
}
