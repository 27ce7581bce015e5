//! How features' routes on the client listener say no.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::auth::TokenError;
use crate::protocol::{Error, ErrorCode};

/// An HTTP status, with `{"error": {code, message}}` as in the protocol.
pub struct Refusal(pub StatusCode, pub Error);

impl From<TokenError> for Refusal {
    fn from(error: TokenError) -> Self {
        let (status, code) = match error {
            TokenError::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Internal),
            TokenError::Expired => (StatusCode::UNAUTHORIZED, ErrorCode::TokenExpired),
            _ => (StatusCode::UNAUTHORIZED, ErrorCode::Unauthorized),
        };
        Self(status, code.because(error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let hint = match self.0 {
            StatusCode::UNAUTHORIZED => {
                Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, HeaderValue::from(1))]),
            _ => None,
        };
        (self.0, hint, Json(json!({"error": self.1}))).into_response()
    }
}
