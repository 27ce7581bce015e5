//! Node assignment: `GET /connection/endpoint` names the node that a client should connect to.
//!
//! Nodes report their loads into a sorted set. A request takes the first node and raises its load in one
//! atomic step, so a burst spreads evenly however many nodes it comes through.

mod expected;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use metrics::{Counter, counter, describe_counter, describe_gauge, gauge};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::expected::Expected;
use super::client_http::Refusal;
use crate::auth::Verifier;
use crate::gateway::{Client, Feature, Gateway, Hub};
use crate::protocol::ErrorCode;
use crate::router::Router;
use crate::store::{Command, Script, StateRedis};

static REPORT: Script = Script::new(concat!(include_str!("rank.lua"), include_str!("report.lua")));
static PICK: Script = Script::new(concat!(include_str!("rank.lua"), include_str!("pick.lua")));

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A node that has been silent for this long is not offered.
const SILENCE: Duration = Duration::from_secs(3);
/// A node that starts to drain, or fills up, says so this soon.
const GLANCE: Duration = Duration::from_millis(50);
const REDIS_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Assignment(Arc<Inner>);

struct Inner {
    name: String,
    url: String,
    loads: Option<Loads>,
    router: Router,
    gateway: Gateway,
    /// Clients that have connected since the last heartbeat.
    arrivals: AtomicU64,
    assigned: Counter,
    fallbacks: Counter,
    unavailable: Counter,
}

/// The sorted set.
struct Loads {
    redis: StateRedis,
    key: String,
}

impl Assignment {
    /// `url` is what clients are given for this node. Without a `state` Redis, it offers only itself.
    pub fn start(
        name: &str,
        url: &str,
        state: Option<&StateRedis>,
        router: &Router,
        gateway: &Gateway,
    ) -> Self {
        describe_counter!("ringway_assignments_total", "Requests for a node to connect to");
        describe_gauge!("ringway_assignment_pending", "Clients sent to this node that have not come yet");
        describe_gauge!("ringway_assignment_offered", "1 while this node may be offered to clients");
        let outcome = |outcome| counter!("ringway_assignments_total", "outcome" => outcome);
        let loads = |redis: &StateRedis| Loads {
            redis: redis.clone(),
            key: format!("{}assignment:1:{{loads}}", redis.prefix()),
        };
        let inner = Arc::new(Inner {
            name: name.into(),
            url: url.into(),
            loads: state.map(loads),
            router: router.clone(),
            gateway: gateway.clone(),
            arrivals: AtomicU64::new(0),
            assigned: outcome("assigned"),
            fallbacks: outcome("fallback"),
            unavailable: outcome("unavailable"),
        });
        tokio::spawn(inner.clone().report());
        Self(inner)
    }

    pub fn routes(&self, verifier: Arc<Verifier>) -> axum::Router {
        axum::Router::new().route("/connection/endpoint", get(endpoint)).with_state((self.clone(), verifier))
    }

    /// For a node that stops before its next heartbeat.
    pub async fn withdraw(self) {
        if let Some(loads) = &self.0.loads {
            loads.withdraw(&self.0.name).await;
        }
    }
}

impl Feature for Assignment {
    fn connected(&mut self, _: &mut Hub, _: &Arc<Client>) {
        self.0.arrivals.fetch_add(1, Relaxed);
    }
}

async fn endpoint(
    State((assignment, verifier)): State<(Assignment, Arc<Verifier>)>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    verifier.bearer(&headers).await?;
    let url = assignment.0.assign().await.ok_or_else(|| {
        let cause = "no node is available: all are full, draining, starting or out of reach";
        Refusal(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Internal.because(cause))
    })?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(json!({"url": url}))))
}

impl Inner {
    async fn assign(&self) -> Option<String> {
        let own = || self.is_available().then(|| self.url.clone());
        let (url, outcome) = match &self.loads {
            None => (own(), &self.assigned),
            Some(loads) => match loads.pick().await {
                Some(url) => (Some(url), &self.assigned),
                // Messaging works without the state Redis, so clients must still be able to connect.
                None => (own(), &self.fallbacks),
            },
        };
        if url.is_some() { outcome } else { &self.unavailable }.increment(1);
        url
    }

    fn is_available(&self) -> bool {
        let load = self.gateway.load();
        !load.draining && !load.is_full() && self.router.status().borrow().waiting_for.is_none()
    }

    async fn report(self: Arc<Self>) {
        let (offered, pending) = (gauge!("ringway_assignment_offered"), gauge!("ringway_assignment_pending"));
        let mut expected = Expected::default();
        if let Some(loads) = &self.loads {
            // An earlier run under this name may have left a count of assignments.
            loads.withdraw(&self.name).await;
        }
        loop {
            let (started, is_available) = (Instant::now(), self.is_available());
            offered.set(u8::from(is_available));
            let settled = expected.settle(self.arrivals.swap(0, Relaxed), started);
            match &self.loads {
                Some(loads) if is_available => {
                    let load = self.gateway.load();
                    let call =
                        REPORT.call(&[&loads.key]).arg(&self.name).arg(&self.url).arg(load.connections);
                    let call = call.arg(load.capacity).arg(settled).arg(SILENCE.as_millis() as u64);
                    if let Ok(assigned) = loads.redis.run(call).await {
                        pending.set(expected.assigned(assigned, started) as f64);
                    }
                }
                Some(loads) => {
                    loads.withdraw(&self.name).await;
                    expected = Expected::default();
                    pending.set(0);
                }
                None => {}
            }
            while started.elapsed() < HEARTBEAT && self.is_available() == is_available {
                sleep(GLANCE).await;
            }
        }
    }
}

impl Loads {
    async fn pick(&self) -> Option<String> {
        timeout(REDIS_PATIENCE, self.redis.run(PICK.call(&[&self.key]))).await.ok()?.ok()?
    }

    /// If this fails, the node's record lapses by itself.
    async fn withdraw(&self, node: &str) {
        let record = self.redis.run::<()>(Command::new("DEL", &format!("{}:{node}", self.key)));
        _ = tokio::join!(record, self.redis.run::<()>(Command::new("ZREM", &self.key).arg(node)));
    }
}
