//! What scenarios share: options, servers, cores, measurements and results.

pub mod http;
mod machine;
pub mod measure;
mod options;
mod results;
pub mod ring;
mod servers;

use anyhow::Result;
pub use machine::{Cores, Stopwatch, resident_bytes};
pub use options::{Kind, Options};
pub use results::{Results, Value};
use ringway_bench::Graph;
pub use servers::{HISTORY, Server};

pub struct Bench {
    pub options: Options,
    pub results: Results,
    pub cores: Cores,
    graph: Option<Graph>,
}

impl Bench {
    pub fn new(options: Options) -> Result<Self> {
        let graph = options.graph.as_deref().map(Graph::read).transpose()?;
        Ok(Self { cores: Cores::new(!options.no_pin)?, results: Results::default(), graph, options })
    }

    /// The graph from `--graph`, or else the one that `generate` makes of users, friends and a seed.
    pub fn graph_or(&self, generate: fn(usize, usize, u64) -> Graph, users: usize, friends: usize) -> Graph {
        let Options { users: chosen_users, friends: chosen_friends, seed, .. } = self.options;
        let generated = || generate(chosen_users.unwrap_or(users), chosen_friends.unwrap_or(friends), seed);
        self.graph.clone().unwrap_or_else(generated)
    }

    /// The friends workload: 5,000 users who each follow 40 others.
    pub fn friends(&self) -> Graph {
        self.graph_or(Graph::friends, 5_000, 40)
    }

    /// The broadcast workload: 5,000 users on one channel.
    pub fn broadcast(&self) -> Graph {
        Graph::broadcast(self.options.users.unwrap_or(5_000))
    }
}
