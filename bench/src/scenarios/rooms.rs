//! Rooms on SQLite and on PostgreSQL, both with fsync on and both on the server's core.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use ringway::local::Postgres;
use ringway_bench::dialect::{Centrifugo, Stamp, Workload};
use ringway_bench::{Graph, Latency, Plan};
use serde_json::{Value as Json, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use crate::harness::{Bench, Server, Value};

const DATABASES: [&str; 2] = ["SQLite", "PostgreSQL"];
const MESSAGES: usize = 1000;

struct Sends;

impl Workload for Sends {
    fn method(&self) -> &str {
        "room.send"
    }

    fn write(&self, _channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
        let _ = write!(out, r#"{{"room":"{}","key":"{}","data":"#, stamp.stream, stamp.number);
        stamp.write_payload(size, out);
        out.push(b'}');
    }
}

pub async fn send(bench: &Bench) -> Result<()> {
    send_through(bench, 1).await
}

pub async fn send_through_two_nodes(bench: &Bench) -> Result<()> {
    send_through(bench, 2).await
}

/// Each room has a sender and one subscribed reader, so deliveries are committed sends.
async fn send_through(bench: &Bench, nodes: usize) -> Result<()> {
    let rooms = bench.options.users.unwrap_or(1000).max(2) as u32;
    for database in DATABASES {
        let (server, _postgres) = start(bench, database, nodes).await?;
        let create =
            |room| json!({"rooms.create": {"room": room, "members": [room, (room + rooms - 1) % rooms]}});
        batch(&server, (0..rooms).map(create).collect()).await?;
        let graph = Graph::new((0..rooms).map(|user| vec![(user + 1) % rooms]).collect());
        let plan = Plan {
            dialect: std::sync::Arc::new(Centrifugo::feature(&server.token_secret, Sends)),
            namespace: "room".into(),
            rate: bench.options.rate.unwrap_or(2500.0),
            ..bench.plan(&server, graph)
        };
        bench.highest_rates(&server, plan).await?;
    }
    Ok(())
}

/// Every member but the sender, one after another, marks 1,000 messages as read. All are subscribed.
pub async fn read(bench: &Bench) -> Result<()> {
    let members = bench.options.users.unwrap_or(1000).max(2);
    for database in DATABASES {
        let (server, _postgres) = start(bench, database, 1).await?;
        let (name, results) = (&server.name, &bench.results);
        batch(&server, vec![json!({"rooms.create": {"room": "r", "members": Vec::from_iter(0..members)}})])
            .await?;
        let text = ".".repeat(bench.options.payload - 2);
        batch(&server, vec![json!({"rooms.send": {"room": "r", "user": 0, "data": text}}); MESSAGES]).await?;
        let mut readers = Vec::new();
        for user in 1..members {
            readers.push(Reader::connect(&server, user).await?);
        }
        let before = readers[0].unread_counts().await?;

        let (mut micros, started) = (Latency::histogram(), Instant::now());
        for reader in &mut readers {
            let sent = Instant::now();
            reader.rpc("room.read", json!({"room": "r", "id": MESSAGES})).await?;
            micros.saturating_record(sent.elapsed().as_micros() as u64);
        }
        results.add(name, "all members have read", started.elapsed());
        for (measure, quantile) in [("p50", 0.5), ("p95", 0.95)] {
            results.add(name, measure, Value::Seconds(micros.value_at_quantile(quantile) as f64 / 1e6));
        }
        let writes = server.cluster().nodes[0].metric("ringway_room_cursor_writes_total").await?;
        results.add(name, "row writes", Value::Count(writes as u64));

        let started = Instant::now();
        let after = readers[0].unread_counts().await?;
        results.add(name, "fetching 1,000 messages with their counts", started.elapsed());
        let is_right = before == vec![json!(members - 1); MESSAGES] && after == vec![json!(0); MESSAGES];
        let detail = format!("from {:?} to {:?}", before.last(), after.last());
        results.check(name, "every count fell to zero", is_right, detail);
    }
    Ok(())
}

async fn start(bench: &Bench, database: &str, nodes: usize) -> Result<(Server, Option<Postgres>)> {
    let postgres = match database {
        "SQLite" => None,
        _ => Some(bench.cores.pinned(Postgres::start_durable()).await?),
    };
    let cluster =
        bench.cluster(nodes)?.each_node(|node| node.database = postgres.as_ref().map(Postgres::url));
    let mut server = bench.ringway(cluster).await?;
    server.name = format!("ringway on {database}");
    Ok((server, postgres))
}

async fn batch(server: &Server, commands: Vec<Json>) -> Result<()> {
    let cluster = server.cluster();
    for commands in commands.chunks(100) {
        let request = json!({"commands": commands});
        let reply = cluster.nodes[0].api(&cluster.secrets().api_key, "batch", &request).await?;
        let replies = reply["replies"].as_array().with_context(|| format!("the batch failed: {reply}"))?;
        ensure!(replies.iter().all(|reply| reply["error"].is_null()), "the batch failed: {reply}");
    }
    Ok(())
}

/// A member who makes one call at a time, and skips the pushes.
struct Reader(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Reader {
    async fn connect(server: &Server, user: usize) -> Result<Self> {
        let mut reader = Self(connect_async_with_config(&server.urls[0], None, true).await?.0);
        reader.call("connect", json!({"token": server.cluster().token(&user.to_string())})).await?;
        reader.call("subscribe", json!({"channel": "room:r"})).await?;
        Ok(reader)
    }

    async fn unread_counts(&mut self) -> Result<Vec<Json>> {
        let page = self.rpc("room.messages", json!({"room": "r", "limit": MESSAGES})).await?;
        Ok(page["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|message| message["unread"].clone())
            .collect())
    }

    async fn rpc(&mut self, method: &str, data: Json) -> Result<Json> {
        Ok(self.call("rpc", json!({"method": method, "data": data})).await?["data"].take())
    }

    async fn call(&mut self, command: &str, request: Json) -> Result<Json> {
        self.0.send(Message::text(json!({"id": 1, command: request}).to_string())).await?;
        loop {
            let message = self.0.next().await.context("the node closed a connection")??.into_text()?;
            if message.lines().any(|line| line == "{}") {
                self.0.send(Message::text("{}")).await?;
            }
            if let Some(line) = message.lines().find(|line| line.starts_with(r#"{"id":"#)) {
                let mut reply: Json = serde_json::from_str(line)?;
                ensure!(reply["error"].is_null(), "{command} failed: {}", reply["error"]);
                return Ok(reply[command].take());
            }
        }
    }
}
