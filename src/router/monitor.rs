//! The router's metrics. They go to the recorder that was installed when the router started.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use metrics::{
    Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::{PublishError, shared::Shared};
use crate::ring::Phase;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// Handles for the paths that each message takes.
pub(super) struct Meters {
    pub received: Counter,
    pub unreadable: Counter,
    probe_round_trip: Histogram,
    epoch: Instant,
}

impl Meters {
    pub fn new() -> Self {
        describe();
        for error in PublishError::ALL {
            counter!("ringway_shard_publish_failures_total", "reason" => error.reason()).increment(0);
        }
        for link in ["pub", "sub"] {
            for reason in ["error", "closed", "silent", "fence_overflow"] {
                counter!("ringway_link_failures_total", "link" => link, "reason" => reason).increment(0);
            }
        }
        counter!("ringway_failovers_total").increment(0);
        counter!("ringway_evictions_total").increment(0);
        Self {
            received: counter!("ringway_shard_received_total"),
            unreadable: counter!("ringway_shard_dropped_total", "reason" => "unreadable"),
            probe_round_trip: histogram!("ringway_probe_round_trip_seconds"),
            epoch: Instant::now(),
        }
    }

    /// A probe's payload: when it was sent.
    pub fn probe(&self) -> [u8; 8] {
        (self.epoch.elapsed().as_micros() as u64).to_le_bytes()
    }

    pub fn probe_returned(&self, payload: &[u8]) {
        if let Ok(sent_at) = payload.try_into().map(u64::from_le_bytes) {
            self.probe_round_trip.record(self.epoch.elapsed().saturating_sub(Duration::from_micros(sent_at)));
        }
    }
}

/// Copies the router's state into metrics, off the path of any message.
pub(super) async fn report(shared: Arc<Shared>) {
    let mut shards_reported = BTreeSet::new();
    loop {
        report_routing(&shared);
        report_cluster(&shared);
        report_shards(&shared, &mut shards_reported);
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

fn flag(name: &'static str, is_set: bool) {
    gauge!(name).set(u8::from(is_set));
}

fn report_routing(shared: &Arc<Shared>) {
    let counts = shared.with_listener(|listener| listener.counts());
    gauge!("ringway_channels").set(counts.channels as f64);
    gauge!("ringway_fence_held_messages").set(counts.held as f64);
    gauge!("ringway_handover_progress_ratio").set(counts.progress);
    counter!("ringway_resubscriptions_total").absolute(counts.resubscriptions);
    counter!("ringway_gaps_total").absolute(counts.gaps);
    counter!("ringway_shard_dropped_total", "reason" => "out_of_order").absolute(counts.out_of_order);
    gauge!("ringway_publish_queue_bytes")
        .set(shared.with_publisher(|publisher| publisher.queued_bytes()) as f64);

    let route = shared.route();
    let state = route.as_ref().map(|route| route.state());
    gauge!("ringway_routing_version").set(state.map_or(0, |state| state.version) as f64);
    gauge!("ringway_ring_shards").set(state.map_or(0, |state| state.publishing().shards.len()) as f64);
    for phase in [Phase::Stable, Phase::Listen, Phase::Switch, Phase::Release] {
        let is_current = state.is_some_and(|state| state.phase == phase);
        gauge!("ringway_handover_phase", "phase" => phase.as_str()).set(u8::from(is_current));
    }
    counter!("ringway_routing_resets_total").absolute(shared.status.borrow().resets);
}

fn report_cluster(shared: &Shared) {
    flag("ringway_lease_held", shared.standing.lock().is_lease_sure());
    let view = shared.view.lock();
    flag("ringway_etcd_up", view.snapshot.is_some() && view.etcd_error.is_none());
    flag("ringway_ring_refused", view.refusal.is_some());
    let Some(snapshot) = &view.snapshot else { return };
    flag("ringway_coordinator", snapshot.coordinator().is_some_and(|node| node.id == shared.id()));
    gauge!("ringway_standbys").set(snapshot.free_standbys().count() as f64);
}

fn report_shards(shared: &Shared, reported: &mut BTreeSet<String>) {
    let [subscribing, publishing] = shared.links();
    reported.extend(subscribing.iter().map(|link| link.shard.name.clone()));
    // A series cannot be removed, so a shard that has left the ring reads 0 on both.
    reported.retain(|name| {
        let conditions = |links: &[Arc<super::connection::Link>]| -> Vec<_> {
            links
                .iter()
                .filter(|link| link.shard.name == *name)
                .map(|link| link.condition.lock().clone())
                .collect()
        };
        let (heard_on, sent_on) = (conditions(&subscribing), conditions(&publishing));
        let is_down = heard_on.iter().chain(&sent_on).any(|condition| condition.last_failure.is_some());
        let probe_age =
            heard_on.iter().filter_map(|condition| Some(condition.probe_heard_at?.elapsed())).max();
        gauge!("ringway_shard_down", "shard" => name.clone()).set(u8::from(is_down));
        gauge!("ringway_probe_age_seconds", "shard" => name.clone()).set(probe_age.unwrap_or_default());
        !heard_on.is_empty()
    });
}

fn describe() {
    describe_counter!("ringway_shard_published_total", "Messages that a shard confirmed");
    describe_counter!("ringway_shard_publish_failures_total", "Publishes that were not confirmed");
    describe_counter!("ringway_shard_received_total", "Messages read from the shards");
    describe_counter!("ringway_shard_dropped_total", "Messages read from a shard and not passed on");
    describe_counter!(
        "ringway_link_failures_total",
        "Connections to shards that were lost or could not be made"
    );
    describe_counter!("ringway_gaps_total", "Times that a channel began to miss messages on this node");
    describe_counter!(
        "ringway_resubscriptions_total",
        "Subscriptions added or removed by handovers and repairs"
    );
    describe_counter!(
        "ringway_routing_resets_total",
        "Times that this node found it had missed a ring change"
    );
    describe_counter!("ringway_failovers_total", "Failovers that this node started as coordinator");
    describe_counter!("ringway_evictions_total", "Nodes that this node evicted as coordinator");
    describe_gauge!("ringway_channels", "Channels that this node follows on the shards");
    describe_gauge!("ringway_fence_held_messages", "Messages from a new shard that wait for the old one");
    describe_gauge!("ringway_publish_queue_bytes", "Messages waiting to be sent to the shards");
    describe_gauge!(
        "ringway_handover_progress_ratio",
        "The share of channels that the current phase has dealt with"
    );
    describe_gauge!("ringway_handover_phase", "1 for the phase that this node is in");
    describe_gauge!("ringway_routing_version", "The version of the routing state in use; 0 if there is none");
    describe_gauge!("ringway_ring_shards", "Shards in the ring that this node publishes under");
    describe_gauge!("ringway_ring_refused", "1 while the wanted ring is refused");
    describe_gauge!("ringway_standbys", "Standbys free for a failover");
    describe_gauge!("ringway_coordinator", "1 on the coordinator");
    describe_gauge!("ringway_etcd_up", "1 while etcd answers");
    describe_gauge!("ringway_lease_held", "1 while this node is sure of its registration");
    describe_gauge!("ringway_shard_down", "1 while a link to the shard is down");
    describe_gauge!(
        "ringway_probe_age_seconds",
        "Time since this node last heard its own probe through the shard"
    );
    describe_histogram!("ringway_probe_round_trip_seconds", "Time from publishing a probe to hearing it");
}
