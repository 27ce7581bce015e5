//! A shard or a link to it fails: only its own channels may lose messages, and they come back.

use ringway::{
    cluster::{Key, Request},
    ring::Phase,
};

use crate::{
    support::{eventually, eventually_eq, ring_admin},
    traffic::{PHASES, Traffic, cluster},
};

async fn until_on_standby(traffic: &Traffic, shard: &str) {
    let standbys: Vec<_> = traffic.cluster.standbys.iter().map(|standby| standby.url()).collect();
    traffic
        .until("the failover", |snapshot| {
            let running = snapshot.state.as_ref().unwrap().to.shard(shard).unwrap();
            snapshot.is_settled() && standbys.iter().any(|url| url == running.address.expose())
        })
        .await;
}

async fn until_nodes_find_dead(traffic: &Traffic, count: usize) {
    let reports =
        async || traffic.snapshot().await.nodes.iter().filter(|node| !node.unreachable.is_empty()).count();
    eventually_eq("nodes that find a shard dead", count, reports).await;
}

#[tokio::test]
async fn a_killed_shard_fails_over_and_its_return_does_no_harm() {
    let traffic = Traffic::start(cluster(3).shards(3).standbys(2)).await;
    let (before, is_on_victim) = (traffic.state().await.to, traffic.is_on("p_2").await);
    traffic.cluster.shards[1].kill();
    until_on_standby(&traffic, "p_2").await;
    traffic.cluster.shards[1].restart().await.unwrap();

    let report = traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
    assert_eq!(report.counts.reconnects, 0);
    // What was published during the outage waited, and went to the standby.
    assert!(report.counts.publish_errors <= 9, "{report}");
    assert!(traffic.metric("ringway_gaps_total").await > 0.0);
    let snapshot = traffic.snapshot().await;
    let after = snapshot.state.unwrap().to;
    assert_eq!((after.shard("p_1"), after.shard("p_3")), (before.shard("p_1"), before.shard("p_3")));
    assert_eq!(snapshot.standbys.len(), 1);
}

#[tokio::test]
async fn a_hung_shard_fails_over_and_what_it_held_is_not_replayed() {
    let traffic = Traffic::start(cluster(2).standbys(2)).await;
    let is_on_victim = traffic.is_on("p_1").await;
    // A standby that is dead itself is passed over.
    traffic.cluster.standbys[0].kill();
    traffic.cluster.shards[0].pause();
    until_on_standby(&traffic, "p_1").await;
    traffic.cluster.shards[0].resume();
    traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
}

#[tokio::test]
async fn without_a_standby_nodes_stay_ready_and_publishes_get_a_temporary_error() {
    let traffic = Traffic::start(cluster(2)).await;
    let is_on_victim = traffic.is_on("p_1").await;
    traffic.cluster.shards[0].kill();
    let not_sent = "ringway_shard_publish_failures_total{reason=\"not_sent\"}";
    eventually("publishes to give up", async || traffic.metric(not_sent).await > 0.0).await;
    for node in &traffic.cluster.nodes {
        node.ready().await.unwrap();
    }
    traffic.cluster.shards[0].restart().await.unwrap();
    let report = traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
    assert!(report.counts.publish_errors > 0 && report.counts.reconnects == 0, "{report}");
}

#[tokio::test]
async fn restarts_and_one_nodes_bad_link_use_no_standby() {
    let traffic = Traffic::start(cluster(3).standbys(1).shard_proxies()).await;
    let is_on_victim = traffic.is_on("p_1").await;
    let shard = &traffic.cluster.shards[0];
    for _ in 0..4 {
        shard.restart().await.unwrap();
        traffic.assert_subscriptions_are_exact().await;
    }
    traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;

    shard.proxy().node("node-2").swallow();
    until_nodes_find_dead(&traffic, 1).await;
    traffic.flow().await;
    shard.proxy().node("node-2").heal();
    until_nodes_find_dead(&traffic, 0).await;
    traffic.assert_recovers(|loss| loss.node == 1 && is_on_victim(&loss.channel)).await;
    assert_eq!(traffic.snapshot().await.standbys.len(), 1);
}

#[tokio::test]
async fn a_shard_that_dies_wherever_it_is_put_does_not_use_up_the_standbys() {
    let traffic = Traffic::start(cluster(1).standbys(3)).await;
    let is_on_victim = traffic.is_on("p_1").await;
    let servers = [&traffic.cluster.shards[0], &traffic.cluster.standbys[0], &traffic.cluster.standbys[1]];
    for server in servers {
        let is_serving = |snapshot: &ringway::cluster::Snapshot| {
            snapshot.is_settled() && snapshot.address_of("p_1").unwrap().expose() == server.url()
        };
        traffic.until("the server to take over", is_serving).await;
        server.kill();
    }
    until_nodes_find_dead(&traffic, 1).await;
    traffic.flow().await;
    assert_eq!(traffic.snapshot().await.standbys.len(), 1);
    servers[2].restart().await.unwrap();
    traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
}

#[tokio::test]
async fn a_link_that_goes_silent_is_noticed_and_late_publishes_do_not_reorder() {
    let traffic = Traffic::start(cluster(2).shard_proxies()).await;
    let is_on_victim = traffic.is_on("p_1").await;
    let proxy = traffic.cluster.shards[0].proxy();
    proxy.subscriber("node-1").swallow_open();
    proxy.publisher("node-2").stall();
    let silent = "ringway_link_failures_total{reason=\"silent\"}";
    eventually("both nodes to notice", async || traffic.metric(silent).await >= 2.0).await;
    proxy.publisher("node-2").heal();
    until_nodes_find_dead(&traffic, 0).await;
    traffic.assert_recovers(|loss| loss.node == 0 && is_on_victim(&loss.channel)).await;
}

#[tokio::test]
async fn redis_closes_idle_links_and_cuts_a_subscriber_at_its_buffer_limit() {
    let traffic = Traffic::start(cluster(2).shards(1)).await;
    let shard = &traffic.cluster.shards[0];
    traffic.load.settle().await.assert_undisturbed();
    shard.query::<()>(&["CONFIG", "SET", "timeout", "1"]).await.unwrap();
    // Redis closes this connection for idling, which shows that it would have closed the nodes'.
    let mut idle = tokio::net::TcpStream::connect(shard.address()).await.unwrap();
    assert_eq!(tokio::io::AsyncReadExt::read(&mut idle, &mut [0]).await.unwrap(), 0);
    traffic.go_on().await;
    traffic.assert_undisturbed().await;
    assert_eq!(traffic.metric("ringway_gaps_total").await, 0.0);

    let limit = ["CONFIG", "SET", "client-output-buffer-limit", "pubsub 100kb 0 0"];
    shard.query::<()>(&limit).await.unwrap();
    let channel = shard.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*:feed:*"]).await.unwrap().remove(0);
    shard.query::<()>(&["PUBLISH", &channel, &"x".repeat(200_000)]).await.unwrap();
    eventually("the gap to be counted", async || traffic.metric("ringway_gaps_total").await > 0.0).await;
    eventually_eq("the links", 0.0, async || traffic.metric("ringway_shard_down").await).await;
    traffic.assert_recovers(|_| true).await;
}

#[tokio::test]
async fn a_slowly_paced_resize_does_not_slow_the_repair_of_a_link() {
    let traffic = Traffic::start(cluster(1).shards(1).spares(3)).await;
    // Or Release could start to drop channels before the test has seen them all back.
    traffic.hold_in(Phase::Listen).await;
    // Some 36 channels move, at one a second.
    let request = Request { pace: Some(1), ..Request::default() };
    let write = traffic.etcd.write().put(Key::Ring, r#"["p_1","p_2","p_3","p_4"]"#);
    write.put_json(Key::Request, &request).commit().await.unwrap();
    traffic.until("Listen", |snapshot| snapshot.state.as_ref().unwrap().phase == Phase::Listen).await;
    let shard = &traffic.cluster.shards[0];
    shard.query::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]).await.unwrap();
    let feeds = async || shard.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*:feed:*"]).await.unwrap().len();
    let cut_at = std::time::Instant::now();
    eventually_eq("every channel to return", 48, feeds).await;
    assert!(cut_at.elapsed().as_secs() < 20);
}

async fn an_old_shard_dies_in(phase: Phase) {
    let traffic = Traffic::start(cluster(2).spares(1).standbys(1)).await;
    let is_on_victim = traffic.is_on("p_1").await;
    traffic.resize_and_hold(3, phase).await;
    traffic.cluster.shards[0].kill();
    until_nodes_find_dead(&traffic, 2).await;
    traffic.release().await;
    until_on_standby(&traffic, "p_1").await;
    traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
    assert_eq!(traffic.state().await.to.to_string(), "p_1 p_2 p_3");
}

#[tokio::test]
async fn an_old_shard_dies_in_each_phase() {
    futures_util::future::join_all(PHASES.map(an_old_shard_dies_in)).await;
}

async fn the_new_shard_dies_in(phase: Phase) {
    let traffic = Traffic::start(cluster(2).spares(1).standbys(1)).await;
    traffic.resize_and_hold(3, phase).await;
    let is_on_victim = traffic.is_on("p_3").await;
    traffic.cluster.shards[2].kill();
    until_nodes_find_dead(&traffic, 2).await;
    traffic.release().await;
    if phase == Phase::Listen {
        traffic.assert_undisturbed().await;
        assert_eq!(traffic.state().await.phase, Phase::Listen);
        traffic.cluster.shards[2].restart().await.unwrap();
    } else {
        until_on_standby(&traffic, "p_3").await;
    }
    traffic.assert_recovers(|loss| is_on_victim(&loss.channel)).await;
}

#[tokio::test]
async fn the_new_shard_dies_in_each_phase() {
    futures_util::future::join_all(PHASES.map(the_new_shard_dies_in)).await;
}

#[tokio::test]
async fn a_new_shard_that_never_answers_stalls_the_resize_safely() {
    let traffic = Traffic::start(cluster(2).spares(1)).await;
    traffic.load.set_churn(100.0).await;
    traffic.cluster.shards[2].pause();
    traffic.cluster.put_ring(3).await.unwrap();
    until_nodes_find_dead(&traffic, 2).await;
    assert_eq!(traffic.state().await.phase, Phase::Listen);
    let status = ring_admin(&traffic.cluster).arg("status").output().await.unwrap();
    let names_both = |line: &str| line.contains("node-2") && line.contains("p_3");
    assert!(String::from_utf8_lossy(&status.stdout).lines().any(names_both), "{status:?}");

    traffic.cluster.resize(2).await.unwrap();
    traffic.cluster.shards[2].resume();
    traffic.assert_undisturbed().await;
    traffic.assert_subscriptions_are_exact().await;
    assert_eq!(traffic.metric("ringway_gaps_total").await, 0.0);
}

#[tokio::test]
async fn replacing_a_live_shard_by_hand_loses_nothing() {
    let traffic = Traffic::start(cluster(2).standbys(1)).await;
    let replace = ring_admin(&traffic.cluster).args(["replace", "p_1", "--yes"]).output().await.unwrap();
    assert!(replace.status.success(), "{replace:?}");
    until_on_standby(&traffic, "p_1").await;
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}
