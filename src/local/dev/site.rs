//! The demo's HTTP routes. Only the demo page itself may call those that give tokens or change the ring.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};

use super::buttons::{Action, Buttons};
use super::visit;
use crate::local::Cluster;
use crate::web;

pub async fn routes(cluster: Arc<Cluster>, port: u16) -> Result<Router> {
    type Shared = State<Arc<Buttons>>;
    let buttons = Arc::new(Buttons::new(cluster.clone()).await?);
    let routes = web::demo_page()
        .route("/demo/session", post(async move || reply(visit::start(&cluster).await)))
        .route("/demo/ring", post(async |buttons: Shared| reply(buttons.view().await)))
        .route(
            "/demo/locate",
            post(async |buttons: Shared, Json(ids): Json<Vec<String>>| reply(buttons.locate(&ids).await)),
        )
        .route(
            "/demo/{action}",
            post(async |buttons: Shared, Path(action): Path<Action>| reply(buttons.press(action).await)),
        );
    Ok(routes.with_state(buttons).layer(middleware::from_fn_with_state(port, own_page_only)))
}

fn reply(outcome: Result<impl serde::Serialize>) -> Response {
    outcome.map(Json).map_err(|error| (StatusCode::CONFLICT, format!("{error:#}"))).into_response()
}

/// Any site can make a browser send requests to loopback. Origin gives it away, and Host gives away one
/// that has pointed its own name at 127.0.0.1.
async fn own_page_only(State(port): State<u16>, request: Request, next: Next) -> Response {
    let headers = request.headers().clone();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let host = header(header::HOST);
    let (name, named_port) = host.split_once(':').unwrap_or((host, "80"));
    if !matches!(name, "127.0.0.1" | "localhost") || named_port != port.to_string() {
        return (StatusCode::FORBIDDEN, format!("open the demo as http://127.0.0.1:{port}/")).into_response();
    }
    if request.method() == Method::POST && header(header::ORIGIN) != format!("http://{host}") {
        return (StatusCode::FORBIDDEN, "only the demo page may call this").into_response();
    }
    next.run(request).await
}
