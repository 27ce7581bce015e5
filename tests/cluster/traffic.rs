//! Numbered traffic through a cluster, and ways to steer and inspect its handovers.

use std::collections::BTreeSet;

use ringway::{
    cluster::{Etcd, Key, Registration, Snapshot},
    local::{Cluster, ClusterBuilder},
    ring::{Phase, Placement, RoutingState, publisher_id},
};
use ringway_bench::{Graph, Load, Loss, Plan, Report};

use crate::support::{self, eventually, eventually_eq};

const USERS: usize = 48;
const RATE: f64 = 2_000.0;

/// A cluster whose nodes have `feed:` channels. Leases are short, so that tests need not wait long
/// for them.
pub fn cluster(nodes: usize) -> ClusterBuilder {
    support::cluster(nodes)
        .each_node(|node| node.env.push(("RINGWAY_LEASE_TTL".into(), "3s".into())))
        .config("[namespaces.feed]\nsubscribe = \"authenticated\"\npublish = \"authenticated\"")
}

pub struct Traffic {
    pub load: Load,
    pub cluster: Cluster,
    pub etcd: Etcd,
}

impl Traffic {
    pub async fn start(cluster: ClusterBuilder) -> Self {
        Self::over(cluster.start().await.unwrap()).await
    }

    pub async fn over(cluster: Cluster) -> Self {
        let urls = cluster.nodes.iter().map(|node| node.websocket_url()).collect();
        let plan = Plan::new(Graph::friends(USERS, 8, 1), urls, &cluster.secrets().token_secret);
        let load = Load::start(Plan { rate: RATE, burst: 3, ..plan }).await.unwrap();
        let traffic = Self { load, etcd: cluster.keys().await.unwrap(), cluster };
        traffic.flow().await;
        traffic
    }

    /// Waits for about a quarter of a second's worth of deliveries.
    pub async fn flow(&self) {
        self.load.flow(500).await.unwrap();
    }

    /// Starts a new run after `Load::settle`.
    pub async fn go_on(&self) {
        self.load.set_rate(RATE).await;
        self.flow().await;
    }

    /// Ends the run, in which nobody may have noticed anything, and starts another.
    pub async fn assert_undisturbed(&self) {
        self.flow().await;
        self.load.settle().await.assert_undisturbed();
        self.go_on().await;
    }

    /// Ends a run with a fault in it, and checks that the next one is whole.
    pub async fn assert_recovers(&self, may_lose: impl Fn(&Loss) -> bool) -> Report {
        self.assert_subscriptions_are_exact().await;
        // A loss shows at once when a later message of the same publisher arrives.
        self.load.flow(2 * 3 * 8 * USERS as u64).await.unwrap();
        let report = self.load.settle().await;
        report.assert_exact_except(may_lose);
        self.go_on().await;
        self.assert_undisturbed().await;
        report
    }

    pub async fn snapshot(&self) -> Snapshot {
        ringway::local::wait_for("etcd", || async { Ok(self.etcd.snapshot().await?) }).await.unwrap()
    }

    pub async fn state(&self) -> RoutingState {
        self.snapshot().await.state.unwrap()
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Snapshot) -> bool) {
        eventually(what, async || holds(&self.snapshot().await)).await;
    }

    /// The sum of a metric over the nodes that are running.
    pub async fn metric(&self, selector: &str) -> f64 {
        let mut sum = 0.0;
        for node in self.cluster.nodes.iter().filter(|node| node.exit_status().is_none()) {
            sum += node.metric(selector).await.unwrap();
        }
        sum
    }

    /// Says whether a channel is on the shard of that name now.
    pub async fn is_on(&self, shard: &'static str) -> impl Fn(&str) -> bool + use<> {
        let placement = Placement::new(self.state().await.to);
        move |channel| placement.shard_of(publisher_id(channel)).name == shard
    }

    /// Waits until Redis itself shows each feed on its shard of the settled ring, and nowhere else.
    pub async fn assert_subscriptions_are_exact(&self) {
        self.cluster.settled().await.unwrap();
        let placement = Placement::new(self.state().await.to);
        for server in self.cluster.shards.iter().chain(&self.cluster.standbys) {
            if server.exit_status().is_some() {
                continue;
            }
            let wanted = (0..USERS).filter_map(|user| {
                let shard = placement.shard_of(&user.to_string());
                (shard.address.expose() == server.url())
                    .then(|| format!("ringway:{}:feed:{user}", shard.id()))
            });
            let is_in_ring =
                placement.layout().shards.iter().any(|shard| shard.address.expose() == server.url());
            let pattern = if is_in_ring { "*:feed:*" } else { "*" };
            eventually_eq(&format!("the channels on {}", server.name), wanted.collect(), async || {
                server.query::<BTreeSet<String>>(&["PUBSUB", "CHANNELS", pattern]).await.unwrap()
            })
            .await;
        }
    }

    /// Holds the next handover in `phase` until [`Self::release`], by registering one more node,
    /// which the test acknowledges for.
    pub async fn hold_in(&self, phase: Phase) {
        self.cluster.settled().await.unwrap();
        let stable = self.state().await.version;
        let steps = [Phase::Listen, Phase::Switch, Phase::Release].iter().position(|&step| step == phase);
        let acknowledged = stable + steps.unwrap() as u64;
        let brake = Registration { name: "brake".into(), acknowledged, ..Registration::default() };
        self.etcd.write().put_json(Key::Node("brake"), &brake).commit().await.unwrap();
    }

    /// Asks for a ring of `size` shards, and holds its handover in `phase`, done by every real node.
    pub async fn resize_and_hold(&self, size: usize, phase: Phase) {
        self.hold_in(phase).await;
        self.cluster.put_ring(size).await.unwrap();
        self.until("the phase", |snapshot| {
            snapshot.state.as_ref().unwrap().phase == phase && snapshot.laggards().count() == 1
        })
        .await;
    }

    pub async fn release(&self) {
        self.etcd.write().delete(Key::Node("brake")).commit().await.unwrap();
    }

    /// The position in the cluster's nodes of the one that coordinates.
    pub async fn coordinator(&self) -> usize {
        let name = self.snapshot().await.coordinator().unwrap().name.clone();
        self.cluster.nodes.iter().position(|node| node.name() == name).unwrap()
    }
}

pub const PHASES: [Phase; 3] = [Phase::Listen, Phase::Switch, Phase::Release];
