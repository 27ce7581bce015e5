//! What a router's tasks share: the two state machines, each behind its own lock, and the node's
//! status.
//!
//! Locks are taken in the order `route`, `standing`, then one of the halves, then a link's condition.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::{
    Error, PublishError, RouterOptions, Status,
    audience::Sinks,
    connection::{Link, Links},
    inbound::Subscriber,
    monitor::Meters,
    outbound::{Sender, Ticket, settle},
};
use crate::{
    cluster::{Registration, Snapshot, session::Member, standing::Standing, unix_millis},
    ring::{RingError, Route, listener::Listener, publisher::Publisher},
};

/// What the node last heard from etcd.
#[derive(Default)]
pub(super) struct View {
    pub snapshot: Option<Arc<Snapshot>>,
    pub etcd_error: Option<String>,
    pub refusal: Option<RingError>,
}

pub(super) struct Shared {
    pub options: RouterOptions,
    /// Callers may be on threads of their own.
    pub runtime: tokio::runtime::Handle,
    pub stop: CancellationToken,
    pub status: watch::Sender<Status>,
    pub standing: Mutex<Standing>,
    pub view: Mutex<View>,
    pub meters: Meters,
    pub sweep_wanted: Notify,
    pub registration_changed: Notify,
    incarnation: u64,
    started_at: u64,
    details: Mutex<BTreeMap<String, String>>,
    route: Mutex<Option<Arc<Route>>>,
    inbound: Mutex<(Listener<Sinks>, Links)>,
    outbound: Mutex<(Publisher<Ticket>, Links)>,
}

impl Shared {
    pub fn new(options: RouterOptions) -> Arc<Self> {
        let incarnation = rand::random();
        Arc::new(Self {
            runtime: tokio::runtime::Handle::current(),
            stop: CancellationToken::new(),
            status: watch::Sender::new(Status { waiting_for: Some("etcd".into()), ..Status::default() }),
            standing: Mutex::default(),
            view: Mutex::default(),
            meters: Meters::new(),
            sweep_wanted: Notify::new(),
            registration_changed: Notify::new(),
            incarnation,
            started_at: unix_millis(),
            details: Mutex::new(options.details.clone()),
            route: Mutex::default(),
            inbound: Mutex::default(),
            outbound: Mutex::new((Publisher::new(incarnation), Links::default())),
            options,
        })
    }

    pub fn id(&self) -> String {
        format!("{:016x}", self.incarnation)
    }

    pub fn route(&self) -> Option<Arc<Route>> {
        self.route.lock().clone()
    }

    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.view.lock().snapshot.clone()
    }

    pub fn set_detail(&self, key: &str, value: &str) {
        self.details.lock().insert(key.into(), value.into());
        self.registration_changed.notify_one();
    }

    /// Runs the task until the router stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub fn with_listener<T>(self: &Arc<Self>, act: impl FnOnce(&mut Listener<Sinks>) -> T) -> T {
        let (listener, links) = &mut *self.inbound.lock();
        let outcome = act(listener);
        if listener.take_changed() {
            links.sync::<Subscriber>(self, listener.links().collect(), listener.route());
            self.sweep_wanted.notify_one();
            self.registration_changed.notify_one();
        }
        while let Some(shard) = listener.take_woken() {
            links.wake(shard);
        }
        outcome
    }

    pub fn with_publisher<T>(&self, act: impl FnOnce(&mut Publisher<Ticket>) -> T) -> T {
        let (publisher, links) = &mut *self.outbound.lock();
        let outcome = act(publisher);
        while let Some(shard) = publisher.take_woken() {
            links.wake(shard);
        }
        outcome
    }

    /// The subscribing links, and the publishing ones.
    pub fn links(&self) -> [Vec<Arc<Link>>; 2] {
        let subscribing = self.inbound.lock().1.all();
        [subscribing, self.outbound.lock().1.all()]
    }

    pub fn links_changed(&self) {
        self.registration_changed.notify_one();
        self.update_status();
    }

    /// Takes note of a shard's stamp, and returns whether the node may carry on.
    pub fn saw_stamp(self: &Arc<Self>, link: &Link, stamp: Option<u64>) -> bool {
        let route = self.route.lock();
        let mut standing = self.standing.lock();
        if link.stop.is_cancelled() {
            return false;
        }
        standing.stamp = standing.stamp.max(stamp.unwrap_or(0));
        if !standing.is_left_behind() {
            return true;
        }
        drop(standing);
        self.abandon(route, true);
        false
    }

    pub fn shut_down(self: &Arc<Self>) {
        let route = self.route.lock();
        self.stop.cancel();
        self.abandon(route, false);
    }

    /// Drops the route and every link. Subscribers get a gap, and publishers an error.
    fn abandon(self: &Arc<Self>, mut route: parking_lot::MutexGuard<Option<Arc<Route>>>, is_reset: bool) {
        if route.take().is_some() && is_reset {
            error!("the ring changed without this node; its clients must go elsewhere while it joins afresh");
            self.status.send_modify(|status| status.resets += 1);
        }
        let unsent = {
            let (publisher, links) = &mut *self.outbound.lock();
            links.sync::<Sender>(self, Vec::new(), None);
            publisher.halt()
        };
        self.with_listener(Listener::halt);
        drop(route);
        self.update_status();
        settle(unsent, Err(PublishError::NotReady));
    }

    fn update_status(&self) {
        // Worked out under a lock, so that an older answer cannot overwrite a newer one.
        let route = self.route.lock();
        let waiting_for = self.waiting_for(route.as_deref());
        let id = self.id();
        let is_asked =
            |snapshot: Arc<Snapshot>| snapshot.nodes.iter().any(|node| node.id == id && node.drain_requested);
        let drain_requested = self.snapshot().is_some_and(is_asked);
        self.status.send_if_modified(|status| {
            let drain_requested = status.drain_requested || drain_requested;
            let now = Status { waiting_for, drain_requested, resets: status.resets };
            match &now.waiting_for {
                same if *same == status.waiting_for => {}
                Some(what) => info!("waiting for {what}"),
                None => info!("ready"),
            }
            std::mem::replace(status, now) != *status
        });
    }

    fn waiting_for(&self, route: Option<&Route>) -> Option<String> {
        let Some(route) = route else {
            let view = self.view.lock();
            return Some(match (&view.etcd_error, &view.snapshot, &view.refusal) {
                _ if self.stop.is_cancelled() => "nothing: the node has left the cluster".into(),
                (Some(error), ..) => error.clone(),
                (None, Some(snapshot), Some(refusal)) if snapshot.state.is_none() => {
                    format!("a ring: {refusal}")
                }
                _ => "the current routing state from the coordinator".into(),
            });
        };
        let [subscribing, publishing] = self.links();
        let is_up =
            |links: &[Arc<Link>], id| links.iter().any(|link| link.id == id && link.condition.lock().is_up);
        if route.publishing().ids().iter().any(|&id| is_up(&subscribing, id) && is_up(&publishing, id)) {
            return None;
        }
        let failure = publishing.iter().chain(&subscribing).find_map(|link| {
            let cause = link.condition.lock().last_failure.clone()?;
            Some(format!(" ({} at {}: {cause})", link.shard.name, link.shard.address))
        });
        Some(format!("any Redis shard{}", failure.unwrap_or_default()))
    }
}

impl Member for Arc<Shared> {
    fn standing(&self) -> &Mutex<Standing> {
        &self.standing
    }

    fn registration(&self) -> Registration {
        let listened = self.with_listener(|listener| listener.acknowledged());
        let published = self.with_publisher(|publisher| publisher.acknowledged());
        let links = self.links().into_iter().flatten();
        let mut unreachable: Vec<_> =
            links.filter(|link| link.condition.lock().is_dead).map(|link| link.id).collect();
        unreachable.sort();
        unreachable.dedup();
        Registration {
            name: self.options.name.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            acknowledged: listened.min(published).unwrap_or(0),
            unreachable,
            details: self.details.lock().clone(),
            ..Registration::default()
        }
    }

    async fn changed(&self) {
        self.registration_changed.notified().await;
    }

    fn apply(&self, next: Arc<Route>, is_fresh_start: bool) {
        if is_fresh_start {
            self.abandon(self.route.lock(), true);
        }
        let mut route = self.route.lock();
        let mut standing = self.standing.lock();
        if is_fresh_start {
            // With no confirmed subscription and no publish, the node owes earlier steps nothing.
            (standing.vouched, standing.stamp) = (next.state().version, 0);
        }
        if standing.is_left_behind() || self.stop.is_cancelled() {
            return;
        }
        drop(standing);
        *route = Some(next.clone());
        self.with_listener(|listener| listener.apply(next.clone()));
        self.with_publisher(|publisher| publisher.apply(next.clone()));
        let (publisher, links) = &mut *self.outbound.lock();
        links.sync::<Sender>(self, publisher.links().collect(), Some(&next));
    }

    fn observe(&self, outcome: Result<Arc<Snapshot>, &Error>) {
        let mut view = self.view.lock();
        match outcome {
            Ok(snapshot) => {
                let refusal = snapshot.wanted().err();
                if let Some(refusal) =
                    refusal.as_ref().filter(|_| snapshot.state.is_some() && refusal != view.refusal)
                {
                    warn!("the wanted ring is refused, and the running one stays: {refusal}");
                }
                if view.etcd_error.is_some() {
                    info!("etcd answers again");
                }
                *view = View { snapshot: Some(snapshot), etcd_error: None, refusal };
            }
            Err(error) => {
                if view.etcd_error.replace(error.to_string()).is_none() {
                    warn!(%error, "cannot use etcd; ring changes wait");
                }
            }
        }
        drop(view);
        self.update_status();
    }
}
