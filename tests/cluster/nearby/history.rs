//! Location history: pages, a slow database, shutdown and retention.

use ringway::store::{Database, Schema, now_ms};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use super::*;

on_both_databases!(history_is_paged_and_delays_nothing, old_history_is_deleted);

static NO_TABLES: Schema = Schema { feature: "test", steps: &[] };

async fn history_is_paged_and_delays_nothing(store: Store) {
    let town = Town::start(store, |cluster| cluster).await;
    town.befriend("ann", &["bob"]).await;
    let mut ann = town.arrive(0, "ann", "nobody", 0).await;
    ann.watch(FRIENDS, &[]).await;
    let mut bob = Client::user(&town, 1, "bob").await;
    bob.share("friends").await;

    // On SQLite the transaction is itself the lock.
    let mut lock =
        Database::open(&town.database_url, None).unwrap().tables(&NO_TABLES).write().await.unwrap();
    if store == Store::Postgres {
        sqlx::query("LOCK TABLE nearby_history").execute(&mut *lock).await.unwrap();
    }
    let start = now_ms() - 60_000;
    for step in 0..600 {
        bob.rpc("nearby.update", measured(step, start + i64::from(step))).await.unwrap();
        assert_eq!(ann.next_change(FRIENDS).await, format!("bob {step}"));
    }
    assert_eq!(town.metric(1, "history_written_total").await, 0.0);
    lock.commit().await.unwrap();
    bob.rpc("nearby.update", measured(600, start + 600)).await.unwrap();
    drop(bob);
    assert!(town.nodes[1].terminate().await.unwrap().success());

    let (mut query, mut times) = (json!({"user": "bob", "from": start + 1, "limit": 250}), Vec::new());
    while !query["from"].is_null() {
        let mut page = api(&town, "nearby.history", query.clone()).await;
        let locations = page["locations"].as_array().unwrap();
        assert!((1..=250).contains(&locations.len()));
        times.extend(locations.iter().map(|position| position["updated_at"].as_i64().unwrap() - start));
        query["from"] = page["next"].take();
    }
    assert_eq!(times, Vec::from_iter(1..=600));
    let first = api(&town, "nearby.history", json!({"user": "bob", "to": start})).await;
    assert_eq!(first, json!({"locations": [{"lat": 48.005, "lon": 11.0123, "updated_at": start}]}));
    for query in [json!({"user": "bob", "limit": 0}), json!({"user": "bob", "from": 2, "to": 1})] {
        assert_eq!(support::api_error(&town, "nearby.history", query).await, 107);
    }
}

async fn old_history_is_deleted(store: Store) {
    let mut town = Town::start(store, |cluster| cluster.config("[nearby]\nhistory_retention = '30s'")).await;
    let mut bob = Client::user(&town, 0, "bob").await;
    bob.share("friends").await;
    bob.rpc("nearby.update", measured(100, now_ms() - 30_000)).await.unwrap();
    bob.go(200).await;
    // An export shows every row, even one that is past its time.
    let rows = async |town: &Town, user: &str| {
        let export =
            support::api_reply(town, town.nodes.len() - 1, "users.export", json!({"user": user})).await;
        export["result"]["nearby"]["history"].as_array().unwrap().clone()
    };
    assert_eq!(town.history(0, "bob").await.len(), 1);
    eventually("the old row to go", async || rows(&town, "bob").await.len() == 1).await;
    assert_eq!(rows(&town, "bob").await[0]["lat"], north(200)["lat"]);

    let keeps_none = town.spawn_node(|node| node.config = "[nearby]\nhistory_retention = '0s'".into());
    keeps_none.await.unwrap().ready().await.unwrap();
    town.arrive(2, "cy", "friends", 100).await;
    assert_eq!(rows(&town, "cy").await.len(), 0);
}

/// The recipe in docs/nearby.md, with two more databases standing for two more servers.
#[tokio::test]
async fn history_can_be_spread_over_servers_by_user() {
    let town = Town::start(Store::Postgres, |cluster| cluster).await;
    assert_eq!(town.history(0, "nobody").await.len(), 0);
    let (server, _) = town.database_url.rsplit_once('/').unwrap();
    let (_, port) = server.rsplit_once(':').unwrap();
    let run = async |database: &str, sql: String| {
        let mut connection = AnyConnection::connect(&format!("{server}/{database}")).await.unwrap();
        connection.execute(AssertSqlSafe(sql)).await.unwrap().rows_affected()
    };
    sqlx::any::install_default_drivers();
    let split = "CREATE EXTENSION postgres_fdw; ALTER TABLE nearby_history RENAME TO nearby_history_old;
        CREATE TABLE nearby_history (LIKE nearby_history_old) PARTITION BY HASH (user_id)";
    run("postgres", split.into()).await;
    for part in 0..2 {
        run("postgres", format!("CREATE DATABASE part_{part}")).await;
        let table = "CREATE TABLE nearby_history (user_id TEXT, measured_at BIGINT, lat DOUBLE PRECISION,
            lon DOUBLE PRECISION, PRIMARY KEY (user_id, measured_at))";
        run(&format!("part_{part}"), table.into()).await;
        let attach = format!(
            "CREATE SERVER part_{part} FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '127.0.0.1', port '{port}', dbname 'part_{part}', batch_size '500');
             CREATE USER MAPPING FOR CURRENT_USER SERVER part_{part} OPTIONS (user 'ringway');
             CREATE FOREIGN TABLE history_{part} PARTITION OF nearby_history
                 FOR VALUES WITH (MODULUS 2, REMAINDER {part})
                 SERVER part_{part} OPTIONS (table_name 'nearby_history')"
        );
        run("postgres", attach).await;
    }

    for user in 0..10 {
        town.arrive(1, &user.to_string(), "friends", 100).await;
    }
    assert_eq!(town.history(1, "3").await.len(), 1);
    api(&town, "users.erase", json!({"user": "3"})).await;
    let clear = || "DELETE FROM nearby_history".to_owned();
    let rows = [run("part_0", clear()).await, run("part_1", clear()).await];
    assert!(rows[0] + rows[1] == 9 && !rows.contains(&0), "{rows:?}");
}
