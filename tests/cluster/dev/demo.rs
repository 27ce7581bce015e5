//! The demo page, in Chromium.

use tokio::process::Command;

use super::command::Dev;
use crate::support::chromium;

#[tokio::test]
async fn the_demo_shows_friends_chat_and_a_resize_without_loss() {
    let dev = Dev::start().await;
    let mut script = Command::new("node");
    let output =
        script.args(["tests/sdk/demo.js", &dev.page]).env("CHROMIUM", chromium()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
