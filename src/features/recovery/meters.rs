//! The recovery engine's metrics.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

pub(super) struct Meters {
    pub channels: Gauge,
    pub recovered: Counter,
    pub unrecovered: Counter,
    pub refused: Counter,
    pub filled: Counter,
    pub new_epoch: Counter,
    pub past_retention: Counter,
}

impl Meters {
    pub fn new(log: &'static str) -> Self {
        describe_gauge!("ringway_recovery_channels", "Channels whose offsets this node keeps in order");
        describe_counter!("ringway_recoveries_total", "Subscriptions that asked for a replay, by outcome");
        describe_counter!(
            "ringway_recovery_filled_total",
            "Publications delivered from the log, not the live feed"
        );
        describe_counter!(
            "ringway_recovery_interruptions_total",
            "Times that a channel's subscribers were told of a loss, by reason"
        );
        let outcome = |outcome| counter!("ringway_recoveries_total", "log" => log, "outcome" => outcome);
        let reason =
            |reason| counter!("ringway_recovery_interruptions_total", "log" => log, "reason" => reason);
        Self {
            channels: gauge!("ringway_recovery_channels", "log" => log),
            recovered: outcome("recovered"),
            unrecovered: outcome("unrecovered"),
            refused: outcome("unavailable"),
            filled: counter!("ringway_recovery_filled_total", "log" => log),
            new_epoch: reason("new_epoch"),
            past_retention: reason("past_retention"),
        }
    }
}
