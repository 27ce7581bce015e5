//! The rooms' tables, and the two spellings in which SQLite and PostgreSQL differ.

use serde::Serialize;
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe};

use crate::store::{Database, Schema, StoreError, Tables, Transaction};

static SCHEMA: Schema = Schema { feature: "rooms", steps: &[include_str!("schema-1.sql")] };

const HEAD_COLUMNS: &str = "id, epoch, is_open, members, head, last_id, removed_at";
type HeadRow = (String, String, i64, i64, i64, i64, i64);

/// A row of `rooms`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Head {
    pub room: String,
    pub epoch: String,
    pub is_open: bool,
    pub members: i64,
    pub position: i64,
    pub last_id: i64,
    pub removed_at: i64,
}

impl From<HeadRow> for Head {
    fn from((room, epoch, is_open, members, position, last_id, removed_at): HeadRow) -> Self {
        Self { room, epoch, is_open: is_open != 0, members, position, last_id, removed_at }
    }
}

/// One user's stay in a room, and the room as it was at that moment.
pub struct Membership {
    pub since: i64,
    pub sees_after: i64,
    pub last_id: i64,
    pub removed_at: i64,
}

/// A member's stored cursor.
pub struct Cursor {
    pub user: String,
    pub since: i64,
    pub read_id: i64,
}

#[derive(Clone)]
pub struct Db {
    tables: Tables,
    is_sqlite: bool,
}

/// The parameter that `BATCH` stands for in [`Db::sql`].
pub fn batch<T: Serialize>(rows: impl IntoIterator<Item = T>) -> String {
    serde_json::to_string(&Vec::from_iter(rows)).expect("strings and numbers always serialise")
}

impl Db {
    pub fn new(database: &Database) -> Self {
        Self { tables: database.tables(&SCHEMA), is_sqlite: database.is_sqlite() }
    }

    pub async fn read(&self) -> Result<&AnyPool, StoreError> {
        self.tables.read().await
    }

    pub async fn write(&self) -> Result<Transaction, StoreError> {
        self.tables.write().await
    }

    /// `BATCH` is a table made from `$1`, a JSON array of arrays; `value->>0` is a row's first field.
    /// Any number of rows so takes one prepared statement. SQLite needs time quadratic in the number of
    /// `$n` parameters, which rules out a long `VALUES` list.
    pub fn sql(&self, text: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(if self.is_sqlite {
            text.replace("BATCH", "json_each($1) AS b").replace("FOR UPDATE", "")
        } else {
            text.replace("BATCH", "jsonb_array_elements(CAST($1 AS jsonb)) AS b")
        })
    }

    /// Every writer of a room locks its row first, and rows in one order, so none deadlock.
    pub async fn lock<'a>(
        &self,
        connection: &mut AnyConnection,
        rooms: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Head>, StoreError> {
        self.select_heads(connection, rooms_batch(rooms), "ORDER BY id FOR UPDATE").await
    }

    /// Rooms that never existed are left out.
    pub async fn heads(&self, rooms: &[&str]) -> Result<Vec<Head>, StoreError> {
        let mut connection = self.read().await?.acquire().await?;
        self.select_heads(&mut connection, rooms_batch(rooms.iter().copied()), "").await
    }

    /// A room that never existed is closed and empty.
    pub async fn head(&self, room: &str) -> Result<Head, StoreError> {
        let sql = self.sql(&format!("SELECT {HEAD_COLUMNS} FROM rooms WHERE id = $1"));
        let row: Option<HeadRow> = sqlx::query_as(sql).bind(room).fetch_optional(self.read().await?).await?;
        Ok(row.map(Head::from).unwrap_or_default())
    }

    pub async fn membership(&self, room: &str, user: &str) -> Result<Option<Membership>, StoreError> {
        let query = sqlx::query_as(
            "SELECT since, sees_after, last_id, removed_at FROM room_members JOIN rooms ON id = room
             WHERE room = $1 AND user_id = $2",
        );
        let row = query.bind(room).bind(user).fetch_optional(self.read().await?).await?;
        Ok(row.map(|(since, sees_after, last_id, removed_at)| Membership {
            since,
            sees_after,
            last_id,
            removed_at,
        }))
    }

    /// The cursors of all members, or of those among `users`.
    pub async fn cursors(&self, room: &str, users: Option<&[String]>) -> Result<Vec<Cursor>, StoreError> {
        let select = "SELECT user_id, since, read_id FROM room_members WHERE";
        let query = match users {
            None => sqlx::query_as(self.sql(&format!("{select} room = $1"))),
            Some(users) => {
                let sql = format!("{select} user_id IN (SELECT value->>0 FROM BATCH) AND room = $2");
                sqlx::query_as(self.sql(&sql)).bind(batch(users.iter().map(|user| [user])))
            }
        };
        let rows = query.bind(room).fetch_all(self.read().await?).await?;
        Ok(rows.into_iter().map(|(user, since, read_id)| Cursor { user, since, read_id }).collect())
    }

    async fn select_heads(
        &self,
        connection: &mut AnyConnection,
        rooms: String,
        ending: &str,
    ) -> Result<Vec<Head>, StoreError> {
        let sql =
            format!("SELECT {HEAD_COLUMNS} FROM rooms WHERE id IN (SELECT value->>0 FROM BATCH) {ending}");
        let rows: Vec<HeadRow> = sqlx::query_as(self.sql(&sql)).bind(rooms).fetch_all(connection).await?;
        Ok(rows.into_iter().map(Head::from).collect())
    }
}

fn rooms_batch<'a>(rooms: impl IntoIterator<Item = &'a str>) -> String {
    batch(rooms.into_iter().map(|room| [room]))
}
