//! Planning, applying and undoing resizes.

use ringway::ring::Phase;
use serde_json::json;

use super::*;
use crate::{
    support::eventually,
    traffic::{Traffic, cluster},
};

#[tokio::test]
async fn growing_shrinking_and_rolling_back_disturb_nobody() {
    let traffic = Traffic::start(cluster(2).spares(2)).await;
    let cluster = &traffic.cluster;
    let plan = json(cluster, "plan --size 4").await;
    assert_eq!(column(&plan["shards"], "change"), json!(["keep", "keep", "add", "add"]));
    assert_eq!(plan["least_moved_share"], 0.5);
    assert!((plan["moved_share"].as_f64().unwrap() - 0.5).abs() < 0.03, "{plan}");
    // Half of 48 channels move, and nearly every one has subscribers on both nodes.
    assert!((40.0..56.0).contains(&plan["resubscriptions"].as_f64().unwrap()), "{plan}");
    run(cluster, "plan --size 4 --check").await.expect(CHECK_FAILED, &["2 to 4 shards"]);
    run(cluster, "plan p_2,p_1 --check").await.expect(0, &["No change"]);
    run(cluster, "plan --size 7").await.expect(REFUSED, &["add 3 more"]);
    run(cluster, "apply --size 4").await.expect(NOT_CONFIRMED, &["--yes"]);
    assert_eq!(wanted(cluster).await, "p_1 p_2");

    let phases = ["listen   done on 2 nodes", "switch   done on 2 nodes", "release  done on 2 nodes"];
    let grown = run(cluster, "apply --size 4 --yes --json --rate 5k --operator ada").await.expect(0, &phases);
    assert_eq!(grown.json()["outcome"], "finished");
    let snapshot = traffic.snapshot().await;
    assert!(snapshot.is_settled());
    assert_eq!(snapshot.state.unwrap().change.pace, Some(5000));
    assert_eq!(json(cluster, "apply p_1 p_2 p_3 p_4").await["outcome"], "unchanged");

    let place = json(cluster, "locate feed:7").await;
    let server = cluster.shards.iter().find(|shard| place["shard"] == shard.name).unwrap();
    let listed: Vec<String> = server.query(&["PUBSUB", "CHANNELS", "*:feed:7"]).await.unwrap();
    assert_eq!(json!(listed), json!([place["redis_channel"]]));

    run(cluster, "shard remove p_4").await.expect(REFUSED, &["in use"]);
    run(cluster, "apply --size 1 -y --shard-capacity 10").await.expect(REFUSED, &["too small", "--force"]);
    let shrunk = json(cluster, "apply p_1=2 p_3 -y --shard-capacity 10 --force --operator bob").await;
    assert_eq!(column(&shrunk["removed"], "name"), json!(["p_2", "p_4"]));
    assert_eq!(column(&shrunk["removed"], "subscriptions_left"), json!([0.0, 0.0]));
    assert_eq!(json(cluster, "rollback -y --operator cy").await["ring"], json!(["p_1", "p_2", "p_3", "p_4"]));

    let history = json(cluster, "history -n 3").await["changes"].take();
    assert_eq!(column(&history, "by"), json!(["cy", "bob", "ada"]));
    assert_eq!((&history[1]["to"], &history[1]["outcome"]), (&json!(["p_1=2", "p_3"]), &json!("finished")));
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn the_measured_load_is_what_the_clients_send() {
    let traffic = Traffic::start(cluster(2)).await;
    // A busy machine can hold the generator back for a whole sample.
    eventually("250 publishes a second, each pushed to both nodes", async || {
        let size = json(&traffic.cluster, "size --sample 1s --shard-capacity 100").await;
        let [updates, pushes] =
            ["updates_per_second", "pushes_per_second"].map(|name| size[name].as_f64().unwrap());
        assert_eq!(size["shards"].as_f64().unwrap(), (pushes.max(updates) / 100.0).ceil().max(1.0));
        (230.0..270.0).contains(&updates) && (1.85..=2.01).contains(&(pushes / updates))
    })
    .await;
    let status = json(&traffic.cluster, "status --check").await;
    for (shard, row) in traffic.cluster.shards.iter().zip(status["shards"].as_array().unwrap()) {
        let channels: Vec<String> = shard.query(&["PUBSUB", "CHANNELS"]).await.unwrap();
        let real = channels.iter().filter(|name| !name.starts_with("ringway:probe:")).count();
        assert_eq!(row["load"]["channels"], real as f64);
    }
    assert_eq!(
        json(&traffic.cluster, "size --channels 10 --subscribers 1000 --nodes live").await["subscriptions"],
        20.0
    );
}

#[tokio::test]
async fn of_two_operators_who_planned_on_one_revision_only_one_writes() {
    let cluster = cluster(1).spares(2).start().await.unwrap();
    cluster.settled().await.unwrap();
    let revision = json(&cluster, "plan --size 3").await["revision"].take();
    // Each measures the shards for half a second between reading the ring and writing it.
    let rings = ["p_1 p_2 p_3", "p_1 p_2 p_4"];
    let [one, other] = rings.map(|ring| start(&cluster, &format!("apply {ring} -y --revision {revision}")));
    let mut ended = [(one.end().await, rings[0]), (other.end().await, rings[1])];
    ended.sort_by_key(|(ended, _)| ended.code);
    let [(winner, ring), (loser, _)] = ended;
    winner.expect(0, &["Done"]);
    loser.expect(CONFLICT, &["nothing was written"]);
    assert_eq!(wanted(&cluster).await, ring);
    run(&cluster, &format!("apply p_1 -y --revision {revision}")).await.expect(CONFLICT, &["someone else"]);
}

#[tokio::test]
async fn a_handover_outlives_apply_and_can_be_followed_again() {
    let traffic = Traffic::start(cluster(2).spares(2)).await;
    let cluster = &traffic.cluster;
    let mut apply = start(cluster, "apply --size 3 --yes --rate 4");
    apply.until_it_says("subscribing on the new ring").await;
    apply.child.kill().await.unwrap();
    assert!(!traffic.snapshot().await.is_settled());
    assert_eq!(json(cluster, "apply --size 3").await["outcome"], "finished");
    assert_eq!(
        column(&json(cluster, "history").await["changes"], "outcome"),
        json!(["finished", "finished"])
    );

    // Past Switch there is no way back, so a rollback is a second handover.
    traffic.resize_and_hold(4, Phase::Switch).await;
    run(cluster, "apply p_1 -y").await.expect(CONFLICT, &["under way"]);
    let mut rollback = start(cluster, "rollback -y");
    rollback.until_it_says("waiting for brake").await;
    traffic.release().await;
    rollback.end().await.expect(0, &["3 shards"]);
    traffic.assert_subscriptions_are_exact().await;
    traffic.assert_undisturbed().await;
}
