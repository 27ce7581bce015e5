//! Access and read state when notices are lost and servers die.

use serde_json::json;

use super::{Database, World, call, each, entry, hear_badge, hear_cursor, send};
use crate::support::{Client, api, eventually, eventually_eq};

on_both_databases!(lost_notices_leak_nothing_and_are_made_good, viewing_never_outlives_its_node);

async fn lost_notices_leak_nothing_and_are_made_good(database: Database) {
    let world = World::start(database, |cluster| cluster.shard_proxies()).await;
    let proxy = world.shards[0].proxy();
    let mut alice = Client::user(&world, 1, "alice").await;
    let mut bob = Client::user(&world, 1, "bob").await;
    for room in ["message", "receipt"] {
        world.create(room, &["alice", "bob"]).await;
        send(&mut alice, room, "before").await;
        bob.subscribe(&format!("room:{room}")).await;
    }
    world.create("quiet", &["alice", "carol"]).await;
    let mut carol = world.join(1, "carol", "quiet").await;
    carol.subscribe("inbox").await;
    let mut remote_alice = Client::user(&world, 0, "alice").await;

    // The first node can publish nothing, and the second sees no gap.
    proxy.publisher("node-1").refuse();
    api(&world, "rooms.remove", json!({"room": "message", "user": "bob"})).await;
    send(&mut alice, "message", "after").await;
    assert_eq!(bob.push_on("room:message", "unsubscribe").await["code"], 2000);
    api(&world, "rooms.remove", json!({"room": "receipt", "user": "bob"})).await;
    call(&mut alice, "room.read", json!({"room": "receipt", "id": 1})).await;
    assert_eq!(bob.push_on("room:receipt", "unsubscribe").await["code"], 2000);
    let leaks = bob.skipped().into_iter().map(|push| push["pub"]["data"].clone());
    let leaks: Vec<_> =
        leaks.filter(|event| event["data"] == "after" || event["cursors"]["alice"] == 1).collect();
    assert!(leaks.is_empty(), "{leaks:?}");

    send(&mut remote_alice, "quiet", "last word").await;
    assert_eq!(entry(&mut carol, "quiet").await["data"], "last word");
    call(&mut remote_alice, "room.read", json!({"room": "quiet", "id": 1})).await;
    proxy.heal();
    hear_cursor(&mut carol, "quiet", "alice", 1).await;
    hear_badge(&mut carol, "quiet", 1).await;

    // Now the second node hears nothing.
    proxy.subscriber("node-2").refuse();
    send(&mut remote_alice, "quiet", "into the gap").await;
    call(&mut remote_alice, "room.read", json!({"room": "quiet", "id": 2})).await;
    assert_eq!(entry(&mut carol, "quiet").await["data"], "into the gap");
    proxy.heal();
    hear_cursor(&mut carol, "quiet", "alice", 2).await;
    hear_badge(&mut carol, "quiet", 2).await;
}

async fn viewing_never_outlives_its_node(database: Database) {
    let world = World::start(database, |cluster| cluster.config("[clients]\ndrain_period = '100ms'")).await;
    let room = json!({"room": "r"});
    world.create("r", &["alice", "bob"]).await;
    let mut alice = world.join(0, "alice", "r").await;
    let enter = async |alice: &mut Client| {
        let mut bob = world.join(1, "bob", "r").await;
        call(&mut bob, "room.enter", room.clone()).await;
        hear_cursor(alice, "r", "bob", -1).await;
        bob
    };

    send(&mut alice, "r", 1).await;
    let _crashed = enter(&mut alice).await;
    world.nodes[1].kill();
    send(&mut alice, "r", 2).await;
    hear_cursor(&mut alice, "r", "bob", 1).await;
    let page = call(&mut alice, "room.messages", room.clone()).await;
    assert_eq!(each(&page["messages"], "unread"), json!([0, 1]));

    world.nodes[1].restart().await.unwrap();
    let mut drained = enter(&mut alice).await;
    send(&mut alice, "r", 3).await;
    let (exit, _) = tokio::join!(world.nodes[1].terminate(), async move { drained.closed().await });
    assert!(exit.unwrap().success());
    assert_eq!(world.cursors("r").await["bob"], 3, "a drain saves the cursor");

    world.nodes[1].restart().await.unwrap();
    let state = world.state.as_ref().unwrap();
    state.kill();
    let mut bob = world.join(1, "bob", "r").await;
    call(&mut bob, "room.enter", room.clone()).await;
    send(&mut alice, "r", 4).await;
    assert_eq!(entry(&mut bob, "r").await["id"], 4);
    assert_eq!(call(&mut bob, "room.list", json!({})).await["rooms"][0]["unread"], 0);
    call(&mut bob, "room.leave", room.clone()).await;
    hear_cursor(&mut alice, "r", "bob", 4).await;
    call(&mut bob, "room.enter", room.clone()).await;
    state.restart().await.unwrap();
    eventually_eq("the viewer to show", json!(-1), async || world.cursors("r").await["bob"].take()).await;
}

#[tokio::test]
async fn a_dead_database_confirms_nothing_and_rooms_resume_with_it() {
    let world = World::start(Database::Postgres, |cluster| cluster).await;
    let postgres = world.postgres.as_ref().unwrap();
    world.create("r", &["alice", "bob"]).await;
    let (mut alice, mut bob) = (Client::user(&world, 0, "alice").await, world.join(1, "bob", "r").await);
    send(&mut alice, "r", "before").await;
    // Its workers outlive a killed postmaster for a moment; an immediate shutdown takes them first.
    postgres.signal(nix::sys::signal::Signal::SIGQUIT);
    postgres.exited().await.unwrap();
    let request = json!({"room": "r", "data": "during", "key": "k"});
    assert_eq!(alice.rpc("room.send", request.clone()).await.unwrap_err()["temporary"], true);
    postgres.restart().await.unwrap();
    eventually("the retry", async || alice.rpc("room.send", request.clone()).await == Ok(json!({"id": 2})))
        .await;
    for expected in ["before", "during"] {
        assert_eq!(entry(&mut bob, "r").await["data"], expected);
    }
}
