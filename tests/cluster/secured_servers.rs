//! A node reaches an etcd and a shard that both demand mutual TLS and a password.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ringway::{
    Router, RouterOptions,
    cluster::{self, Access, ClusterOptions, Secret},
    local::{Etcd, EtcdOptions, Node, NodeOptions, Redis, Scratch},
    ring::RingEntry,
};
use serde_json::json;

use crate::{
    library::next_data,
    support::{eventually, http, ringway},
};

const PASSWORD: &str = "correct-horse";
const WRONG_PASSWORD: &str = "battery-staple";

/// An authority, and one certificate from it that serves for servers and clients alike.
fn write_certificates(dir: &Scratch) -> [String; 3] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    [("ca.pem", authority.pem()), ("cert.pem", certificate.pem()), ("key.pem", key.serialize_pem())].map(
        |(name, pem)| {
            std::fs::write(dir.path().join(name), pem).unwrap();
            dir.path().join(name).display().to_string()
        },
    )
}

#[tokio::test]
async fn mutual_tls_and_passwords_work_and_no_secret_is_shown() {
    let dir = Scratch::new().unwrap();
    let [ca, cert, key] = write_certificates(&dir);
    let args = ["--client-cert-auth", "--trusted-ca-file", &ca, "--cert-file", &cert, "--key-file", &key];
    let options = EtcdOptions { https: true, args: args.map(String::from).into(), ..EtcdOptions::default() };
    let etcd = Etcd::start_with(options).await.unwrap();
    for command in [&["user", "add", &format!("root:{PASSWORD}")][..], &["auth", "enable"]] {
        etcd.etcdctl(&[&["--cacert", &ca, "--cert", &cert, "--key", &key], command].concat()).await.unwrap();
    }
    let files = ["--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let allowed = ["--user", "root", "on", &format!(">{PASSWORD}"), "~ringway:*", "&ringway:*", "+@all"];
    let redis =
        Redis::start_tls(&[&files[..], &["--requirepass", "unused"], &allowed].concat()).await.unwrap();

    let access = Access {
        user: Some("root".into()),
        password: Some(Secret::new(PASSWORD)),
        ca_file: Some(ca.clone().into()),
        cert_file: Some(cert.clone().into()),
        key_file: Some(key.clone().into()),
    };
    let options = ClusterOptions {
        etcd: etcd.urls(),
        etcd_access: access.clone(),
        shard_access: access.clone(),
        ..Default::default()
    };
    let without_certificate = Access { cert_file: None, key_file: None, ..access };
    assert!(
        cluster::Etcd::connect(&ClusterOptions { etcd_access: without_certificate, ..options.clone() })
            .await
            .is_err()
    );
    let keys = cluster::Etcd::connect(&options).await.unwrap();
    keys.add_shard("p_1", &redis.url().parse().unwrap()).await.unwrap();
    keys.put_ring(&[RingEntry::from("p_1")]).await.unwrap();

    let node_with = |etcd_password: &str, shard_password: &str| {
        let mut env = Vec::new();
        for (server, password) in [("ETCD", etcd_password), ("SHARD", shard_password)] {
            let settings = [
                ("USER", "root"),
                ("PASSWORD", password),
                ("CA_FILE", &ca),
                ("CERT_FILE", &cert),
                ("KEY_FILE", &key),
            ];
            env.extend(settings.map(|(name, value)| (format!("RINGWAY_{server}_{name}"), value.to_owned())));
        }
        NodeOptions {
            binary: ringway().into(),
            name: "node".into(),
            etcd: etcd.urls(),
            env,
            ..NodeOptions::default()
        }
    };
    let good = node_with(PASSWORD, PASSWORD);
    let node = Node::start(&good).await.unwrap();
    let router =
        Router::connect(RouterOptions { cluster: options, ..RouterOptions::default() }).await.unwrap();
    let mut feed = router.subscribe("news").await.unwrap();

    // A password in an address is used too, and the handover to it stamps both shards.
    let with_password = format!("rediss://root:{PASSWORD}@{}", redis.address());
    keys.add_shard("p_1", &with_password.parse().unwrap()).await.unwrap();
    eventually("the handover", async || keys.snapshot().await.unwrap().is_settled()).await;
    node.api(&good.secrets.api_key, "publish", &json!({"channel": "news", "data": 1})).await.unwrap();
    assert_eq!(next_data(&mut feed).await, "1");
    assert!(!node.log().contains("could not stamp"), "{}", node.log());
    keys.add_shard("p_1", &redis.url().parse().unwrap()).await.unwrap();
    eventually("the handover", async || keys.snapshot().await.unwrap().is_settled()).await;

    let mut shown = node.log();
    for options in [node_with(WRONG_PASSWORD, PASSWORD), node_with(PASSWORD, WRONG_PASSWORD)] {
        let refused = Node::spawn(&options).unwrap();
        eventually("the node to name the cause", async || {
            let Ok(answer) = http().get(refused.internal_url("/readyz")).send().await else { return false };
            let reason = answer.text().await.unwrap();
            shown += &reason;
            reason.to_lowercase().contains("password")
        })
        .await;
        shown += &refused.log();
    }
    assert!(!shown.contains(PASSWORD) && !shown.contains(WRONG_PASSWORD), "{shown}");
}
