//! What a list holds as people move, whatever their phones send.

use ringway::local::RedisCluster;
use ringway::store::now_ms;
use ringway_bench::Graph;
use ringway_bench::nearby::Walk;

use super::*;

on_both_databases!(
    a_list_follows_friends_and_its_viewer,
    every_list_matches_the_oracle_while_the_ring_resizes
);

async fn a_list_follows_friends_and_its_viewer(store: Store) {
    let town = Town::start(store, |cluster| cluster).await;
    town.befriend("ann", &["bob", "far", "idle"]).await;
    for user in ["bob", "cy"] {
        api(&town, "users.set", json!({"user": user, "profile": {"name": user}})).await;
    }
    let mut bob = town.arrive(1, "bob", "friends", 500).await;
    let _others =
        (town.arrive(1, "far", "friends", 12_000).await, town.arrive(0, "cy", "friends", 4500).await);
    town.until_cached("bob").await;
    let mut ann = Client::connect(&town.nodes[0], support::Encoding::Protobuf, &town.token("ann")).await;
    ann.go(0).await;

    let mut snapshot = ann.subscribe(FRIENDS).await["data"].take();
    assert!((now_ms() - snapshot["friends"][0]["updated_at"].take().as_i64().unwrap()) < 60_000);
    let shown = json!({"type": "location", "user": "bob", "lat": north(500)["lat"], "lon": 11.0123,
        "distance_m": 500, "updated_at": null, "profile": {"name": "bob"}});
    assert_eq!(snapshot, json!({"friends": [shown], "radius_m": 8047}));

    // Jitter at the edge is no departure, and nothing is sent about somebody out of range.
    for metres in [8040, 8080, 8200, 9000, 8080, 700] {
        bob.go(metres).await;
    }
    for expected in ["bob 8040", "bob 8080", "bob gone", "bob 700"] {
        assert_eq!(ann.next_change(FRIENDS).await, expected);
    }

    // A second device, on the other node, learns where its user is although she shares with nobody.
    let mut tablet = Client::user(&town, 1, "ann").await;
    tablet.watch(FRIENDS, &["bob 700"]).await;
    tablet.go(10_000).await;
    for device in [&mut ann, &mut tablet] {
        let mut changes = [device.next_change(FRIENDS).await, device.next_change(FRIENDS).await];
        changes.sort();
        assert_eq!(changes, ["bob gone", "far 2000"]);
    }
    for (method, expected) in [("friends.add", "cy 5500"), ("friends.remove", "cy gone")] {
        let profiles = ann.rpc("nearby.profiles", json!({"users": ["cy"]})).await.unwrap();
        assert_eq!(profiles["profiles"]["cy"].is_null(), method == "friends.add");
        api(&town, method, json!({"user": "cy", "friend": "ann"})).await;
        assert_eq!([ann.next_change(FRIENDS).await, tablet.next_change(FRIENDS).await], [expected; 2]);
    }

    let mut greedy = Client::user(&town, 0, "ann").await;
    for data in [json!({"radius_m": -1}), json!({"radius_m": "far"}), json!([5])] {
        assert_eq!(greedy.refused("subscribe", json!({"channel": FRIENDS, "data": data})).await, 107);
    }
    let reply = greedy.call("subscribe", json!({"channel": FRIENDS, "data": {"radius_m": 1e12}})).await;
    assert_eq!(reply.unwrap()["data"]["radius_m"], 50_000);

    drop((ann, greedy));
    eventually("the views to end", async || town.metric(0, "views").await == 0.0).await;
}

async fn every_list_matches_the_oracle_while_the_ring_resizes(store: Store) {
    let town = Town::start(store, |cluster| cluster.spares(2)).await;
    let mut walk = Walk::start(&town, &Graph::mutual_friends(80, 12, 7), 7).await.unwrap();
    for shards in [4, 1, 3] {
        walk.step_through_resize(shards).await.unwrap();
        assert!(walk.check().await.unwrap() > 100);
    }
}

#[tokio::test]
async fn bad_late_and_future_fixes_leave_the_last_good_position() {
    let town = Town::start(Store::Sqlite, |cluster| cluster).await;
    town.befriend("ann", &["bob"]).await;
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &[]).await;
    let mut bob = Client::user(&town, 1, "bob").await;
    bob.share("friends").await;
    let start = now_ms() - 60_000;
    bob.rpc("nearby.update", measured(100, start)).await.unwrap();
    assert_eq!(ann.data(FRIENDS).await["updated_at"], start);

    for (data, cause) in [
        (json!({"lat": 90.1, "lon": 1}), "lat must be a number from -90 to 90"),
        (json!({"lat": "48.1", "lon": 1}), "lat must be"),
        (json!({"lat": 1, "lon": -181}), "lon must be"),
        (json!({"lat": 1, "lon": null}), "lon must be"),
        (json!({"lat": 0, "lon": 0.0}), "both 0"),
        (json!([11.0, 48.0]), "a JSON object"),
        (measured(1, start / 1000), "Unix milliseconds"),
    ] {
        let error = bob.rpc("nearby.update", data).await.unwrap_err();
        assert!(error["code"] == 107 && error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    // The late one comes through a node that has only the cache to know better from.
    town.until_cached("bob").await;
    let mut other = Client::user(&town, 0, "bob").await;
    for device in [&mut bob, &mut other] {
        assert_eq!(device.rpc("nearby.update", measured(200, start - 1)).await.unwrap()["accepted"], false);
    }
    bob.rpc("nearby.update", measured(300, start + 86_400_000)).await.unwrap();
    let clamped = ann.data(FRIENDS).await;
    assert!(brief(&clamped) == "bob 300" && clamped["updated_at"].as_i64().unwrap() <= now_ms(), "{clamped}");
    bob.rpc("nearby.update", measured(400, now_ms())).await.unwrap();
    assert_eq!(ann.next_change(FRIENDS).await, "bob 400");
}

#[tokio::test]
async fn a_quiet_friend_goes_and_comes_back() {
    let town = Town::start(Store::Sqlite, |cluster| cluster.config("[nearby]\nttl = '2s'")).await;
    town.befriend("ann", &["bob"]).await;
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &[]).await;
    let mut bob = town.arrive(1, "bob", "friends", 100).await;
    let shown = ann.data(FRIENDS).await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob gone");
    assert!(now_ms() >= shown["updated_at"].as_i64().unwrap() + 2000);
    eventually("the cache to forget", async || town.cached("bob").await == 0).await;
    bob.go(200).await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob 200");
}

#[tokio::test]
async fn the_cache_can_be_a_redis_cluster() {
    let redis = RedisCluster::start(false).await.unwrap();
    let state = Some(crate::stores::cluster_url(&redis));
    let cluster = support::cluster(2).each_node(|node| node.state = state).start().await.unwrap();
    let mut walk = Walk::start(&cluster, &Graph::mutual_friends(40, 8, 3), 3).await.unwrap();
    walk.step().await.unwrap();
    assert!(walk.check().await.unwrap() > 30);
}

#[tokio::test]
async fn without_a_state_redis_friends_appear_as_they_report() {
    let cluster = support::cluster(1).start().await.unwrap();
    api(&cluster, "friends.add", json!({"user": "ann", "friend": "bob"})).await;
    let (mut ann, mut bob) = (Client::user(&cluster, 0, "ann").await, Client::user(&cluster, 0, "bob").await);
    ann.go(0).await;
    ann.watch(FRIENDS, &[]).await;
    bob.share("friends").await;
    bob.go(100).await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob 100");
}
