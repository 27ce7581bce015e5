//! `replace`: a failover by hand. One name gets another server's address.

use std::{fmt, time::Duration};

use ringway::{
    cluster::{DEFAULT_PACE, Key, Snapshot},
    ring::{Address, Shard, check_shard_name},
};
use serde::Serialize;

use super::{address, read_for_change, registered};
use crate::{
    failure::{Failure, Kind, Result},
    follow::{Ending, Outcome, follow},
    model::{
        checks::{Finding, enforce},
        handover::Goal,
        ring_revision,
    },
    servers,
    settings::Cluster,
    text,
    typed::{self, number},
};

#[derive(clap::Args)]
pub struct Args {
    /// The shard in the ring
    name: String,
    /// A standby, a spare shard or an address [default: the first standby that passes the checks]
    with: Option<String>,
    /// Resubscriptions a second on each node; the nodes do not pace leaving a dead shard
    #[arg(long, value_parser = number::whole, default_value_t = DEFAULT_PACE)]
    rate: u32,
    /// Go ahead despite a failed check
    #[arg(long)]
    force: bool,
    /// Stop waiting for the handover after this long; it goes on all the same
    #[arg(long, value_name = "TIME", value_parser = number::time)]
    timeout: Option<Duration>,
}

#[derive(Serialize)]
pub struct Replacement {
    #[serde(flatten)]
    ending: Ending,
    shard: String,
    from: String,
    to: String,
    /// The standby or spare that was used up.
    used: Option<String>,
    standbys_left: usize,
}

/// A server to move to, and the name that it is registered under, if any.
struct Candidate<'a> {
    name: Option<&'a str>,
    address: Address,
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<Replacement> {
    let name = typed::bare(&args.name);
    check_shard_name(name)?;
    let snapshot = read_for_change(cluster).await?;
    let ring = snapshot.target().ok_or_else(Failure::no_ring)?;
    let old = ring.shard(name).ok_or_else(|| {
        Kind::BadInput
            .because(format!("{name} is not in the ring"))
            .next("`ring-admin status` lists the shards")
    })?;

    let mut best: Option<(Candidate, Vec<Finding>)> = None;
    for candidate in candidates(&snapshot, name, args.with.as_deref())? {
        let in_ring =
            ring.shards.iter().filter(|shard| shard.name != name).map(|shard| (&*shard.name, &shard.address));
        let label = candidate.name.unwrap_or("the new server");
        let findings =
            servers::vet(cluster, &[(label, &candidate.address)], &in_ring.collect::<Vec<_>>()).await;
        let is_fit = !findings.iter().any(Finding::is_error);
        if is_fit || best.is_none() {
            best = Some((candidate, findings));
        }
        if is_fit {
            break;
        }
    }
    let (Candidate { name: used, address }, findings) = best.ok_or_else(|| {
        Kind::Refused
            .because("there is no free standby")
            .next(format!("name a server: `ring-admin replace {name} HOST:PORT`"))
    })?;

    let (from, to) = (old.address.to_string(), address.to_string());
    let is_change = address != old.address;
    let mut written = snapshot.clone();
    if is_change {
        enforce(&findings, args.force)?;
        let notes: String = findings.iter().map(|finding| format!("\n{finding}")).collect();
        let known_as = used.map_or(String::new(), |name| format!(" (taken from {name})"));
        cluster.console.preview(&format!(
            "{name} moves from {from} to {to}{known_as}. No other channel moves.{notes}"
        ))?;
        cluster.console.confirm(&format!("Replace {name}?"))?;
        written = write(cluster, &snapshot, name, used, &address, args.rate).await?;
    }

    let standbys_left = written.free_standbys().count();
    let ending = if !is_change && (snapshot.is_settled() || snapshot.nodes.is_empty()) {
        Ending::new(Outcome::Unchanged, &snapshot, Duration::ZERO)
    } else {
        let living = Some(old).filter(|old| !snapshot.is_dead(old));
        let readings = servers::measure(cluster, living, snapshot.nodes.len(), Duration::ZERO);
        let channels: f64 = tokio::time::timeout(servers::GLANCE, readings)
            .await
            .map_or(0.0, |readings| readings.iter().flatten().map(|measured| measured.load.channels).sum());
        let goal = Goal::Shard(Shard { address, ..old.clone() });
        follow(cluster, &goal, written, 2.0 * channels / f64::from(args.rate), args.timeout).await?
    };
    Ok(Replacement { ending, shard: name.into(), from, to, used: used.map(String::from), standbys_left })
}

fn candidates<'a>(snapshot: &'a Snapshot, shard: &str, with: Option<&str>) -> Result<Vec<Candidate<'a>>> {
    let candidate =
        |(name, address): (&'a str, &Address)| Candidate { name: Some(name), address: address.clone() };
    let Some(with) = with.map(typed::bare) else {
        return Ok(match replacement_under_way(snapshot, shard) {
            Some(address) => vec![Candidate { name: None, address }],
            None => snapshot.free_standbys().map(candidate).collect(),
        });
    };
    let chosen = match registered(snapshot).find(|(name, _)| *name == with) {
        Some(found) => candidate(found),
        None if with.contains([':', '.']) => {
            let address = address(with)?;
            let known = registered(snapshot)
                .find(|(name, known)| *name != shard && known.endpoint() == address.endpoint());
            Candidate { name: known.map(|(name, _)| name), address }
        }
        None => {
            return Err(Kind::BadInput
                .because("no standby or spare shard has that name")
                .next("`ring-admin status` lists them; write an address as HOST:PORT"));
        }
    };
    match chosen.name.filter(|name| super::shard::is_in_use(snapshot, name)) {
        Some(name) => Err(Kind::Refused
            .because(format!("that server is in the ring as {name}"))
            .next("choose a free one")),
        None => Ok(vec![chosen]),
    }
}

/// Running the command again, or during an automatic failover, must not use up a second standby.
fn replacement_under_way(snapshot: &Snapshot, name: &str) -> Option<Address> {
    let old = snapshot.state.as_ref().filter(|_| !snapshot.nodes.is_empty())?.from.shard(name)?;
    let new = Shard { address: snapshot.address_of(name).ok()?, ..old.clone() };
    (new != *old && snapshot.cut_off_from(&new).next().is_none()).then_some(new.address)
}

async fn write(
    cluster: &Cluster,
    planned_on: &Snapshot,
    name: &str,
    used: Option<&str>,
    address: &Address,
    rate: u32,
) -> Result<Snapshot> {
    let mut write = cluster.etcd.write().if_at(Key::Ring, ring_revision(planned_on));
    write = super::shard::if_unchanged(write, planned_on, name);
    if let Some(used) = used {
        write = super::shard::if_unchanged(write, planned_on, used)
            .delete(Key::Standby(used))
            .delete(Key::Shard(used));
    }
    let write =
        write.put(Key::Shard(name), address.expose()).put_json(Key::Request, &cluster.request(Some(rate)));
    let (is_written, snapshot) = write.commit_and_read().await?;
    // An automatic failover may just have made the same choice.
    let is_so = is_written || snapshot.address_of(name).as_ref() == Ok(address);
    if is_so { Ok(snapshot) } else { Err(Failure::overtaken()) }
}

impl fmt::Display for Replacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ending, shard, from, to, standbys_left, .. } = self;
        match ending.outcome {
            Outcome::Unchanged => return writeln!(f, "No change: {shard} is already at {to}."),
            Outcome::Written => writeln!(f, "{shard} is now at {to}. Nodes use it as they start.")?,
            Outcome::Finished => {
                writeln!(f, "Done in {}: {shard} is at {to}.", text::seconds(ending.seconds.max(0.1)))?
            }
        }
        if from != to {
            writeln!(f, "The ring no longer uses {from}.")?;
        }
        match standbys_left {
            0 => writeln!(f, "No standby is left; add one with `ring-admin shard add NAME URL --standby`."),
            left => writeln!(f, "{} left.", text::plural(*left, "standby")),
        }
    }
}
