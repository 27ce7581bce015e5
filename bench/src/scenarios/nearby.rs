//! Nearby friends: its rate beside plain channels, the time to a snapshot, and a check against an oracle.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memchr::memchr;
use ringway::local::{Cluster, wait_for};
use ringway_bench::dialect::{Call, Centrifugo, Stamp, Workload};
use ringway_bench::nearby::{FRIENDS, Phone, Walk, api, befriend, each};
use ringway_bench::{Graph, Plan};
use serde_json::json;

use crate::harness::{Bench, Kind, Server, Value};

/// Everybody shares with friends and stays within a few kilometres, so every update reaches every friend.
/// An update's number is the last six digits but one of its longitude: each is a step of 6 cm eastwards.
struct AllInRange;

fn latitude(user: usize) -> f64 {
    f64::from(6_000_001 + (user % 2000) as u32) / 1e5
}

impl Workload for AllInRange {
    fn greeting(&self, user: usize) -> Vec<Call> {
        vec![
            ("nearby.update", json!({"lat": latitude(user), "lon": 10})),
            ("nearby.share", json!({"with": "friends"})),
        ]
    }

    fn view(&self) -> Option<&str> {
        Some(FRIENDS)
    }

    fn method(&self) -> &str {
        "nearby.update"
    }

    fn write(&self, _: &str, stamp: Stamp, _: usize, out: &mut Vec<u8>) {
        _ = write!(out, r#"{{"lat":{},"lon":10.{:06}1}}"#, latitude(stamp.stream as usize), stamp.number);
    }

    fn stamp(&self, push: &[u8]) -> Option<Stamp> {
        let number = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit & 15));
        let start = r#"{"push":{"channel":"nearby","pub":{"data":{"type":"location","user":""#;
        let user = push.strip_prefix(start.as_bytes())?;
        let (user, rest) = user.split_at(memchr(b'"', user)?);
        let lon = &rest[memchr(b'n', rest)?..];
        let digits = lon.strip_prefix(br#"n":10."#)?.get(..7)?.strip_suffix(b"1")?;
        Some(Stamp { stream: number(user), number: number(digits) })
    }
}

fn graph(bench: &Bench) -> Graph {
    bench.graph_or(Graph::mutual_friends, 5_000, 40)
}

/// A server with the graph's friendships, and the traffic for it.
async fn nearby(bench: &Bench) -> Result<(Server, Plan)> {
    let mut server = bench.start(Kind::Ringway).await?;
    server.name = "nearby".into();
    befriend(server.cluster(), &graph(bench)).await?;
    let dialect = Arc::new(Centrifugo::feature(&server.token_secret, AllInRange));
    // Each connection commits its choice to share, and subscriptions read the database.
    let plan = Plan { dialect, connect_window: 32, ..bench.plan(&server, graph(bench)) };
    Ok((server, plan))
}

/// A rate would mean little if the cache or the history had been shedding its work.
async fn check_storage(bench: &Bench, server: &Server) -> Result<()> {
    let written = wait_for("the history", || async {
        let metrics = server.cluster().nodes[0].metrics().await?;
        let shared = metrics.sum(r#"ringway_nearby_updates_total{outcome="shared"}"#);
        let written = metrics.sum("ringway_nearby_history_written_total");
        ensure!(written == shared, "{written} of {shared} updates are in it");
        let faults =
            ["dropped", "cache_errors"].map(|name| metrics.sum(&format!("ringway_nearby_{name}_total")));
        ensure!(faults == [0.0; 2], "drops and cache errors: {faults:?}");
        Ok(())
    });
    let fault = written.await.err().map(|error| format!("{error:#}"));
    bench.results.check("nearby", "every update was stored", fault.is_none(), fault.unwrap_or_default());
    Ok(())
}

pub async fn cost(bench: &Bench) -> Result<()> {
    let (server, plan) = nearby(bench).await?;
    bench.cost(&server, plan).await?;
    check_storage(bench, &server).await?;
    drop(server);
    let plain = bench.start(Kind::Ringway).await?;
    bench.cost(&plain, bench.plan(&plain, graph(bench))).await
}

pub async fn limit(bench: &Bench) -> Result<()> {
    let (server, plan) = nearby(bench).await?;
    bench.highest_rates(&server, plan).await?;
    check_storage(bench, &server).await?;
    drop(server);
    let plain = bench.start(Kind::Ringway).await?;
    bench.highest_rates(&plain, bench.plan(&plain, graph(bench))).await
}

pub async fn snapshot(bench: &Bench) -> Result<()> {
    let server = bench.start(Kind::Ringway).await?;
    for friends in bench.options.friends.map_or(vec![400, 5_000], |friends| vec![friends]) {
        let mut times = time_snapshots(server.cluster(), friends, bench.options.duration_or(8)).await?;
        times.sort_unstable();
        let subject = format!("{friends} friends");
        bench.results.add(&subject, "subscriptions", Value::Count(times.len() as u64));
        bench.results.add(&subject, "p50", times[times.len() / 2]);
        bench.results.add(&subject, "p99", times[times.len() * 99 / 100]);
    }
    Ok(())
}

/// A tenth of the friends are active, in range and have profiles. Nobody else follows them, so each
/// subscription opens every channel afresh.
async fn time_snapshots(cluster: &Cluster, friends: usize, duration: Duration) -> Result<Vec<Duration>> {
    let viewer = format!("viewer-{friends}");
    let friends: Vec<_> = (0..friends).map(|friend| format!("{viewer}-{friend}")).collect();
    api(cluster, "friends.set", json!({"user": viewer, "friends": friends})).await?;
    let arrive = async |(index, user): (usize, &String)| {
        let profile = json!({"name": user, "photo": format!("https://example.com/photos/{user}.jpg")});
        api(cluster, "users.set", json!({"user": user, "profile": profile})).await?;
        let phone = Phone::connect(cluster, 0, user).await?;
        phone.rpc("nearby.share", json!({"with": "friends"})).await?;
        phone.rpc("nearby.update", json!({"lat": latitude(index), "lon": 10})).await?;
        Ok(phone)
    };
    let active = each(friends.iter().step_by(10).enumerate().map(arrive)).await?.len();
    let phone = arrive((0, &viewer)).await?;
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || started.elapsed() < duration {
        let asked = Instant::now();
        let snapshot = phone.subscribe(FRIENDS, json!({})).await?;
        let time = asked.elapsed();
        times.push(time);
        let shown = snapshot["friends"].as_array().map_or(0, Vec::len);
        ensure!(shown == active, "the snapshot has {shown} of {active} friends");
        phone.call("unsubscribe", json!({"channel": FRIENDS})).await?;
        // Lets the shard finish unsubscribing, which is no part of the next subscription.
        tokio::time::sleep(time / 2).await;
    }
    Ok(times)
}

pub async fn oracle(bench: &Bench) -> Result<()> {
    let server = bench.ringway_unpinned(bench.cluster(2)?.shards(2).spares(3)).await?;
    let graph = bench.graph_or(Graph::mutual_friends, 2_000, 40);
    let mut walk = Walk::start(server.cluster(), &graph, bench.options.seed).await?;
    for shards in [5, 3] {
        walk.step_through_resize(shards).await?;
        let (subject, checked) = (format!("to {shards} shards"), walk.check().await);
        bench.results.add(&subject, "users", Value::Count(graph.users() as u64));
        bench.results.add(&subject, "entries", Value::Count(*checked.as_ref().unwrap_or(&0) as u64));
        let fault = checked.err().map(|error| format!("{error:#}"));
        bench.results.check(
            &subject,
            "every list matches the oracle",
            fault.is_none(),
            fault.unwrap_or_default(),
        );
    }
    Ok(())
}
