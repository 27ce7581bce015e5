//! Channel history in the state Redis: a stream of publications and a position for each channel.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use prost::Message as _;

use crate::auth::Namespace;
use crate::features::recovery::{Log, MAX_OFFSET, Page, Position};
use crate::protocol::Publication;
use crate::store::{self, Command, Script, StateRedis, StoreError};

static APPEND: Script = Script::new(concat!(include_str!("position.lua"), include_str!("append.lua")));
static READ: Script = Script::new(concat!(include_str!("position.lua"), include_str!("read.lua")));
static HEADS: Script = Script::new(concat!(include_str!("position.lua"), include_str!("heads.lua")));

/// Channels share hash tags so that one script can serve several in a Redis Cluster. Part of the format.
const PARTITIONS: usize = 256;
const PAGE: usize = 1000;
const IDEMPOTENCY_TTL: Duration = Duration::from_secs(300);

pub(super) struct Append {
    pub channel: String,
    pub publication: Publication,
    pub namespace: Arc<Namespace>,
    pub idempotency_key: Option<String>,
}

pub(super) struct Appended {
    pub epoch: String,
    pub offset: u64,
    /// Nothing was appended: the position is that of an earlier call with the same idempotency key.
    pub repeated: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forwards = 1,
    Backwards = -1,
}

pub(super) struct RedisLog(pub StateRedis);

impl RedisLog {
    /// One result for each, in order. Each channel's publications get their offsets in that order.
    pub async fn append(&self, appends: &[Append]) -> Vec<Result<Appended, StoreError>> {
        let keys: Vec<_> = appends.iter().map(|append| self.keys(&append.channel)).collect();
        self.in_batches(&keys, |batch| {
            let idempotency: Vec<_> = (batch.iter().map(|&index| &appends[index]))
                .map(|append| Some(self.idempotency_key(&append.channel, append.idempotency_key.as_ref()?)))
                .collect();
            let named =
                batch.iter().zip(&idempotency).flat_map(|(&index, key)| keys[index].iter().chain(key));
            let call = APPEND.call(&named.collect::<Vec<_>>()).arg(new_epoch());
            batch.iter().map(|&index| &appends[index]).fold(call, |call, append| {
                let call = call.arg(append.namespace.history_size);
                let call = call.arg(append.namespace.history_ttl.as_millis().max(1) as u64);
                let call = match append.idempotency_key {
                    Some(_) => call.arg(IDEMPOTENCY_TTL.as_secs()),
                    None => call.arg(""),
                };
                call.arg(append.publication.encode_to_vec())
            })
        })
        .await
        .map(|reply| {
            reply.map(|(epoch, offset)| Appended {
                epoch,
                offset: offset.unsigned_abs(),
                repeated: offset <= 0,
            })
        })
        .collect()
    }

    /// Up to `most` publications from offset `from` on, or fewer if they are large.
    pub async fn page(
        &self,
        channel: &str,
        from: u64,
        most: usize,
        direction: Direction,
    ) -> Result<Page, StoreError> {
        let call = READ.call(&self.keys(channel)).arg(new_epoch());
        let call = call.arg(from.min(MAX_OFFSET)).arg(most.min(PAGE)).arg(direction as i64);
        let (epoch, head, first, stored): (String, u64, i64, Vec<Vec<u8>>) = self.0.run(call).await?;
        let publications = (0..).zip(stored).map(|(index, stored)| {
            let publication = Publication::decode(Bytes::from(stored))
                .map_err(|_| StoreError::Redis("a stored publication is damaged".into()))?;
            Ok(Publication { offset: (first + index * direction as i64) as u64, ..publication })
        });
        let publications = publications.collect::<Result<_, StoreError>>()?;
        Ok(Page { head: Position { epoch: epoch.into(), offset: head }, publications })
    }

    /// Removes the publications and keeps the position.
    pub async fn clear(&self, channel: &str) -> Result<(), StoreError> {
        self.0.run(Command::new("UNLINK", &self.keys(channel)[1])).await
    }

    /// For a publication that is not appended. False if the key has been used.
    pub async fn claim(&self, channel: &str, key: &str) -> Result<bool, StoreError> {
        let set = Command::new("SET", &self.idempotency_key(channel, key)).arg(" 0");
        self.0.run(set.arg("NX").arg("EX").arg(IDEMPOTENCY_TTL.as_secs())).await
    }

    pub async fn unclaim(&self, channel: &str, key: &str) -> Result<(), StoreError> {
        self.0.run(Command::new("DEL", &self.idempotency_key(channel, key))).await
    }

    /// Runs as few scripts as the slots allow, and gives each channel its epoch and offset from the replies.
    async fn in_batches(
        &self,
        keys: &[[String; 2]],
        call: impl Fn(&[usize]) -> Command,
    ) -> impl Iterator<Item = Result<(String, i64), StoreError>> {
        let batches = self.0.batches(keys.iter().map(|[position, _]| position.as_str()), usize::MAX);
        let replies =
            join_all(batches.iter().map(|batch| self.0.run::<Vec<(String, i64)>>(call(batch)))).await;
        let mut results: Vec<_> = keys.iter().map(|_| None).collect();
        for (batch, reply) in batches.iter().zip(replies) {
            match reply {
                Ok(reply) => batch.iter().zip(reply).for_each(|(&index, one)| results[index] = Some(Ok(one))),
                Err(error) => batch.iter().for_each(|&index| results[index] = Some(Err(error.clone()))),
            }
        }
        let missing = || Err(StoreError::Redis("a reply was too short".into()));
        results.into_iter().map(move |result| result.unwrap_or_else(missing))
    }

    /// The position and the stream.
    fn keys(&self, channel: &str) -> [String; 2] {
        let stem = self.stem(channel);
        ["position:", "log:"].map(|kind| [&stem, kind, channel].concat())
    }

    fn idempotency_key(&self, channel: &str, key: &str) -> String {
        format!("{}key:{}:{channel}{key}", self.stem(channel), channel.len())
    }

    fn stem(&self, channel: &str) -> String {
        format!("{}history:1:{{h{}}}:", self.0.prefix(), store::partition(channel, PARTITIONS))
    }
}

impl Log for RedisLog {
    const NAME: &'static str = "history";

    async fn read(&self, channel: &str, after: Option<u64>) -> Result<Page, StoreError> {
        let (from, most) = after.map_or((0, 0), |after| (after + 1, PAGE));
        self.page(channel, from, most, Direction::Forwards).await
    }

    async fn heads(&self, channels: &[Arc<str>]) -> Result<Vec<Position>, StoreError> {
        let keys: Vec<_> = channels.iter().map(|channel| self.keys(channel)).collect();
        let call = |batch: &[usize]| {
            HEADS.call(&batch.iter().flat_map(|&index| &keys[index]).collect::<Vec<_>>()).arg(new_epoch())
        };
        let position =
            |(epoch, offset): (String, i64)| Position { epoch: epoch.into(), offset: offset as u64 };
        self.in_batches(&keys, call).await.map(|head| head.map(position)).collect()
    }
}

fn new_epoch() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}
