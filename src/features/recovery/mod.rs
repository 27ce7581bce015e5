//! The recovery engine: a numbered log and a lossy live feed in, an exact stream out.
//!
//! A publisher appends to its [`Log`] and then [`publish`]es. Each node puts the offsets in order, drops
//! repeats and fills holes from the log. A lost last message leaves no hole, so it also checks the log's
//! head on a timer, after a link gap, and twice a second while the link is down. A subscriber gets every
//! offset once and in order, or is told that it cannot.

mod engine;
mod feed;
mod meters;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use prost::Message as _;

pub use self::engine::Recovery;
pub use self::feed::{MAX_OFFSET, MAX_REPLAY_BYTES, Position};
use crate::gateway::Envelope;
use crate::protocol::Publication;
use crate::router::{Event, Router};
use crate::store::StoreError;

/// A log's head, and a run of its publications with their offsets set.
pub struct Page {
    pub head: Position,
    pub publications: Vec<Publication>,
}

/// A numbered log per channel. Offsets rise by one from 1, an entry is readable before it is published,
/// and the epoch changes whenever an offset could be given out twice.
pub trait Log: Send + Sync + 'static {
    /// Labels the metrics.
    const NAME: &'static str;

    /// The head and, unless `after` is `None`, the oldest publications past that offset, with no holes and
    /// none past the head. Return a few hundred at most, and none only if none is kept.
    fn read(
        &self,
        channel: &str,
        after: Option<u64>,
    ) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// The head of each channel, in order. Called with a few hundred at a time.
    fn heads(&self, channels: &[Arc<str>]) -> impl Future<Output = Result<Vec<Position>, StoreError>> + Send;

    /// Sees each event of the live feed first, and must not block. Returning false keeps a message from
    /// subscribers; otherwise one without an offset goes straight to them.
    fn observe(&self, _channel: &Arc<str>, _event: &Event) -> bool {
        true
    }
}

/// Sends an appended publication on its way. If that fails, subscribers' nodes find it in the log.
/// `is_json` says that its payloads have been checked.
pub fn publish(router: &Router, channel: &str, epoch: &str, publication: Publication, is_json: bool) {
    let envelope = Envelope::publication(publication).with_epoch(epoch).checked(is_json);
    router.publish_with(channel, envelope.into_message(), |_| {});
}

/// No less than a publication takes in a reply of either encoding, short of tags full of escapes.
pub fn wire_size(publication: &Publication) -> usize {
    let names = 40 + 8 * publication.tags.len() + if publication.info.is_some() { 64 } else { 0 };
    publication.encoded_len() + names
}
