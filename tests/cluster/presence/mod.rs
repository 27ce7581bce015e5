//! Online status across nodes.

mod faults;
mod lifetime;
mod visibility;

use ringway::local::{Cluster, ClusterBuilder, Node};
use serde_json::{Value, json};

use crate::stores::webhooks::Backend;
use crate::support::{self, Client, api, eventually_eq, http};

/// Nodes with a state Redis, and `presence` as their `[presence]` table.
fn nodes(count: usize, presence: &str, backend: &Backend) -> ClusterBuilder {
    let config = format!(
        "session_ttl = '4s'\n[channels]\nsubscribe = 'authenticated'\n[webhooks]\nurl = '{}'\n[presence]\n{presence}",
        backend.url
    );
    let secret = ("RINGWAY_WEBHOOK_SECRET".into(), Backend::SECRET.into());
    support::cluster(count).shards(1).state().config(&config).each_node(|node| node.env.push(secret))
}

fn post(node: &Node, token: &str) -> reqwest::RequestBuilder {
    http().post(node.url("/presence")).bearer_auth(token)
}

async fn poll(cluster: &Cluster, node: usize, viewer: &str, users: &[&str]) -> Value {
    let request = post(&cluster.nodes[node], &cluster.token(viewer)).json(&json!({"users": users}));
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 200);
    response.json().await.unwrap()
}

/// Waits until a poll through `node` shows `user` as online, or not, and is not degraded.
async fn polls_as(cluster: &Cluster, node: usize, viewer: &str, user: &str, online: bool) {
    eventually_eq(&format!("{user}'s status for {viewer}"), (json!(online), json!(false)), async || {
        let mut answer = poll(cluster, node, viewer, &[user]).await;
        (answer["users"][user]["online"].take(), answer["degraded"].take())
    })
    .await;
}

async fn watch(client: &mut Client, users: &[&str]) -> Value {
    let request = json!({"channel": "presence", "data": {"users": users}});
    client.call("subscribe", request).await.unwrap()["data"].take()
}

/// The next publication must be about `user` alone. Gives their entry.
async fn hears(client: &mut Client, user: &str, online: bool) -> Value {
    let mut users = client.data("presence").await["users"].take();
    assert!(users.as_object().unwrap().len() == 1 && users[user]["online"] == online, "{user}: {users}");
    users[user].take()
}

async fn befriend(cluster: &Cluster, user: &str, friends: &[&str]) {
    api(cluster, "friends.set", json!({"user": user, "friends": friends})).await;
}

fn unknown() -> Value {
    json!({"online": false, "last_seen": null})
}

/// Waits until a user's webhook events, by time, are exactly `wanted`.
async fn webhooks_are(backend: &Backend, user: &str, wanted: &[&str]) {
    eventually_eq(&format!("{user}'s webhook events"), json!(wanted), async || {
        let mut events = backend.events();
        events.retain(|event| event["user"] == user && event["type"] != "room.message");
        events.sort_by_key(|event| event["time"].as_i64());
        events.into_iter().map(|mut event| event["type"].take()).collect()
    })
    .await;
}
