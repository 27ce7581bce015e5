//! A node's life in etcd: it holds a lease, keeps its registration current, and passes each new
//! routing state to the router. The node that has been registered longest also coordinates.
//!
//! The registration and the state travel in one transaction, so a node never acts on a state that
//! the coordinator could leave without waiting for it.

use std::{sync::Arc, time::Duration};

use etcd_client::{EventType, WatchStream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Ahead, ClusterOptions, Error, Etcd, Key, Registration, Snapshot, coordinator::Coordinator,
    standing::Standing,
};
use crate::ring::{Route, RoutingState};

const RETRY_DELAY: Duration = Duration::from_millis(250);
const RENEWALS_PER_LEASE: u32 = 5;

/// The router, as its session sees it.
pub(crate) trait Member: Send + Sync {
    fn standing(&self) -> &Mutex<Standing>;
    /// What to say of the node now.
    fn registration(&self) -> Registration;
    /// Returns when [`Self::registration`] may have changed.
    fn changed(&self) -> impl Future<Output = ()> + Send;
    /// Routes by this from now on. A fresh start first gives up the old route, if there is one.
    fn apply(&self, route: Arc<Route>, is_fresh_start: bool);
    /// The outcome of each read of etcd.
    fn observe(&self, outcome: Result<Arc<Snapshot>, &Error>);
}

pub(crate) struct Session<M> {
    member: M,
    etcd: Etcd,
    coordinator: Coordinator,
    id: String,
    lease_ttl: Duration,
    lease: Option<i64>,
    renew_at: Instant,
    /// The registration that etcd has, as far as the node knows.
    registered: Option<Registration>,
    /// What the node stood by before a write of its registration whose answer has not come.
    vouched_before_write: Option<u64>,
    /// The watch, with the count of etcd's failures when it was opened.
    watch: Option<(WatchStream, usize)>,
    route: Option<Arc<Route>>,
    ahead: Option<Ahead>,
    last_revision: i64,
    is_coordinator: bool,
}

impl<M: Member> Session<M> {
    pub fn new(member: M, etcd: Etcd, options: ClusterOptions, id: String, lease_ttl: Duration) -> Self {
        Self {
            member,
            etcd,
            coordinator: Coordinator::new(options, lease_ttl),
            id,
            lease_ttl,
            lease: None,
            renew_at: Instant::now(),
            registered: None,
            vouched_before_write: None,
            watch: None,
            route: None,
            ahead: None,
            last_revision: 0,
            is_coordinator: false,
        }
    }

    /// Runs until `stop`, and then deregisters.
    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(async {
            loop {
                match self.turn().await {
                    Ok(true) => {}
                    Ok(false) => self.wait_for_news().await,
                    Err(error) => {
                        self.member.observe(Err(&error));
                        sleep(RETRY_DELAY).await;
                    }
                }
            }
        })
        .await;
        if let Some(lease) = self.lease
            && let Err(error) = self.etcd.revoke_lease(lease).await
        {
            warn!(%error, "could not deregister; the lease will run out instead");
        }
    }

    /// Returns whether to take another turn at once.
    async fn turn(&mut self) -> Result<bool, Error> {
        let Some(lease) = self.hold_lease().await? else { return self.lapse().await };
        if self.watch.as_ref().is_none_or(|(_, failures)| *failures != self.etcd.failures()) {
            self.watch = Some((self.etcd.watch().await?, self.etcd.failures()));
        }
        let Some(snapshot) = self.register_and_read(lease).await? else { return self.lapse().await };
        let snapshot = Arc::new(snapshot);
        self.last_revision = snapshot.revision;
        let was_ahead = self.ahead.is_some();
        self.follow(&snapshot).await;
        self.is_coordinator = snapshot.coordinator().is_some_and(|node| node.id == self.id);
        self.member.observe(Ok(snapshot.clone()));
        // The coordinator must not act on a snapshot that lacks its own evidence.
        if was_ahead != self.ahead.is_some() {
            return Ok(true);
        }
        Ok(self.is_coordinator && self.coordinator.step(&self.etcd, &snapshot).await?)
    }

    /// `None` if the lease turns out to be gone.
    async fn hold_lease(&mut self) -> Result<Option<i64>, Error> {
        let sent_at = Instant::now();
        match self.lease {
            Some(lease) if sent_at < self.renew_at => return Ok(Some(lease)),
            Some(lease) if !self.etcd.renew_lease(lease).await? => return Ok(None),
            Some(_) => {}
            None => self.lease = Some(self.etcd.grant_lease(self.lease_ttl).await?),
        }
        self.renew_at = sent_at + self.lease_ttl / RENEWALS_PER_LEASE;
        Ok(self.lease)
    }

    /// `None` if the registration turns out to be gone.
    async fn register_and_read(&mut self, lease: i64) -> Result<Option<Snapshot>, Error> {
        let mut registration = Registration { ahead: self.ahead.clone(), ..self.member.registration() };
        let vouched = self.member.standing().lock().vouched;
        // A node that is busy with one version still stands by the one before.
        let said = self.registered.as_ref().map_or(0, |registered| registered.acknowledged.min(vouched));
        registration.acknowledged = registration.acknowledged.max(said);
        let mut write = self.etcd.write();
        if self.registered.is_some() {
            write = write.if_exists(Key::Node(&self.id));
            // Before the write, since a stamp can follow it sooner than its answer comes.
            self.member.standing().lock().vouched = vouched.max(registration.acknowledged);
            self.vouched_before_write.get_or_insert(vouched);
        } else {
            // What the node finished while nobody waited for it proves nothing.
            registration.acknowledged = registration.acknowledged.min(vouched);
        }
        if self.registered.as_ref() != Some(&registration) {
            write = write.put_json_leased(Key::Node(&self.id), &registration, lease);
        }
        let (is_registered, snapshot) = write.commit_and_read().await?;
        if !is_registered {
            self.member.standing().lock().vouched = vouched;
            return Ok(None);
        }
        (self.registered, self.vouched_before_write) = (Some(registration), None);
        let renewed_at = self.renew_at - self.lease_ttl / RENEWALS_PER_LEASE;
        self.member.standing().lock().lease_renewed(renewed_at, self.lease_ttl);
        Ok(Some(snapshot))
    }

    /// etcd has forgotten the node. It serves on, and registers again.
    async fn lapse(&mut self) -> Result<bool, Error> {
        let was_sure = self.member.standing().lock().is_lease_sure();
        self.member.standing().lock().lease_lost();
        (self.lease, self.registered) = (None, None);
        let vouched_before_write = self.vouched_before_write.take();
        // The lease cannot have run out, and etcd has not gone backwards: someone revoked it.
        if was_sure && self.etcd.snapshot().await?.revision > self.last_revision {
            // An acknowledgement that went unanswered may have come after the cluster stopped waiting for it.
            if let Some(vouched) = vouched_before_write {
                self.member.standing().lock().vouched = vouched;
            }
            warn!("this node was evicted; it registers again after one lease period");
            sleep(self.lease_ttl).await;
        } else {
            warn!("etcd has lost this node's registration; registering again");
            self.coordinator.wait_for_others();
        }
        Ok(true)
    }

    async fn follow(&mut self, snapshot: &Snapshot) {
        let held = self.route.as_ref().map(|route| route.state());
        let (vouched, stamp, is_halted) = {
            let standing = self.member.standing().lock();
            (standing.vouched, standing.stamp, standing.is_left_behind())
        };
        let is_current = |state: &&RoutingState| {
            held.is_none_or(|held| {
                state.version >= held.version && (state.lineage != held.lineage || state.version >= stamp)
            })
        };
        let Some(state) = snapshot.state.as_ref().filter(is_current) else {
            let noticed_revision =
                self.ahead.as_ref().map_or(snapshot.revision, |ahead| ahead.noticed_revision);
            self.ahead = held.map(|held| Ahead { state: held.clone(), stamp, noticed_revision });
            return;
        };
        self.ahead = None;
        let is_continuous = !is_halted && held.is_some_and(|held| state.follows(held, vouched));
        if is_continuous && held == Some(state) {
            return;
        }

        let (state, previous) = (state.clone(), self.route.clone());
        let building = tokio::task::spawn_blocking(move || Route::new(state, previous.as_deref()));
        let Ok(route) = building.await.map(Arc::new) else { return };
        let state = route.state();
        info!(version = state.version, phase = state.phase.as_str(), ring = %state.to, "routing by a new state");
        self.member.apply(route.clone(), !is_continuous);
        self.route = Some(route);
    }

    async fn wait_for_news(&mut self) {
        let nodes = self.etcd.keys().path(Key::Node(""));
        let is_coordinator = self.is_coordinator;
        let watching = async {
            let Some((stream, _)) = &mut self.watch else { return };
            while let Ok(Some(message)) = stream.message().await
                && !message.canceled()
            {
                // Other nodes' acknowledgements matter only to the coordinator.
                let matters = |event: &etcd_client::Event| {
                    let is_node = event.kv().is_some_and(|pair| pair.key().starts_with(nodes.as_bytes()));
                    is_coordinator || !is_node || event.event_type() == EventType::Delete
                };
                if message.events().iter().any(matters) {
                    return;
                }
            }
            self.watch = None;
        };
        tokio::select! {
            () = watching => {}
            () = self.member.changed() => {}
            () = sleep_until(self.renew_at) => {}
        }
    }
}
