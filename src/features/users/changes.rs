//! The log of the users whose version has risen, which every node follows.
//!
//! A trigger writes it in the transaction of the change itself, so unlike a notice it cannot be lost. Following it
//! costs the same however many users a node holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Users;
use crate::store::{StoreError, now_ms};

/// The batch of a change that has none yet.
const UNNUMBERED: i64 = i64::MAX;
const READ_EVERY: Duration = Duration::from_millis(250);
const KEPT_FOR: Duration = Duration::from_secs(60);
/// Reads that are further apart may have missed a batch. The margin is for clocks that differ.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What one read of the log found. A change may be reported more than once.
#[derive(Clone)]
pub struct Changes {
    pub users: Arc<[String]>,
    /// Every change committed before this moment has been reported.
    pub read_at: Instant,
    /// The database was out of reach before this read, so anybody may have changed.
    pub follows_outage: bool,
}

impl Users {
    /// Runs for ever, and tells each part of every read.
    pub async fn follow_changes(self) {
        let untidy = Notify::new();
        let read = async {
            let (mut last_batch, mut last_read) = (0, None::<Instant>);
            loop {
                let read_at = Instant::now();
                let previous = last_read.take();
                if let Ok(Ok(rows)) = timeout(LONGEST_PAUSE, self.changes_after(last_batch)).await {
                    for &(_, batch) in &rows {
                        match batch {
                            UNNUMBERED => untidy.notify_one(),
                            batch => last_batch = last_batch.max(batch),
                        }
                    }
                    let follows_outage = previous.is_none_or(|at| at.elapsed() > LONGEST_PAUSE);
                    let users = rows.into_iter().map(|(user, _)| user).collect();
                    let changes = Changes { users, read_at, follows_outage };
                    self.parts.read().iter().for_each(|part| part.logged(&changes));
                    last_read = Some(read_at);
                }
                sleep(READ_EVERY).await;
            }
        };
        let tidy = async {
            loop {
                _ = timeout(KEPT_FOR, untidy.notified()).await;
                // After a failure the changes are still unnumbered, so the reader asks again.
                _ = self.tidy_changes().await;
            }
        };
        tokio::join!(read, tidy);
    }

    /// Users and batches. Whoever has seen a batch has seen all before it.
    async fn changes_after(&self, batch: i64) -> Result<Vec<(String, i64)>, StoreError> {
        let query = sqlx::query_as("SELECT user_id, batch FROM user_changes WHERE batch > $1");
        Ok(query.bind(batch).fetch_all(self.tables.read().await?).await?)
    }

    /// Makes a batch of the changes that have none, and drops old batches.
    async fn tidy_changes(&self) -> Result<(), StoreError> {
        let mut transaction = self.tables.write().await?;
        // This row's lock is what makes batches commit in order.
        let next = "UPDATE user_change_batches SET latest = CASE WHEN latest < $1 THEN $1 ELSE latest + 1 END
            RETURNING latest";
        let batch: i64 = sqlx::query_scalar(next).bind(now_ms()).fetch_one(&mut *transaction).await?;
        let number = sqlx::query("UPDATE user_changes SET batch = $1 WHERE batch = $2");
        let numbered = number.bind(batch).bind(UNNUMBERED).execute(&mut *transaction).await?;
        let prune = sqlx::query("DELETE FROM user_changes WHERE batch < $1");
        let pruned = prune.bind(batch - KEPT_FOR.as_millis() as i64).execute(&mut *transaction).await?;
        if numbered.rows_affected() + pruned.rows_affected() > 0 {
            transaction.commit().await?;
        }
        Ok(())
    }
}
