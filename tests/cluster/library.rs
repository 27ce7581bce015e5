//! `Router` as a program uses it.

use std::{path::Path, time::Duration};

use futures_util::future::try_join_all;
use ringway::{
    Event, PublishError, Router, RouterOptions,
    cluster::{ClusterOptions, Etcd},
    local::{Cluster, Launch, Port, Ready},
    ring::RingEntry,
};
use serde_json::json;

use crate::support::{Client, eventually_eq, http, ringway, soon};

pub async fn next_data(subscription: &mut ringway::Subscription) -> bytes::Bytes {
    match soon("a message", subscription.recv()).await {
        Event::Message(message) => message.data,
        other => panic!("{other:?}"),
    }
}

async fn channels(cluster: &Cluster, pattern: &str) -> usize {
    cluster.shards[0].query::<Vec<String>>(&["PUBSUB", "CHANNELS", pattern]).await.unwrap().len()
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_publishes_keep_their_order_through_resizes() {
    let mut cluster = Cluster::builder().shards(1).spares(2).start().await.unwrap();
    let publisher = Router::connect(cluster.router_options("publisher").await.unwrap()).await.unwrap();
    let subscriber = Router::connect(cluster.router_options("subscriber").await.unwrap()).await.unwrap();
    let names: Vec<_> = (0..16).map(|user| format!("feed:{user}")).collect();
    let mut feeds = try_join_all(names.iter().map(|name| subscriber.subscribe(name))).await.unwrap();

    let resizes = async {
        for size in [3, 1, 2, 3, 1] {
            cluster.resize(size).await.unwrap();
        }
    };
    let mut checked = 0;
    let traffic = async {
        loop {
            let numbers = checked..checked + 20;
            let round = numbers.clone().flat_map(|n| names.iter().map(move |name| (name, n)));
            try_join_all(round.map(|(name, n)| publisher.publish(name, format!("{n}")))).await.unwrap();
            for feed in &mut feeds {
                for number in numbers.clone() {
                    assert_eq!(next_data(feed).await, format!("{number}"));
                }
            }
            checked = numbers.end;
        }
    };
    tokio::select! {
        () = resizes => {}
        () = traffic => {}
    }
    assert!(checked > 0);

    drop(feeds);
    eventually_eq("dropped subscriptions to end", 0, async || channels(&cluster, "*:feed:*").await).await;
    publisher.leave().await;
    assert_eq!(publisher.publish("feed:1", "late").await, Err(PublishError::NotReady));
    drop(subscriber);
    let etcd = cluster.keys().await.unwrap();
    eventually_eq("both to deregister", 0, async || etcd.snapshot().await.unwrap().nodes.len()).await;
    eventually_eq("their links to close", 0, async || channels(&cluster, "*").await).await;
}

#[tokio::test]
async fn a_subscription_reports_a_gap_and_its_end() {
    let mut cluster = Cluster::builder().shards(1).start().await.unwrap();
    let router = Router::connect(cluster.router_options("router").await.unwrap()).await.unwrap();
    let mut feed = router.subscribe("alice").await.unwrap();
    assert_eq!(router.publish("alice", vec![0; 2 << 20]).await, Err(PublishError::TooLarge));

    cluster.shards[0].kill();
    assert_eq!(soon("the gap", feed.recv()).await, Event::Gap);
    let refusal = router.subscribe("bob").await.err().unwrap().to_string();
    assert!(refusal.contains("p_1"), "{refusal}");
    cluster.shards[0].restart().await.unwrap();
    assert_eq!(soon("its end", feed.recv()).await, Event::Resumed);
    router.publish("alice", "again").await.unwrap();
    assert_eq!(next_data(&mut feed).await, "again");
}

#[tokio::test]
async fn clusters_with_different_prefixes_and_twin_shards_share_servers() {
    let cluster = Cluster::builder().shards(1).start().await.unwrap();
    let address = cluster.shards[0].url().parse().unwrap();
    let join = async |prefix: &str| {
        let cluster = ClusterOptions { prefix: prefix.into(), ..cluster.options() };
        let etcd = Etcd::connect(&cluster).await.unwrap();
        etcd.add_shard("p_1", &address).await.unwrap();
        etcd.add_shard("twin", &address).await.unwrap();
        etcd.put_ring(&["p_1", "twin"].map(RingEntry::from)).await.unwrap();
        Router::connect(RouterOptions { cluster, ..RouterOptions::default() }).await.unwrap()
    };
    let (plain, other) = (join("").await, join("/other/").await);
    let mut feed = plain.subscribe("alice").await.unwrap();
    other.publish("alice", "elsewhere").await.unwrap();
    for text in ["once", "twice"] {
        plain.publish("alice", text).await.unwrap();
        assert_eq!(next_data(&mut feed).await, text);
    }
    assert_eq!(plain.snapshot().unwrap().nodes.len(), 1);
}

#[tokio::test]
async fn the_example_server_shares_channels_with_websocket_clients_through_a_resize() {
    let cluster = crate::traffic::cluster(1).shards(1).spares(3).start().await.unwrap();
    let (port, program) = (Port::preferring(None).unwrap(), ringway().with_file_name("examples"));
    let _server =
        Launch::new("feed_server", Path::new(&program).join("feed_server"), Ready::Logged("listening"))
            .args([cluster.etcd.urls().remove(0), port.address().to_string()])
            .start()
            .await
            .unwrap();
    let url = format!("http://{}/feeds/alice", port.address());
    let mut events = http().get(&url).timeout(Duration::from_secs(120)).send().await.unwrap();
    let mut client = Client::user(&cluster, 0, "bob").await;
    client.subscribe("feed:alice").await;

    for size in [4, 2] {
        cluster.resize(size).await.unwrap();
        http().post(&url).body(format!("{size}")).send().await.unwrap().error_for_status().unwrap();
        assert_eq!(client.data("feed:alice").await, size);
        assert_eq!(events.chunk().await.unwrap().unwrap(), format!("data: {size}\n\n"));
    }
    client.publish("feed:alice", json!("from a socket")).await;
    assert_eq!(events.chunk().await.unwrap().unwrap(), "data: \"from a socket\"\n\n");
}
