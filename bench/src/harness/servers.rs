//! Starts ringway or a peer, and says how to reach it.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ringway::local::{Cluster, ClusterBuilder, Launch, Node, Port, Process, Ready, Redis, find_program};
use ringway_bench::{
    Graph, Plan,
    dialect::{Bun, Centrifugo, Dialect, SocketIo},
};

use super::{Bench, Kind};

/// The namespace that keeps history. A server given by URL needs it too, and `feed`.
pub const HISTORY: &str = "log";

const NAMESPACES: &str = r#"
[namespaces.feed]
subscribe = "authenticated"
publish = "authenticated"

[namespaces.log]
subscribe = "authenticated"
publish = "authenticated"
history_size = 100
history_ttl = "5m"
"#;

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// Dropping it stops whatever was started for it.
pub struct Server {
    pub name: String,
    pub urls: Vec<String>,
    pub token_secret: String,
    /// The base URL of the HTTP API, and its key.
    pub api: Option<(String, String)>,
    /// The server's process, then the others that work for it. Empty if unknown.
    pub pids: Vec<u32>,
    /// Whether the generator has a core to itself.
    is_pinned: bool,
    peer_dialect: Option<Arc<dyn Dialect>>,
    cluster: Option<Cluster>,
    _peer: Option<(Process, Redis)>,
}

impl Server {
    fn new(name: &str, urls: Vec<String>, pids: Vec<u32>, is_pinned: bool) -> Self {
        let (name, token_secret) = (name.into(), String::new());
        Self {
            name,
            urls,
            token_secret,
            api: None,
            pids,
            is_pinned,
            peer_dialect: None,
            cluster: None,
            _peer: None,
        }
    }

    fn ringway(cluster: Cluster, is_pinned: bool) -> Self {
        let stores = cluster.shards.iter().map(|shard| &shard.redis).chain(&cluster.state);
        let pids =
            cluster.nodes.iter().map(|node| node.pid()).chain(stores.map(|redis| redis.pid())).collect();
        let secrets = cluster.secrets().clone();
        let urls = cluster.nodes.iter().map(Node::websocket_url).collect();
        Self {
            token_secret: secrets.token_secret,
            api: cluster.nodes.first().map(|node| (node.internal_url("/api"), secrets.api_key)),
            cluster: Some(cluster),
            ..Self::new("ringway", urls, pids, is_pinned)
        }
    }

    /// # Panics
    /// Unless this is ringway.
    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("only ringway has a cluster")
    }
}

impl Bench {
    /// Nodes with default settings, one shard and a state Redis, to be added to.
    pub fn cluster(&self, nodes: usize) -> Result<ClusterBuilder> {
        let beside = std::env::current_exe()?.with_file_name("ringway");
        let program = self.options.ringway.clone().unwrap_or(beside);
        Ok(Cluster::builder().shards(1).state().nodes(nodes, program).config(NAMESPACES))
    }

    /// Starts a cluster on the server's core.
    pub async fn ringway(&self, cluster: ClusterBuilder) -> Result<Server> {
        Ok(Server::ringway(self.cores.pinned(cluster.start()).await?, self.cores.is_pinning()))
    }

    /// Starts a cluster that shares every core with the generator.
    pub async fn ringway_unpinned(&self, cluster: ClusterBuilder) -> Result<Server> {
        Ok(Server::ringway(self.cores.shared(cluster.start()).await?, false))
    }

    /// Starts a fresh server, with its Redis, on the server's core.
    pub async fn start(&self, kind: Kind) -> Result<Server> {
        match kind {
            Kind::Ringway => self.ringway(self.cluster(1)?).await,
            Kind::Bun => {
                let bun = Path::new(PEERS).join("node_modules/.bin/bun").canonicalize();
                let bun = bun.context("Bun is not installed: run `npm ci` in bench/peers")?;
                self.cores.pinned(self.peer("bun", &bun, "/", Arc::new(Bun))).await
            }
            Kind::SocketIo => {
                let (node, path) = (find_program("node", "nodejs")?, "/socket.io/?EIO=4&transport=websocket");
                self.cores.pinned(self.peer("socket-io", &node, path, Arc::new(SocketIo))).await
            }
            Kind::Url => self.cores.pinned(async { self.given() }).await,
        }
    }

    async fn peer(
        &self,
        name: &str,
        runtime: &Path,
        path: &str,
        dialect: Arc<dyn Dialect>,
    ) -> Result<Server> {
        let (redis, port) = (Redis::start().await?, Port::free()?);
        let launch = Launch::new(name, runtime, Ready::Listening(port.address()))
            .args([format!("{PEERS}/{name}.js")])
            .env("NODE_ENV", "production")
            .env("DO_NOT_TRACK", "1")
            .env("PORT", &port.number().to_string())
            .env("REDIS_PORT", &redis.address().port().to_string());
        let process = launch.start().await?;
        let urls = vec![format!("ws://{}{path}", port.address())];
        let server = Server::new(name, urls, vec![process.pid(), redis.pid()], self.cores.is_pinning());
        Ok(Server { peer_dialect: Some(dialect), _peer: Some((process, redis)), ..server })
    }

    fn given(&self) -> Result<Server> {
        let options = &self.options;
        let url = options.url.clone().context("--servers names url, but there is no --url")?;
        Ok(Server {
            token_secret: options.token_secret.clone().unwrap_or_default(),
            api: options.api_url.clone().zip(options.api_key.clone()),
            ..Server::new(&options.name, vec![url], options.pids.clone(), self.cores.is_pinning())
        })
    }

    /// Traffic for `server` on plain channels, at `--rate` or 50,000 deliveries a second.
    pub fn plan(&self, server: &Server, graph: Graph) -> Plan {
        let encoding = if self.options.protobuf { Centrifugo::protobuf } else { Centrifugo::json };
        Plan {
            dialect: server.peer_dialect.clone().unwrap_or_else(|| Arc::new(encoding(&server.token_secret))),
            // One connection's commands are limited, and some servers run them one at a time.
            publishers: if graph.channels() == 1 { graph.users().min(10) } else { 1 },
            rate: self.options.rate.unwrap_or(50e3),
            payload: self.options.payload,
            seed: self.options.seed,
            patience: Duration::from_secs(6),
            spin: server.is_pinned,
            ..Plan::new(graph, server.urls.clone(), &server.token_secret)
        }
    }
}
