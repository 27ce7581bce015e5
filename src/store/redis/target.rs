//! The state Redis URL: which kind of deployment it names, and where to find it.

use crate::store::StoreError;

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    Single,
    Sentinel { name: String, user: Option<String>, password: Option<String> },
    Cluster,
}

pub(super) struct Target {
    pub kind: Kind,
    /// `host:port` of the server, the sentinels or some of the cluster's members.
    pub seeds: Vec<String>,
    scheme: &'static str,
    /// Empty, or `user:password@` as it was written.
    credentials: String,
    database: u32,
}

const FORMS: &str = "write redis://HOST:PORT, redis+sentinel://HOST:PORT,HOST:PORT/NAME or \
                     redis+cluster://HOST:PORT,HOST:PORT, with rediss for TLS";

impl Target {
    /// A list of hosts is not a URL to the `url` crate, so the parts are cut by hand.
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let refuse = |why: &str| StoreError::Settings(format!("the state Redis URL {why}; {FORMS}"));
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("redis", url.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|part| !part.is_empty());

        let scheme = match scheme {
            "redis" => "redis",
            "rediss" => "rediss",
            _ => return Err(refuse("has an unknown scheme")),
        };
        let mut kind = match kind {
            "" => Kind::Single,
            "cluster" => Kind::Cluster,
            "sentinel" => {
                let name = path.next().ok_or_else(|| refuse("lacks the name that the sentinels watch"))?;
                Kind::Sentinel { name: name.into(), user: None, password: None }
            }
            _ => return Err(refuse("has an unknown scheme")),
        };
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match (&mut kind, &*key) {
                (Kind::Sentinel { user, .. }, "sentinel_user") => *user = Some(value.into()),
                (Kind::Sentinel { password, .. }, "sentinel_password") => *password = Some(value.into()),
                _ => return Err(refuse("has an unknown option after its `?`")),
            }
        }
        let database = match path.next() {
            Some(number) => number.parse().map_err(|_| refuse("must end in a database number"))?,
            None => 0,
        };
        if database != 0 && kind == Kind::Cluster {
            return Err(refuse("names a database, but Redis Cluster has only database 0"));
        }
        let default_port = if matches!(kind, Kind::Sentinel { .. }) { 26379 } else { 6379 };
        let seeds: Vec<_> = hosts
            .split(',')
            .map(|host| {
                let url = url::Url::parse(&format!("redis://{}", host.trim())).ok()?;
                Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(default_port)))
            })
            .collect::<Option<_>>()
            .ok_or_else(|| refuse("has a missing or malformed host or port"))?;
        if seeds.len() > 1 && kind == Kind::Single {
            return Err(refuse("lists several hosts without saying what they are"));
        }
        Ok(Self { kind, seeds, scheme, credentials: credentials.into(), database })
    }

    pub fn server_url(&self, address: &str) -> String {
        format!("{}://{}{address}/{}", self.scheme, self.credentials, self.database)
    }

    pub fn sentinel_url(&self, address: &str) -> String {
        let has_own_password = matches!(self.kind, Kind::Sentinel { password: Some(_), .. });
        format!("{}://{}{address}", self.scheme, if has_own_password { "" } else { &self.credentials })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_deployment() {
        let single = Target::parse(" REDISS://app:p%40ss@cache/3\n").unwrap();
        assert_eq!(single.kind, Kind::Single);
        assert_eq!(single.server_url(&single.seeds[0]), "rediss://app:p%40ss@cache:6379/3");

        let sentinel = Target::parse("redis+sentinel://:pw@a, b:5000/main/2?sentinel_password=s").unwrap();
        assert_eq!(sentinel.seeds, ["a:26379", "b:5000"]);
        assert_eq!(sentinel.sentinel_url("a:26379"), "redis://a:26379");
        assert_eq!(sentinel.server_url("c:1"), "redis://:pw@c:1/2");

        let cluster = Target::parse("redis+cluster://[::1]:7000,b:7001/").unwrap();
        assert_eq!(cluster.kind, Kind::Cluster);
        assert_eq!(cluster.seeds, ["[::1]:7000", "b:7001"]);
    }

    #[test]
    fn names_what_is_wrong_and_never_the_password() {
        for (url, cause) in [
            ("http://:hunter2@a", "unknown scheme"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://:hunter2@a:port", "malformed host"),
            ("redis://", "malformed host"),
            ("redis+sentinel://:hunter2@a", "lacks the name"),
            ("redis+cluster://a/1", "only database 0"),
            ("redis://a?password=hunter2", "unknown option"),
        ] {
            let error = Target::parse(url).err().expect(url).to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
