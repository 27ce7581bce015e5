//! The published SDKs against two nodes. The scenarios are in `tests/sdk`, which `tests/sdk/install` sets up.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ringway::local::Cluster;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{chromium, cluster, ringway, soon};

const CONFIG: &str = r#"
[clients]
allowed_origins = ["http://127.0.0.1:*"]
ping_interval = "1s"
pong_timeout = "30s"

[channels]
subscribe = "authenticated"

[namespaces]
private = {}
chat = { subscribe = "authenticated", publish = "authenticated" }
blob = { subscribe = "authenticated", publish = "authenticated", binary = true }
hall = { subscribe = "authenticated", presence = true, join_leave = true }
log = { subscribe = "authenticated", publish = "subscribers", history_size = 10, history_ttl = "5m" }
long = { subscribe = "authenticated", history_size = 100, history_ttl = "5m" }
"#;

async fn start() -> Cluster {
    cluster(2).state().config(CONFIG).start().await.unwrap()
}

fn installed(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk").join(path);
    assert!(path.exists(), "{} is missing: run tests/sdk/install", path.display());
    path
}

/// A program that runs in `tests/sdk` and knows the cluster.
fn program(cluster: &Cluster, name: impl AsRef<Path>) -> Command {
    let secrets = cluster.secrets();
    let description = json!({
        "urls": cluster.nodes.iter().map(|node| node.websocket_url()).collect::<Vec<_>>(),
        "api_url": cluster.nodes[0].internal_url("/api"),
        "api_key": secrets.api_key,
        "token_secret": secrets.token_secret,
    });
    let mut command = Command::new(name.as_ref());
    command
        .current_dir(installed("node_modules").parent().unwrap())
        .env("CLUSTER", description.to_string())
        .env("RINGWAY_TOKEN_SECRET", &secrets.token_secret)
        .env("RINGWAY_API_KEY", &secrets.api_key)
        .env("no_proxy", "127.0.0.1")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

async fn succeeds(command: &mut Command) -> String {
    let output = tokio::time::timeout(Duration::from_secs(300), command.output()).await.unwrap().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

async fn python_tests(modules: &[&str]) {
    let cluster = start().await;
    succeeds(program(&cluster, installed(".venv/bin/python")).args(["-m", "unittest"]).args(modules)).await;
}

#[tokio::test]
async fn the_javascript_sdk_works_in_node() {
    let cluster = start().await;
    succeeds(program(&cluster, "node").arg("in-node.js")).await;
}

#[tokio::test]
async fn the_javascript_sdk_works_in_chromium() {
    let cluster = start().await;
    succeeds(program(&cluster, "node").arg("in-browser.js").env("CHROMIUM", chromium())).await;
}

#[tokio::test]
async fn the_python_sdks_work() {
    python_tests(&["test_client", "test_cent"]).await;
}

#[tokio::test]
async fn the_openapi_file_describes_the_server() {
    python_tests(&["test_openapi"]).await;
}

/// The page's code block that holds `text`, pointed at `cluster` in place of `ringway dev`.
fn snippet(cluster: &Cluster, text: &str) -> String {
    let mut blocks = include_str!("../../docs/getting-started.md").split("```").skip(1).step_by(2);
    let (_language, code) = blocks.find(|block| block.contains(text)).unwrap().split_once('\n').unwrap();
    code.replace("127.0.0.1:8001", &cluster.nodes[0].address().to_string())
        .replace("127.0.0.1:9002", &cluster.nodes[1].internal_address().to_string())
}

#[tokio::test]
async fn the_getting_started_page_works() {
    let toml = include_str!("../../docs/getting-started.md").split("```toml\n").nth(1).unwrap();
    let (config, _) = toml.split_once("```").unwrap();
    let cluster = cluster(2).state().config(config).start().await.unwrap();
    let python = async |text| {
        succeeds(program(&cluster, installed(".venv/bin/python")).args(["-c", &snippet(&cluster, text)]))
            .await
    };

    let tokens =
        [succeeds(program(&cluster, ringway()).args(["token", "alice"])).await, python("jwt.encode").await];
    for token in tokens {
        let mut app = program(&cluster, "node");
        app.args(["--input-type=module", "--eval", &snippet(&cluster, "new Centrifuge")]);
        let mut app = app.env("TOKEN", token.trim()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(app.stdout.take().unwrap()).lines();
        let mut printed = async || soon("the app's next line", lines.next_line()).await.unwrap().unwrap();
        assert_eq!(printed().await, "subscribed");
        assert_eq!(printed().await, "{ text: 'hello from the app' }");
        succeeds(program(&cluster, "bash").args(["-c", &snippet(&cluster, "curl")])).await;
        assert_eq!(printed().await, "{ text: 'hello from curl' }");
        python("cent.Client").await;
        assert_eq!(printed().await, "{ text: 'hello from Python' }");
    }
}
