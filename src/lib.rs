//! Real-time messaging over a ring of Redis pub/sub shards that can be resized under load.

pub mod cluster;
pub mod ring;
pub mod router;

#[cfg(feature = "node")]
pub mod api;
#[cfg(feature = "node")]
pub mod auth;
#[cfg(feature = "node")]
pub mod features;
#[cfg(feature = "node")]
pub mod gateway;
#[cfg(feature = "node")]
pub mod local;
#[cfg(feature = "node")]
pub mod node;
#[cfg(feature = "node")]
pub mod protocol;
#[cfg(feature = "node")]
pub mod store;
#[cfg(feature = "node")]
mod web;
#[cfg(feature = "node")]
pub mod webhooks;

pub use router::{Error, Event, Message, PublishError, Router, RouterOptions, Sink, Status, Subscription};
