//! The gateway as clients meet it.

mod features;
mod lifecycle;
mod limits;
mod listener;
mod protocol;
mod subscriptions;

use std::ops::Range;

use ringway::local::{Cluster, ClusterBuilder, Node};
use serde_json::{Value, json};

use crate::support::{self, Client, Closed, Encoding, eventually_eq};

/// Nodes on which any user may subscribe and publish, with these `[clients]` settings.
fn open_cluster(nodes: usize, clients: &str) -> ClusterBuilder {
    let channels = "[channels]\nsubscribe = 'authenticated'\npublish = 'authenticated'";
    support::cluster(nodes).config(channels).config("[clients]").config(clients)
}

fn closed(code: u16, reason: &str) -> Closed {
    Closed { code, reason: reason.into() }
}

async fn with_claims(cluster: &Cluster, encoding: Encoding, claims: Value) -> Client {
    Client::connect(&cluster.nodes[0], encoding, &cluster.secrets().sign(&claims)).await
}

/// Subscribes to `c<number>`, with IDs that a [`Client`]'s own commands do not reach.
fn subscribes(numbers: Range<u64>) -> Vec<Value> {
    numbers
        .map(|number| json!({"id": 1000 + number, "subscribe": {"channel": format!("c{number}")}}))
        .collect()
}

async fn metric_reaches(node: &Node, selector: &str, value: u32) {
    eventually_eq(selector, f64::from(value), async || node.metric(selector).await.unwrap()).await;
}

fn disconnects(reason: &str) -> String {
    format!("ringway_disconnects_total{{reason=\"{reason}\"}}")
}

/// How many channels that match `pattern` are subscribed, over all shards.
async fn redis_channels(cluster: &Cluster, pattern: &str) -> usize {
    let mut count = 0;
    for shard in &cluster.shards {
        let pattern = format!("ringway:????????:{pattern}");
        count += shard.query::<Vec<String>>(&["PUBSUB", "CHANNELS", &pattern]).await.unwrap().len();
    }
    count
}
