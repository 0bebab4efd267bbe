//! Each core's window: the calls that have their buffers, and whose operations may interleave.

use super::memory::{Admission, Exchange, Memory, Queue};
use super::progress::Progress;
use crate::options::Lever;
use crate::pim::Context;
use crate::pim::flow::{Flows, Way};
use crate::pim::plan::{Buffer, BufferId, Call, CallId, Carry, Pattern, Plan, Transfer, Work, ids};
use crate::spatial::Head;
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::CoreId;

/// Enough to look past a few tasks and the transfers of each.
const WINDOW: usize = 512;

pub struct Windows<'a> {
    context: &'a Context<'a>,
    flows: &'a mut Flows,
    memory: Memory<'a>,
    cores: IndexVec<CoreId, Window>,
    /// Each call's place in the one order, from one. A spill goes before everything.
    pub ranks: IndexVec<CallId, u32>,
    /// Messages that one of their two cores has admitted.
    is_half_admitted: IndexVec<CallId, bool>,
    /// The loads and stores whose addresses count from their core's spill area.
    spills: Vec<CallId>,
}

#[derive(Default)]
struct Window {
    queue: Queue,
    open: usize,
    open_tasks: usize,
    /// Nothing is admitted until this has ended.
    exchange: Option<CallId>,
}

impl<'a> Windows<'a> {
    pub fn new(
        context: &'a Context<'a>,
        flows: &'a mut Flows,
        plan: &Plan,
        order: &[CallId],
    ) -> Result<Self> {
        let mut cores: IndexVec<CoreId, Window> =
            (0..context.cores).map(|_| Window::default()).collect();
        let mut ranks: IndexVec<CallId, u32> = index_vec![0; plan.calls.len()];
        for (&call, rank) in order.iter().zip(1..) {
            ranks[call] = rank;
            plan.cores(call).for_each(|core| cores[core].queue.calls.push(call));
        }
        Ok(Self {
            context,
            flows,
            memory: Memory::new(context, plan)?,
            cores,
            ranks,
            is_half_admitted: index_vec![false; plan.calls.len()],
            spills: vec![],
        })
    }

    /// Admits as many of a core's calls as its window and its scratchpad hold.
    pub fn fill(&mut self, plan: &mut Plan, progress: &mut Progress, core: CoreId) -> Result<()> {
        while let window = &mut self.cores[core]
            && let Some(&call) = window.queue.calls.get(window.queue.admitted)
            && window.has_room(self.context, &plan.calls[call])
        {
            match self.memory.admit(plan, core, &window.queue, window.open == 0)? {
                Admission::Wait => break,
                Admission::After(exchange) => self.exchange(plan, progress, core, exchange)?,
                Admission::Granted => {
                    window.queue.admitted += 1;
                    window.open += 1;
                    window.open_tasks += usize::from(plan.calls[call].transfer().is_none());
                    if plan.cores(call).count() == 1
                        || std::mem::replace(&mut self.is_half_admitted[call], true)
                    {
                        progress.open(plan, call);
                    }
                }
            }
        }
        Ok(())
    }

    /// For a call that has ended.
    pub fn close(&mut self, plan: &mut Plan, progress: &mut Progress, call: CallId) -> Result<()> {
        plan.uses(call).for_each(|one| self.memory.end_use(plan, one.spot.buffer));
        for core in plan.cores(call) {
            let window = &mut self.cores[core];
            if window.exchange.take_if(|exchange| *exchange == call).is_none() {
                window.open -= 1;
                window.open_tasks -= usize::from(plan.calls[call].transfer().is_none());
            }
            self.fill(plan, progress, core)?;
        }
        Ok(())
    }

    /// Gives each buffer's address, once every call has ended.
    pub fn finish(self, plan: &mut Plan) -> Result<IndexVec<BufferId, Option<u32>>> {
        let is_stuck =
            |window: &Window| window.open > 0 || window.queue.admitted < window.queue.calls.len();
        if let Some(core) = self.cores.position(is_stuck) {
            return Err(Error::Internal(format!("the schedule of {core} has stalled")));
        }
        let allocation = self.memory.finish(plan);
        let bases: IndexVec<CoreId, u64> =
            allocation.spill_areas.iter().map(|&bytes| plan.global.reserve(bytes)).collect();
        for call in self.spills {
            let base: u64 = plan.cores(call).map(|core| bases[core]).sum();
            if let Work::Transfer(Transfer {
                carry: Carry::Load { address, .. } | Carry::Store { address, .. },
                ..
            }) = &mut plan.calls[call].work
            {
                *address += base;
            }
        }
        Ok(allocation.addresses)
    }

    /// No instruction may carry only bytes that nothing has written, so a buffer that is still being
    /// filled goes in one piece.
    fn spill_pattern(&self, held: &Buffer, core: CoreId) -> Pattern {
        let Queue { calls, admitted } = &self.cores[core].queue;
        let is_to_come = |writer: CallId| self.ranks[writer] >= self.ranks[calls[*admitted]];
        let whole = Pattern::contiguous(held.bytes - held.overhang, self.context.element_bytes());
        if ids(&held.writers).next_back().is_some_and(is_to_come) {
            whole.in_one_piece()
        } else {
            whole
        }
    }

    /// Adds a spill's edge to its flow, and its transfer to the plan.
    fn exchange(
        &mut self,
        plan: &mut Plan,
        progress: &mut Progress,
        core: CoreId,
        exchange: Exchange,
    ) -> Result<()> {
        let held = &plan.buffers[exchange.buffer];
        let spot = plan.start_of(exchange.buffer);
        let own = held.block.map(|block| plan.global.blocks[block].address);
        let address = own.or(exchange.spill_offset.map(|offset| offset as u64));
        let address = address
            .ok_or_else(|| Error::Internal(format!("{} was never spilled", exchange.buffer)))?;
        let (way, carry) = if exchange.is_store {
            (Way::Store, Carry::Store { from: spot, address })
        } else {
            (Way::Load, Carry::Load { address, to: spot })
        };
        let pattern = plan.patterns.push(
            self.spill_pattern(held, core)
                .in_pieces_of(self.context.target.plain_core().operand_piece()),
        );
        let transfer = Transfer { edge: self.flows.spill(held.stop, way), carry, pattern };
        let call = plan.calls.push(Call { layer: held.layer, work: Work::Transfer(transfer) });
        self.spills.extend(own.is_none().then_some(call));
        self.ranks.push(0);
        self.memory.begin_use(call, exchange.buffer);
        self.cores[core].exchange = Some(call);
        progress.open_spill(plan, call, transfer);
        Ok(())
    }
}

impl Window {
    fn has_room(&self, context: &Context, call: &Call) -> bool {
        let uses = |lever| context.options.uses(lever);
        // A state's long copies would hold up the port, and can run while the outputs are stored.
        let is_upkeep = matches!(context.network[call.layer].head, Head::WriteState { .. });
        let may_overtake = call.transfer().is_none() || (uses(Lever::TimedTransfers) && !is_upkeep);
        let is_in_turn = may_overtake || self.open_tasks == 0;
        self.exchange.is_none()
            && is_in_turn
            && self.open < if uses(Lever::Interleaving) { WINDOW } else { 1 }
    }
}
