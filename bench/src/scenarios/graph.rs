//! The shape of the friends graph. Nothing is started.

use anyhow::Result;

use crate::harness::{Bench, Value};

pub async fn describe(bench: &Bench) -> Result<()> {
    let graph = bench.friends();
    let mut friends: Vec<_> = (0..graph.users()).map(|user| graph.follows(user).len()).collect();
    friends.sort_unstable();
    for (measure, count) in [
        ("users", graph.users()),
        ("subscriptions", graph.subscriptions()),
        ("median friends", friends[friends.len() / 2]),
        ("most friends", friends[friends.len() - 1]),
    ] {
        bench.results.add("count", measure, Value::Count(count as u64));
    }
    Ok(())
}
