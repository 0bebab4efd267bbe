//! First-fit allocation in a range of addresses.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Arena {
    /// Disjoint, in order, and never touching.
    free: Vec<Range<usize>>,
}

impl Arena {
    pub fn new(capacity: usize) -> Self {
        Self { free: std::iter::once(0..capacity).collect() }
    }

    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let at = self.free.iter().position(|hole| hole.len() >= bytes)?;
        let address = self.free[at].start;
        self.free[at].start += bytes;
        if self.free[at].is_empty() {
            self.free.remove(at);
        }
        Some(address)
    }

    pub fn give(&mut self, mut hole: Range<usize>) {
        let mut at = self.free.partition_point(|other| other.start < hole.start);
        if self.free.get(at).is_some_and(|after| after.start == hole.end) {
            hole.end = self.free.remove(at).end;
        }
        if at > 0 && self.free[at - 1].end == hole.start {
            at -= 1;
            hole.start = self.free.remove(at).start;
        }
        self.free.insert(at, hole);
    }
}
