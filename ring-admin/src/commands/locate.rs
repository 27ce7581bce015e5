//! `locate`: which shard carries a publisher.

use std::fmt;

use ringway::ring::{Layout, Placement, publisher_id};
use serde::Serialize;

use crate::{
    failure::{Failure, Result},
    model::current_ring,
    settings::Cluster,
};

#[derive(clap::Args)]
pub struct Args {
    /// A publisher ID, or a channel such as feed:alice; for an ID that has a colon, write :ID
    publisher: String,
}

#[derive(Serialize)]
pub struct Location {
    publisher: String,
    #[serde(flatten)]
    now: Place,
    /// Where a handover is taking it.
    moving_to: Option<Place>,
}

#[derive(PartialEq, Serialize)]
struct Place {
    shard: String,
    address: String,
    /// The name to SUBSCRIBE to on that server.
    redis_channel: String,
}

pub async fn run(cluster: &Cluster, Args { publisher: channel }: Args) -> Result<Location> {
    let snapshot = cluster.etcd.snapshot().await?;
    let ring = current_ring(&snapshot).ok_or_else(Failure::no_ring)?;
    let publisher = publisher_id(&channel);
    let place = |ring: Layout| {
        let shard = Placement::new(ring).shard_of(publisher).clone();
        let redis_channel = format!("{}{}:{channel}", cluster.options.redis_prefix(), shard.id());
        Place { shard: shard.name, address: shard.address.to_string(), redis_channel }
    };
    let heading_for = snapshot.target().filter(|target| *target != ring);
    let now = place(ring);
    Ok(Location {
        publisher: publisher.into(),
        moving_to: heading_for.map(place).filter(|to| *to != now),
        now,
    })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is on {} at {}", self.publisher, self.now.shard, self.now.address)?;
        match &self.moving_to {
            Some(Place { shard, address, .. }) => writeln!(f, ", and is moving to {shard} at {address}"),
            None => writeln!(f),
        }
    }
}
