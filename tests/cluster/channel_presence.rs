//! Who is in a channel, join and leave, and their webhooks, across nodes.

use ringway::local::Cluster;
use serde_json::{Value, json};

use crate::stores::webhooks::Backend;
use crate::support::{self, Client, Encoding, api, api_error, api_reply, eventually, eventually_eq};

const CONFIG: &str = r#"
[namespaces.chat]
subscribe = "authenticated"
presence = true
join_leave = true

[namespaces.log]
subscribe = "authenticated"
join_leave = true
history_size = 10
history_ttl = "1m"

[namespaces.quiet]
subscribe = "authenticated"
presence = true
"#;

async fn start(nodes: usize, backend: &Backend) -> Cluster {
    let own = format!("session_ttl = '3s'\n[webhooks]\nurl = '{}'", backend.url);
    let secret = ("RINGWAY_WEBHOOK_SECRET".into(), Backend::SECRET.into());
    let cluster = support::cluster(nodes).state().config(&own).config(CONFIG);
    cluster.each_node(|node| node.env.push(secret)).start().await.unwrap()
}

async fn stats(cluster: &Cluster, channel: &str) -> Value {
    api_reply(cluster, 0, "presence_stats", json!({"channel": channel})).await["result"].take()
}

async fn stats_become(cluster: &Cluster, channel: &str, clients: u32, users: u32) {
    let wanted = json!({"num_clients": clients, "num_users": users});
    eventually_eq("the counts", wanted, async || stats(cluster, channel).await).await;
}

/// A channel's webhook events as `type user`, sorted, since nodes post independently.
fn events(backend: &Backend, channel: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let events = backend.events().into_iter().filter(|event| event["channel"] == channel);
    let mut events: Vec<_> = events.map(|event| text(&event["type"]) + " " + &text(&event["user"])).collect();
    events.sort();
    events
}

#[tokio::test]
async fn clients_on_several_nodes_see_each_other_come_and_go() {
    let backend = Backend::start().await;
    // Nothing below may wait for the backend.
    backend.answer.send_replace(None);
    let cluster = start(2, &backend).await;
    let mut alice = Client::user(&cluster, 0, "alice").await;
    let token = cluster.secrets().sign(&json!({"sub": "bob", "info": {"name": "Bob"}}));
    let mut bob = Client::connect(&cluster.nodes[1], Encoding::Protobuf, &token).await;
    let bob_info = json!({"user": "bob", "client": bob.connected["client"], "conn_info": {"name": "Bob"}});
    for channel in ["chat:a", "log:a"] {
        alice.subscribe(channel).await;
        assert_eq!(alice.push_on(channel, "join").await["info"]["user"], "alice");
        bob.subscribe(channel).await;
        assert_eq!(alice.push_on(channel, "join").await["info"], bob_info);
    }
    let listed = bob.call("presence", json!({"channel": "chat:a"})).await.unwrap();
    assert_eq!(listed["presence"].as_object().unwrap().len(), 2);
    assert_eq!(listed["presence"][bob_info["client"].as_str().unwrap()], bob_info);
    assert_eq!(api(&cluster, "presence", json!({"channel": "chat:a"})).await, listed);
    assert_eq!(api_error(&cluster, "presence", json!({"channel": "log:a"})).await, 108);
    assert_eq!(api_error(&cluster, "presence_stats", json!({"channel": "room:a"})).await, 103);

    let mut moderator = Client::user(&cluster, 0, "mod").await;
    let unseen = json!({"presence": {"value": false}, "join_leave": {"value": false}});
    let token = cluster.secrets().sign(&json!({"sub": "mod", "channel": "chat:a", "override": unseen}));
    moderator.call("subscribe", json!({"channel": "chat:a", "token": token})).await.unwrap();
    assert_eq!(moderator.call("presence", json!({"channel": "chat:a"})).await.unwrap(), listed);

    alice.subscribe("quiet:a").await;
    let counted = alice.call("presence_stats", json!({"channel": "quiet:a"})).await.unwrap();
    assert_eq!(counted, json!({"num_clients": 1, "num_users": 1}));

    bob.call("unsubscribe", json!({"channel": "log:a"})).await.unwrap();
    assert_eq!(alice.push_on("log:a", "leave").await["info"], bob_info);
    drop(bob);
    assert_eq!(alice.push_on("chat:a", "leave").await["info"], bob_info);
    assert_eq!(alice.skipped(), [Value::Null; 0]);
    drop(alice);
    stats_become(&cluster, "chat:a", 0, 0).await;

    backend.answer.send_replace(Some(200));
    let expected =
        ["occupied ", "user_joined alice", "user_joined bob", "user_left alice", "user_left bob", "vacated "];
    let expected = Vec::from(expected.map(|event| format!("channel.{event}")));
    eventually_eq("the webhooks", expected, async || events(&backend, "chat:a")).await;
    assert_eq!(events(&backend, "log:a"), [""; 0]);
}

#[tokio::test]
async fn clients_of_a_killed_or_stopped_node_leave_once_and_an_emptied_redis_refills() {
    let backend = Backend::start().await;
    let cluster = start(3, &backend).await;
    let mut clients = Vec::new();
    for (node, user) in [(0, "alice"), (1, "bob"), (2, "bob"), (2, "carol")] {
        clients.push(Client::user(&cluster, node, user).await);
        clients.last_mut().unwrap().subscribe("chat:a").await;
        assert_eq!(clients[0].push_on("chat:a", "join").await["info"]["user"], user);
    }
    cluster.state.as_ref().unwrap().restart().await.unwrap();
    stats_become(&cluster, "chat:a", 4, 3).await;
    eventually("the joins' webhooks", async || events(&backend, "chat:a").len() == 4).await;

    let alice = &mut clients[0];
    let mut leaver =
        async || alice.push_on("chat:a", "leave").await["info"]["user"].as_str().unwrap().to_owned();
    cluster.nodes[2].kill();
    let mut left = [leaver().await, leaver().await];
    left.sort();
    assert_eq!(left, ["bob", "carol"]);
    stats_become(&cluster, "chat:a", 2, 2).await;

    assert!(cluster.nodes[1].terminate().await.unwrap().success());
    assert_eq!(stats(&cluster, "chat:a").await, json!({"num_clients": 1, "num_users": 1}));
    assert_eq!(leaver().await, "bob");
    api(&cluster, "publish", json!({"channel": "chat:a", "data": "end"})).await;
    assert_eq!(alice.push().await["pub"]["data"], "end");

    let expected = [
        "occupied ",
        "user_joined alice",
        "user_joined bob",
        "user_joined carol",
        "user_left bob",
        "user_left carol",
    ];
    let expected = Vec::from(expected.map(|event| format!("channel.{event}")));
    eventually_eq("the webhooks", expected, async || events(&backend, "chat:a")).await;
}
