//! The names and meanings of the rooms' metrics.

use metrics::{Counter, counter, describe_counter, describe_gauge, describe_histogram};

pub const COMMIT_DURATION: &str = "ringway_room_commit_duration_seconds";
pub const CURSOR_WRITES: &str = "ringway_room_cursor_writes_total";
pub const REVOCATIONS: &str = "ringway_room_revocations_total";
pub const VIEWER_FAILURES: &str = "ringway_room_viewer_lookup_failures_total";
pub const INBOXES: &str = "ringway_inboxes";
const SENDS: &str = "ringway_room_sends_total";
const NOTIFICATIONS_DROPPED: &str = "ringway_room_notifications_dropped_total";

pub fn sends(outcome: &'static str) -> Counter {
    counter!(SENDS, "outcome" => outcome)
}

pub fn notifications_dropped(reason: &'static str) -> Counter {
    counter!(NOTIFICATIONS_DROPPED, "reason" => reason)
}

pub fn describe() {
    describe_counter!(SENDS, "Messages sent to rooms, by outcome");
    describe_histogram!(COMMIT_DURATION, "Time taken to commit one batch of room messages and cursors");
    describe_counter!(CURSOR_WRITES, "Rows written to move read cursors");
    describe_counter!(REVOCATIONS, "Room subscriptions ended because the member was removed");
    describe_counter!(VIEWER_FAILURES, "Times that the state Redis did not say who is viewing a room");
    describe_counter!(NOTIFICATIONS_DROPPED, "Room messages whose offline members were never looked up");
    describe_gauge!(INBOXES, "Subscriptions to inbox");
}
