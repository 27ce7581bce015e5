//! The running ring, for scenarios that break its shards.

use anyhow::{Context, Result, ensure};
use ringway::{
    local::{Cluster, wait_for},
    ring::{Layout, Placement, publisher_id},
};

pub async fn layout(cluster: &Cluster) -> Result<Layout> {
    let snapshot = cluster.keys().await?.snapshot().await?;
    Ok(snapshot.state.as_ref().context("the cluster has no routing state")?.to.clone())
}

/// Tells whether a channel is on the named shard.
pub fn channels_on(layout: Layout, shard: &str) -> impl Fn(&str) -> bool + use<> {
    let (placement, shard) = (Placement::new(layout), shard.to_owned());
    move |channel| placement.shard_of(publisher_id(channel)).name == shard
}

/// Waits until a standby has taken over from one of the shards of `before`.
pub async fn failed_over(cluster: &Cluster, before: &Layout) -> Result<()> {
    wait_for("a failover", || async {
        ensure!(layout(cluster).await? != *before, "the ring is unchanged");
        Ok(())
    })
    .await?;
    cluster.settled().await
}
