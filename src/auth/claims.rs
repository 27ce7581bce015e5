//! What the claims of a correctly signed token grant.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::TokenError::{self, Expired, Invalid};
use super::TokenSettings;
use crate::protocol::{Error, ErrorCode, json_payload, payload};

/// The longest user ID, in bytes.
pub const MAX_USER_LEN: usize = 255;

/// What a connection token grants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConnectionClaims {
    /// Empty for the anonymous user.
    pub user: String,
    /// Unix seconds, in the future when the token was verified.
    pub expires_at: Option<u64>,
    /// Checked JSON, or empty.
    pub info: Bytes,
    /// Server-side subscriptions. The names are not checked yet.
    pub subs: BTreeMap<String, Grant>,
}

/// What a token or an API call grants on one channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// Unix seconds.
    pub expires_at: Option<u64>,
    /// Checked JSON, or empty: the subscriber's `chan_info`.
    pub info: Bytes,
    /// Checked JSON, or empty: returned to the subscriber.
    pub data: Bytes,
    pub overrides: Overrides,
}

/// Exceptions to a namespace's settings for one subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub presence: Option<Flag>,
    pub join_leave: Option<Flag>,
}

/// A boolean as overrides spell it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flag {
    pub value: bool,
}

/// The bytes of a field that may be given as inline JSON or, under its `b64` name, as base64.
pub fn inline_or_base64(inline: Bytes, base64: Option<&str>) -> Result<Bytes, Error> {
    match base64 {
        None | Some("") => Ok(inline),
        Some(text) => (BASE64_STANDARD.decode(text).map(Bytes::from))
            .map_err(|_| ErrorCode::BadRequest.because("a b64 field is not base64")),
    }
}

/// Like [`inline_or_base64`], for a value that JSON clients may be shown.
fn optional_json(inline: Bytes, base64: Option<&str>) -> Result<Bytes, Error> {
    let bytes = inline_or_base64(inline, base64)?;
    if bytes.is_empty() || bytes == "null" { Ok(Bytes::new()) } else { Ok(json_payload(bytes)?) }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GrantFields {
    #[serde(with = "payload")]
    info: Bytes,
    b64info: Option<String>,
    #[serde(with = "payload")]
    data: Bytes,
    b64data: Option<String>,
    r#override: Option<Overrides>,
}

impl Grant {
    /// Reads `info`, `data`, their `b64` forms and `override` from a JSON object.
    pub fn from_json(object: &[u8], expires_at: Option<u64>) -> Result<Self, Error> {
        let fields: GrantFields =
            serde_json::from_slice(object).map_err(|error| ErrorCode::BadRequest.because(error))?;
        Ok(Self {
            expires_at,
            info: optional_json(fields.info, fields.b64info.as_deref())?,
            data: optional_json(fields.data, fields.b64data.as_deref())?,
            overrides: fields.r#override.unwrap_or_default(),
        })
    }
}

/// The claims of a token whose signature is good.
pub(super) struct Claims<'a> {
    json: &'a RawValue,
    fields: BTreeMap<String, &'a RawValue>,
    settings: &'a TokenSettings,
}

const MALFORMED: TokenError = Invalid("a claim is malformed");

impl<'a> Claims<'a> {
    /// Refuses a token that was made for another service.
    pub fn new(json: &'a RawValue, settings: &'a TokenSettings) -> Result<Self, TokenError> {
        let fields = serde_json::from_str(json.get()).map_err(|_| MALFORMED)?;
        let claims = Self { json, fields, settings };
        if !claims.names("iss", settings.issuer.as_deref())? {
            return Err(Invalid("the issuer is not the configured one"));
        }
        if !claims.names("aud", settings.audience.as_deref())? {
            return Err(Invalid("the audience is not the configured one"));
        }
        Ok(claims)
    }

    pub fn connection(&self, now: u64) -> Result<ConnectionClaims, TokenError> {
        if self.get::<String>("channel")?.is_some_and(|channel| !channel.is_empty()) {
            return Err(Invalid("a subscription token cannot open a connection"));
        }
        let user = self.user()?;
        if user.is_empty() && !self.settings.allow_anonymous {
            return Err(Invalid("the token names no user"));
        }
        let subs = match self.get::<BTreeMap<String, Box<RawValue>>>("subs")? {
            Some(subs) if !subs.is_empty() => (subs.into_iter())
                .map(|(channel, fields)| Ok((channel, grant(&fields, None)?)))
                .collect::<Result<_, _>>()?,
            _ => (self.get::<Vec<String>>("channels")?.into_iter().flatten())
                .map(|channel| (channel, Grant::default()))
                .collect(),
        };
        let info = self.fields.get("info").map(|raw| Bytes::copy_from_slice(raw.get().as_bytes()));
        let info = optional_json(info.unwrap_or_default(), self.get::<String>("b64info")?.as_deref())
            .map_err(|_| NOT_JSON)?;
        Ok(ConnectionClaims { user, expires_at: self.expiry(now)?, info, subs })
    }

    pub fn subscription(
        &self,
        channel: &str,
        user: &str,
        client: &str,
        now: u64,
    ) -> Result<Grant, TokenError> {
        let Some(granted) = self.get::<String>("channel")? else {
            return Err(Invalid("the token names no channel"));
        };
        let expires_at = self.expiry(now)?;
        let other_client = self.get::<String>("client")?.is_some_and(|id| !id.is_empty() && id != client);
        if granted != channel || self.user()? != user || other_client {
            return Err(TokenError::Mismatch);
        }
        grant(self.json, expires_at)
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, TokenError> {
        self.fields.get(name).map_or(Ok(None), |raw| serde_json::from_str(raw.get()).map_err(|_| MALFORMED))
    }

    /// Whether a claim, which may be a list, holds the expected value, if one is expected.
    fn names(&self, claim: &str, expected: Option<&str>) -> Result<bool, TokenError> {
        let Some(expected) = expected else { return Ok(true) };
        Ok(match self.get(claim)? {
            Some(Value::Array(values)) => values.iter().any(|value| value == expected),
            value => value.is_some_and(|value| value == expected),
        })
    }

    fn user(&self) -> Result<String, TokenError> {
        match self.get(&self.settings.user_claim)? {
            None => Ok(String::new()),
            // PostgreSQL cannot store it, and would fail every batch that the user is in.
            Some(Value::String(user)) if user.contains('\0') => Err(Invalid("the user ID contains a NUL")),
            Some(Value::String(user)) if user.len() <= MAX_USER_LEN => Ok(user),
            Some(Value::String(_)) => Err(Invalid("the user ID is longer than the limit of 255 bytes")),
            Some(Value::Number(id)) if !id.is_f64() => Ok(id.to_string()),
            Some(_) => Err(Invalid("the user claim is neither a string nor an integer")),
        }
    }

    /// When what the token grants ends. Fails outside the token's own window.
    fn expiry(&self, now: u64) -> Result<Option<u64>, TokenError> {
        let time = |claim| Ok(self.get::<f64>(claim)?.map(|seconds| seconds as u64));
        let exp = time("exp")?;
        let expires_at = time("expire_at")?.map_or(exp, |at| (at != 0).then_some(at));
        let early = time("nbf")?.is_some_and(|nbf| nbf > now + CLOCK_SKEW);
        if early || [exp, expires_at].into_iter().flatten().any(|end| end <= now) {
            return Err(Expired);
        }
        Ok(expires_at)
    }
}

/// Seconds by which an issuer's clock may run ahead: many set `nbf` to the moment of signing.
const CLOCK_SKEW: u64 = 5;
const NOT_JSON: TokenError = Invalid("info, data or override is malformed or not JSON");

fn grant(fields: &RawValue, expires_at: Option<u64>) -> Result<Grant, TokenError> {
    Grant::from_json(fields.get().as_bytes(), expires_at).map_err(|_| NOT_JSON)
}
