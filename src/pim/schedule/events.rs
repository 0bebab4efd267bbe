//! Events in time order.
//!
//! A core has only a few events pending, so each has a short sorted list, and a tournament tree
//! finds the core with the earliest. That is quicker than one heap, and ties have a fixed order: the
//! lower core first, and on one core the event that was added first.

use pimc_base::limits::MAX_CORES;
use pimc_target::{CoreId, Time};

const CORE_BITS: u32 = MAX_CORES.next_power_of_two().ilog2();
/// The key of a core with no event.
const NOTHING: u64 = u64::MAX;

pub struct EventQueue<T> {
    /// For each core; the earliest is last.
    lists: Vec<Vec<Event<T>>>,
    /// A binary tree in an array, with its root at 1. Each node has the lowest key below it, and a
    /// key is a time followed by a core's bits.
    tournament: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Event<T> {
    pub at: Time,
    pub core: CoreId,
    pub what: T,
}

impl<T: Copy> EventQueue<T> {
    pub fn new(cores: usize) -> Self {
        Self {
            lists: vec![vec![]; cores],
            tournament: vec![NOTHING; 2 * cores.next_power_of_two()],
        }
    }

    #[inline]
    pub fn add(&mut self, event: Event<T>) {
        let list = &mut self.lists[event.core.index()];
        let mut place = list.len();
        list.push(event);
        // The list is short, and `insert` would call `memmove`.
        while place > 0 && list[place - 1].at <= event.at {
            list[place] = list[place - 1];
            place -= 1;
        }
        list[place] = event;
        if place + 1 == list.len() {
            self.update_tournament(event.core.index());
        }
    }

    #[inline]
    pub fn take_earliest(&mut self) -> Option<Event<T>> {
        let winner = self.tournament[1];
        if winner == NOTHING {
            return None;
        }
        let core = (winner & ((1 << CORE_BITS) - 1)) as usize;
        let event = self.lists[core].pop();
        self.update_tournament(core);
        event
    }

    /// For a core whose earliest event has changed.
    #[inline]
    fn update_tournament(&mut self, core: usize) {
        // Times of over an hour tie, which costs such a schedule only some speed.
        let key = |event: &Event<T>| {
            event.at.ps().min(NOTHING >> (CORE_BITS + 1)) << CORE_BITS | core as u64
        };
        let mut node = self.tournament.len() / 2 + core;
        let mut best = self.lists[core].last().map_or(NOTHING, key);
        while node > 1 {
            self.tournament[node] = best;
            let sibling = node ^ 1;
            best = best.min(self.tournament[sibling]);
            node /= 2;
        }
        self.tournament[1] = best;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use std::collections::BTreeSet;

    #[test]
    fn events_come_by_time_then_by_core_then_as_they_were_added() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for cores in [1, 2, 5] {
            let mut queue = EventQueue::new(cores);
            let mut sorted = BTreeSet::new();
            for serial in 0..1000 {
                if random.random_bool(0.5) {
                    let at = Time::from_ns(random.random_range(0..4).into());
                    let core = CoreId::new(random.random_range(0..cores));
                    queue.add(Event { at, core, what: serial });
                    sorted.insert((at, core, serial));
                } else {
                    let taken = queue.take_earliest().map(|one| (one.at, one.core, one.what));
                    assert_eq!(taken, sorted.pop_first());
                }
            }
        }
    }
}
