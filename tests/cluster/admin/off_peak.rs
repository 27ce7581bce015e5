//! Resizes that wait for their moment.

use ringway::cluster::unix_millis;

use super::*;
use crate::traffic::{Traffic, cluster};

const DAY: u64 = 24 * 3600;

/// The time of day at +05:30.
fn clock(unix_seconds: u64) -> String {
    let second = (unix_seconds + 5 * 3600 + 1800) % DAY;
    format!("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60)
}

#[tokio::test]
async fn a_window_is_waited_for_and_the_plan_is_made_again() {
    let cluster = Cluster::builder().spares(3).start().await.unwrap();
    // These windows last 23 hours, so nearly all of them cross midnight.
    let apply_at = |opens: u64, ring: &str| {
        start(
            &cluster,
            &format!("apply {ring} -y --window {}-{} --tz +05:30", clock(opens), clock(opens + DAY - 3600)),
        )
    };
    let now = || unix_millis() / 1000;
    apply_at(now() - 22 * 3600, "--size 3").end().await.expect(0, &["Wrote a ring of 3"]);

    let mut overtaken = apply_at(now() + 1800, "--size 5");
    overtaken.until_it_says("for the window").await;
    cluster.put_ring(2).await.unwrap();
    overtaken.end().await.expect(CONFLICT, &["someone else"]);

    let mut doomed = apply_at(now() + 8, "p_1 p_5");
    doomed.until_it_says("Keep this running").await;
    cluster.shards[4].kill();
    doomed.end().await.expect(REFUSED, &["Planning again", "p_5 is unreachable"]);

    let opens = now() + 3;
    apply_at(opens, "--size 3").end().await.expect(0, &["Planning again"]);
    assert!(now() >= opens);
    assert_eq!(wanted(&cluster).await, "p_1 p_2 p_3");
}

#[tokio::test]
async fn a_shrink_waits_until_the_load_has_fallen() {
    let traffic = Traffic::start(cluster(1)).await;
    let mut apply =
        start(&traffic.cluster, "apply p_1 -y --when-below 80 --quiet-for 2s --shard-capacity 150");
    apply.until_it_says("the ring takes").await;
    // Three seconds of deliveries, from 250 publishes a second.
    traffic.load.flow(6000).await.unwrap();
    assert_eq!(wanted(&traffic.cluster).await, "p_1 p_2");
    traffic.load.set_rate(50.0).await;
    apply.end().await.expect(0, &["Planning again", "the ring has 1 shard"]);
    traffic.load.settle().await.assert_undisturbed();
}
