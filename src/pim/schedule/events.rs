//! Events in time order: a short list for each core, and a tournament between the cores.

use pimc_base::limits::MAX_CORES;
use pimc_target::{CoreId, Time};

const CORE_BITS: u32 = MAX_CORES.next_power_of_two().ilog2();
const NOTHING: u64 = u64::MAX;

pub struct Events<T> {
    /// For each core; the earliest is last.
    lists: Vec<Vec<Event<T>>>,
    /// A binary tree in an array. A node is the earliest time below it, followed by its core's bits.
    tournament: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Event<T> {
    pub at: Time,
    pub core: CoreId,
    pub what: T,
}

impl<T: Copy> Events<T> {
    pub fn new(cores: usize) -> Self {
        Self {
            lists: vec![vec![]; cores],
            tournament: vec![NOTHING; 2 * cores.next_power_of_two()],
        }
    }

    /// A core's events of one time come in the order in which they were added.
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
            self.replay(event.core.index());
        }
    }

    #[inline]
    pub fn take_earliest(&mut self) -> Option<Event<T>> {
        let winner = Some(self.tournament[1]).filter(|&key| key != NOTHING)?;
        let core = (winner & ((1 << CORE_BITS) - 1)) as usize;
        let event = self.lists[core].pop();
        self.replay(core);
        event
    }

    #[inline]
    fn replay(&mut self, core: usize) {
        // Times of over an hour tie, which costs such a schedule only some speed.
        let key = |event: &Event<T>| {
            event.at.ps().min(NOTHING >> (CORE_BITS + 1)) << CORE_BITS | core as u64
        };
        let mut node = self.tournament.len() / 2 + core;
        let mut best = self.lists[core].last().map_or(NOTHING, key);
        while node > 1 {
            self.tournament[node] = best;
            (best, node) = (best.min(self.tournament[node ^ 1]), node / 2);
        }
        self.tournament[1] = best;
    }
}
