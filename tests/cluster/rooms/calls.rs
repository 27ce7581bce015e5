//! What clients and backends see when nothing fails.

use serde_json::{Value, json};

use super::{Database, World, call, each, entry, hear_badge, hear_cursor, refusal, send};
use crate::support::{Client, Encoding, api, api_error, eventually_eq};

on_both_databases!(rooms_keep_their_promises);

async fn rooms_keep_their_promises(database: Database) {
    let world = World::start(database, |cluster| cluster).await;
    the_worked_example(&world).await;
    a_retry_makes_no_second_message(&world).await;
    members_see_only_their_own_stay(&world).await;
    badges_reach_every_device(&world).await;
    offline_members_go_to_the_webhook(&world).await;
    messages_and_rooms_come_in_pages(&world).await;
    bad_input_is_refused(&world).await;
    a_large_room_coalesces_its_receipts(&world).await;
    users_are_exported_and_erased(&world).await;
}

async fn cursor_writes(world: &World) -> f64 {
    let on = async |node: usize| world.nodes[node].metric("ringway_room_cursor_writes_total").await.unwrap();
    on(0).await + on(1).await
}

async fn the_worked_example(world: &World) {
    let room = json!({"room": "six"});
    world.create("six", &["a", "b", "c", "d", "e", "f"]).await;
    let (mut a, mut b) = (world.join(0, "a", "six").await, world.join(1, "b", "six").await);
    call(&mut a, "room.enter", room.clone()).await;
    call(&mut b, "room.enter", room.clone()).await;
    hear_cursor(&mut a, "six", "b", -1).await;
    for id in 1..=9 {
        assert_eq!(send(&mut a, "six", id).await, id);
        let message = entry(&mut b, "six").await;
        assert_eq!(
            (&message["id"], &message["user"], &message["data"]),
            (&json!(id), &json!("a"), &json!(id))
        );
    }
    assert_eq!(cursor_writes(world).await, 0.0, "viewing writes nothing per message");
    for (user, id) in [("c", 6), ("d", 4), ("e", 3), ("f", 1)] {
        let mut reader = Client::connect(&world.nodes[1], Encoding::Protobuf, &world.token(user)).await;
        call(&mut reader, "room.read", json!({"room": "six", "id": id})).await;
        call(&mut reader, "room.read", json!({"room": "six", "id": id - 1})).await;
        call(&mut reader, "room.leave", room.clone()).await;
        hear_cursor(&mut a, "six", user, id).await;
    }
    assert_eq!(cursor_writes(world).await, 4.0);
    let cursors = call(&mut a, "room.cursors", room.clone()).await;
    assert_eq!(cursors["cursors"], json!({"a": -1, "b": -1, "c": 6, "d": 4, "e": 3, "f": 1}));
    let page = call(&mut b, "room.messages", room.clone()).await;
    assert_eq!(each(&page["messages"], "unread"), json!([0, 1, 1, 2, 3, 3, 4, 4, 4]));

    // A second device keeps the member viewing, and the last to go saves the cursor.
    let mut second = Client::user(world, 0, "b").await;
    call(&mut second, "room.enter", room.clone()).await;
    call(&mut b, "room.leave", room.clone()).await;
    assert_eq!(world.cursors("six").await["b"], -1);
    send(&mut a, "six", 10).await;
    drop(second);
    hear_cursor(&mut a, "six", "b", 10).await;

    // Commands that arrive together keep their order.
    for method in ["room.enter", "room.leave"] {
        b.send("rpc", json!({"method": method, "data": room})).await;
    }
    assert_eq!(send(&mut b, "six", 11).await, 11);
    eventually_eq("the visit's end", json!(10), async || world.cursors("six").await["b"].take()).await;
}

async fn a_retry_makes_no_second_message(world: &World) {
    world.create("keys", &["a", "b"]).await;
    let [mut here, mut there] = [Client::user(world, 0, "a").await, Client::user(world, 1, "a").await];
    let mut b = world.join(0, "b", "keys").await;
    let request = |key: u64| json!({"room": "keys", "data": key, "key": key.to_string()});
    for key in 1..=5 {
        let both = tokio::join!(here.rpc("room.send", request(key)), there.rpc("room.send", request(key)));
        assert_eq!(both, (Ok(json!({"id": key})), Ok(json!({"id": key}))));
    }
    assert_eq!(refusal(&mut b, "room.delete", json!({"room": "keys", "id": 1})).await, 103);
    call(&mut here, "room.delete", json!({"room": "keys", "id": 1})).await;
    assert_eq!(call(&mut here, "room.send", request(1)).await["id"], 1, "a deleted message stays deleted");
    assert_eq!(call(&mut b, "room.send", request(1)).await["id"], 6, "keys are each sender's own");
    for expected in [1, 2, 3, 4, 5, 1, 6] {
        assert_eq!(entry(&mut b, "keys").await["id"], expected);
    }
}

async fn members_see_only_their_own_stay(world: &World) {
    let (room, member) = (json!({"room": "stay"}), json!({"room": "stay", "user": "b"}));
    world.create("stay", &["a", "b"]).await;
    let (mut a, mut b) = (Client::user(world, 0, "a").await, Client::user(world, 1, "b").await);
    let epoch = b.subscribe("room:stay").await["epoch"].take();
    let from_the_start = json!({"channel": "room:stay", "recover": true, "epoch": epoch});
    call(&mut b, "room.enter", room.clone()).await;
    send(&mut a, "stay", "one").await;
    api(world, "rooms.remove", member.clone()).await;
    send(&mut a, "stay", "two").await;
    assert_eq!(
        b.push_on("room:stay", "unsubscribe").await,
        json!({"code": 2000, "reason": "removed from room"})
    );
    assert!(!json!(b.skipped()).to_string().contains("two"));
    assert_eq!(b.refused("subscribe", from_the_start.clone()).await, 103);
    for method in ["send", "read", "delete", "enter", "messages", "cursors"] {
        for room in ["stay", "never made"] {
            let request = json!({"room": room, "data": 1, "id": 1});
            assert_eq!(refusal(&mut b, &format!("room.{method}"), request).await, 103, "{method}");
        }
    }

    api(world, "rooms.add", member).await;
    api(world, "rooms.add", json!({"room": "stay", "user": "c", "history": true})).await;
    send(&mut a, "stay", "three").await;
    api(world, "rooms.delete", json!({"room": "stay", "id": 1})).await;
    assert_eq!(world.cursors("stay").await, json!({"a": 0, "b": 2, "c": 2}), "b is no longer viewing");
    let again = b.call("subscribe", from_the_start.clone()).await.unwrap();
    assert!(again["recovered"] != true && again["publications"].is_null(), "{again}");
    assert_eq!(
        each(&call(&mut b, "room.messages", room.clone()).await["messages"], "data"),
        json!(["three"])
    );
    let page = call(&mut Client::user(world, 0, "c").await, "room.messages", room.clone()).await;
    assert_eq!(each(&page["messages"], "data"), json!(["two", "three"]));

    let replay = each(&a.call("subscribe", from_the_start).await.unwrap()["publications"], "data");
    let kinds = json!(["deleted", "removed", "message", "added", "added", "message", "deleted"]);
    assert_eq!(each(&replay, "type"), kinds);
    call(&mut a, "room.read", json!({"room": "stay", "id": 3})).await;

    api(world, "rooms.destroy", room.clone()).await;
    for client in [&mut a, &mut b] {
        assert_eq!(client.push_on("room:stay", "unsubscribe").await["code"], 2000);
    }
    assert_eq!(api_error(world, "rooms.messages", room.clone()).await, 102);
    world.create("stay", &["b"]).await;
    b.skipped();
    b.subscribe("room:stay").await;
    assert_eq!(api(world, "rooms.messages", room).await["messages"], json!([]));
    assert_eq!(send(&mut b, "stay", "anew").await, 4);
    assert_eq!(entry(&mut b, "stay").await["data"], "anew");
}

async fn badges_reach_every_device(world: &World) {
    world.create("badge", &["a", "reader"]).await;
    let mut a = Client::user(world, 0, "a").await;
    send(&mut a, "badge", 1).await;
    let mut devices = [Client::user(world, 0, "reader").await, Client::user(world, 1, "reader").await];
    for device in &mut devices {
        assert_eq!(
            device.subscribe("inbox").await["data"],
            json!({"rooms": [{"room": "badge", "unread": 1}]})
        );
    }
    let hear = async |devices: &mut [Client; 2], room, unread| {
        for device in devices {
            hear_badge(device, room, unread).await;
        }
    };
    send(&mut devices[0], "badge", 2).await;
    send(&mut a, "badge", 3).await;
    hear(&mut devices, "badge", 2).await;
    call(&mut devices[0], "room.read", json!({"room": "badge", "id": 2})).await;
    hear(&mut devices, "badge", 1).await;
    call(&mut a, "room.delete", json!({"room": "badge", "id": 3})).await;
    hear(&mut devices, "badge", 0).await;

    world.create("later", &["a", "reader"]).await;
    send(&mut a, "later", 1).await;
    hear(&mut devices, "later", 1).await;
    call(&mut devices[1], "room.enter", json!({"room": "later"})).await;
    hear(&mut devices, "later", 0).await;
    api(world, "rooms.remove", json!({"room": "later", "user": "reader"})).await;
    send(&mut a, "later", 2).await;
    for device in &mut devices {
        assert_eq!(device.data("inbox").await, json!({"type": "removed", "room": "later", "unread": 0}));
    }
}

async fn offline_members_go_to_the_webhook(world: &World) {
    world.create("push", &["sender", "viewer", "asleep", "away", "awake"]).await;
    let _awake = Client::user(world, 1, "awake").await;
    eventually_eq("a member to be online", json!(true), async || {
        api(world, "presence.get", json!({"users": ["awake"]})).await["users"]["awake"]["online"].take()
    })
    .await;
    let mut viewer = Client::user(world, 1, "viewer").await;
    call(&mut viewer, "room.enter", json!({"room": "push"})).await;
    let request = json!({"room": "push", "user": "sender", "data": {"text": "hi"}, "key": "k"});
    api(world, "rooms.send", request.clone()).await;
    api(world, "rooms.send", request).await;
    api(world, "rooms.send", json!({"room": "push", "data": "notice"})).await;
    let expected = json!([
        [1, "sender", {"text": "hi"}, ["asleep", "away"]],
        [2, "", "notice", ["asleep", "away", "sender"]],
    ]);
    eventually_eq("the notifications", expected, async || {
        let events = world.backend.events().into_iter().filter(|event| event["room"] == "push");
        events.map(|event| json!([event["id"], event["user"], event["data"], event["offline"]])).collect()
    })
    .await;
}

async fn messages_and_rooms_come_in_pages(world: &World) {
    for room in ["p1", "p2", "p3"] {
        world.create(room, &["pager"]).await;
    }
    let big = "x".repeat(60_000);
    let commands = vec![json!({"rooms.send": {"room": "p2", "data": big}}); 20];
    api_batch(world, commands).await;
    let mut pager = Client::user(world, 1, "pager").await;
    for (mut request, ids, more) in [
        (json!({"limit": 2}), 19..=20, true),
        (json!({"before": 3}), 1..=2, false),
        (json!({"after": 0, "limit": 3}), 1..=3, true),
        (json!({"after": 17, "before": 20}), 18..=19, false),
        (json!({"after": 0, "limit": 1000}), 1..=14, true),
    ] {
        request["room"] = "p2".into();
        let page = call(&mut pager, "room.messages", request).await;
        assert_eq!((each(&page["messages"], "id"), &page["more"]), (ids.collect(), &json!(more)));
    }
    let first = call(&mut pager, "room.list", json!({"limit": 2})).await;
    assert_eq!(each(&first["rooms"], "room"), json!(["p2", "p1"]));
    assert_eq!(first["rooms"][0]["last_message"]["id"], 20);
    let rest = api(world, "rooms.list", json!({"user": "pager", "after": first["next"], "limit": 2})).await;
    assert_eq!(rest, json!({"rooms": [{"room": "p3", "members": 1, "unread": 0, "last_message": null}]}));
}

async fn api_batch(world: &World, commands: Vec<Value>) {
    let request = json!({"commands": commands, "parallel": true});
    let reply = crate::support::api_reply(world, 0, "batch", request).await;
    assert!(each(&reply["replies"], "error").as_array().unwrap().iter().all(Value::is_null), "{reply}");
}

async fn bad_input_is_refused(world: &World) {
    let (room, user) = (r#"'; DROP TABLE rooms; -- "\ BATCH $1"#, "o'\"é\\:\n😀");
    world.create(room, &[user]).await;
    world.create(room, &[user]).await;
    let mut client = world.join(1, user, room).await;
    call(&mut client, "room.enter", json!({"room": room})).await;
    let data = json!({"text": "\0\n'\"\\u0000😀", "n": 1.5});
    send(&mut client, room, data.clone()).await;
    assert_eq!(entry(&mut client, room).await["data"], data);
    assert_eq!(api(world, "rooms.messages", json!({"room": room})).await["messages"][0]["data"], data);
    assert_eq!(world.cursors(room).await, json!({user: -1}));

    let crowd: Vec<_> = (0..10_001).collect();
    for (method, request, code) in [
        ("rooms.create", json!({"room": room, "members": ["other"]}), 107),
        ("rooms.create", json!({"room": "", "members": []}), 107),
        ("rooms.create", json!({"room": "é", "members": []}), 107),
        ("rooms.create", json!({"room": "x".repeat(201), "members": []}), 107),
        ("rooms.create", json!({"room": "crowd", "members": crowd}), 106),
        ("rooms.add", json!({"room": "crowd", "user": "a"}), 102),
        ("rooms.send", json!({"room": "crowd", "data": 1}), 102),
        ("rooms.send", json!({"room": room, "user": "stranger", "data": 1}), 103),
        ("rooms.send", json!({"room": room}), 107),
        ("rooms.send", json!({"room": room, "data": "x".repeat(200_000)}), 106),
        ("rooms.send", json!({"room": room, "data": 1, "key": "k".repeat(256)}), 107),
        ("rooms.messages", json!({"room": room, "limit": 1001}), 107),
        ("rooms.delete", json!({"room": room, "id": u64::MAX}), 107),
        ("publish", json!({"channel": format!("room:{room}"), "data": 1}), 103),
    ] {
        assert_eq!(api_error(world, method, request).await, code, "{method}");
    }
    assert_eq!(refusal(&mut client, "room.read", json!({"room": room, "id": -1})).await, 107);
    assert_eq!(refusal(&mut client, "room.nothing", json!({})).await, 104);
    call(&mut client, "room.send", json!({"room": room, "user": "somebody else", "data": 2})).await;
    assert_eq!(entry(&mut client, room).await["user"], user);
}

async fn a_large_room_coalesces_its_receipts(world: &World) {
    const READERS: usize = 30;
    api(world, "rooms.create", json!({"room": "hall", "members": Vec::from_iter(0..1000)})).await;
    api(world, "rooms.send", json!({"room": "hall", "data": 1})).await;
    let mut watcher = world.join(0, "999", "hall").await;
    let mut readers = Vec::new();
    for user in 0..READERS {
        readers.push(Client::user(world, user % 2, &user.to_string()).await);
    }
    for reader in &mut readers {
        reader.send("rpc", json!({"method": "room.read", "data": {"room": "hall", "id": 1}})).await;
    }
    let (mut cursors, mut events) = (serde_json::Map::new(), 0);
    while cursors.values().filter(|cursor| **cursor == 1).count() < READERS {
        cursors.append(watcher.data("room:hall").await["cursors"].as_object_mut().unwrap());
        events += 1;
    }
    assert!(events <= READERS / 5, "{events} events");
}

async fn users_are_exported_and_erased(world: &World) {
    let user = json!({"user": "leaver"});
    world.create("now", &["a"]).await;
    api(world, "rooms.add", json!({"room": "now", "user": "leaver"})).await;
    world.create("once", &["a", "leaver"]).await;
    let (mut a, mut leaver) = (world.join(0, "a", "now").await, world.join(1, "leaver", "now").await);
    send(&mut leaver, "now", "secret").await;
    send(&mut leaver, "once", "older secret").await;
    send(&mut a, "now", "kept").await;
    call(&mut leaver, "room.read", json!({"room": "now", "id": 2})).await;
    api(world, "rooms.remove", json!({"room": "once", "user": "leaver"})).await;
    let export = api(world, "users.export", user.clone()).await["rooms"].take();
    assert_eq!(export["memberships"], json!([{"room": "now", "cursor": 2}]));
    assert_eq!(each(&export["messages"], "data"), json!(["secret", "older secret"]));
    let added = json!({"room": "now", "event": {"type": "added", "user": "leaver", "cursor": 0}});
    let removed = json!({"room": "once", "event": {"type": "removed", "user": "leaver"}});
    assert_eq!(export["changes"], json!([added, removed]));

    call(&mut leaver, "room.enter", json!({"room": "now"})).await;
    let state = world.state.as_ref().unwrap();
    let viewed = async || state.query::<Vec<String>>(&["KEYS", "*viewing*:users:now"]).await.unwrap().len();
    eventually_eq("the viewer's session", 1, viewed).await;
    api(world, "users.erase", user.clone()).await;
    eventually_eq("the session to end", 0, viewed).await;
    assert_eq!(leaver.push_on("room:now", "unsubscribe").await["code"], 2000);
    while entry(&mut a, "now").await["type"] != "reload" {}
    let nothing = json!({"memberships": [], "changes": [], "messages": []});
    assert_eq!(api(world, "users.export", user).await["rooms"], nothing);
    let mut device = Client::user(world, 1, "a").await;
    for room in ["now", "once"] {
        let replay =
            device.call("subscribe", json!({"channel": format!("room:{room}"), "recover": true})).await;
        let replay = replay.unwrap();
        assert_eq!(replay["recovered"], true);
        assert!(!["leaver", "secret"].iter().any(|word| replay.to_string().contains(word)), "{replay}");
    }
    let page = call(&mut a, "room.messages", json!({"room": "now"})).await;
    assert_eq!(each(&page["messages"], "data"), json!(["kept"]));
}
