//! A node's clients as a whole: churn, draining, and a node that is not fit to serve.

use std::time::Instant;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::*;
use crate::support::{eventually, http, soon};

/// Set `RINGWAY_TEST_CONNECTS` for a longer run, and `--nocapture` to see the memory after each round.
#[tokio::test]
async fn churn_through_resizes_leaves_nothing_behind() {
    const ROUNDS: u64 = 5;
    let connects = std::env::var("RINGWAY_TEST_CONNECTS").map_or(1500, |count| count.parse().unwrap());
    let cluster = open_cluster(1, "").spares(2).start().await.unwrap();
    let node = &cluster.nodes[0];
    let visit = async |number: u64| {
        let mut client = Client::open(node, Encoding::BOTH[number as usize % 2]).await;
        let connect = json!({"id": 1, "connect": {"token": cluster.token(&format!("user{number}"))}});
        client.send_all(&[vec![connect], subscribes(number..number + 3)].concat()).await;
        // Some go at once, some while subscribing, some subscribed, and some with a close frame.
        for id in [1, 1000 + number].into_iter().take(number as usize % 5) {
            client.reply(id).await;
        }
        if number % 5 == 4 {
            client.socket.close(None).await.unwrap();
        }
    };
    let mut after_rounds = Vec::new();
    for round in 0..ROUNDS {
        let numbers = round * connects / ROUNDS..(round + 1) * connects / ROUNDS;
        let (resized, ()) = tokio::join!(
            cluster.resize(2 + (round as usize + 1) % 3),
            stream::iter(numbers).for_each_concurrent(50, visit)
        );
        resized.unwrap();
        for gauge in ["connections", "users", "subscriptions", "buffered_bytes"] {
            metric_reaches(node, &format!("ringway_{gauge}"), 0).await;
        }
        eventually_eq("Redis's channels", 0, async || redis_channels(&cluster, "c*").await).await;
        let metrics = node.metrics().await.unwrap();
        let used = ["process_resident_memory_bytes", "process_open_fds", "ringway_tasks"]
            .map(|name| metrics.sum(name));
        println!("round {round}: memory, descriptors and tasks are {used:?}");
        after_rounds.push(used);
    }
    // Rounds 1 and 4 end on the same ring.
    let ([memory, descriptors, tasks], last) = (after_rounds[1], after_rounds[4]);
    assert!(memory > 0.0 && last[0] < memory + 4e6, "{after_rounds:?}");
    assert!(last[1] < descriptors + 20.0 && last[2] < tasks + 20.0, "{after_rounds:?}");

    let mut client = Client::user(&cluster, 0, "alice").await;
    client.subscribe("c1").await;
    assert_eq!(redis_channels(&cluster, "c*").await, 1);
}

#[tokio::test]
async fn a_drain_refuses_first_then_closes_gradually_and_ends_despite_a_deaf_client() {
    let cluster = open_cluster(1, "workers = 1").start().await.unwrap();
    let node = &cluster.nodes[0];
    let users: Vec<_> = (0..300).map(|number| format!("user{number}")).collect();
    let clients = join_all(users.iter().map(|user| Client::user(&cluster, 0, user))).await;
    let _deaf = Client::user(&cluster, 0, "deaf").await;

    let exit = node.terminate();
    let closes = join_all(clients.into_iter().map(async |mut client| {
        assert_eq!(client.closed().await, closed(3001, "shutdown"));
        Instant::now()
    }));
    let (closes, ()) = tokio::join!(closes, async {
        metric_reaches(node, "ringway_draining", 1).await;
        assert_eq!(listener::refusal(node, &[]).await, (503, "shutdown\n".into()));
        assert_eq!(http().get(node.internal_url("/readyz")).send().await.unwrap().status(), 503);
    });
    let spread = *closes.iter().max().unwrap() - *closes.iter().min().unwrap();
    assert!(spread.as_millis() > 500, "all were closed within {spread:?}");
    assert!(exit.await.unwrap().success());
}

#[tokio::test]
async fn a_node_takes_no_client_until_it_is_ready() {
    let mut cluster = open_cluster(0, "").start().await.unwrap();
    cluster.etcd.pause();
    cluster.spawn_node(|_| ()).await.unwrap();
    let node = &cluster.nodes[0];
    eventually("the listener", async || node.metrics().await.is_ok()).await;
    assert_eq!(listener::refusal(node, &[]).await, (503, "node not ready\n".into()));
    cluster.etcd.resume();
    node.ready().await.unwrap();
    Client::user(&cluster, 0, "alice").await.subscribe("news").await;
}

#[tokio::test]
async fn a_node_that_missed_a_ring_change_sends_its_clients_elsewhere() {
    let short_lease = |node: &mut ringway::local::NodeOptions| node.args.push("--lease-ttl=2s".into());
    let cluster = open_cluster(2, "").spares(1).etcd_proxies().each_node(short_lease).start().await.unwrap();
    let mut client = Client::user(&cluster, 1, "alice").await;
    cluster.etcd_proxy("node-2").refuse();
    cluster.etcd_proxy("node-2").cut();
    cluster.put_ring(3).await.unwrap();
    assert_eq!(soon("the close", client.closed()).await, closed(3011, "node missed a ring change"));
}
