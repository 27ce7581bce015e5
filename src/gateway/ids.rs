//! Small names for a worker's connections and topics, and compact sets of them.

/// A connection, on the worker that gave out the ID. It never comes to mean another one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId {
    pub(super) slot: u32,
    pub(super) serial: u32,
}

/// A channel or feed that a worker's connections follow. It never comes to mean another one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicId {
    pub(super) slot: u32,
    pub(super) serial: u32,
}

impl ConnectionId {
    /// A small number for indexing a `Vec` of state. It is used again once the connection has gone.
    pub fn index(self) -> usize {
        self.slot as usize
    }
}

impl TopicId {
    /// A small number for indexing a `Vec` of state. It is used again once the topic has closed.
    pub fn index(self) -> usize {
        self.slot as usize
    }

    pub(super) fn key(self) -> u64 {
        u64::from(self.serial) << 32 | u64::from(self.slot)
    }

    pub(super) fn from_key(key: u64) -> Self {
        Self { slot: key as u32, serial: (key >> 32) as u32 }
    }
}

/// A sorted set. A subscription is one entry in each of two of these, so they keep little spare room.
#[derive(Default)]
pub(super) struct Slots(Vec<u32>);

impl Slots {
    pub fn insert(&mut self, slot: u32) -> bool {
        let Err(at) = self.0.binary_search(&slot) else { return false };
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact((self.0.len() / 4).max(6));
        }
        self.0.insert(at, slot);
        true
    }

    pub fn remove(&mut self, slot: u32) -> bool {
        let Ok(at) = self.0.binary_search(&slot) else { return false };
        self.0.remove(at);
        if self.0.len() <= self.0.capacity() / 4 {
            self.0.shrink_to(self.0.len() * 2);
        }
        true
    }

    pub fn contains(&self, slot: u32) -> bool {
        self.0.binary_search(&slot).is_ok()
    }
}

impl std::ops::Deref for Slots {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}
