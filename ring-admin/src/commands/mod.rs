//! One module for each command: its arguments, its steps and its report.

pub mod apply;
pub mod history;
pub mod locate;
pub mod node;
mod off_peak;
pub mod plan;
pub mod replace;
pub mod shard;
pub mod size;
pub mod status;

use ringway::{cluster::Snapshot, ring::Address};

use crate::{
    failure::{Kind, Result},
    model::health,
    settings::Cluster,
    typed,
};

/// The cluster's keys, if they are fit to base a change on.
async fn read_for_change(cluster: &Cluster) -> Result<Snapshot> {
    let snapshot = cluster.etcd.snapshot().await?;
    if health::is_recovering(&snapshot) {
        return Err(Kind::Conflict
            .because("etcd was wiped or restored, and the nodes are still putting the running ring back")
            .next("try again in a few seconds"));
    }
    Ok(snapshot)
}

/// Parsed here and not by clap, whose errors quote the value.
fn address(text: &str) -> Result<Address> {
    typed::bare(text).parse().map_err(|error| Kind::BadInput.because(format!("bad address: {error}")))
}

/// Every shard and standby that has a readable address.
fn registered(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &Address)> {
    let all = snapshot.shards.iter().chain(&snapshot.standbys);
    all.filter_map(|(name, stored)| Some((name.as_str(), stored.value.as_ref().ok()?)))
}
