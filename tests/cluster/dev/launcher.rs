//! The other tests trust these faults to be real.

use std::time::{Duration, Instant};

use ringway::Router;
use ringway::local::{
    Cluster, Etcd, EtcdOptions, Metrics, Port, Postgres, Proxy, Redis, RedisCluster, Sentinel,
};
use sqlx::Connection;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::{eventually_eq, soon};

#[tokio::test]
async fn etcd_keeps_restores_and_loses_data_as_asked() {
    let etcd = Etcd::start_with(EtcdOptions { members: 3, ..EtcdOptions::default() }).await.unwrap();
    let read =
        async || etcd.etcdctl(&["get", "key", "--print-value-only", "--command-timeout=60s"]).await.unwrap();
    etcd.etcdctl(&["put", "key", "old"]).await.unwrap();
    assert_eq!(etcd.etcdctl(&["member", "list"]).await.unwrap().lines().count(), 3);

    let etcd_alone = Etcd::start().await.unwrap();
    etcd_alone.etcdctl(&["put", "key", "old"]).await.unwrap();
    let snapshot = etcd_alone.snapshot().await.unwrap();
    etcd.etcdctl(&["put", "key", "new"]).await.unwrap();
    etcd.compact().await.unwrap();
    assert!(etcd.etcdctl(&["get", "key", "--rev=2"]).await.unwrap_err().to_string().contains("compacted"));
    etcd.restart().await.unwrap();
    assert_eq!(read().await, "new\n");
    etcd.restore(&snapshot).await.unwrap();
    assert_eq!(read().await, "old\n");
    etcd.wipe().await.unwrap();
    assert_eq!(read().await, "");
}

#[tokio::test]
async fn a_server_keeps_its_port_and_leaves_nothing() {
    let redis = Redis::start().await.unwrap();
    let (first_pid, dir) = (redis.pid(), redis.dir().to_owned());
    redis.kill();
    assert!(TcpStream::connect(redis.address()).await.is_err());
    redis.restart().await.unwrap();
    assert_ne!(redis.pid(), first_pid);
    assert_eq!(redis.query::<String>(&["PING"]).await.unwrap(), "PONG");
    drop(redis);
    assert!(!dir.exists());

    let error = Redis::start_with(&["--no-such-setting", "1"]).await.unwrap_err().to_string();
    assert!(error.contains("no-such-setting"), "{error}");
}

#[tokio::test]
async fn sentinel_and_redis_cluster_fail_over() {
    let (sentinel, cluster) = tokio::try_join!(Sentinel::start(), RedisCluster::start(true)).unwrap();
    sentinel.primary.kill();
    cluster.primaries[0].kill();
    for replica in [&sentinel.replica, &cluster.replicas[0]] {
        let promoted = async || {
            replica
                .query::<String>(&["INFO", "replication"])
                .await
                .is_ok_and(|info| info.contains("role:master"))
        };
        eventually_eq("a promotion", true, promoted).await;
    }
}

#[tokio::test]
async fn postgres_keeps_data_across_a_crash() {
    let postgres = Postgres::start().await.unwrap();
    let connect = async || sqlx::PgConnection::connect(&postgres.url()).await.unwrap();
    sqlx::query("CREATE TABLE kept AS SELECT 7 AS n").execute(&mut connect().await).await.unwrap();
    postgres.restart().await.unwrap();
    let n: i32 = sqlx::query_scalar("SELECT n FROM kept").fetch_one(&mut connect().await).await.unwrap();
    assert_eq!(n, 7);
}

struct Link(BufReader<TcpStream>);

impl Link {
    async fn open(proxy: &Proxy, name: &str) -> Self {
        let mut link = Self(BufReader::new(TcpStream::connect(proxy.address()).await.unwrap()));
        link.send(&format!("CLIENT SETNAME ringway:{name}")).await;
        link
    }

    async fn send(&mut self, command: &str) {
        self.0.write_all(format!("{command}\r\n").as_bytes()).await.unwrap();
    }

    /// Empty once closed.
    async fn line(&mut self) -> String {
        let mut line = String::new();
        let _ = soon("a reply", self.0.read_line(&mut line)).await;
        line.trim().into()
    }

    async fn ask(&mut self, command: &str) -> String {
        self.send(command).await;
        self.line().await
    }
}

#[tokio::test]
async fn the_proxy_hurts_only_the_chosen_links() {
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.address()).await.unwrap();
    let (mut hurt, mut spared) = (Link::open(&proxy, "a:sub").await, Link::open(&proxy, "b:sub").await);
    assert_eq!([hurt.line().await, spared.line().await], ["+OK", "+OK"]);

    proxy.node("a").delay(Duration::from_millis(50));
    let asked = Instant::now();
    assert_eq!(hurt.ask("INCR n").await, ":1");
    assert!(asked.elapsed() >= Duration::from_millis(100));

    proxy.node("a").stall();
    hurt.send("INCR n").await;
    assert_eq!(spared.ask("INCR n").await, ":2");
    proxy.heal();
    assert_eq!(hurt.line().await, ":3");

    proxy.subscriber("a").swallow();
    hurt.send("INCR n").await;
    assert_eq!(spared.ask("INCR n").await, ":4");
    proxy.heal();
    assert_eq!(hurt.line().await, "");

    proxy.node("a").refuse();
    assert_eq!(Link::open(&proxy, "a:pub").await.line().await, "");
    assert_eq!(spared.ask("INCR n").await, ":5");
    proxy.cut();
    assert_eq!(spared.line().await, "");
    assert_eq!(Link::open(&proxy, "b:sub").await.line().await, "+OK");
}

#[test]
fn metrics_add_up_by_name_and_label() {
    let metrics = Metrics("# TYPE a counter\na{x=\"1\",y=\"no pong\"} 2\na{x=\"2\"} 3\na_b 7\n".into());
    assert_eq!(
        ["a", "a{y=\"no pong\"}", "a_b", "c"].map(|selector| metrics.sum(selector)),
        [5.0, 2.0, 7.0, 0.0]
    );
}

#[tokio::test]
async fn routers_join_a_cluster_through_its_proxies_and_follow_a_resize() {
    let builder = Cluster::builder().spares(1).standbys(1).shard_proxies().etcd_proxies();
    let mut cluster = builder.start().await.unwrap();
    let router = Router::connect(cluster.router_options("a").await.unwrap()).await.unwrap();
    cluster.resize(3).await.unwrap();
    let snapshot = router.snapshot().unwrap();
    assert_eq!(
        (snapshot.state.as_ref().unwrap().to.to_string(), snapshot.standbys.len()),
        ("p_1 p_2 p_3".into(), 1)
    );
}

#[test]
fn a_preferred_port_goes_to_one_launcher() {
    let wanted = Port::free().unwrap();
    let [first, second] = [(); 2].map(|()| Port::preferring(Some(wanted.number())).unwrap());
    assert_eq!(first.number(), wanted.number());
    assert_ne!(second.number(), wanted.number());
}
