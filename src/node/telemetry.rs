//! The process's logs and its Prometheus metrics.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::routing::get;
use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tracing_subscriber::EnvFilter;

const SECONDS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0,
    60.0,
];
const SIZES: [f64; 11] = [1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0];
/// Histograms keep every sample until upkeep or a scrape.
const UPKEEP: Duration = Duration::from_secs(2);

/// Logs to stderr, as filtered by `RINGWAY_LOG`.
pub fn start_logging() -> Result<()> {
    let filter = std::env::var("RINGWAY_LOG").unwrap_or_default();
    // A bare level is ringway's alone: dependencies' debug output can hold queries and credentials.
    let filter = match filter.trim().to_ascii_lowercase().as_str() {
        "" => "warn,ringway=info".to_owned(),
        level @ ("info" | "debug" | "trace") => format!("warn,ringway={level}"),
        _ => filter,
    };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("RINGWAY_LOG")?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    Ok(())
}

/// Installs the recorder and returns the `/metrics` route. Handles made before this record nothing.
pub fn start_metrics() -> Result<(axum::Router, PrometheusHandle)> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&SIZES)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS)?
        .install_recorder()?;
    describe_gauge!("ringway_build_info", "Always 1; the label gives the node's version");
    gauge!("ringway_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);

    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            upkeep.run_upkeep();
        }
    });
    let handle = recorder.clone();
    // Counting a busy node's descriptors takes long enough to stall a runtime thread.
    let scrape = async move || {
        let text = tokio::task::spawn_blocking(move || recorder.render() + &process_metrics()).await;
        ([("content-type", "text/plain; version=0.0.4; charset=utf-8")], text.unwrap_or_default())
    };
    Ok((axum::Router::new().route("/metrics", get(scrape)), handle))
}

/// Written directly, because the recorder's counters cannot hold fractions of a second.
fn process_metrics() -> String {
    let process = metrics_process::collector::collect();
    let float = |value: Option<u64>| value.map(|value| value as f64);
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let series = [
        ("process_cpu_seconds_total", "User and system CPU time", process.cpu_seconds_total),
        ("process_resident_memory_bytes", "Resident memory", float(process.resident_memory_bytes)),
        ("process_virtual_memory_bytes", "Virtual memory", float(process.virtual_memory_bytes)),
        ("process_open_fds", "Open file descriptors", float(process.open_fds)),
        ("process_max_fds", "The limit on file descriptors", float(process.max_fds)),
        ("process_start_time_seconds", "When the process started", float(process.start_time_seconds)),
        ("process_threads", "Threads", float(process.threads)),
        ("ringway_tasks", "Async tasks that are alive", Some(tasks as f64)),
    ];
    let line = |(name, help, value): (&str, &str, Option<f64>)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}\n", value?))
    };
    series.into_iter().filter_map(line).collect()
}
