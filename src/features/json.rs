//! The JSON of clients' calls, and the IDs in it, read and written the same way by every feature.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::{Error, ErrorCode};

/// Reads the data of a call or a subscription. None at all is an empty object.
pub fn parse<T: DeserializeOwned>(data: &[u8]) -> Result<T, Error> {
    let object: &[u8] = match data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii() {
        b"" | b"null" => b"{}",
        // serde would take an array for the fields in order, and GeoJSON puts longitude first.
        object @ [b'{', ..] => object,
        _ => return Err(ErrorCode::BadRequest.because("data must be a JSON object")),
    };
    serde_json::from_slice(object).map_err(|error| ErrorCode::BadRequest.because(error))
}

pub fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("strings, numbers and JSON always serialise").into()
}

/// The ID of a `kind` of thing, 1 to `max_len` bytes long. An integer stands for its digits.
pub fn id(value: Value, kind: &str, max_len: usize) -> Result<String, String> {
    let id = match value {
        Value::String(id) => id,
        Value::Number(number) if !number.is_f64() => number.to_string(),
        _ => return Err(format!("a {kind} ID must be a string or an integer")),
    };
    if id.is_empty() {
        Err(format!("a {kind} ID is empty"))
    } else if id.len() > max_len {
        Err(format!("a {kind} ID is longer than the limit of {max_len} bytes"))
    } else {
        Ok(id)
    }
}
