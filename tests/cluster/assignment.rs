//! `GET /connection/endpoint`.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use ringway::local::{Cluster, Node};
use serde_json::Value;

use crate::support::{self, Client, Encoding, eventually, eventually_eq, http};

const LOADS: &str = "ringway:assignment:1:{loads}";

/// The URL, or the status of the refusal.
async fn ask(client: &reqwest::Client, node: &Node, token: &str) -> Result<String, u16> {
    let response = client.get(node.url("/connection/endpoint")).bearer_auth(token).send().await.unwrap();
    let status = response.status().as_u16();
    let body: Value = response.json().await.unwrap();
    body["url"].as_str().map(String::from).ok_or(status)
}

async fn loads(cluster: &Cluster) -> BTreeMap<String, f64> {
    let state = cluster.state.as_ref().unwrap();
    let loads: Vec<(String, f64)> = state.query(&["ZRANGE", LOADS, "0", "-1", "WITHSCORES"]).await.unwrap();
    loads.into_iter().collect()
}

async fn loads_are(cluster: &Cluster, wanted: &[f64]) {
    eventually_eq("the loads", wanted.to_vec(), async || loads(cluster).await.into_values().collect()).await;
}

#[tokio::test]
async fn a_burst_through_several_nodes_leaves_the_loads_even() {
    let cluster = support::cluster(3).shards(1).state().start().await.unwrap();
    let (client, token) = (http(), cluster.token("alice"));
    let mut held = Vec::new();
    for (node, user) in [0, 0, 0, 0, 2, 2].into_iter().zip(0..) {
        held.push(Client::user(&cluster, node, &format!("u{user}")).await);
    }
    loads_are(&cluster, &[4.0, 0.0, 2.0]).await;
    let url = ask(&client, &cluster.nodes[0], &token).await.unwrap();
    assert_eq!(url, cluster.nodes[1].websocket_url());
    let pending = async || cluster.nodes[1].metric("ringway_assignment_pending").await.unwrap();
    eventually_eq("a heartbeat to keep the assignment", 1.0, pending).await;
    let mut assigned = Client::open_url(&url, Encoding::Json).await;
    assigned.call("connect", serde_json::json!({"token": token})).await.unwrap();
    eventually_eq("the client to be counted once", 0.0, pending).await;
    loads_are(&cluster, &[4.0, 1.0, 2.0]).await;

    let burst = stream::iter(0..10_000).map(|index| ask(&client, &cluster.nodes[index % 3], &token));
    let urls: Vec<_> = burst.buffer_unordered(60).map(Result::unwrap).collect().await;
    let count = |node: &Node| urls.iter().filter(|&url| *url == node.websocket_url()).count();
    let counts: Vec<_> = cluster.nodes.iter().map(count).collect();
    assert!(counts.iter().max().unwrap() * 100 <= counts.iter().min().unwrap() * 105, "{counts:?}");
    let commands: String = cluster.state.as_ref().unwrap().query(&["INFO", "commandstats"]).await.unwrap();
    assert!(!commands.contains("cmdstat_keys") && !commands.contains("scan:"), "{commands}");
    // None of them comes.
    loads_are(&cluster, &[4.0, 1.0, 2.0]).await;
}

#[tokio::test]
async fn full_draining_and_dead_nodes_are_not_offered() {
    let config = "[clients]\nmax_connections = 2\ndrain_period = '10m'";
    let cluster = support::cluster(3).shards(1).state().config(config).start().await.unwrap();
    let (client, token, first) = (http(), cluster.token("alice"), &cluster.nodes[0]);
    let offered = async || {
        let asked = stream::iter(0..12).then(|_| ask(&client, first, &token));
        let mut urls: Vec<_> = asked.collect().await;
        urls.sort();
        urls.dedup();
        let index = |url| cluster.nodes.iter().position(|node| node.websocket_url() == url).unwrap();
        let mut indexes: Vec<_> = urls.into_iter().map(|url| url.map(index)).collect();
        indexes.sort();
        indexes
    };
    assert_eq!(ask(&client, first, "wrong").await, Err(401));
    eventually_eq("every node", vec![Ok(0), Ok(1), Ok(2)], offered).await;

    let full = [Client::user(&cluster, 0, "a").await, Client::user(&cluster, 0, "b").await];
    eventually("the full node to withdraw", async || loads(&cluster).await.len() == 2).await;
    assert!(!offered().await.contains(&Ok(0)));

    let _slow_to_leave = [Client::user(&cluster, 1, "c").await];
    cluster.nodes[1].signal(nix::sys::signal::Signal::SIGTERM);
    eventually("the draining node to withdraw", async || loads(&cluster).await.len() == 1).await;
    assert_eq!(offered().await, [Ok(2)]);

    cluster.nodes[2].kill();
    cluster.nodes[2].exited().await.unwrap();
    let (state, record) = (cluster.state.as_ref().unwrap(), format!("{LOADS}:node-3"));
    let lapses_in: i64 = state.query(&["PTTL", &record]).await.unwrap();
    assert!((0..=3000).contains(&lapses_in), "{lapses_in}");
    eventually_eq("no node", vec![Err(503)], offered).await;

    drop(full);
    eventually_eq("the node with room again", vec![Ok(0)], offered).await;
    state.kill();
    assert_eq!(offered().await, [Ok(0)]);
    assert!(first.metric("ringway_assignments_total{outcome=\"fallback\"}").await.unwrap() >= 12.0);
}
