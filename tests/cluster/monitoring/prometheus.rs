//! The files under `dashboards/`, as they are shipped apart from addresses and waits.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use axum::Json;
use ringway::local::{Cluster, Launch, Port, Process, Ready, Scratch, find_program, wait_for};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{FEED, start_load};
use crate::support::{self, Client, api, http, soon};

fn read(file: impl AsRef<Path>) -> String {
    std::fs::read_to_string(file).unwrap()
}

fn alerts() -> Vec<String> {
    let rules = read("dashboards/prometheus/alerts.yml");
    rules.lines().filter_map(|line| Some(line.split_once("- alert: ")?.1.into())).collect()
}

#[tokio::test]
async fn every_alert_has_a_passing_rule_test_and_a_runbook_entry() {
    let mut promtool = tokio::process::Command::new(find_program("promtool", "prometheus").unwrap());
    let output =
        promtool.args(["test", "rules", "dashboards/prometheus/alerts.test.yml"]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));

    let (stories, runbook) = (read("dashboards/prometheus/alerts.test.yml"), read("docs/runbook.md"));
    assert_eq!(runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>(), alerts());
    for alert in alerts() {
        assert!(stories.contains(&format!("alertname=\"{alert}\"")), "no rule test fires {alert}");
    }
}

struct Server {
    _process: Process,
    port: Port,
}

impl Server {
    /// Runs Prometheus or Alertmanager on a shipped config file with some text replaced.
    async fn start(program: &Path, config: &str, changes: &[(&str, &str)], args: &[&str]) -> Self {
        let (port, scratch) = (Port::free().unwrap(), Scratch::new().unwrap());
        let text =
            changes.iter().fold(read(format!("dashboards/prometheus/{config}")), |text, (old, new)| {
                assert!(text.contains(old), "{config} no longer has {old}");
                text.replace(old, new)
            });
        std::fs::write(scratch.path().join(config), text).unwrap();
        let launch = Launch::new(config, program, Ready::Http(format!("http://{}/-/ready", port.address())))
            .args([format!("--config.file={config}"), format!("--web.listen-address={}", port.address())]);
        let process = launch.args(args).spawn_in(scratch).unwrap();
        process.ready().await.unwrap();
        Self { _process: process, port }
    }

    /// Waits until the query gives at least one real number.
    async fn require_data(&self, query: &str) {
        let mut url = url::Url::parse(&format!("http://{}/api/v1/query", self.port.address())).unwrap();
        url.query_pairs_mut().append_pair("query", query);
        let attempt = || async {
            let reply: Value = http().get(url.clone()).send().await?.json().await?;
            assert_eq!(reply["status"], "success", "{query}: {reply}");
            let mut values =
                reply["data"]["result"].as_array().unwrap().iter().map(|series| &series["value"][1]);
            ensure!(values.any(|value| value.as_str().unwrap().parse().is_ok_and(f64::is_finite)), "{reply}");
            Ok(())
        };
        wait_for(&format!("data from {query}"), attempt).await.unwrap();
    }
}

async fn start_prometheus(cluster: &Cluster, alertmanager: &Server) -> Server {
    let rules = Path::new("dashboards/prometheus/alerts.yml").canonicalize().unwrap();
    let changes = [
        ("scrape_interval: 5s", "scrape_interval: 1s"),
        ("evaluation_interval: 15s", "evaluation_interval: 1s"),
        ("alerts.yml", rules.to_str().unwrap()),
        ("127.0.0.1:9093", &alertmanager.port.address().to_string()),
        ("127.0.0.1:9001", &cluster.nodes[0].internal_address().to_string()),
        ("127.0.0.1:9002", &cluster.nodes[1].internal_address().to_string()),
    ];
    let program = find_program("prometheus", "prometheus").unwrap();
    Server::start(&program, "prometheus.yml", &changes, &["--storage.tsdb.path=data"]).await
}

async fn start_alertmanager(slack_url: &str) -> Server {
    let debian_name = |_| find_program("prometheus-alertmanager", "prometheus-alertmanager");
    let program = find_program("alertmanager", "").or_else(debian_name).unwrap();
    let changes = [
        ("group_wait: 30s", "group_wait: 0s"),
        ("api_url_file: /etc/prometheus/slack-webhook-url", &format!("api_url: {slack_url}")),
    ];
    Server::start(
        &program,
        "alertmanager.yml",
        &changes,
        &["--storage.path=data", "--cluster.listen-address="],
    )
    .await
}

/// Stands in for Slack at `/slack`, and takes the nodes' webhooks at `/events`.
async fn start_receiver() -> (String, mpsc::UnboundedReceiver<Value>) {
    let (messages, received) = mpsc::unbounded_channel();
    let slack = async move |Json(message): Json<Value>| messages.send(message).map_or("", |()| "ok");
    let routes = axum::Router::new().route("/slack", axum::routing::post(slack)).fallback("ok");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, received)
}

fn panel_queries() -> BTreeSet<String> {
    let mut queries = BTreeSet::new();
    for file in std::fs::read_dir("dashboards/grafana").unwrap() {
        let board: Value = serde_json::from_str(&read(file.unwrap().path())).unwrap();
        for panel in board["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
            assert_eq!(panel["datasource"]["uid"], "${datasource}");
            for target in panel["targets"].as_array().unwrap() {
                let query = target["expr"].as_str().unwrap().replace("$job", "ringway");
                queries.insert(query.replace("$__rate_interval", "5m").replace("$__range", "5m"));
            }
        }
    }
    queries
}

/// Makes each thing happen once that has no series until it does.
async fn stir(cluster: &Cluster, room: &str) {
    let mut client = Client::user(cluster, 0, "alice").await;
    client.subscribe("chat:1").await;
    api(cluster, "publish", json!({"channel": "chat:1", "data": 1})).await;
    client.subscribe("nearby").await;
    api(cluster, "rooms.create", json!({"room": room, "members": ["alice"]})).await;
    client.rpc("room.send", json!({"room": room, "data": 1, "key": "1"})).await.unwrap();
    client.rpc("presence.get", json!({"users": ["alice"]})).await.unwrap();
}

#[tokio::test]
async fn every_panel_has_data_and_an_alert_reaches_slack() {
    let (receiver, mut slack) = start_receiver().await;
    let builder = support::cluster(2).spares(1).standbys(1).state().config(FEED).config(&format!(
        "[namespaces.chat]\nsubscribe = 'authenticated'\nhistory_size = 10\nhistory_ttl = '5m'\npresence = true\n\
         [webhooks]\nurl = '{receiver}/events'"
    ));
    let builder = builder.each_node(|node| node.env.push(("RINGWAY_WEBHOOK_SECRET".into(), "s".repeat(32))));
    let cluster = builder.start().await.unwrap();
    let alertmanager = start_alertmanager(&format!("{receiver}/slack")).await;
    let prometheus = start_prometheus(&cluster, &alertmanager).await;
    let load = start_load(&cluster).await;
    stir(&cluster, "before").await;

    prometheus.require_data("count(ringway_ring_shards == 2) == 2").await;
    prometheus.require_data("ringway_room_commit_duration_seconds_count > 0").await;
    cluster.resize(3).await.unwrap();
    // A histogram has quantiles only once it has grown between two scrapes.
    stir(&cluster, "after").await;
    prometheus.require_data("sum(rate(ringway_resubscriptions_total[5m])) > 0").await;
    prometheus.require_data("rate(ringway_shard_published_total{shard='p_3'}[5m]) > 0").await;
    let queries = panel_queries();
    assert!(queries.len() > 40);
    for query in queries {
        prometheus.require_data(&query).await;
    }
    // promtool passes a misspelt metric, as long as the rule test misspells it too.
    let rules = read("dashboards/prometheus/alerts.yml");
    for word in rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        if word.starts_with("ringway_") {
            prometheus.require_data(word).await;
        }
    }
    load.finish().await.assert_undisturbed();

    cluster.shards[0].kill();
    let message = loop {
        let message = soon("a message to Slack", slack.recv()).await.unwrap().to_string();
        if message.contains("RingwayFailedOver") {
            break message;
        }
    };
    for text in
        ["#ringway", "[firing, warning]", "A standby has replaced", "docs/runbook.md#ringwayfailedover"]
    {
        assert!(message.contains(text), "{message}");
    }
}
