//! What a feature holds on to while it works away from the worker.

use std::mem;
use std::sync::Arc;

use super::connection::Guard;
use super::inbox::Inbox;
use super::joining::Ticket;
use super::{Client, Feature, Hub, TopicId};
use crate::auth::{Namespace, Overrides};
use crate::protocol::{Error, ErrorCode, SubscribeRequest, SubscribeResult};

/// A subscription that waits for its feature's answer. Dropping it refuses with a temporary error.
pub struct Pending {
    pub client: Arc<Client>,
    pub channel: Arc<str>,
    pub topic: TopicId,
    /// `None` for a reserved name.
    pub namespace: Option<Arc<Namespace>>,
    /// The position to recover from, and the client's `data`, which is unchecked.
    pub request: SubscribeRequest,
    pub overrides: Overrides,
    pub(super) answer: Unanswered,
}

impl Pending {
    /// Confirms the subscription, from any thread. The gateway fills in the expiry and `was_recovering`.
    /// `guard` is dropped when the subscription ends, or soon if it is no longer wanted.
    ///
    /// On the worker, [`Hub::accept`] takes effect at once.
    pub fn accept(mut self, result: SubscribeResult, guard: impl Send + 'static) {
        self.answer.post(Ok((result, Some(Box::new(guard)))));
    }

    pub fn refuse(mut self, error: impl Into<Error>) {
        self.answer.post(Err(error.into()));
    }
}

pub(super) struct Unanswered(pub Option<(Arc<Inbox>, Ticket)>);

impl Unanswered {
    fn post(&mut self, answer: Result<(SubscribeResult, Option<Guard>), Error>) {
        let Some((inbox, ticket)) = mem::take(&mut self.0) else { return };
        inbox.run(move |worker| match answer {
            Ok((result, guard)) => _ = worker.hub.admit(ticket, result, guard),
            Err(error) => worker.hub.refuse(ticket, error),
        });
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.post(Err(ErrorCode::Internal.into()));
        }
    }
}

/// The way back to one worker from any task.
#[derive(Clone)]
pub struct Remote(pub(super) Arc<Inbox>);

impl Remote {
    /// Runs `job` on the worker's instance of a feature. Jobs run in call order, and their queue has no bound of
    /// its own: post one per piece of work that is already bounded.
    pub fn run<F: Feature>(&self, job: impl FnOnce(&mut F, &mut Hub) + Send + 'static) {
        self.0.run(|worker| worker.with_feature(job));
    }
}
