use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use ringway::cluster::Secret;
use ringway::local::{Metrics, PATIENCE};
use ringway::webhooks::{WebhookSettings, Webhooks};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{eventually, eventually_eq};

struct Request {
    id: String,
    events: Vec<Value>,
    accepted: bool,
}

/// An app's backend on loopback. It records only requests that are signed with [`Backend::SECRET`].
pub struct Backend {
    pub url: String,
    /// The status to answer with. While it is `None`, requests hang.
    pub answer: watch::Sender<Option<u16>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Backend {
    pub const SECRET: &str = "whsec_a2V5IGZvciB0ZXN0cw==";

    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/events", listener.local_addr().unwrap());
        let (answer, status) = watch::channel(Some(200));
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let receive = move |headers: HeaderMap, body: String| async move {
            let header = |name: &str| headers[name].to_str().unwrap();
            let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
            let signature = BASE64_STANDARD.decode(&header("webhook-signature")["v1,".len()..]).unwrap();
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, b"key for tests"), signed.as_bytes(), &signature)
                .unwrap();
            let status = status.clone().wait_for(Option::is_some).await.map_or(503, |status| status.unwrap());
            let events = serde_json::from_str::<Value>(&body).unwrap()["events"].as_array().unwrap().clone();
            seen.lock().push(Request { id: header("webhook-id").into(), events, accepted: status == 200 });
            StatusCode::from_u16(status).unwrap()
        };
        let routes = axum::Router::new().route("/events", axum::routing::post(receive));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, answer, requests }
    }

    /// The events that it has accepted, in order.
    pub fn events(&self) -> Vec<Value> {
        let requests = self.requests.lock();
        requests
            .iter()
            .filter(|request| request.accepted)
            .flat_map(|request| request.events.clone())
            .collect()
    }

    fn sender(&self, settings: WebhookSettings) -> (Webhooks, PrometheusHandle) {
        let recorder = PrometheusBuilder::new().build_recorder();
        let settings = WebhookSettings { url: Some(self.url.clone()), ..settings };
        let start = || Webhooks::start(&settings, Some(&Secret::new(Self::SECRET))).unwrap();
        (metrics::with_local_recorder(&recorder, start), recorder.handle())
    }
}

fn dropped(metrics: &PrometheusHandle, reason: &str) -> usize {
    Metrics(metrics.render()).sum(&format!("ringway_webhook_events_dropped_total{{reason=\"{reason}\"}}"))
        as usize
}

#[tokio::test]
async fn a_failing_backend_gets_everything_in_order_once_it_is_well() {
    let backend = Backend::start().await;
    backend.answer.send_replace(Some(500));
    let (webhooks, _) =
        backend.sender(WebhookSettings { events: Some(vec!["n".into()]), ..Default::default() });
    assert!(webhooks.check_events().unwrap_err().to_string().contains("`n`"));
    let (wanted, unwanted) = (webhooks.event("n"), webhooks.event("other"));
    webhooks.check_events().unwrap();
    for number in 0..5000 {
        wanted.send_at(7, &json!({"number": number}));
        unwanted.send_at(0, &json!({}));
    }
    eventually("a retry", async || backend.requests.lock().len() >= 2).await;
    backend.answer.send_replace(Some(200));
    webhooks.close(PATIENCE).await;

    let expected: Vec<_> =
        (0..5000).map(|number| json!({"type": "n", "time": 7, "number": number})).collect();
    assert_eq!(backend.events(), expected);
    let requests = backend.requests.lock();
    assert_eq!(requests[0].id, requests[1].id);
    assert_eq!(requests.iter().filter(|request| request.accepted).count(), 2);
}

#[tokio::test]
async fn a_hung_backend_fills_a_bounded_queue_and_every_loss_is_counted() {
    let backend = Backend::start().await;
    backend.answer.send_replace(None);
    let (webhooks, metrics) = backend.sender(WebhookSettings { timeout: PATIENCE, ..Default::default() });
    let (event, fields) = (webhooks.event("big"), json!({"text": "x".repeat(500_000)}));
    (0..40).for_each(|_| event.send_at(0, &fields));
    assert_eq!(dropped(&metrics, "queue_full"), 7);
    backend.answer.send_replace(Some(200));
    webhooks.close(PATIENCE).await;
    assert_eq!(backend.events().len(), 33);
}

#[tokio::test]
async fn a_batch_that_keeps_failing_is_given_up_and_the_next_goes_out() {
    let backend = Backend::start().await;
    backend.answer.send_replace(Some(404));
    let retry_for = Duration::from_millis(300);
    let (webhooks, metrics) = backend.sender(WebhookSettings { retry_for, ..Default::default() });
    webhooks.event("lost").send_at(0, &json!({}));
    eventually_eq("it to be given up", 1, async || dropped(&metrics, "retries_exhausted")).await;
    backend.answer.send_replace(Some(200));
    webhooks.event("next").send_at(1, &json!({}));
    eventually_eq("the next", vec![json!({"type": "next", "time": 1})], async || backend.events()).await;
}
