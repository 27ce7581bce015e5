//! The backend's HTTP API: `POST /api/<method>`, behind the API key.
//!
//! [`Methods`] is the registry that features add to; everything in it can also be part of a `batch`.

mod http;
mod methods;

pub use http::{MAX_BODY, routes};
pub use methods::{IN_FLIGHT, Methods, Outcome, parse};
