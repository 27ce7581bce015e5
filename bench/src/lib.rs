//! An open-loop generator of numbered WebSocket traffic, for ringway's benchmarks and tests.
//!
//! ```no_run
//! # use ringway_bench::{Graph, Load, Plan};
//! # async fn example(nodes: Vec<String>) -> anyhow::Result<()> {
//! let load = Load::start(Plan::new(Graph::friends(200, 10, 1), nodes, "token secret")).await?;
//! load.flow(5_000).await?;
//! load.period("resize").await;
//! // ...do something to the cluster...
//! load.flow(5_000).await?;
//! load.finish().await.assert_undisturbed();
//! # Ok(())
//! # }
//! ```

pub mod dialect;
mod graph;
mod load;
pub mod nearby;
pub mod search;

pub use graph::Graph;
pub use load::{Counts, Latency, Load, Loss, Plan, Report};
