//! The task that writes one node's sessions to one partition, renews its lease and reaps dead nodes.
//!
//! Each write is a numbered step. Redis repeats its answer to a step that it has run, so a lost answer
//! loses no report, and refuses a step out of turn, which is how we learn that it has lost data.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::ledger::{Ledger, Write};
use super::{Change, ChangeKind, Member};
use crate::store::{Command, Script, StateRedis, StoreError};

static APPLY: Script = Script::new(include_str!("apply.lua"));
static RESYNC: Script = Script::new(include_str!("resync.lua"));

const WRITES_PER_STEP: usize = 256;
const RENEWALS_PER_LEASE: u32 = 5;
const RETRY: Duration = Duration::from_millis(200);

pub(super) enum Order {
    Join(u64, Arc<str>, Bytes),
    Leave(u64),
    /// Dropped when the orders before it are done, or have failed.
    Settle(oneshot::Sender<()>),
}

/// Time, whether there is more to reap, an outcome per write, and each reaped group, session and outcome.
type Applied = (i64, bool, Vec<i64>, Vec<Reaped>);
type Reaped = (String, Vec<u8>, i64);

pub(super) struct Partition {
    redis: StateRedis,
    key: String,
    node: String,
    lease: Duration,
    report: Arc<dyn Fn(Change) + Send + Sync>,
    ledger: Ledger,
    step: u64,
    in_step: bool,
    /// The writes of the current step, kept until it is answered.
    unanswered: Option<Vec<Write>>,
    /// Since when every step has been answered promptly, and when the last was.
    steady: Option<(Instant, Instant)>,
    held: Gauge,
    expired: Counter,
    refills: Counter,
}

impl Partition {
    pub fn new(
        redis: StateRedis,
        kind: &'static str,
        key: String,
        node: String,
        lease: Duration,
        report: Arc<dyn Fn(Change) + Send + Sync>,
    ) -> Self {
        describe_gauge!("ringway_sessions", "Sessions that this node holds");
        describe_counter!("ringway_sessions_expired_total", "Sessions of dead nodes that this node removed");
        describe_counter!(
            "ringway_session_refills_total",
            "Partitions rewritten after Redis lost track of them"
        );
        Self {
            redis,
            key,
            node,
            lease,
            report,
            ledger: Ledger::default(),
            step: 0,
            in_step: false,
            unanswered: None,
            steady: None,
            held: gauge!("ringway_sessions", "kind" => kind),
            expired: counter!("ringway_sessions_expired_total", "kind" => kind),
            refills: counter!("ringway_session_refills_total", "kind" => kind),
        }
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut due = Instant::now();
        loop {
            let first = match timeout_at(due, orders.recv()).await {
                Ok(None) => return,
                Ok(order) => order,
                Err(_) => None,
            };
            let mut waiters = Vec::new();
            for order in first.into_iter().chain(std::iter::from_fn(|| orders.try_recv().ok())) {
                waiters.extend(self.take_order(order));
            }
            if self.ledger.waiting() == 0 && Instant::now() < due {
                continue;
            }
            let outcome = self.catch_up().await;
            drop(waiters);
            due = Instant::now();
            match outcome {
                Ok(true) => {}
                Ok(false) => due += self.lease / RENEWALS_PER_LEASE,
                Err(_) => {
                    self.steady = None;
                    self.ledger.forget_unseen();
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn take_order(&mut self, order: Order) -> Option<oneshot::Sender<()>> {
        match order {
            Order::Join(number, group, session) => {
                self.held.increment(1);
                self.ledger.join(number, group, session);
            }
            Order::Leave(number) => {
                self.held.decrement(1);
                self.ledger.leave(number);
            }
            Order::Settle(waiter) => return Some(waiter),
        }
        None
    }

    /// Writes all that waits, in at least one step. True if there is more to reap.
    async fn catch_up(&mut self) -> Result<bool, StoreError> {
        loop {
            if !self.in_step {
                self.resync().await?;
            }
            let more = self.apply().await?;
            if self.in_step && self.ledger.waiting() == 0 {
                return Ok(more);
            }
        }
    }

    async fn resync(&mut self) -> Result<(), StoreError> {
        self.step += 1;
        let (reaped, held): (bool, HashMap<u64, String>) = self.redis.run(self.call(&RESYNC)).await?;
        self.ledger.reconcile(held, reaped);
        self.in_step = true;
        Ok(())
    }

    async fn apply(&mut self) -> Result<bool, StoreError> {
        if self.unanswered.is_none() {
            self.step += 1;
            self.unanswered = Some(self.ledger.take(WRITES_PER_STEP));
        }
        let mut call = self.call(&APPLY).arg(self.may_reap());
        for write in self.unanswered.iter().flatten() {
            call = call.arg(write.number).arg(&*write.group).arg(if write.joins {
                &*write.session
            } else {
                b""
            });
        }
        let applied: Option<Applied> = self.redis.run(call).await?;
        let writes = self.unanswered.take().unwrap_or_default();
        let Some((time, more, outcomes, reaped)) = applied else {
            self.refills.increment(1);
            (self.in_step, self.steady) = (false, None);
            return Ok(false);
        };
        let now = Instant::now();
        self.steady = Some((self.steady_since().unwrap_or(now), now));
        for (write, outcome) in writes.into_iter().zip(outcomes) {
            self.ledger.confirm(&write);
            if !write.quiet && outcome != 0 {
                let kind = if write.joins { ChangeKind::Joined } else { ChangeKind::Left };
                self.tell(kind, write.group, write.session, outcome, time);
            }
        }
        self.expired.increment(reaped.len() as u64);
        for (group, session, outcome) in reaped {
            self.tell(ChangeKind::Expired, group.into(), session.into(), outcome, time);
        }
        Ok(more)
    }

    /// After an outage of Redis every lease looks expired, so the others get a lease's time to return.
    fn may_reap(&self) -> bool {
        self.steady_since().is_some_and(|since| since.elapsed() >= self.lease)
    }

    fn steady_since(&self) -> Option<Instant> {
        self.steady.filter(|(_, last)| last.elapsed() < self.lease / 2).map(|(since, _)| since)
    }

    fn call(&self, script: &'static Script) -> Command {
        script.call(&[&self.key]).arg(&self.node).arg(self.step).arg(self.lease.as_millis() as u64)
    }

    fn tell(&self, kind: ChangeKind, group: Arc<str>, session: Bytes, outcome: i64, time: i64) {
        if let Some(member) = Member::decode(session) {
            let (user_changed, group_changed) = (outcome & 2 != 0, outcome & 4 != 0);
            (self.report)(Change { kind, group, member, user_changed, group_changed, time });
        }
    }
}
