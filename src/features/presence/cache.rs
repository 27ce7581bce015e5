//! A bounded cache of something about each user. A load that an invalidation overtakes is never kept.

use std::sync::Arc;

use foldhash::HashMap;
use metrics::{Counter, Gauge, counter, gauge};
use parking_lot::Mutex;

use crate::store::StoreError;

/// A table slot and the smallest allocation.
const ENTRY_BYTES: usize = 96;

/// A keyed hash of a user's or a room's ID.
pub type Key = u64;

/// Keys in ascending order, and one flag.
#[derive(Debug, Default, PartialEq)]
pub struct Links {
    pub keys: Box<[Key]>,
    pub is_hidden: bool,
}

impl Links {
    pub fn new(mut keys: Vec<Key>, is_hidden: bool) -> Self {
        keys.sort_unstable();
        Self { keys: keys.into(), is_hidden }
    }

    pub fn has(&self, key: Key) -> bool {
        self.keys.binary_search(&key).is_ok()
    }

    pub fn meets(&self, other: &Self) -> bool {
        let (few, many) = if self.keys.len() < other.keys.len() { (self, other) } else { (other, self) };
        few.keys.iter().any(|&key| many.has(key))
    }
}

struct Entry {
    /// `None` while it loads.
    links: Option<Arc<Links>>,
    /// The load that made the entry. Only that one, or a later one, may fill it.
    ticket: u64,
    is_used: bool,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.links.as_ref().map_or(0, |links| size_of_val(&*links.keys))
    }
}

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    bytes: usize,
    tickets: u64,
}

impl State {
    fn retain(&mut self, mut keep: impl FnMut(&mut Entry) -> bool) {
        self.entries.retain(|_, entry| keep(entry));
        self.entries.shrink_to_fit();
        self.bytes = self.entries.values().map(Entry::bytes).sum();
    }

    fn trim(&mut self, limit: usize) {
        while self.bytes > limit {
            self.retain(|_| rand::random_ratio(3, 4));
        }
    }
}

pub struct Cache {
    state: Mutex<State>,
    limit: usize,
    misses: Counter,
    bytes: Gauge,
}

impl Cache {
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self {
            state: Mutex::default(),
            limit,
            misses: counter!("ringway_presence_cache_misses_total", "cache" => name),
            bytes: gauge!("ringway_presence_cache_bytes", "cache" => name),
        }
    }

    /// The links of each key. `load` gets the indexes of those that are missing, and answers in that order.
    pub async fn get<Load>(
        &self,
        keys: &[Key],
        load: impl FnOnce(Vec<usize>) -> Load,
    ) -> Result<Vec<Arc<Links>>, StoreError>
    where
        Load: Future<Output = Result<Vec<Links>, StoreError>>,
    {
        let (mut found, ticket) = self.look_up(keys);
        let missing: Vec<_> = (0..keys.len()).filter(|&index| found[index].is_none()).collect();
        if !missing.is_empty() {
            self.misses.increment(missing.len() as u64);
            let loaded = Box::pin(load(missing.clone())).await?;
            let state = &mut *self.state.lock();
            for (index, links) in missing.into_iter().zip(loaded) {
                found[index] = Some(Arc::new(links));
                if let Some(entry) = state.entries.get_mut(&keys[index])
                    && entry.ticket <= ticket
                    && entry.links.is_none()
                {
                    entry.links = found[index].clone();
                    state.bytes += entry.bytes() - ENTRY_BYTES;
                }
            }
            state.trim(self.limit);
            self.bytes.set(state.bytes as f64);
        }
        Ok(found.into_iter().map(|links| links.expect("a load answers for every key")).collect())
    }

    pub fn forget(&self, key: Key) {
        let mut state = self.state.lock();
        state.bytes -= state.entries.remove(&key).map_or(0, |entry| entry.bytes());
    }

    pub fn clear(&self) {
        self.state.lock().retain(|_| false);
    }

    /// Drops what nobody has asked for since the last call.
    pub fn drop_unused(&self) {
        let mut state = self.state.lock();
        state.retain(|entry| std::mem::take(&mut entry.is_used));
        self.bytes.set(state.bytes as f64);
    }

    fn look_up(&self, keys: &[Key]) -> (Vec<Option<Arc<Links>>>, u64) {
        let state = &mut *self.state.lock();
        state.tickets += 1;
        let look_up = |&key| {
            let entry = state.entries.entry(key).or_insert_with(|| {
                state.bytes += ENTRY_BYTES;
                Entry { links: None, ticket: state.tickets, is_used: true }
            });
            entry.is_used = true;
            entry.links.clone()
        };
        let found = keys.iter().map(look_up).collect();
        state.trim(self.limit);
        (found, state.tickets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get(cache: &Cache, key: Key, loads: Key) -> Key {
        cache.get(&[key], async |_| Ok(vec![Links::new(vec![loads], false)])).await.unwrap()[0].keys[0]
    }

    #[tokio::test]
    async fn a_load_that_a_change_overtakes_is_not_kept() {
        let cache = Cache::new("test", 1 << 20);
        let overtaken = async |_| {
            cache.forget(7);
            // A later load is under way too, and must not be mistaken for this one.
            cache.look_up(&[7]);
            Ok(vec![Links::new(vec![1], false)])
        };
        cache.get(&[7], overtaken).await.unwrap();
        assert_eq!(get(&cache, 7, 2).await, 2);
        assert_eq!(get(&cache, 7, 3).await, 2);
    }

    #[tokio::test]
    async fn it_stays_within_its_limit_and_drops_the_unused() {
        let cache = Cache::new("test", 10_000);
        for key in 0..1000 {
            assert_eq!(get(&cache, key, key).await, key);
            assert!(cache.state.lock().bytes <= 10_000);
        }
        cache.drop_unused();
        get(&cache, 5000, 1).await;
        cache.drop_unused();
        assert_eq!(cache.state.lock().bytes, ENTRY_BYTES + 8);
    }
}
