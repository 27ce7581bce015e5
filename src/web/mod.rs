//! The web pages, built into the program. They load nothing from anywhere else.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$((concat!("/web/", $name), include_str!($name))),*] };
}

const POLICY: &str =
    "default-src 'self'; img-src data:; connect-src 'self' ws://127.0.0.1:*; frame-ancestors 'none'";

pub fn status_page<S: Clone + Send + Sync + 'static>() -> Router<S> {
    page(include_str!("status/index.html"), &files!["status/style.css", "status/main.js"])
}

pub fn demo_page<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files![
        "demo/style.css",
        "demo/chat.js",
        "demo/client.js",
        "demo/common.js",
        "demo/friends.js",
        "demo/main.js",
        "demo/map.js",
        "demo/ring.js",
        "demo/tally.js",
        "demo/traffic.js",
    ];
    page(include_str!("demo/index.html"), &files)
}

fn page<S: Clone + Send + Sync + 'static>(index: &'static str, files: &[(&str, &'static str)]) -> Router<S> {
    let index = get(([(CONTENT_TYPE, "text/html"), (CONTENT_SECURITY_POLICY, POLICY)], index));
    let common = files!["common/base.css", "common/page.js"];
    files.iter().chain(&common).fold(Router::new().route("/", index), |routes, &(path, text)| {
        let kind = if path.ends_with(".css") { "text/css" } else { "text/javascript" };
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}
