//! Calls to a node's HTTP API.

use ringway::local::Cluster;
use serde_json::Value;

/// The whole body that the node at index `node` gives for `POST /api/<method>`.
pub async fn api_reply(cluster: &Cluster, node: usize, method: &str, request: Value) -> Value {
    cluster.nodes[node].api(&cluster.secrets().api_key, method, &request).await.unwrap()
}

/// The result of a call to the first node, which must succeed.
pub async fn api(cluster: &Cluster, method: &str, request: Value) -> Value {
    let mut reply = api_reply(cluster, 0, method, request).await;
    assert!(reply["error"].is_null(), "{method} failed: {reply}");
    reply["result"].take()
}

/// The error code of a call to the first node, which must fail.
pub async fn api_error(cluster: &Cluster, method: &str, request: Value) -> u64 {
    let reply = api_reply(cluster, 0, method, request).await;
    reply["error"]["code"].as_u64().unwrap_or_else(|| panic!("{method} succeeded: {reply}"))
}
