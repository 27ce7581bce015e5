//! Before a socket is a client: the handshake, origins, TLS, deadlines and descriptors.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use ringway::local::Scratch;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::support::{eventually, http, soon};

const UPGRADE: [(&str, &str); 4] = [
    ("connection", "keep-alive, Upgrade"),
    ("upgrade", "WebSocket"),
    ("sec-websocket-version", "13"),
    ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
];

async fn handshake(node: &Node, headers: &[(&str, &str)]) -> reqwest::Response {
    let request = http().get(node.url("/connection/websocket"));
    let request =
        UPGRADE.iter().chain(headers).fold(request, |request, &(name, value)| request.header(name, value));
    request.send().await.unwrap()
}

pub async fn refusal(node: &Node, headers: &[(&str, &str)]) -> (u16, String) {
    let response = handshake(node, headers).await;
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn the_handshake_checks_origins_and_has_a_deadline() {
    let settings = "allowed_origins = ['https://app.example.com']\nhandshake_timeout = '2s'";
    let cluster = open_cluster(1, settings).start().await.unwrap();
    let node = &cluster.nodes[0];
    let refused = (403, "origin not in allowed_origins\n".into());
    assert_eq!(refusal(node, &[("origin", "https://other.example.com")]).await, refused);
    assert_eq!(handshake(node, &[("origin", "https://app.example.com")]).await.status(), 101);
    assert_eq!(http().get(node.url("/connection/websocket")).send().await.unwrap().status(), 400);
    assert_eq!(http().get(node.url("/connection/sse")).send().await.unwrap().status(), 404);
    for (offered, chosen) in [("", None), ("chat, centrifuge-json", Some("centrifuge-json"))] {
        let offers =
            [("sec-websocket-protocol", offered), ("sec-websocket-extensions", "permessage-deflate")];
        let response = handshake(node, &offers).await;
        let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
        assert_eq!(response.status(), 101);
        assert_eq!((header("sec-websocket-protocol"), header("sec-websocket-extensions")), (chosen, None));
    }

    // A frame that is sent with the handshake, and the encoding chosen by the query.
    let mut eager = TcpStream::connect(node.address()).await.unwrap();
    let head: String = UPGRADE.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("GET /connection/websocket?x=1&format=protobuf HTTP/1.1\r\nhost: a\r\n{head}\r\n");
    let token = cluster.token(&"a".repeat(30));
    let length = token.len() as u8;
    assert!((128..240).contains(&length), "the lengths below are two-byte varints");
    let connect =
        [&[length + 8, 1, 0x08, 1, 0x22, length + 3, 1, 0x0a, length, 1], token.as_bytes()].concat();
    let frame = [0x82, 0xfe, 0, connect.len() as u8, 0, 0, 0, 0];
    eager.write_all(&[head.as_bytes(), &frame, &connect].concat()).await.unwrap();
    metric_reaches(node, "ringway_users", 1).await;

    for start in ["", "GET /connection/websocket HTTP/1.1\r\nhost: a"] {
        let mut stalled = TcpStream::connect(node.address()).await.unwrap();
        stalled.write_all(start.as_bytes()).await.unwrap();
        soon("the node to hang up", stalled.read_to_end(&mut Vec::new())).await.unwrap();
    }
}

#[tokio::test]
async fn tls_carries_a_backlog_larger_than_its_buffers() {
    let dir = Scratch::new().unwrap();
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    std::fs::write(&cert, certified.cert.pem()).unwrap();
    std::fs::write(&key, certified.signing_key.serialize_pem()).unwrap();
    let settings = format!("tls_cert_file = {cert:?}\ntls_key_file = {key:?}\nmax_pending_bytes = 20000000");
    let cluster = open_cluster(1, &settings).start().await.unwrap();
    let node = &cluster.nodes[0];
    assert!(tokio_tungstenite::connect_async(node.websocket_url()).await.is_err());

    let mut roots = rustls::RootCertStore::empty();
    roots.add(certified.cert.der().clone()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let stream = TcpStream::connect(node.address()).await.unwrap();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(node.address().ip().into(), stream);
    let (mut socket, _) =
        tokio_tungstenite::client_async(node.websocket_url(), tls.await.unwrap()).await.unwrap();

    let token = cluster.secrets().sign(&json!({"sub": "alice", "channels": ["news"]}));
    socket.send(Message::text(json!({"id": 1, "connect": {"token": token}}).to_string())).await.unwrap();
    let padding = "x".repeat(60_000);
    for n in 0..120 {
        let publish = format!(r#"{{"id":2,"publish":{{"channel":"news","data":[{n},"{padding}"]}}}}"#);
        socket.send(Message::text(publish)).await.unwrap();
    }
    metric_reaches(node, "ringway_deliveries_total", 120).await;
    let mut received = 0;
    while received < 120 {
        let message = soon("the backlog", socket.next()).await.unwrap().unwrap().into_text().unwrap();
        assert!(message.len() < 1 << 20, "Python's SDK closes on a message over 1 MiB");
        for line in message.split('\n').filter(|line| line.starts_with(r#"{"push""#)) {
            assert!(line.contains(&format!(r#""data":[{received},"{padding}"]"#)));
            received += 1;
        }
    }
}

#[tokio::test]
async fn clients_cannot_take_the_descriptors_that_the_node_needs() {
    let limited = open_cluster(1, "").spares(1).each_node(|node| node.limits.push("--nofile=128".into()));
    let cluster = limited.start().await.unwrap();
    let node = &cluster.nodes[0];
    let mut client = Client::user(&cluster, 0, "alice").await;
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(TcpStream::connect(node.address()).await.unwrap());
    }
    let turned_away = "ringway_refused_connections_total{reason=\"HTTP connection limit\"}";
    eventually("refusals", async || node.metric(turned_away).await.unwrap() > 100.0).await;
    cluster.resize(3).await.unwrap();
    client.subscribe("news").await;
    drop(idle);
    eventually("room for a client", async || {
        tokio_tungstenite::connect_async(node.websocket_url()).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_node_with_no_descriptor_left_neither_spins_nor_stops() {
    let cluster = open_cluster(1, "").start().await.unwrap();
    let node = &cluster.nodes[0];
    let mut client = Client::user(&cluster, 0, "alice").await;
    let set_limit = |files: u32| {
        let limit = [format!("--pid={}", node.pid()), format!("--nofile={files}:")];
        assert!(std::process::Command::new("prlimit").args(limit).status().unwrap().success());
    };
    set_limit(3);
    let starved = std::time::Instant::now();
    let (mut late, ()) = tokio::join!(Client::open(node, Encoding::Json), async {
        eventually("the warning", async || node.log().contains("cannot accept clients")).await;
        client.subscribe("news").await;
        set_limit(1024);
    });
    let attempts = node.metric("ringway_refused_connections_total{reason=\"accept failed\"}").await.unwrap();
    assert!(attempts <= 1.0 + 10.0 * starved.elapsed().as_secs_f64(), "{attempts} attempts");
    late.call("connect", json!({"token": cluster.token("bob")})).await.unwrap();
}
