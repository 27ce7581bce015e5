//! Runs the listener against the shards: its commands, its messages, and the pace of its sweep.

use std::{sync::Arc, time::Duration};

use redis::{PushInfo, PushKind, Value, aio::MultiplexedConnection};
use tokio::time::{Instant, sleep_until};

use super::{
    audience::Sinks,
    connection::{Failure, Link, Pulse, Role},
    shared::Shared,
};
use crate::ring::{
    Envelope, Route,
    listener::{Command, Listener},
};

/// The sweep's rest between slices, which leaves most of a core to the traffic.
const SWEEP_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(super) struct Subscriber {
    shared: Arc<Shared>,
    link: Arc<Link>,
}

impl Subscriber {
    /// Does nothing once the link is dropped, since a new link to the same shard may have begun.
    fn with_listener<T>(&self, act: impl FnOnce(&mut Listener<Sinks>) -> T) -> Option<T> {
        self.shared.with_listener(|listener| (!self.link.stop.is_cancelled()).then(|| act(listener)))
    }

    async fn work(
        &self,
        mut connection: MultiplexedConnection,
        pulse: &mut Pulse,
    ) -> Result<std::convert::Infallible, Failure> {
        let Link { id, channel_prefix, probe_channel, .. } = &*self.link;
        let on_shard = |names: Vec<Arc<str>>| -> Vec<String> {
            names.iter().map(|name| [channel_prefix.as_str(), name].concat()).collect()
        };
        pulse.reply(connection.subscribe(probe_channel)).await?;
        self.with_listener(|listener| listener.link_up(*id));
        pulse.working();
        let mut is_beat = false;
        loop {
            match self.with_listener(|listener| listener.next_command(*id, is_beat)).flatten() {
                Some(Command::Subscribe(names)) => pulse.reply(connection.subscribe(on_shard(names))).await?,
                Some(Command::Unsubscribe(names)) => {
                    pulse.reply(connection.unsubscribe(on_shard(names))).await?
                }
                Some(Command::Ping) => pulse.reply(redis::cmd("PING").exec_async(&mut connection)).await?,
                Some(Command::Reconnect) => return Err(Failure::FenceOverflow),
                None => {
                    is_beat = pulse.idle().await?;
                    continue;
                }
            }
            is_beat = false;
            pulse.working();
            self.with_listener(|listener| listener.answered(*id));
        }
    }
}

impl Role for Subscriber {
    const NAME: &'static str = "sub";

    fn new(shared: Arc<Shared>, link: Arc<Link>, _: &Route) -> Self {
        Self { shared, link }
    }

    fn pushed(&self, push: PushInfo) {
        let (PushKind::Message, Ok([Value::BulkString(channel), Value::BulkString(payload)])) =
            (push.kind, <[Value; 2]>::try_from(push.data))
        else {
            return;
        };
        let Some(name) = channel.strip_prefix(self.link.channel_prefix.as_bytes()) else {
            self.link.condition.lock().probe_heard_at = Some(Instant::now());
            return self.shared.meters.probe_returned(&payload);
        };
        match (std::str::from_utf8(name), Envelope::decode(payload.into())) {
            // A late message from a dropped link is harmless, so this skips that check.
            (Ok(name), Some(envelope)) => {
                self.shared.meters.received.increment(1);
                self.shared.with_listener(|listener| listener.received(self.link.id, name, envelope));
            }
            _ => self.shared.meters.unreadable.increment(1),
        }
    }

    async fn serve(&self, connection: MultiplexedConnection, pulse: &mut Pulse) -> Failure {
        let Err(failure) = self.work(connection, pulse).await;
        failure
    }

    fn failed(&self) {
        self.with_listener(|listener| listener.link_down(self.link.id));
    }
}

/// Runs the listener's sweeps, at the pace that the routing state sets.
pub(super) async fn sweep(shared: Arc<Shared>) {
    loop {
        shared.sweep_wanted.notified().await;
        loop {
            let started = Instant::now();
            let (queued, pace, has_more) = shared.with_listener(|listener| {
                let pace = listener.pace().map(|pace| pace.max(1));
                // Timers are good to about two milliseconds.
                let allowance = pace.map_or(usize::MAX, |pace| pace.div_ceil(500) as usize);
                (listener.sweep(allowance), pace, listener.is_sweeping())
            });
            if !has_more {
                break;
            }
            let earned = pace.map_or(Duration::ZERO, |pace| Duration::from_secs(queued as u64) / pace);
            // A timer fires up to a millisecond late; without allowing for that the pace would lag.
            sleep_until(started + earned.saturating_sub(SWEEP_INTERVAL / 2).max(SWEEP_INTERVAL / 2)).await;
        }
    }
}
