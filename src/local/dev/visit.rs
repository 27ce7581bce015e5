//! Plays the app's backend: gives each visit to the demo page its own users, friendships and room.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::local::{Cluster, Node};

const FRIENDS: [&str; 6] = ["Ada", "Bo", "Cleo", "Dev", "Emi", "Finn"];

pub async fn start(cluster: &Cluster) -> Result<Value> {
    let id = format!("demo-{:08x}", rand::random::<u32>());
    let user = |name: &str| format!("{id}-{name}");
    let person = |name| json!({"id": user(name), "name": name, "token": cluster.token(&user(name))});
    let members: Vec<_> = FRIENDS.into_iter().chain(["You"]).map(user).collect();
    for (method, request) in [
        ("friends.set", json!({"user": user("You"), "friends": FRIENDS.map(user)})),
        ("rooms.create", json!({"room": id, "members": members})),
    ] {
        let reply = cluster.nodes[0].api(&cluster.secrets().api_key, method, &request).await?;
        ensure!(reply["error"].is_null(), "{method} failed: {}", reply["error"]);
    }
    let nodes: Vec<_> = cluster.nodes.iter().map(Node::websocket_url).collect();
    Ok(json!({"id": id, "you": person("You"), "friends": FRIENDS.map(person), "nodes": nodes}))
}
