//! The client listener: accepts sockets, speaks TLS and HTTP on them, and hands upgraded ones to a worker.
//!
//! Every stage has a deadline, so a socket that stalls before it is a client does not stay.

use std::convert::Infallible;
use std::io::{ErrorKind, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower_http::cors::{AllowOrigin, CorsLayer};

use super::reasons::{ACCEPT_FAILED, HANDSHAKE_TIMEOUT, HTTP_LIMIT, NODE_FULL};
use super::socket::Transport;
use super::{Gateway, Settings, meters, websocket};
use crate::protocol::Encoding;

const PROTOBUF: &str = "centrifuge-protobuf";
const JSON: &str = "centrifuge-json";
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// Ends a keep-alive connection that never reads its answers, which no other deadline does.
const HTTP_LIFETIME: Duration = Duration::from_secs(300);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn tls_acceptor(settings: &Settings) -> anyhow::Result<Option<TlsAcceptor>> {
    let (cert_file, key_file) = match (&settings.tls_cert_file, &settings.tls_key_file) {
        (None, None) => return Ok(None),
        (Some(cert_file), Some(key_file)) => (cert_file, key_file),
        _ => anyhow::bail!("TLS needs both tls_cert_file and tls_key_file"),
    };
    let chain = CertificateDer::pem_file_iter(cert_file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", cert_file.display()))?;
    // The parser's error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key_file)
        .ok()
        .with_context(|| format!("cannot read a PEM private key from {}", key_file.display()))?;
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("tls_cert_file and tls_key_file are not a certificate and its key")?;
    Ok(Some(Arc::new(config).into()))
}

pub(super) async fn accept(gateway: Gateway, listener: TcpListener, routes: axum::Router) -> Infallible {
    let origins = gateway.settings().allowed_origins.clone();
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| origins.allow(origin.as_bytes())))
        .allow_methods([Method::GET, Method::POST])
        .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE])
        .max_age(Duration::from_secs(3600));
    let routes = (routes.layer(cors))
        .route("/connection/websocket", get(upgrade).with_state(gateway.clone()))
        .layer(middleware::from_fn_with_state(gateway.clone(), guard));

    let (mut sockets, mut failing) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = sockets.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                failing = false;
                if sockets.len()
                    < gateway.settings().max_http_connections.min(gateway.0.census.spare_sockets())
                {
                    sockets.spawn(serve_socket(gateway.clone(), stream, routes.clone()));
                } else {
                    turn_away(stream, gateway.0.tls.is_none());
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // Most often there is no descriptor left, and trying again at once would spin.
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept clients: {error}");
                }
                meters::refused(ACCEPT_FAILED);
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn turn_away(stream: TcpStream, is_plain: bool) {
    meters::refused(HTTP_LIMIT);
    if is_plain && let Ok(mut stream) = stream.into_std() {
        let answer = format!("HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\n{HTTP_LIMIT}\n");
        // One attempt: the socket is closed either way.
        let _ = stream.write(answer.as_bytes());
    }
}

async fn serve_socket(gateway: Gateway, stream: TcpStream, routes: axum::Router) {
    let patience = gateway.settings().handshake_timeout;
    if stream.set_nodelay(true).is_err() {
        return;
    }
    let transport = match &gateway.0.tls {
        None => Transport::Left(stream),
        // Boxed so that sockets without TLS do not carry its state.
        Some(tls) => match Box::pin(timeout(patience, tls.accept(stream))).await {
            Ok(Ok(stream)) => Transport::Right(Box::new(stream)),
            Ok(Err(_)) => return meters::refused("TLS handshake failed"),
            Err(_) => return meters::refused(HANDSHAKE_TIMEOUT),
        },
    };
    let (routes, was_used) = (TowerToHyperService::new(routes), AtomicBool::new(false));
    let service = service_fn(|request: Request<hyper::body::Incoming>| {
        was_used.store(true, Relaxed);
        routes.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(transport), service)
            .with_upgrades()
    );
    match timeout(HTTP_LIFETIME, connection.as_mut()).await {
        // The same timeout ends a keep-alive connection that is merely idle.
        Ok(Err(error)) if error.is_timeout() && !was_used.load(Relaxed) => meters::refused(HANDSHAKE_TIMEOUT),
        Ok(Err(error)) if error.is_parse() => meters::refused("bad handshake"),
        Ok(_) => {}
        Err(_) => {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(patience, connection).await;
        }
    }
}

/// Keeps out pages of other origins, and requests whose body never ends.
async fn guard(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let Settings { allowed_origins, handshake_timeout, .. } = gateway.settings();
    if request.headers().get(header::ORIGIN).is_some_and(|origin| !allowed_origins.allow(origin.as_bytes())) {
        return refuse(StatusCode::FORBIDDEN, "origin not in allowed_origins");
    }
    let response = timeout(*handshake_timeout, next.run(request)).await;
    response.unwrap_or_else(|_| refuse(StatusCode::REQUEST_TIMEOUT, "request timeout"))
}

async fn upgrade(State(gateway): State<Gateway>, mut request: Request) -> Response {
    let protocol = [PROTOBUF, JSON]
        .into_iter()
        .find(|known| websocket::offered_protocols(request.headers()).any(|offered| offered == *known));
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let is_protobuf = protocol == Some(PROTOBUF)
        || query.any(|pair| matches!(pair, "format=protobuf" | "cf_protocol=protobuf"));
    let encoding = if is_protobuf { Encoding::Protobuf } else { Encoding::Json };

    let response = websocket::accept(&request, protocol);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        meters::refused("bad handshake");
        return response;
    }
    if let Some(close) = gateway.0.refusal() {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, meters::reason(&close));
    }
    let Some(seat) = gateway.0.census.take_seat() else {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, NODE_FULL);
    };
    let upgraded = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let Ok(Ok(parts)) = upgraded.await.map(|upgraded| upgraded.downcast::<TokioIo<Transport>>()) else {
            return;
        };
        // A copy, because the original keeps hyper's whole buffer alive.
        let (transport, early) = (parts.io.into_inner(), parts.read_buf.to_vec());
        gateway.0.inboxes[seat.worker].run(move |worker| worker.adopt(transport, encoding, seat, early));
    });
    response
}

fn refuse(status: StatusCode, reason: &'static str) -> Response {
    meters::refused(reason);
    (status, [(header::CONNECTION, "close")], format!("{reason}\n")).into_response()
}
