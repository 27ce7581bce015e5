//! The task that writes one node's sessions to one partition, renews its lease and reaps dead nodes.
//!
//! Each write is a numbered step. Redis repeats its answer to a step that it has run, so a lost answer
//! loses no report, and refuses a step out of turn, which is how we learn that it has lost data. It keeps a
//! step's reports until we have passed them on, so that if we die first, the node that reaps us does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::ledger::{Ledger, Write};
use super::{Change, ChangeKind, Member, Rules};
use crate::store::{Command, Script, StateRedis, StoreError};

static RESYNC: Script = Script::new(include_str!("resync.lua"));

const WRITES_PER_STEP: usize = 256;
const RENEWALS_PER_LEASE: u32 = 5;
const RETRY: Duration = Duration::from_millis(200);

pub(super) enum Order {
    Join(u64, Arc<str>, Bytes),
    Leave(u64),
    Touch(Arc<str>),
    /// Dropped when the orders before it are done, or have failed.
    Settle(oneshot::Sender<()>),
}

/// Whether there is more to do, and the reports.
type Applied = (bool, Vec<Report>);
/// Kind, group, session, outcome and time.
type Report = (String, String, Vec<u8>, i64, i64);

pub(super) struct Partition {
    redis: StateRedis,
    key: String,
    node: String,
    lease: Duration,
    rules: Rules,
    report: Arc<dyn Fn(Change) + Send + Sync>,
    ledger: Ledger,
    step: u64,
    in_step: bool,
    /// The writes of the current step, kept until it is answered.
    unanswered: Option<(Vec<Write>, Vec<Arc<str>>)>,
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
        rules: Rules,
        report: Arc<dyn Fn(Change) + Send + Sync>,
    ) -> Self {
        describe_gauge!("ringway_sessions", "Sessions that this node holds");
        describe_counter!(
            "ringway_sessions_expired_total",
            "Ends of dead nodes' sessions that this node reported"
        );
        describe_counter!(
            "ringway_session_refills_total",
            "Partitions rewritten after Redis lost track of them"
        );
        Self {
            redis,
            key,
            node,
            lease,
            rules,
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
            let has_writes = self.ledger.waiting() > 0;
            let outcome = self.catch_up().await;
            drop(waiters);
            due = Instant::now();
            match outcome {
                Ok(true) => {}
                Ok(false) => {
                    due += (self.lease / RENEWALS_PER_LEASE).min(self.rules.tick);
                    if has_writes && !self.rules.pause.is_zero() {
                        sleep(self.rules.pause).await;
                    }
                }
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
            Order::Touch(group) => self.ledger.touch(group),
            Order::Settle(waiter) => return Some(waiter),
        }
        None
    }

    /// Writes all that waits, in at least one step. True if there is more to do.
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
        let (writes, touches) = self.unanswered.take().unwrap_or_else(|| {
            self.step += 1;
            (self.ledger.take(WRITES_PER_STEP), self.ledger.take_touches(WRITES_PER_STEP))
        });
        let applied = self.redis.run::<Option<Applied>>(self.step_call(&writes, &touches)).await;
        let (more, reports) = match applied {
            Ok(Some(applied)) => applied,
            Ok(None) => {
                self.refills.increment(1);
                touches.into_iter().for_each(|group| self.ledger.touch(group));
                (self.in_step, self.steady) = (false, None);
                return Ok(false);
            }
            Err(error) => {
                self.unanswered = Some((writes, touches));
                return Err(error);
            }
        };
        let now = Instant::now();
        self.steady = Some((self.steady_since().unwrap_or(now), now));
        writes.iter().for_each(|write| self.ledger.confirm(write));
        if !reports.is_empty() {
            reports.into_iter().for_each(|report| self.tell(report));
            // If this fails, the next step does the same.
            let told = Command::new("HDEL", &format!("{}:node:{}", self.key, self.node)).arg("untold");
            _ = self.redis.run::<()>(told).await;
        }
        Ok(more)
    }

    fn step_call(&self, writes: &[Write], touches: &[Arc<str>]) -> Command {
        let steady = self.steady_since().map_or(0, |since| since.elapsed().as_millis() as u64);
        let mut call = self.call(self.rules.script).arg(steady).arg(&self.rules.settings);
        for Write { number, group, session, joins, quiet } in writes {
            let verb = if *joins { "join" } else { "leave" };
            call = call.arg(verb).arg(quiet).arg(number).arg(&**group).arg(&**session);
        }
        touches.iter().fold(call, |call, group| call.arg("touch").arg(0).arg(0).arg(&**group).arg(""))
    }

    fn steady_since(&self) -> Option<Instant> {
        self.steady.filter(|(_, last)| last.elapsed() < self.lease / 2).map(|(since, _)| since)
    }

    fn call(&self, script: &'static Script) -> Command {
        script.call(&[&self.key]).arg(&self.node).arg(self.step).arg(self.lease.as_millis() as u64)
    }

    fn tell(&self, (kind, group, session, outcome, time): Report) {
        let kind = match kind.as_str() {
            "joined" => ChangeKind::Joined,
            "left" => ChangeKind::Left,
            _ => ChangeKind::Expired,
        };
        self.expired.increment((kind == ChangeKind::Expired).into());
        if let Some(member) = Member::decode(session.into()) {
            let (user_changed, group_changed) = (outcome & 2 != 0, outcome & 4 != 0);
            (self.report)(Change { kind, group: group.into(), member, user_changed, group_changed, time });
        }
    }
}
