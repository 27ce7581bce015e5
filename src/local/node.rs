//! A `ringway serve` process, its secrets and its metrics.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::process::deref_to_process;
use super::{Launch, PATIENCE, Port, Process, Ready, Scratch};

/// The secrets that a cluster's nodes share. The default is a new random pair.
#[derive(Clone)]
pub struct Secrets {
    pub token_secret: String,
    pub api_key: String,
}

impl Default for Secrets {
    fn default() -> Self {
        let random = || format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        Self { token_secret: random(), api_key: random() }
    }
}

impl Secrets {
    /// A connection token that lasts a day.
    pub fn token(&self, user: &str) -> String {
        self.sign(&json!({"sub": user, "exp": jsonwebtoken::get_current_timestamp() + 24 * 3600}))
    }

    /// A token with exactly these claims.
    pub fn sign(&self, claims: &Value) -> String {
        crate::auth::sign(&self.token_secret, claims).expect("the secret is not empty")
    }
}

/// How to run a node. What is left empty is left to the node's own default.
#[derive(Clone, Default)]
pub struct NodeOptions {
    /// The `ringway` program.
    pub binary: PathBuf,
    pub name: String,
    pub etcd: Vec<String>,
    pub state: Option<String>,
    pub database: Option<String>,
    pub secrets: Secrets,
    /// The text of the TOML config file.
    pub config: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The CPUs to run on, as `taskset` lists them: `0` or `0-3`.
    pub cpus: Option<String>,
    /// Resource limits, as arguments of `prlimit`: `--nofile=64`, `--data=500000000`.
    pub limits: Vec<String>,
    /// The client listener's port, unless it is taken.
    pub port: Option<u16>,
    /// The internal listener's port, unless it is taken.
    pub internal_port: Option<u16>,
}

#[derive(Debug)]
pub struct Node {
    process: Process,
    public: Port,
    internal: Port,
}

deref_to_process!(Node);

impl Node {
    /// Starts a node and waits for `/readyz`.
    pub async fn start(options: &NodeOptions) -> Result<Self> {
        let node = Self::spawn(options)?;
        node.ready().await?;
        Ok(node)
    }

    /// Starts a node without waiting for it.
    pub fn spawn(options: &NodeOptions) -> Result<Self> {
        let (public, internal) = (Port::preferring(options.port)?, Port::preferring(options.internal_port)?);
        let scratch = Scratch::new()?;
        std::fs::write(scratch.path().join("ringway.toml"), &options.config)?;
        let binary =
            options.binary.canonicalize().with_context(|| format!("{}", options.binary.display()))?;
        let ready = Ready::Http(format!("http://{}/readyz", internal.address()));
        let mut launch = Launch::new(&options.name, binary, ready)
            .args(["serve", "--config", "ringway.toml"])
            .args(["--listen", &public.address().to_string()])
            .args(["--internal-listen", &internal.address().to_string()])
            .args((!options.name.is_empty()).then(|| format!("--name={}", options.name)))
            .args((!options.etcd.is_empty()).then(|| format!("--etcd={}", options.etcd.join(","))))
            .args(options.state.iter().map(|url| format!("--state={url}")))
            .args(options.database.iter().map(|url| format!("--database={url}")))
            .args(&options.args)
            .env("RINGWAY_PUBLIC_URL", &websocket_url(&public))
            .env("RINGWAY_TOKEN_SECRET", &options.secrets.token_secret)
            .env("RINGWAY_API_KEY", &options.secrets.api_key)
            .env("NO_COLOR", "1");
        for (name, value) in &options.env {
            launch = launch.env(name, value);
        }
        if let Some(cpus) = &options.cpus {
            launch = launch.through("taskset", &["--cpu-list", cpus])?;
        }
        if !options.limits.is_empty() {
            launch =
                launch.through("prlimit", &options.limits.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        Ok(Self { process: launch.spawn_in(scratch)?, public, internal })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.public.address()
    }

    pub fn internal_address(&self) -> SocketAddr {
        self.internal.address()
    }

    pub fn websocket_url(&self) -> String {
        websocket_url(&self.public)
    }

    /// The URL of `path` on the client listener.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// The URL of `path` on the internal listener.
    pub fn internal_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.internal_address())
    }

    /// The whole reply to `POST /api/<method>`.
    pub async fn api(&self, key: &str, method: &str, request: &Value) -> Result<Value> {
        let post = http().post(self.internal_url(&format!("/api/{method}"))).header("X-API-Key", key);
        Ok(serde_json::from_str(&fetch(post.json(request)).await?)?)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        fetch(http().get(self.internal_url("/metrics"))).await.map(Metrics)
    }

    /// One scrape, then [`Metrics::sum`].
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        Ok(self.metrics().await?.sum(selector))
    }
}

fn websocket_url(port: &Port) -> String {
    format!("ws://{}/connection/websocket", port.address())
}

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// Adds up the series that match `name` or `name{label="value",...}`; 0 if none does.
    pub fn sum(&self, selector: &str) -> f64 {
        let (name, labels) = split_series(selector);
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| {
                let (its_name, its_labels) = split_series(series);
                its_name == name && labels.iter().all(|label| its_labels.contains(label))
            })
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .fold(0.0, |sum, value| sum + value)
    }
}

fn split_series(series: &str) -> (&str, Vec<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    (name, labels.trim_end_matches('}').split_terminator(',').collect())
}

/// An HTTP client for loopback. Without roots, building one does not read the system's certificates.
pub fn http() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
    client.build().expect("these settings are valid")
}

/// The body of a successful response.
pub(super) async fn fetch(request: reqwest::RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (url, status, body) = (response.url().clone(), response.status(), response.text().await?);
    ensure!(status.is_success(), "{url} answered {status}: {}", body.trim());
    Ok(body)
}
