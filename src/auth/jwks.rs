//! An auth provider's published keys (JWKS), cached and fetched again when they rotate.
//!
//! Whatever tokens arrive, the provider sees one request at a time and at most one a second. While it is
//! down, the last keys stay in use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::TokenError;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// With `MIN_INTERVAL`, under the 5 s that SDKs wait for a reply.
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Key {
    pub id: Option<String>,
    pub key: DecodingKey,
}

pub(super) struct Jwks {
    url: reqwest::Url,
    http: reqwest::Client,
    refresh: Duration,
    cache: Mutex<Cache>,
    /// Held during a fetch.
    last_fetch: tokio::sync::Mutex<Option<Fetch>>,
}

struct Cache {
    keys: Arc<[Key]>,
    stale_at: Instant,
}

#[derive(Clone, Copy)]
struct Fetch {
    started: Instant,
    outcome: Result<(), TokenError>,
}

impl Jwks {
    pub fn new(url: &str, refresh: Duration) -> anyhow::Result<Arc<Self>> {
        let url = reqwest::Url::parse(url).context("jwks_url is not a URL")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "jwks_url must start with https:// or http://");
        Ok(Arc::new(Self {
            url,
            http: reqwest::Client::builder().timeout(TIMEOUT).build()?,
            refresh,
            cache: Mutex::new(Cache { keys: Arc::new([]), stale_at: Instant::now() + refresh }),
            last_fetch: Default::default(),
        }))
    }

    /// The cached keys. Stale ones are replaced in the background, which is how a withdrawn key ends.
    pub fn keys(self: &Arc<Self>) -> Arc<[Key]> {
        let mut cache = self.cache.lock();
        let now = Instant::now();
        if now >= cache.stale_at {
            cache.stale_at = now + MIN_INTERVAL + TIMEOUT;
            let jwks = self.clone();
            tokio::spawn(async move { jwks.fetch().await });
        }
        cache.keys.clone()
    }

    /// Returns once the cache holds what the provider published at some moment after this call. Calling a
    /// token invalid on older evidence would stop its client for good.
    pub async fn fetch(self: &Arc<Self>) -> Result<(), TokenError> {
        let (jwks, asked) = (self.clone(), Instant::now());
        // A task of its own, so that a client that hangs up cannot cancel a fetch and start the next.
        tokio::spawn(async move { jwks.fetch_after(asked).await })
            .await
            .unwrap_or(Err(TokenError::Unavailable))
    }

    async fn fetch_after(&self, asked: Instant) -> Result<(), TokenError> {
        let mut last_fetch = self.last_fetch.lock().await;
        if let Some(last) = *last_fetch {
            if last.started >= asked {
                return last.outcome;
            }
            tokio::time::sleep_until(last.started + MIN_INTERVAL).await;
        }
        let started = Instant::now();
        let outcome = match self.download().await {
            Ok(keys) => {
                *self.cache.lock() = Cache { keys, stale_at: started + self.refresh };
                Ok(())
            }
            Err(error) => {
                tracing::warn!("cannot fetch the JWKS: {error:#}");
                Err(TokenError::Unavailable)
            }
        };
        *last_fetch = Some(Fetch { started, outcome });
        outcome
    }

    async fn download(&self) -> anyhow::Result<Arc<[Key]>> {
        // The URL may hold a credential.
        let hide_url = reqwest::Error::without_url;
        let response = self.http.get(self.url.clone()).send().await;
        let mut response = response.and_then(|response| response.error_for_status()).map_err(hide_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(hide_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_BYTES, "the key set is larger than the limit of {MAX_BYTES} bytes");
        }
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let set: KeySet = serde_json::from_slice(&body).context("the reply is not a key set")?;
        Ok(set.keys.into_iter().filter_map(signing_key).collect())
    }
}

/// Providers list encryption keys and unknown types too; those must not spoil the set.
fn signing_key(entry: serde_json::Value) -> Option<Key> {
    let jwk: Jwk = serde_json::from_value(entry).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
    (signs && key.family() != AlgorithmFamily::Hmac).then_some(Key { id: jwk.common.key_id, key })
}
