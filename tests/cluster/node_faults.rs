//! Nodes drain, restart and wedge.

use ringway::ring::Phase;

use crate::{
    support::ring_admin,
    traffic::{Traffic, cluster},
};

#[tokio::test]
async fn a_rolling_restart_strands_no_client_and_loses_no_confirmed_publish() {
    let traffic = Traffic::start(cluster(3)).await;
    for (index, node) in traffic.cluster.nodes.iter().enumerate() {
        if index == 0 {
            let drain =
                ring_admin(&traffic.cluster).args(["node", "drain", node.name(), "--yes"]).output().await;
            assert!(drain.as_ref().unwrap().status.success(), "{drain:?}");
            assert!(node.exited().await.unwrap().success());
        } else {
            assert!(node.terminate().await.unwrap().success());
        }
        assert_eq!(traffic.snapshot().await.nodes.len(), 2, "a node that leaves deregisters");
        node.restart().await.unwrap();
        traffic.load.ready().await.unwrap();
    }
    let report = traffic.assert_recovers(|_| false).await;
    assert!(report.counts.reconnects >= 48, "{report}");
}

#[tokio::test]
async fn evicting_a_wedged_node_lets_the_handover_finish() {
    let traffic = Traffic::start(cluster(3).spares(1).shard_proxies()).await;
    let wedged = traffic.cluster.shards[2].proxy().node("node-3");
    wedged.swallow();
    traffic.cluster.put_ring(3).await.unwrap();
    traffic
        .until("the report", |snapshot| snapshot.nodes.iter().any(|node| !node.unreachable.is_empty()))
        .await;
    assert_eq!(traffic.state().await.phase, Phase::Listen);

    let evict =
        ring_admin(&traffic.cluster).args(["node", "evict", "node-3", "--yes"]).output().await.unwrap();
    assert!(evict.status.success(), "{evict:?}");
    traffic.cluster.settled().await.unwrap();
    wedged.heal();
    traffic.until("it to join afresh", |snapshot| snapshot.nodes.len() == 3).await;
    traffic.assert_recovers(|loss| loss.node == 2).await;
    assert_eq!(traffic.metric("ringway_routing_resets_total").await, 1.0);
}

#[tokio::test]
async fn a_node_that_holds_up_a_failover_is_evicted() {
    let traffic = Traffic::start(cluster(3).standbys(1).shard_proxies()).await;
    let is_on_victim = traffic.is_on("p_1").await;
    let wedged = (traffic.coordinator().await + 1) % 3;
    let links = traffic.cluster.standbys[0].proxy().node(traffic.cluster.nodes[wedged].name());
    links.swallow();
    traffic.cluster.shards[0].kill();
    traffic.until("the failover", |snapshot| snapshot.standbys.is_empty() && snapshot.is_settled()).await;
    links.heal();
    traffic.until("it to join afresh", |snapshot| snapshot.nodes.len() == 3).await;
    traffic.assert_recovers(|loss| loss.node == wedged || is_on_victim(&loss.channel)).await;
    assert_eq!(traffic.metric("ringway_evictions_total").await, 1.0);
}
