//! The web origins whose pages may connect. Requests with no `Origin` header do not come from a page.

use serde::Deserialize;

/// Entries are `https://app.example.com`, `https://*.example.com`, `http://localhost:*` or `*`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Origins(Vec<String>);

impl TryFrom<Vec<String>> for Origins {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        entries.iter().map(|entry| normalize(entry)).collect::<Result<_, _>>().map(Self)
    }
}

impl Origins {
    pub fn allow(&self, origin: &[u8]) -> bool {
        let origin = origin.to_ascii_lowercase();
        self.0.iter().any(|entry| match entry.split_once('*') {
            Some((start, end)) => {
                origin.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes()))
            }
            None => origin == entry.as_bytes(),
        })
    }
}

/// Spells an entry as browsers spell the header.
fn normalize(entry: &str) -> Result<String, String> {
    let origin = entry.trim().trim_end_matches('/').to_ascii_lowercase();
    if origin == "*" {
        return Ok(origin);
    }
    let refusal = || {
        format!("{entry:?} is not an origin: write it like https://app.example.com or https://*.example.com")
    };
    let (scheme, host) = origin.split_once("://").ok_or_else(refusal)?;
    // A wildcard anywhere else would also match names that somebody else can register.
    let fixed = host.strip_prefix("*.").or(host.strip_suffix(":*")).unwrap_or(host);
    if fixed.is_empty() || fixed.contains(['*', '/']) || scheme.contains('*') {
        return Err(refusal());
    }
    let default_port = match scheme {
        "http" => ":80",
        "https" => ":443",
        _ => "",
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origins(entries: &[&str]) -> Result<Origins, String> {
        entries.iter().map(|entry| entry.to_string()).collect::<Vec<_>>().try_into()
    }

    #[test]
    fn only_listed_origins_match() {
        let listed =
            origins(&["https://App.example.com:443/", "https://*.example.org", "http://localhost:*"]);
        let listed = listed.unwrap();
        for origin in ["https://app.example.com", "https://a.b.example.org", "http://localhost:5173"] {
            assert!(listed.allow(origin.as_bytes()), "{origin}");
        }
        for origin in ["http://app.example.com", "https://notexample.org", "http://localhost.test", "null"] {
            assert!(!listed.allow(origin.as_bytes()), "{origin}");
        }
        assert!(!Origins::default().allow(b"https://app.example.com"));
    }

    #[test]
    fn entries_that_match_nothing_or_too_much_are_refused() {
        for entry in ["example.com", "https://example.com/app", "https://*example.com", "https://example.*"] {
            assert!(origins(&[entry]).unwrap_err().contains(entry));
        }
    }
}
