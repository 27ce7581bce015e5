//! The stores, and the mechanisms that features share, driven as a library against real servers.

mod database;
mod sessions;
mod state;
pub mod webhooks;

use ringway::cluster::Access;
use ringway::local::{RedisCluster, Sentinel};
use ringway::store::StateRedis;

pub fn sentinel_url(sentinel: &Sentinel) -> String {
    format!("redis+sentinel://{}/{}", sentinel.sentinel.address(), Sentinel::SERVICE)
}

/// Names only the first primary, so the others have to be discovered.
pub fn cluster_url(cluster: &RedisCluster) -> String {
    format!("redis+cluster://{}", cluster.primaries[0].address())
}

fn state(url: &str) -> StateRedis {
    StateRedis::new(url, &Access::default(), "ringway:".into()).unwrap()
}
