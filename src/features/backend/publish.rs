//! `publish` and `broadcast`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::api::{IN_FLIGHT, Methods, Outcome};
use crate::auth::{Namespaces, inline_or_base64};
use crate::features::history::History;
use crate::gateway::{Envelope, Gateway, publish_error};
use crate::protocol::{Error, ErrorCode, PayloadError, Publication, StreamPosition, json_payload, payload};
use crate::router::{Message, PublishError, Router};

const MAX_CHANNELS: usize = 100_000;
const MAX_TAG_BYTES: usize = 4096;

/// Publishes for the backend.
pub struct Publisher {
    pub router: Router,
    pub gateway: Gateway,
    pub namespaces: Arc<Namespaces>,
    /// `None` without a state Redis.
    pub history: Option<History>,
}

/// The parameters of both methods.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    channel: String,
    channels: Vec<String>,
    #[serde(with = "payload")]
    data: Bytes,
    b64data: Option<String>,
    tags: Option<BTreeMap<String, String>>,
    skip_history: Option<bool>,
    idempotency_key: Option<String>,
    version: Option<u64>,
}

/// What is published, checked once however many channels it goes to.
struct Content {
    bytes: Bytes,
    json: Result<Bytes, PayloadError>,
    tags: BTreeMap<String, String>,
    skip_history: bool,
    idempotency_key: Option<String>,
}

#[derive(Serialize)]
struct Broadcast {
    responses: Vec<Outcome<StreamPosition>>,
}

impl Publisher {
    pub fn methods(self, methods: &mut Methods) {
        let publisher = Arc::new(self);
        methods.add_with(&publisher, "publish", async |publisher, mut request: Request| {
            let channel = std::mem::take(&mut request.channel);
            publisher.publish(channel, &publisher.check(request)?).await
        });
        methods.add_with(&publisher, "broadcast", async |publisher, mut request: Request| {
            let channels = std::mem::take(&mut request.channels);
            if !(1..=MAX_CHANNELS).contains(&channels.len()) {
                return Err(bad_request(format!("channels must list 1 to {MAX_CHANNELS} channels")));
            }
            let content = publisher.check(request)?;
            let calls = stream::iter(channels).map(|channel| publisher.publish(channel, &content));
            Ok(Broadcast { responses: calls.buffered(IN_FLIGHT).map(Outcome::from).collect().await })
        });
    }

    fn check(&self, request: Request) -> Result<Content, Error> {
        // Ignoring it would deliver the stale publications that the caller wants dropped.
        if request.version.is_some_and(|version| version != 0) {
            return Err(bad_request("version is not supported"));
        }
        let tags = request.tags.unwrap_or_default();
        if tags.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_TAG_BYTES {
            return Err(bad_request(format!("tags are larger than the limit of {MAX_TAG_BYTES} bytes")));
        }
        let idempotency_key = request.idempotency_key.filter(|key| !key.is_empty());
        let bytes = inline_or_base64(request.data, request.b64data.as_deref())?;
        self.gateway.check_payload_size(&bytes)?;
        let skip_history = request.skip_history.unwrap_or_default();
        Ok(Content { json: json_payload(bytes.clone()), bytes, tags, skip_history, idempotency_key })
    }

    /// The position is empty unless the publication went into a history.
    async fn publish(&self, channel: String, content: &Content) -> Result<StreamPosition, Error> {
        let namespace = self.namespaces.resolve(&channel)?;
        let data = if namespace.binary { content.bytes.clone() } else { content.json.clone()? };
        let publication = Publication { data, tags: content.tags.clone(), ..Publication::default() };
        let key = content.idempotency_key.as_deref();
        if namespace.has_history() && !content.skip_history {
            return self.history()?.append(&channel, namespace, publication, key).await;
        }
        let message = Envelope::publication(publication).checked(!namespace.binary).into_message();
        match key {
            Some(key) => self.history()?.once(&channel, key, || self.send(&channel, message)).await?,
            None => self.send(&channel, message).await.map_err(publish_error)?,
        }
        Ok(StreamPosition::default())
    }

    async fn send(&self, channel: &str, message: Message) -> Result<(), PublishError> {
        let (done, confirmed) = tokio::sync::oneshot::channel();
        self.router.publish_with(channel, message, |outcome| _ = done.send(outcome));
        confirmed.await.unwrap_or(Err(PublishError::Unknown))
    }

    fn history(&self) -> Result<&History, Error> {
        let missing = || ErrorCode::NotAvailable.because("history and idempotency keys need a state Redis");
        self.history.as_ref().ok_or_else(missing)
    }
}

fn bad_request(cause: impl std::fmt::Display) -> Error {
    ErrorCode::BadRequest.because(cause)
}
