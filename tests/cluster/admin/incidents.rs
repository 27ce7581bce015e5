//! What an operator sees and does when something is wrong.

use ringway::{cluster::Key, ring::RingError};
use serde_json::json;

use super::*;
use crate::{
    support::eventually,
    traffic::{Traffic, cluster},
};

#[tokio::test]
async fn a_stall_names_its_node_and_shard_and_rollback_calls_it_off() {
    let traffic = Traffic::start(cluster(2).spares(1).shard_proxies()).await;
    let cluster = &traffic.cluster;
    cluster.shards[2].proxy().node("node-2").swallow();
    let mut apply = start(cluster, "apply --size 3 -y");
    let stall = "stalled: node-2 cannot reach p_3";
    apply.until_it_says(stall).await;
    run(cluster, "status --check").await.expect(CHECK_FAILED, &[stall, "joining", "+p_3"]);
    run(cluster, "apply --size 3 --timeout 1s").await.expect(UNFINISHED, &[stall]);

    run(cluster, "rollback -y --operator ada").await.expect(0, &["stays at 2 shards"]);
    apply.end().await.expect(CONFLICT, &["called off", "ada"]);
    assert_eq!(json(cluster, "history").await["changes"][0]["outcome"], "aborted");
    run(cluster, "rollback -y").await.expect(REFUSED, &["nothing to roll back"]);
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_wedged_node_is_named_and_evicted_and_others_drain() {
    let long_lease = ("RINGWAY_LEASE_TTL".into(), "10m".into());
    let cluster = crate::support::cluster(3)
        .spares(1)
        .each_node(|node| node.env.push(long_lease))
        .start()
        .await
        .unwrap();
    cluster.settled().await.unwrap();
    let snapshot = cluster.keys().await.unwrap().snapshot().await.unwrap();
    let [first, second, wedged] = [0, 1, 2].map(|at| snapshot.nodes[at].name.as_str());
    let node = |name| cluster.nodes.iter().find(|node| node.name() == name).unwrap();
    node(wedged).pause();
    let mut apply = start(&cluster, "apply --size 3 -y");
    let advice = format!("ring-admin node evict {wedged}");
    apply.until_it_says(&advice).await;
    run(&cluster, "status").await.expect(0, &[&advice]);
    run(&cluster, &format!("node evict {wedged}")).await.expect(NOT_CONFIRMED, &[]);
    run(&cluster, "node evict nobody -y").await.expect(BAD_INPUT, &[first, second]);
    assert_eq!(json(&cluster, &format!("node evict {wedged} -y")).await["outcome"], "evicted");
    apply.end().await.expect(0, &["2 nodes confirmed"]);

    assert_eq!(json(&cluster, &format!("node drain {first} --wait")).await["outcome"], "drained");
    assert!(node(first).exited().await.unwrap().success());
    run(&cluster, &format!("node drain {second}")).await.expect(NOT_CONFIRMED, &["last node"]);
}

#[tokio::test]
async fn replace_moves_a_living_shard_without_loss_and_a_dead_one_too() {
    let traffic = Traffic::start(cluster(2).spares(1).standbys(3)).await;
    let cluster = &traffic.cluster;
    cluster.standbys[0].kill();
    run(cluster, "status").await.expect(0, &["standby standby_1 is unreachable"]);
    run(cluster, "replace p_1 p_2 -y").await.expect(REFUSED, &["in the ring as p_2"]);

    let mut replace = start(cluster, "replace p_1 -y --rate 8");
    replace.until_it_says("subscribing on the new ring").await;
    replace.child.kill().await.unwrap();
    let again = json(cluster, "replace p_1 -y").await;
    assert_eq!((&again["to"], &again["standbys_left"]), (&json!(cluster.standbys[1].url()), &json!(2)));
    run(cluster, "rollback -y").await.expect(REFUSED, &["ring-admin replace"]);
    traffic.assert_undisturbed().await;

    json(cluster, "shard remove standby_1").await;
    json(cluster, "shard remove standby_3").await;
    let is_on_p_2 = traffic.is_on("p_2").await;
    cluster.shards[1].kill();
    eventually("status to say so", async || run(cluster, "status").await.stdout.contains("p_2 is dead"))
        .await;
    run(cluster, "replace p_2 -y").await.expect(REFUSED, &["no free standby"]);
    let replaced = json(cluster, &format!("replace p_2 {} -y", cluster.shards[2].address())).await;
    assert_eq!(replaced["used"], "p_3");
    traffic.assert_recovers(|loss| is_on_p_2(&loss.channel)).await;
    json(cluster, "status --check").await;
}

#[tokio::test]
async fn status_explains_a_refused_or_restored_ring_key_and_its_advice_works() {
    let cluster = cluster(1).spares(1).start().await.unwrap();
    cluster.settled().await.unwrap();
    let etcd = cluster.keys().await.unwrap();
    for (value, cause) in [
        (Some("p_1,p_2"), "malformed"),
        (Some("[]"), "empty"),
        (Some(r#"["p_9"]"#), "unknown shard p_9"),
        (None, "deleted"),
    ] {
        let write = value.map_or(etcd.write().delete(Key::Ring), |value| etcd.write().put(Key::Ring, value));
        write.commit().await.unwrap();
        let status = run(&cluster, "status --check --json").await.expect(CHECK_FAILED, &[]).json();
        assert!(status["refused"].as_str().unwrap().contains(cause), "{status}");
        assert_eq!(status["ring"], json!(["p_1", "p_2"]));
    }
    json(&cluster, "rollback -y").await;
    assert_eq!(wanted(&cluster).await, "p_1 p_2");

    let backup = cluster.etcd.snapshot().await.unwrap();
    json(&cluster, "apply --size 3 -y").await;
    let mut watch = start(&cluster, "status --watch --json");
    cluster.etcd.kill();
    watch.until_it_says("error: etcd at").await;
    run(&cluster, "status").await.expect(UNREACHABLE, &["--etcd"]);
    cluster.etcd.restore(&backup).await.unwrap();
    let mut frames = BufReader::new(watch.child.stdout.take().unwrap()).lines();
    let difference = "It names p_1, p_2; the nodes run on p_1, p_2, p_3. Keep the running ring with `ring-admin apply --size 3`";
    soon("the difference", async {
        while !frames.next_line().await.unwrap().unwrap().contains(difference) {}
    })
    .await;
    assert_eq!(cluster.keys().await.unwrap().snapshot().await.unwrap().wanted(), Err(RingError::Restored));
    run(&cluster, "apply --size 3 -y").await.expect(0, &["stays at 3 shards"]);
    json(&cluster, "status --check").await;
}
