//! A whole local cluster: etcd, shards, stores and nodes, wired together.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::{Etcd, EtcdOptions, Node, NodeOptions, Proxy, Redis, Scratch, Secrets, wait_for};
use crate::cluster::{self, ClusterOptions};
use crate::ring::RingEntry;
use crate::router::RouterOptions;

/// Describes a cluster. Without changes: one etcd member, two shards, a SQLite file and no node.
#[derive(Clone)]
pub struct ClusterBuilder {
    etcd: EtcdOptions,
    shards: usize,
    spares: usize,
    standbys: usize,
    shard_proxies: bool,
    etcd_proxies: bool,
    state: bool,
    nodes: usize,
    node: NodeOptions,
}

impl ClusterBuilder {
    pub fn etcd(self, etcd: EtcdOptions) -> Self {
        Self { etcd, ..self }
    }

    /// Shards in the ring, named `p_1` onwards. With none, the ring key is not written.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Shards that are registered but not in the ring. Their names carry on from the ring's.
    pub fn spares(self, spares: usize) -> Self {
        Self { spares, ..self }
    }

    /// Standbys for failover, named `standby_1` onwards.
    pub fn standbys(self, standbys: usize) -> Self {
        Self { standbys, ..self }
    }

    /// Puts a fault proxy in front of every shard and standby.
    pub fn shard_proxies(self) -> Self {
        Self { shard_proxies: true, ..self }
    }

    /// Gives each node and router its own fault proxy to etcd's first member.
    pub fn etcd_proxies(self) -> Self {
        Self { etcd_proxies: true, ..self }
    }

    /// Starts a state Redis.
    pub fn state(self) -> Self {
        Self { state: true, ..self }
    }

    /// Nodes, named `node-1` onwards, that run the `ringway` program at `binary`.
    pub fn nodes(self, nodes: usize, binary: impl Into<PathBuf>) -> Self {
        Self { nodes, ..self }.each_node(|node| node.binary = binary.into())
    }

    /// Adds TOML to the nodes' config file.
    pub fn config(self, toml: &str) -> Self {
        self.each_node(|node| node.config.extend([toml, "\n"]))
    }

    /// Changes every node's options, for instance to name a state Redis or database started elsewhere.
    pub fn each_node(mut self, change: impl FnOnce(&mut NodeOptions)) -> Self {
        change(&mut self.node);
        self
    }

    /// Starts everything, and waits until the nodes are ready.
    pub async fn start(mut self) -> Result<Cluster> {
        let start_shards = |stem: &'static str, count| {
            try_join_all(
                (1..=count).map(move |number| Shard::start(format!("{stem}_{number}"), self.shard_proxies)),
            )
        };
        let (etcd, shards, standbys, state) = tokio::try_join!(
            Etcd::start_with(self.etcd),
            start_shards("p", self.shards + self.spares),
            start_shards("standby", self.standbys),
            async { if self.state { Redis::start().await.map(Some) } else { Ok(None) } },
        )?;
        let scratch = Scratch::new()?;
        self.node.etcd = etcd.urls();
        self.node.state = state.as_ref().map(Redis::url).or(self.node.state);
        self.node.database.get_or_insert(format!("sqlite://{}/ringway.db", scratch.path().display()));
        let mut cluster = Cluster {
            nodes: vec![],
            etcd_proxies: self.etcd_proxies.then(Vec::new),
            shards,
            standbys,
            state,
            etcd,
            node: self.node,
            scratch,
        };

        let keys = cluster.keys().await?;
        for shard in &cluster.shards {
            keys.add_shard(&shard.name, &shard.url().parse()?).await?;
        }
        for standby in &cluster.standbys {
            keys.add_standby(&standby.name, &standby.url().parse()?).await?;
        }
        if self.shards > 0 {
            cluster.put_ring(self.shards).await?;
        }
        for _ in 0..self.nodes {
            cluster.spawn_node(|_| ()).await?;
        }
        try_join_all(cluster.nodes.iter().map(|node| node.ready())).await?;
        Ok(cluster)
    }
}

/// A named Redis server, with the methods of [`Redis`].
pub struct Shard {
    pub name: String,
    pub redis: Redis,
    proxy: Option<Proxy>,
}

impl Shard {
    async fn start(name: String, proxied: bool) -> Result<Self> {
        let redis = Redis::start().await?;
        let proxy = if proxied { Some(Proxy::start(redis.address()).await?) } else { None };
        Ok(Self { name, redis, proxy })
    }

    /// The address that nodes are given: the proxy's, if there is one.
    pub fn url(&self) -> String {
        self.proxy.as_ref().map_or_else(|| self.redis.url(), |proxy| format!("redis://{}", proxy.address()))
    }

    /// # Panics
    /// Without [`ClusterBuilder::shard_proxies`].
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the cluster was built without shard_proxies()")
    }
}

impl std::ops::Deref for Shard {
    type Target = Redis;

    fn deref(&self) -> &Redis {
        &self.redis
    }
}

/// A running cluster. Dropping it stops every process, nodes first.
pub struct Cluster {
    pub nodes: Vec<Node>,
    etcd_proxies: Option<Vec<(String, Proxy)>>,
    /// The first ring's shards, then the spares.
    pub shards: Vec<Shard>,
    pub standbys: Vec<Shard>,
    pub state: Option<Redis>,
    pub etcd: Etcd,
    node: NodeOptions,
    scratch: Scratch,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder {
            etcd: EtcdOptions::default(),
            shards: 2,
            spares: 0,
            standbys: 0,
            shard_proxies: false,
            etcd_proxies: false,
            state: false,
            nodes: 0,
            node: NodeOptions::default(),
        }
    }

    pub fn secrets(&self) -> &Secrets {
        &self.node.secrets
    }

    /// A connection token for `user`.
    pub fn token(&self, user: &str) -> String {
        self.secrets().token(user)
    }

    /// A temporary directory, which holds the SQLite file `ringway.db`.
    pub fn dir(&self) -> &std::path::Path {
        self.scratch.path()
    }

    /// Options that reach etcd directly.
    pub fn options(&self) -> ClusterOptions {
        ClusterOptions { etcd: self.etcd.urls(), ..ClusterOptions::default() }
    }

    /// Typed access to the cluster's keys in etcd.
    pub async fn keys(&self) -> Result<cluster::Etcd> {
        wait_for("etcd", || async { Ok(cluster::Etcd::connect(&self.options()).await?) }).await
    }

    /// Options for a `Router` in this process.
    pub async fn router_options(&mut self, name: &str) -> Result<RouterOptions> {
        let cluster = ClusterOptions { etcd: self.etcd_urls_for(name).await?, ..self.options() };
        Ok(RouterOptions { cluster, name: name.into(), ..RouterOptions::default() })
    }

    async fn etcd_urls_for(&mut self, name: &str) -> Result<Vec<String>> {
        let Some(proxies) = &mut self.etcd_proxies else { return Ok(self.etcd.urls()) };
        let proxy = Proxy::start(self.etcd.address()).await?;
        let url = format!("http://{}", proxy.address());
        proxies.push((name.into(), proxy));
        Ok(vec![url])
    }

    /// The proxy between etcd and the node or router of this name.
    ///
    /// # Panics
    /// Without [`ClusterBuilder::etcd_proxies`], or for an unknown name.
    pub fn etcd_proxy(&self, name: &str) -> &Proxy {
        let found = self.etcd_proxies.iter().flatten().rfind(|(owner, _)| owner == name);
        &found.unwrap_or_else(|| panic!("{name} has no etcd proxy")).1
    }

    /// Adds a node and waits until it is ready.
    pub async fn add_node(&mut self) -> Result<&Node> {
        let node = self.spawn_node(|_| ()).await?;
        node.ready().await?;
        Ok(node)
    }

    /// Adds a node, with its options changed, without waiting for it.
    pub async fn spawn_node(&mut self, change: impl FnOnce(&mut NodeOptions)) -> Result<&Node> {
        let name = format!("node-{}", self.nodes.len() + 1);
        let mut options = NodeOptions { etcd: self.etcd_urls_for(&name).await?, name, ..self.node.clone() };
        change(&mut options);
        self.nodes.push(Node::spawn(&options)?);
        Ok(&self.nodes[self.nodes.len() - 1])
    }

    /// Asks for a ring of the first `size` shards, without waiting.
    pub async fn put_ring(&self, size: usize) -> Result<()> {
        ensure!(size <= self.shards.len(), "the cluster has only {} shards", self.shards.len());
        let ring: Vec<_> =
            self.shards[..size].iter().map(|shard| RingEntry::from(shard.name.as_str())).collect();
        self.keys().await?.put_ring(&ring).await?;
        Ok(())
    }

    /// [`put_ring`](Self::put_ring), then [`settled`](Self::settled).
    pub async fn resize(&self, size: usize) -> Result<()> {
        self.put_ring(size).await?;
        self.settled().await
    }

    /// Waits until every node routes by the wanted ring and no handover is running.
    pub async fn settled(&self) -> Result<()> {
        let keys = self.keys().await?;
        wait_for("the ring to settle", || async {
            let snapshot = keys.snapshot().await?;
            ensure!(snapshot.is_settled(), "{snapshot:?}");
            Ok(())
        })
        .await
    }
}
