//! The `ringway` program: its settings, and the wiring of the router, the gateway and the features.

mod check;
mod config;
mod features;
mod health;
mod serve;
mod setup;
mod status;
mod telemetry;
mod token;

pub use check::check;
pub use config::{Config, Flags};
pub use serve::serve;
pub use token::token;
