use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringway::features::sessions::{Change, ChangeKind, Member, Sessions};
use ringway::local::{Proxy, Redis};

use super::state;
use crate::support::{eventually, eventually_eq};

const LEASE: Duration = Duration::from_secs(3);

/// What all the nodes of a test have reported.
#[derive(Clone, Default)]
struct Reports(Arc<Mutex<Vec<Change>>>);

impl Reports {
    fn node(&self, url: &str) -> Sessions {
        let reports = self.clone();
        Sessions::start(&state(url), "test", LEASE, move |change| reports.0.lock().push(change))
    }

    /// Kind, user, whether the user changed and whether the group did.
    fn take(&self) -> Vec<(ChangeKind, String, bool, bool)> {
        let brief =
            |change: Change| (change.kind, change.member.user, change.user_changed, change.group_changed);
        self.0.lock().drain(..).map(brief).collect()
    }

    fn count(&self, wanted: impl Fn(&Change) -> bool) -> usize {
        self.0.lock().iter().filter(|change| wanted(change)).count()
    }
}

fn member(user: &str) -> Member {
    Member { user: user.into(), info: b"1:\0\xff"[..].into() }
}

#[tokio::test]
async fn first_joins_and_last_leaves_are_reported_once_across_nodes() {
    use ChangeKind::{Joined, Left};
    let (server, reports) = (Redis::start().await.unwrap(), Reports::default());
    let (one, two) = (reports.node(&server.url()), reports.node(&server.url()));
    let (group, alice) = ("}{ a:b", "3:é");
    let mut held = Vec::new();
    for (node, user) in [(&one, alice), (&two, alice), (&two, "bob")] {
        held.push(node.join(group, &member(user)));
        node.settled(group).await;
    }
    assert_eq!(one.count(group).await.unwrap(), (3, 2));
    assert_eq!(one.users(group).await.unwrap()[alice], 2);
    assert!(one.members(group).await.unwrap().contains(&member(alice)));
    assert_eq!(one.count("other").await.unwrap(), (0, 0));
    for (session, node) in held.into_iter().zip([&one, &two, &two]) {
        drop(session);
        node.settled(group).await;
    }
    let expected = [
        (Joined, alice.into(), true, true),
        (Joined, alice.into(), false, false),
        (Joined, "bob".into(), true, false),
        (Left, alice.into(), false, false),
        (Left, alice.into(), true, false),
        (Left, "bob".into(), true, true),
    ];
    assert_eq!(reports.take(), expected);
    assert_eq!(one.count(group).await.unwrap(), (0, 0));
}

#[tokio::test]
async fn a_silent_node_is_reaped_once_and_comes_back_by_itself() {
    let (server, reports) = (Redis::start().await.unwrap(), Reports::default());
    let proxy = Proxy::start(server.address()).await.unwrap();
    let silent = reports.node(&format!("redis://{}", proxy.address()));
    let others = [reports.node(&server.url()), reports.node(&server.url())];
    let _held: Vec<_> =
        (0..1200).map(|index| silent.join("big", &member(&(index % 600).to_string()))).collect();
    silent.flush().await;
    assert_eq!(reports.take().len(), 1200);

    proxy.refuse();
    eventually_eq("every session to expire", 1200, async || reports.count(|_| true)).await;
    assert_eq!(reports.count(|change| change.kind == ChangeKind::Expired && change.user_changed), 600);
    assert_eq!(reports.count(|change| change.group_changed), 1);
    assert_eq!(others[0].count("big").await.unwrap(), (0, 0));
    reports.take();

    proxy.heal();
    eventually_eq("them to be announced again", 1200, async || reports.count(|_| true)).await;
    assert_eq!(reports.count(|change| change.kind == ChangeKind::Joined && change.user_changed), 600);
}

#[tokio::test]
async fn what_a_node_dies_before_reporting_is_reported_by_its_reaper() {
    let (server, reports) = (Redis::start().await.unwrap(), Reports::default());
    // Its task ends between Redis's answer and the report.
    let doomed = Sessions::start(&state(&server.url()), "test", LEASE, |_| panic!("the node dies here"));
    let _alice = doomed.join("g", &member("alice"));
    let _others = [reports.node(&server.url()), reports.node(&server.url())];
    eventually_eq("the join and its end", 2, async || reports.count(|_| true)).await;
    let expected = [ChangeKind::Joined, ChangeKind::Expired].map(|kind| (kind, "alice".into(), true, true));
    assert_eq!(reports.take(), expected);
}

#[tokio::test]
async fn a_redis_that_stalls_or_loses_data_causes_no_false_report() {
    let (server, reports) = (Redis::start().await.unwrap(), Reports::default());
    let (one, two) = (reports.node(&server.url()), reports.node(&server.url()));
    let _alice = one.join("g", &member("alice"));
    let bob = two.join("g", &member("bob"));
    eventually_eq("both", 2, async || reports.count(|_| true)).await;
    server.query::<()>(&["SAVE"]).await.unwrap();
    reports.take();

    // Longer than the lease, and with a write whose answer is lost.
    server.pause();
    let _carol = one.join("g", &member("carol"));
    tokio::time::sleep(LEASE + Duration::from_secs(1)).await;
    server.resume();
    eventually("carol", async || reports.count(|_| true) > 0).await;
    drop(bob);
    eventually("bob", async || reports.count(|_| true) > 1).await;

    let users = async || {
        let mut users = Vec::from_iter(one.users("g").await.unwrap_or_default().into_keys());
        users.sort();
        users
    };
    // The snapshot has bob and lacks carol.
    server.restart().await.unwrap();
    eventually_eq("the repair", vec!["alice".to_owned(), "carol".into()], users).await;
    server.query::<()>(&["FLUSHALL"]).await.unwrap();
    eventually_eq("the refill", vec!["alice".to_owned(), "carol".into()], users).await;
    let expected =
        [(ChangeKind::Joined, "carol".into(), true, false), (ChangeKind::Left, "bob".into(), true, false)];
    assert_eq!(reports.take(), expected);
}
