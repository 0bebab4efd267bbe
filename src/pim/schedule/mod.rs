//! Gives a plan's operations their order on each core, and its buffers their addresses.

mod admission;
mod arena;
mod arrivals;

mod events;
mod hazards;
mod interleave;
mod machine;
mod memory;
mod order;
mod outlook;
mod progress;
mod script;

use super::Context;
use super::flow::Flows;
use super::kernel::Unit;
use super::plan::{BufferId, CallId, Plan};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::{CoreId, Time};
use script::{Script, Scripts};

#[derive(Debug, Clone)]
pub struct Schedule {
    pub orders: IndexVec<CoreId, Vec<Burst>>,
    pub addresses: IndexVec<BufferId, Option<u32>>,
    pub spans: IndexVec<CoreId, Span>,
}

/// The next few operations that a call has for one unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Burst {
    pub call: CallId,
    pub unit: Unit,
    pub count: u16,
}

/// When the scheduler expects a core to start on a sample's data, and to finish.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

/// Spills join the flows and the plan.
pub fn schedule(context: &Context, flows: &mut Flows, plan: &mut Plan) -> Result<Schedule> {
    let scripts: Scripts =
        plan.routines.iter().map(|routine| Script::new(context, routine)).collect();
    let order = order::calls(context.network, plan);
    interleave::interleave(context, flows, plan, &scripts, &order)
}
