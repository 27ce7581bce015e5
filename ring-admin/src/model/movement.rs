//! Exactly how much of the hash ring each shard owns, and how much changes hands.

use std::collections::BTreeMap;

use ringway::ring::{Layout, Placement};

/// The share of publishers on each shard, in the layout's order.
pub fn shares(layout: &Layout) -> Vec<f64> {
    let points = points(layout);
    let mut shares = vec![0.0; layout.shards.len()];
    overlay(&points, &points).for_each(|(shard, _, share)| shares[shard] += share);
    shares
}

/// The share of publishers that goes from each shard of `from` to each of `to`, by their indexes.
pub fn flows(from: &Layout, to: &Layout) -> BTreeMap<(usize, usize), f64> {
    let mut flows = BTreeMap::new();
    for (old, new, share) in overlay(&points(from), &points(to)) {
        *flows.entry((old, new)).or_default() += share;
    }
    flows
}

/// The least that any placement could move, if it kept every share true to its weight.
pub fn least_movement(from: &Layout, to: &Layout) -> f64 {
    let total = |layout: &Layout| layout.shards.iter().map(|shard| f64::from(shard.weight)).sum::<f64>();
    let (before, after) = (total(from), total(to));
    let gains = to.shards.iter().map(|shard| {
        let old = from.shard(&shard.name).filter(|old| old.address == shard.address);
        (f64::from(shard.weight) / after - old.map_or(0.0, |old| f64::from(old.weight) / before)).max(0.0)
    });
    gains.sum()
}

fn points(layout: &Layout) -> Vec<(u64, usize)> {
    Placement::new(layout.clone()).into_points().collect()
}

/// Cuts the circle at the points of both rings, and gives each arc's two owners and its share.
fn overlay(old: &[(u64, usize)], new: &[(u64, usize)]) -> impl Iterator<Item = (usize, usize, f64)> {
    let (mut next_old, mut next_new) = (0, 0);
    let mut start = old.last().max(new.last()).map_or(0, |point| point.0);
    std::iter::from_fn(move || {
        let ahead = [old.get(next_old), new.get(next_new)];
        let end = ahead.into_iter().flatten().min()?.0;
        let share = end.wrapping_sub(start) as f64 / 2f64.powi(64);
        let arc = (old[next_old % old.len()].1, new[next_new % new.len()].1, share);
        next_old += usize::from(ahead[0].is_some_and(|point| point.0 == end));
        next_new += usize::from(ahead[1].is_some_and(|point| point.0 == end));
        start = end;
        Some(arc)
    })
}

#[test]
fn flows_agree_with_where_publishers_really_go() {
    let (from, mut to) = (super::fixtures::layout(1..=3), super::fixtures::layout(2..=4));
    to.shards[0].weight = 2;
    // So few points that the arcs differ widely, and a wrong owner shows.
    let [from, to] = [from, to].map(|layout| Layout { virtual_nodes: 3, ..layout });
    let (before, after) = (Placement::new(from.clone()), Placement::new(to.clone()));
    let mut counted = BTreeMap::<_, f64>::new();
    for publisher in (0..50_000).map(|n| n.to_string()) {
        *counted.entry((before.index_of(&publisher), after.index_of(&publisher))).or_default() +=
            1.0 / 50_000.0;
    }
    let flows = flows(&from, &to);
    assert!(counted.iter().all(|(pair, share)| (flows[pair] - share).abs() < 0.01), "{flows:?} {counted:?}");
    assert!((shares(&to).iter().sum::<f64>() - 1.0).abs() < 1e-9);
    assert!((least_movement(&from, &to) - (1.0 / 6.0 + 0.25)).abs() < 1e-9);
}
