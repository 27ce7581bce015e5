//! Friendships and profiles, with the same checks on SQLite and PostgreSQL.

use futures_util::StreamExt;
use futures_util::future::join_all;
use ringway::features::users::{Notice, notice_channel};
use ringway::local::{Cluster, Postgres};
use ringway::{Event, Router};
use serde_json::{Value, json};

use crate::support::{self, Client, api, api_reply, eventually, soon};

async fn friends(cluster: &Cluster, user: &str) -> Value {
    api_reply(cluster, 1, "friends.list", json!({"user": user})).await["result"]["friends"].take()
}

async fn edits_are_mutual_announced_and_erasable(cluster: &mut Cluster) {
    let router = Router::connect(cluster.router_options("watcher").await.unwrap()).await.unwrap();
    let mut feed = router.subscribe(&notice_channel("bob")).await.unwrap();
    let mut notice = async || loop {
        if let Event::Message(message) = soon("a notice", feed.next()).await.unwrap() {
            break Notice::decode(&message.data).unwrap();
        }
    };
    let odd = "'); DROP TABLE users; -- é";
    for friend in [json!("bob"), json!("bob"), json!(odd), json!(7)] {
        api(cluster, "friends.add", json!({"user": "alice", "friend": friend})).await;
    }
    assert_eq!(friends(cluster, "alice").await, json!([odd, "7", "bob"]));
    assert_eq!(friends(cluster, odd).await, json!(["alice"]));
    let added = notice().await;
    assert!(added.user == "bob" && added.removed.is_empty(), "{added:?}");

    api(cluster, "friends.set", json!({"user": "alice", "friends": ["7", "carol", "carol"]})).await;
    assert_eq!(friends(cluster, "alice").await, json!(["7", "carol"]));
    assert_eq!(friends(cluster, "bob").await, json!([]));
    let removed = notice().await;
    assert!(removed.version == added.version + 1 && removed.removed == ["alice"], "{removed:?}");
    api(cluster, "friends.remove", json!({"user": "carol", "friend": "alice"})).await;
    assert_eq!(friends(cluster, "alice").await, json!(["7"]));

    let many: Vec<_> = (0..5000).map(|index| format!("f{index:04}")).collect();
    api(cluster, "friends.set", json!({"user": "bob", "friends": many})).await;
    api(cluster, "users.set", json!({"user": "bob", "profile": {"name": "B\u{0}b"}})).await;
    let export = api(cluster, "users.export", json!({"user": "bob"})).await;
    assert_eq!((&export["profile"], &export["friends"]), (&json!({"name": "B\u{0}b"}), &json!(many)));
    api(cluster, "users.erase", json!({"user": "bob"})).await;
    let export = api(cluster, "users.export", json!({"user": "bob"})).await;
    assert_eq!((&export["profile"], &export["friends"]), (&Value::Null, &json!([])));
    assert_eq!(friends(cluster, "f4999").await, json!([]));
    let [set, profile] = [notice().await, notice().await];
    // An erasure ends the friendships first, and then withdraws the user's consent to be seen nearby.
    let [unfriended, withdrawn, erased] = [notice().await, notice().await, notice().await];
    assert_eq!(unfriended.removed, many);
    let steps = [set, profile, unfriended, withdrawn].map(|notice| notice.version - removed.version);
    assert_eq!(steps, [1, 2, 3, 4]);
    assert!(erased.is_erasure());
}

async fn racing_edits_leave_every_friendship_mutual(cluster: &Cluster) {
    let name = |index: usize| format!("r{}", index % 6);
    let edits = (0..60).map(async |index| {
        let (user, one, other) = (name(index), name(index + 1 + index % 4), name(index + 5));
        let (method, request) = match index % 5 {
            0 => ("users.erase", json!({"user": user})),
            1 => ("friends.remove", json!({"user": user, "friend": one})),
            2 => ("friends.add", json!({"user": user, "friend": one})),
            _ => ("friends.set", json!({"user": user, "friends": [one, other]})),
        };
        let reply = api_reply(cluster, index % 2, method, request).await;
        assert!(reply["error"].is_null(), "{method}: {reply}");
    });
    join_all(edits).await;
    for user in (0..6).map(name) {
        for friend in friends(cluster, &user).await.as_array().unwrap() {
            let theirs = friends(cluster, friend.as_str().unwrap()).await;
            assert!(theirs.as_array().unwrap().contains(&json!(user)));
        }
    }
}

#[tokio::test]
async fn on_sqlite() {
    let mut cluster = support::cluster(2).start().await.unwrap();
    edits_are_mutual_announced_and_erasable(&mut cluster).await;
    racing_edits_leave_every_friendship_mutual(&cluster).await;
    for (method, request, cause) in [
        ("friends.add", json!({"user": "a", "friend": "a"}), "their own friend"),
        ("friends.add", json!({"user": "a"}), "missing field `friend`"),
        ("friends.set", json!({"user": "a"}), "missing field `friends`"),
        ("friends.set", json!({"user": "a", "friends": ["b", ""]}), "is empty"),
        ("friends.set", json!({"user": "a", "friends": Vec::from_iter(0..50_001)}), "limit of 50000"),
        ("friends.list", json!({"user": "a\u{0}"}), "NUL"),
        ("users.erase", json!({"user": "a".repeat(256)}), "limit of 255"),
        ("users.set", json!({"user": "a", "profile": "x".repeat(9000)}), "limit of 8192"),
    ] {
        let error = api_reply(&cluster, 0, method, request).await["error"].take();
        assert!(error["code"] == 107 && error["message"].as_str().unwrap().contains(cause), "{error}");
    }

    let elsewhere = format!("sqlite:{}/other.db", cluster.dir().display());
    let stray = cluster.spawn_node(|node| node.database = Some(elsewhere)).await.unwrap();
    assert!(!stray.exited().await.unwrap().success());
    assert!(stray.log().contains("split the cluster's data"), "{}", stray.log());
}

#[tokio::test]
async fn on_postgres() {
    let postgres = Postgres::start().await.unwrap();
    let cluster = support::cluster(2).config("[channels]\nsubscribe = 'authenticated'");
    let mut cluster = cluster.each_node(|node| node.database = Some(postgres.url())).start().await.unwrap();
    edits_are_mutual_announced_and_erasable(&mut cluster).await;
    racing_edits_leave_every_friendship_mutual(&cluster).await;

    // With the database down, a node still starts and routes.
    postgres.signal(nix::sys::signal::Signal::SIGINT);
    postgres.exited().await.unwrap();
    let list = json!({"user": "alice"});
    let (failed, restarted) =
        tokio::join!(api_reply(&cluster, 0, "friends.list", list), cluster.nodes[1].restart());
    restarted.unwrap();
    assert_eq!(failed["error"]["code"], 100);
    let mut alice = Client::user(&cluster, 1, "alice").await;
    alice.subscribe("news").await;
    api(&cluster, "publish", json!({"channel": "news", "data": 1})).await;
    assert_eq!(alice.data("news").await, 1);
    postgres.restart().await.unwrap();
    eventually("the database", async || friends(&cluster, "alice").await == json!(["7"])).await;
}
