//! Node-wide counts of connections and users, and the limits on them.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use metrics::{Gauge, gauge};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

use super::Settings;

/// How busy a node is. `subscriptions` and `channels` may be a tenth of a second old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub connections: usize,
    /// `max_connections`, or fewer if the limit on open files allows no more.
    pub capacity: usize,
    pub users: usize,
    pub subscriptions: usize,
    /// A channel counts once for each worker that has subscribers to it.
    pub channels: usize,
    pub draining: bool,
}

impl Load {
    pub fn is_full(&self) -> bool {
        self.connections >= self.capacity
    }
}

#[derive(Clone, Copy, Default)]
struct WorkerLoad {
    connections: usize,
    subscriptions: usize,
    channels: usize,
}

pub(super) struct Census {
    workers: Mutex<Vec<WorkerLoad>>,
    /// Connections by a keyed hash of the user, which is smaller than the name.
    users: Mutex<foldhash::HashMap<u64, usize>>,
    user_keys: RandomState,
    draining: AtomicBool,
    capacity: usize,
    /// How many descriptors clients may hold. The rest are kept for Redis, etcd and the database.
    sockets: usize,
    connections_gauge: Gauge,
    users_gauge: Gauge,
    subscriptions_gauge: Gauge,
}

impl Census {
    pub fn new(settings: &Settings, workers: usize) -> anyhow::Result<Self> {
        let files = raise_open_files().context("cannot read the limit on open files")?;
        let sockets = files - (files / 2).min(512);
        // Some are kept for handshakes, so that a full node can still say so.
        let capacity = settings.max_connections.min(sockets - sockets / 16);
        if capacity < settings.max_connections {
            tracing::info!("a limit of {files} open files (ulimit -n) allows {capacity} connections");
        }
        gauge!("ringway_connections_limit").set(capacity as f64);
        gauge!("ringway_draining").set(0);
        Ok(Self {
            workers: Mutex::new(vec![WorkerLoad::default(); workers]),
            users: Mutex::default(),
            user_keys: RandomState::new(),
            draining: AtomicBool::new(false),
            capacity,
            sockets,
            connections_gauge: gauge!("ringway_connections"),
            users_gauge: gauge!("ringway_users"),
            subscriptions_gauge: gauge!("ringway_subscriptions"),
        })
    }

    pub fn load(&self) -> Load {
        let (users, draining) = (self.users.lock().len(), self.is_draining());
        let mut load = Load { capacity: self.capacity, users, draining, ..Load::default() };
        for worker in self.workers.lock().iter() {
            load.connections += worker.connections;
            load.subscriptions += worker.subscriptions;
            load.channels += worker.channels;
        }
        load
    }

    /// How many descriptors are left for sockets that are not WebSocket connections.
    pub fn spare_sockets(&self) -> usize {
        self.sockets - self.load().connections
    }

    /// A place on the least loaded worker, unless the node is full.
    pub fn take_seat(self: &Arc<Self>) -> Option<Seat> {
        let mut workers = self.workers.lock();
        if workers.iter().map(|load| load.connections).sum::<usize>() >= self.capacity {
            return None;
        }
        let (worker, load) = workers.iter_mut().enumerate().min_by_key(|(_, load)| load.connections)?;
        load.connections += 1;
        self.connections_gauge.increment(1);
        Some(Seat { census: self.clone(), worker })
    }

    pub fn user_key(&self, user: &str) -> u64 {
        self.user_keys.hash_one(user)
    }

    /// Counts one more connection of a user, unless they are at `limit`.
    pub fn add_user(&self, key: u64, limit: usize) -> bool {
        let mut users = self.users.lock();
        let count = users.entry(key).or_default();
        let has_room = *count < limit;
        *count += usize::from(has_room);
        self.users_gauge.set(users.len() as f64);
        has_room
    }

    pub fn remove_user(&self, key: u64) {
        let mut users = self.users.lock();
        if let Entry::Occupied(mut count) = users.entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.users_gauge.set(users.len() as f64);
    }

    pub fn report(&self, worker: usize, subscriptions: usize, channels: usize) {
        let mut workers = self.workers.lock();
        workers[worker] = WorkerLoad { subscriptions, channels, ..workers[worker] };
        self.subscriptions_gauge.set(workers.iter().map(|load| load.subscriptions).sum::<usize>() as f64);
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
        gauge!("ringway_draining").set(1);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub async fn emptied(&self) {
        while self.load().connections > 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// One connection's share of the node's capacity, from its handshake until its socket is closed.
pub(super) struct Seat {
    census: Arc<Census>,
    pub worker: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.census.workers.lock()[self.worker].connections -= 1;
        self.census.connections_gauge.decrement(1);
    }
}

/// The usual soft limit of 1,024 is there for programs that use `select`.
fn raise_open_files() -> nix::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    Ok(usize::try_from(limit).unwrap_or(usize::MAX))
}
