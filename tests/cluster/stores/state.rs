use futures_util::future::try_join_all;
use ringway::cluster::{Access, Secret};
use ringway::local::{Proxy, Redis, RedisCluster, Scratch, Sentinel};
use ringway::store::{Command, Script, StateRedis, StoreError};

use super::{cluster_url, sentinel_url, state};
use crate::support::{eventually, eventually_eq};

static COUNT: Script = Script::new("return redis.call('INCR', KEYS[1])");

async fn count(redis: &StateRedis, key: &str) -> Result<u64, StoreError> {
    redis.run(COUNT.call(&[key])).await
}

#[tokio::test]
async fn commands_keep_their_order_and_none_runs_twice() {
    let server = Redis::start().await.unwrap();
    let proxy = Proxy::start(server.address()).await.unwrap();
    let redis = state(&format!("redis://{}", proxy.address()));
    let calls: Vec<_> = (0..2000).map(|_| redis.run::<u64>(COUNT.call(&["n"]))).collect();
    assert_eq!(try_join_all(calls).await.unwrap(), Vec::from_iter(1..=2000));

    server.query::<()>(&["SCRIPT", "FLUSH"]).await.unwrap();
    assert_eq!(count(&redis, "n").await.unwrap(), 2001);

    // The command times out here, yet runs once the server wakes.
    server.pause();
    assert!(count(&redis, "n").await.is_err());
    server.resume();
    eventually("a new connection", async || count(&redis, "other").await.is_ok()).await;
    assert!(server.query::<u64>(&["GET", "n"]).await.unwrap() <= 2002);

    server.kill();
    assert!(count(&redis, "n").await.is_err());
    server.restart().await.unwrap();
    eventually_eq("the empty server", Some(1), async || count(&redis, "n").await.ok()).await;
}

#[tokio::test]
async fn credentials_tls_and_the_database_number_are_used() {
    let dir = Scratch::new().unwrap();
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    std::fs::write(&cert, certified.cert.pem()).unwrap();
    std::fs::write(&key, certified.signing_key.serialize_pem()).unwrap();
    let files = ["--tls-cert-file", cert.to_str().unwrap(), "--tls-key-file", key.to_str().unwrap()];
    let rules = ["--tls-auth-clients", "no", "--requirepass", "hunter2"];
    let server = Redis::start_tls(&[files, rules].concat()).await.unwrap();

    let trusting = Access { ca_file: Some(cert), ..Access::default() };
    let open = |url: String, access: &Access| StateRedis::new(&url, access, String::new()).unwrap();
    let by_setting = Access { password: Some(Secret::new("hunter2")), ..trusting.clone() };
    assert_eq!(count(&open(server.url(), &by_setting), "n").await.unwrap(), 1);
    let by_url = open(format!("rediss://:hunter2@{}/3", server.address()), &trusting);
    assert_eq!(count(&by_url, "n").await.unwrap(), 1);

    let wrong = open(format!("rediss://:hunter3@{}", server.address()), &trusting);
    let error = count(&wrong, "n").await.unwrap_err().to_string();
    assert!(!error.contains("hunter"), "{error}");
    assert!(
        count(&open(format!("rediss://:hunter2@{}", server.address()), &Access::default()), "n")
            .await
            .is_err()
    );
}

#[tokio::test]
async fn follows_a_planned_sentinel_failover() {
    let servers = Sentinel::start().await.unwrap();
    let redis = state(&sentinel_url(&servers));
    count(&redis, "n").await.unwrap();
    let failover = ["SENTINEL", "FAILOVER", Sentinel::SERVICE];
    eventually("the failover to start", async || servers.sentinel.query::<()>(&failover).await.is_ok()).await;
    eventually("writes to reach only the new primary", async || {
        let key = rand::random::<u64>().to_string();
        count(&redis, &key).await.is_ok()
            && servers.replica.query(&["EXISTS", &key]).await.unwrap()
            && !servers.primary.query::<bool>(&["EXISTS", &key]).await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn sentinels_may_have_no_password_or_their_own() {
    let servers = Sentinel::start().await.unwrap();
    servers.primary.query::<()>(&["CONFIG", "SET", "requirepass", "data"]).await.unwrap();
    servers.sentinel.query::<()>(&["SENTINEL", "SET", Sentinel::SERVICE, "auth-pass", "data"]).await.unwrap();
    let url = sentinel_url(&servers).replace("://", "://:data@");
    assert_eq!(count(&state(&url), "n").await.unwrap(), 1);

    servers.sentinel.query::<()>(&["ACL", "SETUSER", "default", ">guard"]).await.unwrap();
    assert!(count(&state(&url), "n").await.is_err());
    assert_eq!(count(&state(&format!("{url}?sentinel_password=guard")), "n").await.unwrap(), 2);
}

#[tokio::test]
async fn reads_across_slots_and_follows_a_slot_that_moves() {
    let servers = RedisCluster::start(false).await.unwrap();
    let redis = state(&cluster_url(&servers));
    let keys: Vec<_> = (0..3000).map(|index| format!("key{index}")).collect();
    let writes = keys.iter().step_by(2).map(|key| redis.run::<()>(Command::new("SET", key).arg(key)));
    try_join_all(writes).await.unwrap();
    let expected: Vec<_> = keys
        .iter()
        .enumerate()
        .map(|(index, key)| (index % 2 == 0).then(|| key.clone().into_bytes()))
        .collect();
    assert_eq!(redis.get_many(&keys).await.unwrap(), expected);

    // {b} is slot 3300, on the first primary.
    let (from, to) = (&servers.primaries[0], &servers.primaries[1]);
    let id = async |server: &Redis| server.query::<String>(&["CLUSTER", "MYID"]).await.unwrap();
    let set_slot = async |server: &Redis, how, id: String| {
        server.query::<()>(&["CLUSTER", "SETSLOT", "3300", how, &id]).await.unwrap();
    };
    assert_eq!(count(&redis, "{b}").await.unwrap(), 1);
    set_slot(to, "IMPORTING", id(from).await).await;
    set_slot(from, "MIGRATING", id(to).await).await;
    for key in from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", "3300", "100"]).await.unwrap() {
        let port = to.address().port().to_string();
        from.query::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "10000"]).await.unwrap();
    }
    assert_eq!(count(&redis, "{b}").await.unwrap(), 2);
    set_slot(to, "NODE", id(to).await).await;
    set_slot(from, "NODE", id(to).await).await;
    assert_eq!(count(&redis, "{b}").await.unwrap(), 3);

    servers.primaries[2].pause();
    eventually("a hung primary to be given up", async || count(&redis, "{a}").await.is_err()).await;
    servers.primaries[2].resume();
    eventually("it to be used again", async || count(&redis, "{a}").await.is_ok()).await;
}
