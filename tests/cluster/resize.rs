//! Resizes under numbered traffic lose, double and reorder nothing, whatever else is going on.

use std::time::Duration;

use ringway::{cluster::Outcome, ring::Phase};

use crate::{
    support::{eventually, eventually_eq, ring_admin},
    traffic::{PHASES, Traffic, cluster},
};

const RING_KEY: &str = "/config/pub_sub_ring";

#[tokio::test]
async fn four_to_six_to_three_to_eight_shards() {
    let traffic = Traffic::start(cluster(3).shards(4).spares(4)).await;
    for size in [6, 3, 8] {
        traffic.cluster.resize(size).await.unwrap();
        traffic.flow().await;
        traffic.assert_subscriptions_are_exact().await;
    }
    traffic.assert_undisturbed().await;
    for shard in &traffic.cluster.shards {
        assert!(
            traffic.metric(&format!("ringway_shard_published_total{{shard=\"{}\"}}", shard.name)).await > 0.0
        );
    }
    assert_eq!(traffic.metric("ringway_gaps_total").await, 0.0);
}

#[tokio::test]
async fn a_bare_put_is_as_safe_even_if_changed_back_at_once() {
    let traffic = Traffic::start(cluster(2).spares(2)).await;
    let put = async |ring: &str| traffic.cluster.etcd.etcdctl(&["put", RING_KEY, ring]).await.unwrap();
    put(r#"["p_3", {"name": "p_1", "weight": 3}, "p_4"]"#).await;
    traffic.assert_subscriptions_are_exact().await;
    assert_eq!(traffic.state().await.to.to_string(), "p_1 p_3 p_4");
    for _ in 0..5 {
        put(r#"["p_2"]"#).await;
        put(r#"["p_1","p_2"]"#).await;
    }
    for phase in PHASES {
        traffic.resize_and_hold(4, phase).await;
        traffic.cluster.put_ring(2).await.unwrap();
        traffic.flow().await;
        traffic.release().await;
        traffic.assert_subscriptions_are_exact().await;
        let last = traffic.etcd.history().await.unwrap().remove(0);
        assert_eq!(last.outcome == Outcome::Aborted, phase == Phase::Listen, "{phase:?}: {last:?}");
    }
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn clients_subscribe_and_nodes_join_in_every_phase() {
    let mut traffic = Traffic::start(cluster(2).spares(2)).await;
    traffic.load.set_churn(200.0).await;
    for (round, (phase, size)) in PHASES.into_iter().zip([4, 1, 3]).enumerate() {
        traffic.resize_and_hold(size, phase).await;
        let url = traffic.cluster.add_node().await.unwrap().websocket_url();
        let node = traffic.load.add_node(&url).await.unwrap();
        traffic.load.reconnect(round * 8..round * 8 + 8, Some(node), Duration::ZERO).await;
        traffic.flow().await;
        traffic.release().await;
        traffic.cluster.settled().await.unwrap();
    }
    traffic.flow().await;
    let report = traffic.load.settle().await;
    report.assert_exact();
    assert!(report.counts.churned > 0 && report.counts.publish_errors == 0, "{report}");
    traffic.assert_subscriptions_are_exact().await;
}

#[tokio::test]
async fn nodes_leave_in_every_phase() {
    let traffic = Traffic::start(cluster(4).spares(2)).await;
    for (node, (phase, size)) in PHASES.into_iter().zip([4, 1, 3]).enumerate() {
        traffic.resize_and_hold(size, phase).await;
        let leaving = traffic.cluster.nodes[node].terminate();
        traffic.release().await;
        assert!(leaving.await.unwrap().success());
        traffic.load.ready().await.unwrap();
    }
    traffic.assert_recovers(|_| false).await;
}

#[tokio::test]
async fn one_node_hears_of_each_step_late() {
    let traffic = Traffic::start(cluster(3).spares(2).etcd_proxies()).await;
    let late = traffic.cluster.nodes[(traffic.coordinator().await + 1) % 3].name();
    traffic.cluster.etcd_proxy(late).delay(Duration::from_millis(100));
    for size in [4, 1] {
        traffic.cluster.resize(size).await.unwrap();
    }
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn links_to_an_old_shard_are_slow() {
    let traffic = Traffic::start(cluster(3).shards(1).spares(2).shard_proxies()).await;
    let old = traffic.cluster.shards[0].proxy();
    // The first makes new messages overtake old ones on the way to a subscriber; the second, on
    // the way from a publisher.
    old.subscriber("node-2").delay(Duration::from_millis(250));
    old.publisher("node-3").delay(Duration::from_millis(250));
    traffic.load.set_rate(8_000.0).await;
    for size in [3, 1, 3] {
        traffic.cluster.resize(size).await.unwrap();
        traffic.flow().await;
    }
    traffic.assert_undisturbed().await;
    assert_eq!(traffic.metric("ringway_shard_dropped_total").await, 0.0);
}

#[tokio::test]
async fn the_coordinator_is_killed_in_every_phase() {
    let traffic = Traffic::start(cluster(4).spares(2)).await;
    for (phase, size) in PHASES.into_iter().zip([4, 1, 3]) {
        traffic.resize_and_hold(size, phase).await;
        let victim = traffic.coordinator().await;
        traffic.cluster.nodes[victim].kill();
        traffic.release().await;
        traffic.assert_recovers(|loss| loss.node == victim).await;
        assert_eq!(traffic.state().await.to.shards.len(), size);
    }
}

#[tokio::test]
async fn ring_admin_is_killed_mid_way() {
    let traffic = Traffic::start(cluster(2).spares(2)).await;
    let arguments = ["apply", "--yes", "--size", "4", "--rate", "20"];
    let mut admin =
        ring_admin(&traffic.cluster).args(arguments).stderr(std::process::Stdio::null()).spawn().unwrap();
    traffic.until("the handover", |snapshot| snapshot.state.as_ref().unwrap().to.shards.len() == 4).await;
    admin.kill().await.unwrap();
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_bad_ring_value_leaves_traffic_alone_and_is_explained() {
    let traffic = Traffic::start(cluster(2)).await;
    let running = traffic.state().await;
    for (command, cause) in [
        (&["put", RING_KEY, r#"["p_1","#][..], "malformed"),
        (&["put", RING_KEY, "[]"], "empty"),
        (&["put", RING_KEY, r#"["p_1","p_9"]"#], "unknown shard p_9"),
        (&["del", RING_KEY], "deleted"),
    ] {
        traffic.cluster.etcd.etcdctl(command).await.unwrap();
        eventually("the log line", async || traffic.cluster.nodes[1].log().contains(cause)).await;
        eventually_eq("the metric", 2.0, async || traffic.metric("ringway_ring_refused").await).await;
        let status = ring_admin(&traffic.cluster).arg("status").output().await.unwrap();
        assert!(String::from_utf8_lossy(&status.stdout).contains(cause), "{status:?}");
        assert_eq!(traffic.state().await, running);
    }
    traffic.cluster.resize(1).await.unwrap();
    eventually_eq("the metric", 0.0, async || traffic.metric("ringway_ring_refused").await).await;
    traffic.assert_undisturbed().await;
}
