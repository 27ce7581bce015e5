//! Numbered traffic on history channels while shards and nodes fail. Every channel has three publishers,
//! on different nodes, and the generator checks that all subscribers see one order of offsets.

use std::time::Duration;

use ringway::local::Cluster;
use ringway_bench::{Graph, Load, Plan};

use super::CONFIG;
use crate::support;

const USERS: usize = 30;
const RATE: f64 = 1500.0;

async fn traffic(cluster: &Cluster) -> Load {
    let nodes = cluster.nodes.iter().map(|node| node.websocket_url()).collect();
    let plan = Plan::new(Graph::friends(USERS, 6, 1), nodes, &cluster.secrets().token_secret);
    let load = Load::start(Plan { rate: RATE, burst: 3, publishers: 3, ..plan }).await.unwrap();
    load.flow(1000).await.unwrap();
    load
}

async fn filled(cluster: &Cluster) -> f64 {
    cluster.nodes[2].metric("ringway_recovery_filled_total").await.unwrap()
}

#[tokio::test]
async fn resizes_and_a_dead_shard_with_no_standby_disturb_nobody() {
    let cluster = support::cluster(3).spares(2).state().config(CONFIG).start().await.unwrap();
    let load = traffic(&cluster).await;
    for size in [4, 1, 2] {
        cluster.resize(size).await.unwrap();
        load.flow(500).await.unwrap();
    }
    load.settle().await.assert_undisturbed();

    load.set_rate(RATE).await;
    load.flow(500).await.unwrap();
    let before = filled(&cluster).await;
    cluster.shards[0].kill();
    load.flow(2000).await.unwrap();
    load.settle().await.assert_undisturbed();
    assert!(filled(&cluster).await > before);

    // Subscribing needs no live shard either, and nothing is doubled when it returns.
    load.set_rate(RATE).await;
    load.reconnect(0..USERS, None, Duration::from_millis(200)).await;
    load.flow(2000).await.unwrap();
    cluster.shards[0].restart().await.unwrap();
    load.flow(2000).await.unwrap();
    let report = load.finish().await;
    report.assert_exact();
    assert!(report.counts.recovered > 0 && report.counts.unrecovered == 0, "{report}");
}

#[tokio::test]
async fn a_failover_to_a_standby_disturbs_nobody() {
    let cluster = support::cluster(3).standbys(1).state().config(CONFIG).start().await.unwrap();
    let load = traffic(&cluster).await;
    cluster.shards[1].kill();
    support::eventually("the standby to carry channels", async || {
        let pattern = ["PUBSUB", "CHANNELS", "*feed:*"];
        !cluster.standbys[0].query::<Vec<String>>(&pattern).await.unwrap().is_empty()
    })
    .await;
    load.flow(2000).await.unwrap();
    load.finish().await.assert_undisturbed();
    assert!(filled(&cluster).await > 0.0);
}

#[tokio::test]
async fn a_node_killed_between_append_and_publish_loses_nothing() {
    let cluster = support::cluster(3).shard_proxies().state().config(CONFIG).start().await.unwrap();
    let load = traffic(&cluster).await;
    cluster.shards.iter().for_each(|shard| shard.proxy().publisher("node-1").swallow());
    load.flow(500).await.unwrap();
    cluster.nodes[0].kill();
    load.flow(2000).await.unwrap();
    let report = load.finish().await;
    report.assert_exact();
    assert!(report.counts.recovered > 0 && report.counts.unrecovered == 0, "{report}");
    assert!(filled(&cluster).await > 0.0);
}

#[tokio::test]
async fn a_rolling_restart_ends_with_every_client_recovered() {
    let cluster = support::cluster(3)
        .state()
        .config("[clients]\ndrain_period = '500ms'")
        .config(CONFIG)
        .start()
        .await
        .unwrap();
    let load = traffic(&cluster).await;
    for node in &cluster.nodes {
        assert!(node.terminate().await.unwrap().success());
        node.restart().await.unwrap();
        load.flow(1000).await.unwrap();
    }
    let report = load.finish().await;
    report.assert_exact();
    assert!(report.counts.reconnects >= USERS as u64, "{report}");
    assert!(report.counts.recovered >= USERS as u64 && report.counts.unrecovered == 0, "{report}");
}

#[tokio::test]
async fn a_crowd_that_reconnects_at_once_recovers() {
    const CROWD: usize = 2000;
    let cluster = support::cluster(2).state().config(CONFIG).start().await.unwrap();
    let nodes = cluster.nodes.iter().map(|node| node.websocket_url()).collect();
    let plan = Plan::new(Graph::friends(CROWD, 2, 1), nodes, &cluster.secrets().token_secret);
    let load = Load::start(Plan { connect_window: CROWD, ..plan }).await.unwrap();
    load.flow(1000).await.unwrap();
    // The rest keep publishing meanwhile.
    load.reconnect(100..CROWD, None, Duration::from_secs(1)).await;
    load.flow(3000).await.unwrap();
    let report = load.finish().await;
    report.assert_exact();
    assert!(report.counts.recovered >= CROWD as u64 && report.counts.unrecovered == 0, "{report}");
}
