//! Events for the app's backend: batched, signed, and retried in order.
//!
//! Sending never waits. An event is dropped, and counted, when the queue is full, when the backend
//! has refused it for too long, or when the node stops first.

mod delivery;
mod signature;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use self::delivery::{Courier, Queued};
use crate::cluster::Secret;

const QUEUE_BYTES: u32 = 16 << 20;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    /// Where events are posted. Without it there are none.
    pub url: Option<String>,
    /// The types to send. Without it, all.
    pub events: Option<Vec<String>>,
    /// How long one request may take.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How long to keep trying one batch.
    #[serde(with = "humantime_serde")]
    pub retry_for: Duration,
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self {
            url: None,
            events: None,
            timeout: Duration::from_secs(10),
            retry_for: Duration::from_secs(300),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("webhooks.url must be an http:// or https:// URL")]
    Url,
    #[error("webhooks.timeout must be more than zero")]
    NoTimeout,
    #[error("webhooks are signed, so webhooks.url needs RINGWAY_WEBHOOK_SECRET")]
    NoSecret,
    #[error("RINGWAY_WEBHOOK_SECRET starts with whsec_, but what follows is not base64")]
    MalformedSecret,
    #[error("webhooks.events names `{0}`, but the events are: {1}")]
    UnknownEvent(String, String),
    #[error("cannot set up the webhook client: {0}")]
    Client(#[from] reqwest::Error),
}

/// The default sends nothing.
#[derive(Clone, Default)]
pub struct Webhooks(Option<Arc<Queue>>);

struct Queue {
    events: mpsc::UnboundedSender<Queued>,
    /// One permit per byte that is queued or being sent.
    room: Arc<Semaphore>,
    wanted: Option<Vec<String>>,
    declared: parking_lot::Mutex<HashSet<&'static str>>,
    overflow: metrics::Counter,
    courier: tokio::task::AbortHandle,
}

impl Webhooks {
    pub fn start(settings: &WebhookSettings, secret: Option<&Secret>) -> Result<Self, WebhookError> {
        let Some(url) = &settings.url else { return Ok(Self(None)) };
        if settings.timeout.is_zero() {
            return Err(WebhookError::NoTimeout);
        }
        let courier = Courier::new(url, settings, secret.ok_or(WebhookError::NoSecret)?)?;
        let (events, queued) = mpsc::unbounded_channel();
        Ok(Self(Some(Arc::new(Queue {
            events,
            room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            wanted: settings.events.clone(),
            declared: Default::default(),
            overflow: delivery::dropped("queue_full"),
            courier: tokio::spawn(courier.run(queued)).abort_handle(),
        }))))
    }

    /// Declares a type of event, such as `channel.occupied`. Features do so as they start.
    pub fn event(&self, kind: &'static str) -> Webhook {
        let queue = self.0.as_ref().filter(|queue| {
            queue.declared.lock().insert(kind);
            queue.wanted.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == kind))
        });
        Webhook { kind, queue: queue.cloned() }
    }

    /// Once the features have started: a misspelt event would otherwise just never arrive.
    pub fn check_events(&self) -> Result<(), WebhookError> {
        let Some(queue) = &self.0 else { return Ok(()) };
        let mut known: Vec<_> = queue.declared.lock().iter().copied().collect();
        known.sort_unstable();
        match queue.wanted.iter().flatten().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(WebhookError::UnknownEvent(name.clone(), known.join(", "))),
            None => Ok(()),
        }
    }

    /// Waits at most `patience` for the queue to empty, then stops.
    pub async fn close(&self, patience: Duration) {
        let Some(queue) = &self.0 else { return };
        if tokio::time::timeout(patience, queue.room.acquire_many(QUEUE_BYTES)).await.is_err() {
            tracing::warn!(reason = "shutdown", "dropping the webhook events that the backend has not taken");
        }
        queue.courier.abort();
    }
}

/// Sends events of one type.
#[derive(Clone)]
pub struct Webhook {
    kind: &'static str,
    queue: Option<Arc<Queue>>,
}

impl Webhook {
    /// False if sending would do nothing, so that the work of building an event can be spared.
    pub fn is_wanted(&self) -> bool {
        self.queue.is_some()
    }

    /// Queues `{"type", "time", ...fields}`. `time` is Unix milliseconds, and `fields` serialises as an object.
    pub fn send_at(&self, time: i64, fields: &impl Serialize) {
        #[derive(Serialize)]
        struct Event<'a, T> {
            r#type: &'a str,
            time: i64,
            #[serde(flatten)]
            fields: T,
        }

        let Some(queue) = &self.queue else { return };
        let json = match serde_json::to_vec(&Event { r#type: self.kind, time, fields }) {
            Ok(json) => json,
            Err(error) => return tracing::error!(kind = self.kind, %error, "cannot encode a webhook event"),
        };
        match queue.room.clone().try_acquire_many_owned(json.len().try_into().unwrap_or(u32::MAX)) {
            Ok(room) => _ = queue.events.send(Queued { json, _room: room }),
            Err(_) => queue.overflow.increment(1),
        }
    }
}
