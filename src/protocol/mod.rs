//! The client protocol's wire types and their two encodings, JSON and Protobuf. No I/O.
//!
//! One set of types serves both. Payloads are `Bytes` and are never re-serialised: in JSON they stand
//! inline, so they must pass [`json_payload`] once, where they enter the cluster. Fields of optional
//! features that ringway declines are not declared, and so are ignored.

mod codec;
mod codes;
mod command;
pub mod payload;
mod reply;
#[cfg(test)]
mod tests;

pub use codec::{Commands, DecodeError, Encoding};
pub use codes::{Close, Error, ErrorCode, Unsubscribe};
pub use command::*;
pub use payload::{PayloadError, json_payload};
pub use reply::*;

/// The wire leaves out zero values.
fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
