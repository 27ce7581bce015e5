//! The plug-in interface, through a small feature on a gateway in this process.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use ringway::auth::{Namespace, Namespaces, TokenSettings, Verifier};
use ringway::gateway::{
    self, Answer, Claim, ConnectionId, Envelope, Feature, Gateway, Hub, Pending, TopicId,
};
use ringway::protocol::{Publication, SubscribeResult, Unsubscribe};
use ringway::router::{Event, Router};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::support::soon;

/// `nearby` follows the feeds named in its data, numbered for each user by the length of their name.
/// Subscriptions to `room:` are left for the test to answer, and RPCs wait for its permits.
struct Probe {
    numbers: HashMap<ConnectionId, u32>,
    rooms: mpsc::UnboundedSender<Pending>,
    permits: Arc<Semaphore>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Probe {
    fn note(&self, entry: impl Into<String>) {
        self.log.lock().push(entry.into());
    }
}

impl Feature for Probe {
    fn claim(&self, channel: &str, _: Option<&Namespace>) -> Option<Claim> {
        (channel == "nearby").then_some(Claim::View).or(channel.starts_with("room:").then_some(Claim::Fed))
    }

    fn subscribe(&mut self, hub: &mut Hub, pending: Pending) {
        if &*pending.channel != "nearby" {
            return drop(self.rooms.send(pending));
        }
        let names: Vec<String> = serde_json::from_slice(&pending.request.data).unwrap();
        let connection = pending.client.connection;
        let feeds: Vec<_> =
            names.iter().filter_map(|name| hub.follow(connection, pending.topic, name)).collect();
        let confirmed = hub.confirmed(feeds);
        hub.spawn(confirmed, move |probe: &mut Self, hub, ()| {
            let (view, number) = (pending.topic, pending.client.user.len() as u32);
            if hub.accept(pending, SubscribeResult { data: "[]".into(), ..SubscribeResult::default() }) {
                probe.numbers.insert(connection, number);
                hub.send(connection, view, r#""welcome""#.into());
            }
        });
    }

    fn released(&mut self, _: &mut Hub, connection: ConnectionId, _: TopicId) {
        self.numbers.remove(&connection);
        self.note("released");
    }

    fn feed_event(&mut self, hub: &mut Hub, feed: TopicId, event: Event) {
        if let Event::Message(message) = event {
            let number = |connection| self.numbers.get(&connection).copied().filter(|&number| number > 1);
            hub.fan_out_numbered(feed, &message.data, "number", number);
        }
    }

    fn feed_closed(&mut self, _: TopicId) {
        self.note("feed closed");
    }

    fn rpc(&mut self, _: &mut Hub, _: &Arc<gateway::Client>, _: &str, data: &Bytes) -> Option<Answer<Bytes>> {
        self.note("rpc");
        let (permits, data) = (self.permits.clone(), data.clone());
        Some(Answer::later(async move { Ok(permits.acquire().await.map(|_| data).unwrap()) }))
    }

    fn connected(&mut self, _: &mut Hub, _: &Arc<gateway::Client>) {
        self.note("connected");
    }

    fn disconnected(&mut self, _: &mut Hub, _: &Arc<gateway::Client>) {
        self.note("disconnected");
    }

    fn joined(&mut self, _: &mut Hub, subscriber: &gateway::Subscriber) {
        self.note(format!("joined {}", subscriber.channel));
    }

    fn left(&mut self, _: &mut Hub, subscriber: &gateway::Subscriber) {
        self.note(format!("left {}", subscriber.channel));
    }
}

struct Rig {
    cluster: Cluster,
    router: Router,
    gateway: Gateway,
    url: String,
    rooms: mpsc::UnboundedReceiver<Pending>,
    permits: Arc<Semaphore>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    async fn start() -> Self {
        let mut cluster = Cluster::builder().start().await.unwrap();
        let router = Router::connect(cluster.router_options("gateway").await.unwrap()).await.unwrap();
        let verifier =
            Verifier::new(TokenSettings::default(), Some(&cluster.secrets().token_secret)).unwrap();
        let settings = gateway::Settings { workers: Some(2), ..Default::default() };
        let gateway =
            Gateway::new(settings, router.clone(), verifier.into(), Namespaces::default().into()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("ws://{}/connection/websocket", listener.local_addr().unwrap());
        let (sender, rooms) = mpsc::unbounded_channel();
        let rig = Self {
            cluster,
            router,
            gateway,
            url,
            rooms,
            permits: Semaphore::new(0).into(),
            log: Arc::default(),
        };

        let (permits, log) = (rig.permits.clone(), rig.log.clone());
        let probe = move || -> Box<dyn Feature> {
            Box::new(Probe {
                numbers: HashMap::new(),
                rooms: sender.clone(),
                permits: permits.clone(),
                log: log.clone(),
            })
        };
        tokio::spawn(rig.gateway.clone().serve(listener, axum::Router::new(), vec![Box::new(probe)]));
        rig
    }

    async fn connect(&self, user: &str, encoding: Encoding) -> Client {
        let mut client = Client::open_url(&self.url, encoding).await;
        client.call("connect", json!({"token": self.cluster.token(user)})).await.unwrap();
        client
    }

    async fn logs(&self, entries: &[&str]) {
        eventually_eq("the hooks", entries.join(", "), async || self.log.lock().join(", ")).await;
        self.log.lock().clear();
    }
}

#[tokio::test]
async fn a_view_splices_each_followers_number_and_drops_its_feeds_when_it_ends() {
    let rig = Rig::start().await;
    let mut viewers = Vec::new();
    for (user, encoding) in [("al", Encoding::Json), ("bob", Encoding::Protobuf), ("carol", Encoding::Json)] {
        viewers.push((rig.connect(user, encoding).await, user.len()));
    }
    let mut skipped = rig.connect("x", Encoding::Json).await;
    for client in viewers.iter_mut().map(|(client, _)| client).chain([&mut skipped]) {
        let id = client.send("subscribe", json!({"channel": "nearby", "data": ["~feed:1", "~feed:2"]})).await;
        assert_eq!(client.next().await.unwrap(), json!({"id": id, "subscribe": {"data": []}}));
        assert_eq!(client.data("nearby").await, "welcome");
    }
    rig.router.publish("~feed:2", r#"{"n":99999999}"#).await.unwrap();
    for (client, number) in &mut viewers {
        assert_eq!(client.data("nearby").await, json!({"n": 99_999_999, "number": number}));
    }
    drop(viewers);
    eventually_eq("the others to go", 1, async || rig.gateway.load().connections).await;

    rig.log.lock().clear();
    skipped.call("unsubscribe", json!({"channel": "nearby"})).await.unwrap();
    assert_eq!(skipped.skipped(), [] as [Value; 0]);
    rig.logs(&["feed closed", "feed closed", "left nearby", "released"]).await;
    eventually_eq("Redis's channels", 0, async || redis_channels(&rig.cluster, "~feed:*").await).await;
}

#[tokio::test]
async fn a_fed_subscriber_gets_exactly_what_follows_its_acceptance() {
    let mut rig = Rig::start().await;
    let (gateway, guard) = (rig.gateway.clone(), Arc::new(()));
    let numbered = |offset| Publication { data: "1".into(), offset, ..Publication::default() };
    let deliver = |offset| gateway.deliver("room:1", Envelope::publication(numbered(offset)).into_message());
    let mut client = rig.connect("alice", Encoding::Json).await;

    let late = client.send("subscribe", json!({"channel": "room:1"})).await;
    let stale = soon("the request", rig.rooms.recv()).await.unwrap();
    assert_eq!(client.reply(late).await["error"]["temporary"], true);
    client.send("subscribe", json!({"channel": "room:1", "recover": true, "offset": 1})).await;
    let pending = soon("the request", rig.rooms.recv()).await.unwrap();
    stale.accept(SubscribeResult::default(), guard.clone());
    deliver(2);
    pending.accept(SubscribeResult { publications: vec![numbered(2)], ..Default::default() }, guard.clone());
    deliver(3);
    gateway.end_user("room:1", "bob", Unsubscribe::server());
    gateway.end("room:1", Unsubscribe::insufficient_state());
    deliver(4);

    let result = json!({"publications": [{"data": 1, "offset": 2}], "was_recovering": true});
    assert_eq!(client.next().await.unwrap()["subscribe"], result);
    assert_eq!(client.push().await["pub"]["offset"], 3);
    assert_eq!(client.push().await["unsubscribe"]["code"], 2500);
    assert_eq!(Arc::strong_count(&guard), 1);
    assert_eq!(client.refused("publish", json!({"channel": "room:1", "data": 1})).await, 103);
    assert_eq!(client.skipped(), [] as [Value; 0]);
    drop(client);
    rig.logs(&["connected", "released", "joined room:1", "left room:1", "released", "disconnected"]).await;
}

#[tokio::test]
async fn recoveries_too_large_for_the_connect_reply_follow_it() {
    let mut rig = Rig::start().await;
    let mut client = Client::open_url(&rig.url, Encoding::Json).await;
    let rooms = ["room:1", "room:2", "room:3", "room:4", "room:5", "room:6"];
    let token = rig.cluster.secrets().sign(&json!({"sub": "alice", "channels": rooms}));
    client.send("connect", json!({"token": token})).await;
    let data = Bytes::from(json!("x".repeat(50_000)).to_string());
    let numbered = |offset| Publication { data: data.clone(), offset, ..Publication::default() };
    for room in rooms {
        let result = SubscribeResult {
            recovered: true,
            publications: (1..=4).map(numbered).collect(),
            ..Default::default()
        };
        soon("the request", rig.rooms.recv()).await.unwrap().accept(result, ());
        rig.gateway.deliver(room, Envelope::publication(numbered(5)).into_message());
    }
    let reply = client.next().await.unwrap();
    assert!(reply.to_string().len() < 1 << 20);
    for room in rooms {
        let result = &reply["connect"]["subs"][room];
        assert_eq!(result["recovered"], true);
        let mut publications = result["publications"].as_array().cloned().unwrap_or_default();
        while publications.len() < 5 {
            publications.push(client.push_on(room, "pub").await);
        }
        assert_eq!(
            publications.iter().map(|each| each["offset"].clone()).collect::<Vec<_>>(),
            [1, 2, 3, 4, 5]
        );
    }
}

#[tokio::test]
async fn calls_past_the_limit_wait_their_turn() {
    let rig = Rig::start().await;
    let mut client = rig.connect("alice", Encoding::Json).await;
    for n in 0..600 {
        client.send("rpc", json!({"method": "echo", "data": n})).await;
    }
    rig.logs(&[vec!["connected"], vec!["rpc"; 256]].concat()).await;
    rig.permits.add_permits(1);
    for n in 0..600 {
        assert_eq!(client.reply(n + 2).await["rpc"]["data"], n);
    }
}
