//! A routing state made ready to answer, for a channel, where to publish and where to listen.

use std::{fmt, sync::Arc};

use super::{Layout, Phase, Placement, RoutingState, Shard, ShardId};

/// The node's cached ring.
pub struct Route {
    state: RoutingState,
    from: Arc<Placement>,
    to: Arc<Placement>,
}

impl Route {
    /// Builds the placements that `previous` does not already have.
    pub fn new(state: RoutingState, previous: Option<&Route>) -> Self {
        let mut known: Vec<_> = previous.into_iter().flat_map(|old| [&old.from, &old.to]).cloned().collect();
        let mut place = |layout: &Layout| {
            known.iter().find(|placement| placement.layout() == layout).cloned().unwrap_or_else(|| {
                known.push(Arc::new(Placement::new(layout.clone())));
                known[known.len() - 1].clone()
            })
        };
        Self { from: place(&state.from), to: place(&state.to), state }
    }

    /// The state that this was built from.
    pub fn state(&self) -> &RoutingState {
        &self.state
    }

    /// The ring that this node publishes under.
    pub fn publishing(&self) -> &Placement {
        if self.state.phase == Phase::Listen { &self.from } else { &self.to }
    }

    /// The ring that other nodes may be publishing under.
    fn also_listening(&self) -> Option<&Placement> {
        match self.state.phase {
            Phase::Listen => Some(&self.to),
            Phase::Switch => Some(&self.from),
            Phase::Stable | Phase::Release => None,
        }
    }

    /// The shard that this node publishes the channel on and, while it moves, the other one.
    pub(super) fn listening(&self, channel: &str) -> (ShardId, Option<ShardId>) {
        let primary = self.publishing().owner(channel);
        (primary, self.also_listening().map(|ring| ring.owner(channel)).filter(|&other| other != primary))
    }

    pub(super) fn old_owner(&self, channel: &str) -> ShardId {
        self.from.owner(channel)
    }

    pub(super) fn new_owner(&self, channel: &str) -> ShardId {
        self.to.owner(channel)
    }

    /// Every shard that the node needs links to. One that is in both rings comes twice.
    pub(super) fn shard_ids(&self) -> impl Iterator<Item = ShardId> {
        [Some(self.publishing()), self.also_listening()]
            .into_iter()
            .flatten()
            .flat_map(Placement::ids)
            .copied()
    }

    /// Whether the handover must not go on unless this shard answers.
    pub(super) fn awaits(&self, shard: ShardId) -> bool {
        self.state.phase == Phase::Listen && !self.from.ids().contains(&shard)
    }

    /// Whether the same subscriptions serve both routes.
    pub(super) fn listens_like(&self, previous: &Route) -> bool {
        self.state.version == previous.state.version
            || matches!(
                (previous.state.phase, self.state.phase),
                (Phase::Listen, Phase::Switch) | (Phase::Release, Phase::Stable)
            )
    }

    /// The shard of either ring with that ID.
    pub fn shard(&self, id: ShardId) -> Option<&Shard> {
        [&self.to, &self.from].into_iter().find_map(|ring| {
            ring.ids().iter().position(|&other| other == id).map(|index| &ring.layout().shards[index])
        })
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.state.phase.as_str(), self.state.version)
    }
}
