//! Waiting on a condition.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// The limit on any one wait. Generous, because many clusters may start at once on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Retries `attempt` until it succeeds. Past [`PATIENCE`], the error names `what` and the last failure.
pub async fn wait_for<T, F: Future<Output = Result<T>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut failure = anyhow!("no answer");
    let retry = async {
        let mut pause = Duration::from_millis(5);
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => failure = error,
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    };
    let outcome = timeout(PATIENCE, retry).await;
    outcome.map_err(|_| failure.context(format!("gave up waiting for {what}")))
}
