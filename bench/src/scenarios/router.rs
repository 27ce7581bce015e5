//! `Router` from publish to receive through one shard, beside what `redis-benchmark` gets from that shard.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use ringway::{
    local::{Cluster, Redis, find_program},
    router::{Event, Message, Router, Sink},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
    sync::Notify,
    time::timeout,
};

use crate::harness::{Bench, Stopwatch, Value};

const CHANNELS: u64 = 1_000;
const IDLE_CHANNELS: u64 = 200_000;
const IN_FLIGHT: u64 = 4_000;
const MEASURE: &str = "messages";

/// Messages go round the channels in turn, and each starts with the number of its round.
struct Tally {
    rounds: Vec<AtomicU64>,
    events: AtomicU64,
    faults: AtomicU64,
    progress: Notify,
}

impl Sink for Tally {
    fn deliver(&self, channel: u64, event: Event) {
        let is_expected = match event {
            Event::Message(message) => {
                message.data.starts_with(&self.rounds[channel as usize].fetch_add(1, Relaxed).to_le_bytes())
            }
            other => matches!(other, Event::Subscribed),
        };
        if !is_expected {
            self.faults.fetch_add(1, Relaxed);
        }
        if (self.events.fetch_add(1, Relaxed) + 1).is_multiple_of(CHANNELS) {
            self.progress.notify_one();
        }
    }
}

impl Tally {
    async fn reach(&self, events: u64) -> Result<()> {
        while self.events.load(Relaxed) < events {
            timeout(Duration::from_secs(10), self.progress.notified())
                .await
                .context("messages stopped arriving")?;
        }
        Ok(())
    }
}

pub async fn run(bench: &Bench) -> Result<()> {
    let mut cluster = bench.cores.pinned(Cluster::builder().shards(1).start()).await?;
    let router = Router::connect(cluster.router_options("bench").await?).await?;
    let tally = Arc::new(Tally {
        rounds: (0..CHANNELS).map(|_| AtomicU64::new(0)).collect(),
        events: AtomicU64::new(0),
        faults: AtomicU64::new(0),
        progress: Notify::new(),
    });
    let channels: Vec<Arc<str>> = (0..CHANNELS).map(|channel| format!("feed:{channel}").into()).collect();
    channels.iter().zip(0..).for_each(|(channel, key)| router.attach(channel.clone(), tally.clone(), key));
    tally.reach(CHANNELS).await?;

    let (stopwatch, mut sent) = (Stopwatch::start(&[std::process::id()])?, 0);
    while stopwatch.wall() < bench.options.duration_or(3) {
        let mut data = (sent / CHANNELS).to_le_bytes().to_vec();
        data.resize(bench.options.payload, b'.');
        let message = Message { data: data.into(), meta: Bytes::new() };
        // A publish that fails never arrives, which the tally notices.
        channels.iter().for_each(|channel| router.publish_with(channel, message.clone(), |_| ()));
        sent += CHANNELS;
        tally.reach((CHANNELS + sent).saturating_sub(IN_FLIGHT)).await?;
    }
    tally.reach(CHANNELS + sent).await?;
    bench.results.add("Router", MEASURE, Value::PerSecond(sent as f64 / stopwatch.wall().as_secs_f64()));
    let cpu = stopwatch.cpu()?.unwrap_or_default();
    bench.results.add(
        "Router",
        "CPU per message, without Redis",
        Value::Seconds(cpu.as_secs_f64() / sent as f64),
    );
    let faults = tally.faults.load(Relaxed);
    bench.results.check("Router", "once each, in order", faults == 0, format!("{faults} faults"));

    let shard = &cluster.shards[0];
    let (before, events) = (used_memory(shard).await?, tally.events.load(Relaxed));
    (0..IDLE_CHANNELS).for_each(|user| router.attach(format!("idle:{user}").into(), tally.clone(), 0));
    tally.reach(events + IDLE_CHANNELS).await?;
    let each = (used_memory(shard).await? - before) / IDLE_CHANNELS as f64;
    bench.results.add("Redis, one subscriber", "memory per channel", Value::Bytes(each));
    router.leave().await;

    bench.results.add(
        "Redis, no subscriber",
        MEASURE,
        pipelined_rate(shard, bench.options.payload, sent).await?,
    );
    let mut subscriber = TcpStream::connect(shard.address()).await?;
    subscriber.write_all(b"SUBSCRIBE feed:0\r\n").await?;
    subscriber.read_u8().await?;
    tokio::spawn(async move {
        let mut discarded = vec![0; 1 << 18];
        while subscriber.read(&mut discarded).await.is_ok_and(|read| read > 0) {}
    });
    bench.results.add(
        "Redis, one subscriber",
        MEASURE,
        pipelined_rate(shard, bench.options.payload, sent).await?,
    );
    Ok(())
}

async fn used_memory(redis: &Redis) -> Result<f64> {
    let info: redis::InfoDict = redis.query(&["INFO", "memory"]).await?;
    info.get("used_memory").context("Redis reports no used_memory")
}

async fn pipelined_rate(redis: &Redis, payload: usize, messages: u64) -> Result<Value> {
    let output = Command::new(find_program("redis-benchmark", "redis-tools")?)
        .args(["-h", "127.0.0.1", "-p", &redis.address().port().to_string(), "-n", &messages.to_string()])
        .args(["-c", "8", "-P", "100", "--csv", "PUBLISH", "feed:0", &".".repeat(payload)])
        .output()
        .await?;
    let csv = String::from_utf8_lossy(&output.stdout);
    let rate = csv.lines().last().and_then(|row| row.split("\",\"").nth(1)?.trim_matches('"').parse().ok());
    Ok(Value::PerSecond(rate.with_context(|| format!("redis-benchmark printed no rate: {output:?}"))?))
}
