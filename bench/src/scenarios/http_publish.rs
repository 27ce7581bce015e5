//! `POST /api/publish`, flat out from 64 connections, to channels that each have one subscriber.

use anyhow::{Context, Result};
use ringway_bench::{Graph, Load, Plan};

use crate::harness::{
    Bench, Stopwatch,
    http::{Post, hammer},
};

const CONNECTIONS: usize = 64;

pub async fn run(bench: &Bench) -> Result<()> {
    let channels = bench.options.users.unwrap_or(100);
    for kind in bench.options.protocol_servers() {
        let server = bench.start(kind).await?;
        let (api, key) = server.api.as_ref().context("publishing over HTTP needs --api-url")?;
        let graph = Graph::new((0..channels as u32).map(|channel| vec![channel]).collect());
        let plan = Plan { rate: 0.0, ..bench.plan(&server, graph) };
        let data = format!(r#"{{"n":"{}"}}"#, ".".repeat(plan.payload - r#"{"n":""}"#.len()));
        let post = |channel| Post {
            header: format!("X-API-Key: {key}"),
            json: format!(r#"{{"channel":"{}","data":{data}}}"#, plan.channel_name(channel)),
        };
        let posts: Vec<_> = (0..channels).map(post).collect();
        let audience = Load::start(plan).await?;

        let stopwatch = Stopwatch::start(&server.pids)?;
        let (url, duration) = (format!("{api}/publish"), bench.options.duration_or(3));
        let answers =
            hammer(&url, &posts, CONNECTIONS, duration, |body| body.starts_with(br#"{"result""#)).await?;
        bench.record_throughput(&server.name, "publish", answers.deliveries, &stopwatch)?;
        bench.results.add(&server.name, "p99 of the answer", answers.p99);

        let arrived = audience.finish().await.counts.unnumbered;
        let detail = format!("{arrived} arrived of {}", answers.deliveries);
        bench.results.check(&server.name, "every publish arrived", arrived == answers.deliveries, detail);
    }
    Ok(())
}
