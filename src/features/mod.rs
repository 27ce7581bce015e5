//! What is built on the gateway, the router and the stores: one folder each.

pub mod assignment;
pub mod backend;
pub mod channel_presence;
mod client_http;
pub mod history;
mod json;
pub mod nearby;
pub mod presence;
pub mod recovery;
pub mod rooms;
pub mod sessions;
pub mod users;
