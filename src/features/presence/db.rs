//! Who is hidden, who is whose friend, and the log of the users whose version has risen.
//!
//! A trigger writes the log in the transaction of the change itself, so unlike a notice it cannot be lost.

use sqlx::AnyPool;

use crate::features::users::Users;
use crate::store::{Database, Schema, StoreError, Tables, Transaction, now_ms};

const TABLES: &str = include_str!("schema-1.sql");
static SQLITE: Schema = Schema { feature: "presence", steps: &[TABLES, include_str!("schema-2.sqlite.sql")] };
static POSTGRES: Schema =
    Schema { feature: "presence", steps: &[TABLES, include_str!("schema-2.postgres.sql")] };

/// The batch of a change that has none yet.
pub const UNNUMBERED: i64 = i64::MAX;
/// Far longer than a cache is trusted without reading the log.
const LOG_KEPT_MS: i64 = 60_000;

pub struct Db {
    tables: Tables,
    users: Users,
}

impl Db {
    pub fn new(database: &Database, users: &Users) -> Self {
        let schema = if database.is_sqlite() { &SQLITE } else { &POSTGRES };
        Self { tables: database.tables(schema), users: users.clone() }
    }

    /// Those of `users` who hide.
    pub async fn hidden(&self, users: &[&str]) -> Result<Vec<(String,)>, StoreError> {
        let sql = "SELECT user_id FROM presence_hidden WHERE user_id IN";
        self.users.select(self.read().await?, sql, users).await
    }

    /// Each of `users` with each of their friends.
    pub async fn friendships(&self, users: &[&str]) -> Result<Vec<(String, String)>, StoreError> {
        let sql = "SELECT user_id, friend_id FROM friendships WHERE user_id IN";
        self.users.select(self.read().await?, sql, users).await
    }

    pub async fn set_hidden(&self, user: &str, hidden: bool) -> Result<(), StoreError> {
        let sql = match hidden {
            true => "INSERT INTO presence_hidden VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM presence_hidden WHERE user_id = $1",
        };
        let mut transaction = self.write().await?;
        if sqlx::query(sql).bind(user).execute(&mut *transaction).await?.rows_affected() > 0 {
            let notices = Users::touch(&mut transaction, &[user]).await?;
            transaction.commit().await?;
            self.users.announce(&notices);
        }
        Ok(())
    }

    /// Users and batches. Whoever has seen a batch has seen all before it.
    pub async fn changes_after(&self, batch: i64) -> Result<Vec<(String, i64)>, StoreError> {
        let query = sqlx::query_as("SELECT user_id, batch FROM presence_changes WHERE batch > $1");
        Ok(query.bind(batch).fetch_all(self.read().await?).await?)
    }

    /// Makes a batch of the changes that have none, and drops old batches.
    pub async fn tidy_changes(&self) -> Result<(), StoreError> {
        let mut transaction = self.write().await?;
        // This row's lock is what makes batches commit in order.
        let next = "UPDATE presence_batches SET latest = CASE WHEN latest < $1 THEN $1 ELSE latest + 1 END
            RETURNING latest";
        let batch: i64 = sqlx::query_scalar(next).bind(now_ms()).fetch_one(&mut *transaction).await?;
        let number = sqlx::query("UPDATE presence_changes SET batch = $1 WHERE batch = $2");
        let numbered = number.bind(batch).bind(UNNUMBERED).execute(&mut *transaction).await?;
        let prune = sqlx::query("DELETE FROM presence_changes WHERE batch < $1").bind(batch - LOG_KEPT_MS);
        let pruned = prune.execute(&mut *transaction).await?;
        if numbered.rows_affected() + pruned.rows_affected() > 0 {
            transaction.commit().await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<&AnyPool, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.read().await
    }

    async fn write(&self) -> Result<Transaction, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.write().await
    }
}
