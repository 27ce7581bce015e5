//! What going from one ring to another would do.

use std::{collections::BTreeMap, fmt};

use ringway::{
    cluster::Snapshot,
    ring::{Address, Layout, RingEntry, Shard},
};
use serde::Serialize;

use super::{
    capacity::Capacity,
    checks::Finding,
    current_ring, health,
    load::{Load, Measured},
    movement, ring_revision,
};
use crate::{
    failure::{Kind, Result},
    text::{self, count, or_dash, percent, plural},
    typed,
};

#[derive(Debug, Serialize)]
pub struct Plan {
    /// Whether `apply` would write anything.
    pub changes: bool,
    /// The ring key's revision, for `apply --revision`.
    pub revision: i64,
    pub from: Vec<String>,
    pub to: Vec<String>,
    pub shards: Vec<Row>,
    pub moved_share: f64,
    pub least_moved_share: f64,
    pub nodes: usize,
    /// Subscriptions that move, over all nodes.
    pub resubscriptions: f64,
    /// Resubscriptions a second on each node.
    pub rate: u32,
    /// The least that the pace allows: the busiest node subscribes, and later unsubscribes.
    pub estimated_seconds: f64,
    pub capacity: Capacity,
    /// From the checks of the new shards, and what else to know before saying yes.
    pub findings: Vec<Finding>,
    /// Why the new ring may not carry the load.
    pub overload: Option<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub change: &'static str,
    pub address: String,
    pub share_before: f64,
    pub share_after: f64,
    /// `None` if the shard is not in that ring, or could not be measured.
    pub load_before: Option<Load>,
    pub load_after: Option<Load>,
    pub capacity_used_after: Option<f64>,
}

impl Plan {
    /// `measured` has those shards of the current ring that answered.
    pub fn new(
        snapshot: &Snapshot,
        to: &Layout,
        measured: &BTreeMap<String, Measured>,
        rate: u32,
        capacity: Capacity,
    ) -> Self {
        let from = current_ring(snapshot);
        let old: &[Shard] = from.as_ref().map_or(&[], |from| &from.shards);
        let mut rows = BTreeMap::<&str, Row>::new();
        for shard in old.iter().chain(&to.shards) {
            let change = match (old.iter().find(|old| old.name == shard.name), to.shard(&shard.name)) {
                (None, _) => "add",
                (_, None) => "remove",
                (Some(old), Some(new)) if old.address != new.address => "replace",
                (Some(old), Some(new)) if old.weight != new.weight => "reweigh",
                _ => "keep",
            };
            let (name, address) = (shard.name.clone(), shard.address.to_string());
            let load_before = measured.get(&name).map(|measured| measured.load);
            rows.insert(&shard.name, Row { name, change, address, load_before, ..Row::default() });
        }

        let flows = from.as_ref().map(|from| movement::flows(from, to)).unwrap_or_default();
        if from.is_none() {
            rows.values_mut().zip(movement::shares(to)).for_each(|(row, share)| row.share_after = share);
        }
        let (mut owned, mut lost) = (vec![0.0; old.len()], vec![0.0; old.len()]);
        for (&(source, target), share) in &flows {
            let (before, after) = (&old[source], &to.shards[target]);
            owned[source] += share;
            if (&before.name, &before.address) != (&after.name, &after.address) {
                lost[source] += share;
            }
        }
        for (&(source, target), share) in &flows {
            rows.entry(&old[source].name).or_default().share_before += share;
            let row = rows.entry(&to.shards[target].name).or_default();
            row.share_after += share;
            if let Some(measured) = measured.get(&old[source].name) {
                row.load_after.get_or_insert_default().add(&measured.load, share / owned[source]);
            }
        }

        let mut resubscriptions = 0.0;
        let mut by_node = BTreeMap::<&str, f64>::new();
        for (index, shard) in old.iter().enumerate() {
            let Some(measured) = measured.get(&shard.name) else { continue };
            let moving = lost[index] / owned[index];
            resubscriptions += measured.load.subscriptions * moving;
            for (node, subscriptions) in &measured.subscriptions_by_node {
                *by_node.entry(node).or_default() += subscriptions * moving;
            }
        }
        let mean = resubscriptions / snapshot.nodes.len().max(1) as f64;
        let busiest = by_node.into_values().fold(mean, f64::max);

        let mut shards: Vec<Row> = rows.into_values().collect();
        shards.sort_by_cached_key(|row| text::natural(&row.name));
        for row in &mut shards {
            row.capacity_used_after = row.load_after.map(|load| capacity.used_by(&load));
        }
        let words = |layout: &Layout| typed::ring::words(&layout.entries());
        let mut plan = Self {
            changes: snapshot.wanted().as_ref() != Ok(to) || health::is_recovering(snapshot),
            revision: ring_revision(snapshot),
            from: from.as_ref().map(words).unwrap_or_default(),
            to: words(to),
            shards,
            moved_share: lost.iter().sum::<f64>() + 0.0,
            least_moved_share: from.as_ref().map_or(0.0, |from| movement::least_movement(from, to)),
            nodes: snapshot.nodes.len(),
            resubscriptions: resubscriptions.round(),
            rate,
            estimated_seconds: 2.0 * busiest / f64::from(rate),
            capacity,
            findings: caveats(snapshot, old),
            overload: None,
        };
        let unmeasured =
            old.iter().filter(|shard| !measured.contains_key(&shard.name) && !snapshot.is_dead(shard));
        plan.overload = plan.overload(unmeasured.map(|shard| shard.name.as_str()).collect());
        plan
    }

    /// A change that leaves the ring over capacity is an error only if it makes matters worse.
    fn overload(&self, unmeasured: Vec<&str>) -> Option<Finding> {
        if self.nodes > 0 && !unmeasured.is_empty() {
            let finding = if self.to.len() < self.from.len() { Finding::error } else { Finding::warning };
            return Some(finding(format!(
                "the load on {} could not be measured, so the new ring may be too small; `ring-admin status` \
                says why",
                text::list(unmeasured)
            )));
        }
        let used = self.shards.iter().filter_map(|row| Some((&row.name, row.capacity_used_after?)));
        let (name, peak) = used.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, peak)| *peak > 1.0)?;
        let before = self.shards.iter().filter_map(|row| row.load_before.as_ref());
        let peak_before = before.clone().map(|load| self.capacity.used_by(load)).fold(0.0, f64::max);
        let needed = self.capacity.used_by(&Load::total(before)).ceil() as usize;
        let finding = if peak > peak_before * 1.001 { Finding::error } else { Finding::warning };
        Some(finding(format!(
            "the ring is too small for the current load: {name} would run at {} of its capacity. It takes at \
            least {}; see `ring-admin size`",
            percent(peak),
            plural(needed, "shard"),
        )))
    }

    /// "4 to 6 shards".
    pub fn headline(&self) -> String {
        match (self.from.len(), plural(self.to.len(), "shard")) {
            (0, to) => format!("a first ring of {to}"),
            (from, to) if from == self.to.len() => to,
            (from, to) => format!("{from} to {to}"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.changes && self.from == self.to {
            return writeln!(f, "No change: the ring is already {}.", text::list(&self.to));
        }
        let rows = self.shards.iter().map(|row| {
            let share = |share: f64| or_dash((share > 0.0).then(|| percent(share)));
            let load =
                |load: Option<Load>, of: fn(Load) -> f64| or_dash(load.map(|load| count(of(load).round())));
            [
                row.name.clone(),
                row.change.into(),
                share(row.share_before),
                share(row.share_after),
                load(row.load_before, |load| load.pushes_per_second),
                load(row.load_after, |load| load.pushes_per_second),
                load(row.load_before, |load| load.channels),
                load(row.load_after, |load| load.channels),
                or_dash(row.capacity_used_after.map(percent)),
            ]
        });
        let headings = [
            "SHARD",
            "CHANGE",
            ">SHARE",
            ">AFTER",
            ">PUSHES/S",
            ">AFTER",
            ">CHANNELS",
            ">AFTER",
            ">USED AFTER",
        ];
        writeln!(f, "Plan: {} (ring revision {})\n", self.headline(), self.revision)?;
        writeln!(f, "{}\n", text::table(headings, rows))?;
        if !self.from.is_empty() {
            let (moved, least) = (percent(self.moved_share), percent(self.least_moved_share));
            writeln!(
                f,
                "Moves     {moved} of channels; the least possible with exactly even shares is {least}"
            )?;
        }
        if self.nodes == 0 {
            writeln!(f, "Work      none: no node is running")?;
        } else {
            writeln!(
                f,
                "Work      resubscriptions: about {}, on {}",
                count(self.resubscriptions),
                plural(self.nodes, "node")
            )?;
            let (time, rate) = (text::seconds(self.estimated_seconds), count(self.rate.into()));
            writeln!(f, "Time      {time} at {rate} a second on each node, plus a few round trips")?;
            let Capacity { pushes_per_second, memory_bytes, headroom, .. } = self.capacity;
            let (pushes, memory) = (count(pushes_per_second), text::bytes(memory_bytes));
            writeln!(
                f,
                "Capacity  {pushes} pushes/s and {memory} a shard, with {} headroom",
                text::given_percent(headroom)
            )?;
        }
        self.findings.iter().chain(&self.overload).try_for_each(|finding| write!(f, "\n{finding}"))
    }
}

fn caveats(snapshot: &Snapshot, current: &[Shard]) -> Vec<Finding> {
    let refusal =
        health::refusal(snapshot).map(|cause| format!("this overwrites a refused ring value ({cause})"));
    let dead = current.iter().filter(|shard| snapshot.is_dead(shard));
    let dead = dead.map(|shard| format!("{} is dead, so its load is missing from these figures", shard.name));
    refusal.into_iter().chain(dead).map(Finding::warning).collect()
}

/// The registered shards that the ring does not ask for, in order of name.
pub fn spares(snapshot: &Snapshot) -> Vec<(&str, &Address)> {
    let ring = snapshot.target();
    let free = snapshot
        .shards
        .iter()
        .filter(|(name, _)| ring.as_ref().is_none_or(|ring| ring.shard(name).is_none()));
    let mut spares: Vec<_> =
        free.filter_map(|(name, stored)| Some((name.as_str(), stored.value.as_ref().ok()?))).collect();
    spares.sort_by_cached_key(|(name, _)| text::natural(name));
    spares
}

/// A ring of `size` shards that moves the least: the current one plus the first of `spares`, or
/// less its dead and then its last shards.
pub fn ring_of_size(snapshot: &Snapshot, size: usize, spares: &[(&str, &Address)]) -> Result<Vec<RingEntry>> {
    let mut current = snapshot.target().map(|ring| ring.shards).unwrap_or_default();
    current.sort_by_cached_key(|shard| (snapshot.is_dead(shard), text::natural(&shard.name)));
    let kept = current.into_iter().map(|Shard { name, weight, .. }| RingEntry { name, weight });
    let mut entries: Vec<_> = kept.chain(spares.iter().map(|&(name, _)| name.into())).take(size).collect();
    if entries.len() < size {
        return Err(Kind::Refused
            .because(format!("a ring of {size} needs more shards than the {} registered", entries.len()))
            .next(format!("add {} more with `ring-admin shard add NAME URL`", size - entries.len())));
    }
    entries.sort();
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use ringway::ring::Phase;

    use super::{
        super::fixtures::{cluster, layout},
        *,
    };

    /// Four shards at `pushes` each, of a capacity of 1,000. Node `a` holds 900 of each one's 1,000 subscriptions.
    fn plan(pushes: f64, to: &Layout) -> Plan {
        let snapshot = cluster(Phase::Stable, layout(1..=4), layout(1..=4));
        let load = Load { pushes_per_second: pushes, subscriptions: 1000.0, ..Load::default() };
        let subscriptions_by_node = [("a".into(), 900.0), ("b".into(), 100.0)].into();
        let each = Measured { load, subscriptions_by_node, ..Measured::default() };
        let measured = snapshot.shards.keys().map(|name| (name.clone(), each.clone())).collect();
        let capacity = Capacity {
            pushes_per_second: 1000.0,
            memory_bytes: 1e9,
            bytes_per_subscriber: 1.0,
            headroom: 0.0,
        };
        Plan::new(&snapshot, to, &measured, 100, capacity)
    }

    #[test]
    fn the_busiest_node_sets_the_time_and_load_is_conserved() {
        let plan = plan(600.0, &layout(1..=3));
        assert_eq!(plan.moved_share, plan.shards[3].share_before);
        assert_eq!((plan.resubscriptions, plan.estimated_seconds.round()), (1000.0, 18.0));
        let after = Load::total(plan.shards.iter().filter_map(|row| row.load_after.as_ref()));
        assert_eq!((after.pushes_per_second.round(), plan.overload), (2400.0, None));
    }

    #[test]
    fn only_a_change_that_worsens_an_overload_is_an_error() {
        assert!(plan(600.0, &layout(1..=2)).overload.unwrap().is_error());
        assert!(!plan(2000.0, &layout(1..=5)).overload.unwrap().is_error());
    }

    #[test]
    fn a_size_keeps_the_living_and_counts_in_natural_order() {
        let mut snapshot = cluster(Phase::Stable, layout(1..=11), layout(1..=2));
        let names = |snapshot: &Snapshot, size| {
            typed::ring::words(&ring_of_size(snapshot, size, &spares(snapshot)).unwrap())
        };
        assert_eq!(names(&snapshot, 3), ["p_1", "p_2", "p_3"]);
        assert!(
            ring_of_size(&snapshot, 14, &spares(&snapshot)).unwrap_err().next.unwrap().contains("3 more")
        );
        snapshot.nodes.iter_mut().for_each(|node| node.unreachable.push(layout([1]).shards[0].id()));
        assert_eq!(names(&snapshot, 1), ["p_2"]);
    }
}
