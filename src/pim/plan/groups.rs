//! Numbers the array groups of each core.

use crate::pim::Context;
use crate::spatial::{ResidentId, Slice};
use index_vec::{IndexVec, index_vec};
use pimc_base::Result;
use pimc_target::{Cells, CoreId};
use std::ops::Range;

/// Crossbars that share one input vector. They hold some rows of a slice's unfolded matrix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayGroup {
    pub resident: ResidentId,
    pub slice: Slice,
    pub rows: Range<usize>,
    pub columns: usize,
    pub weight_bits: u32,
}

impl ArrayGroup {
    pub fn crossbars(&self, widest: Cells) -> usize {
        widest.holding(Some(self.weight_bits)).crossbars(self.columns)
    }
}

pub struct Groups {
    pub by_core: IndexVec<CoreId, Vec<ArrayGroup>>,
    /// For each lane of each resident, the number of its first group.
    pub firsts: IndexVec<ResidentId, Vec<usize>>,
}

pub fn number(context: &Context) -> Result<Groups> {
    let mut groups = Groups {
        by_core: index_vec![vec![]; context.target.core_count()],
        firsts: IndexVec::new(),
    };
    for (id, resident) in context.mapping.residents.iter_enumerated() {
        let conv = resident.weights(context.network)?;
        let layout = resident.layout;
        let slices = layout.slices(conv);
        let add = |(&core, slice): (&CoreId, &Slice)| {
            let own = &mut groups.by_core[core];
            let unfolded = layout.unfold(conv, slice, context.target.core(core).cells());
            let first = own.len();
            let group = |rows| ArrayGroup {
                resident: id,
                slice: slice.clone(),
                rows,
                columns: unfolded.columns,
                weight_bits: unfolded.cells.weight_bits(),
            };
            own.extend((0..layout.in_core_copies).flat_map(|_| unfolded.groups()).map(group));
            first
        };
        let firsts = resident.cores.iter().zip(slices.iter().cycle()).map(add).collect();
        groups.firsts.push(firsts);
    }
    Ok(groups)
}
