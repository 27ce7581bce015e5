//! What the tests share: our programs, waits, a WebSocket client and HTTP calls.

mod client;
mod http;
mod programs;
mod protobuf;

use ringway::local::{Cluster, ClusterBuilder, PATIENCE, wait_for};

pub use self::client::{Client, Closed, Encoding};
pub use self::http::{api, api_error, api_reply};
pub use self::programs::{chromium, ring_admin, ringway};
pub use ringway::local::http;

/// A cluster with this many nodes.
pub fn cluster(nodes: usize) -> ClusterBuilder {
    Cluster::builder().nodes(nodes, ringway())
}

/// Waits until `holds` says so.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_eq(what, true, async || holds().await).await;
}

/// Waits until `read` gives `wanted`. A failure shows the last value.
pub async fn eventually_eq<T: PartialEq + std::fmt::Debug>(
    what: &str,
    wanted: T,
    read: impl AsyncFnMut() -> T,
) {
    let read = tokio::sync::Mutex::new(read);
    let outcome = wait_for(what, || async {
        let found = (*read.lock().await)().await;
        anyhow::ensure!(found == wanted, "wanted {wanted:?}, found {found:?}");
        Ok(())
    });
    outcome.await.unwrap_or_else(|error| panic!("{error:#}"));
}

/// Awaits `future`, and fails the test if it takes too long.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
