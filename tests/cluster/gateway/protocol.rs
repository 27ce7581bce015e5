//! A connection's life: connect, pings, expiry, and what must never reach another client.

use futures_util::{SinkExt, StreamExt};
use jsonwebtoken::get_current_timestamp as now;
use ringway::Router;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::support::soon;

#[tokio::test]
async fn clients_of_both_encodings_share_a_channel_in_order_across_nodes() {
    let cluster = open_cluster(2, "").start().await.unwrap();
    let mut readers = Vec::new();
    for (node, encoding) in
        cluster.nodes.iter().flat_map(|node| Encoding::BOTH.map(|encoding| (node, encoding)))
    {
        let mut reader = Client::connect(node, encoding, &cluster.token("reader")).await;
        reader.subscribe("news").await;
        readers.push(reader);
    }
    for encoding in Encoding::BOTH {
        let mut writer = with_claims(&cluster, encoding, json!({"sub": "writer", "info": {"n": 1}})).await;
        let publishes = (0..1000).map(|n| json!({"id": 10 + n, "publish": {"channel": "news", "data": n}}));
        writer.send_all(&publishes.collect::<Vec<_>>()).await;
        let info = json!({"user": "writer", "client": writer.connected["client"], "conn_info": {"n": 1}});
        for reader in &mut readers {
            for n in 0..1000 {
                assert_eq!(reader.push().await, json!({"channel": "news", "pub": {"data": n, "info": info}}));
            }
        }
        assert_eq!(writer.reply(1009).await["publish"], json!({}));
    }
    metric_reaches(&cluster.nodes[1], "ringway_deliveries_total", 4000).await;
    let metrics = cluster.nodes[1].metrics().await.unwrap();
    assert!(metrics.sum("ringway_socket_writes_total") < 2000.0, "a burst must share writes");
    assert!(metrics.sum("ringway_delivery_latency_seconds_count") > 0.0);
}

#[tokio::test]
async fn commands_out_of_place_close_the_connection_with_a_final_code() {
    let cluster = open_cluster(1, "").start().await.unwrap();
    let connect = |token: &str| json!({"id": 1, "connect": {"token": token}});
    let good = connect(&cluster.token("alice"));
    let refresh = json!({"id": 2, "refresh": {"token": cluster.token("bob")}});
    let cases = [
        (vec![json!({"id": 1, "subscribe": {"channel": "news"}})], closed(3501, "bad request")),
        (vec![json!({})], closed(3501, "bad request")),
        (vec![], closed(3501, "bad request")),
        (vec![connect("")], closed(3501, "bad request")),
        (vec![connect("a.b.c")], closed(3500, "invalid token")),
        (vec![good.clone(), good.clone()], closed(3501, "bad request")),
        (vec![good.clone(), json!({"id": 2, "ping": {}})], closed(3501, "bad request")),
        (vec![good.clone(), json!({"send": {"data": 1}})], closed(3508, "not available")),
        (vec![good.clone(), refresh], closed(3500, "invalid token")),
    ];
    for encoding in Encoding::BOTH {
        for (commands, close) in &cases {
            let mut client = Client::open(&cluster.nodes[0], encoding).await;
            client.send_all(commands).await;
            assert_eq!(client.closed().await, *close, "{commands:?}");
        }
    }

    let mut client = Client::user(&cluster, 0, "alice").await;
    assert_eq!(client.refused("rpc", json!({"method": "nothing"})).await, 104);
    assert_eq!(client.refused("history", json!({"channel": "news"})).await, 108);
    assert_eq!(client.refused("presence", json!({"channel": "news"})).await, 108);
    client.socket.send(Message::Ping("hello".into())).await.unwrap();
    assert_eq!(soon("a pong", client.socket.next()).await.unwrap().unwrap(), Message::Pong("hello".into()));
    client.socket.close(None).await.unwrap();
    assert_eq!(client.closed().await.code, 1000);
}

#[tokio::test]
async fn silence_and_expiry_end_a_connection_and_answering_keeps_it() {
    let timing = "ping_interval = '1s'\npong_timeout = '3s'\nconnect_timeout = '3s'\nexpiry_grace = '2s'";
    let cluster = open_cluster(1, timing).start().await.unwrap();
    let node = &cluster.nodes[0];
    let token = |exp| cluster.secrets().sign(&json!({"sub": "alice", "exp": exp}));

    let never_connects = async {
        assert_eq!(Client::open(node, Encoding::Json).await.closed().await, closed(3502, "stale"));
    };
    let never_answers = async {
        let mut client = Client::user(&cluster, 0, "alice").await;
        assert_eq!((&client.connected["ping"], &client.connected["pong"]), (&json!(1), &json!(true)));
        metric_reaches(node, &disconnects("no pong"), 1).await;
        // The socket goes too, although the peer never answers the close.
        metric_reaches(node, "ringway_connections", 1).await;
        let mut frames = Vec::new();
        while let Some(Ok(frame)) = client.socket.next().await {
            frames.push(frame);
        }
        assert!(matches!(frames.last(), Some(Message::Close(Some(frame))) if u16::from(frame.code) == 3012));
    };
    let comes_too_late = async {
        let mut client = Client::open(node, Encoding::Json).await;
        assert_eq!(client.refused("connect", json!({"token": token(now() - 5)})).await, 109);
        client.send("subscribe", json!({"channel": "news"})).await;
        assert_eq!(client.next().await, Err(closed(3011, "connect failed")));
    };
    let expires = async {
        let mut client = Client::connect(node, Encoding::Protobuf, &token(now() + 3)).await;
        assert!(client.connected["ttl"].as_u64().is_some_and(|ttl| (1..=3).contains(&ttl)));
        assert_eq!(client.closed().await, closed(3005, "connection expired"));
    };
    let mut refreshes = Client::connect(node, Encoding::Protobuf, &token(now() + 3)).await;
    let refreshed = refreshes.call("refresh", json!({"token": token(now() + 600)})).await.unwrap();
    assert!(refreshed["ttl"].as_u64().unwrap() > 500);
    tokio::select! {
        _ = async { tokio::join!(never_connects, never_answers, comes_too_late, expires) } => {}
        ended = refreshes.next() => panic!("{ended:?}"),
    }
    refreshes.subscribe("news").await;
}

#[tokio::test]
async fn no_payload_forges_a_message_or_disconnects_a_reader() {
    let binary = "[namespaces.raw]\nbinary = true\nsubscribe = 'authenticated'\npublish = 'authenticated'";
    let mut cluster = open_cluster(1, binary).start().await.unwrap();
    let library = Router::connect(cluster.router_options("library").await.unwrap()).await.unwrap();
    let mut reader = Client::user(&cluster, 0, "reader").await;
    reader.subscribe("news").await;
    let mut writer = with_claims(&cluster, Encoding::Protobuf, json!({"sub": "w\"}}}\n{}"})).await;

    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let forged = b"1}}}\n{\"push\":{\"channel\":\"news\",\"unsubscribe\":{\"code\":2000";
    for payload in [&forged[..], b"1 2", b"\"\xff\"", b"\n", b"", deep.as_bytes()] {
        let request = json!({"channel": "news", "data": {"$bytes": payload}});
        assert_eq!(writer.refused("publish", request).await, 107);
        library.publish("news", payload.to_vec()).await.unwrap();
    }
    library.publish("news", "[1,\n2]").await.unwrap();
    writer.publish("news", json!({"$bytes": b"{\n}\n"})).await;
    assert_eq!(reader.push().await["pub"], json!({"data": [1, 2]}));
    assert_eq!(reader.push().await["pub"]["info"]["user"], "w\"}}}\n{}");
    metric_reaches(&cluster.nodes[0], "ringway_dropped_messages_total{reason=\"not JSON\"}", 6).await;

    assert_eq!(reader.refused("subscribe", json!({"channel": "raw:1"})).await, 107);
    writer.subscribe("raw:1").await;
    writer.publish("raw:1", json!({"$bytes": [255, 10, 0]})).await;
    assert_eq!(writer.data("raw:1").await, json!({"$bytes": [255, 10, 0]}));
}
