//! Runs the publisher against the shards, and tells each caller how its publish went.

use std::{convert::Infallible, sync::Arc, time::Duration};

use redis::{Cmd, Pipeline, aio::MultiplexedConnection};
use tokio::time::Instant;

use super::{
    connection::{Failure, Link, Pulse, Role},
    shared::Shared,
};
use crate::{
    cluster::stamp,
    ring::{
        Message, Route,
        publisher::{Outgoing, Publisher, Refusal},
    },
};

/// The most that a message and its channel's name may hold together. Redis cuts a subscriber off
/// at 32 MB of pending output, and with it every channel of that node.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// Why a publish was not confirmed. All but [`Self::TooLarge`] are temporary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// Not sent.
    #[error("the message is larger than 1 MiB")]
    TooLarge,
    /// Not sent.
    #[error("the node is not part of the cluster at the moment")]
    NotReady,
    /// Not sent.
    #[error("too many messages are waiting for the shard")]
    Overloaded,
    /// Not sent.
    #[error("the shard is down")]
    NotSent,
    /// Sent, so publishing it again may deliver it twice.
    #[error("the shard did not confirm the message, which may or may not be delivered")]
    Unknown,
}

impl PublishError {
    pub(super) const ALL: [Self; 5] =
        [Self::TooLarge, Self::NotReady, Self::Overloaded, Self::NotSent, Self::Unknown];

    /// The label in metrics.
    pub fn reason(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::NotReady => "not_ready",
            Self::Overloaded => "overloaded",
            Self::NotSent => "not_sent",
            Self::Unknown => "unknown",
        }
    }
}

type Done = Box<dyn FnOnce(Result<(), PublishError>) + Send>;

/// Reports a publish's outcome exactly once, even if the task that holds it is cancelled.
pub(super) struct Ticket {
    done: Option<Done>,
    queued_at: Instant,
}

impl Ticket {
    fn settle(&mut self, outcome: Result<(), PublishError>) {
        let Some(done) = self.done.take() else { return };
        if let Err(error) = outcome {
            metrics::counter!("ringway_shard_publish_failures_total", "reason" => error.reason())
                .increment(1);
        }
        done(outcome);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.settle(Err(PublishError::Unknown));
    }
}

/// Must run outside the router's locks, because a callback may publish.
pub(super) fn settle(batch: Vec<Outgoing<Ticket>>, outcome: Result<(), PublishError>) {
    batch.into_iter().for_each(|mut outgoing| outgoing.ticket.settle(outcome));
}

pub(super) fn publish(shared: &Arc<Shared>, channel: &str, message: Message, done: Done) {
    let mut ticket = Ticket { done: Some(done), queued_at: Instant::now() };
    if channel.len() + message.size() > MAX_MESSAGE_SIZE {
        return ticket.settle(Err(PublishError::TooLarge));
    }
    let channel = channel.into();
    match shared.with_publisher(|publisher| publisher.publish(channel, message, ticket)) {
        Ok(()) => {}
        Err((mut ticket, Refusal::NoRoute)) => ticket.settle(Err(PublishError::NotReady)),
        Err((mut ticket, Refusal::Full)) => ticket.settle(Err(PublishError::Overloaded)),
    }
}

/// Waits until what has been published so far is answered or overdue.
pub(super) async fn flush(shared: &Arc<Shared>) {
    let deadline = Instant::now() + shared.options.patience();
    while !shared.with_publisher(|publisher| publisher.is_idle()) && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[derive(Clone)]
pub(super) struct Sender {
    shared: Arc<Shared>,
    link: Arc<Link>,
    read_stamp: Cmd,
    published: metrics::Counter,
}

impl Sender {
    /// Does nothing once the link is dropped, since a new link to the same shard may have begun.
    fn with_publisher<T: Default>(&self, act: impl FnOnce(&mut Publisher<Ticket>) -> T) -> T {
        self.shared.with_publisher(
            |publisher| if self.link.stop.is_cancelled() { T::default() } else { act(publisher) },
        )
    }

    async fn work(
        &self,
        mut connection: MultiplexedConnection,
        pulse: &mut Pulse,
    ) -> Result<Infallible, Failure> {
        self.check_stamp(&mut connection, pulse).await?;
        self.with_publisher(|publisher| publisher.set_up(self.link.id, true));
        pulse.working();
        let mut probe_at = Instant::now();
        loop {
            let batch = self.with_publisher(|publisher| publisher.next_batch(self.link.id));
            if batch.is_empty() {
                pulse.idle().await?;
            } else {
                self.send(batch, &mut connection, pulse).await?;
                pulse.working();
            }
            if Instant::now() >= probe_at {
                // A little under a beat, so that an idle link probes on each.
                probe_at = Instant::now() + self.shared.options.shard_timeout / 8;
                self.probe(&mut connection, pulse).await?;
                pulse.working();
            }
        }
    }

    async fn send(
        &self,
        batch: Vec<Outgoing<Ticket>>,
        connection: &mut MultiplexedConnection,
        pulse: &mut Pulse,
    ) -> Result<(), Failure> {
        pulse.reply(self.pipeline(&batch).exec_async(connection)).await?;
        // Without a lease the ring may have moved on. A stamp that is still old after the PUBLISH
        // proves that everyone was still listening here.
        let is_sure = self.shared.standing.lock().is_lease_sure();
        let is_heard = is_sure || self.check_stamp(connection, pulse).await?;
        self.end_batch();
        self.published.increment(batch.len() as u64);
        settle(batch, if is_heard { Ok(()) } else { Err(PublishError::Unknown) });
        Ok(())
    }

    fn pipeline(&self, batch: &[Outgoing<Ticket>]) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(batch.len());
        let mut scratch = Vec::new();
        for Outgoing { channel, envelope, .. } in batch {
            scratch.clear();
            scratch.extend_from_slice(self.link.channel_prefix.as_bytes());
            scratch.extend_from_slice(channel.as_bytes());
            let name_size = scratch.len();
            envelope.encode(&mut scratch);
            let mut command = Cmd::with_capacity(3, "PUBLISH".len() + scratch.len());
            command.arg("PUBLISH").arg(&scratch[..name_size]).arg(&scratch[name_size..]);
            pipeline.add_command(command);
        }
        pipeline
    }

    /// Proves the shard alive, that this node hears what is published on it, and that the ring has
    /// not moved on.
    async fn probe(&self, connection: &mut MultiplexedConnection, pulse: &mut Pulse) -> Result<(), Failure> {
        let mut both = Pipeline::with_capacity(2);
        both.cmd("PUBLISH").arg(&self.link.probe_channel).arg(&self.shared.meters.probe()).ignore();
        both.add_command(self.read_stamp.clone());
        let (stamp,) = pulse.reply(both.query_async(connection)).await?;
        self.shared.saw_stamp(&self.link, stamp);
        Ok(())
    }

    async fn check_stamp(
        &self,
        connection: &mut MultiplexedConnection,
        pulse: &mut Pulse,
    ) -> Result<bool, Failure> {
        let stamp = pulse.reply(self.read_stamp.query_async(connection)).await?;
        Ok(self.shared.saw_stamp(&self.link, stamp))
    }

    fn end_batch(&self) {
        if self.with_publisher(|publisher| publisher.batch_ended(self.link.id)) {
            self.shared.registration_changed.notify_one();
        }
    }
}

impl Role for Sender {
    const NAME: &'static str = "pub";

    fn new(shared: Arc<Shared>, link: Arc<Link>, route: &Route) -> Self {
        let mut read_stamp = redis::cmd("GET");
        read_stamp.arg(stamp::key(&shared.options.cluster.redis_prefix(), route.state()));
        let published =
            metrics::counter!("ringway_shard_published_total", "shard" => link.shard.name.clone());
        Self { shared, link, read_stamp, published }
    }

    async fn serve(&self, connection: MultiplexedConnection, pulse: &mut Pulse) -> Failure {
        let Err(failure) = self.work(connection, pulse).await;
        failure
    }

    fn failed(&self) {
        self.end_batch();
        let patience = self.shared.options.patience();
        let overdue = self.with_publisher(|publisher| {
            publisher.set_up(self.link.id, false);
            publisher.take_overdue(self.link.id, |ticket| ticket.queued_at.elapsed() > patience)
        });
        settle(overdue, Err(PublishError::NotSent));
    }
}
