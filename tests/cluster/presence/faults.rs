//! Status while its Redis or a shard fails, and on a Redis Cluster.

use ringway::local::{Proxy, Redis, RedisCluster};

use super::*;
use crate::stores::cluster_url;

#[tokio::test]
async fn a_slow_or_dead_redis_degrades_status_and_nothing_else() {
    let (backend, redis) = (Backend::start().await, Redis::start().await.unwrap());
    let proxy = Proxy::start(redis.address()).await.unwrap();
    let presence = format!("redis = 'redis://{}'\ngrace = '1s'", proxy.address());
    let cluster = nodes(2, &presence, &backend).start().await.unwrap();
    befriend(&cluster, "alice", &["bob", "carol"]).await;
    let mut bob = Client::user(&cluster, 0, "bob").await;
    bob.subscribe("news").await;
    polls_as(&cluster, 1, "alice", "bob", true).await;
    let state = cluster.state.as_ref().unwrap();
    assert_eq!(state.query::<Vec<String>>(&["KEYS", "*{user:*"]).await.unwrap(), [""; 0]);

    // Slower than a query waits, but not so slow that the connection is given up.
    let degraded = json!({"users": {"bob": unknown()}, "degraded": true});
    proxy.delay(std::time::Duration::from_millis(700));
    assert_eq!(poll(&cluster, 1, "alice", &["bob"]).await, degraded);
    proxy.heal();
    redis.kill();
    assert_eq!(poll(&cluster, 1, "alice", &["bob"]).await, degraded);
    assert_eq!(api(&cluster, "presence.get", json!({"users": ["bob"]})).await, degraded);
    let mut alice = Client::user(&cluster, 1, "alice").await;
    assert_eq!(alice.rpc("presence.get", json!({"users": ["bob"]})).await.unwrap(), degraded);
    assert_eq!(watch(&mut alice, &["bob"]).await, degraded);
    api(&cluster, "publish", json!({"channel": "news", "data": 1})).await;
    assert_eq!(bob.data("news").await, 1);
    let node = &cluster.nodes[1];
    assert!(node.metric("ringway_presence_degraded_total{store=\"redis\"}").await.unwrap() >= 4.0);
    assert!(node.log().contains("online status is degraded"));

    // It comes back empty. Nodes refill it, and announce only what is new.
    let _carol = Client::user(&cluster, 0, "carol").await;
    redis.restart().await.unwrap();
    while alice.data("presence").await["users"]["bob"]["online"] != true {}
    polls_as(&cluster, 1, "alice", "carol", true).await;
    drop(bob);
    hears(&mut alice, "bob", false).await;
    webhooks_are(&backend, "bob", &["user.online", "user.offline"]).await;
    webhooks_are(&backend, "carol", &["user.online"]).await;
}

#[tokio::test]
async fn subscribers_catch_up_after_a_shard_outage_on_a_redis_cluster() {
    let (backend, redis) = (Backend::start().await, RedisCluster::start(false).await.unwrap());
    let cluster = nodes(2, "visible_to = 'everyone'\ntimeout = '10s'", &backend);
    let cluster = cluster.each_node(|node| node.state = Some(cluster_url(&redis))).start().await.unwrap();
    let names: Vec<_> = (0..40).map(|index| format!("u{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    polls_as(&cluster, 0, "u0", "u0", true).await;
    polls_as(&cluster, 1, "u0", "u0", true).await;
    futures_util::future::join_all(names.iter().step_by(2).map(|user| poll(&cluster, 0, user, &[]))).await;
    let mut alice = Client::user(&cluster, 1, "alice").await;
    let snapshot = watch(&mut alice, &names).await;
    for (index, user) in names.iter().enumerate() {
        assert_eq!(snapshot["users"][user]["online"], index % 2 == 0, "{user}");
    }

    cluster.shards[0].redis.kill();
    poll(&cluster, 0, "u1", &[]).await;
    cluster.shards[0].redis.restart().await.unwrap();
    hears(&mut alice, "u1", true).await;
}

#[tokio::test]
async fn a_node_without_a_state_redis_says_what_it_lacks_and_assigns_itself() {
    let cluster = support::cluster(1).shards(1).start().await.unwrap();
    let (node, token) = (&cluster.nodes[0], cluster.token("alice"));
    let response = post(node, &token).send().await.unwrap();
    assert_eq!(response.status(), 501);
    assert!(response.text().await.unwrap().contains("needs a state Redis"));
    assert_eq!(support::api_error(&cluster, "presence.get", json!({"users": ["bob"]})).await, 108);
    let endpoint = http().get(node.url("/connection/endpoint")).bearer_auth(token).send().await.unwrap();
    assert_eq!(endpoint.json::<Value>().await.unwrap(), json!({"url": node.websocket_url()}));
}
