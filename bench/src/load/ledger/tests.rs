use super::{Outcome::*, *};
use crate::Graph;

/// Users 0 and 1, both subscribed to one channel.
fn subscribed() -> Ledger {
    let mut ledger = Ledger::new(&Plan::new(Graph::broadcast(2), Vec::new(), ""), Instant::now());
    ledger.begin(0, 0, 0);
    ledger.begin(1, 7, 0);
    ledger
}

fn send(ledger: &mut Ledger, due: Micros, outcome: Outcome) -> Stamp {
    let stamp = ledger.publish(0, due, 0, 3);
    ledger.answer(stamp, outcome);
    stamp
}

fn closed(ledger: &mut Ledger) -> Counts {
    ledger.close_before(Micros::MAX);
    ledger.counts
}

#[test]
fn only_confirmed_publishes_are_owed_and_a_loss_says_where_and_when() {
    let mut ledger = subscribed();
    let sent =
        [Confirmed, Refused, Unanswered, Confirmed, Confirmed].map(|outcome| send(&mut ledger, 5, outcome));
    sent.iter().for_each(|&stamp| ledger.deliver(0, stamp, 0, 9));
    ledger.deliver(1, sent[3], 0, 9);

    let counts = closed(&mut ledger);
    assert_eq!((counts.delivered, counts.lost, counts.corrupted()), (6, 2, 0));
    for loss in &ledger.losses {
        assert_eq!((&*loss.channel, loss.user, loss.node, loss.publisher_node), ("feed:0", 1, 7, 3));
        assert_eq!(*loss.sent.start(), ledger.started + Duration::from_micros(5));
    }
}

#[test]
fn an_interrupted_subscription_loses_its_holes_but_not_what_was_on_its_way() {
    let mut ledger = subscribed();
    ledger.end(1);
    let sent = [0, 1, 2].map(|due| send(&mut ledger, due, Confirmed));
    ledger.deliver(0, sent[1], 0, 9);
    ledger.interrupt(0);
    let while_away = send(&mut ledger, 3, Confirmed);
    ledger.deliver(0, while_away, 0, 9);
    ledger.begin(0, 0, 0);

    let counts = closed(&mut ledger);
    assert_eq!((counts.lost, counts.interrupted, counts.stray), (1, 1, 1));
}

#[test]
fn order_is_not_promised_across_a_publishers_connections() {
    let mut ledger = subscribed();
    let [old, new] = [0, 1].map(|connection| ledger.publish(0, 0, connection, 0));
    [new, old, old].into_iter().for_each(|stamp| ledger.deliver(0, stamp, 0, 9));
    assert_eq!((ledger.counts.reordered, ledger.counts.doubled), (0, 1));
}

#[test]
fn offsets_must_run_on_and_agree_between_subscribers() {
    let mut ledger = subscribed();
    let [a, b] = [0, 1].map(|due| send(&mut ledger, due, Confirmed));
    ledger.deliver(0, a, 1, 9);
    assert_eq!(ledger.counts.offset_faults, 0);
    ledger.deliver(0, b, 3, 9);
    assert_eq!(ledger.counts.offset_faults, 1);
    ledger.deliver(1, a, 1, 9);
    ledger.deliver(1, b, 2, 9);
    assert_eq!(ledger.counts.offset_faults, 2);
}

#[test]
fn a_long_run_keeps_one_minute_and_still_counts_a_deaf_subscriber() {
    let mut ledger = subscribed();
    for now in (0..600).map(|second| second * 1_000_000) {
        let stamp = send(&mut ledger, now, Confirmed);
        ledger.deliver(0, stamp, 0, now);
        ledger.forget_old(now);
        assert!(ledger.streams[0].sent.len() <= 61);
    }
    assert_eq!(ledger.take_silences(600_000_000)["feed:0"], Duration::from_secs(600));
    let counts = closed(&mut ledger);
    assert_eq!((counts.delivered, counts.lost), (600, 600));
}
