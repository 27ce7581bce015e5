//! Finds the cluster as a node does: flags, then `RINGWAY_*` variables, then the node's config file.

use std::path::{Path, PathBuf};

use nix::{
    sys::utsname::uname,
    unistd::{User, getuid},
};
use ringway::cluster::{AccessSettings, ClusterOptions, Etcd, Request};
use serde::Deserialize;

use crate::{
    console::Console,
    failure::{Kind, Result},
};

#[derive(clap::Args)]
pub struct Settings {
    /// etcd's members, separated by commas [default: http://127.0.0.1:2379]
    #[arg(long, global = true, env = "RINGWAY_ETCD", value_name = "URL", hide_env_values = true)]
    etcd: Option<String>,
    /// The prefix that the nodes use, if any
    #[arg(long, global = true, env = "RINGWAY_PREFIX")]
    prefix: Option<String>,
    /// A node's TOML file, for etcd, prefix, etcd_access and shard_access
    #[arg(long, global = true, env = "RINGWAY_CONFIG", value_name = "FILE")]
    config: Option<String>,
    /// Your name in the history [default: USER@HOST]
    #[arg(long, global = true, env = "RINGWAY_OPERATOR", value_name = "NAME")]
    operator: Option<String>,
}

/// The part of a node's file that says where the cluster is. The node checks the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    etcd: Option<Urls>,
    prefix: String,
    etcd_access: AccessSettings,
    shard_access: AccessSettings,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a URL or a list of URLs")]
enum Urls {
    One(String),
    Many(Vec<String>),
}

/// What a command works on, and with whom.
pub struct Cluster {
    pub etcd: Etcd,
    pub options: ClusterOptions,
    pub console: Console,
    operator: String,
}

impl Cluster {
    pub fn request(&self, pace: Option<u32>) -> Request {
        Request { by: self.operator.clone(), pace }
    }
}

impl Settings {
    pub fn cluster(&self, console: Console) -> Result<Cluster> {
        // Container tools pass an unset variable as an empty one.
        let set = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let file = set(&self.config).map(|path| read(&PathBuf::from(path))).transpose()?.unwrap_or_default();
        let etcd = match set(&self.etcd).map(Urls::One).or(file.etcd) {
            Some(Urls::One(urls)) => vec![urls],
            Some(Urls::Many(urls)) => urls,
            None => ClusterOptions::default().etcd,
        };
        let etcd = etcd.iter().flat_map(|urls| urls.split(',')).map(str::trim).filter(|url| !url.is_empty());
        let options = ClusterOptions {
            etcd: etcd.map(String::from).collect(),
            prefix: set(&self.prefix).unwrap_or(file.prefix),
            etcd_access: file.etcd_access.resolve("ETCD")?,
            shard_access: file.shard_access.resolve("SHARD")?,
        };
        let operator = set(&self.operator).unwrap_or_else(user_at_host);
        Ok(Cluster { etcd: Etcd::new(&options)?, options, console, operator })
    }
}

fn read(path: &Path) -> Result<File> {
    let bad = |cause: &str| Kind::BadInput.because(format!("cannot read {}: {cause}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| bad(&error.to_string()))?;
    // The parser's full report quotes the faulty line, which may hold a secret.
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        bad(&format!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message()))
    })
}

fn user_at_host() -> String {
    let account = || Some(User::from_uid(getuid()).ok()??.name);
    let user = std::env::var("SUDO_USER").ok().or_else(account).unwrap_or_else(|| getuid().to_string());
    format!(
        "{user}@{}",
        uname().map(|host| host.nodename().to_string_lossy().into_owned()).unwrap_or_default()
    )
}
