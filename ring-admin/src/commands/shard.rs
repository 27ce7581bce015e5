//! `shard add` and `shard remove`: which servers the cluster knows. Neither moves traffic.

use std::fmt;

use ringway::{
    cluster::{Key, Snapshot, Write},
    ring::{Address, check_shard_name, parse_ring},
};
use serde::Serialize;

use super::{address, read_for_change, registered};
use crate::{
    failure::{Failure, Kind, Result},
    model::{
        checks::{Finding, enforce},
        ring_revision,
    },
    servers,
    settings::Cluster,
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a Redis server, for `apply` to put in the ring or as a standby
    Add {
        /// The name decides which publishers the shard gets, so it outlives any one server
        name: String,
        /// host:6379, redis://host:6379 or rediss://host:6379
        url: String,
        /// Keep it for automatic failover and `replace`
        #[arg(long)]
        standby: bool,
        /// Register it despite a failed check
        #[arg(long)]
        force: bool,
    },
    /// Forget a standby, or a shard that is not in the ring
    Remove { name: String },
}

#[derive(Serialize)]
pub struct Report {
    outcome: Outcome,
    name: String,
    address: Option<String>,
    standby: bool,
    /// Whether the ring key names it.
    in_ring: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Added,
    Unchanged,
    Removed,
}

pub async fn run(cluster: &Cluster, command: Command) -> Result<Report> {
    let (Command::Add { name, .. } | Command::Remove { name }) = &command;
    let name = typed::bare(name);
    check_shard_name(name)?;
    match &command {
        Command::Add { url, standby, force, .. } => {
            add(cluster, name, &address(url)?, *standby, *force).await
        }
        Command::Remove { .. } => remove(cluster, name).await,
    }
}

async fn add(cluster: &Cluster, name: &str, address: &Address, standby: bool, force: bool) -> Result<Report> {
    let snapshot = read_for_change(cluster).await?;
    let in_ring = is_in_use(&snapshot, name);
    let report = |outcome, findings| {
        Ok(Report {
            outcome,
            name: name.into(),
            address: Some(address.to_string()),
            standby,
            in_ring,
            findings,
        })
    };
    let known = if standby { &snapshot.standbys } else { &snapshot.shards };
    if known.get(name).is_some_and(|stored| stored.value.as_ref() == Ok(address)) {
        return report(Outcome::Unchanged, Vec::new());
    }
    if standby && in_ring {
        return Err(Kind::Refused
            .because(format!("{name} is in the ring"))
            .next("give the standby another name"));
    }
    let target = snapshot.target();
    let running =
        snapshot.state.iter().flat_map(|state| state.shards()).filter(|_| !snapshot.nodes.is_empty());
    let mut in_use = target.iter().flat_map(|ring| &ring.shards).chain(running);
    if let Some(shard) = in_use.find(|shard| shard.name == name).filter(|shard| shard.address != *address) {
        return Err(Kind::Refused
            .because(format!("{name} is in the ring, at {}", shard.address))
            .next(format!("move it with `ring-admin replace {name} URL`")));
    }

    let others: Vec<_> = registered(&snapshot).filter(|(other, _)| *other != name).collect();
    let mut findings = match others.iter().find(|(_, other)| other.endpoint() == address.endpoint()) {
        Some((twin, _)) => {
            vec![Finding::error(format!("{name} is the same server as {twin}; give each shard its own"))]
        }
        None => match servers::inspect(cluster, address).await {
            // It may not be started yet, and `apply` will check it before it carries anything.
            Err(cause) if !standby && !in_ring => {
                vec![Finding::warning(format!("{name} is unreachable: {cause}"))]
            }
            _ => servers::vet(cluster, &[(name, address)], &others).await,
        },
    };
    enforce(&findings, force)?;
    if address.expose().contains('@') {
        let advice =
            "whoever can read etcd can read a login in the URL; prefer RINGWAY_SHARD_PASSWORD on the nodes";
        findings.push(Finding::warning(advice));
    }

    let (key, other_kind) =
        if standby { (Key::Standby(name), Key::Shard(name)) } else { (Key::Shard(name), Key::Standby(name)) };
    let write =
        if_unchanged(cluster.etcd.write(), &snapshot, name).if_at(Key::Ring, ring_revision(&snapshot));
    if !write.put(key, address.expose()).delete(other_kind).commit().await? {
        return Err(Failure::overtaken());
    }
    report(Outcome::Added, findings)
}

async fn remove(cluster: &Cluster, name: &str) -> Result<Report> {
    let snapshot = read_for_change(cluster).await?;
    let standby = snapshot.standbys.get(name);
    let stored = standby.or(snapshot.shards.get(name)).ok_or_else(|| {
        Kind::BadInput
            .because(format!("no shard or standby is named {name}"))
            .next("`ring-admin status` lists them")
    })?;
    if standby.is_none() && is_in_use(&snapshot, name) {
        return Err(Kind::Refused
            .because(format!("{name} is in use by the ring"))
            .next("run `ring-admin apply` without it, and let the handover finish"));
    }
    let write =
        if_unchanged(cluster.etcd.write(), &snapshot, name).if_at(Key::Ring, ring_revision(&snapshot));
    if !write.delete(if standby.is_some() { Key::Standby(name) } else { Key::Shard(name) }).commit().await? {
        return Err(Failure::overtaken());
    }
    Ok(Report {
        outcome: Outcome::Removed,
        name: name.into(),
        address: stored.value.as_ref().ok().map(Address::to_string),
        standby: standby.is_some(),
        in_ring: false,
        findings: Vec::new(),
    })
}

/// Whether the ring key names the shard, or the nodes route by it or would.
pub fn is_in_use(snapshot: &Snapshot, name: &str) -> bool {
    let named = snapshot.ring.iter().flat_map(|ring| parse_ring(&ring.value).unwrap_or_default());
    let running =
        snapshot.state.iter().filter(|_| !snapshot.nodes.is_empty()).flat_map(|state| state.shards());
    named.map(|entry| entry.name).chain(running.map(|shard| shard.name.clone())).any(|used| used == name)
        || snapshot.target().is_some_and(|ring| ring.shard(name).is_some())
}

/// Only if the name is registered, or not, just as it was in `snapshot`.
pub fn if_unchanged<'a>(write: Write<'a>, snapshot: &Snapshot, name: &str) -> Write<'a> {
    let [shard, standby] = [&snapshot.shards, &snapshot.standbys]
        .map(|known| known.get(name).map_or(0, |stored| stored.revision));
    write.if_at(Key::Shard(name), shard).if_at(Key::Standby(name), standby)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = format!("{} {}", if self.standby { "standby" } else { "shard" }, self.name);
        let address = self.address.as_deref().unwrap_or("a malformed address");
        match self.outcome {
            Outcome::Unchanged => writeln!(f, "No change: {what} is already at {address}.")?,
            Outcome::Removed => writeln!(f, "Removed {what} at {address}. The server can be stopped.")?,
            Outcome::Added if self.standby => {
                writeln!(f, "Added {what} at {address}. It takes over if a shard dies.")?
            }
            Outcome::Added if self.in_ring => {
                writeln!(f, "Added {what} at {address}. The ring key names it already.")?
            }
            Outcome::Added => {
                writeln!(f, "Added {what} at {address}. `ring-admin apply` puts it in the ring.")?
            }
        }
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))
    }
}
