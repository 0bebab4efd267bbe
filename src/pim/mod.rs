//! From a mapping to what every core does: flows, then the plan, then the schedule.
//!
//! The flows say where each tensor goes. The plan cuts layers into tasks, whose routines are rolled
//! kernels, and makes buffers and transfers from the flows. The schedule orders every operation and
//! gives every buffer its address.

mod check;
#[cfg(test)]
mod fixture;
mod flow;
mod grid;
mod kernel;
mod plan;
pub mod print;
mod program;
mod schedule;
#[cfg(test)]
mod tests;

pub use flow::{EdgeId, FlowTensor, FlowTensorKind, Flows, Place, StopId, Way};
pub use grid::Grid;
pub use kernel::{Address, Instance, Op, Slot, Unit, Unrolling};
pub use plan::{
    ArrayGroup, BufferId, CallId, Carry, Extent, Job, Lasting, Plan, Spot, TaskId, Transfer, Work,
};
pub use program::Program;
pub use schedule::{Burst, Schedule, Span};

use crate::options::Options;
use crate::spatial::{Mapping, Network};
use pimc_base::Result;
use pimc_base::limits::{INSTRUCTIONS, TRANSFERS};
use pimc_target::{Costs, Target};

/// A scheduled plan, which is all that the search needs in order to judge a mapping.
pub struct Draft {
    pub flows: Flows,
    pub plan: Plan,
    pub schedule: Schedule,
}

pub struct Context<'a> {
    network: &'a Network,
    mapping: &'a Mapping,
    target: &'a Target,
    options: &'a Options,
    costs: &'a Costs,
    cores: usize,
    /// Buffers start at multiples of this many bytes.
    alignment: usize,
}

impl<'a> Context<'a> {
    pub fn new(
        network: &'a Network,
        mapping: &'a Mapping,
        target: &'a Target,
        options: &'a Options,
    ) -> Self {
        Self {
            network,
            mapping,
            target,
            options,
            costs: target.plain_core().costs(),
            cores: target.core_count(),
            alignment: target.plain_core().alignment(network.bits.div_ceil(8) as usize),
        }
    }

    pub fn draft(&self) -> Result<Draft> {
        self.draft_from(flow::analyse(self))
    }

    fn draft_from(&self, mut flows: Flows) -> Result<Draft> {
        let mut plan = plan::plan(self, &flows)?;
        TRANSFERS.check((plan.calls.len() - plan.tasks.len()) as u64)?;
        INSTRUCTIONS.check(plan.operations())?;
        let schedule = schedule::schedule(self, &mut flows, &mut plan)?;
        Ok(Draft { flows, plan, schedule })
    }

    /// What a buffer takes of a scratchpad. An element is left free after it, since pimsim-nn takes
    /// buffers that touch to overlap.
    fn place_for(&self, bytes: usize) -> usize {
        (bytes + self.element_bytes()).next_multiple_of(self.alignment)
    }

    /// The bytes of the narrowest element.
    fn element_bytes(&self) -> usize {
        self.network.bits.div_ceil(8) as usize
    }
}
