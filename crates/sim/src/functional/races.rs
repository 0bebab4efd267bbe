//! Finding accesses to global memory that no transfer or event puts in order.
//!
//! Each core has a vector clock, which a message or an event joins with its peer's. Each run of cells
//! remembers its last write and the reads since. An access races with one of those if either writes,
//! and the clock of the accessing core has not yet seen the other.

use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// A vector clock: how much of each core's past is known to come before one core's present.
#[derive(Clone)]
pub struct Clock {
    core: usize,
    seen: Vec<u32>,
}

impl Clock {
    pub fn new(core: usize, cores: usize) -> Self {
        Self { core, seen: (0..cores).map(|other| u32::from(other == core)).collect() }
    }

    /// This core's past, for another core to be ordered after.
    pub fn publish(&mut self) -> Self {
        let past = self.clone();
        self.tick();
        past
    }

    pub fn follow(&mut self, past: &Self) {
        self.seen.iter_mut().zip(&past.seen).for_each(|(own, &other)| *own = other.max(*own));
    }

    /// A `send` and its `recv` order each core after the other's past.
    pub fn meet(&mut self, other: &mut Self) {
        self.follow(other);
        other.seen.copy_from_slice(&self.seen);
        self.tick();
        other.tick();
    }

    fn tick(&mut self) {
        self.seen[self.core] += 1;
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub core: usize,
    pub instruction: usize,
    pub writes: bool,
    time: u32,
}

impl Access {
    pub fn new(clock: &Clock, instruction: usize, writes: bool) -> Self {
        Self { core: clock.core, instruction, writes, time: clock.seen[clock.core] }
    }
}

/// The last write of a run of cells, and each core's last read since.
type Recent = SmallVec<[Access; 2]>;

/// Keyed by the first cell of each run of cells that share their past.
pub struct History(BTreeMap<usize, Recent>);

impl Default for History {
    fn default() -> Self {
        Self(BTreeMap::from([(0, Recent::new())]))
    }
}

impl History {
    /// The error is the first cell on which the access races, and the access it races with.
    pub fn record(
        &mut self,
        cells: Range<usize>,
        access: Access,
        clock: &Clock,
    ) -> Result<(), (usize, Access)> {
        self.split_at(cells.start);
        self.split_at(cells.end);
        for (&cell, recent) in self.0.range_mut(cells) {
            let mut conflicts = recent.iter().filter(|earlier| earlier.writes || access.writes);
            if let Some(rival) = conflicts.find(|earlier| clock.seen[earlier.core] < earlier.time) {
                return Err((cell, *rival));
            }
            recent.retain(|old| !access.writes && (old.writes || old.core != access.core));
            recent.push(access);
        }
        Ok(())
    }

    fn split_at(&mut self, cell: usize) {
        if let Some((&start, recent)) = self.0.range(..=cell).next_back()
            && start < cell
        {
            self.0.insert(cell, recent.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(
        history: &mut History,
        clock: &Clock,
        cells: Range<usize>,
        writes: bool,
    ) -> Option<usize> {
        history.record(cells, Access::new(clock, 0, writes), clock).err().map(|(cell, _)| cell)
    }

    #[test]
    fn a_read_races_with_a_write_until_a_message_orders_them() {
        let mut history = History::default();
        let [mut writer, mut reader] = [0, 1].map(|core| Clock::new(core, 2));
        assert_eq!(access(&mut history, &writer, 4..8, true), None);
        assert_eq!(access(&mut history, &reader, 0..4, false), None);
        assert_eq!(access(&mut history, &reader, 2..6, false), Some(4));
        reader.meet(&mut writer);
        assert_eq!(access(&mut history, &reader, 2..6, false), None);
    }

    #[test]
    fn reads_do_not_race_with_each_other_but_with_a_later_write() {
        let mut history = History::default();
        let [first, second] = [0, 1].map(|core| Clock::new(core, 2));
        assert_eq!(access(&mut history, &first, 0..8, false), None);
        assert_eq!(access(&mut history, &second, 0..8, false), None);
        assert_eq!(access(&mut history, &second, 7..9, true), Some(7));
    }
}
