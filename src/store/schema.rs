//! Migrations. Each feature owns its own list, and nodes that start together take turns.

use sqlx::{AssertSqlSafe, Executor};

use super::{Database, StoreError};

/// An arbitrary number that names our lock among PostgreSQL's advisory locks.
const POSTGRES_LOCK: &str =
    "SET LOCAL statement_timeout = 0; SELECT 1 FROM pg_advisory_xact_lock(7237954926)";
const VERSIONS: &str =
    "CREATE TABLE IF NOT EXISTS ringway_schemas (feature TEXT PRIMARY KEY, version BIGINT NOT NULL)";

/// A feature's tables, as the steps that build them.
pub struct Schema {
    pub feature: &'static str,
    /// SQL for PostgreSQL; SQLite gets BLOB for BYTEA. Never edit a released step, and add only steps that
    /// the release before can live with, since both run side by side during an upgrade.
    pub steps: &'static [&'static str],
}

impl Schema {
    pub(super) async fn migrate(&self, database: &Database) -> Result<(), StoreError> {
        // On SQLite the transaction is itself the lock.
        let mut transaction = database.begin().await?;
        if !database.is_sqlite() {
            (&mut *transaction).execute(POSTGRES_LOCK).await?;
        }
        (&mut *transaction).execute(VERSIONS).await?;
        let done: Option<i64> = sqlx::query_scalar("SELECT version FROM ringway_schemas WHERE feature = $1")
            .bind(self.feature)
            .fetch_optional(&mut *transaction)
            .await?;
        for (version, step) in (1_i64..).zip(self.steps).skip(done.unwrap_or(0) as usize) {
            let step = if database.is_sqlite() { step.replace("BYTEA", "BLOB") } else { step.to_string() };
            (&mut *transaction).execute(AssertSqlSafe(step)).await?;
            sqlx::query(
                "INSERT INTO ringway_schemas (feature, version) VALUES ($1, $2)
                 ON CONFLICT (feature) DO UPDATE SET version = excluded.version",
            )
            .bind(self.feature)
            .bind(version)
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await
    }
}
