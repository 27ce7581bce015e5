//! Appends whatever is waiting in one go, then publishes it in the same order.

use std::sync::Arc;

use metrics::{counter, describe_counter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::log::{Append, RedisLog};
use crate::features::recovery;
use crate::protocol::{Error, ErrorCode, Publication, StreamPosition};
use crate::router::{MAX_MESSAGE_SIZE, PublishError, Router};

/// One batch is under way at a time, so this must be more than the workers read during a round trip.
/// A full one holds Redis for about 15 ms.
const BATCH: usize = 2048;
const QUEUE_BYTES: usize = 64 << 20;

struct Waiting {
    append: Append,
    reply: oneshot::Sender<Result<StreamPosition, Error>>,
    room: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub(super) struct Appender {
    queue: mpsc::UnboundedSender<Waiting>,
    /// One permit per byte that may wait.
    room: Arc<Semaphore>,
}

impl Appender {
    pub fn start(log: Arc<RedisLog>, router: Router) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(run(log, router, waiting));
        Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)) }
    }

    /// Queues before it returns, so call order is offset order.
    pub fn append(
        &self,
        append: Append,
    ) -> Result<impl Future<Output = Result<StreamPosition, Error>> + use<>, Error> {
        let bytes = size_of::<Waiting>() + append.channel.len() + recovery::wire_size(&append.publication);
        if bytes > MAX_MESSAGE_SIZE {
            return Err(ErrorCode::LimitExceeded.because(PublishError::TooLarge));
        }
        let room = (self.room.clone().try_acquire_many_owned(bytes as u32))
            .map_err(|_| ErrorCode::TooManyRequests.because("too many publications are waiting"))?;
        let (reply, answer) = oneshot::channel();
        _ = self.queue.send(Waiting { append, reply, room });
        Ok(async { answer.await.unwrap_or_else(|_| Err(ErrorCode::Internal.into())) })
    }
}

async fn run(log: Arc<RedisLog>, router: Router, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    describe_counter!("ringway_history_appends_total", "Publishes to channels with history, by outcome");
    let outcome = |outcome| counter!("ringway_history_appends_total", "outcome" => outcome);
    let (appended, repeated, failed) = (outcome("appended"), outcome("repeated"), outcome("failed"));
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH).await > 0 {
        let (appends, replies): (Vec<_>, Vec<_>) =
            batch.drain(..).map(|Waiting { append, reply, room }| (append, (reply, room))).unzip();
        let results = log.append(&appends).await;
        for ((append, result), (reply, _room)) in appends.into_iter().zip(results).zip(replies) {
            match &result {
                Ok(stored) if stored.repeated => repeated.increment(1),
                Ok(stored) => {
                    appended.increment(1);
                    let publication = Publication { offset: stored.offset, ..append.publication };
                    recovery::publish(
                        &router,
                        &append.channel,
                        &stored.epoch,
                        publication,
                        !append.namespace.binary,
                    );
                }
                Err(_) => failed.increment(1),
            }
            let position = result.map(|stored| StreamPosition { offset: stored.offset, epoch: stored.epoch });
            _ = reply.send(position.map_err(Error::from));
        }
    }
}
