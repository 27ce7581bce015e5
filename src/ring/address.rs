//! A Redis server's address, which never shows its password.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;

const DEFAULT_PORT: u16 = 6379;

/// Where a shard is: `redis://host:port` or `rediss://host:port`.
///
/// Spellings of one address compare equal. `Display` and `Debug` hide a password; `Serialize`
/// keeps it, because that is the form stored in etcd.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(Url);

/// Why text is not an [`Address`]. It does not quote the text, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; write it as redis://host:6379, rediss://host:6379 or host:6379")]
pub struct AddressError(String);

impl Address {
    /// The whole URL, with its password if it has one.
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }

    /// `host:port`.
    pub fn endpoint(&self) -> &str {
        &self.0[url::Position::BeforeHost..url::Position::AfterPort]
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let url = if text.contains("://") { text.to_owned() } else { format!("redis://{text}") };
        let mut url = Url::parse(&url).map_err(|error| AddressError(error.to_string()))?;
        if !matches!(url.scheme(), "redis" | "rediss") {
            return Err(AddressError("the scheme is not redis or rediss".into()));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(AddressError("a shard's address takes no options after ? or #".into()));
        }
        let host = url.host_str().unwrap_or_default().to_ascii_lowercase();
        let port = url.port().unwrap_or(DEFAULT_PORT);
        if host.is_empty() || url.set_host(Some(&host)).is_err() || url.set_port(Some(port)).is_err() {
            return Err(AddressError("the host is missing".into()));
        }
        // Pub/sub ignores the database number.
        url.set_path("");
        Ok(Self(url))
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.0.into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme(), self.endpoint())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_server_are_equal() {
        let plain: Address = "redis://cache:6379".parse().unwrap();
        for spelling in ["cache", " cache:6379\r\n", "REDIS://Cache/", "redis://cache:6379/3"] {
            assert_eq!(spelling.parse(), Ok(plain.clone()), "{spelling}");
        }
    }

    #[test]
    fn a_password_is_kept_but_never_shown() {
        let address: Address = "rediss://app:hunter2@[::1]:7000".parse().unwrap();
        assert_eq!(format!("{address} {address:?}"), "rediss://[::1]:7000 rediss://[::1]:7000");
        assert!(address.expose().contains("hunter2"));
        for bad in ["http://:hunter2@cache", "redis://:hunter2@cache:port", "cache?pass=hunter2", ""] {
            assert!(!bad.parse::<Address>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
