//! A local etcd, and the ways in which it loses data.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::process::Command;

use super::process::output_of;
use super::{Launch, Port, Process, Ready, Scratch, find_program};

#[derive(Clone, Debug)]
pub struct EtcdOptions {
    pub members: usize,
    /// Serve clients over TLS; `args` must then name the certificate and key.
    pub https: bool,
    pub args: Vec<String>,
    /// The first member's client port, unless it is taken.
    pub port: Option<u16>,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self { members: 1, https: false, args: vec![], port: None }
    }
}

#[derive(Debug)]
pub struct Etcd {
    pub members: Vec<Process>,
    client_ports: Vec<Port>,
    peer_ports: Vec<Port>,
    scheme: &'static str,
    snapshots: Scratch,
}

impl Etcd {
    /// Starts one member.
    pub async fn start() -> Result<Self> {
        Self::start_with(EtcdOptions::default()).await
    }

    pub async fn start_with(options: EtcdOptions) -> Result<Self> {
        let program = find_program("etcd", "etcd-server")?;
        let ports = |mut first: Option<u16>| {
            (0..options.members).map(|_| Port::preferring(first.take())).collect::<Result<_>>()
        };
        let mut etcd = Self {
            members: vec![],
            client_ports: ports(options.port)?,
            peer_ports: ports(None)?,
            scheme: if options.https { "https" } else { "http" },
            snapshots: Scratch::new()?,
        };
        for (index, url) in etcd.urls().iter().enumerate() {
            let mut launch =
                Launch::new(member_name(index), &program, Ready::Logged("ready to serve client"))
                    .args(etcd.identity(index))
                    .args(["--listen-peer-urls", &etcd.peer_url(index)])
                    .args(["--listen-client-urls", url, "--advertise-client-urls", url])
                    // As a variable, so that a release without this setting ignores it.
                    .env("ETCD_UNSAFE_NO_FSYNC", "true");
            if options.members == 1 {
                // A lone member still sits out an election before it serves.
                launch = launch.args(["--heartbeat-interval=20", "--election-timeout=100"]);
            }
            etcd.members.push(launch.args(&options.args).spawn_in(Scratch::new()?)?);
        }
        try_join_all(etcd.members.iter().map(Process::ready)).await?;
        Ok(etcd)
    }

    fn peer_url(&self, index: usize) -> String {
        format!("http://{}", self.peer_ports[index].address())
    }

    /// The arguments that the server and a restore must agree on.
    fn identity(&self, index: usize) -> [String; 4] {
        let peers: Vec<_> = (0..self.peer_ports.len())
            .map(|peer| format!("{}={}", member_name(peer), self.peer_url(peer)))
            .collect();
        [
            format!("--name={}", member_name(index)),
            "--data-dir=data".into(),
            format!("--initial-advertise-peer-urls={}", self.peer_url(index)),
            format!("--initial-cluster={}", peers.join(",")),
        ]
    }

    /// The first member's address.
    pub fn address(&self) -> SocketAddr {
        self.client_ports[0].address()
    }

    pub fn urls(&self) -> Vec<String> {
        self.client_ports.iter().map(|port| format!("{}://{}", self.scheme, port.address())).collect()
    }

    /// Runs `etcdctl` and returns what it printed.
    pub async fn etcdctl(&self, args: &[&str]) -> Result<String> {
        output_of(etcdctl()?.arg(format!("--endpoints={}", self.urls().join(","))).args(args)).await
    }

    /// Kills every member.
    pub fn kill(&self) {
        self.members.iter().for_each(Process::kill);
    }

    pub fn pause(&self) {
        self.members.iter().for_each(Process::pause);
    }

    pub fn resume(&self) {
        self.members.iter().for_each(Process::resume);
    }

    /// Restarts every member with its data.
    pub async fn restart(&self) -> Result<()> {
        try_join_all(self.members.iter().map(Process::restart)).await.map(drop)
    }

    /// Restarts every member empty.
    pub async fn wipe(&self) -> Result<()> {
        self.remove_data()?;
        self.restart().await
    }

    fn remove_data(&self) -> Result<()> {
        self.kill();
        Ok(self.members.iter().try_for_each(|member| std::fs::remove_dir_all(member.dir().join("data")))?)
    }

    /// Saves a snapshot for [`restore`](Self::restore).
    pub async fn snapshot(&self) -> Result<PathBuf> {
        let file = self.snapshots.path().join(format!("{:x}.db", rand::random::<u64>()));
        output_of(etcdctl()?.args(["--endpoints", &self.urls()[0], "snapshot", "save"]).arg(&file)).await?;
        Ok(file)
    }

    /// Restarts every member from a snapshot, so that the revision goes backwards.
    pub async fn restore(&self, snapshot: &Path) -> Result<()> {
        self.remove_data()?;
        for (index, member) in self.members.iter().enumerate() {
            // etcd 3.6 moved restoring from etcdctl to etcdutl.
            let mut tool = find_program("etcdutl", "etcd-client").map(Command::new).or_else(|_| etcdctl())?;
            tool.args(["snapshot", "restore"]).arg(snapshot).args(self.identity(index));
            output_of(tool.current_dir(member.dir())).await?;
        }
        self.restart().await
    }

    /// Discards all history before the current revision.
    pub async fn compact(&self) -> Result<()> {
        let reply: serde_json::Value =
            serde_json::from_str(&self.etcdctl(&["get", "/", "-w", "json"]).await?)?;
        let revision = reply["header"]["revision"].as_u64().context("etcdctl gave no revision")?;
        self.etcdctl(&["compaction", "--physical", &revision.to_string()]).await.map(drop)
    }
}

fn member_name(index: usize) -> String {
    format!("etcd-{}", index + 1)
}

fn etcdctl() -> Result<Command> {
    let mut command = Command::new(find_program("etcdctl", "etcd-client")?);
    command.env_clear().env("ETCDCTL_API", "3");
    Ok(command)
}
