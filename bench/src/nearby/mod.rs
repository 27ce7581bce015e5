//! Users who walk about, and a brute-force oracle for what each should see nearby.

mod oracle;
mod phone;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use ringway::local::Cluster;
use serde_json::{Value, json};

use self::oracle::{Person, RADIUS_M, World};
pub use self::phone::Phone;
use crate::Graph;

pub const FRIENDS: &str = "nearby";
pub const STRANGERS: &str = "nearby:everyone";
/// Calls under way at once.
const WINDOW: usize = 16;
/// The first users also watch for strangers.
const STRANGER_WATCHERS: usize = 20;
/// How long the lists may stay wrong without getting better.
const PATIENCE: Duration = Duration::from_secs(20);

/// Calls the first node's HTTP API.
pub async fn api(cluster: &Cluster, method: &str, request: Value) -> Result<()> {
    let reply = cluster.nodes[0].api(&cluster.secrets().api_key, method, &request).await?;
    ensure!(reply["error"].is_null(), "{method} failed: {}", reply["error"]);
    Ok(())
}

/// Stores a graph whose friendships go both ways.
pub async fn befriend(cluster: &Cluster, graph: &Graph) -> Result<()> {
    let set = |user: usize| json!({"friends.set": {"user": user, "friends": graph.follows(user)}});
    for users in Vec::from_iter(0..graph.users()).chunks(20) {
        let commands: Vec<_> = users.iter().copied().map(set).collect();
        let batch = json!({"commands": commands});
        let reply = cluster.nodes[0].api(&cluster.secrets().api_key, "batch", &batch).await?.to_string();
        ensure!(!reply.contains(r#""error""#), "friends.set failed: {reply}");
    }
    Ok(())
}

/// Runs `jobs`, a few at a time, and returns their results in order.
pub async fn each<T>(jobs: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(jobs).buffered(WINDOW).try_collect().await
}

/// Every user of a graph, connected and subscribed, in a town that lies across the date line.
pub struct Walk<'a> {
    cluster: &'a Cluster,
    phones: Vec<Phone>,
    world: World,
    rng: StdRng,
}

impl<'a> Walk<'a> {
    pub async fn start(cluster: &'a Cluster, graph: &Graph, seed: u64) -> Result<Self> {
        befriend(cluster, graph).await?;
        let mut rng = StdRng::seed_from_u64(seed);
        let people = (0..graph.users()).map(|user| Person::new(graph.follows(user), &mut rng));
        let world = World(people.collect());
        let join = async |(user, person): (usize, &Person)| {
            let phone = Phone::connect(cluster, user % cluster.nodes.len(), &user.to_string()).await?;
            phone.rpc("nearby.share", json!({"with": person.shares_with})).await?;
            phone.rpc("nearby.update", json!({"lat": person.lat, "lon": person.lon})).await?;
            phone.subscribe(FRIENDS, json!({"radius_m": RADIUS_M})).await?;
            if user < STRANGER_WATCHERS {
                phone.subscribe(STRANGERS, json!({"radius_m": RADIUS_M})).await?;
            }
            Ok(phone)
        };
        let phones = each(world.0.iter().enumerate().map(join)).await?;
        Ok(Self { cluster, phones, world, rng })
    }

    /// Half the users move. A few change whom they share with, hide, lose a friend or make one.
    pub async fn step(&mut self) -> Result<()> {
        let Self { cluster, phones, world: World(people), rng } = self;
        let (mut calls, mut edits) = (Vec::new(), Vec::new());
        for user in 0..people.len() {
            let (other, person) = (rng.random_range(0..people.len()), &mut people[user]);
            let friend = person.friends.iter().nth(other % person.friends.len().max(1)).copied();
            match (rng.random_range(0..100), friend) {
                (0..50, _) => {
                    person.wander(rng);
                    calls.push((user, "nearby.update", json!({"lat": person.lat, "lon": person.lon})));
                }
                (50..53, _) => {
                    person.choose(rng);
                    calls.push((user, "nearby.share", json!({"with": person.shares_with})));
                }
                (53..56, Some(friend)) => {
                    let hidden = person.hidden_from.insert(friend) || !person.hidden_from.remove(&friend);
                    calls.push((user, "nearby.hide", json!({"user": friend, "hidden": hidden})));
                }
                (56..58, Some(friend)) => edits.push(("friends.remove", user, friend)),
                (58..60, _) if other != user => edits.push(("friends.add", user, other)),
                _ => {}
            }
        }
        each(calls.into_iter().map(|(user, method, data)| phones[user].rpc(method, data))).await?;
        for (method, user, friend) in edits {
            api(cluster, method, json!({"user": user, "friend": friend})).await?;
            for (one, other) in [(user, friend), (friend, user)] {
                let friends = &mut people[one].friends;
                _ = if method == "friends.add" { friends.insert(other) } else { friends.remove(&other) };
            }
        }
        Ok(())
    }

    /// Keeps stepping until the ring has been resized.
    pub async fn step_through_resize(&mut self, shards: usize) -> Result<()> {
        let (cluster, is_resized) = (self.cluster, std::cell::Cell::new(false));
        let resize = async { cluster.resize(shards).await.map(|()| is_resized.set(true)) };
        let walk = async {
            while !is_resized.get() {
                self.step().await?;
            }
            Ok(())
        };
        tokio::try_join!(resize, walk).map(drop)
    }

    /// Waits until every list matches the oracle, and returns how many entries they hold.
    pub async fn check(&self) -> Result<usize> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            let (mut entries, mut faults) = (0, Vec::new());
            for (user, phone) in self.phones.iter().enumerate() {
                for (view, list) in phone.lists()? {
                    entries += list.len();
                    faults.extend(self.world.fault(user, view == STRANGERS, &list));
                }
            }
            let Some(fault) = faults.first() else { return Ok(entries) };
            if faults.len() < fewest {
                (fewest, since) = (faults.len(), Instant::now());
            }
            ensure!(since.elapsed() < PATIENCE, "{} lists are wrong; in the first, {fault}", faults.len());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
