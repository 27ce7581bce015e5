//! Who is hidden, and who is whose friend.

use sqlx::AnyPool;

use crate::features::users::Users;
use crate::store::{Database, Schema, StoreError, Tables, Transaction};

static SCHEMA: Schema = Schema { feature: "presence", steps: &[include_str!("schema-1.sql")] };

pub struct Db {
    tables: Tables,
    users: Users,
}

impl Db {
    pub fn new(database: &Database, users: &Users) -> Self {
        Self { tables: database.tables(&SCHEMA), users: users.clone() }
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

    async fn read(&self) -> Result<&AnyPool, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.read().await
    }

    async fn write(&self) -> Result<Transaction, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.write().await
    }
}
