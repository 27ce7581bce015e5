use futures_util::future::try_join_all;
use ringway::local::{Postgres, Scratch};
use ringway::store::{Database, Schema, StoreError};

use crate::support::eventually;

const FIRST: &str =
    "CREATE TABLE notes (id BIGINT PRIMARY KEY, body BYTEA); INSERT INTO notes (id) VALUES (1)";
static OLD: Schema = Schema { feature: "notes", steps: &[FIRST] };
static NEW: Schema = Schema { feature: "notes", steps: &[FIRST, "ALTER TABLE notes ADD COLUMN title TEXT"] };

/// Returns the database's identity.
async fn nodes_of_two_releases_start_together(url: &str) -> String {
    let start = async |number: i64| {
        let database = Database::open(url, None)?;
        let tables = database.tables(if number % 2 == 0 { &OLD } else { &NEW });
        let mut transaction = tables.write().await?;
        let insert = sqlx::query("INSERT INTO notes (id, body) VALUES ($1, $2)");
        insert.bind(number).bind(vec![0_u8, 255]).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok::<_, StoreError>(database.identity().await?.to_owned())
    };
    let mut identities = try_join_all((2..6).map(start)).await.unwrap();
    identities.dedup();
    assert_eq!(identities.len(), 1);

    let tables = Database::open(url, None).unwrap().tables(&NEW);
    let query = sqlx::query_as("SELECT body, title FROM notes ORDER BY id");
    let rows: Vec<(Option<Vec<u8>>, Option<String>)> =
        query.fetch_all(tables.read().await.unwrap()).await.unwrap();
    assert_eq!((rows.len(), &rows[4]), (5, &(Some(vec![0, 255]), None)));
    identities.remove(0)
}

#[tokio::test]
async fn sqlite_migrates_once_and_a_copy_is_another_database() {
    let dir = Scratch::new().unwrap();
    let (file, copy) = (dir.path().join("my data#1.db"), dir.path().join("copy.db"));
    let identity = nodes_of_two_releases_start_together(&format!("sqlite:{}", file.display())).await;

    let tables = Database::open(&format!("sqlite://{}", file.display()), None).unwrap().tables(&NEW);
    let pool = tables.read().await.unwrap();
    let durability = sqlx::query_scalar::<_, i64>("PRAGMA synchronous");
    assert_eq!(durability.fetch_one(&mut *tables.write().await.unwrap()).await.unwrap(), 2);
    sqlx::query("VACUUM INTO $1").bind(copy.to_str()).execute(pool).await.unwrap();
    let copied = Database::open(&format!("sqlite:{}", copy.display()), None).unwrap();
    assert_ne!(copied.identity().await.unwrap(), identity);
}

#[tokio::test]
async fn postgres_migrates_once_and_is_used_again_after_an_outage() {
    let server = Postgres::start().await.unwrap();
    nodes_of_two_releases_start_together(&server.url()).await;
    server.signal(nix::sys::signal::Signal::SIGINT);
    server.exited().await.unwrap();
    let tables = Database::open(&server.url(), None).unwrap().tables(&NEW);
    assert!(matches!(tables.write().await, Err(StoreError::Database(_))));
    server.restart().await.unwrap();
    eventually("the database", async || tables.write().await.is_ok()).await;
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause() {
    for (url, cause) in [
        ("mysql://u:hunter2@db/app", "sqlite:PATH or postgres://"),
        ("ringway.db", "sqlite:PATH or postgres://"),
        ("sqlite::memory:", "must be a file"),
        ("sqlite:no/such/directory/ringway.db", "directory that exists"),
    ] {
        let error = Database::open(url, None).err().expect(url).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}
