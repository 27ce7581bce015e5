//! Tests against real etcd, Redis and nodes, in one binary so that they link once.

mod api;
mod dev;
mod stores;
mod support;
