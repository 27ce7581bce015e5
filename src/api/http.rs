//! The HTTP side of the API: the key check, the body limit, and how outcomes become responses.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Methods;
use super::methods::{BATCH, Outcome, parse};
use crate::protocol::{Error, ErrorCode};

/// The largest request body, in bytes.
pub const MAX_BODY: usize = 16 << 20;

struct Api {
    methods: Methods,
    /// Digests are compared, so that timing gives away neither the key's bytes nor its length.
    key: Option<Digest>,
}

/// The API's routes. Without a key, every call is refused.
pub fn routes(methods: Methods, key: Option<&str>) -> Router {
    let key = key.map(|key| digest(&SHA256, key.as_bytes()));
    Router::new()
        .route("/api", get(list).post(call))
        .route("/api/{method}", post(call))
        .with_state(Arc::new(Api { methods, key }))
}

/// A refusal that comes before any method runs.
struct Refusal(StatusCode, Error);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(Outcome::<()>::Error(self.1))).into_response()
    }
}

impl Api {
    fn authorize(&self, request: &Parts) -> Result<(), Refusal> {
        let refuse = |cause| Refusal(StatusCode::UNAUTHORIZED, ErrorCode::Unauthorized.because(cause));
        let key = self.key.ok_or_else(|| refuse("this node has no API key set"))?;
        let offered = offered_key(request).ok_or_else(|| refuse("the X-API-Key header is missing"))?;
        verify_slices_are_equal(offered.as_ref(), key.as_ref()).map_err(|_| refuse("wrong API key"))
    }

    async fn answer(&self, method: &str, body: &RawValue) -> Result<Response, Error> {
        /// The older form, posted to `/api` itself.
        #[derive(Deserialize)]
        struct Named<'a> {
            method: String,
            #[serde(borrow)]
            params: &'a RawValue,
        }
        let result = match method {
            BATCH => return Ok(Json(self.methods.batch(body).await?).into_response()),
            "" => {
                let Named { method, params } = parse(body)?;
                self.methods.call(&method, params).await?
            }
            method => self.methods.call(method, body).await?,
        };
        Ok(Json(Outcome::Result(result)).into_response())
    }
}

fn offered_key(request: &Parts) -> Option<Digest> {
    let hash = |key: &[u8]| digest(&SHA256, key);
    if let Some(key) = request.headers.get("x-api-key") {
        return Some(hash(key.as_bytes()));
    }
    let authorization = request.headers.get("authorization").and_then(|it| it.to_str().ok()?.split_once(' '));
    if let Some((_, key)) = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("apikey")) {
        return Some(hash(key.as_bytes()));
    }
    let mut query = url::form_urlencoded::parse(request.uri.query()?.as_bytes());
    query.find(|(name, _)| name == "api_key").map(|(_, key)| hash(key.as_bytes()))
}

async fn list(State(api): State<Arc<Api>>, request: Parts) -> Result<Response, Refusal> {
    api.authorize(&request)?;
    Ok(Json(serde_json::json!({"methods": api.methods.names().collect::<Vec<_>>()})).into_response())
}

async fn call(State(api): State<Arc<Api>>, request: Request) -> Result<Response, Refusal> {
    let (request, body) = request.into_parts();
    api.authorize(&request)?;
    let body = axum::body::to_bytes(body, MAX_BODY).await.map_err(|_| {
        let cause = format!("the body is cut short, or larger than the limit of {MAX_BODY} bytes");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::BadRequest.because(cause))
    })?;
    // A task of its own: a caller that hangs up must not stop a method between two of its steps.
    let answer = tokio::spawn(async move {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let body = serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
            let error = ErrorCode::BadRequest.because(format_args!("the body is not JSON: {error}"));
            Refusal(StatusCode::BAD_REQUEST, error)
        })?;
        let method = request.uri.path().strip_prefix("/api/").unwrap_or_default();
        Ok(api.answer(method, body).await.unwrap_or_else(|error| failure(error, &request)))
    });
    answer.await.map_err(|_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, ErrorCode::Internal.into()))?
}

/// A method's error has status 200, unless the caller asks for HTTP statuses.
fn failure(error: Error, request: &Parts) -> Response {
    if request.headers.get("x-centrifugo-error-mode").is_none_or(|mode| mode != "transport") {
        return Json(Outcome::<()>::Error(error)).into_response();
    }
    let statuses = [
        (ErrorCode::Internal, StatusCode::INTERNAL_SERVER_ERROR),
        (ErrorCode::UnknownChannel, StatusCode::NOT_FOUND),
        (ErrorCode::MethodNotFound, StatusCode::NOT_FOUND),
        (ErrorCode::PermissionDenied, StatusCode::FORBIDDEN),
        (ErrorCode::TooManyRequests, StatusCode::TOO_MANY_REQUESTS),
        (ErrorCode::UnrecoverablePosition, StatusCode::RANGE_NOT_SATISFIABLE),
    ];
    let status = statuses.into_iter().find(|(code, _)| error.is(*code));
    (status.map_or(StatusCode::BAD_REQUEST, |(_, status)| status), Json(error)).into_response()
}
