//! How many shards a load needs, with the working.

use std::fmt;

use serde::Serialize;

use super::{capacity::Capacity, load::Load};
use crate::{
    failure::{Kind, Result},
    text::{self, count, given_percent, plural},
    typed::number,
};

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Workload (with none, the live cluster is measured)")]
pub struct Workload {
    /// Users connected at once, each publishing on its own channel
    #[arg(long, value_name = "N", value_parser = number::count, requires_all = ["interval", "friends"])]
    users: Option<f64>,
    /// Time between one user's updates
    #[arg(long, value_name = "TIME", value_parser = number::time, requires = "users")]
    interval: Option<std::time::Duration>,
    /// Friends of each user
    #[arg(long, value_name = "N", value_parser = number::count, requires = "users")]
    friends: Option<f64>,
    /// The share of those friends who are subscribed [default: 100%]
    #[arg(long, value_name = "PERCENT", value_parser = number::share, requires = "users")]
    online: Option<f64>,
    /// The rate of pushes to clients, in place of --users
    #[arg(long, value_name = "RATE", value_parser = number::count, conflicts_with = "users")]
    pushes_per_second: Option<f64>,
    /// Channels, for memory [default: one for each user]
    #[arg(long, value_name = "N", value_parser = number::count)]
    channels: Option<f64>,
    /// Subscribers on each channel, for memory [default: the friends online]
    #[arg(long, value_name = "N", value_parser = number::count)]
    subscribers: Option<f64>,
}

/// One line of the working.
#[derive(Debug, Serialize)]
pub struct Step {
    what: &'static str,
    how: String,
    result: String,
}

impl Step {
    pub fn new(what: &'static str, how: impl Into<String>, result: String) -> Self {
        Self { what, how: how.into(), result }
    }
}

/// A load on the whole ring, and how it was arrived at. What is not known is zero.
#[derive(Default)]
pub struct Demand {
    pub load: Load,
    pub nodes: Option<usize>,
    /// The running ring's size, if that is what was measured.
    pub current_shards: Option<usize>,
    pub working: Vec<Step>,
}

impl Workload {
    pub fn demand(&self, nodes: Option<usize>) -> Result<Demand> {
        let (mut load, mut working) = (Load::default(), Vec::new());
        let online = self.online.unwrap_or(1.0);
        if online > 1.0 {
            return Err(Kind::BadInput.because("--online cannot be more than 100%"));
        }
        let audience = self.friends.map(|friends| friends * online);
        // A shard sends one copy to each node that has a subscriber. They fall on nodes at random.
        let copies = |clients: f64| match nodes.map(|nodes| nodes as f64) {
            Some(nodes) => (nodes * (1.0 - (1.0 - 1.0 / nodes).powf(clients))).min(clients),
            None => clients,
        };
        let receivers = if nodes.is_some() { "nodes" } else { "subscribers" };
        let spread = |clients: f64| {
            let how = format!("{} subscribers spread over {}", count(clients), plural(nodes?, "node"));
            Some(Step::new("Subscribed nodes", how, count(copies(clients))))
        };

        if let (Some(users), Some(interval), Some(audience)) = (self.users, self.interval, audience) {
            let updates = users / interval.as_secs_f64();
            (load.publishes_per_second, load.pushes_per_second) = (updates, updates * copies(audience));
            let how = format!("{} users / {}", count(users), humantime::format_duration(interval));
            working.push(Step::new("Updates", how, format!("{}/s", count(updates))));
            let how =
                format!("{} friends x {} online", count(self.friends.unwrap_or(0.0)), given_percent(online));
            working.push(Step::new("Subscribers", how, count(audience)));
            working.extend(spread(audience));
            let how = format!("{}/s x {} {receivers}", count(updates), count(copies(audience)));
            working.push(Step::new("Pushes", how, format!("{}/s", count(load.pushes_per_second))));
        } else if let Some(pushes) = self.pushes_per_second {
            load.pushes_per_second = pushes;
            let mut how = "as given".to_owned();
            if nodes.is_some() {
                let clients = self.subscribers.ok_or_else(|| {
                    Kind::BadInput
                        .because("--nodes saves pushes only for subscribers who share a node")
                        .next("add --subscribers, the number on each channel")
                })?;
                load.pushes_per_second *= copies(clients) / clients;
                how = format!(
                    "{}/s x {} nodes / {} subscribers",
                    count(pushes),
                    count(copies(clients)),
                    count(clients)
                );
            }
            working.push(Step::new("Pushes", how, format!("{}/s", count(load.pushes_per_second))));
        }

        match (self.channels.or(self.users), self.subscribers.or(audience)) {
            (Some(channels), Some(clients)) => {
                (load.channels, load.subscriptions) = (channels, channels * copies(clients));
                working.extend(spread(clients).filter(|_| Some(clients) != audience));
                let how = format!("{} channels x {} {receivers}", count(channels), count(copies(clients)));
                working.push(Step::new("Subscriptions", how, count(load.subscriptions)));
            }
            (None, _) if self.pushes_per_second.is_some() => {}
            _ => {
                return Err(
                    Kind::BadInput.because("sizing for memory takes both --channels and --subscribers")
                );
            }
        }
        Ok(Demand { load, nodes, current_shards: None, working })
    }
}

#[derive(Debug, Serialize)]
pub struct Sizing {
    shards: u64,
    /// `cpu` or `memory`.
    bound_by: &'static str,
    /// `None` if the workload says nothing of it.
    shards_for_cpu: Option<u64>,
    shards_for_memory: Option<u64>,
    updates_per_second: f64,
    pushes_per_second: f64,
    subscriptions: f64,
    memory_bytes: f64,
    nodes: Option<usize>,
    current_shards: Option<usize>,
    capacity: Capacity,
    working: Vec<Step>,
}

impl Sizing {
    pub fn new(Demand { load, nodes, current_shards, mut working }: Demand, capacity: Capacity) -> Self {
        let (cpu, memory) = (capacity.cpu(&load), capacity.memory(&load));
        let memory_bytes = load.subscriptions * capacity.bytes_per_subscriber;
        // Rounding error must not buy a server.
        let whole = |shards: f64| (shards - 1e-9).ceil().max(1.0) as u64;
        let known = |shards: f64| (shards > 0.0 || current_shards.is_some()).then(|| whole(shards));
        let headroom = format!("+ {} headroom", given_percent(capacity.headroom));
        let mut conclude = |what, shards: f64, load: String, each: String| {
            working.push(match known(shards) {
                Some(whole) => {
                    Step::new(what, format!("({load} {headroom}) / {each} a shard"), whole.to_string())
                }
                None => Step::new(what, "not known from this workload", "-".into()),
            });
        };
        let rate = |rate| format!("{}/s", count(rate));
        conclude("Shards for CPU", cpu, rate(load.work()), rate(capacity.pushes_per_second));
        conclude("Shards for memory", memory, text::bytes(memory_bytes), text::bytes(capacity.memory_bytes));
        if memory_bytes > 0.0 {
            let how =
                format!("{} x {}", count(load.subscriptions), text::bytes(capacity.bytes_per_subscriber));
            working.insert(working.len() - 2, Step::new("Memory", how, text::bytes(memory_bytes)));
        }
        Self {
            shards: whole(cpu.max(memory)),
            bound_by: if memory > cpu { "memory" } else { "cpu" },
            shards_for_cpu: known(cpu),
            shards_for_memory: known(memory),
            updates_per_second: load.publishes_per_second.round(),
            pushes_per_second: load.pushes_per_second.round(),
            subscriptions: load.subscriptions.round(),
            memory_bytes: memory_bytes.round(),
            nodes,
            current_shards,
            capacity,
            working,
        }
    }
}

impl fmt::Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.working.iter().map(|step| [step.what.into(), step.how.clone(), step.result.clone()]);
        writeln!(f, "{}\n", text::table(["", "", ">"], rows))?;
        let bound_by = if self.bound_by == "cpu" { "CPU" } else { self.bound_by };
        write!(f, "Needed: {}, bound by {bound_by}.", plural(self.shards as usize, "shard"))?;
        match self.current_shards {
            Some(current) => writeln!(
                f,
                " The ring has {current}.\nThat is for this moment's load, so measure at the peak."
            )?,
            None if self.nodes.is_none() => writeln!(
                f,
                "\nThat counts a push for each client. A shard sends ringway one for each node: add --nodes N."
            )?,
            None => writeln!(f)?,
        }
        if self.capacity.headroom == 0.0 {
            writeln!(f, "It leaves nothing for bursts or uneven shards: add --headroom 30%, say.")?;
        }
        Ok(())
    }
}
