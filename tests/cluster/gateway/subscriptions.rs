//! Subscriptions: their order, their tokens, those that the server starts, and those that cannot be confirmed.

use jsonwebtoken::get_current_timestamp as now;
use serde_json::json;

use super::*;
use crate::support::{api, api_error, eventually, soon};

#[tokio::test]
async fn pipelined_commands_keep_their_order_and_replies_precede_publications() {
    let cluster = open_cluster(1, "").start().await.unwrap();
    let mut writer = Client::user(&cluster, 0, "writer").await;
    let flood = async {
        loop {
            writer.publish("busy", json!(1)).await;
        }
    };
    let checks = async {
        for encoding in Encoding::BOTH.repeat(10) {
            let mut client = Client::open(&cluster.nodes[0], encoding).await;
            let subs = json!({"busy": {"data": 1}, "quiet": {"data": 2}});
            let token = cluster.secrets().sign(&json!({"sub": "alice", "subs": subs}));
            let on = |id: u32, method: &str| json!({"id": id, method: {"channel": "own"}});
            let publish = json!({"id": 6, "publish": {"channel": "own", "data": "mine"}});
            let connect = json!({"id": 1, "connect": {"token": token}});
            let (first, again, twice) = (on(2, "subscribe"), on(4, "subscribe"), on(5, "subscribe"));
            client.send_all(&[connect, first, on(3, "unsubscribe"), again, twice, publish]).await;

            assert_eq!(client.next().await.unwrap()["connect"]["subs"], subs);
            let mut seen = Vec::new();
            while seen.len() < 5 {
                let reply = client.next().await.unwrap();
                if reply["push"]["channel"] != "busy" && reply["id"] != 6 {
                    seen.push(reply);
                }
            }
            let expected = [(2, "subscribe"), (3, "unsubscribe"), (4, "subscribe")];
            assert_eq!(seen[..3], expected.map(|(id, method)| json!({"id": id, method: {}})));
            assert_eq!(seen[3]["error"]["code"], 105);
            assert_eq!(seen[4]["push"]["pub"]["data"], "mine");
            client.data("busy").await;
        }
    };
    tokio::select! { () = flood => {}, () = soon("the checks", checks) => {} }
}

#[tokio::test]
async fn a_token_opens_its_own_channel_and_no_reserved_one() {
    let cluster = support::cluster(1).config("[clients]\nexpiry_grace = '2s'").start().await.unwrap();
    let request = |user: &str, channel: &str, exp: u64| {
        let claims = json!({"sub": user, "channel": channel, "exp": exp, "data": {"hello": 1}});
        json!({"channel": channel, "token": cluster.secrets().sign(&claims)})
    };
    let mut alice = Client::user(&cluster, 0, "alice").await;
    assert_eq!(alice.refused("subscribe", json!({"channel": "a"})).await, 103);
    assert_eq!(alice.refused("subscribe", json!({"channel": "a", "token": "junk"})).await, 103);
    assert_eq!(alice.refused("subscribe", request("alice", "a", now() - 5)).await, 109);
    assert_eq!(alice.refused("sub_refresh", request("alice", "a", now() + 60)).await, 103);
    for channel in ["~control:1", "~location:bob", "room:1", "$room:1", "nearby:bob"] {
        assert!(alice.call("subscribe", request("alice", channel, now() + 60)).await.is_err(), "{channel}");
        assert_eq!(alice.refused("publish", json!({"channel": channel, "data": 1})).await, 103);
    }

    for channel in ["renewed", "lapsing"] {
        let result = alice.call("subscribe", request("alice", channel, now() + 3)).await.unwrap();
        assert_eq!((&result["expires"], &result["data"]), (&json!(true), &json!({"hello": 1})));
    }
    alice.call("sub_refresh", request("alice", "renewed", now() + 600)).await.unwrap();
    assert_eq!(alice.refused("sub_refresh", request("alice", "lapsing", now() - 5)).await, 109);
    let push = json!({"channel": "lapsing", "unsubscribe": {"code": 2501, "reason": "subscription expired"}});
    assert_eq!(alice.push().await, push);
    for channel in ["lapsing", "renewed"] {
        api(&cluster, "publish", json!({"channel": channel, "data": 1})).await;
    }
    assert_eq!(alice.push().await, json!({"channel": "renewed", "pub": {"data": 1}}));

    alice.send("subscribe", request("bob", "a", now() + 60)).await;
    assert_eq!(alice.closed().await, closed(3500, "invalid token"));

    let mut asks = Client::open(&cluster.nodes[0], Encoding::Json).await;
    let connect =
        json!({"token": cluster.token("alice"), "subs": {"a": {"recover": true}, "~control:1": {}}});
    assert_eq!(asks.call("connect", connect).await.unwrap()["subs"], Value::Null);
    let mut internal = Client::open(&cluster.nodes[0], Encoding::Json).await;
    let token = cluster.secrets().sign(&json!({"sub": "alice", "channels": ["~control:1"]}));
    assert_eq!(internal.refused("connect", json!({"token": token})).await, 103);
}

#[tokio::test]
async fn a_connect_that_lists_too_many_channels_is_refused_before_its_token_is_read() {
    let cluster = open_cluster(1, "max_subscriptions = 2").start().await.unwrap();
    let mut client = Client::open(&cluster.nodes[0], Encoding::Json).await;
    let connect = json!({"token": "junk", "subs": {"a": {}, "b": {}, "c": {}}});
    assert_eq!(client.refused("connect", connect).await, 106);
}

#[tokio::test]
async fn a_backend_reaches_a_users_connections_on_every_node() {
    let cluster = open_cluster(2, "expiry_grace = '0s'").start().await.unwrap();
    let mut phone = Client::user(&cluster, 0, "alice").await;
    let mut laptop = Client::connect(&cluster.nodes[1], Encoding::Protobuf, &cluster.token("alice")).await;
    let mut bob = Client::user(&cluster, 1, "bob").await;

    api(&cluster, "subscribe", json!({"user": "alice", "channel": "news", "data": [1]})).await;
    for client in [&mut phone, &mut laptop] {
        assert_eq!(client.push().await, json!({"channel": "news", "subscribe": {"data": [1]}}));
    }
    let only_phone = json!({"user": "alice", "channel": "news", "client": phone.connected["client"]});
    api(&cluster, "unsubscribe", only_phone).await;
    assert_eq!(phone.push().await["unsubscribe"]["code"], 2000);
    bob.publish("news", json!(2)).await;
    assert_eq!(laptop.push().await["pub"]["data"], 2);

    let close = json!({"code": 4501, "reason": "signed out"});
    let spared = [&phone.connected["client"]];
    api(&cluster, "disconnect", json!({"user": "alice", "whitelist": spared, "disconnect": close})).await;
    assert_eq!(laptop.closed().await, closed(4501, "signed out"));
    api(&cluster, "subscribe", json!({"user": "alice", "channel": "brief", "expire_at": now() + 2})).await;
    assert_eq!(phone.closed().await, closed(3006, "subscription expired"));
    bob.publish("news", json!(3)).await;
    assert_eq!(bob.skipped(), [] as [Value; 0]);

    assert_eq!(api_error(&cluster, "unsubscribe", json!({"user": "bob", "channel": "unknown:1"})).await, 102);
    for channel in ["a", "b"] {
        bob.subscribe(channel).await;
    }
    api(&cluster, "unsubscribe", json!({"user": "bob", "channel": ""})).await;
    for channel in ["a", "b"] {
        assert_eq!(bob.push_on(channel, "unsubscribe").await["code"], 2000);
    }
}

#[tokio::test]
async fn a_node_that_missed_a_disconnect_carries_it_out_later_and_no_order_counts_twice() {
    let cluster = open_cluster(2, "").shards(1).shard_proxies().start().await.unwrap();
    let mut bob = Client::user(&cluster, 0, "bob").await;
    bob.subscribe("news").await;
    let mut before = Client::user(&cluster, 1, "alice").await;
    let link = cluster.shards[0].proxy().subscriber("node-2");
    link.refuse();
    link.cut();
    metric_reaches(&cluster.nodes[1], "ringway_shard_down", 1).await;

    let published = async || cluster.nodes[0].metric("ringway_shard_published_total").await.unwrap();
    let at_first = published().await;
    api(&cluster, "unsubscribe", json!({"user": "bob", "channel": "news"})).await;
    api(&cluster, "disconnect", json!({"user": "alice"})).await;
    bob.push_on("news", "unsubscribe").await;
    bob.subscribe("news").await;
    eventually("both orders to be repeated twice", async || published().await >= at_first + 6.0).await;

    link.heal();
    cluster.nodes[1].ready().await.unwrap();
    let mut after = Client::user(&cluster, 1, "alice").await;
    assert_eq!(before.closed().await, closed(3503, "force disconnect"));
    after.publish("news", json!(1)).await;
    assert_eq!(bob.push().await["pub"]["data"], 1);
}

#[tokio::test]
async fn a_dead_shard_gives_temporary_errors_and_the_connection_outlives_it() {
    let cluster = open_cluster(1, "").shards(1).shard_proxies().start().await.unwrap();
    let mut client = Client::user(&cluster, 0, "alice").await;
    let links = cluster.shards[0].proxy().node("node-1");
    links.swallow();
    let publish = client.send("publish", json!({"channel": "other", "data": 1})).await;
    let mut server_side = Client::open(&cluster.nodes[0], Encoding::Json).await;
    let token = cluster.secrets().sign(&json!({"sub": "bob", "channels": ["news"]}));
    server_side.send("connect", json!({"token": token})).await;

    assert_eq!(client.call("subscribe", json!({"channel": "news"})).await.unwrap_err()["temporary"], true);
    assert_eq!(client.reply(publish).await["error"]["temporary"], true);
    assert_eq!(server_side.next().await, Err(closed(3004, "server-side subscription failed")));
    links.heal();
    links.cut();
    soon("a subscription", async {
        while client.call("subscribe", json!({"channel": "news"})).await.is_err() {}
    })
    .await;
    let request = json!({"channel": "news", "data": 2});
    soon("a publish", async { while client.call("publish", request.clone()).await.is_err() {} }).await;
    assert_eq!(client.data("news").await, 2);
}
