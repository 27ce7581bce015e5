//! An axum server of your own on ringway's `Router`. It is a node like any other: it shows in
//! `ring-admin status`, and loses nothing when the ring is resized.
//!
//! ```sh
//! cargo run --example feed_server -- http://127.0.0.1:2379 127.0.0.1:3000
//! curl -N http://127.0.0.1:3000/feeds/alice             # follow, as server-sent events
//! curl -d '"hello"' http://127.0.0.1:3000/feeds/alice   # publish
//! ```

use std::convert::Infallible;

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Sse, sse},
    routing::get,
};
use futures_util::StreamExt;
use ringway::{Event, Router, RouterOptions};

type Unavailable = (StatusCode, String);

fn unavailable(error: impl ToString) -> Unavailable {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

async fn publish(
    State(router): State<Router>,
    Path(user): Path<String>,
    text: String,
) -> Result<(), Unavailable> {
    router.publish(&format!("feed:{user}"), text).await.map_err(unavailable)
}

async fn follow(
    State(router): State<Router>,
    Path(user): Path<String>,
) -> Result<impl IntoResponse, Unavailable> {
    let feed = router.subscribe(&format!("feed:{user}")).await.map_err(unavailable)?;
    Ok(Sse::new(feed.map(|event| {
        let out = sse::Event::default();
        Ok::<_, Infallible>(match event {
            Event::Message(message) => out.data(String::from_utf8_lossy(&message.data)),
            Event::Gap => out.event("gap").data("messages may be missing"),
            Event::Subscribed | Event::Resumed => out.event("resumed").data("reload the feed"),
        })
    })))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut options = RouterOptions { name: "feed-server".into(), ..RouterOptions::default() };
    if let Some(etcd) = arguments.next() {
        options.cluster.etcd = vec![etcd];
    }
    let address = arguments.next().unwrap_or("127.0.0.1:3000".into());

    let router = Router::connect(options).await?;
    let app =
        axum::Router::new().route("/feeds/{user}", get(follow).post(publish)).with_state(router.clone());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        outcome = axum::serve(listener, app) => outcome?,
        outcome = tokio::signal::ctrl_c() => outcome?,
    }
    router.leave().await;
    Ok(())
}
