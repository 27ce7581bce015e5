//! Who sees whom, with the same checks on SQLite and PostgreSQL.

use ringway::features::users::{Edit, Users};
use ringway::local::Postgres;
use ringway::store::Database;
use ringway::{Router, RouterOptions};

use super::*;
use crate::support::eventually;

const PRESENCE: &str = "ttl = '10m'\ntimeout = '10s'";

/// Changes go through the first node, and alice looks through the second.
async fn only_friends_and_room_mates_see(cluster: &Cluster, backend: &Backend, database: &str) {
    befriend(cluster, "alice", &["friend"]).await;
    api(cluster, "rooms.create", json!({"room": "r", "members": ["alice", "mate", "away"]})).await;
    let mut friend = Client::user(cluster, 0, "friend").await;
    for user in ["friend", "mate", "stranger"] {
        poll(cluster, 0, user, &[]).await;
    }
    let everyone = ["friend", "mate", "stranger", "nobody"];
    let mut alice = Client::user(cluster, 1, "alice").await;
    let answers = [
        watch(&mut alice, &everyone).await,
        poll(cluster, 1, "alice", &everyone).await,
        alice.rpc("presence.get", json!({"users": everyone})).await.unwrap(),
    ];
    for users in answers.iter().map(|answer| &answer["users"]) {
        assert!(users["friend"]["online"] == true && users["mate"]["online"] == true, "{users}");
        assert_eq!([&users["stranger"], &users["nobody"]], [&unknown(); 2]);
    }
    eventually("polls to need no query", async || {
        let misses = async || cluster.nodes[1].metric("ringway_presence_cache_misses_total").await.unwrap();
        let before = misses().await;
        poll(cluster, 1, "alice", &everyone).await;
        misses().await == before
    })
    .await;

    friend.rpc("presence.hide", json!({"hidden": true})).await.unwrap();
    assert_eq!(poll(cluster, 0, "alice", &["friend"]).await["users"]["friend"], unknown());
    assert_eq!(hears(&mut alice, "friend", false).await, unknown());
    assert_eq!(poll(cluster, 1, "alice", &["friend"]).await["users"]["friend"], unknown());
    polls_as(cluster, 1, "friend", "friend", true).await;
    polls_as(cluster, 1, "friend", "alice", true).await;
    let truth = api(cluster, "presence.get", json!({"users": ["friend"]})).await["users"]["friend"].take();
    assert!(truth["online"] == true && truth["hidden"] == true, "{truth}");

    // Hiding does not earn a member push notifications.
    api(cluster, "rooms.add", json!({"room": "r", "user": "friend"})).await;
    api(cluster, "rooms.send", json!({"room": "r", "data": 1})).await;
    eventually_eq("the push notification", Some(json!(["away"])), async || {
        backend.events().iter().find_map(|event| event.get("offline").cloned())
    })
    .await;
    api(cluster, "rooms.remove", json!({"room": "r", "user": "friend"})).await;
    friend.rpc("presence.hide", json!({"hidden": false})).await.unwrap();
    hears(&mut alice, "friend", true).await;

    for (method, request, user, online) in [
        ("rooms.remove", json!({"room": "r", "user": "mate"}), "mate", false),
        ("rooms.add", json!({"room": "r", "user": "mate"}), "mate", true),
        ("rooms.remove", json!({"room": "r", "user": "alice"}), "mate", false),
        ("friends.add", json!({"user": "stranger", "friend": "alice"}), "stranger", true),
    ] {
        api(cluster, method, request).await;
        hears(&mut alice, user, online).await;
        assert_eq!(poll(cluster, 1, "alice", &[user]).await["users"][user]["online"], online);
    }

    // A router that never joins loses every notice.
    let mut options = RouterOptions::default();
    options.cluster = cluster.options();
    options.cluster.prefix = "elsewhere".into();
    let mute = Users::new(&Database::open(database, None).unwrap(), &Router::start(options).unwrap());
    mute.edit("alice", &Edit::Remove("stranger".into())).await.unwrap();
    assert_eq!(hears(&mut alice, "stranger", false).await, unknown());
    polls_as(cluster, 1, "alice", "stranger", false).await;

    let export = async || api(cluster, "users.export", json!({"user": "friend"})).await["presence"].take();
    // Of choices that are sent together, the last holds.
    let choice =
        |id, hidden| json!({"id": id, "rpc": {"method": "presence.hide", "data": {"hidden": hidden}}});
    friend.send_all(&Vec::from_iter((100..=120).map(|id| choice(id, id == 120)))).await;
    for id in 100..=120 {
        assert!(friend.reply(id).await["error"].is_null());
    }
    let before = export().await;
    assert!(before["online"] == true && before["hidden"] == true && before["last_seen"].is_i64(), "{before}");
    api(cluster, "users.erase", json!({"user": "friend"})).await;
    assert_eq!(export().await, json!({"online": false, "last_seen": null, "hidden": false}));
}

#[tokio::test]
async fn on_sqlite() {
    let (backend, dir) = (Backend::start().await, tempfile::tempdir().unwrap());
    let url = format!("sqlite:{}/status.db", dir.path().display());
    let cluster = nodes(2, PRESENCE, &backend).each_node(|node| node.database = Some(url.clone()));
    only_friends_and_room_mates_see(&cluster.start().await.unwrap(), &backend, &url).await;
}

#[tokio::test]
async fn on_postgres() {
    let (backend, postgres) = (Backend::start().await, Postgres::start().await.unwrap());
    let cluster = nodes(2, PRESENCE, &backend).each_node(|node| node.database = Some(postgres.url()));
    let cluster = cluster.start().await.unwrap();
    only_friends_and_room_mates_see(&cluster, &backend, &postgres.url()).await;

    // A node that cannot learn of changes stops trusting what it remembers.
    befriend(&cluster, "alice", &["mate"]).await;
    polls_as(&cluster, 1, "alice", "mate", true).await;
    postgres.signal(nix::sys::signal::Signal::SIGINT);
    postgres.exited().await.unwrap();
    let degraded = json!({"users": {"mate": unknown()}, "degraded": true});
    eventually_eq("a degraded answer", degraded, async || poll(&cluster, 1, "alice", &["mate"]).await).await;
    postgres.restart().await.unwrap();
    polls_as(&cluster, 1, "alice", "mate", true).await;
}
