//! The soak's faults, and which losses on plain channels each one excuses.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rand::{RngExt, rngs::StdRng};
use ringway::local::{Cluster, Shard};
use ringway_bench::{Load, Loss};
use tokio::time::sleep;

use crate::harness::ring;

/// Messages already on their way when a fault strikes share its fate.
const IN_FLIGHT: Duration = Duration::from_secs(1);
/// How long nodes get to notice that a shard or link is back.
const RECONNECT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Resize,
    ResizeAndChangeBack,
    ResizeWithSlowLink,
    ResizeAndKillNode,
    RestartShard,
    PauseShard,
    FailOver,
    CutLink,
    SwallowLink,
    KillNode,
    DrainNode,
    PauseEtcd,
    RestartEtcd,
    RestartState,
}

use Fault::*;

/// Dealt like a shuffled deck, so that even a short soak meets every one.
#[rustfmt::skip]
pub const FAULTS: [Fault; 16] = [
    Resize, Resize, Resize, ResizeAndChangeBack, ResizeWithSlowLink, ResizeAndKillNode, RestartShard, PauseShard,
    FailOver, CutLink, SwallowLink, KillNode, DrainNode, PauseEtcd, RestartEtcd, RestartState,
];

struct Outage {
    during: Range<Instant>,
    is_hit: Box<dyn Fn(&str) -> bool>,
    /// Set if only one node's link failed.
    node: Option<usize>,
}

pub struct Chaos<'a> {
    pub rng: StdRng,
    cluster: &'a Cluster,
    loads: [&'a Load; 2],
    users: usize,
    /// The Redis that no shard name points to. It is registered only for `FailOver`, so that other
    /// faults run their course.
    standby: &'a Shard,
    failed_over: Vec<String>,
    outages: Vec<Outage>,
}

impl<'a> Chaos<'a> {
    pub fn new(cluster: &'a Cluster, loads: [&'a Load; 2], users: usize, rng: StdRng) -> Self {
        Self {
            rng,
            cluster,
            loads,
            users,
            standby: &cluster.standbys[0],
            failed_over: Vec::new(),
            outages: Vec::new(),
        }
    }

    pub fn excuses(&self, loss: &Loss) -> bool {
        self.outages.iter().any(|outage| {
            let is_during =
                outage.during.contains(loss.sent.start()) && outage.during.contains(loss.sent.end());
            is_during && (outage.is_hit)(&loss.channel) && outage.node.is_none_or(|node| node == loss.node)
        })
    }

    /// Returns once the cluster is whole again and traffic flows.
    pub async fn inflict(&mut self, fault: Fault) -> Result<()> {
        let cluster = self.cluster;
        let (layout, struck) = (ring::layout(cluster).await?, Instant::now());
        let entry = layout.shards[self.rng.random_range(0..layout.shards.len())].clone();
        let shard = cluster
            .shards
            .iter()
            .chain(&cluster.standbys)
            .find(|shard| shard.url().ends_with(entry.address.endpoint()))
            .context("unknown shard")?;
        // The first node is never stopped, so that its memory shows a trend.
        let victim = self.rng.random_range(1..cluster.nodes.len());
        let linked = self.rng.random_range(0..cluster.nodes.len());
        let link = shard.proxy().node(cluster.nodes[linked].name());
        let hold = Duration::from_millis(self.rng.random_range(200..4_000));
        let mut size = self.rng.random_range(2..cluster.shards.len());
        size += usize::from(size >= layout.shards.len());

        // The coordinator refuses a third standby to a shard that keeps dying.
        let is_flapping = self.failed_over.iter().filter(|name| **name == entry.name).count() == 2;
        let fault = if fault == FailOver && is_flapping { RestartShard } else { fault };

        match fault {
            Resize => cluster.resize(size).await?,
            ResizeAndChangeBack => {
                cluster.put_ring(size).await?;
                sleep(hold / 100).await;
                cluster.resize(layout.shards.len()).await?;
            }
            ResizeWithSlowLink => {
                link.delay(Duration::from_millis(100));
                cluster.resize(size).await?;
                link.heal();
            }
            ResizeAndKillNode | KillNode | DrainNode => {
                if fault == ResizeAndKillNode {
                    cluster.put_ring(size).await?;
                }
                if fault == DrainNode {
                    cluster.nodes[victim].terminate().await?;
                }
                self.restart_node(victim, hold).await?;
            }
            RestartShard => {
                shard.kill();
                sleep(hold).await;
                shard.restart().await?;
            }
            PauseShard => {
                shard.pause();
                sleep(hold).await;
                shard.resume();
            }
            FailOver => {
                let name = format!("standby_{}", self.outages.len());
                cluster.keys().await?.add_standby(&name, &self.standby.url().parse()?).await?;
                shard.kill();
                ring::failed_over(cluster, &layout).await?;
                shard.restart().await?;
                self.standby = shard;
                self.failed_over.push(entry.name.clone());
            }
            CutLink => link.cut(),
            SwallowLink => {
                link.swallow();
                sleep(hold).await;
                link.heal();
            }
            PauseEtcd => {
                cluster.etcd.pause();
                sleep(hold * 3).await;
                cluster.etcd.resume();
            }
            RestartEtcd => {
                cluster.etcd.kill();
                sleep(hold).await;
                cluster.etcd.restart().await?;
            }
            RestartState => cluster.state.as_ref().context("no state Redis")?.restart().await?,
        }

        if matches!(fault, RestartShard | PauseShard | FailOver | CutLink | SwallowLink) {
            sleep(RECONNECT).await;
            self.outages.push(Outage {
                during: struck - IN_FLIGHT..Instant::now(),
                is_hit: Box::new(ring::channels_on(layout, &entry.name)),
                node: matches!(fault, CutLink | SwallowLink).then_some(linked),
            });
        }
        cluster.settled().await?;
        for load in self.loads {
            load.ready().await?;
            load.flow(self.users as u64).await?;
        }
        // Keeps the next fault's excuse from covering this one.
        sleep(IN_FLIGHT).await;
        Ok(())
    }

    async fn restart_node(&self, node: usize, down: Duration) -> Result<()> {
        self.cluster.nodes[node].kill();
        sleep(down).await;
        self.cluster.nodes[node].restart().await?;
        for load in self.loads {
            load.reconnect((node..self.users).step_by(self.cluster.nodes.len()), Some(node), Duration::ZERO)
                .await;
        }
        Ok(())
    }
}
