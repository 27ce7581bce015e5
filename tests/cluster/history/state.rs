//! The state Redis fails, in each of its shapes.

use ringway::local::{Cluster, Redis, RedisCluster, Sentinel};
use serde_json::json;

use super::{CONFIG, assert_not_recovered, head, offsets, publish, recover};
use crate::stores::{cluster_url, sentinel_url};
use crate::support::{self, Client, api, api_reply, eventually};

const CHANNEL: &str = "feed:a";

async fn start(state: String) -> Cluster {
    support::cluster(2).config(CONFIG).each_node(|node| node.state = Some(state)).start().await.unwrap()
}

async fn state_is_back(cluster: &Cluster) {
    for node in 0..cluster.nodes.len() {
        let read = async || api_reply(cluster, node, "history", json!({"channel": CHANNEL})).await;
        eventually("history to be served again", async || read().await["error"].is_null()).await;
    }
}

/// `fall_behind` runs after five publications, and `fail` after ten; what survives has only the five.
async fn losing_the_tail_changes_the_epoch(
    cluster: &Cluster,
    fall_behind: impl AsyncFnOnce(),
    fail: impl AsyncFnOnce(),
) {
    let mut alice = Client::user(cluster, 1, "alice").await;
    let old = alice.subscribe(CHANNEL).await["epoch"].take();
    publish(cluster, CHANNEL, 1..=5).await;
    fall_behind().await;
    publish(cluster, CHANNEL, 6..=10).await;
    for number in 1..=10 {
        assert_eq!(alice.data(CHANNEL).await, number);
    }
    fail().await;
    state_is_back(cluster).await;
    assert_eq!(head(cluster, CHANNEL).await["offset"], 5, "the tail was not lost, so this shows nothing");

    let new = publish(cluster, CHANNEL, 106..=115).await;
    assert!(new["offset"] == 15 && new["epoch"] != old, "{new}");
    assert_eq!(alice.push().await["unsubscribe"]["code"], 2500);
    assert_not_recovered(&recover(cluster, CHANNEL, &old, 10).await, 15);
    assert_eq!(offsets(&recover(cluster, CHANNEL, &new["epoch"], 12).await), [13, 14, 15]);
    let kept = api(cluster, "history", json!({"channel": CHANNEL, "limit": 1})).await;
    assert_eq!(kept["publications"][0]["data"], 1);
}

/// Leaves `replica` with what it has now, until it is resumed.
async fn stop_replicating(primary: &Redis, replica: &Redis) {
    let progress = async |server: &Redis| {
        let info: String = server.query(&["INFO", "replication"]).await.unwrap();
        let offset = info.lines().find_map(|line| line.strip_prefix("master_repl_offset:"));
        offset.unwrap().parse::<u64>().unwrap()
    };
    let written = progress(primary).await;
    eventually("the replica to catch up", async || progress(replica).await >= written).await;
    replica.pause();
    primary.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await.unwrap();
}

#[tokio::test]
async fn one_server_restarts_from_an_old_snapshot() {
    let server = Redis::start().await.unwrap();
    let cluster = start(server.url()).await;
    let save = async || server.query(&["SAVE"]).await.unwrap();
    losing_the_tail_changes_the_epoch(&cluster, save, async || server.restart().await.unwrap()).await;
}

#[tokio::test]
async fn sentinel_promotes_a_lagging_replica() {
    let servers = Sentinel::start().await.unwrap();
    let cluster = start(sentinel_url(&servers)).await;
    let fail = async || {
        servers.primary.kill();
        servers.replica.resume();
    };
    let fall_behind = async || stop_replicating(&servers.primary, &servers.replica).await;
    losing_the_tail_changes_the_epoch(&cluster, fall_behind, fail).await;
}

#[tokio::test]
async fn redis_cluster_promotes_a_lagging_replica() {
    let servers = RedisCluster::start(true).await.unwrap();
    let cluster = start(cluster_url(&servers)).await;
    let channels: Vec<_> = (0..60).map(|index| format!("feed:{index}")).collect();
    let responses =
        api(&cluster, "broadcast", json!({"channels": channels, "data": 1})).await["responses"].take();
    assert!(
        responses.as_array().unwrap().iter().all(|response| response["result"]["offset"] == 1),
        "{responses}"
    );

    head(&cluster, CHANNEL).await;
    let mut holder = None;
    for (primary, replica) in servers.primaries.iter().zip(&servers.replicas) {
        let keys: Vec<String> = primary.query(&["KEYS", "*history*"]).await.unwrap();
        assert!(!keys.is_empty(), "channels are not spread");
        if keys.iter().any(|key| key.ends_with(CHANNEL)) {
            holder = Some((primary, replica));
        }
    }
    let (primary, replica) = holder.unwrap();
    let fail = async || {
        primary.kill();
        replica.resume();
    };
    losing_the_tail_changes_the_epoch(&cluster, async || stop_replicating(primary, replica).await, fail)
        .await;
}

#[tokio::test]
async fn while_it_is_down_or_emptied_plain_channels_carry_on_and_history_says_so() {
    let cluster = support::cluster(1).state().config(CONFIG).start().await.unwrap();
    let state = cluster.state.as_ref().unwrap();
    let mut alice = Client::user(&cluster, 0, "alice").await;
    let old = alice.subscribe(CHANNEL).await["epoch"].take();

    // With nothing published afterwards, only the timer can notice.
    state.query::<()>(&["FLUSHALL"]).await.unwrap();
    assert_eq!(alice.push_on(CHANNEL, "unsubscribe").await["code"], 2500);
    assert_not_recovered(&recover(&cluster, CHANNEL, &old, 0).await, 0);
    alice.subscribe(CHANNEL).await;

    state.kill();
    let publishing = alice.call("publish", json!({"channel": CHANNEL, "data": 1})).await.unwrap_err();
    let subscribing = alice.call("subscribe", json!({"channel": "feed:b"})).await.unwrap_err();
    assert!(
        publishing["temporary"] == true && subscribing["temporary"] == true,
        "{publishing} {subscribing}"
    );
    alice.subscribe("plain").await;
    publish(&cluster, "plain", 1..=1).await;
    assert_eq!(alice.data("plain").await, 1);

    state.restart().await.unwrap();
    state_is_back(&cluster).await;
    publish(&cluster, CHANNEL, 1..=1).await;
    assert_eq!(alice.push().await["unsubscribe"]["code"], 2500);
    assert_eq!(alice.subscribe(CHANNEL).await["offset"], 1);
}
