//! Which earlier operations of a routine each one must follow.
//!
//! A read follows the last write of its bytes, and a write follows the last reads and writes. Each
//! unit keeps its own operations in order, so that is one count for each unit: how many of its
//! operations must have ended. To find the counts quickly, the routine's memory is first cut at
//! every start and end of an access, into pieces that each operation touches whole or not at all.

use super::streams::ByUnit;
use crate::pim::kernel::{Access, Instance, Routine, Unit};
use pimc_target::Cells;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Hazards {
    cells: Cells,
    /// For each cut, the index of the piece that starts there. Empty where one unit does all the
    /// work, and so keeps it in order.
    cuts: FxHashMap<Byte, usize>,
    pieces: Vec<LastAccess>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Byte {
    slot: u32,
    offset: u32,
}

/// For each unit, the count of its operations up to the last that touched a piece.
#[derive(Clone, Copy, Default)]
struct LastAccess {
    write: ByUnit<u32>,
    read: ByUnit<u32>,
}

impl Hazards {
    pub fn new(routine: &Routine, cells: Cells) -> Self {
        // Several `mvmul`s are under way at once, so they have hazards even among themselves.
        let may_overlap = routine.uses(Unit::Matrix)
            || (routine.uses(Unit::Vector) && routine.uses(Unit::Transfer));
        let mut cuts = FxHashMap::default();
        if may_overlap {
            for instance in routine.unrolled() {
                let accesses = instance.op.reads(cells).chain([instance.op.write(cells)]);
                for range in accesses.filter_map(|access| bytes(instance, access)) {
                    cuts.insert(range.start, 0);
                    cuts.insert(range.end, 0);
                }
            }
            let mut in_order = Vec::from_iter(&mut cuts);
            in_order.sort_unstable_by_key(|(byte, _)| **byte);
            in_order.into_iter().enumerate().for_each(|(index, (_, piece))| *piece = index);
        }
        Self { cells, pieces: vec![LastAccess::default(); cuts.len()], cuts }
    }

    /// Takes the routine's next operation, which has `earlier` ones on its unit. Gives the count of
    /// each unit's operations that must have ended before it starts.
    pub fn add(&mut self, instance: Instance, earlier: u32) -> ByUnit<u32> {
        let unit = instance.op.unit() as usize;
        let mut needs = ByUnit::default();
        if self.cuts.is_empty() {
            return needs;
        }
        let mut follow =
            |counts: ByUnit<u32>| needs = std::array::from_fn(|u| counts[u].max(needs[u]));
        let written = self.pieces_of(instance, instance.op.write(self.cells));
        for piece in &self.pieces[written.clone()] {
            follow(piece.write);
            follow(piece.read);
        }
        for access in instance.op.reads(self.cells) {
            let read = self.pieces_of(instance, access);
            for piece in &mut self.pieces[read] {
                follow(piece.write);
                piece.read[unit] = earlier + 1;
            }
        }
        self.pieces[written].iter_mut().for_each(|piece| piece.write[unit] = earlier + 1);
        needs
    }

    fn pieces_of(&self, instance: Instance, access: Access) -> Range<usize> {
        bytes(instance, access).map_or(0..0, |range| self.cuts[&range.start]..self.cuts[&range.end])
    }
}

/// `None` in a slot that the routine only reads.
fn bytes(instance: Instance, access: Access) -> Option<Range<Byte>> {
    let slot = access.at.slot;
    if !slot.is_written() {
        return None;
    }
    let at = instance.offset(access.at) as usize;
    let byte = |offset: usize| Byte { slot: slot.index() as u32, offset: offset as u32 };
    Some(byte(at - access.below)..byte(at + access.claimed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pim::fixture::{Fixture, routine_of};
    use crate::pim::{Address, Op, Slot};
    use pimc_target::Widths;

    #[test]
    fn an_operation_follows_only_those_that_touch_its_bytes() {
        let scratch = |offset: usize| Slot::Scratch.start().plus(offset);
        let copy = |to| Op::Copy { to: scratch(to), from: Address::operand(0), bytes: 4 };
        let mean = |to, from| Op::Mean {
            to: Slot::Result.start().plus(to),
            from: scratch(from),
            len: 4,
            widths: Widths::both(8),
        };
        // Each operation, and the transfers and the vector operations that it must follow.
        let cases = [
            (copy(0), [0, 0]),
            (copy(4), [0, 0]),
            (mean(0, 0), [1, 0]),
            (mean(1, 2), [2, 0]),
            (copy(8), [0, 0]),
            (copy(0), [1, 2]),
            (mean(2, 4), [2, 0]),
        ];
        let routine = routine_of(cases.iter().map(|case| case.0).collect());
        let mut hazards = Hazards::new(&routine, Fixture::spilling().target.plain_core().cells());
        let mut done = ByUnit::<u32>::default();
        for (instance, (op, [transfers, vectors])) in routine.unrolled().zip(cases) {
            let needs = hazards.add(instance, done[op.unit() as usize]);
            assert_eq!(needs, [transfers, vectors, 0], "{op}");
            done[op.unit() as usize] += 1;
        }
    }
}
