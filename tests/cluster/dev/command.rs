//! `ringway dev`, run as a user runs it.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::Signal;
use reqwest::StatusCode;
use ringway::local::{Launch, Process, Ready, Scratch};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::support::{eventually_eq, http, ringway};

/// A running `ringway dev` whose port was taken, and whose temporary files all go in `tmp`.
pub struct Dev {
    process: Process,
    pub page: String,
    tmp: Scratch,
}

impl Dev {
    pub async fn start() -> Self {
        let (taken, tmp) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Scratch::new().unwrap());
        let launch = Launch::new("ringway dev", ringway(), Ready::Logged("Ctrl-C stops"))
            .args(["dev", "--port", &taken.local_addr().unwrap().port().to_string()])
            .env("TMPDIR", tmp.path().to_str().unwrap());
        let process = launch.start().await.unwrap();
        let log = process.log();
        assert!(log.contains("is not available"), "{log}");
        let page = log.split_whitespace().skip_while(|word| *word != "Demo").nth(1).unwrap().into();
        Self { process, page, tmp }
    }

    async fn assert_nothing_is_left_after(&self, signal: Signal) {
        assert_eq!(processes_under(self.tmp.path()).len(), 11, "etcd, eight Redis servers and two nodes");
        self.process.signal(signal);
        assert_eq!(self.process.exited().await.unwrap().success(), signal != Signal::SIGKILL);
        eventually_eq("the servers to stop", vec![], async || processes_under(self.tmp.path())).await;
        eventually_eq("their data to go", 0, async || self.tmp.path().read_dir().unwrap().count()).await;
    }
}

fn processes_under(dir: &Path) -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter(|process| process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(dir)))
        .collect()
}

#[tokio::test]
async fn the_printed_commands_work_and_ctrl_c_leaves_nothing() {
    let dev = Dev::start().await;
    let log = dev.process.log();
    let commands = log.split_once("try:").unwrap().1.split_once("Ctrl-C").unwrap().0;
    let script = format!("{commands}\nring-admin status");
    let output = Command::new("sh").args(["-ec", &script]).stdin(Stdio::null()).output().await.unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.contains(r#"{"result":{}}"#), "{printed}");

    let ring = http().post(format!("{}demo/ring", dev.page)).header("Origin", dev.page.trim_end_matches('/'));
    let ring: serde_json::Value = ring.send().await.unwrap().json().await.unwrap();
    assert_eq!(ring["shards"].as_array().unwrap().len(), 6);
    dev.assert_nothing_is_left_after(Signal::SIGINT).await;
}

#[tokio::test]
async fn other_sites_are_refused_and_kill_9_leaves_nothing() {
    let dev = Dev::start().await;
    let own = dev.page.trim_end_matches('/');
    let rebound = own.replace("127.0.0.1", "evil.example");
    for path in ["session", "kill"] {
        for (host, origin) in [(own, ""), (own, "null"), (own, "http://127.0.0.1:1"), (&rebound, &rebound)] {
            let request =
                http().post(format!("{own}/demo/{path}")).header("Host", host.trim_start_matches("http://"));
            let status = request.header("Origin", origin).send().await.unwrap().status();
            assert_eq!(status, StatusCode::FORBIDDEN, "{path} at {host} from {origin}");
        }
    }
    dev.assert_nothing_is_left_after(Signal::SIGKILL).await;
}

#[tokio::test]
async fn a_missing_server_is_named_with_its_package() {
    let path = Scratch::new().unwrap();
    for program in ["sh", "rm", "etcd"] {
        let found = ringway::local::find_program(program, program).unwrap();
        std::os::unix::fs::symlink(found, path.path().join(program)).unwrap();
    }
    let output =
        Command::new(ringway()).args(["dev", "--port=0"]).env("PATH", path.path()).output().await.unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("apt-get install redis-server"), "{message}");
}

#[tokio::test]
async fn a_node_does_not_serve_the_demo() {
    let cluster = crate::support::cluster(1).start().await.unwrap();
    for path in ["/", "/web/demo/main.js", "/demo/session"] {
        let status = http().get(cluster.nodes[0].url(path)).send().await.unwrap().status();
        assert_eq!(status, StatusCode::NOT_FOUND, "{path}");
    }
}

#[tokio::test]
async fn the_compose_cluster_has_a_valid_config() {
    let mut check = Command::new(ringway());
    check.args(["check", "--config", "deploy/compose/ringway.toml"]);
    let output =
        check.env("RINGWAY_TOKEN_SECRET", "t".repeat(64)).env("RINGWAY_API_KEY", "k".repeat(64)).output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
