//! `info`: asks every node for its counts, over the ring, and lists those that answer in time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::api::Methods;
use crate::gateway::{Gateway, publish_error};
use crate::protocol::{Empty, Error, ErrorCode};
use crate::router::{Event, Router, Sink};

/// Only nodes that serve clients have this in their registration; a library's `Router` does not answer.
pub const PUBLIC_URL_DETAIL: &str = "public_url";

/// A question holds the number of the channel to answer on. The names carry the format's version.
const QUESTIONS: &str = "~info:1";
const ANSWERS: &str = "~info:1:";
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_WAITING_QUESTIONS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Node {
    uid: String,
    name: String,
    version: String,
    num_clients: usize,
    num_users: usize,
    num_channels: usize,
    num_subs: usize,
    /// Seconds.
    uptime: u64,
}

#[derive(Serialize)]
struct Info {
    nodes: Vec<Node>,
}

struct Questions(mpsc::Sender<u64>);

impl Sink for Questions {
    fn deliver(&self, _: u64, event: Event) {
        if let Event::Message(message) = event
            && let Ok(number) = serde_json::from_slice(&message.data)
        {
            _ = self.0.try_send(number);
        }
    }
}

/// Adds the method, and starts to answer other nodes.
pub fn start(name: &str, router: &Router, gateway: &Gateway, methods: &mut Methods) {
    methods.add_with(router, "info", async |router, Empty {}| ask(&router).await);

    let (name, router, gateway, started) = (name.to_owned(), router.clone(), gateway.clone(), Instant::now());
    let (sender, mut questions) = mpsc::channel(MAX_WAITING_QUESTIONS);
    router.attach(QUESTIONS.into(), Arc::new(Questions(sender)), 0);
    tokio::spawn(async move {
        while let Some(number) = questions.recv().await {
            let load = gateway.load();
            let node = Node {
                uid: router.id(),
                name: name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                num_clients: load.connections,
                num_users: load.users,
                num_channels: load.channels,
                num_subs: load.subscriptions,
                uptime: started.elapsed().as_secs(),
            };
            let answer = serde_json::to_vec(&node).expect("counts serialise");
            _ = router.publish(&format!("{ANSWERS}{number}"), answer).await;
        }
    });
}

async fn ask(router: &Router) -> Result<Info, Error> {
    let number = rand::random::<u64>();
    let answers = router.subscribe(&format!("{ANSWERS}{number}")).await;
    let mut answers = answers.map_err(|error| ErrorCode::Internal.because(error))?;
    router.publish(QUESTIONS, number.to_string()).await.map_err(publish_error)?;

    let snapshot = router.snapshot().unwrap_or_default();
    let servers = snapshot.nodes.iter().filter(|node| node.details.contains_key(PUBLIC_URL_DETAIL));
    let mut awaited: BTreeSet<_> = servers.map(|node| node.id.clone()).chain([router.id()]).collect();
    let (mut nodes, deadline) = (Vec::new(), tokio::time::Instant::now() + PATIENCE);
    while !awaited.is_empty()
        && let Ok(Some(event)) = tokio::time::timeout_at(deadline, answers.next()).await
    {
        if let Event::Message(message) = event
            && let Ok(node) = serde_json::from_slice::<Node>(&message.data)
        {
            awaited.remove(&node.uid);
            nodes.push(node);
        }
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Info { nodes })
}
