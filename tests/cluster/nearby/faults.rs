//! Lists and consent through the loss of a shard, a notice or the cache.

use super::*;

on_both_databases!(what_happened_during_a_gap_is_repaired, a_withdrawal_holds_when_it_cannot_be_announced);

async fn what_happened_during_a_gap_is_repaired(store: Store) {
    let town = Town::start(store, |cluster| cluster.shards(1).shard_proxies()).await;
    let names = ["ex", "hider", "mover", "quitter"];
    town.befriend("ann", &names).await;
    let mut friends = Vec::new();
    for name in names {
        friends.push(town.arrive(1, name, "friends", 100).await);
    }
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &["ex 100", "hider 100", "mover 100", "quitter 100"]).await;

    let link = town.shards[0].proxy().subscriber(town.nodes[0].name());
    link.refuse();
    api(&town, "friends.remove", json!({"user": "ex", "friend": "ann"})).await;
    friends[1].hide_from("ann", true).await;
    friends[3].share("nobody").await;
    for friend in &mut friends {
        friend.go(200).await;
    }
    link.heal();

    let mut changes = Vec::new();
    for _ in names {
        changes.push(ann.next_change(FRIENDS).await);
    }
    changes.sort();
    assert_eq!(changes, ["ex gone", "hider gone", "mover 200", "quitter gone"]);
    for index in [0, 1, 3, 2] {
        friends[index].go(300).await;
    }
    assert_eq!(ann.next_change(FRIENDS).await, "mover 300");
}

/// The viewer's link is sound, so no gap warns it. The node that made the changes dies with them unsent.
async fn a_withdrawal_holds_when_it_cannot_be_announced(store: Store) {
    let town = Town::start(store, |cluster| cluster.shards(1).shard_proxies()).await;
    town.befriend("ann", &["ex", "quitter", "true"]).await;
    let mut friends = Vec::new();
    for name in ["ex", "quitter", "true"] {
        friends.push(town.arrive(1, name, "friends", 100).await);
    }
    let mut ann = town.arrive(1, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &["ex 100", "quitter 100", "true 100"]).await;

    let mut other_device = Client::user(&town, 0, "quitter").await;
    town.shards[0].proxy().publisher(town.nodes[0].name()).swallow();
    api(&town, "friends.remove", json!({"user": "ex", "friend": "ann"})).await;
    other_device.share("nobody").await;
    town.nodes[0].kill();
    // Its node may not have heard yet, but the history knows.
    friends[1].go(20_000).await;

    let mut changes = [ann.next_change(FRIENDS).await, ann.next_change(FRIENDS).await];
    changes.sort();
    assert_eq!(changes, ["ex gone", "quitter gone"]);
    eventually("its node to know", async || friends[1].go(20_000).await["shared_with"] == "nobody").await;
    for friend in &mut friends {
        friend.go(200).await;
    }
    assert_eq!(ann.next_change(FRIENDS).await, "true 200");
    assert_eq!(town.history(1, "quitter").await.len(), 1);
    let stale = town.metric(1, r#"updates_total{outcome="shared"}"#).await - 5.0;
    assert_eq!(town.metric(1, r#"dropped_total{reason="consent withdrawn"}"#).await, stale);
}

#[tokio::test]
async fn an_update_that_missed_its_shard_is_sent_again() {
    let town = Town::start(Store::Sqlite, |cluster| cluster.shards(1).shard_proxies()).await;
    town.befriend("ann", &["bob"]).await;
    let mut bob = town.arrive(1, "bob", "friends", 100).await;
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &["bob 100"]).await;
    // With the cache gone, only a second publish can bring it.
    town.state.as_ref().unwrap().kill();
    let link = town.shards[0].proxy().publisher(town.nodes[1].name());
    link.swallow();
    bob.go(200).await;
    assert_eq!(town.history(1, "bob").await.len(), 2);
    link.heal();
    assert_eq!(ann.next_change(FRIENDS).await, "bob 200");
}

#[tokio::test]
async fn a_lost_cache_degrades_to_live_updates_and_refills() {
    let town = Town::start(Store::Sqlite, |cluster| cluster).await;
    let state = town.state.as_ref().unwrap();
    town.befriend("ann", &["bob", "quitter"]).await;
    let mut bob = town.arrive(1, "bob", "everyone", 100).await;
    let mut quitter = town.arrive(1, "quitter", "friends", 100).await;
    town.until_cached("quitter").await;

    // A cache that missed a withdrawal, as after a failover, shows nothing.
    let key = "ringway:nearby:1:user:quitter";
    state.query::<()>(&["COPY", key, "kept"]).await.unwrap();
    quitter.share("nobody").await;
    eventually("the withdrawal", async || town.cached("quitter").await < WITH_POSITION).await;
    state.query::<()>(&["RENAME", "kept", key]).await.unwrap();
    town.arrive(0, "ann", "nobody", 0).await.watch(FRIENDS, &["bob 100"]).await;

    state.kill();
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    for view in [FRIENDS, STRANGERS] {
        ann.subscribe(view).await;
    }
    bob.go(200).await;
    while ann.next_change(FRIENDS).await != "bob 200" {}
    assert_eq!(ann.data(STRANGERS).await["user"], "bob");

    state.restart().await.unwrap();
    town.until_cached("bob").await;
    state.query::<()>(&["FLUSHALL"]).await.unwrap();
    bob.go(300).await;
    town.until_cached("bob").await;
}
