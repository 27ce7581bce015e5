//! A map for keys that arrive in nearly ascending order. Unlike a hash map, it keeps little spare room.

/// Sorted. A removal leaves a hole, until holes are a quarter of it.
pub(super) struct Numbered<T> {
    slots: Vec<(u64, Option<T>)>,
    holes: usize,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), holes: 0 }
    }
}

impl<T> Numbered<T> {
    /// `number` must be new.
    pub fn insert(&mut self, number: u64, value: T) {
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve_exact(self.slots.len() / 8 + 8);
        }
        self.slots.insert(self.place(number), (number, Some(value)));
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.slot(number)?.as_mut()
    }

    pub fn remove(&mut self, number: u64) {
        self.holes += usize::from(self.slot(number).and_then(Option::take).is_some());
        if self.holes * 4 > self.slots.len() {
            self.retain(|_, _| true);
        }
    }

    /// Visits in ascending order.
    pub fn retain(&mut self, mut keep: impl FnMut(u64, &mut T) -> bool) {
        self.slots.retain_mut(|(number, value)| value.as_mut().is_some_and(|value| keep(*number, value)));
        self.slots.shrink_to(self.slots.len() * 2);
        self.holes = 0;
    }

    fn slot(&mut self, number: u64) -> Option<&mut Option<T>> {
        let place = self.place(number);
        self.slots.get_mut(place).filter(|slot| slot.0 == number).map(|slot| &mut slot.1)
    }

    fn place(&self, number: u64) -> usize {
        self.slots.partition_point(|slot| slot.0 < number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_map_and_gives_memory_back() {
        let (mut numbered, mut map) = (Numbered::default(), BTreeMap::new());
        let mut rng = StdRng::seed_from_u64(1);
        for number in (0..2000).map(|index| index ^ 3) {
            numbered.insert(number, number);
            map.insert(number, number);
            let [removed, asked] = [(); 2].map(|()| rng.random_range(0..=number));
            numbered.remove(removed);
            map.remove(&removed);
            assert_eq!(numbered.get_mut(asked), map.get_mut(&asked));
        }
        map.into_keys().for_each(|number| numbered.remove(number));
        assert_eq!(numbered.slots.capacity(), 0);
    }
}
