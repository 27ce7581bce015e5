//! `/healthz` (the process answers) and `/readyz` (it should be given clients).
//!
//! Readiness follows the router and the drain alone: no single shard, state Redis or database decides it.

use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;

use crate::router::Router;

/// Where a node is in its life.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Starting,
    Serving,
    Draining,
}

pub fn routes(router: &Router, stage: watch::Receiver<Stage>) -> axum::Router {
    let status = router.status();
    let ready = async move || {
        let unready = match (*stage.borrow(), &status.borrow().waiting_for) {
            (Stage::Draining, _) => "draining".to_owned(),
            (_, Some(what)) => format!("waiting for {what}"),
            (Stage::Starting, None) => "starting".to_owned(),
            (Stage::Serving, None) => return (StatusCode::OK, "ready\n".to_owned()),
        };
        (StatusCode::SERVICE_UNAVAILABLE, unready + "\n")
    };
    axum::Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}
