//! Tells one database from another, so that a cluster's data is never split between two.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Database, Schema, StoreError};
use crate::router::Router;

/// The entry of a node's registration that holds [`Database::identity`].
pub const DATABASE_DETAIL: &str = "database";

static SCHEMA: Schema = Schema {
    feature: "identity",
    steps: &["CREATE TABLE ringway_identity (one BIGINT PRIMARY KEY, id TEXT NOT NULL)"],
};

impl Database {
    /// The same for all nodes that share this database, however their URLs spell it. Holds no secret.
    pub async fn identity(&self) -> Result<&str, StoreError> {
        let read = || async {
            SCHEMA.migrate(self).await?;
            let mut transaction = self.begin().await?;
            let id: String = sqlx::query_scalar(
                "INSERT INTO ringway_identity (one, id) VALUES (1, $1)
                 ON CONFLICT (one) DO UPDATE SET one = 1 RETURNING id",
            )
            .bind(format!("{:016x}", rand::random::<u64>()))
            .fetch_one(&mut *transaction)
            .await?;
            transaction.commit().await?;
            Ok(match &self.0.file {
                Some(file) => format!("sqlite:{id}:{}", file_identity(file)),
                None => format!("postgres:{id}"),
            })
        };
        self.0.identity.get_or_try_init(read).await.map(String::as_str)
    }

    /// Call once the router is ready. Fails with [`StoreError::Settings`] if another node uses another
    /// database. If this one is down, the check is left to its first use.
    pub async fn join_cluster(&self, router: &Router) -> Result<(), StoreError> {
        _ = self.0.cluster.set(router.clone());
        if self.0.identity.initialized() { self.check_cluster().await } else { Ok(()) }
    }

    pub(super) async fn check_cluster(&self) -> Result<(), StoreError> {
        let ours = self.identity().await?;
        let Some(router) = self.0.cluster.get() else { return Ok(()) };
        for node in router.snapshot().iter().flat_map(|snapshot| &snapshot.nodes) {
            if let Some(theirs) = node.details.get(DATABASE_DETAIL).filter(|theirs| *theirs != ours) {
                return Err(StoreError::Settings(format!(
                    "node {} uses the database {theirs} and this node uses {ours}, which would split the \
                     cluster's data; give every node the same --database (PostgreSQL, if they are on \
                     several hosts)",
                    node.name
                )));
            }
        }
        router.set_detail(DATABASE_DETAIL, ours);
        Ok(())
    }
}

/// A copied file has the same ID inside, so the inode and the running kernel count too. Unlike the path
/// and the host name, they are the same in containers that share a volume.
fn file_identity(file: &Path) -> String {
    let inode = file.metadata().map_or(0, |metadata| metadata.ino());
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{inode}@{}", boot.split('-').next().unwrap_or_default())
}
