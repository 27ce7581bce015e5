//! The read-only status page's data: this node's view of etcd, and a few metrics from every node.
//!
//! It shows no setting and no password. However many people watch, the other nodes are asked at most
//! once per [`FRESH_FOR`], and never while nobody does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use futures_util::future::join_all;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::cluster::{Registration, Snapshot, unix_millis};
use crate::ring::{Layout, Shard};
use crate::router::Router;

const FRESH_FOR: Duration = Duration::from_millis(250);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
const SHOWN: [&str; 7] = [
    "ringway_connections",
    "ringway_deliveries_total",
    "ringway_draining",
    "ringway_etcd_up",
    "ringway_gaps_total",
    "ringway_handover_progress_ratio",
    "ringway_shard_published_total",
];

/// One node's metrics at one moment on its own clock, from which the page works out rates.
#[derive(Serialize, Deserialize)]
struct Reading {
    id: String,
    at: u64,
    series: BTreeMap<String, f64>,
}

struct Sources {
    router: Router,
    metrics: PrometheusHandle,
    http: reqwest::Client,
    last: Mutex<Option<(Instant, Value)>>,
}

pub fn routes(router: &Router, metrics: PrometheusHandle) -> anyhow::Result<axum::Router> {
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let http = http.timeout(PEER_TIMEOUT).build()?;
    let sources = Sources { router: router.clone(), metrics, http, last: Mutex::default() };
    Ok(crate::web::status_page()
        .route("/status/node", get(async |sources: State<Arc<Sources>>| Json(sources.own_reading())))
        .route("/status/cluster", get(async |sources: State<Arc<Sources>>| Json(sources.cluster().await)))
        .with_state(Arc::new(sources)))
}

impl Sources {
    fn own_reading(&self) -> Reading {
        let text = self.metrics.render();
        let samples = text.lines().filter_map(|line| line.rsplit_once(' '));
        let shown =
            samples.filter(|(series, _)| series.split('{').next().is_some_and(|name| SHOWN.contains(&name)));
        let series = shown.filter_map(|(series, value)| Some((series.into(), value.parse().ok()?))).collect();
        Reading { id: self.router.id(), at: unix_millis(), series }
    }

    /// `None` for a node that does not answer, and for a program that only embeds the router.
    async fn reading(&self, node: &Registration) -> Option<Reading> {
        if node.id == self.router.id() {
            return Some(self.own_reading());
        }
        let url = format!("{}/status/node", node.details.get("internal_url")?.trim_end_matches('/'));
        let reading: Reading = self.http.get(url).send().await.ok()?.json().await.ok()?;
        // A loopback URL registered on another host leads back to a different node.
        (reading.id == node.id).then_some(reading)
    }

    async fn cluster(&self) -> Value {
        let mut last = self.last.lock().await;
        if let Some((_, view)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return view.clone();
        }
        let snapshot = self.router.snapshot().unwrap_or_default();
        let readings = join_all(snapshot.nodes.iter().map(|node| self.reading(node))).await;
        let mut view = describe(&snapshot, readings);
        view["own"] = json!(self.own_reading());
        view["waiting_for"] = json!(self.router.status().borrow().waiting_for);
        *last = Some((Instant::now(), view.clone()));
        view
    }
}

fn describe(snapshot: &Snapshot, readings: Vec<Option<Reading>>) -> Value {
    let shard = |shard: &Shard| {
        json!({
            "name": shard.name,
            "weight": shard.weight,
            "address": shard.address.to_string(),
            "dead": snapshot.is_dead(shard),
            "cut_off": snapshot.cut_off_from(shard).map(|node| &node.name).collect::<Vec<_>>(),
        })
    };
    let ring = |layout: &Layout| layout.shards.iter().map(shard).collect::<Vec<_>>();
    let routing = snapshot.state.as_ref().map(|state| {
        json!({
            "version": state.version,
            "phase": state.phase,
            "by": state.change.by,
            "started_at": state.change.started_at,
            "from": ring(&state.from),
            "to": ring(&state.to),
        })
    });
    let nodes = snapshot.nodes.iter().zip(readings).map(|(node, reading)| {
        json!({
            "id": node.id,
            "name": node.name,
            "release": node.release,
            "acknowledged": node.acknowledged,
            "coordinator": snapshot.coordinator().is_some_and(|first| first.id == node.id),
            "reading": reading,
        })
    });
    json!({
        "routing": routing,
        "refusal": snapshot.state.as_ref().and(snapshot.wanted().err()).map(|cause| cause.to_string()),
        "standbys": snapshot.free_standbys().count(),
        "nodes": nodes.collect::<Vec<_>>(),
    })
}
