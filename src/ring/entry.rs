//! The value of the ring key, as operators write it, and the reasons to refuse one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::AddressError;

const MAX_NAME_LENGTH: usize = 64;
const MAX_WEIGHT: u32 = 100;
/// Each unit of weight costs every node about 50 kB.
const MAX_TOTAL_WEIGHT: u64 = 2048;

/// One member of the wanted ring: `"p_1"`, or `{"name":"p_5","weight":2}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub struct RingEntry {
    /// The name under which the shard is registered.
    pub name: String,
    /// The shard's share of publishers, relative to the others.
    pub weight: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "an entry is neither a shard name nor an object with a name and a whole-number weight")]
enum Written {
    Name(String),
    Weighted { name: String, weight: Option<u32> },
}

impl From<Written> for RingEntry {
    fn from(written: Written) -> Self {
        match written {
            Written::Name(name) => Self { name, weight: 1 },
            Written::Weighted { name, weight } => Self { name, weight: weight.unwrap_or(1) },
        }
    }
}

impl From<RingEntry> for Written {
    fn from(RingEntry { name, weight }: RingEntry) -> Self {
        if weight == 1 { Self::Name(name) } else { Self::Weighted { name, weight: Some(weight) } }
    }
}

impl From<&str> for RingEntry {
    fn from(name: &str) -> Self {
        Self { name: name.into(), weight: 1 }
    }
}

/// Why a wanted ring is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum RingError {
    #[error("the ring key is missing or was deleted")]
    Missing,
    #[error("the ring is empty; it needs at least one shard")]
    Empty,
    #[error("the ring is malformed: {0}; write a JSON list such as [\"p_1\",\"p_2\"]")]
    Malformed(String),
    #[error("a shard name must be 1 to {MAX_NAME_LENGTH} letters, digits, '_', '-' or '.'")]
    BadName,
    #[error("shard {0} is listed twice; give it a weight instead")]
    Repeated(String),
    #[error("the weight of shard {0} is not between 1 and {MAX_WEIGHT}")]
    BadWeight(String),
    #[error("the weights add up to more than {MAX_TOTAL_WEIGHT}")]
    TooLarge,
    #[error("unknown shard {0}; register it with `ring-admin shard add {0} URL`")]
    UnknownShard(String),
    #[error("the address of shard {0} is malformed: {1}")]
    BadAddress(String, AddressError),
    #[error("shards {0} and {1} hash to the same ID; rename one")]
    SameId(String, String),
    #[error("the ring key came back with an etcd restore and differs from the running ring; write it again")]
    Restored,
}

/// Reads the ring key's value. The entries come back sorted by name.
pub fn parse_ring(value: &str) -> Result<Vec<RingEntry>, RingError> {
    let value = value.trim_start_matches('\u{feff}').trim();
    if value.is_empty() {
        return Err(RingError::Empty);
    }
    // The parser's message for a bare string quotes it, and it might be an address with a password.
    if !value.starts_with('[') {
        return Err(RingError::Malformed("it does not start with [".into()));
    }
    let mut entries: Vec<RingEntry> =
        serde_json::from_str(value).map_err(|error| RingError::Malformed(error.to_string()))?;
    entries.sort();
    check_entries(&entries)?;
    Ok(entries)
}

/// Checks names, weights and size.
pub fn check_entries(entries: &[RingEntry]) -> Result<(), RingError> {
    if entries.is_empty() {
        return Err(RingError::Empty);
    }
    if entries.iter().map(|entry| u64::from(entry.weight.min(MAX_WEIGHT))).sum::<u64>() > MAX_TOTAL_WEIGHT {
        return Err(RingError::TooLarge);
    }
    let mut seen = BTreeSet::new();
    for RingEntry { name, weight } in entries {
        check_shard_name(name)?;
        if !(1..=MAX_WEIGHT).contains(weight) {
            return Err(RingError::BadWeight(name.clone()));
        }
        if !seen.insert(name) {
            return Err(RingError::Repeated(name.clone()));
        }
    }
    Ok(())
}

/// Shard names end up in etcd keys, logs and metric labels, so they are kept plain.
pub fn check_shard_name(name: &str) -> Result<(), RingError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if plain && (1..=MAX_NAME_LENGTH).contains(&name.len()) { Ok(()) } else { Err(RingError::BadName) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_read_in_any_order_and_write_back() {
        let value = "\u{feff}[\r\n {\"name\":\"p_5\",\"weight\":2}, \"p_1\", {\"name\":\"p_2\"}]\r\n";
        let entries = parse_ring(value).unwrap();
        assert_eq!(serde_json::to_string(&entries).unwrap(), r#"["p_1","p_2",{"name":"p_5","weight":2}]"#);
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let huge = serde_json::to_string(&(0..3000).map(|n| format!("p{n}")).collect::<Vec<_>>()).unwrap();
        for (value, cause) in [
            (" ", "empty"),
            ("[]", "empty"),
            ("p_1,p_2", "does not start with ["),
            (r#"["p_1",]"#, "trailing comma"),
            (r#"[{"name":"p_1","wieght":2}]"#, "neither a shard name"),
            (r#"[{"name":"p_1","weight":0}]"#, "weight of shard p_1"),
            (r#"["p_1","p_1"]"#, "p_1 is listed twice"),
            (r#"["p 1"]"#, "letters, digits"),
            (&huge, "add up to more than 2048"),
        ] {
            let message = parse_ring(value).unwrap_err().to_string();
            assert!(message.contains(cause), "{value}: {message}");
        }
    }
}
