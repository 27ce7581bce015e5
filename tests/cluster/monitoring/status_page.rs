//! The status page, in Chromium.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use super::{FEED, start_load};
use crate::support::{self, chromium, http};

struct Browser {
    script: Child,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    fn open(url: &str) -> Self {
        let mut command = Command::new("node");
        command.args(["tests/sdk/watch-page.js", url]).env("CHROMIUM", chromium());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(script.stdout.take().unwrap()), script }
    }

    /// Waits for a visible element whose text matches the regular expression.
    async fn see(&mut self, selector: &str, pattern: &str) {
        let request = format!("{}\n", json!([selector, pattern]));
        self.script.stdin.as_mut().unwrap().write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).await.unwrap();
        assert_eq!(answer, "seen\n", "{selector} never matched {pattern}");
    }
}

#[tokio::test]
async fn the_status_page_follows_load_a_handover_and_faults() {
    let cluster = support::cluster(2).spares(1).shard_proxies().config(FEED).start().await.unwrap();
    let node = &cluster.nodes[0];
    let load = start_load(&cluster).await;
    let mut page = Browser::open(&node.internal_url("/"));
    page.see("#shards tr", r"^p_2up50.0%[1-9]\d*redis://").await;
    page.see("#nodes tr:has-text('node-2') td:nth-child(3)", "^20$").await;
    page.see("#nodes tr:has-text('node-2') td:nth-child(4)", "^[1-9]").await;

    // A new shard that one node cannot reach holds the handover in its first phase.
    cluster.shards[2].proxy().node("node-2").refuse();
    cluster.put_ring(3).await.unwrap();
    page.see("#phases .current", "Listen").await;
    page.see("#nodes tr", "^node-2.*working").await;
    page.see("#shards tr", "^p_3joiningcut off from node-20.0% → 33.3%").await;
    page.see("#ring text", "2 → 3 shards").await;
    cluster.shards[2].proxy().heal();
    page.see("#ring text", "^3 shards").await;
    page.see("#shards tr", "^p_3up33.3%[1-9]").await;
    drop(load);

    let with_password = cluster.shards[0].url().replace("//", "//user:hunter2@");
    cluster.etcd.etcdctl(&["put", "/config/pub_sub_shards/p_1", &with_password]).await.unwrap();
    page.see("#shards tr", "^p_1dead").await;
    let data = http().get(node.internal_url("/status/cluster")).send().await.unwrap().text().await.unwrap();
    assert!(data.contains("p_1") && !data.contains("hunter2"), "{data}");

    cluster.etcd.etcdctl(&["put", "/config/pub_sub_ring", "[]"]).await.unwrap();
    page.see("#notice", "refused.*the ring is empty").await;
    cluster.shards[1].kill();
    page.see("#shards tr", "^p_2dead").await;
    cluster.etcd.kill();
    page.see("#notice", "cannot reach etcd").await;
    node.kill();
    page.see("#notice", "does not answer").await;
    assert!(page.script.wait().await.unwrap().success());
}
