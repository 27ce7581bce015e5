//! The HTTP API on the wire, and what becomes of its payloads.

use futures_util::StreamExt;
use ringway::local::Cluster;
use serde_json::{Value, json};

use crate::support::{Client, Encoding, api, api_error, api_reply, cluster, eventually_eq, http, soon};

const CONFIG: &str = r#"
channels = { subscribe = "authenticated" }
namespaces.blob = { subscribe = "authenticated", binary = true }
"#;

async fn post(
    cluster: &Cluster,
    path: &str,
    headers: &[(&str, &str)],
    body: impl Into<String>,
) -> (u16, Value) {
    let mut request = http().post(cluster.nodes[0].internal_url(path)).body(body.into());
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn calls_need_the_key_and_errors_name_their_cause() {
    let cluster = cluster(1).config(CONFIG).start().await.unwrap();
    let key = cluster.secrets().api_key.as_str();
    let keyed = [("X-API-Key", key)];
    let (good, done) = (r#"{"channel":"a","data":1}"#, (200, json!({"result": {}})));

    for wrong in [&[][..], &[("X-API-Key", "")], &[("X-API-Key", &key[1..])], &[("Authorization", key)]] {
        assert_eq!(post(&cluster, "/api/publish", wrong, good).await.0, 401);
    }
    assert_eq!(http().get(cluster.nodes[0].internal_url("/api")).send().await.unwrap().status(), 401);
    let public = http().post(cluster.nodes[0].url("/api/publish")).header("X-API-Key", key).body(good);
    assert_eq!(public.send().await.unwrap().status(), 404);
    assert_eq!(post(&cluster, "/api/publish", &keyed, good).await, done);
    assert_eq!(post(&cluster, "/api/publish", &keyed, format!("\u{feff}{good}\r\n")).await, done);
    assert_eq!(
        post(&cluster, "/api/publish", &[("Authorization", &format!("apikey {key}"))], good).await,
        done
    );
    assert_eq!(post(&cluster, &format!("/api/publish?api_key={key}"), &[], good).await, done);
    assert_eq!(
        post(&cluster, "/api", &keyed, format!(r#"{{"method":"publish","params":{good}}}"#)).await,
        done
    );

    assert_eq!(post(&cluster, "/api/publish", &keyed, "{").await.0, 400);
    assert_eq!(post(&cluster, "/api/publish", &keyed, " ".repeat(ringway::api::MAX_BODY + 1)).await.0, 413);
    let transport = [keyed[0], ("X-Centrifugo-Error-Mode", "transport")];
    assert_eq!(
        post(&cluster, "/api/publish", &transport, r#"{"channel":"other:a","data":1}"#).await,
        (404, json!({"code": 102, "message": "unknown channel"}))
    );
    assert_eq!(api_error(&cluster, "absent", json!({})).await, 104);

    let deep = format!(r#"{{"channel":"a","data":{}{}}}"#, "[".repeat(20_000), "]".repeat(20_000));
    let refusals = [
        (deep, 107, "nested deeper"),
        (json!({"channel": "a"}).to_string(), 107, "data is empty"),
        (json!({"data": 1}).to_string(), 107, "channel is empty"),
        (json!({"channel": "a", "b64data": "/w=="}).to_string(), 107, "not one JSON value"),
        (json!({"channel": "a", "b64data": "?"}).to_string(), 107, "not base64"),
        (json!({"channel": "a", "data": 1, "version": 2}).to_string(), 107, "version"),
        (json!({"channel": "a", "data": "x".repeat(70_000)}).to_string(), 106, "65536 bytes"),
        (json!({"channel": "a", "data": 1, "idempotency_key": "k"}).to_string(), 108, "state Redis"),
    ];
    for (body, code, cause) in refusals {
        let (status, reply) = post(&cluster, "/api/publish", &keyed, body).await;
        assert_eq!((status, &reply["error"]["code"]), (200, &json!(code)), "{cause}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(cause), "{reply}");
    }
    for channel in ["~control:1", "~location:a", "nearby", "nearby:everyone", "room:1", "inbox", "presence"] {
        assert_eq!(api_error(&cluster, "publish", json!({"channel": channel, "data": 1})).await, 103);
        assert_eq!(api_error(&cluster, "subscribe", json!({"channel": channel, "user": "a"})).await, 103);
    }
}

#[tokio::test]
async fn payloads_arrive_exact_and_in_order_on_another_node() {
    let cluster = cluster(2).config(CONFIG).start().await.unwrap();
    let keyed = [("X-API-Key", cluster.secrets().api_key.as_str())];
    let mut text = Client::user(&cluster, 1, "alice").await;
    let mut binary = Client::connect(&cluster.nodes[1], Encoding::Protobuf, &cluster.token("bob")).await;
    text.subscribe("a").await;
    binary.subscribe("a").await;
    binary.subscribe("blob:a").await;
    let frame =
        async |client: &mut Client| soon("a frame", client.socket.next()).await.unwrap().unwrap().into_data();

    post(
        &cluster,
        "/api/publish",
        &keyed,
        "{\"channel\":\"a\",\"data\":{\n \"z\": 1.50,\n \"a\": \"\\u0041\"\n}}",
    )
    .await;
    let exact = r#"{ "z": 1.50, "a": "\u0041"}"#;
    assert_eq!(frame(&mut text).await, format!(r#"{{"push":{{"channel":"a","pub":{{"data":{exact}}}}}}}"#));
    assert!(frame(&mut binary).await.ends_with(exact.as_bytes()));
    let mixed = api(&cluster, "broadcast", json!({"channels": ["a", "blob:a"], "b64data": "/woA"})).await;
    assert_eq!(
        (&mixed["responses"][0]["error"]["code"], &mixed["responses"][1]),
        (&json!(107), &json!({"result": {}}))
    );
    assert!(frame(&mut binary).await.ends_with(b"\xff\n\0"));

    for parallel in [false, true] {
        let mut commands: Vec<_> =
            (0..300).map(|n| json!({"publish": {"channel": "a", "data": n}})).collect();
        commands
            .splice(1..1, [json!({"absent": {}}), json!({"info": {}, "publish": {}}), json!({"batch": {}})]);
        let reply =
            api_reply(&cluster, 0, "batch", json!({"commands": commands, "parallel": parallel})).await;
        let replies = reply["replies"].as_array().unwrap();
        assert!(replies[1..4].iter().map(|reply| &reply["error"]["code"]).eq(&[104, 107, 104]));
        assert_eq!((replies.len(), &replies[302]), (303, &json!({"publish": {}})));
        for n in 0..300 {
            assert_eq!(text.data("a").await, n);
        }
    }

    let counts = async || {
        let nodes = api(&cluster, "info", json!({})).await["nodes"].take();
        let count = |node: &Value| json!([node["num_clients"], node["num_users"], node["num_subs"]]);
        nodes.as_array().unwrap().iter().map(count).collect::<Value>()
    };
    eventually_eq("both nodes' counts", json!([[0, 0, 0], [2, 2, 3]]), counts).await;
}

#[tokio::test]
async fn orders_reach_the_chosen_connections_of_a_user() {
    let cluster = cluster(2).config(CONFIG).start().await.unwrap();
    let mut phone = Client::user(&cluster, 0, "alice").await;
    let mut laptop = Client::user(&cluster, 1, "alice").await;
    let laptop_id = laptop.connected["client"].clone();

    api(&cluster, "subscribe", json!({"user": "alice", "client": laptop_id, "channel": "one", "data": [1]}))
        .await;
    api(&cluster, "subscribe", json!({"user": "alice", "channel": "all"})).await;
    assert_eq!(laptop.push_on("one", "subscribe").await, json!({"data": [1]}));
    assert_eq!(phone.push().await, json!({"channel": "all", "subscribe": {}}));
    api(&cluster, "unsubscribe", json!({"user": "alice", "channel": "all"})).await;
    assert_eq!(
        phone.push_on("all", "unsubscribe").await,
        json!({"code": 2000, "reason": "server unsubscribe"})
    );

    assert_eq!(
        api_error(&cluster, "subscribe", json!({"user": "alice", "channel": "a", "expire_at": 1})).await,
        107
    );
    assert_eq!(api_error(&cluster, "disconnect", json!({"user": ""})).await, 107);
    api(&cluster, "disconnect", json!({"user": "alice", "whitelist": [laptop_id]})).await;
    assert_eq!(phone.closed().await.code, 3503);
    api(&cluster, "disconnect", json!({"user": "alice", "disconnect": {"code": 4000}})).await;
    assert_eq!(laptop.closed().await.code, 4000);
}
