//! One node's sessions in one partition, and the writes that would make Redis agree. No I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::numbered::Numbered;

/// Only an outage lets this many wait.
const MAX_TOUCHES: usize = 16_384;

#[derive(Clone)]
pub(super) struct Write {
    pub number: u64,
    pub group: Arc<str>,
    pub session: Bytes,
    pub joins: bool,
    /// It only repairs what Redis lost; the change was reported before.
    pub quiet: bool,
}

/// Every connection has one, so it is kept small.
struct Entry {
    /// The group, and then the session.
    text: SmallVec<[u8; 16]>,
    group_length: u32,
    /// Its join has been handed to Redis, which may or may not hold it.
    sent: bool,
    /// Its join has been reported, and no end yet.
    reported: bool,
    left: bool,
}

impl Entry {
    fn write(&self, number: u64, joins: bool, quiet: bool) -> Write {
        let (group, session) = self.text.split_at(self.group_length as usize);
        let session = if joins { Bytes::copy_from_slice(session) } else { Bytes::new() };
        Write { number, group: String::from_utf8_lossy(group).into(), session, joins, quiet }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: Numbered<Entry>,
    /// In the order that things happened, or a user who swaps devices would seem to leave.
    queue: VecDeque<Write>,
    touched: HashSet<Arc<str>>,
}

impl Ledger {
    pub fn join(&mut self, number: u64, group: Arc<str>, session: Bytes) {
        let (text, group_length) =
            (SmallVec::from_slice(&[group.as_bytes(), &session].concat()), group.len() as u32);
        let entry = Entry { text, group_length, sent: false, reported: false, left: false };
        self.queue.push_back(Write { number, group, session, joins: true, quiet: false });
        self.entries.insert(number, entry);
    }

    pub fn leave(&mut self, number: u64) {
        if let Some(entry) = self.entries.get_mut(number) {
            entry.left = true;
            self.queue.push_back(entry.write(number, false, false));
        }
    }

    pub fn touch(&mut self, group: Arc<str>) {
        if self.touched.len() < MAX_TOUCHES {
            self.touched.insert(group);
        }
    }

    pub fn waiting(&self) -> usize {
        self.queue.len() + self.touched.len()
    }

    pub fn take_touches(&mut self, most: usize) -> Vec<Arc<str>> {
        self.touched.extract_if(|_| true).take(most).collect()
    }

    pub fn take(&mut self, most: usize) -> Vec<Write> {
        let writes: Vec<_> = self.queue.drain(..most.min(self.queue.len())).collect();
        if self.queue.is_empty() {
            self.queue.shrink_to_fit();
        }
        for write in &writes {
            if let Some(entry) = self.entries.get_mut(write.number) {
                entry.sent = true;
            }
        }
        writes
    }

    pub fn confirm(&mut self, write: &Write) {
        if !write.joins {
            self.entries.remove(write.number);
        } else if let Some(entry) = self.entries.get_mut(write.number) {
            entry.reported = true;
        }
    }

    /// Forgets sessions that came and went unseen, so that an outage does not grow the queue.
    pub fn forget_unseen(&mut self) {
        self.entries.retain(|_, entry| entry.sent || !entry.left);
        self.queue.retain(|write| write.quiet || self.entries.get_mut(write.number).is_some());
    }

    /// Plans afresh from the sessions that Redis holds. If another node `reaped` us, it has reported the
    /// end of those that are missing.
    pub fn reconcile(&mut self, mut held: HashMap<u64, String>, reaped: bool) {
        let (mut joins, mut leaves) = (Vec::new(), Vec::new());
        self.entries.retain(|number, entry| {
            let is_held = held.remove(&number).is_some();
            entry.reported &= is_held || !reaped;
            if entry.left && !entry.reported && !is_held {
                return false;
            }
            // Even one that has left is put back first, so that Redis can say whether it was the last.
            if !is_held {
                joins.push(entry.write(number, true, entry.reported));
            }
            if entry.left {
                leaves.push(entry.write(number, false, false));
            }
            true
        });
        let forgotten = held.into_iter().map(|(number, group)| Write {
            number,
            group: group.into(),
            session: Bytes::new(),
            joins: false,
            quiet: true,
        });
        self.queue = forgotten.chain(joins).chain(leaves).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(numbers: std::ops::Range<u64>) -> Ledger {
        let mut ledger = Ledger::default();
        numbers.for_each(|number| ledger.join(number, "g".into(), Bytes::new()));
        ledger.take(usize::MAX).iter().for_each(|write| ledger.confirm(write));
        ledger
    }

    /// Number, joins, quiet.
    fn plan(ledger: &mut Ledger) -> Vec<(u64, bool, bool)> {
        ledger.take(usize::MAX).iter().map(|write| (write.number, write.joins, write.quiet)).collect()
    }

    #[test]
    fn repairs_lost_data_quietly_and_still_reports_real_changes() {
        let mut ledger = stored(1..4);
        ledger.leave(3);
        ledger.join(4, "g".into(), Bytes::new());
        ledger.reconcile(HashMap::from([(0, "g".into()), (1, "g".into())]), false);
        ledger.forget_unseen();
        let expected =
            [(0, false, true), (2, true, true), (3, true, true), (4, true, false), (3, false, false)];
        assert_eq!(plan(&mut ledger), expected);
    }

    #[test]
    fn a_reaped_node_announces_its_sessions_again() {
        let mut ledger = stored(1..3);
        ledger.leave(2);
        ledger.reconcile(HashMap::new(), true);
        assert_eq!(plan(&mut ledger), [(1, true, false)]);
    }

    #[test]
    fn an_outage_keeps_only_what_matters() {
        let mut ledger = stored(0..1);
        for number in 1..1000 {
            ledger.join(number, "g".into(), Bytes::new());
            ledger.leave(number - 1);
        }
        ledger.forget_unseen();
        assert_eq!(plan(&mut ledger), [(0, false, false), (999, true, false)]);
    }
}
