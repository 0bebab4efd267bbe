//! When each buffer of a core is next needed, for choosing which to spill.

use crate::pim::plan::{BufferId, CallId, Plan};
use pimc_target::CoreId;
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;

pub struct Outlook {
    /// Each buffer's users, by their place in the core's queue.
    users: FxHashMap<BufferId, Vec<usize>>,
    /// It keeps entries that have gone stale, until they come to the top.
    noted: BinaryHeap<NextUse>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextUse {
    pub place: usize,
    pub buffer: BufferId,
    to_come: u32,
}

impl Outlook {
    pub fn new(plan: &Plan, core: CoreId, queue: &[CallId]) -> Self {
        let mut users = FxHashMap::<BufferId, Vec<usize>>::default();
        for (place, &call) in queue.iter().enumerate() {
            plan.uses_on(call, core)
                .for_each(|one| users.entry(one.spot.buffer).or_default().push(place));
        }
        Self { users, noted: BinaryHeap::new() }
    }

    /// A resident now has this many users to come.
    pub fn note(&mut self, buffer: BufferId, to_come: u32) {
        let users = &self.users[&buffer];
        let place = users.get(users.len() - to_come as usize);
        self.noted.extend(place.map(|&place| NextUse { place, buffer, to_come }));
    }

    /// `to_come` gives zero for a buffer that has left.
    pub fn furthest(&mut self, to_come: impl Fn(BufferId) -> u32) -> Option<NextUse> {
        while self.noted.peek().is_some_and(|top| top.to_come != to_come(top.buffer)) {
            self.noted.pop();
        }
        self.noted.peek().copied()
    }
}
