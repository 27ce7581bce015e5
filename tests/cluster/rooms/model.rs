//! Random histories, checked against a model that marks every message for every member.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Database, World, call, each, send};
use crate::support::{Client, api};

const USERS: usize = 4;
const SEEDS: u64 = 3;
const STEPS: usize = 70;

on_both_databases!(counts_match_a_mark_per_message);

struct Message {
    sender: usize,
    is_deleted: bool,
    unread_by: BTreeSet<usize>,
}

#[derive(Default)]
struct Model {
    /// Whether each member is viewing.
    members: BTreeMap<usize, bool>,
    messages: Vec<Message>,
}

impl Model {
    fn mark(&mut self, user: usize, up_to: usize) {
        self.messages.iter_mut().take(up_to).for_each(|message| _ = message.unread_by.remove(&user));
    }

    fn kept(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| !message.is_deleted)
    }

    fn badge(&self, user: usize) -> Value {
        let unread = self.kept().filter(|message| message.unread_by.contains(&user)).count();
        json!(self.members.contains_key(&user).then_some(unread))
    }
}

/// Does one random thing to both the room and the model.
async fn step(
    world: &World,
    room: &str,
    model: &mut Model,
    user: usize,
    client: &mut Client,
    rng: &mut StdRng,
) {
    let id = rng.random_range(1..=model.messages.len() + 2);
    let request = json!({"room": room, "user": format!("{room}-{user}"), "id": id});
    if let Entry::Vacant(place) = model.members.entry(user) {
        api(world, "rooms.add", request).await;
        place.insert(false);
        return;
    }
    match rng.random_range(0..20) {
        0..9 => {
            let away = model.members.iter().filter(|&(&member, &is_viewing)| member != user && !is_viewing);
            let unread_by = away.map(|(&member, _)| member).collect();
            model.messages.push(Message { sender: user, is_deleted: false, unread_by });
            assert_eq!(send(client, room, "text").await, model.messages.len());
        }
        9..12 => {
            call(client, "room.read", request).await;
            model.mark(user, id);
        }
        12 => {
            call(client, "room.enter", request).await;
            model.members.insert(user, true);
            model.mark(user, usize::MAX);
        }
        13..16 => {
            call(client, "room.leave", request).await;
            model.members.insert(user, false);
        }
        16..19 => {
            let own = model.messages.get_mut(id - 1).filter(|message| message.sender == user);
            assert_eq!(client.rpc("room.delete", request).await.is_ok(), own.is_some());
            own.into_iter().for_each(|message| message.is_deleted = true);
        }
        _ => {
            api(world, "rooms.remove", request).await;
            model.members.remove(&user);
            model.mark(user, usize::MAX);
        }
    }
}

async fn counts_match_a_mark_per_message(database: Database) {
    let world = World::start(database, |cluster| cluster).await;
    for seed in 0..SEEDS {
        let (room, mut rng, mut model) = (format!("m{seed}"), StdRng::seed_from_u64(seed), Model::default());
        world.create(&room, &[]).await;
        let (mut clients, mut pushed) = (Vec::new(), vec![Value::Null; USERS]);
        for user in 0..USERS {
            clients.push(Client::user(&world, user % 2, &format!("{room}-{user}")).await);
            clients[user].subscribe("inbox").await;
        }
        for turn in 0..STEPS {
            let user = rng.random_range(..USERS);
            step(&world, &room, &mut model, user, &mut clients[user], &mut rng).await;

            let page = api(&world, "rooms.messages", json!({"room": room, "limit": 1000})).await;
            let counts: Value = model.kept().map(|message| message.unread_by.len()).collect();
            assert_eq!(each(&page["messages"], "unread"), counts, "seed {seed}, step {turn}");
            for (user, client) in clients.iter_mut().enumerate() {
                let list = call(client, "room.list", json!({})).await;
                assert_eq!(list["rooms"][0]["unread"], model.badge(user), "seed {seed}, step {turn}");
                while pushed[user] != model.badge(user) {
                    let event = client.data("inbox").await;
                    pushed[user] =
                        if event["type"] == "removed" { Value::Null } else { event["unread"].clone() };
                }
            }
        }
    }
}
