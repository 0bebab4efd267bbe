//! Each core's window: the calls whose operations it may choose from.
//!
//! A core admits its calls strictly by rank, each once the allocator has given it its buffers. So
//! the call of the best rank on the whole chip can always go on, and the schedule cannot stall. A
//! message opens when both of its cores have admitted it.

use super::allocator::{Admission, Allocator, Direction, Queue, SpillMove};
use super::open_calls::OpenCalls;
use crate::options::Lever;
use crate::pim::Context;
use crate::pim::flow::Flows;
use crate::pim::plan::{
    Buffer, BufferId, Call, CallId, Movement, Pattern, Plan, Transfer, Work, ids,
};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::CoreId;

/// The calls in a window: enough to look past a few tasks and the transfers of each.
const WINDOW: usize = 512;
/// A core admits nothing during a spill or a reload, so those go before everything.
const SPILL_RANK: u32 = 0;

pub struct Windows<'a> {
    context: &'a Context<'a>,
    flows: &'a mut Flows,
    allocator: Allocator<'a>,
    cores: IndexVec<CoreId, Window>,
    /// Each call's place in the order of all calls. The lowest is the best.
    pub ranks: IndexVec<CallId, u32>,
    /// Messages that one of their two cores has admitted.
    is_half_admitted: IndexVec<CallId, bool>,
    /// The loads and stores whose addresses still count from their core's spill area.
    spills: Vec<CallId>,
}

#[derive(Default)]
struct Window {
    queue: Queue,
    /// Admitted calls that have not ended, and the tasks among them.
    open: usize,
    open_tasks: usize,
    /// The spill or reload under way.
    spill_move: Option<CallId>,
}

impl<'a> Windows<'a> {
    pub fn new(
        context: &'a Context<'a>,
        flows: &'a mut Flows,
        plan: &Plan,
        order: &[CallId],
    ) -> Result<Self> {
        debug_assert_eq!(order.len(), plan.calls.len(), "every call has a rank");
        let mut cores: IndexVec<CoreId, Window> =
            context.target.cores().map(|_| Window::default()).collect();
        let mut ranks: IndexVec<CallId, u32> = index_vec![0; plan.calls.len()];
        for (&call, rank) in order.iter().zip(SPILL_RANK + 1..) {
            ranks[call] = rank;
            plan.cores(call).for_each(|core| cores[core].queue.calls.push(call));
        }
        Ok(Self {
            context,
            flows,
            allocator: Allocator::new(context, plan)?,
            cores,
            ranks,
            is_half_admitted: index_vec![false; plan.calls.len()],
            spills: vec![],
        })
    }

    /// Admits as many of a core's calls as its window and its scratchpad hold.
    pub fn fill(&mut self, plan: &mut Plan, open: &mut OpenCalls, core: CoreId) -> Result<()> {
        while let window = &mut self.cores[core]
            && let Some(&call) = window.queue.calls.get(window.queue.admitted)
            && window.has_room(self.context, &plan.calls[call])
        {
            let is_idle = window.open == 0;
            match self.allocator.admit(plan, core, &window.queue, is_idle)? {
                Admission::Wait => break,
                Admission::After(spill) => self.start_spill_move(plan, open, core, spill)?,
                Admission::Granted => {
                    window.queue.admitted += 1;
                    window.open += 1;
                    window.open_tasks += usize::from(plan.calls[call].is_task());
                    let is_message = plan.cores(call).count() > 1;
                    if is_message && !self.is_half_admitted[call] {
                        self.is_half_admitted[call] = true;
                    } else {
                        open.open(plan, call);
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes a call that has ended out of its cores' windows, and admits what then fits.
    pub fn close(&mut self, plan: &mut Plan, open: &mut OpenCalls, call: CallId) -> Result<()> {
        plan.uses(call).for_each(|one| self.allocator.end_use(plan, one.location.buffer));
        for core in plan.cores(call) {
            let window = &mut self.cores[core];
            if window.spill_move == Some(call) {
                window.spill_move = None;
            } else {
                window.open -= 1;
                window.open_tasks -= usize::from(plan.calls[call].is_task());
            }
            self.fill(plan, open, core)?;
        }
        Ok(())
    }

    /// Gives each buffer's address, once every call has ended. Only now are the sizes of the spill
    /// areas known, and so where they lie in global memory.
    pub fn finish(self, plan: &mut Plan) -> Result<IndexVec<BufferId, Option<u32>>> {
        let is_stuck =
            |window: &Window| window.open > 0 || window.queue.admitted < window.queue.calls.len();
        if let Some(core) = self.cores.position(is_stuck) {
            return Err(Error::Internal(format!("the schedule of {core} has stalled")));
        }
        let allocation = self.allocator.finish(plan);
        let bases: IndexVec<CoreId, u64> =
            allocation.spill_areas.iter().map(|&bytes| plan.global.reserve(bytes)).collect();
        for call in self.spills {
            if let Work::Transfer(Transfer { movement, .. }) = &mut plan.calls[call].work
                && let base = bases[movement.core()]
                && let Movement::Load { address, .. } | Movement::Store { address, .. } = movement
            {
                *address += base;
            }
        }
        Ok(allocation.addresses)
    }

    /// Adds a spill's or a reload's edge to its flow and its transfer to the plan, and opens it.
    fn start_spill_move(
        &mut self,
        plan: &mut Plan,
        open: &mut OpenCalls,
        core: CoreId,
        SpillMove { buffer: id, direction, spill_offset }: SpillMove,
    ) -> Result<()> {
        let buffer = &plan.buffers[id];
        let location = plan.start_of(id);
        let address = match (buffer.constants, spill_offset) {
            (Some(block), _) => plan.global.blocks[block].address,
            (None, Some(offset)) => offset as u64,
            (None, None) => return Err(Error::Internal(format!("{id} was never spilled"))),
        };
        let movement = match direction {
            Direction::Spill => Movement::Store { from: location, address },
            Direction::Reload => Movement::Load { address, to: location },
        };
        let transfer = Transfer {
            edge: self.flows.spill(buffer.stop, movement.transport()),
            movement,
            pattern: plan.patterns.push(self.spill_pattern(buffer)),
        };
        let call = plan.calls.push(Call { layer: buffer.layer, work: Work::Transfer(transfer) });
        if buffer.constants.is_none() {
            self.spills.push(call);
        }
        self.ranks.push(SPILL_RANK);
        self.allocator.begin_use(call, id);
        self.cores[core].spill_move = Some(call);
        open.open_spill_move(plan, call, transfer);
        Ok(())
    }

    /// No instruction may carry only bytes that nothing has written, so a buffer that is still being
    /// filled goes in one chunk.
    fn spill_pattern(&self, buffer: &Buffer) -> Pattern {
        let Queue { calls, admitted } = &self.cores[buffer.core].queue;
        let is_to_come = |writer: CallId| self.ranks[writer] >= self.ranks[calls[*admitted]];
        let bytes = buffer.bytes - buffer.overhang;
        let mut pattern = Pattern::contiguous(bytes, self.context.element_bytes());
        if ids(&buffer.writers).next_back().is_some_and(is_to_come) {
            pattern = pattern.in_one_chunk();
        }
        pattern.in_chunks_of(self.context.target.core(buffer.core).operand_piece())
    }
}

impl Window {
    fn has_room(&self, context: &Context, call: &Call) -> bool {
        let uses = |lever| context.options.uses(lever);
        let may_overtake = call.is_task() || uses(Lever::TimedTransfers);
        let is_in_turn = may_overtake || self.open_tasks == 0;
        let size = if uses(Lever::Interleaving) { WINDOW } else { 1 };
        self.spill_move.is_none() && is_in_turn && self.open < size
    }
}
