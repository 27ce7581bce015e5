//! `history`: who changed the ring, when, and how it went.

use std::fmt;

use ringway::{
    cluster::{Outcome, PastChange},
    ring::Layout,
};
use serde::Serialize;

use crate::{
    failure::Result,
    settings::Cluster,
    text,
    typed::{self, number},
};

#[derive(clap::Args)]
pub struct Args {
    /// Show no more than this many
    #[arg(long, short = 'n', value_name = "N", value_parser = number::whole)]
    limit: Option<u32>,
}

#[derive(Serialize)]
pub struct History {
    changes: Vec<Entry>,
}

/// Not the stored record, whose addresses may hold passwords.
#[derive(Serialize)]
struct Entry {
    version: u64,
    by: String,
    started_at: u64,
    ended_at: u64,
    from: Vec<String>,
    to: Vec<String>,
    differences: Vec<String>,
    outcome: Outcome,
}

pub async fn run(cluster: &Cluster, Args { limit }: Args) -> Result<History> {
    let past = cluster.etcd.history().await?.into_iter().take(limit.unwrap_or(u32::MAX) as usize);
    let entry = |PastChange { version, by, started_at, ended_at, from, to, outcome }| {
        let words = |ring: &Layout| typed::ring::words(&ring.entries());
        let differences = differences(from.as_ref(), &to);
        let (from, to) = (from.as_ref().map(words).unwrap_or_default(), words(&to));
        Entry { version, by, started_at, ended_at, from, to, differences, outcome }
    };
    Ok(History { changes: past.map(entry).collect() })
}

/// `+p_5`, `-p_2`, `p_1=2`, `p_3 to redis://host:6379`.
pub fn differences(from: Option<&Layout>, to: &Layout) -> Vec<String> {
    let mut names: Vec<_> =
        from.into_iter().chain([to]).flat_map(|ring| &ring.shards).map(|shard| &shard.name).collect();
    names.sort_by_cached_key(|name| text::natural(name));
    names.dedup();
    let difference = |name: &String| match (from.and_then(|ring| ring.shard(name)), to.shard(name)) {
        (None, _) => Some(format!("+{name}")),
        (_, None) => Some(format!("-{name}")),
        (Some(old), Some(new)) if old.address != new.address => Some(format!("{name} to {}", new.address)),
        (Some(old), Some(new)) => (old.weight != new.weight).then(|| format!("{name}={}", new.weight)),
    };
    names.into_iter().filter_map(difference).collect()
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "No history: it starts when the first node runs.");
        }
        let rows = self.changes.iter().map(|entry| {
            [
                text::moment(entry.started_at),
                entry.by.clone(),
                entry.from.len().to_string(),
                entry.to.len().to_string(),
                if entry.outcome == Outcome::Finished { "finished" } else { "aborted" }.into(),
                format!("{:.1}s", entry.ended_at.saturating_sub(entry.started_at) as f64 / 1000.0),
                text::list(&entry.differences),
            ]
        });
        writeln!(f, "{}", text::table(["WHEN", "WHO", ">FROM", ">TO", "OUTCOME", ">TOOK", "CHANGE"], rows))
    }
}
