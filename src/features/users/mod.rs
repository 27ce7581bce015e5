//! Users' profiles and friendships, and the export and erasure of everything held on a user.
//!
//! Each change raises the version of every user it touches, and then sends each a [`Notice`]. A notice can
//! be lost, so whoever caches a user also follows the database's log of [`Changes`].

mod api;
mod changes;
mod friends;
mod notice;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use serde_json::value::{RawValue, to_raw_value};
use sqlx::any::AnyRow;
use sqlx::{AnyPool, AssertSqlSafe, FromRow};

pub use self::api::UserId;
pub use self::changes::Changes;
pub use self::friends::{Edit, Friends};
pub use self::notice::{Notice, notice_channel};
use crate::router::Router;
use crate::store::{Database, Schema, StoreError, Tables, Transaction, now_ms};

const TABLES: &str = include_str!("schema-1.sql");
static SQLITE: Schema = Schema { feature: "users", steps: &[TABLES, include_str!("schema-2.sqlite.sql")] };
static POSTGRES: Schema =
    Schema { feature: "users", steps: &[TABLES, include_str!("schema-2.postgres.sql")] };

/// SQLite looks each `$N` up by name, so a statement costs the square of its parameters.
const USERS_PER_QUERY: usize = 200;
/// The same with [`Tables::parameters`], which has no such cost.
const USERS_PER_SELECT: usize = 500;

/// A feature that keeps data on users. Add it with [`Users::add_part`].
pub trait UserData: Send + Sync {
    /// Its key in an export.
    fn name(&self) -> &'static str;

    /// All that it holds on `user`, as JSON.
    fn export<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<Box<RawValue>, StoreError>>;

    /// Removes all of that, queued writes included. Runs once the friendships have ended, and again
    /// if the backend retries.
    fn erase<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Called on the node that made a change, after its commit. Must not block.
    fn changed(&self, _notice: &Notice) {}

    /// Called on every node, several times a second while the database answers. Must not block.
    fn logged(&self, _changes: &Changes) {}
}

#[derive(Clone)]
pub struct Users {
    tables: Tables,
    router: Router,
    parts: Arc<RwLock<Vec<Arc<dyn UserData>>>>,
}

impl Users {
    pub fn new(database: &Database, router: &Router) -> Self {
        let schema = if database.is_sqlite() { &SQLITE } else { &POSTGRES };
        Self { tables: database.tables(schema), router: router.clone(), parts: Arc::default() }
    }

    pub fn add_part(&self, part: Arc<dyn UserData>) {
        self.parts.write().push(part);
    }

    /// For features whose queries join `users` or `friendships`, or that call [`Users::touch`].
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The profiles, as JSON text, of those who have one.
    pub async fn profiles<U: AsRef<str>>(&self, users: &[U]) -> Result<HashMap<String, String>, StoreError> {
        let sql = "SELECT id, profile FROM users WHERE profile IS NOT NULL AND id IN";
        let rows: Vec<(String, String)> = self.select(self.tables.read().await?, sql, users).await?;
        Ok(rows.into_iter().collect())
    }

    /// 0 for a user who is unknown or erased.
    pub async fn version(&self, user: &str) -> Result<i64, StoreError> {
        let query = sqlx::query_scalar("SELECT version FROM users WHERE id = $1").bind(user);
        Ok(query.fetch_optional(self.tables.read().await?).await?.unwrap_or(0))
    }

    /// Those whose version is not the one held. The query compares them, because on SQLite each row that it
    /// returns costs a switch between threads.
    pub async fn changed_since<U: AsRef<str>>(
        &self,
        held: &[(U, i64)],
    ) -> Result<HashSet<String>, StoreError> {
        let mut changed = HashSet::new();
        for held in held.chunks(USERS_PER_QUERY) {
            let query = sqlx::query_scalar(AssertSqlSafe(format!(
                "SELECT column1 FROM (VALUES {}) AS held LEFT JOIN users ON id = column1
                 WHERE COALESCE(version, 0) <> column2",
                self.tables.parameters(held.len(), 2)
            )));
            let query =
                held.iter().fold(query, |query, (user, version)| query.bind(user.as_ref()).bind(version));
            let users: Vec<String> = query.fetch_all(self.tables.read().await?).await?;
            changed.extend(users);
        }
        Ok(changed)
    }

    pub async fn set_profile(&self, user: &str, profile: Option<&str>) -> Result<(), StoreError> {
        let mut transaction = self.tables.write().await?;
        let notices = Self::touch(&mut transaction, &[user]).await?;
        sqlx::query("UPDATE users SET profile = $2 WHERE id = $1")
            .bind(user)
            .bind(profile)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        self.announce(&notices);
        Ok(())
    }

    /// Locks `users` and raises their versions. After the commit, [`Users::announce`] what this returns.
    pub async fn touch(transaction: &mut Transaction, users: &[&str]) -> Result<Vec<Notice>, StoreError> {
        // Everybody locks in one order, so nobody deadlocks.
        let mut users = users.to_vec();
        users.sort_unstable();
        users.dedup();
        let mut notices = Vec::with_capacity(users.len());
        for users in users.chunks(USERS_PER_QUERY) {
            let mut query = sqlx::query_as(AssertSqlSafe(format!(
                "INSERT INTO users (id, version) VALUES {}
                 ON CONFLICT (id) DO UPDATE SET version = users.version + 1 RETURNING id, version",
                transaction.parameters(users.len(), 2)
            )));
            // Starting from the clock, a user who is erased and made again never repeats a version.
            let first_version = now_ms() * 1000;
            for user in users {
                query = query.bind(*user).bind(first_version);
            }
            let rows: Vec<(String, i64)> = query.fetch_all(&mut **transaction).await?;
            notices.extend(rows.into_iter().map(|(user, version)| Notice {
                user,
                version,
                ..Notice::default()
            }));
        }
        Ok(notices)
    }

    pub fn announce(&self, notices: &[Notice]) {
        let parts = self.parts.read().clone();
        for notice in notices {
            drop(self.router.publish(&notice_channel(&notice.user), notice.encode()));
            parts.iter().for_each(|part| part.changed(notice));
        }
    }

    /// Everything held on `user`: `user`, `profile`, `friends`, and a key for each part.
    pub async fn export(&self, user: &str) -> Result<HashMap<&'static str, Box<RawValue>>, StoreError> {
        let profile = self.profiles(&[user]).await?.remove(user);
        let friends = self.friends(user).await?.users;
        let own = [
            ("user", to_raw_value(user)),
            ("profile", RawValue::from_string(profile.unwrap_or_else(|| "null".into()))),
            ("friends", to_raw_value(&friends)),
        ];
        let mut export = HashMap::new();
        for (name, json) in own {
            export.insert(
                name,
                json.map_err(|_| StoreError::Database(format!("a stored {name} is not JSON")))?,
            );
        }
        let parts = self.parts.read().clone();
        for part in parts {
            export.insert(part.name(), part.export(user).await?);
        }
        Ok(export)
    }

    /// After an error, some data may remain: call it again.
    pub async fn erase(&self, user: &str) -> Result<(), StoreError> {
        // The parts forget who hides from whom, which would show those people to a user who still had friends.
        self.edit(user, &Edit::Set(BTreeSet::new())).await?;
        let parts = self.parts.read().clone();
        for part in parts {
            part.erase(user).await?;
        }
        self.edit(user, &Edit::Erase).await
    }

    /// The rows of a query that ends in `IN`, for any number of users.
    pub async fn select<U: AsRef<str>, T>(
        &self,
        pool: &AnyPool,
        sql: &str,
        users: &[U],
    ) -> Result<Vec<T>, StoreError>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let mut rows = Vec::new();
        for users in users.chunks(USERS_PER_SELECT) {
            let query =
                sqlx::query_as(AssertSqlSafe(format!("{sql} {}", self.tables.parameters(1, users.len()))));
            let query = users.iter().fold(query, |query, user| query.bind(user.as_ref()));
            rows.extend(query.fetch_all(pool).await?);
        }
        Ok(rows)
    }
}
