//! Raw payloads: the one check that bytes are safe to embed in a JSON message, and the
//! `#[serde(with = "payload")]` adapter that carries them inline without re-serialising.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Error, ErrorCode};

/// How deep arrays and objects may nest. Subscribers parse recursively, and some overflow at 1,000.
pub const MAX_NESTING: usize = 128;
/// The longest run of digits in a number. Python's parser throws on a longer integer.
pub const MAX_DIGITS: usize = 4300;

/// Why bytes cannot be sent to JSON clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("data is empty")]
    Empty,
    #[error("data is not one JSON value")]
    NotJson,
    #[error("data is nested deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    #[error("data has a number longer than the limit of {MAX_DIGITS} digits")]
    NumberTooLong,
}

impl From<PayloadError> for Error {
    fn from(error: PayloadError) -> Self {
        ErrorCode::BadRequest.because(error)
    }
}

/// Checks that `data` is exactly one UTF-8 JSON value within the limits, and strips its raw newlines,
/// on which SDKs split messages. Every other byte is kept.
pub fn json_payload(data: Bytes) -> Result<Bytes, PayloadError> {
    if !data.is_empty() && serde_json::from_slice::<&RawValue>(&data).is_err() {
        return Err(PayloadError::NotJson);
    }
    parsed_json_payload(data)
}

/// [`json_payload`] for bytes that a JSON parser has already accepted as one value.
pub(crate) fn parsed_json_payload(data: Bytes) -> Result<Bytes, PayloadError> {
    if data.is_empty() {
        return Err(PayloadError::Empty);
    }
    // Each level takes two bytes, so a short payload cannot break a limit.
    if data.len() > 2 * MAX_NESTING {
        check_limits(&data)?;
    }
    if data.contains(&b'\n') {
        return Ok(data.iter().copied().filter(|&byte| byte != b'\n').collect());
    }
    Ok(data)
}

fn check_limits(json: &[u8]) -> Result<(), PayloadError> {
    let (mut depth, mut digits) = (0, 0);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == MAX_NESTING => return Err(PayloadError::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ if digits > MAX_DIGITS => return Err(PayloadError::NumberTooLong),
            _ => {}
        }
    }
    Ok(())
}

/// Writes a payload inline, and fails if it is not JSON.
pub fn serialize<S: Serializer>(data: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    let raw: &RawValue =
        serde_json::from_slice(data).map_err(|_| serde::ser::Error::custom(PayloadError::NotJson))?;
    raw.serialize(serializer)
}

/// Reads any JSON value as the bytes that spell it.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let raw: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
    Ok(raw.into_boxed_bytes().into())
}
