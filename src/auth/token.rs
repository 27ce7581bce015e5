//! Checks a token's signature against the configured keys.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::claims::Claims;
use super::jwks::Jwks;
use super::{ConnectionClaims, Grant};

/// How tokens are checked, apart from the HMAC secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenSettings {
    /// PEM files of RSA or ECDSA public keys.
    pub public_key_files: Vec<PathBuf>,
    pub jwks_url: Option<String>,
    /// How long a fetched key set is used before it is fetched again.
    #[serde(with = "humantime_serde")]
    pub jwks_refresh: Duration,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    /// The claim that names the user.
    pub user_claim: String,
    /// Accept connections with no token, or with one that names no user.
    pub allow_anonymous: bool,
}

impl Default for TokenSettings {
    fn default() -> Self {
        Self {
            public_key_files: Vec::new(),
            jwks_url: None,
            jwks_refresh: Duration::from_secs(600),
            issuer: None,
            audience: None,
            user_claim: "sub".into(),
            allow_anonymous: false,
        }
    }
}

/// Why a token grants nothing. The text never quotes the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// There is no token, and anonymous access is off.
    #[error("a token is required")]
    Missing,
    /// Outside its time window: the client should get a new one.
    #[error("the token has expired or is not valid yet")]
    Expired,
    #[error("{0}")]
    Invalid(&'static str),
    /// A good subscription token, but for another channel, user or client.
    #[error("the token is for another channel, user or client")]
    Mismatch,
    /// Temporary: the key set could not be fetched.
    #[error("the signing keys cannot be fetched")]
    Unavailable,
}

/// Verifies connection and subscription tokens.
///
/// The `*_now` methods never wait. They return `None` when the key set must be fetched first, which
/// their async twins do.
pub struct Verifier {
    settings: TokenSettings,
    keys: Vec<DecodingKey>,
    jwks: Option<Arc<Jwks>>,
}

impl Verifier {
    /// Reads the key files. A JWKS is fetched when a token first needs it.
    pub fn new(settings: TokenSettings, secret: Option<&str>) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        if let Some(secret) = secret {
            ensure!(!secret.is_empty(), "the token secret is empty");
            keys.push(DecodingKey::from_secret(secret.as_bytes()).context("the token secret")?);
        }
        for path in &settings.public_key_files {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let key = DecodingKey::from_rsa_pem(&pem).or_else(|_| DecodingKey::from_ec_pem(&pem));
            keys.push(key.with_context(|| format!("{} is not an RSA or ECDSA public key", path.display()))?);
        }
        let jwks =
            settings.jwks_url.as_deref().map(|url| Jwks::new(url, settings.jwks_refresh)).transpose()?;
        Ok(Self { settings, keys, jwks })
    }

    /// Verifies a connection token. An empty one is the anonymous user, if that is allowed.
    pub async fn connection(&self, token: &str) -> Result<ConnectionClaims, TokenError> {
        self.with_keys(|| self.connection_now(token)).await
    }

    /// [`Self::connection`] if the key is at hand.
    pub fn connection_now(&self, token: &str) -> Option<Result<ConnectionClaims, TokenError>> {
        if token.is_empty() {
            return Some(self.settings.allow_anonymous.then(Default::default).ok_or(TokenError::Missing));
        }
        self.verify(token, |claims, now| claims.connection(now))
    }

    /// Verifies that a token lets this user's connection `client` subscribe to `channel`.
    pub async fn subscription(
        &self,
        token: &str,
        channel: &str,
        user: &str,
        client: &str,
    ) -> Result<Grant, TokenError> {
        self.with_keys(|| self.subscription_now(token, channel, user, client)).await
    }

    /// [`Self::subscription`] if the key is at hand.
    pub fn subscription_now(
        &self,
        token: &str,
        channel: &str,
        user: &str,
        client: &str,
    ) -> Option<Result<Grant, TokenError>> {
        self.verify(token, |claims, now| claims.subscription(channel, user, client, now))
    }

    /// The user that an `Authorization: Bearer` header proves. Never the anonymous one.
    pub async fn bearer(&self, headers: &axum::http::HeaderMap) -> Result<String, TokenError> {
        let header = headers.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(TokenError::Missing)?;
        let user = self.connection(token.trim()).await?.user;
        if user.is_empty() { Err(TokenError::Invalid("the token names no user")) } else { Ok(user) }
    }

    async fn with_keys<T>(
        &self,
        verify: impl Fn() -> Option<Result<T, TokenError>>,
    ) -> Result<T, TokenError> {
        if let Some(verdict) = verify() {
            return verdict;
        }
        if let Some(jwks) = &self.jwks {
            jwks.fetch().await?;
        }
        verify().unwrap_or(Err(NO_KEY))
    }

    fn verify<T>(
        &self,
        token: &str,
        read: impl FnOnce(Claims, u64) -> Result<T, TokenError>,
    ) -> Option<Result<T, TokenError>> {
        let now = jsonwebtoken::get_current_timestamp();
        Some(self.signed_claims(token)?.and_then(|json| read(Claims::new(&json, &self.settings)?, now)))
    }

    fn signed_claims(&self, token: &str) -> Option<Result<Box<RawValue>, TokenError>> {
        let Ok(header) = jsonwebtoken::decode_header(token) else {
            return Some(Err(TokenError::Invalid("the token is not a JWT")));
        };
        // The library checks the signature alone; `Claims` checks the rest.
        let mut validation = Validation::new(header.alg);
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        // A key serves only its own family, so a public key can never pass as an HMAC secret.
        let family = header.alg.family();
        let open = |key: &DecodingKey| {
            let decoded = (key.family() == family).then(|| jsonwebtoken::decode(token, key, &validation));
            Some(decoded?.ok()?.claims)
        };
        if let Some(claims) = self.keys.iter().find_map(open) {
            return Some(Ok(claims));
        }
        match &self.jwks {
            Some(jwks) if family != AlgorithmFamily::Hmac => {
                let keys = jwks.keys();
                let kid = header.kid.as_deref();
                let mut named =
                    keys.iter().filter(|key| kid.is_none() || key.id.as_deref() == kid).peekable();
                named.peek()?;
                match named.find_map(|key| open(&key.key)) {
                    Some(claims) => Some(Ok(claims)),
                    // Without a key ID, a rotation looks like a bad signature.
                    None => kid.map(|_| Err(NO_KEY)),
                }
            }
            _ => Some(Err(NO_KEY)),
        }
    }
}

const NO_KEY: TokenError = TokenError::Invalid("the signature matches no configured key");

/// Signs claims with HS256.
pub fn sign(secret: &str, claims: &impl Serialize) -> anyhow::Result<String> {
    let key = EncodingKey::from_secret(secret.as_bytes())?;
    Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &key)?)
}
