//! The ways of measuring that scenarios share.

use std::time::{Duration, Instant};

use anyhow::Result;
use ringway_bench::{
    Load, Plan, Report,
    search::{Trial, highest_rate},
};
use tokio::time::sleep;

use super::{Bench, Server, Stopwatch, Value, resident_bytes};

pub const PROBE: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_millis(700);
const GENERATOR_IS_LIMIT: &str = "the generator was the limit, so the server may do better";

/// Connects and subscribes, and lets JIT compilers and allocators warm up. Publishing is stopped on return.
pub async fn warmed_up(plan: Plan) -> Result<Load> {
    let load = Load::start(plan).await?;
    sleep(WARM_UP).await;
    load.settle().await;
    Ok(load)
}

/// Offers `rate` for `duration`, or until it is plain that p99 will not be within `bound`.
/// The second result says whether it ran to the end.
pub async fn offer(load: &Load, rate: f64, duration: Duration, bound: Duration) -> (Report, bool) {
    load.set_rate(rate).await;
    let started = Instant::now();
    let one_percent = (rate * duration.as_secs_f64() / 100.0) as u64;
    let mut is_hopeless = false;
    while started.elapsed() < duration && !is_hopeless {
        sleep(Duration::from_millis(100)).await;
        // An estimate, since fan-out varies; hence the wider margins.
        let long_due = (rate * started.elapsed().saturating_sub(bound * 2).as_secs_f64()) as u64;
        let overdue = long_due.saturating_sub(load.counts().await.delivered);
        is_hopeless = load.slower_than(bound).await > one_percent || overdue > one_percent * 5;
    }
    (load.settle().await, !is_hopeless)
}

impl Bench {
    /// Runs the plan at its rate and records what that cost, under the server's name.
    pub async fn cost(&self, server: &Server, plan: Plan) -> Result<()> {
        let rate = plan.rate;
        self.cost_of(server, &warmed_up(plan).await?, rate).await
    }

    pub async fn cost_of(&self, server: &Server, load: &Load, rate: f64) -> Result<()> {
        let (stopwatch, duration) = (Stopwatch::start(&server.pids)?, self.options.duration_or(3));
        load.set_rate(rate).await;
        sleep(duration).await;
        let report = load.settle().await;
        let delivered = report.counts.delivered as f64;

        self.results.add(&server.name, "deliveries", Value::PerSecond(delivered / duration.as_secs_f64()));
        self.record_accounts(&server.name, &report);
        self.results.add(&server.name, "p50", report.latency.p50);
        self.results.add(&server.name, "p99", report.latency.p99);
        if report.generator_is_limit() {
            self.results.note(GENERATOR_IS_LIMIT);
        }
        self.results.add(&server.name, "slowest", report.latency.max);
        if let Some(cpu) = stopwatch.cpu()? {
            self.results.add(&server.name, "CPU per delivery", Value::Seconds(cpu.as_secs_f64() / delivered));
            self.results.add(&server.name, "memory", Value::Bytes(resident_bytes(server.pids[0])?));
        }
        self.results.check(&server.name, "no client was disturbed", report.is_undisturbed(), &report);
        Ok(())
    }

    pub fn record_accounts(&self, subject: &str, report: &Report) {
        let counts = &report.counts;
        for (measure, count) in [
            ("expected", counts.expected()),
            ("lost", counts.lost),
            ("doubled", counts.doubled),
            ("reordered", counts.reordered),
            ("reconnects", counts.reconnects),
            ("publish errors", counts.publish_errors),
        ] {
            self.results.add(subject, measure, Value::Count(count));
        }
    }

    /// Records the highest rate that holds under each of `--bounds`, searching up from the plan's rate.
    pub async fn highest_rates(&self, server: &Server, plan: Plan) -> Result<()> {
        let (mut start, floor) = (plan.rate, (plan.graph.fan_out() * 5.0).max(500.0));
        let load = warmed_up(plan).await?;
        let mut server_hint = self.options.hint(&server.name);
        for &millis in &self.options.bounds {
            let bound = Duration::from_millis(millis);
            let mut limited = Vec::new();
            let passes = async |rate, trial| {
                let duration = if trial == Trial::Hold { self.options.duration_or(6) } else { PROBE };
                let (report, is_whole) = offer(&load, rate, duration, bound).await;
                let passed = is_whole && report.is_undisturbed() && report.latency.p99 <= bound;
                eprintln!(
                    "{} {trial:?} {}: {}",
                    server.name,
                    Value::PerSecond(rate),
                    describe(&report, passed)
                );
                if !passed {
                    limited.push((rate, report.generator_is_limit()));
                }
                passed
            };
            let hint = self.options.hint(&format!("{}@{millis}", server.name)).or(server_hint.take());
            let found =
                highest_rate(hint.unwrap_or(start), if hint.is_some() { 1.08 } else { 2.0 }, floor, passes)
                    .await;

            let measure = format!("highest rate at p99 ≤ {millis} ms");
            self.results.add(&server.name, &measure, found.map_or(Value::None, Value::PerSecond));
            if limited.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).is_some_and(|(_, limited)| limited) {
                self.results.note(GENERATOR_IS_LIMIT);
            }
            start = found.map_or(start, |rate| rate * 2.0);
        }
        Ok(())
    }

    /// Records how fast `count` operations went, flat out since the stopwatch started, and their CPU cost.
    pub fn record_throughput(
        &self,
        subject: &str,
        operation: &str,
        count: u64,
        stopwatch: &Stopwatch,
    ) -> Result<()> {
        let (wall, cpu) = (stopwatch.wall(), stopwatch.cpu()?);
        self.results.add(
            subject,
            &format!("{operation} rate"),
            Value::PerSecond(count as f64 / wall.as_secs_f64()),
        );
        if let Some(cpu) = cpu {
            let busy = cpu.div_duration_f64(wall) * 100.0;
            if busy < 80.0 {
                self.results
                    .note(format!("the server was only {busy:.0}% busy, so the generator may be the limit"));
            }
            let cost = Value::Seconds(cpu.as_secs_f64() / count as f64);
            self.results.add(subject, &format!("CPU per {operation}"), cost);
        }
        Ok(())
    }
}

fn describe(report: &Report, passed: bool) -> String {
    let (p99, own) = (Value::from(report.latency.p99), Value::from(report.generator_delay));
    let verdict = if passed { "passed" } else { "failed" };
    let faults = match report.is_undisturbed() {
        true => String::new(),
        false => {
            format!(", {} lost, {} unsent, {:?}", report.counts.lost, report.counts.unsent, report.errors)
        }
    };
    format!("{verdict}, p99 {p99} (generator {own}){faults}")
}
