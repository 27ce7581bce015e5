//! The `ringway` command: its settings, its secrets, and a node's start and stop.

use std::process::{Command, Stdio};

use ringway::local::{Node, Port};
use ringway::node::Config;
use serde_json::json;

use crate::support::{Client, Encoding, api, api_error, api_reply, cluster, eventually, http, ringway};

const SECRET: &str = "hunter2-hunter2-hunter2-hunter2-";
const EXAMPLE: &str = include_str!("../../ringway.example.toml");

/// What `ringway <args> --config ringway.toml` prints, as `Ok` if it succeeds. `./secret` holds `SECRET`.
fn run(args: &[&str], env: &[(&str, &str)], config: impl AsRef<[u8]>) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("ringway.toml"), config).unwrap();
    std::fs::write(dir.path().join("secret"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let mut command = Command::new(ringway());
    command.args(args).args(["--config", "ringway.toml"]).env_clear().envs(env.iter().copied());
    let output = command.current_dir(&dir).stdin(Stdio::null()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 2, "it has left a file behind");
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn check(config: impl AsRef<[u8]>) -> Result<String, String> {
    run(&["check"], &[("RINGWAY_TOKEN_SECRET", SECRET)], config)
}

#[test]
fn the_example_config_loads_however_it_is_saved() {
    let report = check(EXAMPLE).unwrap();
    assert!(report.contains("doc, feed"), "{report}");
    assert_eq!(check(format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))), Ok(report));

    // The keys that it shows commented out are real too.
    let is_setting = |line: &&str| line.ends_with(']') || line.split(' ').nth(1) == Some("=");
    let lines = EXAMPLE.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    let error = check(lines.collect::<Vec<_>>().join("\n")).unwrap_err();
    assert!(error.contains("cannot read /etc/ringway/api-key"), "{error}");
}

#[test]
fn the_documented_defaults_are_the_real_ones() {
    let page = include_str!("../../docs/configuration.md");
    let mut table = "";
    let mut config = String::new();
    for line in page.lines() {
        if let Some(name) = line.strip_prefix("Under `[").and_then(|rest| rest.split(']').next()) {
            table = name;
        }
        if let ["", key, default, ..] = line.split('|').map(str::trim).collect::<Vec<_>>()[..]
            && !table.is_empty()
            && default.starts_with('`')
        {
            config += &format!("{table}.{} = {}\n", key.trim_matches('`'), default.trim_matches('`'));
        }
    }
    assert!(config.lines().count() > 25, "{config}");
    let tables = |it: Config| format!("{:#?}", (it.tokens, it.channels, it.clients, it.webhooks));
    assert_eq!(tables(toml::from_str(&config).unwrap()), tables(Config::default()));
}

#[test]
fn a_mistake_gets_its_line_and_cause_and_no_secret_is_quoted() {
    let mistakes = [
        ("\u{feff}name = 'a'\r\n\r\nlisen = 1\r\n", "line 3: unknown field `lisen`"),
        ("[namespaces.a]\npublish = 'all'", "line 2: unknown variant `all`, expected one of `nobody`"),
        ("[channels]\nhistory_ttl = 5", "line 2: invalid type: integer `5`, expected a duration"),
        ("\ntoken_secret = 'hunter2'", "line 2: unknown field `token_secret`"),
        ("state = 'redis://:hunter2@host\n", "line 1: "),
        ("state = 'reds://:hunter2@host'", "state Redis"),
        ("database = 'mysql://me:hunter2@host/db'", "database"),
        ("etcd = 'ftp://me:hunter2@host'", "etcd"),
        ("[tokens]\njwks_url = 'host/keys?key=hunter2'", "jwks_url"),
        ("[channels]\nhistory_size = 5", "[channels]: history needs both"),
        ("[namespaces.a]\npresence = true", "[namespaces.a] has history, presence or join_leave"),
        ("[namespaces.room]", "reserved"),
        ("[clients]\nmax_connections = 0", "max_connections must be at least 1"),
        ("[shard_access]\nca_file = 'absent.pem'", "cannot read absent.pem"),
        ("public_url = 'https://example.com'", "public_url must be a ws://"),
    ];
    for (config, cause) in mistakes {
        let error = check(config).expect_err(config);
        assert!(error.contains(cause), "{config}: {error}");
    }
    assert!(check(b"\xff\xfen\0").unwrap_err().contains("UTF-8"));
    run(&["serve", "--help"], &[("RINGWAY_STATE", "redis://:hunter2@host")], "").unwrap();
}

#[test]
fn the_documented_webhook_events_are_the_known_ones() {
    let (_, page) = include_str!("../../docs/webhooks.md").split_once("## Events").unwrap();
    let table = page.split("\n## ").next().unwrap();
    let mut events: Vec<_> =
        table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    events.sort_unstable();
    let port = Port::free().unwrap();
    let check = |events: &[&str]| {
        let at = port.address();
        let config = format!("state = 'redis://{at}'\n[webhooks]\nurl = 'http://{at}'\nevents = {events:?}");
        run(&["check"], &[("RINGWAY_TOKEN_SECRET", SECRET), ("RINGWAY_WEBHOOK_SECRET", SECRET)], config)
    };
    check(&events).unwrap();
    let error = check(&["room.mesage"]).unwrap_err();
    assert!(error.contains("`room.mesage`") && error.trim_end().ends_with(&events.join(", ")), "{error}");
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let config = "name = 'from-file'\ntoken_secret_file = 'secret'";
    let variable = [("RINGWAY_NAME", "from-variable")];
    assert!(run(&["check"], &[("RINGWAY_NAME", "")], config).unwrap().contains("from-file"));
    assert!(run(&["check"], &variable, config).unwrap().contains("from-variable"));
    assert!(run(&["check", "--name", "from-flag"], &variable, config).unwrap().contains("from-flag"));
}

#[test]
fn no_secret_has_a_default_or_a_flag() {
    for command in [&["check"][..], &["token", "alice"]] {
        let error = run(command, &[("RINGWAY_TOKEN_SECRET", "")], "").unwrap_err();
        assert!(error.contains("set RINGWAY_TOKEN_SECRET"), "{error}");
    }
    assert!(run(&["check", "--token-secret", "x"], &[], "").unwrap_err().contains("unexpected argument"));

    let tokens = "[tokens]\nissuer = 'me'\naudience = 'you'\nuser_claim = 'uid'";
    let token = run(&["token", "alice"], &[("RINGWAY_TOKEN_SECRET_FILE", "secret")], tokens).unwrap();
    let settings = toml::from_str(tokens.trim_start_matches("[tokens]")).unwrap();
    let verifier = ringway::auth::Verifier::new(settings, Some(SECRET)).unwrap();
    assert_eq!(verifier.connection_now(token.trim()).unwrap().unwrap().user, "alice");
}

async fn get(node: &Node, path: &str) -> Option<(u16, String)> {
    let response = http().get(node.internal_url(path)).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

#[tokio::test]
async fn a_node_says_what_it_waits_for_and_leaves_in_order() {
    let mut cluster = cluster(0).start().await.unwrap();
    cluster.etcd.pause();
    cluster.spawn_node(|node| node.env.push(("RINGWAY_API_KEY".into(), String::new()))).await.unwrap();
    let node = &cluster.nodes[0];
    let waits = async || {
        get(node, "/readyz").await.is_some_and(|(status, why)| status == 503 && why.contains("etcd"))
    };
    eventually("the node to say that it waits for etcd", waits).await;
    assert_eq!(get(node, "/healthz").await.unwrap().0, 200);
    cluster.etcd.resume();
    node.ready().await.unwrap();

    let keyless = http().post(node.internal_url("/api/info")).header("X-API-Key", "");
    assert_eq!(keyless.send().await.unwrap().status(), 401);
    let metrics = node.metrics().await.unwrap();
    assert!(metrics.sum("process_resident_memory_bytes") > 1e6 && !metrics.0.contains(" summary\n"));
    let taken = run(&["serve", "--listen", &node.address().to_string()], &[], "").unwrap_err();
    assert!(taken.contains(&format!("--listen: cannot listen on {}", node.address())), "{taken}");

    // A client that does not read holds the drain open.
    let mut client = Client::user(&cluster, 0, "alice").await;
    let stopped = node.terminate();
    eventually("the drain", async || get(node, "/readyz").await == Some((503, "draining\n".into()))).await;
    assert_eq!(client.closed().await.code, 3001);
    drop(client);
    assert!(stopped.await.unwrap().success());
    assert!(cluster.keys().await.unwrap().snapshot().await.unwrap().nodes.is_empty());
}

#[tokio::test]
async fn routing_needs_no_store_and_logs_hold_no_secret() {
    // One server that accepts and never answers stands for every store; another port refuses.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = Port::free().unwrap();
    let (silent_at, closed_at) = (silent.local_addr().unwrap(), closed.address());
    let config = format!(
        "channels = {{ subscribe = 'authenticated' }}
         namespaces.log = {{ history_size = 1, history_ttl = '1m' }}
         tokens.jwks_url = 'http://me:hunter2@{closed_at}/keys?key=hunter2'"
    );
    let cluster = cluster(1).config(&config).each_node(|node| {
        node.state = Some(format!("redis://:hunter2@{silent_at}"));
        node.database = Some(format!("postgres://me:hunter2@{silent_at}/db"));
        node.env.push(("RINGWAY_LOG".into(), "trace".into()));
    });
    let cluster = cluster.start().await.unwrap();
    let (node, token) = (&cluster.nodes[0], cluster.token("alice"));
    let mut alice = Client::connect(node, Encoding::Json, &token).await;
    alice.subscribe("news").await;
    api(&cluster, "publish", json!({"channel": "news", "data": 1})).await;
    assert_eq!(alice.data("news").await, 1);
    drop(alice);

    let (history, friends) = tokio::join!(
        api_reply(&cluster, 0, "publish", json!({"channel": "log:a", "data": 1})),
        api_reply(&cluster, 0, "friends.list", json!({"user": "alice"})),
    );
    assert_eq!([&history["error"]["temporary"], &friends["error"]["temporary"]], [true, true]);
    assert_eq!(api_error(&cluster, "publish", json!({"channel": "other:a", "data": 1})).await, 102);
    let mut stranger = Client::open(node, Encoding::Json).await;
    let needs_jwks = "eyJhbGciOiJSUzI1NiJ9.e30.hunter2";
    assert_eq!(stranger.refused("connect", json!({"token": needs_jwks})).await, 100);
    drop(stranger);
    let mut garbled = Client::open(node, Encoding::Json).await;
    garbled.send_all(&[json!({"id": 1, "connect": token})]).await;
    let closed = garbled.closed().await;
    drop(garbled);
    http().post(node.internal_url("/api/info?api_key=hunter2")).send().await.unwrap();

    let metrics = node.metrics().await.unwrap().0;
    let registration = cluster.keys().await.unwrap().snapshot().await.unwrap().nodes;
    assert!(node.terminate().await.unwrap().success());
    let shown = format!("{}{metrics}{history}{friends}{closed:?}{registration:?}", node.log());
    assert!(shown.contains("cannot fetch the JWKS"), "{shown}");
    for secret in ["hunter2", &token, &cluster.secrets().api_key, &cluster.secrets().token_secret] {
        assert!(!shown.contains(secret), "{shown}");
    }
}
