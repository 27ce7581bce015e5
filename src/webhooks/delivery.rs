//! Posts one batch at a time, so that a node's events arrive in order.

use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use metrics::{Counter, counter, describe_counter};
use reqwest::header::CONTENT_TYPE;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::signature::Signer;
use super::{WebhookError, WebhookSettings};
use crate::cluster::Secret;
use crate::store::now_ms;

/// Express refuses bodies over 100 kB by default. A single larger event still goes, alone.
const BATCH_BYTES: usize = 96_000;
/// Lets a burst share a request.
const GATHER: Duration = Duration::from_millis(50);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();

pub(super) struct Queued {
    pub json: Vec<u8>,
    pub _room: OwnedSemaphorePermit,
}

pub(super) struct Courier {
    client: reqwest::Client,
    url: url::Url,
    signer: Signer,
    retry_for: Duration,
    delivered: Counter,
    failures: Counter,
    given_up: Counter,
}

pub(super) fn dropped(reason: &'static str) -> Counter {
    counter!("ringway_webhook_events_dropped_total", "reason" => reason)
}

impl Courier {
    pub fn new(url: &str, settings: &WebhookSettings, secret: &Secret) -> Result<Self, WebhookError> {
        describe_counter!("ringway_webhook_events_delivered_total", "Webhook events that the backend took");
        describe_counter!("ringway_webhook_events_dropped_total", "Webhook events given up on, by reason");
        describe_counter!("ringway_webhook_failures_total", "Webhook requests that failed or timed out");
        let url = url::Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self {
            url: url.ok_or(WebhookError::Url)?,
            signer: Signer::new(secret)?,
            client: reqwest::Client::builder()
                .timeout(settings.timeout)
                .redirect(reqwest::redirect::Policy::none())
                .user_agent(concat!("ringway/", env!("CARGO_PKG_VERSION")))
                .build()?,
            retry_for: settings.retry_for,
            delivered: counter!("ringway_webhook_events_delivered_total"),
            failures: counter!("ringway_webhook_failures_total"),
            given_up: dropped("retries_exhausted"),
        })
    }

    pub async fn run(self, mut queue: mpsc::UnboundedReceiver<Queued>) {
        let mut next = queue.recv().await;
        while let Some(first) = next.take() {
            if queue.is_empty() {
                tokio::time::sleep(GATHER).await;
            }
            let mut bytes = first.json.len();
            let mut batch = vec![first];
            while let Ok(event) = queue.try_recv() {
                bytes += event.json.len() + 1;
                if bytes > BATCH_BYTES {
                    next = Some(event);
                    break;
                }
                batch.push(event);
            }
            self.deliver(batch).await;
            if next.is_none() {
                next = queue.recv().await;
            }
        }
    }

    async fn deliver(&self, batch: Vec<Queued>) {
        let events: Vec<&[u8]> = batch.iter().map(|event| &*event.json).collect();
        let body = Bytes::from([br#"{"events":["#, &*events.join(&b','), b"]}"].concat());
        let id = format!("msg_{:032x}", rand::random::<u128>());
        let started = Instant::now();
        let post = || self.post(&id, body.clone());
        match post.retry(BACKOFF).when(|_| started.elapsed() < self.retry_for).await {
            Ok(()) => self.delivered.increment(batch.len() as u64),
            Err(error) => {
                self.given_up.increment(batch.len() as u64);
                tracing::error!(
                    reason = "retries_exhausted",
                    events = batch.len(),
                    error,
                    "dropped webhook events"
                );
            }
        }
    }

    async fn post(&self, id: &str, body: Bytes) -> Result<(), String> {
        let now = now_ms() / 1000;
        let request = (self.client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", self.signer.sign(id, now, &body))
            .body(body);
        let error = match request.send().await {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => format!("the backend answered {}", response.status()),
            // The URL may hold a secret.
            Err(error) => format!("{:#}", anyhow::Error::new(error.without_url())),
        };
        self.failures.increment(1);
        tracing::warn!(error, "a webhook request failed");
        Err(error)
    }
}
