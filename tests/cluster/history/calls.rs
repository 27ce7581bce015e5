use serde_json::{Value, json};

use super::{CONFIG, assert_not_recovered, head, offsets, publish, recover};
use crate::support::{self, Client, Encoding, api, api_error, api_reply, eventually};

#[tokio::test]
async fn a_subscriber_gets_a_whole_replay_or_is_told() {
    let cluster = support::cluster(2).state().config(CONFIG).start().await.unwrap();
    let mut alice = Client::user(&cluster, 1, "alice").await;
    let reply = alice.subscribe("feed:}a{").await;
    let epoch = reply["epoch"].clone();
    assert_eq!(reply, json!({"recoverable": true, "positioned": true, "epoch": epoch}));

    let tagged = json!({"channel": "feed:}a{", "data": {"a": 1}, "tags": {"k": "v"}});
    assert_eq!(api(&cluster, "publish", tagged).await, json!({"offset": 1, "epoch": epoch}));
    alice.publish("feed:}a{", json!("two")).await;
    let live = [alice.push_on("feed:}a{", "pub").await, alice.push_on("feed:}a{", "pub").await];
    assert_eq!(live[0], json!({"data": {"a": 1}, "offset": 1, "tags": {"k": "v"}}));
    assert_eq!((&live[1]["offset"], &live[1]["info"]["user"]), (&json!(2), &json!("alice")));
    for encoding in Encoding::BOTH {
        let mut bob = Client::connect(&cluster.nodes[0], encoding, &cluster.token("bob")).await;
        let request = json!({"channel": "feed:}a{", "recover": true, "epoch": epoch});
        let reply = bob.call("subscribe", request).await.unwrap();
        assert_eq!((&reply["recovered"], &reply["publications"]), (&json!(true), &json!(live)));
        let history = bob.call("history", json!({"channel": "feed:}a{", "limit": -1})).await.unwrap();
        assert_eq!(history["publications"], json!(live));
    }

    // Several pages of the log.
    publish(&cluster, "feed:}a{", 3..=2500).await;
    let reply = recover(&cluster, "feed:}a{", &epoch, 7).await;
    assert_eq!((offsets(&reply), &reply["offset"]), (Vec::from_iter(8..=2500), &json!(7)));
    assert_eq!(recover(&cluster, "feed:}a{", &json!(""), 2500).await["recovered"], true);
    assert_not_recovered(&recover(&cluster, "feed:}a{", &json!("other"), 2499).await, 2500);
    assert_not_recovered(&recover(&cluster, "feed:}a{", &epoch, 2501).await, 2500);
    assert_not_recovered(&recover(&cluster, "feed:}a{", &epoch, u64::MAX).await, 2500);

    let epoch = publish(&cluster, "short:a", 1..=5).await["epoch"].take();
    assert_eq!(offsets(&recover(&cluster, "short:a", &epoch, 2).await), [3, 4, 5]);
    assert_not_recovered(&recover(&cluster, "short:a", &epoch, 1).await, 5);
    let must_recover = json!({"channel": "short:a", "recover": true, "epoch": epoch, "offset": 1, "flag": 2});
    assert_eq!(alice.refused("subscribe", must_recover).await, 112);

    // More than an SDK takes in one message.
    for _ in 0..20 {
        api(&cluster, "publish", json!({"channel": "feed:big", "data": "x".repeat(50_000)})).await;
    }
    assert_not_recovered(&recover(&cluster, "feed:big", &json!(""), 0).await, 20);
    assert_eq!(offsets(&recover(&cluster, "feed:big", &json!(""), 5).await).len(), 15);

    drop(alice);
    let followed = async || cluster.nodes[1].metric("ringway_recovery_channels").await.unwrap();
    eventually("every channel to be let go", async || followed().await == 0.0).await;
}

#[tokio::test]
async fn the_backend_pages_removes_and_retries() {
    let more = "[namespaces.raw]\nbinary = true\nhistory_size = 5\nhistory_ttl = '10m'\n\
                [namespaces.brief]\nhistory_size = 5\nhistory_ttl = '200ms'";
    let cluster = support::cluster(2).state().config(CONFIG).config(more).start().await.unwrap();
    let epoch = publish(&cluster, "feed:a", 1..=1200).await["epoch"].take();
    let read = async |mut request: Value| {
        request["channel"] = json!("feed:a");
        offsets(&api(&cluster, "history", request).await)
    };
    assert_eq!(head(&cluster, "feed:a").await, json!({"publications": [], "epoch": epoch, "offset": 1200}));
    assert_eq!(read(json!({"limit": -1})).await, Vec::from_iter(1..=1200));
    assert_eq!(read(json!({"limit": -1, "reverse": true})).await, Vec::from_iter((1..=1200).rev()));
    assert_eq!(read(json!({"limit": 2, "since": {"offset": 5, "epoch": epoch}})).await, [6, 7]);
    assert_eq!(read(json!({"limit": 9, "since": {"offset": 3}, "reverse": true})).await, [2, 1]);
    assert_eq!(read(json!({"limit": 9, "since": {"offset": u64::MAX}})).await, [0; 0]);
    for (request, code) in [
        (json!({"channel": "feed:a", "since": {"offset": 1, "epoch": "other"}}), 112),
        (json!({"channel": "feed:a", "since": {}, "reverse": true}), 107),
        (json!({"channel": "plain"}), 108),
        (json!({"channel": "nowhere:a"}), 102),
        (json!({"channel": "room:a"}), 103),
    ] {
        assert_eq!(api_error(&cluster, "history", request).await, code);
    }

    api(&cluster, "history_remove", json!({"channel": "feed:a"})).await;
    assert_eq!(read(json!({"limit": -1})).await, [0; 0]);
    assert_not_recovered(&recover(&cluster, "feed:a", &epoch, 1199).await, 1200);

    let mut alice = Client::user(&cluster, 1, "alice").await;
    for channel in ["feed:a", "plain"] {
        alice.subscribe(channel).await;
        let once = |data| json!({"channel": channel, "data": data, "idempotency_key": "k"});
        let first = api(&cluster, "publish", once("first")).await;
        assert_eq!(api_reply(&cluster, 1, "publish", once("again")).await["result"], first);
        assert_eq!(alice.data(channel).await, "first");
        api(&cluster, "publish", json!({"channel": channel, "data": "next", "skip_history": true})).await;
        assert_eq!(alice.push_on(channel, "pub").await, json!({"data": "next"}));
    }
    assert_eq!(head(&cluster, "feed:a").await, json!({"publications": [], "epoch": epoch, "offset": 1201}));

    api(&cluster, "publish", json!({"channel": "raw:a", "b64data": "AP8="})).await;
    let raw = api(&cluster, "history", json!({"channel": "raw:a", "limit": 1})).await;
    assert_eq!(raw["publications"], json!([{"b64data": "AP8=", "offset": 1}]));

    let position = publish(&cluster, "brief:a", 1..=1).await;
    let expired = json!({"publications": [], "epoch": position["epoch"], "offset": 1});
    let brief = async || api(&cluster, "history", json!({"channel": "brief:a", "limit": 1})).await;
    support::eventually_eq("the publication to expire before its position", expired, brief).await;
}

#[tokio::test]
async fn what_a_node_appended_but_never_published_still_arrives() {
    let cluster = support::cluster(2).shards(1).shard_proxies().state().config(CONFIG).start().await.unwrap();
    let mut alice = Client::user(&cluster, 1, "alice").await;
    alice.subscribe("feed:a").await;
    let epoch = alice.subscribe("short:a").await["epoch"].take();
    cluster.shards[0].proxy().publisher("node-1").swallow();
    publish(&cluster, "feed:a", 1..=2).await;
    publish(&cluster, "short:a", 1..=5).await;
    cluster.nodes[0].kill();

    assert_eq!([alice.data("feed:a").await, alice.data("feed:a").await], [1, 2]);
    assert_eq!(alice.push_on("short:a", "unsubscribe").await["code"], 2500);
    assert_eq!(alice.skipped(), [Value::Null; 0]);
    assert_not_recovered(&recover(&cluster, "short:a", &epoch, 0).await, 5);
    assert_eq!(cluster.nodes[1].metric("ringway_recovery_filled_total").await.unwrap(), 2.0);
}

#[tokio::test]
async fn a_channel_with_no_publication_keeps_its_position_only_while_it_is_followed() {
    const HOUR: i64 = 3600;
    let cluster = support::cluster(1).shards(1).state().config(CONFIG).start().await.unwrap();
    let mut alice = Client::user(&cluster, 0, "alice").await;
    let epoch = alice.subscribe("feed:a").await["epoch"].take();
    let state = cluster.state.as_ref().unwrap();
    let [position]: [String; 1] = state.query(&["KEYS", "*position:feed:a"]).await.unwrap();
    let ttl = async || state.query::<i64>(&["TTL", &position]).await.unwrap();
    assert!((1..=HOUR).contains(&ttl().await));

    state.query::<()>(&["EXPIRE", &position, "600"]).await.unwrap();
    eventually("the position to be renewed", async || ttl().await > 600).await;
    assert_eq!(publish(&cluster, "feed:a", 1..=1).await["epoch"], epoch);
    assert!(ttl().await > 29 * 24 * HOUR);
}
