//! Tests against real etcd, Redis and nodes, in one binary so that they link once.

mod admin;
mod api;
mod assignment;
mod channel_presence;
mod dev;
mod etcd_faults;
mod gateway;
mod history;
mod library;
mod monitoring;
mod nearby;
mod node;
mod node_faults;
mod presence;
mod resize;
mod rooms;
mod sdk;
mod secured_servers;
mod shard_faults;
mod stores;
mod support;
mod traffic;
mod users;
