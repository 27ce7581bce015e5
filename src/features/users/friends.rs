//! Friendships. They are mutual, and both directions change in one transaction.

use std::collections::BTreeSet;

use sqlx::{AnyConnection, AssertSqlSafe};

use super::{Notice, USERS_PER_QUERY, Users};
use crate::store::{StoreError, Transaction, placeholders};

/// An edit starts again when another changed the same friendships between its plan and its locks.
const ATTEMPTS: usize = 20;

/// A user's friends, as they were at `version`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Friends {
    pub version: i64,
    /// In byte order.
    pub users: Vec<String>,
}

pub enum Edit {
    Add(String),
    Remove(String),
    /// Makes these the user's only friends.
    Set(BTreeSet<String>),
    /// Removes every friendship, and the user.
    Erase,
}

#[derive(Default)]
struct Plan {
    added: BTreeSet<String>,
    removed: BTreeSet<String>,
}

impl Users {
    pub async fn friends(&self, user: &str) -> Result<Friends, StoreError> {
        // One statement, so that the list and the version belong together.
        let rows: Vec<(i64, Option<String>)> = sqlx::query_as(
            "SELECT version, friend_id FROM users LEFT JOIN friendships ON user_id = id WHERE id = $1",
        )
        .bind(user)
        .fetch_all(self.tables.read().await?)
        .await?;
        let version = rows.first().map_or(0, |row| row.0);
        let mut users: Vec<_> = rows.into_iter().filter_map(|row| row.1).collect();
        users.sort_unstable();
        Ok(Friends { version, users })
    }

    /// An edit that changes nothing raises no version and sends no notice.
    pub async fn edit(&self, user: &str, edit: &Edit) -> Result<(), StoreError> {
        let erases = matches!(edit, Edit::Erase);
        for _ in 0..ATTEMPTS {
            let mut transaction = self.tables.write().await?;
            let plan = Plan::make(&mut transaction, user, edit).await?;
            let others = plan.added.iter().chain(&plan.removed).map(String::as_str);
            let touched: Vec<_> = others.chain([user]).collect();
            if touched.len() == 1 && !erases {
                return Ok(());
            }
            let mut notices = Self::touch(&mut transaction, &touched).await?;
            let locked = Plan::make(&mut transaction, user, edit).await?;
            if (&locked.added, &locked.removed) != (&plan.added, &plan.removed) {
                continue;
            }
            plan.write(&mut transaction, user).await?;
            if erases {
                sqlx::query("DELETE FROM users WHERE id = $1").bind(user).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            notices.iter_mut().for_each(|notice| plan.describe(notice, user, erases));
            self.announce(&notices);
            return Ok(());
        }
        Err(StoreError::Database("too many changes to this user's friends at once".into()))
    }
}

impl Plan {
    async fn make(connection: &mut AnyConnection, user: &str, edit: &Edit) -> Result<Self, StoreError> {
        let query = match edit {
            Edit::Add(friend) | Edit::Remove(friend) => {
                sqlx::query_scalar("SELECT friend_id FROM friendships WHERE user_id = $1 AND friend_id = $2")
                    .bind(user)
                    .bind(friend.as_str())
            }
            _ => sqlx::query_scalar("SELECT friend_id FROM friendships WHERE user_id = $1").bind(user),
        };
        let current: BTreeSet<String> = query.fetch_all(connection).await?.into_iter().collect();
        Ok(match edit {
            Edit::Add(friend) if current.is_empty() => {
                Self { added: [friend.clone()].into(), ..Self::default() }
            }
            Edit::Add(_) => Self::default(),
            Edit::Remove(_) | Edit::Erase => Self { removed: current, ..Self::default() },
            Edit::Set(wanted) => Self { added: wanted - &current, removed: &current - wanted },
        })
    }

    async fn write(&self, transaction: &mut Transaction, user: &str) -> Result<(), StoreError> {
        for friends in Vec::from_iter(&self.added).chunks(USERS_PER_QUERY) {
            let rows = transaction.parameters(2 * friends.len(), 2);
            let mut query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO friendships (user_id, friend_id) VALUES {rows}"
            )));
            for friend in friends {
                query = query.bind(user).bind(friend.as_str()).bind(friend.as_str()).bind(user);
            }
            query.execute(&mut **transaction).await?;
        }
        for friends in Vec::from_iter(&self.removed).chunks(USERS_PER_QUERY) {
            let list = placeholders(2, 1, friends.len());
            for (one, many) in [("user_id", "friend_id"), ("friend_id", "user_id")] {
                let sql = format!("DELETE FROM friendships WHERE {one} = $1 AND {many} IN {list}");
                let query = sqlx::query(AssertSqlSafe(sql)).bind(user);
                let query = friends.iter().fold(query, |query, friend| query.bind(friend.as_str()));
                query.execute(&mut **transaction).await?;
            }
        }
        Ok(())
    }

    /// Fills in how the edit of `user` looks from the side of the notice's own user.
    fn describe(&self, notice: &mut Notice, user: &str, erases: bool) {
        if notice.user == user {
            notice.removed.extend(self.removed.iter().cloned());
            if erases {
                notice.version = 0;
            }
        } else if self.removed.contains(&notice.user) {
            notice.removed.push(user.into());
        }
    }
}
