//! Sharing choices in the database. Each change raises the version of everybody whose list or audience it alters.

use std::collections::{HashMap, HashSet};

use sqlx::AnyPool;

use super::record::{Audience, Consent};
use super::view::Kind;
use crate::features::users::Users;
use crate::store::{Database, Schema, StoreError, Tables, Transaction, now_ms};

static POSTGRES: Schema = Schema { feature: "nearby", steps: &[include_str!("schema-1.sql")] };
/// With a row ID, SQLite would write each position into two trees.
static SQLITE: Schema =
    Schema { feature: "nearby", steps: &[concat!(include_str!("schema-1.sql"), "WITHOUT ROWID")] };

const HIDERS: &str = "SELECT user_id FROM nearby_hidden WHERE viewer_id = $1";

/// A user's own choices, as they were at `version` or later.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub version: i64,
    pub consent: Consent,
    pub hidden_from: Vec<String>,
}

/// Whom a viewer may see, as it was at `version` or later.
#[derive(Default)]
pub struct Circle {
    pub version: i64,
    /// In byte order. `None` admits strangers.
    pub friends: Option<Vec<String>>,
    pub hidden_by: HashSet<String>,
}

impl Circle {
    pub fn admits(&self, user: &str) -> bool {
        let holds =
            |friends: &Vec<String>| friends.binary_search_by(|friend| friend.as_str().cmp(user)).is_ok();
        !self.hidden_by.contains(user) && self.friends.as_ref().is_none_or(holds)
    }
}

#[derive(Clone)]
pub struct Consents {
    tables: Tables,
    users: Users,
    pub is_sqlite: bool,
}

impl Consents {
    pub fn new(database: &Database, users: &Users) -> Self {
        let is_sqlite = database.is_sqlite();
        let tables = database.tables(if is_sqlite { &SQLITE } else { &POSTGRES });
        Self { tables, users: users.clone(), is_sqlite }
    }

    pub async fn read(&self) -> Result<&AnyPool, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.read().await
    }

    pub async fn write(&self) -> Result<Transaction, StoreError> {
        self.users.tables().prepare().await?;
        self.tables.write().await
    }

    pub async fn choices(&self, user: &str) -> Result<Choices, StoreError> {
        let (version, consent) = self.versions_and_consents(&[user]).await?.remove(user).unwrap_or_default();
        let hidden = sqlx::query_scalar("SELECT viewer_id FROM nearby_hidden WHERE user_id = $1").bind(user);
        let mut hidden_from: Vec<String> = hidden.fetch_all(self.read().await?).await?;
        hidden_from.sort_unstable();
        Ok(Choices { version, consent, hidden_from })
    }

    pub async fn circle(&self, viewer: &str, kind: Kind) -> Result<Circle, StoreError> {
        let (version, friends) = match kind {
            Kind::Friends => {
                self.users.friends(viewer).await.map(|found| (found.version, Some(found.users)))?
            }
            Kind::Strangers => (self.users.version(viewer).await?, None),
        };
        let hiders = sqlx::query_scalar(HIDERS).bind(viewer);
        let hidden_by: Vec<String> = hiders.fetch_all(self.read().await?).await?;
        Ok(Circle { version, friends, hidden_by: hidden_by.into_iter().collect() })
    }

    /// For each user, a consent that outranks every record that they no longer stand by.
    pub async fn current<U: AsRef<str>>(&self, users: &[U]) -> Result<Vec<Consent>, StoreError> {
        // Versions start from the clock, so this is past an erased user's last, and not past their next.
        let erased = now_ms() * 1000;
        let found = self.versions_and_consents(users).await?;
        let consent = |user: &U| match found.get(user.as_ref()) {
            Some(&(_, consent)) if consent.version != 0 => consent,
            other => Consent { version: other.map_or(erased, |found| found.0), audience: Audience::Nobody },
        };
        Ok(users.iter().map(consent).collect())
    }

    async fn versions_and_consents<U: AsRef<str>>(
        &self,
        users: &[U],
    ) -> Result<HashMap<String, (i64, Consent)>, StoreError> {
        let sql = "SELECT id, version, COALESCE(consent, 0), COALESCE(audience, 0)
            FROM users LEFT JOIN nearby_sharing ON user_id = id WHERE id IN";
        let rows: Vec<(String, i64, i64, i64)> = self.users.select(self.read().await?, sql, users).await?;
        let found = rows.into_iter().map(|(user, version, consent, audience)| {
            (user, (version, Consent { version: consent, audience: Audience::from_number(audience) }))
        });
        Ok(found.collect())
    }

    /// Apps repeat their choice on every connection, so that costs no write.
    pub async fn share(&self, user: &str, audience: Audience) -> Result<Choices, StoreError> {
        let before = self.choices(user).await?;
        if before.consent.audience == audience {
            return Ok(before);
        }
        let mut transaction = self.write().await?;
        let notices = Users::touch(&mut transaction, &[user]).await?;
        let version = notices[0].version;
        sqlx::query(
            "INSERT INTO nearby_sharing (user_id, audience, consent, previous_consent, changed_at)
             VALUES ($1, $2, $3, 0, $4)
             ON CONFLICT (user_id) DO UPDATE SET audience = excluded.audience, consent = excluded.consent,
                 previous_consent = nearby_sharing.consent, changed_at = excluded.changed_at",
        )
        .bind(user)
        .bind(audience as i64)
        .bind(version)
        .bind(now_ms())
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        self.users.announce(&notices);
        Ok(Choices { consent: Consent { version, audience }, ..before })
    }

    /// Returns false, and changes nothing, if asked to hide from somebody who is not a friend.
    pub async fn hide(&self, user: &str, viewer: &str, hidden: bool) -> Result<bool, StoreError> {
        let mut transaction = self.write().await?;
        let notices = Users::touch(&mut transaction, &[user, viewer]).await?;
        let sql = if hidden {
            "INSERT INTO nearby_hidden (user_id, viewer_id)
             SELECT user_id, friend_id FROM friendships WHERE user_id = $1 AND friend_id = $2
             ON CONFLICT (user_id, viewer_id) DO UPDATE SET viewer_id = excluded.viewer_id"
        } else {
            "DELETE FROM nearby_hidden WHERE user_id = $1 AND viewer_id = $2"
        };
        if sqlx::query(sql).bind(user).bind(viewer).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(!hidden);
        }
        transaction.commit().await?;
        self.users.announce(&notices);
        Ok(true)
    }

    /// Deletes the user's choices and history, and returns a consent that outranks all their records.
    pub async fn erase(&self, user: &str) -> Result<Consent, StoreError> {
        let mut transaction = self.write().await?;
        // Those who hide from the user have the ID among their own choices.
        let hiders = sqlx::query_scalar(HIDERS).bind(user);
        let hiders: Vec<String> = hiders.fetch_all(&mut *transaction).await?;
        let touched: Vec<_> = hiders.iter().map(String::as_str).chain([user]).collect();
        let notices = Users::touch(&mut transaction, &touched).await?;
        // The first waits for any batch of history that has checked the row, and stops all later ones.
        for sql in [
            "DELETE FROM nearby_sharing WHERE user_id = $1",
            "DELETE FROM nearby_history WHERE user_id = $1",
            "DELETE FROM nearby_hidden WHERE user_id = $1 OR viewer_id = $1",
        ] {
            sqlx::query(sql).bind(user).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        self.users.announce(&notices);
        let own = notices.iter().find(|notice| notice.user == user).expect("the user was touched");
        Ok(Consent { version: own.version, audience: Audience::Nobody })
    }
}
