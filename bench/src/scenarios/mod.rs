//! The list of scenarios.

mod chart;
mod connect;
mod failover;
mod fan_out;
mod graph;
mod history;
mod http_publish;
mod memory;
mod nearby;
mod presence;
mod resize;
mod rooms;
mod router;
mod soak;
mod variations;

use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValue};
use futures_util::future::LocalBoxFuture;

use crate::harness::Bench;

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub run: for<'a> fn(&'a Bench) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! scenarios {
    ($($name:literal => $run:path, $about:literal;)*) => {
        &[$(Scenario { name: $name, about: $about, run: |bench| Box::pin($run(bench)) }),*]
    };
}

const ALL: &[Scenario] = scenarios! {
    "friends" => fan_out::friends, "Latency and CPU per delivery at a fixed rate; each user follows 40 others";
    "broadcast" => fan_out::broadcast, "The same, with everyone on one channel";
    "friends-limit" => fan_out::friends_limit, "The highest friends rate within each p99 bound";
    "broadcast-limit" => fan_out::broadcast_limit, "The highest broadcast rate within each p99 bound";
    "protobuf" => fan_out::protobuf_limit, "The highest friends rate over Protobuf";
    "graph" => graph::describe, "Describes the friends graph, to check how a --graph file was read";
    "chart" => chart::run, "Draws p99 against the friends rate";
    "memory" => memory::run, "Memory per idle connection and per subscription";
    "connect" => connect::run, "Connects and subscribes a second";
    "http-publish" => http_publish::run, "Publishes a second through the HTTP API";
    "history-publish" => history::publish, "The highest publish rate on channels with history";
    "recovery" => history::recovery, "Subscriptions recovered a second";
    "reconnect" => history::reconnect, "10,000 clients reconnect at once and recover";
    "room-send" => rooms::send, "The highest rate of committed messages across 1,000 rooms";
    "room-send-two" => rooms::send_through_two_nodes, "The same, with two nodes writing";
    "room-read" => rooms::read, "999 members, one after another, mark 1,000 messages as read";
    "nearby" => nearby::cost, "Nearby friends at a fixed rate, all in range, beside plain channels";
    "nearby-limit" => nearby::limit, "The highest nearby rate within each p99 bound, beside plain channels";
    "nearby-snapshot" => nearby::snapshot, "From subscribing to the snapshot, with 400 and 5,000 friends";
    "nearby-oracle" => nearby::oracle, "Users walk while the ring resizes; every list must match an oracle";
    "presence" => presence::run, "Status polls a second, each about 50 friends";
    "router" => router::run, "The library alone, beside Redis's own pipelined rate";
    "resize" => resize::tour, "The ring goes from 4 to 6 to 3 to 8 shards under load";
    "resize-million" => resize::million, "From 4 to 5 shards with a million subscribed channels";
    "failover" => failover::run, "How long channels stay silent when a shard or a node fails";
    "soak" => soak::run, "Ten minutes of random resizes and faults under load";
    "stalled" => variations::stalled, "Broadcast while a tenth of the readers stop";
    "churn" => variations::churn, "Friends while subscriptions come and go";
    "tls" => variations::tls, "Friends with and without TLS";
    "shards" => variations::shards, "Friends over 1, 4 and 16 shards";
    "workers" => variations::workers, "Friends with one worker and with two";
    "payloads" => variations::payloads, "Friends with messages from 20 bytes to 32 KiB";
    "audiences" => variations::audiences, "Broadcast to between 2 and 15,000 subscribers";
};

impl ValueEnum for Scenario {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}
