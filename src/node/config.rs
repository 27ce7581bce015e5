//! A node's settings: flags, then `RINGWAY_*` variables, then the config file, then defaults.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};

use crate::auth::{Namespace, TokenSettings};
use crate::cluster::AccessSettings;
use crate::features::{nearby, presence};
use crate::gateway;
use crate::router::RouterOptions;
use crate::webhooks::WebhookSettings;

/// The settings that have a flag and a variable. Secrets have no flag, because `ps` would show them.
#[derive(clap::Args, Default)]
#[command(after_help = "Secrets come from RINGWAY_TOKEN_SECRET and RINGWAY_API_KEY, or from the files that \
    RINGWAY_TOKEN_SECRET_FILE and RINGWAY_API_KEY_FILE name.")]
pub struct Flags {
    /// A TOML file of settings
    #[arg(long, env = "RINGWAY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:8000]
    #[arg(long, env = "RINGWAY_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The HTTP API, metrics and health checks [default: 127.0.0.1:9000]
    #[arg(long, env = "RINGWAY_INTERNAL_LISTEN", value_name = "IP:PORT")]
    internal_listen: Option<SocketAddr>,
    /// etcd's members, separated by commas [default: http://127.0.0.1:2379]
    #[arg(long, env = "RINGWAY_ETCD", value_name = "URL", value_delimiter = ',', hide_env_values = true)]
    etcd: Option<Vec<String>>,
    /// The state Redis, for history, presence and locations [default: none]
    #[arg(long, env = "RINGWAY_STATE", value_name = "URL", hide_env_values = true)]
    state: Option<String>,
    /// sqlite:PATH, postgres://... or none [default: sqlite:ringway.db]
    #[arg(long, env = "RINGWAY_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// This node's name, unique in the cluster [default: HOST-PORT]
    #[arg(long, env = "RINGWAY_NAME")]
    name: Option<String>,
    /// The WebSocket URL that clients are given for this node [default: from --listen]
    #[arg(long, env = "RINGWAY_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    /// The URL at which operators reach the internal listener [default: from --internal-listen]
    #[arg(long, env = "RINGWAY_INTERNAL_URL", value_name = "URL")]
    internal_url: Option<String>,
    /// The web origins whose pages may connect, separated by commas [default: none]
    #[arg(long, env = "RINGWAY_ALLOWED_ORIGINS", value_name = "ORIGIN", value_delimiter = ',')]
    allowed_origins: Option<Vec<String>>,
    /// Moves all etcd keys and Redis names, so that clusters can share servers
    #[arg(long, env = "RINGWAY_PREFIX")]
    prefix: Option<String>,
    /// How long etcd keeps the registration of a silent node [default: 5s]
    #[arg(long, env = "RINGWAY_LEASE_TTL", value_name = "TIME", value_parser = humantime::parse_duration)]
    lease_ttl: Option<Duration>,
    /// How long a shard may stay silent before it counts as dead [default: 1500ms]
    #[arg(long, env = "RINGWAY_SHARD_TIMEOUT", value_name = "TIME", value_parser = humantime::parse_duration)]
    shard_timeout: Option<Duration>,
}

/// Everything that the config file can hold. It names secrets' files, never secrets. URLs may hold
/// passwords all the same, so there is no `Debug`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub internal_listen: SocketAddr,
    #[serde(deserialize_with = "one_or_many")]
    pub etcd: Vec<String>,
    pub state: Option<String>,
    pub database: String,
    pub name: Option<String>,
    pub public_url: Option<String>,
    pub internal_url: Option<String>,
    pub prefix: String,
    #[serde(with = "humantime_serde")]
    pub lease_ttl: Duration,
    #[serde(with = "humantime_serde")]
    pub shard_timeout: Duration,
    /// How long a dead node's clients stay present.
    #[serde(with = "humantime_serde")]
    pub session_ttl: Duration,

    pub token_secret_file: Option<PathBuf>,
    pub api_key_file: Option<PathBuf>,
    pub webhook_secret_file: Option<PathBuf>,
    pub database_password_file: Option<PathBuf>,
    pub etcd_access: AccessSettings,
    pub shard_access: AccessSettings,
    pub state_access: AccessSettings,

    pub tokens: TokenSettings,
    pub channels: Namespace,
    pub namespaces: BTreeMap<String, Namespace>,
    pub clients: gateway::Settings,
    pub nearby: nearby::Settings,
    pub presence: presence::Settings,
    pub webhooks: WebhookSettings,
}

impl Default for Config {
    fn default() -> Self {
        let router = RouterOptions::default();
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8000).into(),
            internal_listen: (Ipv4Addr::LOCALHOST, 9000).into(),
            etcd: router.cluster.etcd,
            state: None,
            database: "sqlite:ringway.db".into(),
            name: None,
            public_url: None,
            internal_url: None,
            prefix: router.cluster.prefix,
            lease_ttl: router.lease_ttl,
            shard_timeout: router.shard_timeout,
            session_ttl: Duration::from_secs(10),
            token_secret_file: None,
            api_key_file: None,
            webhook_secret_file: None,
            database_password_file: None,
            etcd_access: Default::default(),
            shard_access: Default::default(),
            state_access: Default::default(),
            tokens: Default::default(),
            channels: Default::default(),
            namespaces: Default::default(),
            clients: Default::default(),
            nearby: Default::default(),
            presence: Default::default(),
            webhooks: Default::default(),
        }
    }
}

impl Config {
    /// Reads the file that the flags name, if any, and lays the flags over it.
    pub fn load(flags: Flags) -> Result<Self> {
        let mut file = Self::read(flags.config.as_deref())?;
        if let Some(origins) = flags.allowed_origins.filter(|origins| origins != &[""]) {
            file.clients.allowed_origins = origins.try_into().map_err(anyhow::Error::msg)?;
        }
        // Container tools pass an unset variable as an empty one.
        let set = |text: Option<String>| text.filter(|text| !text.is_empty());
        let etcd = flags.etcd.filter(|urls| urls != &[""]).unwrap_or(file.etcd);
        let etcd = etcd.iter().flat_map(|urls| urls.split(',')).map(str::trim).filter(|url| !url.is_empty());
        let config = Self {
            listen: flags.listen.unwrap_or(file.listen),
            internal_listen: flags.internal_listen.unwrap_or(file.internal_listen),
            etcd: etcd.map(String::from).collect(),
            state: set(flags.state).or(set(file.state)),
            database: set(flags.database).unwrap_or(file.database),
            name: set(flags.name).or(set(file.name)),
            public_url: set(flags.public_url).or(set(file.public_url)),
            internal_url: set(flags.internal_url).or(set(file.internal_url)),
            prefix: set(flags.prefix).unwrap_or(file.prefix),
            lease_ttl: flags.lease_ttl.unwrap_or(file.lease_ttl),
            shard_timeout: flags.shard_timeout.unwrap_or(file.shard_timeout),
            ..file
        };
        config.check()?;
        Ok(config)
    }

    /// The file alone, or the defaults without one.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    /// The parser's own report quotes the faulty line, which may hold a secret; this one gives its number.
    fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            anyhow!("line {line}: {}", error.message().trim_end())
        })
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.etcd.is_empty(), "etcd names no server");
        ensure!(self.session_ttl >= Duration::from_secs(1), "session_ttl must be at least 1s");
        check_url("public_url", self.public_url.as_deref(), "ws", "wss")?;
        check_url("internal_url", self.internal_url.as_deref(), "http", "https")
    }
}

fn check_url(setting: &str, url: Option<&str>, plain: &str, secure: &str) -> Result<()> {
    let good = |url| url::Url::parse(url).is_ok_and(|url| [plain, secure].contains(&url.scheme()));
    ensure!(url.is_none_or(good), "{setting} must be a {plain}:// or {secure}:// URL");
    Ok(())
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a URL or a list of URLs")]
    enum Urls {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Urls::deserialize(deserializer)? {
        Urls::One(url) => vec![url],
        Urls::Many(urls) => urls,
    })
}
