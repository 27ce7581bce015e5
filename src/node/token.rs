//! `ringway token`: signs a token that nodes with the same settings accept.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Config;
use crate::auth::{self, MAX_USER_LEN};
use crate::cluster::secret;

/// A connection token or, with `channel`, a subscription token.
pub fn token(config: &Config, user: &str, channel: Option<&str>, ttl: Duration) -> Result<String> {
    let secret = secret("TOKEN_SECRET", config.token_secret_file.as_deref())?
        .context("set RINGWAY_TOKEN_SECRET, or RINGWAY_TOKEN_SECRET_FILE, to the nodes' token secret")?;
    ensure!(user.len() <= MAX_USER_LEN, "the user ID is longer than the limit of {MAX_USER_LEN} bytes");
    channel.map(auth::check_channel_name).transpose()?;
    let settings = &config.tokens;
    let expires_at = jsonwebtoken::get_current_timestamp().saturating_add(ttl.as_secs());
    let mut claims = json!({&settings.user_claim: user, "exp": expires_at});
    for (claim, value) in
        [("iss", settings.issuer.as_deref()), ("aud", settings.audience.as_deref()), ("channel", channel)]
    {
        if let Some(value) = value {
            claims[claim] = value.into();
        }
    }
    auth::sign(secret.expose(), &claims)
}
