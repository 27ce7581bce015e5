//! Channels with history, through real nodes.

mod calls;
mod load;
mod state;

use ringway::local::Cluster;
use serde_json::{Value, json};

use crate::support::{Client, api};

const CONFIG: &str = r#"
[channels]
subscribe = "authenticated"

[namespaces.feed]
subscribe = "authenticated"
publish = "authenticated"
history_size = 5000
history_ttl = "10m"

[namespaces.short]
subscribe = "authenticated"
history_size = 3
history_ttl = "10m"
"#;

/// Publishes each number, and returns the last position.
async fn publish(cluster: &Cluster, channel: &str, numbers: std::ops::RangeInclusive<u64>) -> Value {
    let commands: Vec<_> =
        numbers.map(|number| json!({"publish": {"channel": channel, "data": number}})).collect();
    let mut reply = crate::support::api_reply(cluster, 0, "batch", json!({"commands": commands})).await;
    let last = reply["replies"][commands.len() - 1].take();
    assert!(last["error"].is_null(), "{last}");
    last["publish"].clone()
}

async fn head(cluster: &Cluster, channel: &str) -> Value {
    api(cluster, "history", json!({"channel": channel})).await
}

/// The reply to a new connection that resubscribes from `offset`.
async fn recover(cluster: &Cluster, channel: &str, epoch: &Value, offset: u64) -> Value {
    let mut client = Client::user(cluster, cluster.nodes.len() - 1, "returning").await;
    let request = json!({"channel": channel, "recover": true, "epoch": epoch, "offset": offset});
    client.call("subscribe", request).await.unwrap()
}

fn offsets(result: &Value) -> Vec<u64> {
    let publications = result["publications"].as_array().into_iter().flatten();
    publications.map(|publication| publication["offset"].as_u64().unwrap()).collect()
}

#[track_caller]
fn assert_not_recovered(reply: &Value, top: u64) {
    assert!(reply["was_recovering"] == true && reply["recovered"] != true, "{reply}");
    assert_eq!((offsets(reply), reply["offset"].as_u64().unwrap_or(0)), (vec![], top));
}
