//! [`Load`], the handle to a generator that runs on a thread of its own.

mod clients;
mod engine;
mod frames;
mod ledger;
mod plan;
mod report;
mod schedule;
mod socket;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use mio::Waker;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{sync::oneshot, time::sleep};

use crate::dialect::Stamp;
use engine::{Engine, Order, WAKER};
pub use plan::Plan;
pub use report::{Counts, Latency, Loss, Report};
use schedule::Beat;

const POLL: Duration = Duration::from_millis(10);
/// How long to listen for doubles and latecomers once everything owed has come.
const LINGER: Duration = Duration::from_millis(50);

/// Running traffic. Dropping it closes every connection.
pub struct Load {
    /// `None` only while dropping.
    orders: Option<mpsc::Sender<Order>>,
    waker: Waker,
    thread: Option<std::thread::JoinHandle<()>>,
    patience: Duration,
}

impl Load {
    /// Returns once every user is connected and subscribed, and publishing has begun in the period `steady`.
    pub async fn start(plan: Plan) -> Result<Self> {
        let rate = plan.rate;
        let load = Self::connect(plan).await?;
        load.subscribe().await?;
        // A retry during set-up is no part of the run.
        load.ask(Engine::close_books).await;
        load.set_rate(rate).await;
        Ok(load)
    }

    /// Connects and logs in every user, and no more.
    pub async fn connect(plan: Plan) -> Result<Self> {
        ensure!(!plan.nodes.is_empty() && plan.graph.users() > 0, "a load needs a node and a user");
        ensure!(plan.publishers > 0 && plan.burst > 0, "publishers and burst must be at least 1");
        ensure!(plan.streams() <= Stamp::MAX_STREAMS, "more than {} publishers", Stamp::MAX_STREAMS);
        ensure!(plan.payload >= Stamp::MIN_PAYLOAD, "a payload needs at least {} bytes", Stamp::MIN_PAYLOAD);
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let users = plan.graph.users() as u64;
        ensure!(users < most_files, "{users} connections do not fit the limit of {most_files} open files");
        // macOS refuses its own unlimited hard limit; a shortage then shows as a connect error.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);

        let patience = plan.patience;
        let engine = Engine::new(plan)?;
        let waker = Waker::new(engine.poll.registry(), WAKER)?;
        let (orders, inbox) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("generator".into()).spawn(move || engine.run(&inbox))?;
        let load = Self { orders: Some(orders), waker, thread: Some(thread), patience };
        load.ready().await?;
        Ok(load)
    }

    /// Subscribes every user, after [`Load::connect`].
    pub async fn subscribe(&self) -> Result<()> {
        self.ask(|engine| engine.subscriptions.to_follow = 0..engine.clients.len()).await;
        self.ready().await
    }

    /// Waits until every user is connected and every subscription confirmed.
    pub async fn ready(&self) -> Result<()> {
        let gauge = |engine: &Engine| (engine.connected, engine.subscriptions.unconfirmed());
        let progress = move |engine: &Engine| (gauge(engine).0, std::cmp::Reverse(gauge(engine).1));
        let is_ready =
            self.wait(|engine| engine.is_ready() || engine.subscriptions.refused > 0, progress).await;
        let ((connected, unconfirmed), refused, errors) = self
            .ask(move |engine| (gauge(engine), engine.subscriptions.refused, engine.errors.clone()))
            .await;
        if !is_ready || refused > 0 {
            bail!(
                "{connected} clients are connected, with {unconfirmed} subscriptions unconfirmed and {refused} refused: {errors:?}"
            );
        }
        Ok(())
    }

    /// Waits until this many more deliveries have come.
    pub async fn flow(&self, deliveries: u64) -> Result<()> {
        let delivered = |engine: &Engine| engine.ledger.counts.delivered;
        let goal = self.counts().await.delivered + deliveries;
        if !self.wait(move |engine| delivered(engine) >= goal, delivered).await {
            let errors = self.ask(|engine| engine.errors.clone()).await;
            bail!("deliveries stopped: {:?}, errors: {errors:?}", self.counts().await);
        }
        Ok(())
    }

    /// Deliveries a second, from now on. 0 stops publishing.
    pub async fn set_rate(&self, deliveries: f64) {
        self.ask(move |engine| engine.set_rate(deliveries)).await;
    }

    /// Messages due from now on count under this name. A name may be used again.
    pub async fn period(&self, name: &str) {
        let name = name.to_owned();
        self.ask(|engine| engine.ledger.enter_period(name)).await;
    }

    /// Each second, this many random subscriptions are dropped and soon made again.
    pub async fn set_churn(&self, per_second: f64) {
        self.ask(move |engine| engine.churn = Beat::new(per_second, engine.now())).await;
    }

    /// Adds a node that clients may reconnect to, and returns its index.
    pub async fn add_node(&self, url: &str) -> Result<usize> {
        let url = url.to_owned();
        self.ask(move |engine| engine.add_node(&url)).await
    }

    /// Cuts these users' connections. After `away` they connect to `node`, or to the next one if `None`.
    pub async fn reconnect(
        &self,
        users: impl IntoIterator<Item = usize>,
        node: Option<usize>,
        away: Duration,
    ) {
        self.for_each(users, move |engine, user| {
            let next = (engine.clients[user].node + 1) % engine.endpoints.len();
            engine.reconnect(user, node.unwrap_or(next), away.as_micros() as u64);
        })
        .await;
    }

    /// These users stop reading and publishing, and are owed nothing until they are reconnected.
    pub async fn stall(&self, users: impl IntoIterator<Item = usize>) {
        self.for_each(users, Engine::stall).await;
    }

    /// The counts so far. `lost` lags by a minute; [`Load::settle`] gives the full figure.
    pub async fn counts(&self) -> Counts {
        self.ask(|engine| engine.ledger.counts).await
    }

    /// How many deliveries so far took longer than `bound`.
    pub async fn slower_than(&self, bound: Duration) -> u64 {
        let latencies = self.ask(|engine| engine.latencies()).await;
        latencies.len() - latencies.count_between(0, bound.as_micros() as u64)
    }

    /// Stops publishing and churn, waits for what is owed, and reports. The clients stay, and
    /// [`Load::set_rate`] starts a new run.
    pub async fn settle(&self) -> Report {
        self.set_churn(0.0).await;
        self.set_rate(0.0).await;
        let progress = |engine: &Engine| engine.ledger.counts.delivered + engine.ledger.counts.confirmed;
        self.wait(Engine::has_settled, progress).await;
        sleep(LINGER).await;
        self.wait(Engine::is_ready, |_| ()).await;
        self.ask(Engine::close_books).await
    }

    /// Settles, then closes every connection.
    pub async fn finish(self) -> Report {
        self.settle().await
    }

    /// False if `progress` reaches no new height for the plan's patience.
    async fn wait<P: Ord + Send + 'static>(
        &self,
        is_done: impl Fn(&Engine) -> bool + Copy + Send + 'static,
        progress: impl Fn(&Engine) -> P + Copy + Send + 'static,
    ) -> bool {
        let (mut best, mut since) = (None, Instant::now());
        while since.elapsed() < self.patience {
            let Some(reached) = self.ask(move |engine| (!is_done(engine)).then(|| progress(engine))).await
            else {
                return true;
            };
            if best.as_ref().is_none_or(|best| reached > *best) {
                (best, since) = (Some(reached), Instant::now());
            }
            sleep(POLL).await;
        }
        false
    }

    async fn for_each(
        &self,
        users: impl IntoIterator<Item = usize>,
        act: impl Fn(&mut Engine, usize) + Send + 'static,
    ) {
        let users: Vec<_> = users.into_iter().collect();
        self.ask(move |engine| users.into_iter().for_each(|user| act(engine, user))).await;
    }

    async fn ask<T: Send + 'static>(&self, question: impl FnOnce(&mut Engine) -> T + Send + 'static) -> T {
        let (answer, answered) = oneshot::channel();
        if let Some(orders) = &self.orders {
            let _ = orders.send(Box::new(move |engine| drop(answer.send(question(engine)))));
        }
        let _ = self.waker.wake();
        answered.await.expect("the generator's thread panicked")
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.orders = None;
        let _ = self.waker.wake();
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}
