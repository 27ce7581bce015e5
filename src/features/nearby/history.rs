//! Location history: queued in memory, written in batches, read in pages and deleted with age.
//!
//! Consent is checked again inside the transaction that writes, so a position that waits on any node is dropped
//! if its owner is erased, or had already stopped sharing.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use parking_lot::Mutex;
use serde::Serialize;
use sqlx::AssertSqlSafe;
use tokio::time::{Instant, sleep, sleep_until};

use super::consent::Consents;
use super::meters;
use super::record::Fix;
use crate::store::{StoreError, Transaction, now_ms, placeholders};

/// About 25 MB.
const QUEUE_LIMIT: usize = 500_000;
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// A few milliseconds of work. A backlog is written in larger steps, so that commits do not limit the rate.
const ROWS_PER_QUERY: usize = 500;
const STEPS_PER_BATCH: usize = 50;
const USERS_PER_DELETE: i64 = 100;

struct Entry {
    user: Arc<str>,
    consent: i64,
    fix: Fix,
}

#[derive(Serialize)]
pub struct Position {
    pub lat: f64,
    pub lon: f64,
    pub updated_at: i64,
}

pub struct History {
    database: Consents,
    retention: Duration,
    queue: Mutex<Vec<Entry>>,
    /// Taken from the queue and being written, from the back. An entry leaves it only once committed.
    batch: tokio::sync::Mutex<Vec<Entry>>,
}

impl History {
    pub fn start(database: Consents, retention: Duration) -> Arc<Self> {
        let history =
            Arc::new(Self { database, retention, queue: Mutex::default(), batch: Default::default() });
        tokio::spawn(history.clone().keep_writing());
        tokio::spawn(history.clone().keep_expiring());
        history
    }

    pub fn record(&self, user: &Arc<str>, consent: i64, fix: Fix) {
        if self.retention.is_zero() {
            return;
        }
        let mut queue = self.queue.lock();
        if queue.len() < QUEUE_LIMIT {
            queue.push(Entry { user: user.clone(), consent, fix });
        } else {
            meters::dropped(meters::HISTORY_FULL, 1);
        }
    }

    /// The time before which nothing is kept.
    pub fn horizon(&self) -> i64 {
        match self.retention.as_millis() {
            0 => i64::MAX,
            millis => now_ms() - i64::try_from(millis).unwrap_or(i64::MAX),
        }
    }

    /// Oldest first, with both ends included.
    pub async fn read(
        &self,
        user: &str,
        from: i64,
        to: i64,
        limit: i64,
    ) -> Result<Vec<Position>, StoreError> {
        let query = sqlx::query_as(
            "SELECT lat, lon, measured_at FROM nearby_history
             WHERE user_id = $1 AND measured_at BETWEEN $2 AND $3 ORDER BY measured_at LIMIT $4",
        );
        let rows: Vec<(f64, f64, i64)> =
            query.bind(user).bind(from).bind(to).bind(limit).fetch_all(self.database.read().await?).await?;
        Ok(rows.into_iter().map(|(lat, lon, updated_at)| Position { lat, lon, updated_at }).collect())
    }

    /// Writes all that was recorded before the call. What cannot be written goes on waiting.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let mut batch = self.batch.lock().await;
        // First the batch under way, then the queue.
        for _ in 0..2 {
            self.refill(&mut batch);
            while !batch.is_empty() {
                self.write_some(&mut batch).await?;
            }
        }
        Ok(())
    }

    fn refill(&self, batch: &mut Vec<Entry>) {
        if batch.is_empty() {
            *batch = mem::take(&mut *self.queue.lock());
            // In the order of the key, each page of the table is visited once.
            batch.sort_unstable_by(|a, b| (&a.user, a.fix.at).cmp(&(&b.user, b.fix.at)));
        }
    }

    async fn write_some(&self, batch: &mut Vec<Entry>) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        let start = batch
            .len()
            .saturating_sub(batch.len().div_ceil(STEPS_PER_BATCH).next_multiple_of(ROWS_PER_QUERY));
        let (mut transaction, mut written) = (self.database.write().await?, 0);
        for entries in batch[start..].chunks(ROWS_PER_QUERY) {
            written += self.insert(&mut transaction, entries).await?;
        }
        transaction.commit().await?;
        counter!("ringway_nearby_history_written_total").increment(written);
        meters::dropped(meters::HISTORY_WITHDRAWN, (batch.len() - start).saturating_sub(written as usize));
        batch.truncate(start);
        Ok(())
    }

    /// Inserts the entries whose consent stood when they came. It cannot change before the commit.
    /// The statement itself checks, because a row that SQLite sends back costs several times one that it writes.
    async fn insert(&self, transaction: &mut Transaction, entries: &[Entry]) -> Result<u64, StoreError> {
        // CROSS JOIN makes SQLite look each entry up, and not scan the table.
        let mut query = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO nearby_history (user_id, measured_at, lat, lon)
             SELECT column1, column2, column3, column4 FROM (VALUES {rows}) AS entries CROSS JOIN nearby_sharing
             WHERE user_id = column1 AND (consent = column5 OR (previous_consent = column5 AND changed_at >= column6))
             {lock} ON CONFLICT DO NOTHING",
            rows = transaction.parameters(entries.len(), 6),
            lock = if self.database.is_sqlite { "" } else { "FOR SHARE OF nearby_sharing" },
        )));
        for Entry { user, consent, fix } in entries {
            let (lat, lon) = fix.place.degrees();
            query = query.bind(&**user).bind(fix.at).bind(lat).bind(lon).bind(consent).bind(fix.received);
        }
        Ok(query.execute(&mut **transaction).await?.rows_affected())
    }

    /// Spreads a batch over the interval, because a burst would take the core from deliveries.
    async fn write_round(&self) -> Result<(), StoreError> {
        let (started, mut batch) = (Instant::now(), self.batch.lock().await);
        self.refill(&mut batch);
        gauge!("ringway_nearby_history_queued").set((batch.len() + self.queue.lock().len()) as f64);
        let steps = batch.len().div_ceil(ROWS_PER_QUERY).max(1) as u32;
        drop(batch);
        for step in 1..=steps {
            self.write_some(&mut *self.batch.lock().await).await?;
            sleep_until(started + WRITE_INTERVAL * step / steps).await;
        }
        Ok(())
    }

    async fn keep_writing(self: Arc<Self>) {
        counter!("ringway_nearby_history_written_total").increment(0);
        let mut was_failing = false;
        loop {
            let outcome = self.write_round().await;
            if let Err(error) = &outcome {
                if !was_failing {
                    tracing::warn!(%error, "location history is waiting for the database");
                }
                sleep(WRITE_INTERVAL).await;
            }
            was_failing = outcome.is_err();
        }
    }

    async fn keep_expiring(self: Arc<Self>) {
        let interval = match self.retention.is_zero() {
            true => Duration::from_hours(1),
            false => (self.retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1)),
        };
        loop {
            sleep(interval.min(Duration::from_mins(1))).await;
            if let Err(error) = self.expire(interval).await {
                tracing::warn!(%error, "old location history was not deleted");
            }
        }
    }

    /// Deletes what is past the retention period, unless some node began to within `interval`.
    /// It goes user by user, because an index on time would double the cost of every write.
    async fn expire(&self, interval: Duration) -> Result<(), StoreError> {
        let mut transaction = self.database.write().await?;
        let turn = sqlx::query("UPDATE nearby_expiry SET started_at = $1 WHERE ABS($1 - started_at) >= $2");
        let turn = turn.bind(now_ms()).bind(interval.as_millis() as i64).execute(&mut *transaction).await?;
        transaction.commit().await?;
        if turn.rows_affected() == 0 {
            return Ok(());
        }
        let mut after = String::new();
        loop {
            let page = sqlx::query_scalar(
                "SELECT user_id FROM nearby_sharing WHERE user_id > $1 ORDER BY user_id LIMIT $2",
            );
            let users: Vec<String> =
                page.bind(&*after).bind(USERS_PER_DELETE).fetch_all(self.database.read().await?).await?;
            let Some(last) = users.last() else { return Ok(()) };
            let delete = sqlx::query(AssertSqlSafe(format!(
                "DELETE FROM nearby_history WHERE measured_at < $1 AND user_id IN {}",
                placeholders(2, 1, users.len())
            )));
            let delete = users.iter().fold(delete.bind(self.horizon()), |query, user| query.bind(&**user));
            let mut transaction = self.database.write().await?;
            let deleted = delete.execute(&mut *transaction).await?.rows_affected();
            transaction.commit().await?;
            counter!("ringway_nearby_history_expired_total").increment(deleted);
            after.clone_from(last);
        }
    }
}
