//! etcd fails, forgets or goes backwards: traffic flows on, and the ring can be changed afterwards.

use ringway::{
    local::{EtcdOptions, Node},
    ring::RingError,
};

use crate::{
    support::{eventually, eventually_eq, http, ring_admin},
    traffic::{Traffic, cluster},
};

async fn until_leases_held(traffic: &Traffic, count: u8) {
    eventually_eq("leases held", f64::from(count), async || traffic.metric("ringway_lease_held").await).await;
}

async fn until_unready_for(node: &Node, what: &str) {
    eventually(what, async || {
        let Ok(answer) = http().get(node.internal_url("/readyz")).send().await else { return false };
        answer.status() == 503 && answer.text().await.unwrap().contains(what)
    })
    .await;
}

#[tokio::test]
async fn one_member_of_three_is_paused_or_lost() {
    let traffic =
        Traffic::start(cluster(2).spares(2).etcd(EtcdOptions { members: 3, ..Default::default() })).await;
    // The nodes start on the first member, and move on to the second.
    let members = &traffic.cluster.etcd.members;
    members[0].pause();
    traffic.cluster.resize(4).await.unwrap();
    members[0].resume();
    members[1].kill();
    traffic.cluster.resize(1).await.unwrap();
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn all_of_etcd_is_down_for_several_lease_periods() {
    let traffic = Traffic::start(cluster(2).spares(1)).await;
    traffic.cluster.etcd.kill();
    until_leases_held(&traffic, 0).await;
    traffic.load.set_churn(50.0).await;
    // Two more lease periods of traffic.
    traffic.load.flow(12_000).await.unwrap();
    traffic.cluster.etcd.restart().await.unwrap();
    traffic.cluster.resize(3).await.unwrap();
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn every_lease_runs_out_and_the_ring_changes_before_nodes_return() {
    let traffic = Traffic::start(cluster(3).spares(1).etcd_proxies()).await;
    let proxies = traffic.cluster.nodes.iter().map(|node| traffic.cluster.etcd_proxy(node.name()));
    proxies.clone().for_each(|proxy| proxy.refuse());
    traffic.until("the leases to run out", |snapshot| snapshot.nodes.is_empty()).await;
    traffic.cluster.put_ring(3).await.unwrap();
    traffic.cluster.etcd.compact().await.unwrap();
    // The first one back must not resize without the others.
    for (back, proxy) in proxies.enumerate() {
        proxy.heal();
        traffic.until("the node to register", |snapshot| snapshot.nodes.len() > back).await;
    }
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn compaction_past_a_stalled_watch_hides_no_change() {
    let traffic = Traffic::start(cluster(2).spares(1).etcd_proxies()).await;
    let proxy = traffic.cluster.etcd_proxy("node-2");
    proxy.stall();
    traffic.cluster.put_ring(3).await.unwrap();
    traffic.cluster.etcd.compact().await.unwrap();
    proxy.heal();
    proxy.cut();
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn after_a_wipe_the_nodes_put_back_the_running_ring() {
    let traffic = Traffic::start(cluster(2).spares(1)).await;
    traffic.cluster.resize(3).await.unwrap();
    let running = traffic.state().await;
    traffic.cluster.etcd.wipe().await.unwrap();
    traffic.until("the state to return", |snapshot| snapshot.nodes.len() == 2 && snapshot.is_settled()).await;
    assert_eq!(traffic.state().await, running);
    assert_eq!(traffic.snapshot().await.wanted(), Err(RingError::Missing));
    traffic.cluster.resize(1).await.unwrap();
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_restore_undoes_neither_a_resize_nor_a_replacement() {
    let traffic = Traffic::start(cluster(2).spares(1).standbys(1)).await;
    let backup = traffic.cluster.etcd.snapshot().await.unwrap();
    traffic.cluster.resize(3).await.unwrap();
    assert!(
        ring_admin(&traffic.cluster)
            .args(["replace", "p_1", "--yes"])
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    let running = traffic.state().await;

    traffic.cluster.etcd.restore(&backup).await.unwrap();
    traffic.until("the state to return", |snapshot| snapshot.wanted() == Err(RingError::Restored)).await;
    traffic.assert_subscriptions_are_exact().await;
    assert!(traffic.state().await.is_same_step(&running));
    assert_eq!(traffic.snapshot().await.free_standbys().count(), 0);
    let status = ring_admin(&traffic.cluster).arg("status").output().await.unwrap();
    assert!(String::from_utf8_lossy(&status.stdout).contains("restore"), "{status:?}");

    traffic.cluster.resize(2).await.unwrap();
    assert_eq!(traffic.state().await.to.shards[..], running.to.shards[..2]);
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn new_nodes_start_after_a_restore_that_no_node_outlived() {
    let cluster = cluster(1).spares(1).start().await.unwrap();
    let backup = cluster.etcd.snapshot().await.unwrap();
    cluster.resize(3).await.unwrap();
    cluster.nodes[0].kill();
    cluster.etcd.restore(&backup).await.unwrap();
    cluster.nodes[0].restart().await.unwrap();
    Traffic::over(cluster).await.assert_undisturbed().await;
}

#[tokio::test]
async fn a_node_cut_off_while_the_ring_changes_sends_its_clients_elsewhere() {
    let traffic = Traffic::start(cluster(2).spares(2).etcd_proxies()).await;
    let (node, proxy) = (&traffic.cluster.nodes[1], traffic.cluster.etcd_proxy("node-2"));
    proxy.swallow();
    traffic.until("its lease to run out", |snapshot| snapshot.nodes.len() == 1).await;
    traffic.assert_undisturbed().await;

    traffic.cluster.resize(4).await.unwrap();
    until_unready_for(node, "etcd").await;
    eventually("its clients to move", async || traffic.load.counts().await.reconnects >= 24).await;
    proxy.heal();
    node.ready().await.unwrap();
    // Whatever it confirmed reached the other node's clients.
    traffic.assert_recovers(|loss| loss.node == 1).await;
    assert_eq!(traffic.metric("ringway_routing_resets_total").await, 1.0);
}

#[tokio::test]
async fn a_node_paused_past_its_lease_carries_on_only_if_the_ring_has_not_changed() {
    let traffic = Traffic::start(cluster(2).spares(2)).await;
    let node = &traffic.cluster.nodes[1];
    let pause_past_lease = async || {
        node.pause();
        traffic.until("its lease to run out", |snapshot| snapshot.nodes.len() == 1).await;
    };
    pause_past_lease().await;
    node.resume();
    traffic.until("it to register again", |snapshot| snapshot.nodes.len() == 2).await;
    traffic.assert_undisturbed().await;

    pause_past_lease().await;
    traffic.cluster.resize(4).await.unwrap();
    node.resume();
    eventually_eq("its reset", 1.0, async || traffic.metric("ringway_routing_resets_total").await).await;
    let report = traffic.assert_recovers(|loss| loss.node == 1).await;
    assert!(report.counts.reconnects >= 24, "{report}");
}

#[tokio::test]
async fn a_node_started_first_says_what_it_waits_for() {
    let mut cluster = cluster(0).shards(0).spares(1).start().await.unwrap();
    cluster.etcd.kill();
    cluster.shards[0].kill();
    cluster.spawn_node(|_| ()).await.unwrap();
    let node = &cluster.nodes[0];
    until_unready_for(node, "etcd at").await;
    cluster.etcd.restart().await.unwrap();
    until_unready_for(node, "a ring").await;
    cluster.put_ring(1).await.unwrap();
    until_unready_for(node, "p_1 at redis://").await;
    cluster.shards[0].restart().await.unwrap();
    node.ready().await.unwrap();
}
