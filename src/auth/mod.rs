//! Who a client is, and what it may do: tokens, channel names and namespace permissions.
//!
//! Everything here is a pure decision, except fetching a JWKS. The empty user ID is the anonymous user,
//! who never counts as authenticated or as an owner.

mod claims;
mod jwks;
mod namespace;
#[cfg(test)]
mod tests;
mod token;

pub use claims::{ConnectionClaims, Flag, Grant, MAX_USER_LEN, Overrides, inline_or_base64};
pub use namespace::{MAX_CHANNEL_LEN, Namespace, Namespaces, SubscribeRule, Who, check_channel_name};
pub use token::{TokenError, TokenSettings, Verifier, sign};
