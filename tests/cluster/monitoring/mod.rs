//! The dashboards, the alerts and the status page, against real Prometheus, Alertmanager and Chromium.

mod prometheus;
mod status_page;

use ringway_bench::{Graph, Load, Plan};

const FEED: &str = "[namespaces.feed]\nsubscribe = 'authenticated'\npublish = 'owner'";

/// Light traffic through every node.
async fn start_load(cluster: &ringway::local::Cluster) -> Load {
    let nodes = cluster.nodes.iter().map(|node| node.websocket_url()).collect();
    let plan = Plan::new(Graph::friends(40, 4, 1), nodes, &cluster.secrets().token_secret);
    Load::start(Plan { rate: 400.0, ..plan }).await.unwrap()
}
