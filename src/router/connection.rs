//! Keeps one connection to one shard: connects, notices silence, and connects again.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, PushInfo, PushKind, aio::MultiplexedConnection};
use tokio::{
    sync::Notify,
    time::{Instant, Interval, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::shared::Shared;
use crate::ring::{Route, Shard, ShardId};

/// Silence is counted in beats rather than by the clock, so that a pause of this process does not
/// look like the death of every shard.
const BEATS_PER_TIMEOUT: u32 = 6;

/// Why a connection was given up.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Redis(#[from] redis::RedisError),
    #[error("{0}")]
    Settings(#[from] crate::cluster::Error),
    #[error("the shard closed the connection")]
    Closed,
    #[error("the shard does not answer")]
    Silent,
    #[error("too many messages waited for it during a handover")]
    FenceOverflow,
}

impl Failure {
    fn reason(&self) -> &'static str {
        match self {
            Self::Redis(_) | Self::Settings(_) => "error",
            Self::Closed => "closed",
            Self::Silent => "silent",
            Self::FenceOverflow => "fence_overflow",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Condition {
    pub is_up: bool,
    /// Set once the shard has been out of reach for the shard timeout.
    pub is_dead: bool,
    pub last_failure: Option<String>,
    /// When the probe last came back through this link, or when the link was made.
    pub probe_heard_at: Option<Instant>,
}

/// What the rest of the router sees of a connection.
pub(super) struct Link {
    pub shard: Shard,
    pub id: ShardId,
    /// What the Redis names of this shard's channels start with.
    pub channel_prefix: String,
    /// The channel on which the node hears itself through this shard.
    pub probe_channel: String,
    pub has_work: Notify,
    /// Cancelled under the lock of the state machine that dropped the link.
    pub stop: CancellationToken,
    pub condition: Mutex<Condition>,
}

/// The links of one half of the router.
#[derive(Default)]
pub(super) struct Links(BTreeMap<ShardId, Arc<Link>>);

impl Links {
    /// Stops the links that are not `wanted`, and has `R` run those that are new.
    pub fn sync<R: Role>(&mut self, shared: &Arc<Shared>, wanted: Vec<ShardId>, route: Option<&Route>) {
        for (_, link) in self.0.extract_if(.., |id, _| !wanted.contains(id)) {
            link.stop.cancel();
        }
        for id in wanted {
            let Some(route) = route.filter(|_| !self.0.contains_key(&id)) else { continue };
            let Some(shard) = route.shard(id) else { continue };
            let prefix = shared.options.cluster.redis_prefix();
            let link = Arc::new(Link {
                shard: shard.clone(),
                id,
                channel_prefix: format!("{prefix}{id}:"),
                probe_channel: format!("{prefix}probe:{id}:{}", shared.id()),
                has_work: Notify::new(),
                stop: shared.stop.child_token(),
                condition: Mutex::new(Condition {
                    probe_heard_at: Some(Instant::now()),
                    ..Condition::default()
                }),
            });
            let role = R::new(shared.clone(), link.clone(), route);
            shared.runtime.spawn(link.stop.clone().run_until_cancelled_owned(maintain(
                shared.clone(),
                link.clone(),
                role,
            )));
            self.0.insert(id, link);
        }
    }

    pub fn wake(&self, id: ShardId) {
        if let Some(link) = self.0.get(&id) {
            link.has_work.notify_one();
        }
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.0.values().cloned().collect()
    }
}

/// What a connection is for. Publishing and subscribing each get their own, because Redis 7.0
/// mixes up the replies on one that does both.
pub(super) trait Role: Clone + Send + Sync + 'static {
    /// For `CLIENT LIST`, logs and metrics.
    const NAME: &'static str;

    fn new(shared: Arc<Shared>, link: Arc<Link>, route: &Route) -> Self;
    /// Runs in the connection's reader, in wire order.
    fn pushed(&self, _push: PushInfo) {}
    /// Works the connection until it fails.
    fn serve(
        &self,
        connection: MultiplexedConnection,
        pulse: &mut Pulse,
    ) -> impl Future<Output = Failure> + Send;
    /// After each failure, whether or not a connection was made.
    fn failed(&self);
}

/// Tells a slow shard from a dead one.
pub(super) struct Pulse {
    shared: Arc<Shared>,
    link: Arc<Link>,
    beat: Interval,
    signs: Arc<Signs>,
    alive_at: Instant,
}

#[derive(Default)]
struct Signs {
    heard: AtomicBool,
    closed: CancellationToken,
}

impl Pulse {
    /// Waits for a reply for as long as anything at all comes from the shard.
    pub async fn reply<T>(
        &mut self,
        reply: impl Future<Output = redis::RedisResult<T>>,
    ) -> Result<T, Failure> {
        let mut reply = std::pin::pin!(reply);
        let mut silent_beats = 0;
        while silent_beats <= BEATS_PER_TIMEOUT {
            tokio::select! {
                biased;
                reply = &mut reply => return Ok(reply?),
                _ = self.beat.tick() => {
                    silent_beats = if self.signs.heard.swap(false, Relaxed) { 1 } else { silent_beats + 1 };
                }
            }
        }
        Err(Failure::Silent)
    }

    /// Waits for work or for the next beat, and returns whether it was the beat.
    pub async fn idle(&mut self) -> Result<bool, Failure> {
        tokio::select! {
            biased;
            () = self.link.has_work.notified() => Ok(false),
            _ = self.beat.tick() => Ok(true),
            () = self.signs.closed.cancelled() => Err(Failure::Closed),
        }
    }

    /// The shard has done real work for this connection.
    pub fn working(&mut self) {
        self.alive_at = Instant::now();
        let mut condition = self.link.condition.lock();
        if !condition.is_up {
            if condition.last_failure.is_some() {
                info!(shard = self.link.shard.name, "a link to the shard works again");
            }
            *condition =
                Condition { is_up: true, probe_heard_at: condition.probe_heard_at, ..Condition::default() };
            drop(condition);
            self.shared.links_changed();
        }
    }
}

async fn maintain<R: Role>(shared: Arc<Shared>, link: Arc<Link>, role: R) {
    let timeout = shared.options.shard_timeout;
    let mut beat = tokio::time::interval(timeout / BEATS_PER_TIMEOUT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut pulse = Pulse { shared, link, beat, signs: Arc::default(), alive_at: Instant::now() };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(timeout / (2 * BEATS_PER_TIMEOUT))
        .with_jitter()
        .without_max_times();
    let mut delays = backoff.build();
    loop {
        let (failure, was_connected) = match connect(&mut pulse, &role).await {
            Ok(connection) => (role.serve(connection, &mut pulse).await, true),
            Err(failure) => (failure, false),
        };
        role.failed();
        let Pulse { shared, link, alive_at, .. } = &pulse;
        let before = {
            let mut condition = link.condition.lock();
            let before = condition.clone();
            // A link that broke gets one more try: it may be the connection that died, not the shard.
            let is_hopeless = !was_connected || !before.is_up || matches!(failure, Failure::Silent);
            condition.is_dead = is_hopeless && alive_at.elapsed() >= timeout;
            (condition.is_up, condition.last_failure) = (false, Some(failure.to_string()));
            before
        };
        if before.last_failure.is_none() {
            warn!(shard = link.shard.name, address = %link.shard.address, link = R::NAME, %failure, "no link to the shard");
            metrics::counter!("ringway_link_failures_total", "link" => R::NAME, "reason" => failure.reason())
                .increment(1);
            delays = backoff.build();
        }
        if before.last_failure.is_none() || before.is_dead != link.condition.lock().is_dead {
            shared.links_changed();
        }
        tokio::time::sleep(delays.next().unwrap_or(timeout)).await;
    }
}

async fn connect<R: Role>(pulse: &mut Pulse, role: &R) -> Result<MultiplexedConnection, Failure> {
    let options = &pulse.shared.options;
    let client = options.cluster.shard_access.redis_client(pulse.link.shard.address.expose())?;
    let plain_name = options.name.replace(|c: char| !c.is_ascii_graphic(), "_");
    let mut introduce = redis::cmd("CLIENT");
    introduce.arg("SETNAME").arg(format!("ringway:{plain_name}:{}", R::NAME));

    pulse.signs = Arc::default();
    let (signs, role) = (pulse.signs.clone(), role.clone());
    let on_push = move |push: PushInfo| {
        if push.kind == PushKind::Disconnection {
            signs.closed.cancel();
        } else {
            signs.heard.store(true, Relaxed);
            role.pushed(push);
        }
        Ok::<(), std::convert::Infallible>(())
    };
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = pulse
        .reply(client.get_multiplexed_async_connection_with_config(&config.set_push_sender(on_push)))
        .await?;
    // The name only helps operators, so a user that may not set it carries on without.
    pulse.reply(connection.send_packed_command(&introduce)).await?;
    Ok(connection)
}
