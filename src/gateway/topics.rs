//! The channels and feeds that one worker's connections follow, by slot and by name.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::ids::{Slots, TopicId};
use crate::auth::Namespace;

/// Where a topic's messages come from. `owner` is a feature's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// A plain channel: from the router to the subscribers.
    Router,
    Fed {
        owner: u8,
    },
    View {
        owner: u8,
    },
    /// From the router to a view's feature.
    Feed {
        owner: u8,
        view: u32,
    },
}

impl Source {
    pub fn owner(self) -> Option<usize> {
        match self {
            Self::Router => None,
            Self::Fed { owner } | Self::View { owner } | Self::Feed { owner, .. } => Some(owner.into()),
        }
    }

    pub fn view(self) -> Option<u32> {
        if let Self::Feed { view, .. } = self { Some(view) } else { None }
    }
}

pub(super) struct Topic {
    pub name: Arc<str>,
    pub source: Source,
    pub namespace: Option<Arc<Namespace>>,
    pub subscribers: Slots,
    pub joining: Slots,
    /// The router has confirmed it, and reports no gap.
    pub is_live: bool,
    serial: u32,
}

#[derive(Default)]
pub(super) struct Topics {
    slab: Slab<Topic>,
    /// Slots, by name and, for a feed, its view.
    names: HashTable<u32>,
    hasher: RandomState,
    serial: u32,
}

impl Topics {
    pub fn find(&self, view: Option<u32>, name: &str) -> Option<u32> {
        let is_it = |&slot: &u32| self[slot].source.view() == view && *self[slot].name == *name;
        self.names.find(self.hasher.hash_one((view, name)), is_it).copied()
    }

    pub fn insert(&mut self, name: &str, source: Source, namespace: Option<Arc<Namespace>>) -> TopicId {
        // Serial 0 is left for keys that are not topics.
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let Self { slab, names, hasher, serial } = self;
        let (subscribers, joining) = Default::default();
        let topic = Topic {
            name: name.into(),
            source,
            namespace,
            subscribers,
            joining,
            is_live: false,
            serial: *serial,
        };
        let slot = slab.insert(topic) as u32;
        let hash = |&slot: &u32| hash(hasher, &slab[slot as usize]);
        names.insert_unique(hash(&slot), slot, hash);
        TopicId { slot, serial: *serial }
    }

    pub fn remove(&mut self, slot: u32) -> Topic {
        let topic = self.slab.remove(slot as usize);
        if let Ok(entry) = self.names.find_entry(hash(&self.hasher, &topic), |&found| found == slot) {
            entry.remove();
        }
        topic
    }

    pub fn id(&self, slot: u32) -> TopicId {
        TopicId { slot, serial: self[slot].serial }
    }

    pub fn get(&self, id: TopicId) -> Option<&Topic> {
        self.slab.get(id.index()).filter(|topic| topic.serial == id.serial)
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }
}

fn hash(hasher: &RandomState, topic: &Topic) -> u64 {
    hasher.hash_one((topic.source.view(), &*topic.name))
}

impl Index<u32> for Topics {
    type Output = Topic;

    fn index(&self, slot: u32) -> &Topic {
        &self.slab[slot as usize]
    }
}

impl IndexMut<u32> for Topics {
    fn index_mut(&mut self, slot: u32) -> &mut Topic {
        &mut self.slab[slot as usize]
    }
}
