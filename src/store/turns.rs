//! Makes the processes that share a SQLite file take turns at writing.
//!
//! SQLite's own lock will not do under load. Its waiters poll ever more slowly, so a busy node starves them.
//! It is also released before the checkpoint, so the next writer keeps the WAL from ever starting over.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};

const POLL: Duration = Duration::from_millis(1);

pub struct Turns {
    within_process: Arc<Mutex<()>>,
    /// Locked by whoever writes next, so that the last writer has to queue behind them.
    next: PathBuf,
    /// Locked by whoever writes now.
    current: PathBuf,
}

/// Lasts until it is dropped, or its process dies.
pub struct Turn {
    _current: File,
    _within_process: OwnedMutexGuard<()>,
}

impl Turns {
    pub fn new(database: &Path) -> Self {
        let [next, current] = ["next", "turn"].map(|name| database.with_added_extension(name));
        Self { within_process: Arc::default(), next, current }
    }

    pub async fn wait(&self) -> io::Result<Turn> {
        let within_process = self.within_process.clone().lock_owned().await;
        let _next = lock(&self.next).await?;
        Ok(Turn { _current: lock(&self.current).await?, _within_process: within_process })
    }
}

/// Polls, because a blocked thread could not be given up on.
async fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_last_writer_queues_behind_one_that_waits() {
        let dir = tempfile::tempdir().unwrap();
        let [busy, other] = [(); 2].map(|()| Turns::new(&dir.path().join("ringway.db")));
        let writing = busy.wait().await.unwrap();
        let mut waiting = Box::pin(other.wait());
        assert!((&mut waiting).now_or_never().is_none());
        drop(writing);
        assert!(busy.wait().now_or_never().is_none());
        drop(waiting.await.unwrap());
        busy.wait().await.unwrap();
    }
}
