//! Runs the real coordinator, publisher and listener through every interleaving of a handover.
//!
//! One node publishes numbered messages on a channel that moves, and another follows it. Each step
//! of each party, and each hop of each command, reply and message, is a separate event.

mod world;

use std::{collections::HashSet, fmt::Write, hash::BuildHasher};

use world::{Fault, Scenario, World};

/// Returns how many states there are, or a fault with the events that lead to it.
fn explore(scenario: Scenario) -> Result<usize, (Fault, String)> {
    let hasher = foldhash::quality::FixedState::default();
    let mut seen = HashSet::new();
    let mut text = String::new();
    let mut stack = vec![(World::new(scenario), Vec::new())];
    while let Some((world, path)) = stack.pop() {
        let successors = world.successors(&scenario);
        if let Err(fault) = world.check(successors.is_empty()) {
            return Err((fault, format!("{path:?}")));
        }
        for (event, next) in successors {
            text.clear();
            write!(text, "{next:?}").unwrap();
            if seen.insert(hasher.hash_one(&text)) {
                stack.push((next, [&path[..], &[event]].concat()));
            }
        }
    }
    Ok(seen.len())
}

fn assert_sound(scenario: Scenario) {
    let states = explore(scenario).unwrap();
    println!("{states} states");
    assert!(states > 1000, "the model has stopped exploring: {states} states");
}

const RESIZE: Scenario = Scenario {
    messages: 3,
    second_thoughts: None,
    subscribes_late: 0,
    cuts: 0,
    ignores_barrier: false,
    skips_fence: false,
};

#[test]
fn a_resize_loses_doubles_and_reorders_nothing() {
    assert_sound(RESIZE);
}

#[test]
fn going_back_at_any_moment_is_as_safe() {
    assert_sound(Scenario { messages: 2, second_thoughts: Some(1), ..RESIZE });
}

#[test]
fn heading_for_a_third_ring_at_any_moment_is_as_safe() {
    assert_sound(Scenario { messages: 2, second_thoughts: Some(3), ..RESIZE });
}

#[test]
fn a_subscription_made_at_any_moment_gets_everything_after_its_confirmation() {
    assert_sound(Scenario { messages: 2, subscribes_late: 1, ..RESIZE });
}

#[test]
fn so_does_one_that_is_dropped_and_made_again() {
    assert_sound(Scenario { messages: 1, subscribes_late: 2, ..RESIZE });
}

#[test]
fn a_link_cut_at_any_moment_loses_only_within_a_reported_gap() {
    assert_sound(Scenario { messages: 2, cuts: 1, ..RESIZE });
}

#[test]
fn without_the_barrier_messages_are_lost() {
    assert_eq!(explore(Scenario { ignores_barrier: true, ..RESIZE }).unwrap_err().0, Fault::Lost);
}

#[test]
fn without_the_fence_messages_overtake() {
    assert_eq!(explore(Scenario { skips_fence: true, ..RESIZE }).unwrap_err().0, Fault::Overtaken);
}
