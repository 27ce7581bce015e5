//! Who follows which channel.

mod edge_list;

use std::path::Path;

use anyhow::{Context, Result};
use rand::{SeedableRng, rngs::StdRng, seq::index};

/// Users and channels are numbered from 0. User `n` owns channel `n`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    channels: usize,
    follows: Vec<Vec<u32>>,
}

impl Graph {
    /// `follows[user]` lists that user's channels.
    pub fn new(mut follows: Vec<Vec<u32>>) -> Self {
        for channels in &mut follows {
            channels.sort_unstable();
            channels.dedup();
        }
        let channels = follows.iter().flatten().max().map_or(0, |&last| last as usize + 1);
        Self { channels, follows }
    }

    /// Each user follows `friends` others, drawn from `seed`.
    pub fn friends(users: usize, friends: usize, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let others = users.saturating_sub(1);
        let follows = (0..users).map(|user| {
            let drawn = index::sample(&mut rng, others, friends.min(others));
            drawn.into_iter().map(|other| (other + usize::from(other >= user)) as u32).collect()
        });
        Self::new(follows.collect())
    }

    /// Friendship goes both ways, and each user has about `friends` of them.
    pub fn mutual_friends(users: usize, friends: usize, seed: u64) -> Self {
        let half = Self::friends(users, friends.div_ceil(2), seed);
        let edges = half.follows.iter().zip(0..).flat_map(|(list, a)| list.iter().map(move |&b| (a, b)));
        Self::from_edges(users, edges)
    }

    /// Everyone follows channel 0.
    pub fn broadcast(users: usize) -> Self {
        Self::new(vec![vec![0]; users])
    }

    /// Reads a list of mutual friendships: two user numbers a line.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || edge_list::parse(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0);
        read().with_context(|| format!("cannot read the graph {}", path.display()))
    }

    fn from_edges(users: usize, edges: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut follows = vec![Vec::new(); users];
        for (a, b) in edges.filter(|(a, b)| a != b) {
            follows[a as usize].push(b);
            follows[b as usize].push(a);
        }
        Self::new(follows)
    }

    pub fn users(&self) -> usize {
        self.follows.len()
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn subscriptions(&self) -> usize {
        self.follows.iter().map(Vec::len).sum()
    }

    /// The user's channels, in ascending order.
    pub fn follows(&self, user: usize) -> &[u32] {
        &self.follows[user]
    }

    /// Deliveries per publish, on average.
    pub fn fan_out(&self) -> f64 {
        self.subscriptions() as f64 / self.channels.max(1) as f64
    }
}
