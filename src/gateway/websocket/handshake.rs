//! The opening handshake: checks an upgrade request and builds its answer.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tungstenite::handshake::derive_accept_key;

/// Answers an upgrade request: with 101 and the chosen subprotocol, or with a refusal that says what is wrong.
pub fn accept<B>(request: &Request<B>, protocol: Option<&'static str>) -> Response {
    let headers = request.headers();
    let names = |name, token: &str| list(headers, name).any(|item| item.eq_ignore_ascii_case(token));
    let is_upgrade = request.method() == Method::GET
        && names(header::CONNECTION, "upgrade")
        && names(header::UPGRADE, "websocket");
    let Some(key) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_upgrade) else {
        return (StatusCode::BAD_REQUEST, "this address takes WebSocket connections only\n").into_response();
    };
    if !names(header::SEC_WEBSOCKET_VERSION, "13") {
        let supported = [(header::SEC_WEBSOCKET_VERSION, "13")];
        return (StatusCode::UPGRADE_REQUIRED, supported, "WebSocket version 13 is required\n")
            .into_response();
    }
    (
        StatusCode::SWITCHING_PROTOCOLS,
        [(header::CONNECTION, "Upgrade"), (header::UPGRADE, "websocket")],
        [(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))],
        protocol.map(|protocol| [(header::SEC_WEBSOCKET_PROTOCOL, protocol)]),
        Body::empty(),
    )
        .into_response()
}

pub fn offered_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    list(headers, header::SEC_WEBSOCKET_PROTOCOL)
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}
