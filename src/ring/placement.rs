//! Which shard a publisher belongs to.
//!
//! The answer depends only on shard names, weights and the number of virtual nodes. It must never
//! change between releases: nodes that disagree would split a running cluster.

use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher},
};

use hashring::{DefaultHashBuilder, HashRing};
use siphasher::sip::SipHasher24;

use super::{Layout, Shard, ShardId};

/// The part of a channel's name that picks its shard: what follows the first `:`, or all of it.
pub fn publisher_id(channel: &str) -> &str {
    channel.split_once(':').map_or(channel, |(_, publisher)| publisher)
}

// The ring hashes through `std::hash::Hash`, whose derived forms may differ between Rust versions
// and platforms. These two write explicit bytes.
struct Point {
    name_hash: u64,
    number: u32,
    shard_index: u32,
}

impl Hash for Point {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.name_hash.to_le_bytes());
        bytes[8..].copy_from_slice(&self.number.to_le_bytes());
        hasher.write(&bytes);
    }
}

struct Key<'a>(&'a str);

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.0.as_bytes());
    }
}

/// A [`Layout`] made ready for lookups.
pub struct Placement {
    layout: Layout,
    ids: Vec<ShardId>,
    ring: HashRing<Point>,
}

impl Placement {
    /// Sorts every point of the ring, which takes milliseconds for a large one.
    pub fn new(layout: Layout) -> Self {
        let points = layout.shards.iter().zip(0..).flat_map(|(shard, shard_index)| {
            let name_hash = SipHasher24::new().hash(shard.name.as_bytes());
            (0..shard.weight * layout.virtual_nodes).map(move |number| Point {
                name_hash,
                number,
                shard_index,
            })
        });
        let mut ring = HashRing::new();
        ring.batch_add(points.collect());
        Self { ids: layout.shards.iter().map(Shard::id).collect(), layout, ring }
    }

    /// The layout that this was built from.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The IDs of the layout's shards, in its order.
    pub fn ids(&self) -> &[ShardId] {
        &self.ids
    }

    /// The position in the layout of the publisher's shard.
    pub fn index_of(&self, publisher: &str) -> usize {
        self.ring.get(&Key(publisher)).expect("a layout has a shard").shard_index as usize
    }

    /// The publisher's shard.
    pub fn shard_of(&self, publisher: &str) -> &Shard {
        &self.layout.shards[self.index_of(publisher)]
    }

    /// The position of each point and the index of its shard, in order. A point owns the arc that
    /// ends at it.
    pub fn into_points(self) -> impl Iterator<Item = (u64, usize)> {
        self.ring.into_iter().map(|point| (DefaultHashBuilder.hash_one(&point), point.shard_index as usize))
    }

    pub(super) fn owner(&self, channel: &str) -> ShardId {
        self.ids[self.index_of(publisher_id(channel))]
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ids.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(placement: &Placement, publishers: u32) -> Vec<f64> {
        let mut counts = vec![0.0; placement.ids.len()];
        for publisher in 0..publishers {
            counts[placement.index_of(&publisher.to_string())] += 1.0;
        }
        counts
    }

    #[test]
    fn golden_vectors() {
        let publishers = ["0", "1", "42", "4038", "alice", "bob", "Zoë", "a:b", "", "user-1000000"];
        let mut weighted = Layout::of(1..=5);
        weighted.shards[4].weight = 3;
        for (layout, expected) in [
            (Layout::of(1..=4), "p_2 p_3 p_3 p_3 p_4 p_3 p_1 p_2 p_2 p_3"),
            (Layout::of(1..=140), "p_140 p_38 p_44 p_78 p_14 p_115 p_97 p_95 p_130 p_22"),
            (weighted, "p_2 p_5 p_5 p_5 p_4 p_5 p_1 p_2 p_5 p_3"),
        ] {
            let placement = Placement::new(layout);
            let names = publishers.map(|publisher| placement.shard_of(publisher).name.as_str());
            assert_eq!(names.join(" "), expected);
        }
        assert_eq!(Layout::of([1]).shards[0].id().to_string(), "2b624136");
    }

    #[test]
    fn a_million_sequential_publishers_spread_within_a_tenth() {
        for shards in [4, 16, 140] {
            let counts = counts(&Placement::new(Layout::of(1..=shards)), 1_000_000);
            let busiest = counts.into_iter().fold(0.0, f64::max) / (1e6 / f64::from(shards));
            println!("{shards} shards: the busiest has {busiest:.3} of the mean");
            assert!(busiest <= 1.10, "{shards} shards: {busiest}");
        }
    }

    #[test]
    fn adding_a_shard_moves_publishers_only_to_it() {
        for shards in [1, 4, 16] {
            let before = Placement::new(Layout::of(1..=shards));
            let after = Placement::new(Layout::of(1..=shards + 1));
            let added = format!("p_{}", shards + 1);
            for publisher in (0..50_000).map(|n| n.to_string()) {
                let now = after.shard_of(&publisher);
                assert!(now.name == added || now == before.shard_of(&publisher));
            }
        }
    }

    #[test]
    fn weight_sets_the_share_and_nothing_else_matters() {
        let mut layout = Layout::of(1..=3);
        layout.shards[2].weight = 2;
        let share = counts(&Placement::new(layout.clone()), 50_000);
        assert!((share[2] / 50_000.0 - 0.5).abs() < 0.03, "{share:?}");

        let mut shuffled = layout.readdressed(|_| "elsewhere".parse().ok());
        shuffled.shards.reverse();
        let mut shuffled_share = counts(&Placement::new(shuffled), 50_000);
        shuffled_share.reverse();
        assert_eq!(share, shuffled_share);
    }

    #[test]
    fn only_the_first_colon_ends_the_namespace() {
        assert_eq!(["alice", "feed:alice", "feed:a:b"].map(publisher_id), ["alice", "alice", "a:b"]);
    }
}
