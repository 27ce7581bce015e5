//! `node drain` and `node evict`.

use std::{fmt, time::Duration};

use ringway::cluster::{Registration, Snapshot};
use serde::Serialize;

use crate::{
    failure::{Kind, Result},
    settings::Cluster,
    text,
    typed::{self, number},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have a node turn unready, send its clients elsewhere and exit, as on SIGTERM
    Drain {
        /// The node's name, or its ID if two share the name
        name: String,
        /// Return only when the node has left
        #[arg(long)]
        wait: bool,
        /// Stop waiting after this long
        #[arg(long, value_name = "TIME", value_parser = number::time, default_value = "5m", requires = "wait")]
        timeout: Duration,
    },
    /// Stop a handover from waiting for a wedged node
    Evict {
        /// The node's name, or its ID if two share the name
        name: String,
    },
}

#[derive(Serialize)]
pub struct Report {
    outcome: Outcome,
    name: String,
    id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Draining,
    Drained,
    Evicted,
}

pub async fn run(cluster: &Cluster, command: Command) -> Result<Report> {
    let (Command::Drain { name, .. } | Command::Evict { name }) = &command;
    let snapshot = cluster.etcd.snapshot().await?;
    let node = find(&snapshot, typed::bare(name))?;
    let name = &node.name;
    let outcome = match command {
        Command::Drain { wait, timeout, .. } => {
            if snapshot.nodes.iter().all(|other| other.id == node.id || other.drain_requested) {
                cluster
                    .console
                    .note(format!("{name} is the last node that serves; its clients have nowhere to go."));
                cluster.console.confirm(&format!("Drain {name}?"))?;
            }
            cluster.etcd.request_drain(node).await?;
            if wait { left(cluster, node, timeout).await? } else { Outcome::Draining }
        }
        Command::Evict { .. } => {
            cluster.console.note(format!(
                "If the ring changes without {name}, its clients miss messages until it sends them elsewhere."
            ));
            cluster.console.confirm(&format!("Evict {name}?"))?;
            cluster.etcd.evict(node).await?;
            Outcome::Evicted
        }
    };
    Ok(Report { outcome, name: name.clone(), id: node.id.clone() })
}

async fn left(cluster: &Cluster, node: &Registration, timeout: Duration) -> Result<Outcome> {
    cluster.console.note(format!("Waiting for {} to leave.", node.name));
    let leaving = async {
        let is_gone = |snapshot: Snapshot| snapshot.nodes.iter().all(|other| other.id != node.id);
        while !cluster.etcd.snapshot().await.is_ok_and(is_gone) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Outcome::Drained
    };
    tokio::time::timeout(timeout, leaving).await.map_err(|_| {
        Kind::Unfinished
            .because(format!("{} was asked to drain, but has not left", node.name))
            .next("see its log")
    })
}

fn find<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Registration> {
    let matches: Vec<_> = snapshot.nodes.iter().filter(|node| node.name == name || node.id == name).collect();
    match matches[..] {
        [node] => Ok(node),
        [] if snapshot.nodes.is_empty() => Err(Kind::BadInput.because("no node is running")),
        [] => Err(Kind::BadInput
            .because(format!("no node is named {name}"))
            .next(format!("choose from {}", text::list(snapshot.nodes.iter().map(|node| &node.name))))),
        _ => Err(Kind::BadInput.because(format!("{} nodes are named {name}", matches.len())).next(format!(
            "give the ID of one: {}",
            text::list(matches.iter().map(|node| format!(
                "{} (started {})",
                node.id,
                text::moment(node.started_at)
            )))
        ))),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.outcome {
            Outcome::Draining => writeln!(f, "Asked {name} to drain. It exits when its clients have gone."),
            Outcome::Drained => writeln!(f, "{name} has drained and left the cluster."),
            Outcome::Evicted => {
                writeln!(f, "Evicted {name}. Restart it: if it is alive, it registers again by itself.")
            }
        }
    }
}
