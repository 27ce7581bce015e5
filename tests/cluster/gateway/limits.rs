//! Each limit on a client, on a node whose memory is capped.

use futures_util::{SinkExt, StreamExt};
use ringway::Router;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::support::soon;

/// A node that would die of holding what these tests send it.
fn capped(clients: &str) -> ClusterBuilder {
    open_cluster(1, clients).each_node(|node| {
        node.limits.push("--data=200000000".into());
        node.env.push(("TOKIO_WORKER_THREADS".into(), "2".into()));
    })
}

/// The header of a binary frame, masked with zeros.
fn header(length: u64) -> Vec<u8> {
    [&[0x82, 0xff][..], &length.to_be_bytes(), &[0; 4]].concat()
}

#[tokio::test]
async fn the_default_limits_fit_real_use_and_are_named_when_passed() {
    let cluster = capped("").start().await.unwrap();
    let mut client = Client::open(&cluster.nodes[0], Encoding::Json).await;
    let connect = json!({"id": 999, "connect": {"token": cluster.token("alice")}});
    client.send_all(&[vec![connect], subscribes(0..5000)].concat()).await;
    client.reply(999).await;
    for _ in 0..5000 {
        assert_eq!(soon("a reply", client.next()).await.unwrap()["subscribe"], json!({}));
    }
    client.publish("c4999", json!("x".repeat(65_534))).await;
    assert_eq!(client.data("c4999").await.as_str().unwrap().len(), 65_534);

    let deep = (0..129).fold(json!(1), |inner, _| json!([inner]));
    for (request, limit) in [
        (json!({"channel": "a", "data": "x".repeat(65_535)}), "limit of 65536 bytes"),
        (json!({"channel": "a", "data": deep}), "limit of 128"),
        (json!({"channel": "a".repeat(256), "data": 1}), "limit of 255 bytes"),
    ] {
        let error = client.call("publish", request).await.unwrap_err();
        assert!(error["message"].as_str().unwrap().contains(limit), "{error}");
    }
    let abyss = format!(r#"{{"id":9,"publish":{{"channel":"a","data":{}"#, "[".repeat(1_000_000));
    client.socket.send(Message::text(abyss)).await.unwrap();
    assert_eq!(client.closed().await, closed(3501, "bad request"));

    let mut client = Client::user(&cluster, 0, "alice").await;
    client.socket.get_mut().write_all(&header(1 << 40)).await.unwrap();
    assert_eq!(client.closed().await, closed(1009, "message size limit"));
}

#[tokio::test]
async fn counts_and_rates_are_limited() {
    let limits = "max_subscriptions = 3\nmax_connections_per_user = 2\nmax_connections = 4\n\
        max_commands_per_second = 5\nmax_command_burst = 50";
    let cluster = capped(limits).start().await.unwrap();
    let node = &cluster.nodes[0];
    let mut first = Client::user(&cluster, 0, "alice").await;
    first.send_all(&subscribes(0..4)).await;
    assert_eq!(first.reply(1003).await["error"]["message"], "limit exceeded: the limit is 3 subscriptions");
    first.call("unsubscribe", json!({"channel": "c0"})).await.unwrap();
    first.subscribe("c3").await;

    let mut second = Client::user(&cluster, 0, "alice").await;
    let mut third = Client::open(node, Encoding::Json).await;
    third.send("connect", json!({"token": cluster.token("alice")})).await;
    assert_eq!(third.closed().await, closed(3504, "connection limit"));
    drop(third);
    metric_reaches(node, "ringway_connections", 2).await;
    let others = (Client::user(&cluster, 0, "bob").await, Client::user(&cluster, 0, "carol").await);
    assert_eq!(listener::refusal(node, &[]).await, (503, "node connection limit\n".into()));
    drop(others);

    second.send_all(&vec![json!({"id": 9, "unsubscribe": {"channel": "a"}}); 1000]).await;
    assert_eq!(second.closed().await, closed(3013, "command rate limit"));
    metric_reaches(node, "ringway_users", 1).await;
    let mut pinger = Client::user(&cluster, 0, "alice").await;
    for _ in 0..1000 {
        pinger.socket.feed(Message::Ping("".into())).await.unwrap();
    }
    pinger.socket.flush().await.unwrap();
    assert_eq!(pinger.closed().await, closed(3013, "command rate limit"));
}

#[tokio::test]
async fn a_reader_that_stops_is_closed_and_one_that_pauses_loses_nothing() {
    let mut cluster = capped("").start().await.unwrap();
    let library = Router::connect(cluster.router_options("library").await.unwrap()).await.unwrap();
    let node = &cluster.nodes[0];
    let mut stopped = Client::user(&cluster, 0, "stopped").await;
    let mut pausing = Client::user(&cluster, 0, "pausing").await;
    stopped.subscribe("news").await;
    pausing.subscribe("news").await;

    // Rounds of 3.6 MB: more than a socket takes at once, and less than the limit on what waits.
    let (mut sent, padding) = (0, "x".repeat(60_000));
    while node.metric(&disconnects("slow")).await.unwrap() == 0.0 {
        assert!(sent < 1000, "the stopped reader was never closed");
        for n in sent..sent + 60 {
            library.publish("news", format!("[{n},\"{padding}\"]")).await.unwrap();
        }
        for n in sent..sent + 60 {
            assert_eq!(pausing.data("news").await[0], n);
        }
        sent += 60;
    }
    metric_reaches(node, "ringway_connections", 1).await;
    metric_reaches(node, "ringway_buffered_bytes", 0).await;
    assert!(node.metric("ringway_dropped_messages_total{reason=\"slow\"}").await.unwrap() > 0.0);
}

#[tokio::test]
async fn a_slow_reader_is_told_why_after_an_unbroken_run_of_small_messages() {
    let cluster = capped("max_pending_bytes = 100000").start().await.unwrap();
    let mut reader = Client::user(&cluster, 0, "reader").await;
    let mut writer = Client::user(&cluster, 0, "writer").await;
    reader.subscribe("news").await;
    let mut sent = 0;
    while cluster.nodes[0].metric(&disconnects("slow")).await.unwrap() == 0.0 {
        for _ in 0..20 {
            writer.publish("news", json!([sent, "x".repeat(20_000)])).await;
            sent += 1;
        }
    }
    let mut received = 0;
    let close = loop {
        match soon("the backlog", reader.socket.next()).await.unwrap().unwrap() {
            Message::Text(text) => {
                for line in text.split('\n') {
                    assert!(line.contains(&format!(r#""data":[{received},"#)) && line.ends_with("}}}"));
                    received += 1;
                }
            }
            other => break other,
        }
    };
    assert!(received < sent);
    assert!(matches!(close, Message::Close(Some(frame)) if u16::from(frame.code) == 3008));
}

#[tokio::test]
async fn unfinished_messages_cannot_fill_the_node() {
    let cluster = capped("max_buffered_bytes = 20000000").start().await.unwrap();
    let node = &cluster.nodes[0];
    let mut bystander = Client::user(&cluster, 0, "alice").await;
    let unfinished = [header(2_000_000), vec![0; 1_999_999]].concat();
    let mut hoarders = Vec::new();
    for _ in 0..120 {
        let mut hoarder = Client::open(node, Encoding::Protobuf).await;
        hoarder.socket.get_mut().write_all(&unfinished).await.unwrap();
        hoarders.push(hoarder);
    }
    bystander.subscribe("news").await;
    assert!(node.metric(&disconnects("node buffer limit")).await.unwrap() >= 50.0);
    drop(hoarders);
    metric_reaches(node, "ringway_buffered_bytes", 0).await;
}

#[tokio::test]
async fn subscribers_are_told_when_a_worker_drops_messages() {
    let cluster = capped("max_inbox_bytes = 1").start().await.unwrap();
    let mut client = Client::user(&cluster, 0, "alice").await;
    client.subscribe("news").await;
    let publishes = (0..2000).map(|n| json!({"id": 10 + n, "publish": {"channel": "news", "data": n}}));
    Client::user(&cluster, 0, "bob").await.send_all(&publishes.collect::<Vec<_>>()).await;
    for n in 0.. {
        let push = client.push().await;
        if push["pub"]["data"] != n {
            assert_eq!(push["unsubscribe"]["code"], 2500);
            break;
        }
    }
}
