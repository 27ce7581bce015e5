//! Local clusters of real processes, for `ringway dev`, the tests and the benchmarks.
//!
//! Everything listens on loopback and keeps its data in a temporary directory. Processes and
//! directories go away when their owner is dropped, or when the launching program dies in any way.

mod cluster;
pub mod dev;
mod etcd;
mod node;
mod port;
mod postgres;
mod process;
mod proxy;
mod redis;
mod scratch;
mod wait;

pub use self::cluster::{Cluster, ClusterBuilder, Shard};
pub use self::etcd::{Etcd, EtcdOptions};
pub use self::node::{Metrics, Node, NodeOptions, Secrets, http};
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::process::{Launch, Process, Ready, find_program};
pub use self::proxy::{Links, Proxy};
pub use self::redis::{Redis, RedisCluster, Sentinel};
pub use self::scratch::Scratch;
pub use self::wait::{PATIENCE, wait_for};
