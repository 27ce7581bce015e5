//! Rooms and read receipts across nodes. Each scenario runs on SQLite and on PostgreSQL.

use std::ops::Deref;

use ringway::local::{Cluster, ClusterBuilder, Postgres};
use serde_json::{Value, json};

use crate::stores::webhooks::Backend;
use crate::support::{self, Client, api};

/// Makes two tests of each `async fn(Database)`.
macro_rules! on_both_databases {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::rooms::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$scenario(Database::Sqlite).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$scenario(Database::Postgres).await;
            }
        }
    )*};
}

mod calls;
mod durability;
mod faults;
mod model;

pub enum Database {
    Sqlite,
    Postgres,
}

struct World {
    cluster: Cluster,
    backend: Backend,
    postgres: Option<Postgres>,
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl World {
    /// Two nodes and a state Redis, unless `change` says otherwise.
    async fn start(database: Database, change: impl FnOnce(ClusterBuilder) -> ClusterBuilder) -> Self {
        let postgres = match database {
            Database::Sqlite => None,
            Database::Postgres => Some(Postgres::start().await.unwrap()),
        };
        let backend = Backend::start().await;
        let config =
            format!("session_ttl = '4s'\n[webhooks]\nurl = '{}'\nevents = ['room.message']", backend.url);
        let cluster = support::cluster(2).shards(1).state().config(&config).each_node(|node| {
            node.database = postgres.as_ref().map(Postgres::url);
            node.env.push(("RINGWAY_WEBHOOK_SECRET".into(), Backend::SECRET.into()));
        });
        Self { cluster: change(cluster).start().await.unwrap(), backend, postgres }
    }

    async fn create(&self, room: &str, members: &[&str]) {
        api(self, "rooms.create", json!({"room": room, "members": members})).await;
    }

    async fn cursors(&self, room: &str) -> Value {
        api(self, "rooms.cursors", json!({"room": room})).await["cursors"].take()
    }

    /// Connects `user` and subscribes to the room.
    async fn join(&self, node: usize, user: &str, room: &str) -> Client {
        let mut client = Client::user(self, node, user).await;
        client.subscribe(&format!("room:{room}")).await;
        client
    }
}

/// A call that must succeed.
async fn call(client: &mut Client, method: &str, request: Value) -> Value {
    client.rpc(method, request).await.unwrap_or_else(|error| panic!("{method} failed: {error}"))
}

/// The error code of a call that must fail.
async fn refusal(client: &mut Client, method: &str, request: Value) -> Value {
    client.rpc(method, request).await.expect_err(method)["code"].take()
}

async fn send(client: &mut Client, room: &str, data: impl Into<Value>) -> Value {
    call(client, "room.send", json!({"room": room, "data": data.into()})).await["id"].take()
}

/// The next event of the room's log, past any news of cursors.
async fn entry(client: &mut Client, room: &str) -> Value {
    loop {
        let event = client.data(&format!("room:{room}")).await;
        if event["type"] != "cursors" {
            return event;
        }
    }
}

/// Reads the room's events until one gives `user` this cursor.
async fn hear_cursor(client: &mut Client, room: &str, user: &str, cursor: i64) {
    while client.data(&format!("room:{room}")).await["cursors"][user] != cursor {}
}

/// Reads the inbox until it gives the room this badge.
async fn hear_badge(client: &mut Client, room: &str, unread: u64) {
    while client.data("inbox").await != json!({"type": "unread", "room": room, "unread": unread}) {}
}

/// One field of each object in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
