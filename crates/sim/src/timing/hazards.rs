//! Finds the earlier ops that each op must wait for.
//!
//! Two ops conflict if one writes bytes that the other reads or writes. Only ops that can be in the reorder
//! buffer together matter, so each is compared with the `depth` before it. That is the inner loop of
//! decoding, and a tree of intervals would not pay for so few. Instead the bounds of recent footprints are
//! kept as six columns, and compared sixteen at a time in code with no branches, which vectorises.

use super::footprint::Footprint;
use pimc_target::isa::Unit;

/// Ops compared at once.
const LANES: usize = 16;
/// Ops that are kept past their use before the columns are cut back.
const SLACK: usize = 1024;

/// The footprints of the latest ops.
pub struct HazardWindow {
    /// How many earlier ops can be in flight.
    depth: usize,
    /// `depth` in whole lanes. The columns start with this many empty footprints.
    lookback: usize,
    /// One for each of [`Footprint::bounds`].
    columns: [Vec<i32>; 6],
    units: Vec<Unit>,
}

impl HazardWindow {
    pub fn new(depth: usize) -> Self {
        let lookback = depth.next_multiple_of(LANES);
        let columns = std::array::from_fn(|_| vec![0; lookback]);
        Self { depth, lookback, columns, units: vec![Unit::Scalar; lookback] }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline]
    pub fn push(&mut self, footprint: &Footprint, unit: Unit) {
        if self.units.len() == self.lookback + SLACK {
            self.columns.iter_mut().for_each(|column| _ = column.drain(..SLACK));
            self.units.drain(..SLACK);
        }
        for (column, bound) in self.columns.iter_mut().zip(footprint.bounds()) {
            column.push(bound);
        }
        self.units.push(unit);
    }

    /// Adds to `found` how many ops back lie those that the latest must wait for.
    #[inline]
    pub fn dependencies(&self, checks_write_after_write: bool, found: &mut Vec<u16>) {
        let own = self.units.len() - 1;
        debug_assert!(own >= self.lookback, "an op has been pushed");
        let mut vector_found = false;
        let mut transfer_found = false;
        self.conflicts(own, checks_write_after_write, |distance| {
            // These two units finish in order, so the latest op of each stands for the rest.
            let is_implied = match self.units[own - distance] {
                Unit::Vector => std::mem::replace(&mut vector_found, true),
                Unit::Transfer => std::mem::replace(&mut transfer_found, true),
                _ => false,
            };
            if !is_implied {
                found.push(distance as u16);
            }
        });
    }

    /// Gives `found` the distance back to each op that conflicts with this one, nearest first.
    #[inline]
    fn conflicts(&self, own: usize, checks_write_after_write: bool, mut found: impl FnMut(usize)) {
        let [a, a_end, b, b_end, write, write_end] = std::array::from_fn(|k| self.columns[k][own]);
        let overwrite_end = if checks_write_after_write { write_end } else { i32::MIN };
        for passed in (0..self.depth).step_by(LANES) {
            let first = own - passed - LANES;
            let other: [&[i32]; 6] = std::array::from_fn(|k| &self.columns[k][first..][..LANES]);
            let mut hits = [0u8; LANES];
            for (lane, hit) in hits.iter_mut().enumerate() {
                let meets =
                    |k: usize, start, end| (other[k][lane] < end) & (start < other[k + 1][lane]);
                let reads_their_result = meets(4, a, a_end) | meets(4, b, b_end);
                let overwrites_their_input =
                    meets(0, write, write_end) | meets(2, write, write_end);
                *hit = u8::from(
                    reads_their_result | overwrites_their_input | meets(4, write, overwrite_end),
                );
            }
            // The nearest op is the last lane, and so becomes the lowest byte.
            let mut hits = u128::from_be_bytes(hits);
            while hits != 0 {
                let distance = passed + hits.trailing_zeros() as usize / 8 + 1;
                if distance <= self.depth {
                    found(distance);
                }
                hits &= hits - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::class::{OpClass, Signature};
    use pimc_target::isa::{Instruction, Opcode};
    use pimc_target::{Chip, CoreId, Widths};

    /// Enough copies that the columns are cut back, against sets of the bytes that each touches.
    #[test]
    fn conflicts_are_those_of_a_comparison_byte_by_byte() {
        let target = Chip::default().resolve(8, 1).unwrap();
        for (depth, checks_write_after_write) in [(0, true), (5, false), (16, true), (40, true)] {
            let mut window = HazardWindow::new(depth);
            let mut touched = Vec::<(u128, u128)>::new();
            for nth in 0..2 * SLACK as i32 {
                let [from, to, len] = [nth * 37 % 101, nth * nth % 113, nth % 7];
                let copy = Instruction { n: len, ..Instruction::new(Opcode::Lmv) };
                let signature = Signature::of(&copy, Widths::both(8), 0);
                let class = OpClass::new(signature, &target, CoreId::new(0), &[]);
                // No op of the matrix unit stands for another.
                window.push(&Footprint::strict(&copy, [to, from, 0], &class, 0), Unit::Matrix);
                let mut found = Vec::new();
                window.dependencies(checks_write_after_write, &mut found);

                let [read, written] = [from, to].map(|start| ((1u128 << len) - 1) << start);
                let rewritten = if checks_write_after_write { written } else { 0 };
                let earlier = (1u16..).zip(touched.iter().rev().take(depth));
                let conflicts = earlier.filter(|(_, (their_read, their_written))| {
                    their_written & (read | rewritten) != 0 || their_read & written != 0
                });
                assert_eq!(found, Vec::from_iter(conflicts.map(|(back, _)| back)), "op {nth}");
                touched.push((read, written));
            }
        }
    }
}
