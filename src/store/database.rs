//! The database: SQLite or PostgreSQL behind one set of queries.
//!
//! Queries use `$1` placeholders and only BIGINT, DOUBLE PRECISION, TEXT and BYTEA. A commit that
//! returns has reached the disk.

use std::fmt::Write;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::OnceCell;

use super::turns::{Turn, Turns};
use super::{Schema, StoreError};
use crate::cluster::Secret;
use crate::router::Router;

/// Below the SDKs' five seconds, so that a client hears our error and not its own timeout.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(4);
const SQLITE_READER: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
/// A batch of messages would overflow the default 2 MB cache, and set off a checkpoint by itself.
const SQLITE_WRITER: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA secure_delete = FAST; PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 10000";
/// The idle timeout frees the locks of a frozen node. Our queries are short and have indexes; a scan that
/// was planned while a table was small would be kept as it grows, until the table is next analysed.
const POSTGRES_SETUP: &str = "SET statement_timeout = '30s'; SET client_min_messages = warning; \
    SET idle_in_transaction_session_timeout = '10s'; SET enable_seqscan = off; SET jit = off; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub struct Database(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub readers: AnyPool,
    writers: AnyPool,
    /// This and `file` are `None` for PostgreSQL.
    turns: Option<Turns>,
    pub file: Option<Box<Path>>,
    pub identity: OnceCell<String>,
    pub cluster: OnceLock<Router>,
}

impl Database {
    /// Checks the URL, `sqlite:PATH` or `postgres://…`, and connects when first used.
    pub fn open(url: &str, password: Option<&Secret>) -> Result<Self, StoreError> {
        super::describe_metrics();
        sqlx::any::install_default_drivers();
        let url = url.trim();
        let (readers, writers, file) = if let Some(path) = url.strip_prefix("sqlite:") {
            let (url, file) = sqlite_url(path.strip_prefix("//").unwrap_or(path))?;
            (pool(&url, 4, SQLITE_READER)?, pool(&url, 1, SQLITE_WRITER)?, Some(file))
        } else {
            let pool = pool(&postgres_url(url, password)?, 10, POSTGRES_SETUP)?;
            (pool.clone(), pool, None)
        };
        Ok(Self(Arc::new(Inner {
            readers,
            writers,
            turns: file.as_deref().map(Turns::new),
            file,
            identity: OnceCell::new(),
            cluster: OnceLock::new(),
        })))
    }

    /// One feature's way in. Its tables are made or brought up to date when it is first used.
    pub fn tables(&self, schema: &'static Schema) -> Tables {
        Tables { database: self.clone(), schema, ready: Arc::default() }
    }

    pub fn is_sqlite(&self) -> bool {
        self.0.file.is_some()
    }

    pub(super) async fn begin(&self) -> Result<Transaction, StoreError> {
        let Some(turns) = &self.0.turns else {
            return Ok(Transaction { inner: self.0.writers.begin().await?, turn: None });
        };
        let waited = tokio::time::timeout(ACQUIRE_TIMEOUT, turns.wait()).await;
        let turn = waited.map_err(|_| sqlx::Error::PoolTimedOut)?.map_err(sqlx::Error::Io)?;
        // A SQLite transaction that reads and then writes fails at once if another process wrote between.
        Ok(Transaction { inner: self.0.writers.begin_with("BEGIN IMMEDIATE").await?, turn: Some(turn) })
    }
}

/// The database, once a feature's schema is known to be in place.
#[derive(Clone)]
pub struct Tables {
    database: Database,
    schema: &'static Schema,
    ready: Arc<OnceCell<()>>,
}

impl Tables {
    /// See [`Transaction::parameters`].
    pub fn parameters(&self, rows: usize, columns: usize) -> String {
        parameters(self.database.is_sqlite(), rows, columns)
    }

    /// For queries that only read.
    pub async fn read(&self) -> Result<&AnyPool, StoreError> {
        self.prepare().await?;
        Ok(&self.database.0.readers)
    }

    /// Starts a transaction. Starting another while holding one waits for itself on SQLite.
    pub async fn write(&self) -> Result<Transaction, StoreError> {
        self.prepare().await?;
        self.database.begin().await
    }

    /// Migrates now. Call it before using these tables inside another feature's transaction.
    pub async fn prepare(&self) -> Result<(), StoreError> {
        if self.ready.initialized() {
            return Ok(());
        }
        // Callers take turns at `get_or_try_init`; each must fail promptly while the database is down.
        drop(self.database.0.readers.acquire().await?);
        let migrate = || async {
            self.database.check_cluster().await?;
            self.schema.migrate(&self.database).await
        };
        self.ready.get_or_try_init(|| Box::pin(migrate())).await.copied()
    }
}

/// Rolls back unless committed. Run queries on `&mut *transaction`.
pub struct Transaction {
    inner: sqlx::Transaction<'static, Any>,
    /// `None` for PostgreSQL.
    turn: Option<Turn>,
}

impl Transaction {
    /// [`placeholders`] for a query that has no others. SQLite searches for each `$n` by name, on every run,
    /// which makes a long list quadratic, so it gets `?`.
    pub fn parameters(&self, rows: usize, columns: usize) -> String {
        parameters(self.turn.is_some(), rows, columns)
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        Ok(self.inner.commit().await?)
    }
}

impl Deref for Transaction {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.inner
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }
}

/// `($1,$2),($3,$4)` for `(1, 2, 2)`. With one row it is the list for an `IN`.
pub fn placeholders(first: usize, rows: usize, columns: usize) -> String {
    let mut text = String::new();
    for index in 0..rows * columns {
        let before = match (index, index % columns) {
            (0, _) => "(",
            (_, 0) => "),(",
            _ => ",",
        };
        _ = write!(text, "{before}${}", first + index);
    }
    text + ")"
}

fn parameters(is_sqlite: bool, rows: usize, columns: usize) -> String {
    match is_sqlite {
        true => vec![format!("({})", vec!["?"; columns].join(",")); rows].join(","),
        false => placeholders(1, rows, columns),
    }
}

fn pool(url: &str, size: u32, setup: &'static str) -> Result<AnyPool, StoreError> {
    AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        // The test is what notices a dead or hung server. A file needs none.
        .test_before_acquire(!url.starts_with("sqlite:"))
        .after_connect(move |connection, _| {
            Box::pin(async move { sqlx::Executor::execute(connection, setup).await.map(drop) })
        })
        .connect_lazy(url)
        .map_err(|error| StoreError::Settings(format!("the database URL is not valid: {error}")))
}

fn sqlite_url(path: &str) -> Result<(String, Box<Path>), StoreError> {
    let path = path.strip_suffix("?mode=rwc").unwrap_or(path);
    let refuse = |why: &str| StoreError::Settings(format!("the SQLite database `{path}` {why}"));
    if path.is_empty() || path.contains(":memory:") || path.contains('?') {
        return Err(refuse("must be a file with no options, as in sqlite:ringway.db"));
    }
    let file = std::path::absolute(path).map_err(|error| refuse(&error.to_string()))?;
    if file.is_dir() || !file.parent().is_some_and(Path::is_dir) {
        return Err(refuse("must be a file in a directory that exists"));
    }
    let url = url::Url::from_file_path(&file).map_err(|()| refuse("is not a usable path"))?;
    Ok((format!("sqlite://{}?mode=rwc", url.path()), file.into()))
}

fn postgres_url(url: &str, password: Option<&Secret>) -> Result<String, StoreError> {
    let mut url = url::Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"))
        .ok_or_else(|| {
        StoreError::Settings("the database URL must be sqlite:PATH or postgres://USER@HOST:PORT/NAME".into())
    })?;
    if let Some(password) = password {
        url.query_pairs_mut().append_pair("password", password.expose());
    }
    Ok(url.into())
}
