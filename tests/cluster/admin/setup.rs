//! Registering servers, and reaching a cluster that has passwords and a prefix.

use ringway::{
    local::{Port, Redis},
    ring::RingEntry,
};
use serde_json::json;

use super::*;
use crate::support::cluster;

const PASSWORD: &str = "correct-horse";

#[tokio::test]
async fn unfit_servers_are_kept_out_of_the_ring() {
    let cluster = Cluster::builder().shards(0).start().await.unwrap();
    run(&cluster, "status").await.expect(0, &["no ring yet"]);
    run(&cluster, "locate alice").await.expect(REFUSED, &["shard add"]);
    let good = Redis::start().await.unwrap();
    let added = json(&cluster, &format!("shard add good {}", good.address())).await;
    assert_eq!((&added["address"], &added["findings"]), (&json!(good.url()), &json!([])));
    assert_eq!(json(&cluster, &format!("shard add good {}/3", good.url())).await["outcome"], "unchanged");
    assert_eq!(json(&cluster, "apply good -y").await["outcome"], "written");

    let bus = Port::free().unwrap();
    let bus = bus.number().to_string();
    let (replica, member, tight, muted, silent) = tokio::try_join!(
        Redis::start_replica(good.address()),
        async { Redis::start_with(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await },
        Redis::start_with(&["--client-output-buffer-limit", "pubsub", "1mb", "0", "0"]),
        Redis::start_with(&["--user", "default", "on", "nopass", "+@all", "resetchannels"]),
        Redis::start(),
    )
    .unwrap();
    silent.pause();
    for (url, cause) in [
        (replica.url(), "is a replica"),
        (member.url(), "cluster mode"),
        (tight.url(), "output-buffer limit of 1.0 MiB"),
        (muted.url(), "refuses PUBLISH"),
        (silent.url(), "did not answer"),
        (format!("{}/3", good.url()), "same server as good"),
        (format!("localhost:{}", good.address().port()), "same server as good"),
    ] {
        run(&cluster, &format!("shard add bad {url} --standby")).await.expect(REFUSED, &[cause]);
        cluster.keys().await.unwrap().add_shard("bad", &url.parse().unwrap()).await.unwrap();
        run(&cluster, "apply good bad -y").await.expect(REFUSED, &[cause]);
    }
    assert_eq!(wanted(&cluster).await, "good");

    let spare = Redis::start().await.unwrap();
    json(&cluster, &format!("shard add spare {}", spare.url())).await;
    cluster.keys().await.unwrap().add_shard("bad", &replica.url().parse().unwrap()).await.unwrap();
    assert_eq!(json(&cluster, "plan --size 2").await["to"], json!(["good", "spare"]));

    silent.resume();
    run(&cluster, &format!("shard add good {}", silent.url())).await.expect(REFUSED, &["replace good"]);
    json(&cluster, &format!("shard add bad {} --standby", silent.url())).await;
    run(&cluster, "plan good bad").await.expect(BAD_INPUT, &["is a standby"]);
    json(&cluster, "shard remove bad").await;
    run(&cluster, "plan good bad").await.expect(BAD_INPUT, &["unknown shard bad"]);
}

#[tokio::test]
async fn a_ring_of_140_shards_is_written_and_planned() {
    let cluster = Cluster::builder().shards(1).start().await.unwrap();
    let etcd = cluster.keys().await.unwrap();
    for number in 2..=141 {
        etcd.add_shard(&format!("p_{number}"), &cluster.shards[0].url().parse().unwrap()).await.unwrap();
    }
    // They are all one server, hence the force.
    json(&cluster, "apply --size 140 -y --force").await;
    let plan = json(&cluster, "plan --size 141").await;
    assert_eq!(plan["shards"][140]["name"], "p_141");
    let [moved, gained, least] =
        [&plan["moved_share"], &plan["shards"][140]["share_after"], &plan["least_moved_share"]]
            .map(|share| share.as_f64().unwrap());
    assert!((moved - gained).abs() < 1e-9 && (moved / least - 1.0).abs() < 0.1, "{moved} {gained} {least}");
    assert!(!etcd.snapshot().await.unwrap().wanted().unwrap().entries().contains(&RingEntry::from("p_141")));
}

#[tokio::test]
async fn a_nodes_settings_reach_its_cluster_and_no_password_is_printed() {
    let mut cluster = cluster(0).shards(0).start().await.unwrap();
    let start_locked = || Redis::start_with(&["--requirepass", PASSWORD]);
    let (one, other, third) = tokio::try_join!(start_locked(), start_locked(), start_locked()).unwrap();
    cluster.etcd.etcdctl(&["user", "add", &format!("root:{PASSWORD}")]).await.unwrap();
    cluster.etcd.etcdctl(&["auth", "enable"]).await.unwrap();
    let (secret, config) = (cluster.dir().join("secret"), cluster.dir().join("node.toml"));
    std::fs::write(&secret, format!("{PASSWORD}\r\n")).unwrap();
    let settings = format!("prefix = \"blue\"\n[etcd_access]\nuser = \"root\"\npassword_file = {secret:?}\n");
    std::fs::write(&config, &settings).unwrap();
    let configure = |node: &mut ringway::local::NodeOptions| {
        node.config = settings;
        node.env.push(("RINGWAY_SHARD_PASSWORD".into(), PASSWORD.into()));
    };
    cluster.spawn_node(configure).await.unwrap();

    let run_with = async |shard_password: &str, line: &str| {
        let mut command = ring_admin(&cluster);
        command.env("RINGWAY_CONFIG", &config).env("RINGWAY_SHARD_PASSWORD", shard_password);
        let ended = Running::start(command.args(line.split(' '))).end().await;
        assert!(!format!("{ended:?}").contains("horse"), "{ended:?}");
        ended
    };
    let add_first = format!("shard add p_1 {}", one.address());
    for wrong in ["", "wrong-horse"] {
        run_with(wrong, &format!("{add_first} --standby")).await.expect(REFUSED, &["RINGWAY_SHARD_PASSWORD"]);
    }
    run_with(PASSWORD, &add_first).await.expect(0, &[]);
    run_with(PASSWORD, "apply p_1 -y").await.expect(0, &[]);
    cluster.nodes[0].ready().await.unwrap();

    let with_password = |server: &Redis| format!("redis://:{PASSWORD}@{}", server.address());
    let changes = [
        format!("shard add p_2 {}", with_password(&other)),
        "apply --size 2".into(),
        format!("replace p_1 {}", with_password(&third)),
    ];
    for line in
        changes.iter().map(String::as_str).chain(["status --check", "history", "plan p_1", "locate alice"])
    {
        for format in ["-y", "-y --json"] {
            run_with(PASSWORD, &format!("{line} {format}")).await.expect(0, &[]);
        }
    }
    for line in ["shard remove", "plan", "replace", "shard add x redis://h"] {
        run_with(PASSWORD, &format!("{line} {}", with_password(&one))).await.expect(BAD_INPUT, &[]);
    }
    run_with(PASSWORD, "status --prefix green").await.expect(0, &["no ring yet"]);
    run(&cluster, "status").await.expect(UNREACHABLE, &["RINGWAY_ETCD_"]);
}
