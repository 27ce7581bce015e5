//! A ring with everything resolved that placement and connecting need.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use super::{Address, RingEntry, RingError};

/// Points on the ring per unit of weight. With 2048, the busiest of 140 shards is within 10% of
/// the mean. A running cluster keeps the number that its routing state holds.
pub const VIRTUAL_NODES: u32 = 2048;

/// Identifies a shard's name and address together. A channel moves when this changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(u32);

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// One Redis server on the ring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// Decides, with the weight, which publishers the shard gets.
    pub name: String,
    /// The shard's share of publishers, relative to the others.
    pub weight: u32,
    /// Where the shard is.
    pub address: Address,
}

impl Shard {
    /// The ID that this shard's Redis channel names carry.
    pub fn id(&self) -> ShardId {
        let pair = format!("{} {}", self.name, self.address.expose());
        ShardId(SipHasher24::new().hash(pair.as_bytes()) as u32)
    }
}

/// A ring's shards, sorted by name, and its placement parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Points on the ring per unit of weight.
    pub virtual_nodes: u32,
    /// Never empty.
    pub shards: Vec<Shard>,
}

impl Layout {
    /// Looks up each entry's address.
    pub fn resolve(
        entries: &[RingEntry],
        virtual_nodes: u32,
        mut address_of: impl FnMut(&str) -> Result<Address, RingError>,
    ) -> Result<Self, RingError> {
        super::check_entries(entries)?;
        let mut shards = Vec::with_capacity(entries.len());
        let mut names_by_id = BTreeMap::new();
        for RingEntry { name, weight } in entries {
            let shard = Shard { name: name.clone(), weight: *weight, address: address_of(name)? };
            if let Some(other) = names_by_id.insert(shard.id(), name) {
                return Err(RingError::SameId(other.clone(), name.clone()));
            }
            shards.push(shard);
        }
        shards.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { virtual_nodes, shards })
    }

    /// The ring key's value for this layout.
    pub fn entries(&self) -> Vec<RingEntry> {
        self.shards.iter().map(|shard| RingEntry { name: shard.name.clone(), weight: shard.weight }).collect()
    }

    /// The shard of that name.
    pub fn shard(&self, name: &str) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.name == name)
    }

    /// This layout with each shard moved to the address that `address_of` gives for it, if any.
    pub fn readdressed(&self, address_of: impl Fn(&Shard) -> Option<Address>) -> Self {
        let mut layout = self.clone();
        for shard in &mut layout.shards {
            if let Some(address) = address_of(shard) {
                shard.address = address;
            }
        }
        layout
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.shards.iter().map(|shard| shard.name.as_str()).collect();
        f.write_str(&names.join(" "))
    }
}

#[cfg(test)]
impl Layout {
    /// Shards named `p_N`, each on a host of the same name.
    pub(crate) fn of(numbers: impl IntoIterator<Item = u32>) -> Self {
        let entries: Vec<_> = numbers.into_iter().map(|n| RingEntry::from(&*format!("p_{n}"))).collect();
        Self::resolve(&entries, VIRTUAL_NODES, |name| Ok(name.parse().unwrap())).unwrap()
    }
}
