//! Random resizes and faults under unbroken plain and history traffic, with churn.

mod faults;

use std::time::Instant;

use anyhow::{Context, Result};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use ringway::cluster::Key;
use ringway_bench::{Graph, Load, Plan};

use crate::harness::{Bench, HISTORY, Value, resident_bytes};
use faults::{Chaos, FAULTS};

const NODES: usize = 3;
/// Memory is flat if it grows by less than a tenth, or by less than this.
const NOISE_BYTES: f64 = 4e6;

pub async fn run(bench: &Bench) -> Result<()> {
    let cluster = bench.cluster(NODES)?.shards(4).spares(4).standbys(1).shard_proxies();
    let server = bench.ringway_unpinned(cluster).await?;
    let standby = Key::Standby(&server.cluster().standbys[0].name);
    server.cluster().keys().await?.write().delete(standby).commit().await?;
    let graph = bench.graph_or(Graph::friends, 600, 20);
    let (users, rate) = (graph.users(), bench.options.rate.unwrap_or(20e3));
    let plan =
        Plan { rate: rate / 2.0, burst: 2, patience: ringway::local::PATIENCE, ..bench.plan(&server, graph) };
    let history = Load::start(Plan { publishers: 2, ..plan.clone().with_history(HISTORY) }).await?;
    let plain = Load::start(plan).await?;
    for load in [&plain, &history] {
        load.set_churn(20.0).await;
    }

    let rng = StdRng::seed_from_u64(bench.options.seed);
    let mut chaos = Chaos::new(server.cluster(), [&plain, &history], users, rng);
    let (started, mut deck, mut memory) = (Instant::now(), Vec::new(), Vec::new());
    while started.elapsed() < bench.options.duration_or(600) {
        if deck.is_empty() {
            deck.extend(FAULTS);
            deck.shuffle(&mut chaos.rng);
        }
        let fault = deck.remove(0);
        eprint!("{:4.0} s {fault:?}", started.elapsed().as_secs_f64());
        chaos.inflict(fault).await.with_context(|| format!("after {fault:?}"))?;
        memory.push(resident_bytes(server.pids[0])?);
        let (plain, history) = (plain.counts().await, history.counts().await);
        let (node, corrupted) =
            (Value::Bytes(memory[memory.len() - 1]), plain.corrupted() + history.corrupted());
        eprintln!(": first node at {node}; {corrupted} doubled or out of order so far");
    }
    let (plain, history) = tokio::join!(plain.settle(), history.settle());

    let results = &bench.results;
    results.add("plain", "faults and resizes", Value::Count(memory.len() as u64));
    bench.record_accounts("plain", &plain);
    bench.record_accounts("history", &history);
    let claim = "nothing doubled or reordered, and no loss that the guarantees forbid";
    let unexcused = plain.losses.iter().find(|loss| !chaos.excuses(loss));
    let when = unexcused.map(|loss| (loss.sent.start().saturating_duration_since(started), loss));
    results.check(
        "plain",
        claim,
        plain.is_exact_except(|loss| chaos.excuses(loss)),
        format!("{plain}\n{when:?}"),
    );
    let detail = format!("{history}\n{:?}", history.losses.first());
    results.check("history", claim, history.is_exact_except(|_| false), detail);
    results.add("history", "recovered", Value::Count(history.counts.recovered));
    results.add("history", "told to reload", Value::Count(history.counts.unrecovered));

    // The first quarter is left out: there, buffers reach their working size.
    let quarter = memory.len().div_ceil(4);
    let (early, late) =
        (median(memory.iter().skip(quarter).take(quarter)), median(memory.iter().rev().take(quarter)));
    let (early, late) = early.zip(late).context("the soak was too short to show a trend")?;
    results.add("plain", "first node's memory, second quarter", Value::Bytes(early));
    results.add("plain", "first node's memory, last quarter", Value::Bytes(late));
    results.check(
        "plain",
        "memory is flat",
        late - early <= NOISE_BYTES.max(early / 10.0),
        format!("{memory:?}"),
    );
    Ok(())
}

fn median<'a>(values: impl Iterator<Item = &'a f64>) -> Option<f64> {
    let mut values: Vec<_> = values.copied().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
