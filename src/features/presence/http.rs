//! `POST /presence`: a heartbeat and a query in one, for clients that have no socket.

use std::future::ready;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;

use super::Presence;
use super::answer::Query;
use crate::api::Methods;
use crate::auth::{MAX_USER_LEN, Verifier};
use crate::features::client_http::Refusal;
use crate::features::json::parse;
use crate::protocol::{Empty, ErrorCode};

/// Room for an ID's quotes, comma and indentation.
const BYTES_PER_USER: usize = MAX_USER_LEN + 64;

impl Presence {
    pub fn routes(&self, verifier: Arc<Verifier>) -> axum::Router {
        axum::Router::new().route("/presence", post(poll)).with_state((self.clone(), verifier))
    }

    /// For a node that lacks a store: the API method and the route, which say so.
    pub fn unavailable(methods: &mut Methods) -> axum::Router {
        let error = || ErrorCode::NotAvailable.because("online status needs a state Redis and a database");
        methods.add("presence.get", move |Empty {}| ready(Err::<(), _>(error())));
        axum::Router::new()
            .route("/presence", post(move || ready(Refusal(StatusCode::NOT_IMPLEMENTED, error()))))
    }
}

async fn poll(
    State((presence, verifier)): State<(Presence, Arc<Verifier>)>,
    request: Request,
) -> Result<Response, Refusal> {
    let (request, body) = request.into_parts();
    let viewer = verifier.bearer(&request.headers).await?;
    let max_users = presence.0.settings.max_users;
    let max_bytes = max_users.saturating_mul(BYTES_PER_USER);
    let body = axum::body::to_bytes(body, max_bytes).await.map_err(|_| {
        let cause = format!("the body is cut short, or larger than the limit of {max_bytes} bytes");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::LimitExceeded.because(cause))
    })?;
    let users = parse::<Query>(&body).and_then(|query| query.users(max_users));
    let users = users.map_err(|error| Refusal(StatusCode::BAD_REQUEST, error))?;
    presence.0.meters.polls.increment(1);
    presence.0.roster.heartbeat(&viewer);
    let answer = presence.ask(&viewer, &users).await.encode();
    let json = header::HeaderValue::from_static("application/json");
    Ok(([(header::CONTENT_TYPE, json)], answer).into_response())
}
