//! The coordinator's walk from one ring to the next.

use super::{Change, Layout, Phase, RoutingState};

/// The state that follows `state` on the way to `target`, or `None` if it is time to wait.
///
/// `acknowledged` has the last version that each registered node acknowledged. Starting a phase
/// takes all of them: that barrier is what makes a handover lossless. Only one handover runs at
/// a time, so a change of mind aborts one that is in Listen and waits for any other to end.
pub fn next_state(
    state: &RoutingState,
    target: &Layout,
    change: &Change,
    acknowledged: impl IntoIterator<Item = u64>,
) -> Option<RoutingState> {
    let next = |phase| RoutingState { version: state.version + 1, phase, ..state.clone() };
    if state.phase == Phase::Listen && state.to != *target {
        // Nobody has published under `to` yet, so going back needs no barrier.
        return Some(RoutingState { to: state.from.clone(), ..next(Phase::Stable) });
    }
    if acknowledged.into_iter().any(|version| version < state.version) {
        return None;
    }
    let advanced = match state.phase {
        Phase::Stable if state.to == *target => return None,
        Phase::Stable => RoutingState { to: target.clone(), change: change.clone(), ..next(Phase::Listen) },
        Phase::Listen => next(Phase::Switch),
        Phase::Switch => next(Phase::Release),
        Phase::Release => RoutingState { from: state.to.clone(), ..next(Phase::Stable) },
    };
    Some(RoutingState { barrier: state.version, ..advanced })
}
