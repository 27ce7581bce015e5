//! A shard's load, from two readings of Redis's own counters.

use std::collections::BTreeMap;

use serde::Serialize;

/// Each node publishes its probe through each shard about this often...
const PROBES_PER_SECOND: f64 = 5.0;
/// ...and no more often than this, at the default shard timeout.
const MOST_PROBES_PER_SECOND: f64 = 6.0;
/// The PUBLISH of one probe, with no prefix set.
const PROBE_BYTES: f64 = 77.0;
/// `:1\r\n`
const PUBLISH_REPLY_BYTES: f64 = 4.0;

/// The nodes' probes are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Load {
    pub publishes_per_second: f64,
    /// Messages sent on to subscribers.
    pub pushes_per_second: f64,
    pub channels: f64,
    /// One for each node on each channel.
    pub subscriptions: f64,
}

impl Load {
    /// Messages a second to hold against a shard's capacity. One that nobody hears still costs.
    pub fn work(&self) -> f64 {
        self.pushes_per_second.max(self.publishes_per_second)
    }

    pub fn add(&mut self, other: &Self, share: f64) {
        self.publishes_per_second += other.publishes_per_second * share;
        self.pushes_per_second += other.pushes_per_second * share;
        self.channels += other.channels * share;
        self.subscriptions += other.subscriptions * share;
    }

    pub fn total<'a>(loads: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        loads.into_iter().for_each(|load| total.add(load, 1.0));
        total
    }
}

/// How far a server's counters moved between two readings.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub seconds: f64,
    pub publishes: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
    pub cpu_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub load: Load,
    /// The share of one core.
    pub cpu: f64,
    pub memory_bytes: f64,
    #[serde(skip)]
    pub subscriptions_by_node: BTreeMap<String, f64>,
}

impl Measured {
    /// `clients` is the reply to CLIENT LIST, which some hosted servers refuse.
    pub fn new(
        activity: Activity,
        channels: f64,
        memory_bytes: f64,
        clients: Option<&str>,
        nodes: usize,
    ) -> Self {
        let mut subscriptions_by_node = BTreeMap::new();
        let mut probing = if clients.is_some() { 0.0 } else { nodes as f64 };
        for (node, subscriptions) in clients.unwrap_or_default().lines().filter_map(node_link) {
            *subscriptions_by_node.entry(node.into()).or_default() += (subscriptions - 1.0).max(0.0);
            probing += 1.0;
        }
        let channels = (channels - probing).max(0.0);

        let Activity { seconds, publishes, bytes_in, bytes_out, cpu_seconds } = activity;
        let is_idle = publishes <= probing * (seconds * MOST_PROBES_PER_SECOND + 1.0);
        let rate = if is_idle { 0.0 } else { publishes / seconds - probing * PROBES_PER_SECOND };
        // Redis does not count pushes. But a push is as long as the PUBLISH that caused it, so the
        // bytes out for each byte in are the receivers of each message.
        let probe_bytes = probing * PROBES_PER_SECOND * seconds * PROBE_BYTES;
        let pushed_bytes = bytes_out - publishes * PUBLISH_REPLY_BYTES - probe_bytes;
        let fan_out = pushed_bytes.max(0.0) / (bytes_in - probe_bytes).max(1.0);
        let load = Load {
            publishes_per_second: rate.round(),
            pushes_per_second: (rate * fan_out.min(probing.max(1.0))).round(),
            channels,
            subscriptions: subscriptions_by_node.values().sum::<f64>().max(channels),
        };
        Self { load, cpu: cpu_seconds / seconds, memory_bytes, subscriptions_by_node }
    }
}

/// The node that a line of CLIENT LIST belongs to, and its number of subscriptions.
fn node_link(line: &str) -> Option<(&str, f64)> {
    let field = |name: &str| line.split(' ').find_map(|field| field.strip_prefix(name));
    Some((field("name=ringway:")?.strip_suffix(":sub")?, field("sub=")?.parse().ok()?))
}

#[test]
fn probes_and_other_clients_are_left_out() {
    let clients = "id=3 name=ringway:a:sub sub=11 psub=0\nid=4 name=ringway:b:sub sub=6\nid=5 name= sub=1";
    let measure = |publishes: f64| {
        // All but 20 are messages of 100 bytes, with one and a half receivers each.
        let (messages, probes) = ((publishes - 20.0) * 100.0, 20.0 * PROBE_BYTES);
        let (bytes_in, bytes_out) = (messages + probes, messages * 1.5 + probes + publishes * 4.0);
        let activity = Activity { seconds: 2.0, publishes, bytes_in, bytes_out, cpu_seconds: 0.5 };
        Measured::new(activity, 12.0, 1e6, Some(clients), 2).load
    };
    let idle = Load { channels: 10.0, subscriptions: 15.0, ..Load::default() };
    assert_eq!(measure(22.0), idle);
    assert_eq!(measure(2020.0), Load { publishes_per_second: 1000.0, pushes_per_second: 1500.0, ..idle });
}
