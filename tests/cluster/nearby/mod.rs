//! Nearby friends across two nodes. What touches the database runs on SQLite and on PostgreSQL.

/// Makes a test for each database out of an `async fn(Store)`.
macro_rules! on_both_databases {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test(super::Store::Sqlite).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(super::Store::Postgres).await;
            }
        }
    )*};
}

mod faults;
mod history;
mod lists;
mod privacy;

use std::ops::{Deref, DerefMut};

use ringway::local::{Cluster, ClusterBuilder, Postgres};
use serde_json::{Value, json};

use crate::support::{self, Client, api, eventually};

const FRIENDS: &str = "nearby";
const STRANGERS: &str = "nearby:everyone";

#[derive(Clone, Copy, PartialEq)]
enum Store {
    Sqlite,
    Postgres,
}

struct Town {
    cluster: Cluster,
    database_url: String,
    _postgres: Option<Postgres>,
}

impl Deref for Town {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Town {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Town {
    async fn start(store: Store, change: impl FnOnce(ClusterBuilder) -> ClusterBuilder) -> Self {
        let postgres = match store {
            Store::Postgres => Some(Postgres::start().await.unwrap()),
            Store::Sqlite => None,
        };
        let url = postgres.as_ref().map(Postgres::url);
        let builder = support::cluster(2).shards(2).state().each_node(|node| node.database = url.clone());
        let cluster = change(builder).start().await.unwrap();
        let database_url = url.unwrap_or(format!("sqlite:{}/ringway.db", cluster.dir().display()));
        Self { cluster, database_url, _postgres: postgres }
    }

    async fn befriend(&self, user: &str, friends: &[&str]) {
        api(self, "friends.set", json!({"user": user, "friends": friends})).await;
    }

    /// Connects a user, who shares and then reports from so many metres north.
    async fn arrive(&self, node: usize, user: &str, with: &str, metres: i32) -> Client {
        let mut client = Client::user(self, node, user).await;
        client.share(with).await;
        client.go(metres).await;
        client
    }

    /// The size of a user's cached record, which is [`WITH_POSITION`] if it holds one.
    async fn cached(&self, user: &str) -> usize {
        let key = format!("ringway:nearby:1:user:{user}");
        self.state.as_ref().unwrap().query(&["STRLEN", &key]).await.unwrap()
    }

    async fn until_cached(&self, user: &str) {
        eventually("a cached position", async || self.cached(user).await == WITH_POSITION).await;
    }

    async fn history(&self, node: usize, user: &str) -> Vec<Value> {
        let reply = support::api_reply(self, node, "nearby.history", json!({"user": user})).await;
        reply["result"]["locations"].as_array().unwrap_or_else(|| panic!("{reply}")).clone()
    }

    async fn metric(&self, node: usize, selector: &str) -> f64 {
        self.nodes[node].metric(&format!("ringway_nearby_{selector}")).await.unwrap()
    }
}

const WITH_POSITION: usize = 34;

/// The place so many metres north of the middle of a square of the strangers' grid.
fn north(metres: i32) -> Value {
    json!({"lat": ((48.005 + f64::from(metres) / 111_195.08) * 1e7).round() / 1e7, "lon": 11.0123})
}

fn measured(metres: i32, at: i64) -> Value {
    let mut report = north(metres);
    report["measured_at"] = at.into();
    report
}

/// A location as `bob 500`, and a departure as `bob gone`.
fn brief(data: &Value) -> String {
    let user = data["user"].as_str().unwrap();
    if data["type"] == "gone" { format!("{user} gone") } else { format!("{user} {}", data["distance_m"]) }
}

impl Client {
    async fn share(&mut self, with: &str) {
        assert_eq!(self.rpc("nearby.share", json!({"with": with})).await.unwrap()["shared_with"], with);
    }

    async fn go(&mut self, metres: i32) -> Value {
        self.rpc("nearby.update", north(metres)).await.unwrap()
    }

    async fn hide_from(&mut self, user: &str, hidden: bool) {
        self.rpc("nearby.hide", json!({"user": user, "hidden": hidden})).await.unwrap();
    }

    async fn snapshot(&mut self, view: &str) -> Vec<String> {
        self.subscribe(view).await["data"]["friends"].as_array().unwrap().iter().map(brief).collect()
    }

    async fn next_change(&mut self, view: &str) -> String {
        brief(&self.data(view).await)
    }

    /// Subscribes, and waits until these, and nobody else, are shown. The cache may lag an update's reply.
    async fn watch(&mut self, view: &str, expected: &[&str]) {
        let mut shown = self.snapshot(view).await;
        while shown.len() < expected.len() {
            shown.push(self.next_change(view).await);
        }
        shown.sort();
        assert_eq!(shown, expected);
    }
}
