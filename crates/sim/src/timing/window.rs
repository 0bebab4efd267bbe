//! Finds the ops in flight that each op conflicts with.

use super::hazards::Footprint;
use pimc_target::isa::Unit;

/// Ops compared at once.
const LANES: usize = 16;
/// Ops that are kept past their use before the columns are cut back.
const SLACK: usize = 1024;

/// Footprints laid out as one column for each bound, so that the comparisons vectorise.
pub struct Window {
    /// How many earlier ops can be in flight.
    depth: usize,
    /// The entries that a comparison may look back over.
    lead: usize,
    columns: [Vec<i32>; 6],
    units: Vec<Unit>,
}

impl Window {
    pub fn new(depth: usize) -> Self {
        let lead = depth.next_multiple_of(LANES);
        let columns = std::array::from_fn(|_| vec![0; lead]);
        Self { depth, lead, columns, units: vec![Unit::Scalar; lead] }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline]
    pub fn push(&mut self, footprint: &Footprint, unit: Unit) {
        if self.units.len() == self.lead + SLACK {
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
    pub fn dependencies(&self, overwrites_count: bool, found: &mut Vec<u16>) {
        let own = self.units.len() - 1;
        let mut vector_found = false;
        let mut transfer_found = false;
        self.conflicts(own, overwrites_count, |distance| {
            // These two units finish in order, so the latest op of each stands for the rest.
            let implied = match self.units[own - distance] {
                Unit::Vector => std::mem::replace(&mut vector_found, true),
                Unit::Transfer => std::mem::replace(&mut transfer_found, true),
                _ => false,
            };
            if !implied {
                found.push(distance as u16);
            }
        });
    }

    /// Gives `found` the distance back to each op that conflicts with this one, nearest first.
    #[inline]
    fn conflicts(&self, own: usize, overwrites_count: bool, mut found: impl FnMut(usize)) {
        let [a, a_end, b, b_end, write, write_end] = std::array::from_fn(|k| self.columns[k][own]);
        let overwrite_end = if overwrites_count { write_end } else { i32::MIN };
        for passed in (0..self.depth).step_by(LANES) {
            let first = own - passed - LANES;
            let other: [&[i32]; 6] = std::array::from_fn(|k| &self.columns[k][first..][..LANES]);
            let mut hits = [0u8; LANES];
            for (lane, hit) in hits.iter_mut().enumerate() {
                let meets =
                    |k: usize, start, end| (other[k][lane] < end) & (start < other[k + 1][lane]);
                let reads_theirs = meets(4, a, a_end) | meets(4, b, b_end);
                let spoils_theirs = meets(0, write, write_end) | meets(2, write, write_end);
                *hit = u8::from(reads_theirs | spoils_theirs | meets(4, write, overwrite_end));
            }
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
