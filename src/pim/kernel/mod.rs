//! Kernels: the operations of a task, as rolled loops.
//!
//! A *kernel* is a short body that runs once for each *step*: a window, a row or a batch of positions.
//! A task runs a *routine*, which is a few kernels and an order of their steps. An [`Address`] in a body
//! is the start of one of the task's buffers (a [`Slot`]), plus the step's entry in an offset table,
//! plus a constant. So all the lanes and tiles of one shape share a routine.
//!
//! | File | The routines or kernels of |
//! |---|---|
//! | [`crossbar`] | A slice of weights, window by window; and the sum of several slices |
//! | [`columns`], [`taps`], [`strides`] | A slice whose kernel columns, or columns and rows, lie side by side |
//! | [`vector`](mod@vector) | Any layer with no crossbars, by way of [`depthwise`], [`pool`] and [`reduce`] |
//! | [`tail`] | The element-wise steps that end a layer |
//!
//! [`op`] has the operations, [`builder`] collects them, [`split`] cuts those that are too long, and
//! [`constants`] says what a routine's constants are.

mod builder;
mod columns;
mod constants;
mod crossbar;
mod depthwise;
mod op;
mod pool;
mod reduce;
mod split;
mod strides;
mod tail;
mod taps;
#[cfg(test)]
mod tests;
mod vector;

pub use builder::RoutineBuilder;
pub use constants::Constant;
pub use crossbar::{SliceWork, TermOperands, partial_sums};
pub use op::{Access, Address, OffsetTableId, Op, Slot, Unit};
pub use vector::{Geometry, vector};

use super::Grid;
use crate::spatial::LayerId;
use index_vec::IndexVec;
use pimc_target::CoreId;
use std::ops::Range;
use std::sync::Arc;

index_vec::define_index_type! {
    pub struct KernelId = u32;
    DISPLAY_FORMAT = "k{}";
}

#[derive(Debug, Clone)]
pub struct Routine {
    pub layer: LayerId,
    /// The first core that runs it. Any other that does is like this one.
    pub core: CoreId,
    pub kernels: IndexVec<KernelId, Kernel>,
    /// An order of all the steps that gives the right result. The scheduler may overlap them.
    pub runs: Vec<StepRun>,
    pub scratch_bytes: usize,
    /// They lie end to end in the constants slot.
    pub constants: Arc<[Constant]>,
}

#[derive(Debug, Clone, Default)]
pub struct Kernel {
    pub name: &'static str,
    pub steps: usize,
    pub body: Vec<Op>,
    /// Offsets by step, the same for every lane.
    pub offset_tables: IndexVec<OffsetTableId, Grid>,
}

/// Adjacent steps of one kernel.
#[derive(Debug, Clone)]
pub struct StepRun {
    pub kernel: KernelId,
    pub steps: Range<usize>,
}

/// One operation at one step.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    pub op: &'a Op,
    kernel: &'a Kernel,
    step: usize,
}

/// A routine's operations, in the order of its runs.
#[derive(Clone)]
pub struct Unrolling<'a> {
    routine: &'a Routine,
    run: usize,
    steps_done: usize,
    ops_done: usize,
}

impl Routine {
    pub fn unrolled(&self) -> Unrolling<'_> {
        Unrolling { routine: self, run: 0, steps_done: 0, ops_done: 0 }
    }

    pub fn uses(&self, unit: Unit) -> bool {
        self.kernels.iter().flat_map(|kernel| &kernel.body).any(|op| op.unit() == unit)
    }

    pub fn operations(&self) -> u64 {
        self.kernels.iter().map(|kernel| (kernel.steps * kernel.body.len()) as u64).sum()
    }
}

impl<'a> Instance<'a> {
    /// Where an address of the operation points at this step, from the start of its slot.
    #[inline]
    pub fn offset(&self, address: Address) -> i64 {
        let per_step = self.table(address).map_or(0, |table| table.at(self.step, 0));
        i64::from(address.offset) + per_step
    }

    #[inline]
    pub fn table(&self, address: Address) -> Option<&'a Grid> {
        address.table.map(|table| &self.kernel.offset_tables[table])
    }
}

impl<'a> Iterator for Unrolling<'a> {
    type Item = Instance<'a>;

    #[inline]
    fn next(&mut self) -> Option<Instance<'a>> {
        loop {
            let run = self.routine.runs.get(self.run)?;
            let kernel = &self.routine.kernels[run.kernel];
            let step = run.steps.start + self.steps_done;
            if let Some(op) = kernel.body.get(self.ops_done) {
                self.ops_done += 1;
                return Some(Instance { op, kernel, step });
            }
            self.ops_done = 0;
            self.steps_done += 1;
            if self.steps_done == run.steps.len() {
                self.steps_done = 0;
                self.run += 1;
            }
        }
    }
}
