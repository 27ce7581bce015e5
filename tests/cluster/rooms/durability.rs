//! Under load, every confirmed message is kept and reaches each member once, in one order.

use std::cell::Cell;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Database, World};
use crate::support::{Client, api, eventually, soon};

const ROOMS: usize = 3;
/// Per room, on alternate nodes.
const SENDERS: usize = 2;
/// Sends that a connection has under way at once.
const BURST: usize = 5;

on_both_databases!(confirmed_messages_survive_a_resize_a_dead_shard_and_the_death_of_every_node);

/// A member's connection, and what it has to remember across connections.
struct Member {
    room: usize,
    seat: usize,
    position: Value,
    /// Texts by the ID with which they were confirmed.
    confirmed: BTreeMap<u64, String>,
    heard: Vec<(u64, Value)>,
}

impl Member {
    fn hear(&mut self, publication: &Value) {
        self.position["offset"] = publication["offset"].clone();
        if let Some(id) = publication["data"]["id"].as_u64() {
            self.heard.push((id, publication["data"]["data"].clone()));
        }
    }

    async fn connect(&mut self, world: &World) -> Client {
        let mut client = Client::user(world, self.seat % 2, &self.seat.to_string()).await;
        let reply = client.call("subscribe", self.position.clone()).await.unwrap();
        assert_eq!(reply["recovered"], true, "{reply}");
        self.position["epoch"] = reply["epoch"].clone();
        reply["publications"].as_array().into_iter().flatten().for_each(|publication| self.hear(publication));
        client
    }

    /// Takes in one push or returns one reply. `None` means that the connection has gone.
    async fn next(&mut self, client: &mut Client) -> Option<Value> {
        let reply = soon("a reply or a message", client.next()).await.ok()?;
        assert!(reply["error"].is_null() && reply["push"]["unsubscribe"].is_null(), "{reply}");
        if reply["push"]["pub"]["offset"].is_u64() {
            self.hear(&reply["push"]["pub"]);
        }
        Some(reply)
    }

    /// Sends the next few texts. If the connection goes, the same ones are sent again by the next call.
    async fn send_burst(&mut self, client: &mut Client) -> Option<()> {
        let (first, mut waiting) = (self.confirmed.len() / BURST * BURST, BTreeMap::new());
        for number in first..first + BURST {
            let text = format!("{}-{number}", self.seat);
            let data = json!({"room": self.room, "data": text, "key": text});
            waiting.insert(client.send("rpc", json!({"method": "room.send", "data": data})).await, text);
        }
        while !waiting.is_empty() {
            let reply = self.next(client).await?;
            if let Some(text) = reply["id"].as_u64().and_then(|command| waiting.remove(&command)) {
                let earlier =
                    self.confirmed.insert(reply["rpc"]["data"]["id"].as_u64().unwrap(), text.clone());
                assert!(earlier.is_none_or(|earlier| earlier == text), "an ID was given out twice");
            }
        }
        Some(())
    }
}

async fn stored(world: &World, room: usize) -> Vec<(u64, Value)> {
    let mut all = Vec::new();
    loop {
        let page =
            api(world, "rooms.messages", json!({"room": room, "after": all.len(), "limit": 1000})).await;
        let messages = page["messages"].as_array().unwrap().iter();
        all.extend(messages.map(|message| (message["id"].as_u64().unwrap(), message["data"].clone())));
        if page["more"] == false {
            return all;
        }
    }
}

async fn confirmed_messages_survive_a_resize_a_dead_shard_and_the_death_of_every_node(database: Database) {
    let world = &World::start(database, |cluster| cluster.spares(2)).await;
    let mut members = Vec::new();
    for room in 0..ROOMS {
        api(world, "rooms.create", json!({"room": room, "members": Vec::from_iter(0..SENDERS)})).await;
        let position = json!({"channel": format!("room:{room}"), "recover": true});
        let member =
            |seat| Member { room, seat, position: position.clone(), confirmed: [].into(), heard: vec![] };
        members.extend((0..SENDERS).map(member));
    }

    let bursts = &Cell::new(0);
    let flow = async || {
        let goal = bursts.get() + 4 * ROOMS * SENDERS;
        eventually("messages to flow", async || bursts.get() >= goal).await;
    };
    let load = join_all(members.iter_mut().map(async |member| {
        let mut client = member.connect(world).await;
        while member.send_burst(&mut client).await.is_some() {
            bursts.set(bursts.get() + 1);
            // Stays within a connection's rate limit.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }));
    let faults = async {
        flow().await;
        world.resize(3).await.unwrap();
        flow().await;
        world.shards.iter().for_each(|shard| shard.redis.kill());
        flow().await;
        for shard in &world.shards {
            shard.redis.restart().await.unwrap();
        }
        flow().await;
        world.nodes.iter().for_each(|node| node.kill());
    };
    tokio::join!(load, faults);

    join_all(world.nodes.iter().map(async |node| node.restart().await.unwrap())).await;
    let mut clients = Vec::new();
    for member in &mut members {
        let kept = stored(world, member.room).await;
        for (&id, text) in &member.confirmed {
            assert_eq!(kept.get(id as usize - 1), Some(&(id, json!(text))), "a confirmed message is lost");
        }
        let mut client = member.connect(world).await;
        member.send_burst(&mut client).await.unwrap();
        clients.push(client);
    }
    let mut totals = [0; ROOMS];
    members.iter().for_each(|member| totals[member.room] += member.confirmed.len());
    for (member, client) in members.iter_mut().zip(&mut clients) {
        let kept = stored(world, member.room).await;
        assert_eq!(kept.len(), totals[member.room], "a retry made a second message");
        while member.heard.len() < kept.len() {
            member.next(client).await.unwrap();
        }
        assert_eq!(member.heard, kept);
    }
}
