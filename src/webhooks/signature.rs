//! Signatures in the Standard Webhooks format, so that backends can check them with a library.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::WebhookError;
use crate::cluster::Secret;

pub(super) struct Signer(hmac::Key);

impl Signer {
    pub fn new(secret: &Secret) -> Result<Self, WebhookError> {
        let key = match secret.expose().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| WebhookError::MalformedSecret)?,
            None => secret.expose().into(),
        };
        if key.is_empty() {
            return Err(WebhookError::NoSecret);
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    pub fn sign(&self, id: &str, unix_seconds: i64, body: &[u8]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        context.update(format!("{id}.{unix_seconds}.").as_bytes());
        context.update(body);
        format!("v1,{}", BASE64_STANDARD.encode(context.sign()))
    }
}
