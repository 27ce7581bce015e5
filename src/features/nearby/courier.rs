//! Gets records to the shards and the cache, neither waiting for the other, and tries again when one fails.
//!
//! Only a user's latest record waits in either queue, and a repeat is harmless.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::cache::Cache;
use super::meters;
use super::record::{Record, Signal, cell_channel, location_channel};
use crate::router::{Message, Router};
use crate::store::{StoreError, now_ms};

const QUEUE_LIMIT: usize = 500_000;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A viewer reads the cache again a second after subscribing. A write that takes longer than this might miss
/// that too, so its record is published again.
const LATE: Duration = Duration::from_millis(400);
/// Under load, waiting this long makes for fewer and larger writes.
const GATHER: Duration = Duration::from_millis(5);
const BUSY_BATCH: usize = 8;
/// Keeps a backlog within the state Redis's own queue.
const RECORDS_PER_WRITE: usize = 8192;

type Records = Mutex<HashMap<Arc<str>, Record>>;

pub struct Courier {
    router: Router,
    cache: Cache,
    ttl_ms: i64,
    unstored: Records,
    has_unstored: Notify,
    unsent: Records,
    /// Users, and the viewers whom they have shut out.
    unrevoked: Mutex<HashSet<(String, String)>>,
}

impl Courier {
    pub fn start(router: Router, cache: Cache, ttl_ms: i64) -> Arc<Self> {
        let (unstored, has_unstored, unsent, unrevoked) = Default::default();
        let courier = Arc::new(Self { router, cache, ttl_ms, unstored, has_unstored, unsent, unrevoked });
        tokio::spawn(courier.clone().keep_storing());
        tokio::spawn(courier.clone().keep_resending());
        courier
    }

    /// `sender` lets a worker recognise its own messages.
    pub fn publish(self: &Arc<Self>, user: &Arc<str>, record: Record, sender: Bytes) {
        let send = |channel: String, signal: Signal, meta| {
            let (courier, user) = (self.clone(), user.clone());
            let message = Message { data: signal.encode().into(), meta };
            self.router.publish_with(&channel, message, move |outcome| {
                if outcome.is_err() {
                    courier.queue(&courier.unsent, user, record, meters::RESEND_FULL);
                }
            });
        };
        send(location_channel(user), Signal::Record(record), sender);
        if let Some(fix) = record.public_fix() {
            let present = Signal::Present(user, Record { fix: Some(fix), ..record });
            send(cell_channel(&fix.place.cell()), present, Bytes::new());
        }
    }

    pub fn store(&self, user: &Arc<str>, record: Record) {
        self.queue(&self.unstored, user.clone(), record, meters::CACHE_FULL);
        self.has_unstored.notify_one();
    }

    pub fn revoke(self: &Arc<Self>, user: &str, viewer: &str) {
        let (courier, pair) = (self.clone(), (user.to_owned(), viewer.to_owned()));
        let message = Message { data: Signal::Revoked(viewer).encode().into(), meta: Bytes::new() };
        self.router.publish_with(&location_channel(user), message, move |outcome| {
            if outcome.is_err() {
                let mut unrevoked = courier.unrevoked.lock();
                if unrevoked.len() < QUEUE_LIMIT {
                    unrevoked.insert(pair);
                } else {
                    meters::dropped(meters::RESEND_FULL, 1);
                }
            }
        });
    }

    pub fn ask(&self, user: &str, sender: Bytes) {
        let message = Message { data: Signal::Ask.encode().into(), meta: sender };
        self.router.publish_with(&location_channel(user), message, drop);
    }

    fn queue(&self, queue: &Records, user: Arc<str>, record: Record, full: &'static str) {
        let mut queue = queue.lock();
        if let Some(queued) = queue.get_mut(&user) {
            queued.advance(record);
        } else if queue.len() < QUEUE_LIMIT {
            queue.insert(user, record);
        } else {
            meters::dropped(full, 1);
        }
    }

    /// Empties a queue. Of a fix that has expired meanwhile, only the consent still matters.
    fn take(&self, queue: &Records) -> Vec<(Arc<str>, Record)> {
        let (records, oldest) = (mem::take(&mut *queue.lock()), now_ms() - self.ttl_ms);
        let fresh = |record: Record| Record { fix: record.fix.filter(|fix| fix.received > oldest), ..record };
        records.into_iter().map(|(user, record)| (user, fresh(record))).collect()
    }

    pub async fn store_now(&self, records: &[(Arc<str>, Record)]) -> Result<(), StoreError> {
        // No list depends on this signal. It clears the memory of the nodes that follow the cell.
        for (index, cell) in self.cache.write(records).await? {
            let (user, record) = &records[index];
            let left = Signal::Present(user, Record::empty(record.consent));
            drop(self.router.publish(&cell_channel(&cell), left.encode()));
        }
        Ok(())
    }

    /// Writes what waits for the cache, and returns how many records that was.
    pub async fn store_queued(self: &Arc<Self>) -> Result<usize, StoreError> {
        let records = self.take(&self.unstored);
        for (index, batch) in records.chunks(RECORDS_PER_WRITE).enumerate() {
            if let Err(error) = self.store_now(batch).await {
                let unwritten = &records[index * RECORDS_PER_WRITE..];
                unwritten.iter().for_each(|(user, record)| self.store(user, *record));
                return Err(error);
            }
            let late = now_ms() - LATE.as_millis() as i64;
            for (user, record) in batch {
                if record.fix.is_some_and(|fix| fix.received < late) {
                    self.publish(user, *record, Bytes::new());
                }
            }
        }
        Ok(records.len())
    }

    async fn keep_storing(self: Arc<Self>) {
        loop {
            self.has_unstored.notified().await;
            match self.store_queued().await {
                Ok(count) if count < BUSY_BATCH => {}
                Ok(_) => sleep(GATHER).await,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn keep_resending(self: Arc<Self>) {
        loop {
            sleep(RETRY_PAUSE).await;
            let unrevoked = mem::take(&mut *self.unrevoked.lock());
            unrevoked.iter().for_each(|(user, viewer)| self.revoke(user, viewer));
            for (user, record) in self.take(&self.unsent) {
                self.publish(&user, record, Bytes::new());
            }
        }
    }
}
