//! Turns settings into what a node is built from, finding every mistake that shows without a server.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Config;
use crate::auth::{Namespaces, Verifier};
use crate::cluster::{ClusterOptions, Secret, secret};
use crate::features::backend::info::PUBLIC_URL_DETAIL;
use crate::router::RouterOptions;
use crate::store::{Database, StateRedis};
use crate::webhooks::Webhooks;

/// Anyone who holds a token can try secrets against it offline.
const STRONG_SECRET_BYTES: usize = 32;

pub struct Setup {
    pub router: RouterOptions,
    pub verifier: Arc<Verifier>,
    pub namespaces: Arc<Namespaces>,
    pub api_key: Option<Secret>,
    pub state: Option<StateRedis>,
    /// Where online status is kept: a Redis of its own, or else the state Redis.
    pub presence_state: Option<StateRedis>,
    pub database: Option<Database>,
    pub webhooks: Webhooks,
    pub warnings: Vec<String>,
}

impl Setup {
    pub fn new(config: &Config) -> Result<Self> {
        config.clients.check().context("[clients]")?;
        config.nearby.check().context("[nearby]")?;
        let namespaces = Namespaces::new(config.channels.clone(), config.namespaces.clone())?;
        for (name, namespace) in namespaces.iter() {
            ensure!(
                config.state.is_some()
                    || !(namespace.has_history() || namespace.presence || namespace.join_leave),
                "[{}] has history, presence or join_leave, which need a state Redis: set --state",
                name.map_or("channels".into(), |name| format!("namespaces.{name}"))
            );
        }

        let token_secret = secret("TOKEN_SECRET", config.token_secret_file.as_deref())?;
        let token_secret = token_secret.as_ref().map(Secret::expose);
        let tokens = &config.tokens;
        let has_keys =
            token_secret.is_some() || tokens.jwks_url.is_some() || !tokens.public_key_files.is_empty();
        ensure!(
            has_keys || tokens.allow_anonymous,
            "no client could connect: set RINGWAY_TOKEN_SECRET (`openssl rand -hex 32` makes one), or \
             jwks_url or public_key_files under [tokens]"
        );
        let api_key = secret("API_KEY", config.api_key_file.as_deref())?;
        let mut warnings = Vec::new();
        if token_secret.is_some_and(|secret| secret.len() < STRONG_SECRET_BYTES) {
            warnings.push(format!(
                "the token secret is shorter than {STRONG_SECRET_BYTES} bytes, and may be guessed"
            ));
        }
        if api_key.is_none() {
            warnings.push("RINGWAY_API_KEY is not set, so the HTTP API refuses every call".into());
        }

        let router = router_options(config)?;
        let state_access = config.state_access.resolve("STATE")?;
        let open_state = |url| StateRedis::new(url, &state_access, router.cluster.redis_prefix());
        let state = config.state.as_deref().map(open_state).transpose()?;
        let password = secret("DATABASE_PASSWORD", config.database_password_file.as_deref())?;
        let database =
            (config.database != "none").then(|| Database::open(&config.database, password.as_ref()));
        let webhook_secret = secret("WEBHOOK_SECRET", config.webhook_secret_file.as_deref())?;
        Ok(Self {
            verifier: Arc::new(Verifier::new(tokens.clone(), token_secret)?),
            namespaces: Arc::new(namespaces),
            api_key,
            presence_state: config
                .presence
                .open(router.cluster.redis_prefix())
                .context("[presence]")?
                .or(state.clone()),
            state,
            database: database.transpose()?,
            webhooks: Webhooks::start(&config.webhooks, webhook_secret.as_ref())?,
            router,
            warnings,
        })
    }
}

fn router_options(config: &Config) -> Result<RouterOptions> {
    let system = nix::sys::utsname::uname().context("cannot read the host's name")?;
    let host = system.nodename().to_string_lossy();
    let reachable = |address: SocketAddr| match address.ip().is_unspecified() {
        true => format!("{host}:{}", address.port()),
        false => address.to_string(),
    };
    let scheme = if config.clients.tls_cert_file.is_some() { "wss" } else { "ws" };
    let public_url = format!("{scheme}://{}/connection/websocket", reachable(config.listen));
    let internal_url = format!("http://{}", reachable(config.internal_listen));
    let options = RouterOptions {
        cluster: ClusterOptions {
            etcd: config.etcd.clone(),
            prefix: config.prefix.clone(),
            etcd_access: config.etcd_access.resolve("ETCD")?,
            shard_access: config.shard_access.resolve("SHARD")?,
        },
        name: config.name.clone().unwrap_or_else(|| format!("{host}-{}", config.listen.port())),
        lease_ttl: config.lease_ttl,
        shard_timeout: config.shard_timeout,
        details: BTreeMap::from([
            (PUBLIC_URL_DETAIL.into(), config.public_url.clone().unwrap_or(public_url)),
            ("internal_url".into(), config.internal_url.clone().unwrap_or(internal_url)),
        ]),
    };
    options.check()?;
    Ok(options)
}
