//! `POST /presence`, flat out from 64 connections. Each user in turn asks about 50 friends, all of them online.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringway_bench::Graph;
use serde_json::json;

use crate::harness::{
    Bench, Stopwatch,
    http::{Post, hammer},
};

const CONNECTIONS: usize = 64;
const USERS_PER_POLL: usize = 50;
const WARM_UPS: usize = 20;

pub async fn run(bench: &Bench) -> Result<()> {
    // Of 100 friends on average, everybody has at least 50.
    let graph = bench.graph_or(Graph::mutual_friends, 5_000, 100);
    let server = bench.ringway(bench.cluster(1)?).await?;
    let (cluster, name) = (server.cluster(), &server.name);
    let node = &cluster.nodes[0];
    let mut posts = Vec::new();
    for user in 0..graph.users() {
        let friends: Vec<_> = graph.follows(user).iter().map(u32::to_string).collect();
        let request = json!({"user": user, "friends": friends});
        let reply = node.api(&cluster.secrets().api_key, "friends.set", &request).await?;
        ensure!(reply["error"].is_null(), "friends.set failed: {reply}");
        posts.push(Post {
            header: format!("Authorization: Bearer {}", cluster.token(&user.to_string())),
            json: json!({"users": friends[..friends.len().min(USERS_PER_POLL)]}).to_string(),
        });
    }

    // Until everybody has polled, and so is online and in the node's memory.
    let url = node.url("/presence");
    let online = async || node.metric(r#"ringway_presence_changes_total{status="online"}"#).await;
    for seconds in 1..=WARM_UPS {
        hammer(&url, &posts, CONNECTIONS, Duration::from_secs(seconds as u64), |_| true).await?;
        if online().await? >= graph.users() as f64 {
            break;
        }
    }

    let misses = async || node.metric("ringway_presence_cache_misses_total").await;
    let (misses_before, stopwatch) = (misses().await?, Stopwatch::start(&server.pids)?);
    let is_all_online = |body: &[u8]| {
        str::from_utf8(body)
            .is_ok_and(|json| json.ends_with(r#""degraded":false}"#) && !json.contains(r#""online":false"#))
    };
    let answers = hammer(&url, &posts, CONNECTIONS, bench.options.duration_or(6), is_all_online).await?;
    bench.record_throughput(name, "poll", answers.deliveries, &stopwatch)?;
    bench.results.add(name, "p99 of the answer", answers.p99);
    let loaded = misses().await? - misses_before;
    bench.results.check(name, "no poll needed the database", loaded == 0.0, format!("{loaded} users loaded"));
    Ok(())
}
