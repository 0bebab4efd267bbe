//! Which earlier operations of a routine each one must follow.

use super::script::ByUnit;
use crate::pim::kernel::{Access, Instance, Routine, Unit};
use pimc_target::Cells;
use std::ops::Range;

/// The bytes that a routine writes, cut into spans that every operation touches whole or not at all.
pub struct Hazards {
    cells: Cells,
    /// Empty where one unit does all the work, and so keeps it in order.
    bounds: Vec<Byte>,
    spans: Vec<Touched>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Byte {
    slot: u32,
    offset: u32,
}

/// For each unit, the count of its operations up to the last that touched a span.
#[derive(Clone, Copy, Default)]
struct Touched {
    written: ByUnit<u32>,
    read: ByUnit<u32>,
}

impl Hazards {
    pub fn new(routine: &Routine, cells: Cells) -> Self {
        let mut bounds = Vec::new();
        if routine.uses(Unit::Matrix)
            || (routine.uses(Unit::Vector) && routine.uses(Unit::Transfer))
        {
            for instance in routine.unrolled() {
                let accesses = instance.op.reads(cells).chain([instance.op.write(cells)]);
                let ranges = accesses.filter_map(|access| bytes(instance, access));
                bounds.extend(ranges.flat_map(|range| [range.start, range.end]));
            }
            bounds.sort_unstable();
            bounds.dedup();
        }
        Self { cells, spans: vec![Touched::default(); bounds.len()], bounds }
    }

    /// Takes the next operation, which has `earlier` ones on its unit. Gives the count of each unit's
    /// operations that must have ended.
    pub fn add(&mut self, instance: Instance, earlier: u32) -> ByUnit<u32> {
        let unit = instance.op.unit() as usize;
        let mut needs = ByUnit::default();
        if self.bounds.is_empty() {
            return needs;
        }
        let mut follow =
            |counts: ByUnit<u32>| needs = std::array::from_fn(|u| counts[u].max(needs[u]));
        let written = self.spans_of(instance, instance.op.write(self.cells));
        self.spans[written.clone()]
            .iter()
            .for_each(|span| [span.written, span.read].into_iter().for_each(&mut follow));
        for read in instance.op.reads(self.cells) {
            let spans = self.spans_of(instance, read);
            for span in &mut self.spans[spans] {
                follow(span.written);
                span.read[unit] = earlier + 1;
            }
        }
        self.spans[written].iter_mut().for_each(|span| span.written[unit] = earlier + 1);
        needs
    }

    fn spans_of(&self, instance: Instance, access: Access) -> Range<usize> {
        let place = |byte: Byte| self.bounds.partition_point(|&bound| bound < byte);
        bytes(instance, access).map_or(0..0, |range| place(range.start)..place(range.end))
    }
}

/// `None` in a slot that the routine only reads.
fn bytes(instance: Instance, access: Access) -> Option<Range<Byte>> {
    let slot = access.at.slot;
    let at = instance.offset(access.at) as usize;
    let byte = |offset: usize| Byte { slot: slot.index() as u32, offset: offset as u32 };
    slot.is_written().then(|| byte(at - access.below)..byte(at + access.claimed))
}
