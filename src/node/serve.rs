//! A node's life, from binding its ports to leaving the cluster.
//!
//! It stops in the order that loses nothing: unready, clients closed, API calls finished, features
//! flushed, publishes answered, registration removed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::{info, warn};

use super::features::Features;
use super::health::{self, Stage};
use super::setup::Setup;
use super::{Config, status, telemetry};
use crate::api;
use crate::cluster::Secret;
use crate::gateway::Gateway;
use crate::router::Router;
use crate::store::{DATABASE_DETAIL, Database, StoreError};

/// The kernel caps it. A node's clients all reconnect at once when it dies.
const BACKLOG: u32 = 65535;
/// How long a starting node waits for the database before it routes without it.
const DATABASE_PATIENCE: Duration = Duration::from_secs(2);
/// How long each step after the drain may take.
const STEP_PATIENCE: Duration = Duration::from_secs(3);

/// Runs a node until SIGTERM, SIGINT or `ring-admin node drain`. A second signal cuts the drain short.
pub async fn serve(mut config: Config) -> Result<()> {
    let mut signals = Signals::new()?;
    telemetry::start_logging()?;
    let (metrics, recorder) = telemetry::start_metrics()?;
    let clients = bind(&mut config.listen).context("--listen")?;
    let internal = bind(&mut config.internal_listen).context("--internal-listen")?;
    let mut setup = Setup::new(&config)?;
    setup.warnings.iter().for_each(|warning| warn!("{warning}"));
    if let Some(identity) = database_identity(setup.database.as_ref()).await {
        setup.router.details.insert(DATABASE_DETAIL.into(), identity);
    }

    let router = Router::start(setup.router.clone())?;
    let run = async {
        let gateway = Gateway::new(
            config.clients.clone(),
            router.clone(),
            setup.verifier.clone(),
            setup.namespaces.clone(),
        )?;
        let features = Features::start(&config, &setup, &router, &gateway)?;
        let (stage, stages) = watch::channel(Stage::Starting);
        let routes = api::routes(features.methods, setup.api_key.as_ref().map(Secret::expose))
            .merge(health::routes(&router, stages))
            .merge(metrics)
            .merge(status::routes(&router, recorder)?);
        let close_internal = serve_internal(internal, routes);
        let mut serving =
            tokio::spawn(gateway.clone().serve(clients, features.client_routes, features.plugins));
        info!(name = setup.router.name, clients = %config.listen, internal = %config.internal_listen, "listening");

        let outcome = tokio::select! {
            () = signals.next() => Ok(()),
            outcome = stay(&router, setup.database.as_ref(), &stage) => outcome,
            failure = &mut serving => return failure?.map(|never| match never {}),
        };
        stage.send_replace(Stage::Draining);
        info!("draining");
        tokio::select! {
            () = gateway.drain() => {}
            () = signals.next() => warn!("a second signal has cut the drain short"),
        }
        step("API calls", STEP_PATIENCE, close_internal).await;
        for flush in features.flushes {
            step("a feature's last writes", STEP_PATIENCE, flush).await;
        }
        setup.webhooks.close(STEP_PATIENCE).await;
        outcome
    };
    let outcome = run.await;
    // A publish to a dead shard is answered only after a failover.
    step("etcd and the shards", STEP_PATIENCE + 2 * config.shard_timeout, router.leave()).await;
    info!("stopped");
    outcome
}

/// Marks the node as serving once it has joined, and returns when an operator asks it to drain.
async fn stay(router: &Router, database: Option<&Database>, stage: &watch::Sender<Stage>) -> Result<()> {
    let mut status = router.status();
    status.wait_for(|status| status.waiting_for.is_none() || status.drain_requested).await?;
    if let Some(database) = database {
        match timeout(DATABASE_PATIENCE, database.join_cluster(router)).await {
            Ok(Err(StoreError::Settings(cause))) => bail!(cause),
            Ok(Err(error)) => warn!("{error}"),
            Ok(Ok(())) | Err(_) => {}
        }
    }
    stage.send_replace(Stage::Serving);
    status.wait_for(|status| status.drain_requested).await?;
    Ok(())
}

async fn database_identity(database: Option<&Database>) -> Option<String> {
    match timeout(DATABASE_PATIENCE, database?.identity()).await {
        Ok(Ok(identity)) => return Some(identity.to_owned()),
        Ok(Err(error)) => warn!("starting without the database for now: {error}"),
        Err(_) => warn!("starting without the database for now: it has not answered"),
    }
    None
}

/// Binds, and writes back the port that the system chose for port 0.
fn bind(address: &mut SocketAddr) -> Result<TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = listen(*address).with_context(|| format!("cannot listen on {address}"))?;
    *address = listener.local_addr()?;
    Ok(listener)
}

/// Serves at once. Awaiting the result closes the listener and waits for the requests under way.
fn serve_internal(listener: TcpListener, routes: axum::Router) -> impl Future<Output = ()> {
    let (close, closed) = oneshot::channel::<()>();
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = closed.await });
    let server = tokio::spawn(server.into_future());
    async {
        drop(close);
        _ = server.await;
    }
}

async fn step(what: &str, patience: Duration, step: impl Future<Output = ()>) {
    if timeout(patience, step).await.is_err() {
        warn!("gave up waiting for {what}");
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
