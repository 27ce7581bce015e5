//! ringway's cost at a fixed rate, with one thing changed at a time.

use anyhow::Result;
use ringway::local::ClusterBuilder;
use ringway_bench::{Graph, Plan};

use crate::harness::{Bench, Server, Value, measure::warmed_up};

async fn start(bench: &Bench, name: impl ToString, cluster: ClusterBuilder) -> Result<Server> {
    let mut server = bench.ringway(cluster).await?;
    server.name = name.to_string();
    Ok(server)
}

/// Each reader gets 4 MB a second, so the stalled ones reach their limits within the run.
pub async fn stalled(bench: &Bench) -> Result<()> {
    let users = bench.options.users.unwrap_or(100);
    for (name, stalled) in [("all reading", 0), ("a tenth stalled", users.div_ceil(10))] {
        let server = start(bench, name, bench.cluster(1)?).await?;
        let rate = bench.options.rate.unwrap_or(users as f64 * 1e3);
        let load =
            warmed_up(Plan { rate, payload: 4_000, ..bench.plan(&server, Graph::broadcast(users)) }).await?;
        load.stall(users - stalled..users).await;
        bench.cost_of(&server, &load, rate).await?;
        let closed = server.cluster().nodes[0].metric(r#"ringway_disconnects_total{reason="slow"}"#).await?;
        bench.results.add(name, "closed as slow", Value::Count(closed as u64));
    }
    Ok(())
}

pub async fn churn(bench: &Bench) -> Result<()> {
    let mut server = bench.ringway(bench.cluster(1)?).await?;
    let plan = bench.plan(&server, bench.friends());
    let rate = plan.rate;
    let load = warmed_up(plan).await?;
    for changes in [0.0, rate / 50.0, rate / 10.0] {
        server.name = format!("{changes:.0} a second");
        load.set_churn(changes).await;
        bench.cost_of(&server, &load, rate).await?;
    }
    Ok(())
}

pub async fn tls(bench: &Bench) -> Result<()> {
    let server = start(bench, "plain", bench.cluster(1)?).await?;
    bench.cost(&server, bench.plan(&server, bench.friends())).await?;
    drop(server);

    let (dir, issued) = (tempfile::tempdir()?, rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    std::fs::write(&cert, issued.cert.pem())?;
    std::fs::write(&key, issued.signing_key.serialize_pem())?;
    let config = format!("[clients]\ntls_cert_file = {cert:?}\ntls_key_file = {key:?}");
    let mut server = start(bench, "TLS", bench.cluster(1)?.config(&config)).await?;
    server.urls[0] = server.urls[0].replace("ws://", "wss://");
    bench.cost(&server, Plan { ca_file: Some(cert), ..bench.plan(&server, bench.friends()) }).await
}

pub async fn shards(bench: &Bench) -> Result<()> {
    for (name, shards) in [("1 shard", 1), ("4 shards", 4), ("16 shards", 16)] {
        let server = start(bench, name, bench.cluster(1)?.shards(shards)).await?;
        bench.cost(&server, bench.plan(&server, bench.friends())).await?;
    }
    Ok(())
}

/// Neither run is pinned, since two workers need two cores.
pub async fn workers(bench: &Bench) -> Result<()> {
    for (name, workers) in [("1 worker", 1), ("2 workers", 2)] {
        let cluster = bench.cluster(1)?.config(&format!("[clients]\nworkers = {workers}"));
        let mut server = bench.ringway_unpinned(cluster).await?;
        server.name = name.into();
        bench.cost(&server, bench.plan(&server, bench.friends())).await?;
    }
    Ok(())
}

pub async fn payloads(bench: &Bench) -> Result<()> {
    for payload in [20, 1 << 10, 32 << 10] {
        let server = start(bench, format!("{payload} B"), bench.cluster(1)?).await?;
        let plan = bench.plan(&server, bench.graph_or(Graph::friends, 1_000, 40));
        bench.cost(&server, Plan { payload, rate: bench.options.rate.unwrap_or(20e3), ..plan }).await?;
    }
    Ok(())
}

pub async fn audiences(bench: &Bench) -> Result<()> {
    let most = bench.options.users.unwrap_or(15_000);
    for users in [2, 150, 1_500, 15_000].into_iter().filter(|&users| users <= most) {
        let server = start(bench, format!("{users} subscribers"), bench.cluster(1)?).await?;
        let plan = bench.plan(&server, Graph::broadcast(users));
        // Two publishers may send no more than their command limit allows.
        bench.cost(&server, Plan { rate: plan.rate.min(users as f64 * 5e3), ..plan }).await?;
    }
    Ok(())
}
