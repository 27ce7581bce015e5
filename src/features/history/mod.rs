//! Channels with history: a numbered log in the state Redis, served through the recovery engine.
//!
//! A publish is confirmed once it is in the log. From then on every subscriber gets it, in the log's
//! order, or is told that it has missed something.

mod appender;
mod log;
mod query;

use std::sync::Arc;

use self::appender::Appender;
use self::log::{Append, RedisLog};
use super::recovery::Recovery;
use crate::auth::{Namespace, Namespaces};
use crate::gateway::{Answer, Claim, Feature, Gateway, Hub, Pending, publish_error};
use crate::protocol::{Error, HistoryRequest, HistoryResult, Publication, StreamPosition};
use crate::router::{PublishError, Router};
use crate::store::StateRedis;

#[derive(Clone)]
pub struct History {
    log: Arc<RedisLog>,
    appender: Appender,
    recovery: Recovery,
    namespaces: Arc<Namespaces>,
}

impl History {
    pub fn start(
        redis: &StateRedis,
        router: &Router,
        gateway: &Gateway,
        namespaces: Arc<Namespaces>,
    ) -> Self {
        let log = Arc::new(RedisLog(redis.clone()));
        Self {
            appender: Appender::start(log.clone(), router.clone()),
            recovery: Recovery::start(log.clone(), router, gateway),
            log,
            namespaces,
        }
    }

    /// Publishes a checked publication on a channel with history. It is queued before this returns, so
    /// call order is offset order. A repeated `idempotency_key` gives the first call's position.
    pub fn append(
        &self,
        channel: &str,
        namespace: &Arc<Namespace>,
        publication: Publication,
        idempotency_key: Option<&str>,
    ) -> impl Future<Output = Result<StreamPosition, Error>> + use<> {
        let (namespace, idempotency_key) = (namespace.clone(), idempotency_key.map(String::from));
        let queued =
            self.appender.append(Append { channel: channel.into(), publication, namespace, idempotency_key });
        async move { queued?.await }
    }

    /// Calls `publish` unless `key` was used on `channel` lately: idempotency for what is not appended.
    pub async fn once<F: Future<Output = Result<(), PublishError>>>(
        &self,
        channel: &str,
        key: &str,
        publish: impl FnOnce() -> F,
    ) -> Result<(), Error> {
        if !self.log.claim(channel, key).await? {
            return Ok(());
        }
        let outcome = publish().await;
        // What may have gone out keeps its key: a plain channel may lose a message, but never doubles one.
        if outcome.is_err_and(|error| error != PublishError::Unknown) {
            self.log.unclaim(channel, key).await?;
        }
        outcome.map_err(publish_error)
    }
}

impl Feature for History {
    fn claim(&self, _channel: &str, namespace: Option<&Namespace>) -> Option<Claim> {
        namespace.is_some_and(Namespace::has_history).then_some(Claim::Fed)
    }

    fn subscribe(&mut self, _hub: &mut Hub, pending: Pending) {
        self.recovery.subscribe(pending);
    }

    fn publish(
        &mut self,
        channel: &str,
        namespace: &Arc<Namespace>,
        publication: &Publication,
    ) -> Option<Answer<()>> {
        let appended =
            namespace.has_history().then(|| self.append(channel, namespace, publication.clone(), None))?;
        Some(Answer::later(async { appended.await.map(drop) }))
    }

    fn history(
        &mut self,
        request: &HistoryRequest,
        _namespace: &Arc<Namespace>,
    ) -> Option<Answer<HistoryResult>> {
        let (log, request) = (self.log.clone(), request.clone());
        Some(Answer::later(async move { query::read(&log, &request, query::FOR_CLIENTS).await }))
    }
}
