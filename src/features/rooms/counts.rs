//! From cursors to the number of members who have yet to read a message. No I/O.

use std::collections::BTreeMap;

/// The cursor shown for a member who is viewing the room, and so has read everything.
pub const VIEWING: i64 = -1;

pub struct Unread<'a> {
    cursors: &'a BTreeMap<String, i64>,
    /// The cursors of those who are not viewing, in order.
    sorted: Vec<i64>,
}

impl<'a> Unread<'a> {
    pub fn new(cursors: &'a BTreeMap<String, i64>) -> Self {
        let mut sorted: Vec<_> = cursors.values().copied().filter(|&cursor| cursor != VIEWING).collect();
        sorted.sort_unstable();
        Self { cursors, sorted }
    }

    /// The members other than `sender` who have not read message `id`.
    pub fn count(&self, id: i64, sender: &str) -> usize {
        let sender_is_behind = self.cursors.get(sender).is_some_and(|cursor| (0..id).contains(cursor));
        self.sorted.partition_point(|&cursor| cursor < id) - usize::from(sender_is_behind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_those_behind_but_never_the_sender() {
        let cursors = [("a", VIEWING), ("b", VIEWING), ("c", 6), ("d", 4), ("e", 3), ("f", 1)];
        let cursors = cursors.map(|(user, cursor)| (user.to_owned(), cursor)).into();
        let counts = |sender| Vec::from_iter((1..=9).map(|id| Unread::new(&cursors).count(id, sender)));
        assert_eq!(counts("a"), [0, 1, 1, 2, 3, 3, 4, 4, 4]);
        assert_eq!(counts("d"), [0, 1, 1, 2, 2, 2, 3, 3, 3]);
    }
}
