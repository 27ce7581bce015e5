//! Nobody is seen or stored without their consent.
//!
//! One user's positions arrive in order, so seeing a later one shows that an earlier one was never sent.

use super::*;

on_both_databases!(
    sharing_hiding_and_erasing_decide_who_sees,
    being_erased_shows_nobody_who_hides,
    strangers_are_opted_in_and_snapped
);

async fn sharing_hiding_and_erasing_decide_who_sees(store: Store) {
    let town = Town::start(store, |cluster| cluster).await;
    town.befriend("bob", &["ann", "cy"]).await;
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    let mut cy = town.arrive(1, "cy", "nobody", 0).await;
    let mut bob = Client::user(&town, 1, "bob").await;
    assert_eq!(bob.go(100).await, json!({"shared_with": "nobody", "hidden_from": [], "accepted": true}));
    ann.watch(FRIENDS, &[]).await;
    cy.watch(FRIENDS, &[]).await;
    bob.go(200).await;
    assert_eq!((town.history(1, "bob").await.len(), town.cached("bob").await), (0, 0));
    for channel in ["~location:bob", "~user:bob", "~cell:u0wb", "nearby:bob"] {
        let token = town.secrets().sign(&json!({"sub": "ann", "channel": channel}));
        assert!(ann.call("subscribe", json!({"channel": channel, "token": token})).await.is_err());
        assert!(ann.call("publish", json!({"channel": channel, "data": 1})).await.is_err());
    }

    bob.share("friends").await;
    assert_eq!([ann.next_change(FRIENDS).await, cy.next_change(FRIENDS).await], ["bob 200"; 2]);

    // An update that is sent right behind a withdrawal waits for it.
    bob.send("rpc", json!({"method": "nearby.share", "data": {"with": "nobody"}})).await;
    assert_eq!(bob.go(300).await["shared_with"], "nobody");
    assert_eq!([ann.next_change(FRIENDS).await, cy.next_change(FRIENDS).await], ["bob gone"; 2]);
    eventually("the cache to let go", async || town.cached("bob").await < WITH_POSITION).await;
    bob.go(400).await;
    bob.share("friends").await;
    assert_eq!([ann.next_change(FRIENDS).await, cy.next_change(FRIENDS).await], ["bob 400"; 2]);

    assert_eq!(bob.rpc("nearby.hide", json!({"user": "zed"})).await.unwrap_err()["code"], 107);
    bob.hide_from("ann", true).await;
    assert_eq!(bob.go(500).await["hidden_from"], json!(["ann"]));
    assert_eq!([ann.next_change(FRIENDS).await, cy.next_change(FRIENDS).await], ["bob gone", "bob 500"]);
    town.arrive(1, "ann", "nobody", 0).await.watch(FRIENDS, &[]).await;
    bob.go(600).await;
    bob.hide_from("ann", false).await;
    assert_eq!([ann.next_change(FRIENDS).await, cy.next_change(FRIENDS).await], ["bob 600"; 2]);

    bob.hide_from("cy", true).await;
    let stored: Vec<_> =
        town.history(1, "bob").await.iter().map(|position| position["lat"].clone()).collect();
    assert_eq!(stored, [500, 600].map(|metres| north(metres)["lat"].take()));
    let export = api(&town, "users.export", json!({"user": "bob"})).await["nearby"].take();
    assert_eq!((&export["shared_with"], &export["hidden_from"]), (&json!("friends"), &json!(["cy"])));
    assert_eq!(
        (export["history"].as_array().unwrap().len(), &export["location"]),
        (2, &export["history"][1])
    );

    // This position waits in the queue of a node other than the one that erases.
    bob.go(700).await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob 700");
    api(&town, "users.erase", json!({"user": "bob"})).await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob gone");
    eventually("his node to know", async || bob.go(800).await["shared_with"] == "nobody").await;
    assert_eq!(town.history(1, "bob").await.len(), 0);
    let nothing = json!({"shared_with": "nobody", "hidden_from": [], "location": null, "history": []});
    assert_eq!(api(&town, "users.export", json!({"user": "bob"})).await["nearby"], nothing);

    town.befriend("bob", &["ann"]).await;
    bob.go(900).await;
    bob.share("friends").await;
    assert_eq!(ann.next_change(FRIENDS).await, "bob 900");
    assert!(town.nodes.iter().all(|node| !node.log().contains("11.0123")));
}

async fn being_erased_shows_nobody_who_hides(store: Store) {
    let town = Town::start(store, |cluster| cluster).await;
    // Ending this many friendships takes longer than loading one more friend into a list.
    let crowd: Vec<_> = (0..1000).map(|index| index.to_string()).collect();
    town.befriend("bob", &Vec::from_iter(crowd.iter().map(String::as_str).chain(["ann"]))).await;
    let mut ann = town.arrive(1, "ann", "friends", 100).await;
    ann.hide_from("bob", true).await;
    town.until_cached("ann").await;
    let mut bob = town.arrive(1, "bob", "nobody", 0).await;
    bob.watch(FRIENDS, &[]).await;

    api(&town, "users.erase", json!({"user": "bob"})).await;
    eventually("her node to forget him", async || ann.go(200).await["hidden_from"] == json!([])).await;
    bob.go(0).await;
    assert_eq!(bob.skipped(), Vec::<Value>::new());
}

async fn strangers_are_opted_in_and_snapped(store: Store) {
    let town = Town::start(store, |cluster| cluster).await;
    let _shy = town.arrive(1, "shy", "friends", 10).await;
    let _far = town.arrive(1, "far", "everyone", 100_100).await;
    let mut bob = town.arrive(1, "bob", "everyone", 300).await;
    let mut ann = town.arrive(0, "ann", "everyone", 0).await;
    let mut shown = ann.subscribe(STRANGERS).await["data"]["friends"][0].take();
    if shown.is_null() {
        shown = ann.data(STRANGERS).await;
    }
    let seen = |data: &Value| ["user", "lat", "lon", "distance_m"].map(|field| data[field].clone());
    assert!(shown["user"] == "bob" && shown["lat"] == 48.005 && shown["lon"] != 11.0123, "{shown}");

    // Moving within a square changes nothing that a stranger can measure.
    bob.go(-400).await;
    assert_eq!(seen(&ann.data(STRANGERS).await), seen(&shown));
    // The range test is of the snapped place too: the first is truly out of range, and its square is not.
    bob.go(8300).await;
    assert_eq!(ann.data(STRANGERS).await["lat"], 48.075);
    bob.go(8400).await;
    assert_eq!(ann.next_change(STRANGERS).await, "bob gone");

    // The cells follow the viewer, and those who stood still are found there.
    ann.go(100_000).await;
    assert_eq!(ann.data(STRANGERS).await["user"], "far");
    bob.go(101_000).await;
    assert_eq!(ann.data(STRANGERS).await["user"], "bob");
    town.befriend("bob", &["ann"]).await;
    bob.hide_from("ann", true).await;
    assert_eq!(ann.next_change(STRANGERS).await, "bob gone");
    bob.go(102_000).await;
    bob.hide_from("ann", false).await;
    assert_eq!(ann.data(STRANGERS).await["lat"], 48.925);
    bob.share("friends").await;
    assert_eq!(ann.next_change(STRANGERS).await, "bob gone");

    for user in ["far", "ann"] {
        api(&town, "users.erase", json!({"user": user})).await;
    }
    assert_eq!(ann.next_change(STRANGERS).await, "far gone");
    let cells = async || town.state.as_ref().unwrap().query(&["KEYS", "*:cell:*"]).await.unwrap();
    support::eventually_eq("the cells to empty", Vec::<String>::new(), cells).await;
}
