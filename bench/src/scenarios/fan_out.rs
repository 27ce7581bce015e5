//! The friends and broadcast workloads: their cost at a fixed rate, and their highest rates.

use std::sync::Arc;

use anyhow::Result;
use ringway_bench::{Graph, Plan, dialect::Centrifugo};

use crate::harness::Bench;

pub async fn friends(bench: &Bench) -> Result<()> {
    cost(bench, bench.friends()).await
}

pub async fn broadcast(bench: &Bench) -> Result<()> {
    cost(bench, bench.broadcast()).await
}

pub async fn friends_limit(bench: &Bench) -> Result<()> {
    limit(bench, bench.friends()).await
}

pub async fn broadcast_limit(bench: &Bench) -> Result<()> {
    limit(bench, bench.broadcast()).await
}

pub async fn protobuf_limit(bench: &Bench) -> Result<()> {
    for kind in bench.options.protocol_servers() {
        let server = bench.start(kind).await?;
        let dialect = Arc::new(Centrifugo::protobuf(&server.token_secret));
        bench.highest_rates(&server, Plan { dialect, ..bench.plan(&server, bench.friends()) }).await?;
    }
    Ok(())
}

async fn cost(bench: &Bench, graph: Graph) -> Result<()> {
    for kind in bench.options.servers() {
        let server = bench.start(kind).await?;
        bench.cost(&server, bench.plan(&server, graph.clone())).await?;
    }
    Ok(())
}

async fn limit(bench: &Bench, graph: Graph) -> Result<()> {
    for kind in bench.options.servers() {
        let server = bench.start(kind).await?;
        bench.highest_rates(&server, bench.plan(&server, graph.clone())).await?;
    }
    Ok(())
}
