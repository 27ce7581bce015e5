//! When a user is online, and how often anybody is told.

use ringway::store::now_ms;

use super::*;

const ONLINE: &str = "user.online";
const OFFLINE: &str = "user.offline";

#[tokio::test]
async fn devices_reloads_polls_and_a_killed_node_cause_no_flicker() {
    let backend = Backend::start().await;
    let cluster = nodes(3, "ttl = '4s'\ngrace = '3s'\ntimeout = '10s'", &backend).start().await.unwrap();
    befriend(&cluster, "watcher", &["alice", "bob", "poller"]).await;
    let mut watcher = Client::user(&cluster, 0, "watcher").await;
    let snapshot = watch(&mut watcher, &["alice", "bob", "poller"]).await;
    let nobody = json!({"alice": unknown(), "bob": unknown(), "poller": unknown()});
    assert_eq!(snapshot, json!({"users": nobody, "degraded": false}));

    // One of two devices goes, and the other reloads onto another node.
    let phone = Client::user(&cluster, 1, "alice").await;
    hears(&mut watcher, "alice", true).await;
    drop((phone, Client::user(&cluster, 2, "alice").await));
    for node in &cluster.nodes[1..] {
        let sockets = async || node.metric("ringway_sessions{kind=\"user\"}").await.unwrap();
        eventually_eq("both devices to have gone", 0.0, sockets).await;
    }
    let reloaded = Client::user(&cluster, 0, "alice").await;

    // A poll outlasts a socket, and its expiry outlasts alice's grace period.
    let polled = now_ms();
    poll(&cluster, 1, "poller", &[]).await;
    let seen = watcher.rpc("presence.get", json!({"users": ["poller"]})).await.unwrap();
    assert_eq!(seen["users"]["poller"]["online"], true, "as soon as the poll is answered");
    drop(Client::user(&cluster, 2, "poller").await);
    hears(&mut watcher, "poller", true).await;
    let last_seen = hears(&mut watcher, "poller", false).await["last_seen"].as_i64().unwrap();
    assert!(now_ms() >= polled + 4000 && (polled..now_ms() - 2000).contains(&last_seen));

    let _devices = [Client::user(&cluster, 2, "alice").await, Client::user(&cluster, 2, "bob").await];
    hears(&mut watcher, "bob", true).await;
    webhooks_are(&backend, "bob", &[ONLINE]).await;
    cluster.nodes[2].kill();
    hears(&mut watcher, "bob", false).await;

    let left = now_ms();
    drop(reloaded);
    assert!(hears(&mut watcher, "alice", false).await["last_seen"].as_i64().unwrap() >= left);
    assert!(now_ms() >= left + 3000, "the grace period comes first");
    for user in ["alice", "bob", "poller"] {
        webhooks_are(&backend, user, &[ONLINE, OFFLINE]).await;
    }
    let offline = backend.events().into_iter().find(|event| event["type"] == OFFLINE).unwrap();
    assert_eq!((&offline["user"], &offline["last_seen"]), (&json!("poller"), &json!(last_seen)));
    webhooks_are(&backend, "watcher", &[ONLINE]).await;
}

#[tokio::test]
async fn polls_check_their_input_and_serve_browsers() {
    let backend = Backend::start().await;
    let presence = "visible_to = 'everyone'\nmax_users = 3\ntimeout = '10s'";
    let cluster = nodes(1, presence, &backend).config("[clients]\nallowed_origins = ['https://app.test']");
    let cluster = cluster.start().await.unwrap();
    let (node, token) = (&cluster.nodes[0], cluster.token("7"));
    let expired = cluster.secrets().sign(&json!({"sub": "7", "exp": 1}));
    for (token, body, status, cause) in [
        ("wrong", "{}".to_owned(), 401, "unauthorized"),
        (&expired, "{}".into(), 401, "expired"),
        (&token, "{".into(), 400, "EOF"),
        (&token, r#"{"user": ["a"]}"#.into(), 400, "unknown field `user`"),
        (&token, r#"{"users": [""]}"#.into(), 400, "is empty"),
        (&token, r#"{"users": [1, 2, 3, 4]}"#.into(), 400, "limit of 3"),
        (&token, " ".repeat(2000), 413, "larger than the limit"),
    ] {
        let response = post(node, token).body(body).send().await.unwrap();
        assert_eq!(response.status(), status, "{cause}");
        let text = response.text().await.unwrap();
        assert!(text.contains(cause), "{text}");
    }
    assert_eq!(post(node, &token).send().await.unwrap().status(), 200, "a bare heartbeat");

    let odd = "}{:\"é\n";
    poll(&cluster, 0, odd, &[]).await;
    let from = |origin| post(node, &token).header("origin", origin).json(&json!({"users": [7, "7", odd]}));
    let response = from("https://app.test").send().await.unwrap();
    assert_eq!(response.headers()["access-control-allow-origin"], "https://app.test");
    let users = response.json::<Value>().await.unwrap()["users"].take();
    assert!(users["7"]["online"] == true && users[odd]["online"] == true, "{users}");
    assert_eq!(from("https://other.test").send().await.unwrap().status(), 403);
    let preflight = http().request(reqwest::Method::OPTIONS, node.url("/presence"));
    let preflight =
        preflight.header("origin", "https://app.test").header("access-control-request-method", "POST");
    let allowed = preflight.send().await.unwrap().headers()["access-control-allow-headers"].clone();
    assert!(allowed.to_str().unwrap().contains("authorization"));

    let mut client = Client::user(&cluster, 0, "7").await;
    let too_many = json!({"channel": "presence", "data": {"users": [1, 2, 3, 4]}});
    assert_eq!(client.refused("subscribe", too_many).await, 106);
    assert_eq!(client.rpc("presence.hide", json!({})).await.unwrap_err()["code"], 107);
    client.refused("subscribe", json!({"channel": "~status:7"})).await;
    assert_eq!(watch(&mut client, &["7"]).await["users"]["7"]["online"], true);
    client.refused("publish", json!({"channel": "presence", "data": 1})).await;
    client.call("unsubscribe", json!({"channel": "presence"})).await.unwrap();
    eventually_eq("no watcher", 0.0, async || node.metric("ringway_presence_watchers").await.unwrap()).await;
}
