//! First-fit allocation in a range of addresses.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct FirstFit {
    /// Disjoint, in order, and never touching.
    holes: Vec<Range<usize>>,
}

impl FirstFit {
    pub fn new(capacity: usize) -> Self {
        Self { holes: std::iter::once(0..capacity).collect() }
    }

    /// The lowest address at which `bytes` are free.
    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let at = self.holes.iter().position(|hole| hole.len() >= bytes)?;
        let address = self.holes[at].start;
        self.holes[at].start += bytes;
        if self.holes[at].is_empty() {
            self.holes.remove(at);
        }
        Some(address)
    }

    pub fn free(&mut self, bytes: Range<usize>) {
        let at = self.holes.partition_point(|hole| hole.start < bytes.start);
        let end_before = at.checked_sub(1).map(|before| self.holes[before].end);
        let start_after = self.holes.get(at).map(|after| after.start);
        debug_assert!(
            end_before.is_none_or(|end| end <= bytes.start)
                && start_after.is_none_or(|start| start >= bytes.end),
            "{bytes:?} is freed twice"
        );
        match (end_before == Some(bytes.start), start_after == Some(bytes.end)) {
            (true, true) => self.holes[at - 1].end = self.holes.remove(at).end,
            (true, false) => self.holes[at - 1].end = bytes.end,
            (false, true) => self.holes[at].start = bytes.start,
            (false, false) => self.holes.insert(at, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn it_finds_the_same_addresses_as_a_search_of_every_byte() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        let mut memory = FirstFit::new(64);
        let mut is_free = [true; 64];
        let mut taken: Vec<Range<usize>> = Vec::new();
        for _ in 0..2000 {
            let bytes = random.random_range(1..20);
            let lowest = is_free.windows(bytes).position(|run| run.iter().all(|&free| free));
            assert_eq!(memory.allocate(bytes), lowest);
            if let Some(address) = lowest {
                is_free[address..address + bytes].fill(false);
                taken.push(address..address + bytes);
            } else {
                let freed = taken.swap_remove(random.random_range(0..taken.len()));
                is_free[freed.clone()].fill(true);
                memory.free(freed);
            }
        }
    }
}
