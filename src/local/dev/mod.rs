//! `ringway dev`: a whole cluster on loopback, with a demo page in front of it.

mod buttons;
mod site;
mod visit;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Cluster, EtcdOptions};

const NODES: u16 = 2;
const ETCD_PORT: u16 = 2379;
/// Node N prefers these ports plus N.
const NODE_PORTS: (u16, u16) = (8000, 9000);
/// The user's other `RINGWAY_*` variables may describe a real cluster, and do not reach the nodes.
const PASSED_ON: [&str; 3] = ["RINGWAY_LOG", "RINGWAY_WEBHOOK_SECRET", "RINGWAY_WEBHOOK_SECRET_FILE"];

const OPEN_CHANNELS: &str = r#"
[channels]
subscribe = "authenticated"
publish = "authenticated"

[namespaces.feed]
subscribe = "authenticated"
publish = "owner"
history_size = 100
history_ttl = "5m"
presence = true
join_leave = true
"#;

const DEMO_CHANNELS: &str = r#"
[namespaces.demo_plain]
subscribe = "authenticated"
publish = "authenticated"

[namespaces.demo_history]
subscribe = "authenticated"
publish = "authenticated"
history_size = 100
history_ttl = "1m"
"#;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The demo page's port. If it is taken, a free one is used
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// A config file for the nodes, instead of the built-in open channels. Paths in it must be absolute
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Runs the cluster until SIGINT or SIGTERM.
pub async fn run(args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = serve(args) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn serve(args: Args) -> Result<()> {
    let channels = match &args.config {
        Some(file) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?
        }
        None => OPEN_CHANNELS.into(),
    };
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await {
        Ok(listener) => listener,
        Err(error) => {
            eprintln!("Port {} is not available ({error}); using a free one.", args.port);
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
        }
    };
    let page = listener.local_addr()?;
    let program = std::env::current_exe()?;

    eprintln!("Starting etcd, Redis and {NODES} nodes...");
    let cluster = start_cluster(&program, &channels).await?;
    let env_file = cluster.dir().join("env");
    std::fs::write(&env_file, shell_settings(&cluster, &program))?;
    println!("{}", welcome(&cluster, page, &env_file));
    let cluster = Arc::new(cluster);
    Ok(axum::serve(listener, site::routes(cluster, page.port()).await?).await?)
}

async fn start_cluster(program: &Path, channels: &str) -> Result<Cluster> {
    let origins = ("RINGWAY_ALLOWED_ORIGINS".into(), "http://127.0.0.1:*,http://localhost:*".into());
    let passed_on = PASSED_ON.into_iter().filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    let mut cluster = Cluster::builder()
        .etcd(EtcdOptions { port: Some(ETCD_PORT), ..EtcdOptions::default() })
        .shards(4)
        .spares(2)
        .standbys(1)
        .state()
        .nodes(0, program)
        .config(channels)
        .config(DEMO_CHANNELS)
        .each_node(|node| node.env.extend(passed_on.chain([origins])))
        .start()
        .await?;
    for number in 1..=NODES {
        let ports = (Some(NODE_PORTS.0 + number), Some(NODE_PORTS.1 + number));
        cluster.spawn_node(|node| (node.port, node.internal_port) = ports).await?.ready().await?;
    }
    Ok(cluster)
}

/// The secrets go in a private file, which keeps them out of terminal logs.
fn shell_settings(cluster: &Cluster, program: &Path) -> String {
    let programs = program.parent().unwrap_or(program).display().to_string().replace('\'', r"'\''");
    format!(
        "export RINGWAY_ETCD={}\nexport RINGWAY_TOKEN_SECRET={}\nexport RINGWAY_API_KEY={}\n\
         export PATH='{programs}':\"$PATH\"\n",
        cluster.etcd.urls().join(","),
        cluster.secrets().token_secret,
        cluster.secrets().api_key,
    )
}

fn welcome(cluster: &Cluster, page: SocketAddr, env_file: &Path) -> String {
    let nodes = cluster.nodes.iter().map(|node| {
        let (clients, status) = (node.websocket_url(), node.internal_url("/"));
        format!("  {}  {clients}\n          status {status}  log {}/log\n", node.name(), node.dir().display())
    });
    format!(
        r#"
  Demo    http://{page}/
{nodes}
In another terminal, try:

  . {env_file}    # addresses and this run's secrets
  ring-admin status
  ring-admin apply --yes p_1 p_2 p_3 p_4 p_5 p_6    # resize while the demo runs
  ringway token alice
  curl -s -H "X-API-Key: $RINGWAY_API_KEY" -d '{{"channel":"news","data":"hello"}}' {publish}

Ctrl-C stops everything and deletes its data."#,
        nodes = nodes.collect::<String>(),
        env_file = env_file.display(),
        publish = cluster.nodes[0].internal_url("/api/publish"),
    )
}
