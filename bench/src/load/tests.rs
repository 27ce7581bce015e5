//! The generator against a relay whose faults are known exactly.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use futures_util::{SinkExt, StreamExt};
use ringway::protocol::{Body, Empty, Encoding, ErrorCode, Publication, Reply, Request};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc::{UnboundedSender, unbounded_channel},
};
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::{
    Graph,
    dialect::{Bun, Centrifugo, Dialect, Heard, Position},
};

struct Subscriber {
    output: UnboundedSender<Vec<u8>>,
    held: Option<Vec<u8>>,
}

#[derive(Default)]
struct Relay {
    is_faulty: bool,
    /// By channel and connection.
    subscribers: HashMap<String, BTreeMap<u16, Subscriber>>,
    /// What the relay did, in the generator's terms.
    did: Counts,
}

impl Relay {
    fn answer(
        &mut self,
        encoding: Encoding,
        connection: u16,
        output: &UnboundedSender<Vec<u8>>,
        request: Request,
    ) -> Body {
        match request {
            Request::Subscribe(request) => {
                let subscriber = Subscriber { output: output.clone(), held: None };
                self.subscribers.entry(request.channel).or_default().insert(connection, subscriber);
                Body::Subscribe(Default::default())
            }
            Request::Unsubscribe(request) => {
                self.subscribers.entry(request.channel).or_default().remove(&connection);
                Body::Unsubscribe(Empty {})
            }
            Request::Publish(request) => {
                self.did.published += 1;
                if self.is_faulty && self.did.published.is_multiple_of(17) {
                    self.did.publish_errors += 1;
                    return Body::Error(ErrorCode::Internal.into());
                }
                self.did.confirmed += 1;
                let mut push = Vec::new();
                let publication = Publication { data: request.data, ..Default::default() };
                encoding.encode_publication(&request.channel, &publication, &mut push);
                self.fan_out(&request.channel, &push);
                Body::Publish(Empty {})
            }
            _ => Body::Connect(Default::default()),
        }
    }

    fn fan_out(&mut self, channel: &str, push: &[u8]) {
        for subscriber in self.subscribers.get_mut(channel).into_iter().flat_map(BTreeMap::values_mut) {
            let mut pushes = vec![push.to_vec()];
            match (subscriber.held.take(), if self.is_faulty { self.did.expected() % 31 } else { 30 }) {
                (Some(overtaken), _) => {
                    pushes.push(overtaken);
                    self.did.reordered += 1;
                    self.did.lost -= 1;
                }
                (None, 0) => pushes.clear(),
                (None, 7) => subscriber.held = pushes.pop(),
                (None, 19) => {
                    let _ = subscriber.output.send(push.to_vec());
                    self.did.doubled += 1;
                }
                _ => {}
            }
            self.did.lost += u64::from(pushes.is_empty());
            self.did.delivered += pushes.len() as u64;
            pushes.into_iter().for_each(|push| drop(subscriber.output.send(push)));
        }
    }
}

async fn serve(relay: Arc<Mutex<Relay>>, encoding: Encoding, stream: TcpStream) {
    let connection = stream.peer_addr().unwrap().port();
    let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
    let (output, mut outbox) = unbounded_channel();
    loop {
        tokio::select! {
            Some(bytes) = outbox.recv() => drop(socket.send(Message::binary(bytes)).await),
            message = socket.next() => {
                let Some(Ok(message)) = message else { return };
                let mut relay = relay.lock().unwrap();
                for command in encoding.commands(&message.into_data()).map(Result::unwrap) {
                    let body = relay.answer(encoding, connection, &output, command.request.unwrap());
                    let mut reply = Vec::new();
                    encoding.encode(&Reply::new(command.id, body), &mut reply).unwrap();
                    let _ = output.send(reply);
                }
            }
        }
    }
}

async fn relay(encoding: Encoding, is_faulty: bool) -> (Arc<Mutex<Relay>>, Plan) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}/", listener.local_addr().unwrap());
    let relay = Arc::new(Mutex::new(Relay { is_faulty, ..Default::default() }));
    let shared = relay.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(shared.clone(), encoding, stream));
        }
    });
    let four_followers_each = (0..12).map(|user| (1..=4).map(|step| (user + step) % 12).collect());
    let mut plan = Plan::new(Graph::new(four_followers_each.collect()), vec![url], "secret");
    if encoding == Encoding::Protobuf {
        plan.dialect = Arc::new(Centrifugo::protobuf("secret"));
    }
    (relay, Plan { rate: 4_000.0, patience: Duration::from_secs(4), ..plan })
}

async fn reports_faults_exactly(encoding: Encoding) {
    let (relay, plan) = relay(encoding, true).await;
    let load = Load::start(plan).await.unwrap();
    load.flow(2_000).await.unwrap();
    let report = load.finish().await;

    let did = relay.lock().unwrap().did;
    assert!(did.lost.min(did.doubled).min(did.reordered).min(did.publish_errors) > 10, "{did:?}");
    assert_eq!(report.counts, did);
    assert_eq!(report.counts.expected(), did.confirmed * 4);
    assert_eq!(report.lost_except(|_| true), 0, "every loss is listed");
    assert!(!report.is_exact_except(|_| true));
}

#[tokio::test]
async fn drops_doubles_and_swaps_are_reported_exactly_in_json() {
    reports_faults_exactly(Encoding::Json).await;
}

#[tokio::test]
async fn drops_doubles_and_swaps_are_reported_exactly_in_protobuf() {
    reports_faults_exactly(Encoding::Protobuf).await;
}

#[tokio::test]
async fn churn_and_reconnects_on_a_sound_relay_lose_nothing() {
    let (_, plan) = relay(Encoding::Json, false).await;
    let load = Load::start(Plan { publishers: 2, burst: 3, payload: 3_000, ..plan }).await.unwrap();
    load.set_churn(100.0).await;
    while load.counts().await.churned < 20 {
        load.flow(100).await.unwrap();
    }
    load.settle().await.assert_undisturbed();

    load.set_rate(4_000.0).await;
    load.reconnect(0..5, None, Duration::from_millis(50)).await;
    load.ready().await.unwrap();
    load.flow(500).await.unwrap();
    let report = load.finish().await;
    report.assert_exact();
    assert_eq!(report.counts.reconnects, 5);
    assert!(report.longest_silence() >= Duration::from_millis(50));
}

#[tokio::test]
async fn a_frozen_server_shows_in_the_latency_of_its_period() {
    let (_, plan) = relay(Encoding::Json, false).await;
    let load = Load::start(plan).await.unwrap();
    load.period("frozen").await;
    // The relay runs on this thread.
    std::thread::sleep(Duration::from_millis(400));
    load.period("after").await;
    let report = load.finish().await;

    report.assert_undisturbed();
    let frozen = report.periods["frozen"];
    assert!(frozen.deliveries >= 1_000, "sending went on: {frozen:?}");
    assert!(frozen.p50 >= Duration::from_millis(150), "{frozen:?}");
}

/// Takes a millisecond to read each message.
struct Sluggish(Centrifugo);

impl Dialect for Sluggish {
    fn subscribes_at_once(&self) -> bool {
        false
    }

    fn confirms_publishes(&self) -> bool {
        true
    }

    fn greet(&self, user: usize, out: &mut Vec<u8>) -> u32 {
        self.0.greet(user, out)
    }

    fn subscribe(&self, id: u32, channels: &[&str], since: Option<Position>, out: &mut Vec<u8>) {
        self.0.subscribe(id, channels, since, out);
    }

    fn publish(&self, id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
        self.0.publish(id, channel, stamp, size, out);
    }

    fn read(&self, message: &[u8], heard: &mut Vec<Heard>) {
        std::thread::sleep(Duration::from_millis(1));
        self.0.read(message, heard);
    }
}

#[tokio::test]
async fn an_overworked_generator_says_so() {
    let (_, plan) = relay(Encoding::Json, false).await;
    let dialect = Arc::new(Sluggish(Centrifugo::json("secret")));
    let load = Load::start(Plan { dialect, rate: 1_500.0, ..plan }).await.unwrap();
    load.flow(500).await.unwrap();
    let report = load.finish().await;
    assert!(report.generator_is_limit(), "{report}, own delay {:?}", report.generator_delay);
}

#[tokio::test]
async fn a_history_run_refuses_a_server_without_history() {
    let (_, plan) = relay(Encoding::Json, false).await;
    let error = Load::start(plan.with_history("feed")).await.err().unwrap().to_string();
    assert!(error.contains("no history"), "{error}");
}

#[tokio::test]
async fn a_missing_server_is_named() {
    let port = ringway::local::Port::free().unwrap();
    let plan = Plan::new(Graph::broadcast(1), vec![format!("ws://{}/", port.address())], "");
    let plan = Plan { dialect: Arc::new(Bun), patience: Duration::from_secs(2), ..plan };
    let error = Load::start(plan).await.err().unwrap().to_string();
    assert!(error.contains("Connection refused"), "{error}");
}
