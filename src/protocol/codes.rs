//! Error, close and unsubscribe codes. SDKs decide from the number whether to try again.

use std::borrow::Cow;
use std::fmt;

use prost::Message;
use serde::Serialize;

use super::is_zero;

/// Why a command or an API call failed. A failed connect or subscribe is final for the SDK unless the
/// error is temporary or `TokenExpired`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    /// Temporary: the code for every passing fault.
    Internal = 100,
    Unauthorized = 101,
    UnknownChannel = 102,
    PermissionDenied = 103,
    MethodNotFound = 104,
    AlreadySubscribed = 105,
    LimitExceeded = 106,
    BadRequest = 107,
    NotAvailable = 108,
    TokenExpired = 109,
    /// Temporary.
    TooManyRequests = 111,
    UnrecoverablePosition = 112,
}

impl ErrorCode {
    /// The code in words.
    pub fn message(self) -> &'static str {
        match self {
            Self::Internal => "internal server error",
            Self::Unauthorized => "unauthorized",
            Self::UnknownChannel => "unknown channel",
            Self::PermissionDenied => "permission denied",
            Self::MethodNotFound => "method not found",
            Self::AlreadySubscribed => "already subscribed",
            Self::LimitExceeded => "limit exceeded",
            Self::BadRequest => "bad request",
            Self::NotAvailable => "not available",
            Self::TokenExpired => "token expired",
            Self::TooManyRequests => "too many requests",
            Self::UnrecoverablePosition => "unrecoverable position",
        }
    }

    /// The error with its cause after the usual words: `bad request: data is not JSON`.
    pub fn because(self, cause: impl fmt::Display) -> Error {
        Error { message: format!("{}: {cause}", self.message()), ..self.into() }
    }
}

/// A failure as clients and backends receive it.
#[derive(Clone, PartialEq, Message, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[prost(uint32, tag = "1")]
    pub code: u32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(bool, tag = "3")]
    #[serde(skip_serializing_if = "is_zero")]
    pub temporary: bool,
}

impl Error {
    /// Whether this error has that code.
    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == code as u32
    }
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        let temporary = matches!(code, ErrorCode::Internal | ErrorCode::TooManyRequests);
        Self { code: code as u32, message: code.message().into(), temporary }
    }
}

/// The code and reason of a close frame. The reason is plain words, never empty, and at most
/// [`Close::MAX_REASON`] bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Close {
    pub code: u16,
    pub reason: Cow<'static, str>,
}

impl Close {
    /// What fits in a close frame beside the code.
    pub const MAX_REASON: usize = 123;

    pub const MESSAGE_TOO_BIG: Self = Self::new(1009, "message size limit");

    // SDKs reconnect after these.
    pub const SHUTDOWN: Self = Self::new(3001, "shutdown");
    pub const CONNECTION_EXPIRED: Self = Self::new(3005, "connection expired");
    pub const SUBSCRIPTION_EXPIRED: Self = Self::new(3006, "subscription expired");
    pub const SLOW: Self = Self::new(3008, "slow");
    pub const INSUFFICIENT_STATE: Self = Self::new(3010, "insufficient state");
    pub const NO_PONG: Self = Self::new(3012, "no pong");

    // SDKs stop after these.
    pub const INVALID_TOKEN: Self = Self::new(3500, "invalid token");
    pub const BAD_REQUEST: Self = Self::new(3501, "bad request");
    pub const STALE: Self = Self::new(3502, "stale");
    pub const FORCE_DISCONNECT: Self = Self::new(3503, "force disconnect");
    pub const CONNECTION_LIMIT: Self = Self::new(3504, "connection limit");
    pub const INAPPROPRIATE_PROTOCOL: Self = Self::new(3506, "inappropriate protocol");
    pub const NOT_AVAILABLE: Self = Self::new(3508, "not available");

    /// A code with a reason of the caller's own.
    pub const fn new(code: u16, reason: &'static str) -> Self {
        Self { code, reason: Cow::Borrowed(reason) }
    }
}

/// Ends a subscription from the server's side. SDKs resubscribe from code 2500 up.
#[derive(Clone, PartialEq, Message, Serialize)]
pub struct Unsubscribe {
    #[prost(uint32, tag = "2")]
    pub code: u32,
    #[prost(string, tag = "3")]
    pub reason: String,
}

impl Unsubscribe {
    /// The client stays unsubscribed.
    pub fn server() -> Self {
        Self { code: 2000, reason: "server unsubscribe".into() }
    }

    /// Messages were missed: the client resubscribes, and recovers if it can.
    pub fn insufficient_state() -> Self {
        Self { code: 2500, reason: "insufficient state".into() }
    }

    /// The client resubscribes with a new token.
    pub fn expired() -> Self {
        Self { code: 2501, reason: "subscription expired".into() }
    }
}
