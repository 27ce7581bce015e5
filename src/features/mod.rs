//! What is built on the gateway, the router and the stores: one folder each.

pub mod backend;
pub mod channel_presence;
pub mod history;
pub mod nearby;
pub mod recovery;
pub mod rooms;
pub mod sessions;
pub mod users;
