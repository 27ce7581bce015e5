//! Group commit: whatever arrives during one commit goes into the next, with no timer.
//!
//! Writes take effect in call order, and are announced and answered only after their commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram, counter, histogram};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::announcer::Announcer;
use super::batch::{self, Action, Outcome, Write};
use super::db::Db;
use super::event::{Message, RoomEvent};
use super::meters;
use super::offline::Notifier;
use crate::protocol::{Error, ErrorCode};
use crate::store::{StoreError, now_ms};

const BATCH_WRITES: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
const QUEUE_BYTES: u32 = 64 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

struct Waiting {
    write: Write,
    reply: oneshot::Sender<Result<Outcome, Error>>,
    space: OwnedSemaphorePermit,
}

pub struct Writer {
    queue: mpsc::UnboundedSender<Waiting>,
    /// One permit per byte that may wait.
    space: Arc<Semaphore>,
    overloaded: Counter,
}

impl Writer {
    pub fn start(db: &Db, announcer: &Announcer, notifier: &Notifier) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let committer = Committer {
            db: db.clone(),
            announcer: announcer.clone(),
            notifier: notifier.clone(),
            committed: meters::sends("committed"),
            repeated: meters::sends("repeated"),
            refused: meters::sends("refused"),
            failed: meters::sends("failed"),
            cursor_writes: counter!(meters::CURSOR_WRITES),
            duration: histogram!(meters::COMMIT_DURATION),
        };
        tokio::spawn(committer.run(waiting));
        let space = Arc::new(Semaphore::new(QUEUE_BYTES as usize));
        Self { queue, space, overloaded: meters::sends("overloaded") }
    }

    /// Queues before it returns. A write that is still queued when its future is dropped is not made.
    pub fn write(&self, write: Write) -> impl Future<Output = Result<Outcome, Error>> + use<> {
        let data = match &write.action {
            Action::Send { data, .. } => data.get().len(),
            Action::Read { .. } => 0,
        };
        // The allowance is for the task that waits for the answer.
        let bytes = 1024 + write.room.len() + write.user.len() + data;
        let (reply, answer) = oneshot::channel();
        match self.space.clone().try_acquire_many_owned(bytes as u32) {
            Ok(space) => _ = self.queue.send(Waiting { write, reply, space }),
            Err(_) => {
                self.overloaded.increment((data > 0).into());
                let busy = ErrorCode::TooManyRequests.because("too many writes are waiting for the database");
                _ = reply.send(Err(busy));
            }
        }
        async { answer.await.unwrap_or_else(|_| Err(ErrorCode::Internal.into())) }
    }

    pub async fn flush(&self) {
        drop(self.space.acquire_many(QUEUE_BYTES).await);
    }
}

struct Committer {
    db: Db,
    announcer: Announcer,
    notifier: Notifier,
    committed: Counter,
    repeated: Counter,
    refused: Counter,
    failed: Counter,
    cursor_writes: Counter,
    duration: Histogram,
}

impl Committer {
    async fn run(self, mut queue: mpsc::UnboundedReceiver<Waiting>) {
        while let Some(first) = queue.recv().await {
            let (mut writes, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
            let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
            for Waiting { write, reply, space } in waiting {
                if reply.is_closed() {
                    self.count_failure(&write);
                    continue;
                }
                bytes += space.num_permits();
                writes.push(write);
                replies.push((reply, space));
                if writes.len() == BATCH_WRITES || bytes >= BATCH_BYTES {
                    break;
                }
            }
            if !writes.is_empty() {
                let outcomes = self.commit(writes).await.map_err(Error::from);
                for (index, (reply, _space)) in replies.into_iter().enumerate() {
                    _ = reply.send(outcomes.as_ref().map(|all| all[index].clone()).map_err(Error::clone));
                }
            }
        }
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<Vec<Outcome>, StoreError> {
        let (started, sent_at) = (Instant::now(), now_ms());
        let committed = tokio::time::timeout(COMMIT_TIMEOUT, batch::commit(&self.db, &writes, sent_at))
            .await
            .unwrap_or_else(|_| Err(StoreError::Database("a commit did not end in time".into())))
            .inspect_err(|_| writes.iter().for_each(|write| self.count_failure(write)))?;
        self.duration.record(started.elapsed());
        self.cursor_writes.increment(committed.cursor_writes);
        for (write, outcome) in writes.into_iter().zip(&committed.outcomes) {
            self.announce(write, outcome, sent_at);
        }
        Ok(committed.outcomes)
    }

    fn announce(&self, Write { room, user, action }: Write, outcome: &Outcome, sent_at: i64) {
        match (action, outcome) {
            (Action::Send { data, .. }, Outcome::Sent { id, position, epoch }) => {
                self.committed.increment(1);
                let message = Message { id: *id, user, data, sent_at };
                self.announcer.entry(&room, epoch, *position, RoomEvent::Message(&message).encode());
                self.notifier.sent(room, message);
            }
            // The node that took the first try may have died between its commit and its publish.
            (_, Outcome::Repeated { .. }) => {
                self.repeated.increment(1);
                self.announcer.log_grew(&room);
            }
            (Action::Send { .. }, _) => self.refused.increment(1),
            (_, Outcome::Read { moved: true, .. }) => self.announcer.cursor(&room, &user),
            (Action::Read { .. }, _) => {}
        }
    }

    fn count_failure(&self, write: &Write) {
        self.failed.increment(matches!(write.action, Action::Send { .. }).into());
    }
}
