//! Brings each task's constants to its core.
//!
//! A routine's constants for one range of channels are a block in global memory, and a core keeps a
//! block for all the tasks of the layer that need it. The port to global memory is slow, so one core
//! loads a block and the others get it over the mesh, in a tree that doubles in each round.

use super::builder::PlanBuilder;
use super::{BlockId, BufferId, CallId, ConstantBlock, Movement, Pattern, RoutineId, TaskId};
use crate::pim::kernel::{Constant, Slot};
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// The constants of the current layer.
#[derive(Default)]
pub(super) struct ConstantPool {
    /// Routines that need the same list of constants share it, and the first of them names it.
    lists: FxHashMap<Arc<[Constant]>, RoutineId>,
    first_with_list: FxHashMap<RoutineId, RoutineId>,
    /// By the name of a list, and the first channel.
    blocks: FxHashMap<(RoutineId, usize), BlockId>,
    held: FxHashMap<(BlockId, CoreId), BufferId>,
    /// Of the current wave.
    requests: Vec<Request>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    block: BlockId,
    core: CoreId,
    task: TaskId,
}

impl PlanBuilder<'_> {
    /// [`Self::supply_constants`] meets the requests of a whole wave at once.
    pub(super) fn request_constants(&mut self, task: TaskId, first_channel: usize) {
        let routine = self.plan.tasks[task].routine;
        let core = self.plan.tasks[task].core;
        let constants = &self.plan.routines[routine].constants;
        let pool = &mut self.constant_pool;
        if constants.is_empty() {
            return;
        }
        let first_with_list = || *pool.lists.entry(constants.clone()).or_insert(routine);
        let list = *pool.first_with_list.entry(routine).or_insert_with(first_with_list);
        let first_channel =
            if constants.iter().any(Constant::is_per_channel) { first_channel } else { 0 };
        let block = *pool.blocks.entry((list, first_channel)).or_insert_with(|| {
            let network = self.context.network;
            let bytes = constants.iter().map(|c| c.elements() * network.bytes_of(c.element)).sum();
            let layer = self.layer;
            let constants = constants.clone();
            let address = self.plan.global.reserve(bytes);
            self.plan.global.blocks.push(ConstantBlock {
                layer,
                constants,
                first_channel,
                address,
                bytes,
            })
        });
        pool.requests.push(Request { block, core, task });
    }

    /// Gives the transfers that bring what the wave's cores lack.
    pub(super) fn supply_constants(&mut self) -> Result<Range<CallId>> {
        let first = self.plan.calls.next_idx();
        let mut requests = std::mem::take(&mut self.constant_pool.requests);
        requests.sort_unstable();
        for of_block in requests.chunk_by(|a, b| a.block == b.block) {
            let mut holders = Vec::new();
            for &Request { block, core, task } in of_block {
                let buffer = match self.constant_pool.held.get(&(block, core)) {
                    Some(&buffer) => buffer,
                    None => self.bring_constants(block, core, &mut holders)?,
                };
                self.plan.tasks[task].slots[Slot::Constants.index()] =
                    Some(self.plan.start_of(buffer));
            }
        }
        Ok(first..self.plan.calls.next_idx())
    }

    /// `holders` are the buffers that this wave has brought the block into so far.
    fn bring_constants(
        &mut self,
        block: BlockId,
        core: CoreId,
        holders: &mut Vec<BufferId>,
    ) -> Result<BufferId> {
        let edges = self.layer_flows().constants.ok_or_else(|| self.no_flow("constants"))?;
        let ConstantBlock { address, bytes, .. } = self.plan.global.blocks[block];
        let buffer = self.buffer(core, bytes, self.flows.edges[edges.load].to);
        self.plan.buffers[buffer].constants = Some(block);
        self.constant_pool.held.insert((block, core), buffer);
        if self.make_resident(buffer, address) {
            return Ok(buffer);
        }
        let to = self.plan.start_of(buffer);
        let pattern = Pattern::contiguous(bytes, self.context.element_bytes());
        match edges.relay.zip(holders.len().checked_ilog2()) {
            Some((relay, round)) => {
                let from = self.plan.start_of(holders[holders.len() - (1 << round)]);
                self.transfer(relay, Movement::Mesh { from, to }, pattern)?
            }
            None => self.transfer(edges.load, Movement::Load { address, to }, pattern)?,
        };
        self.filled(buffer);
        holders.push(buffer);
        Ok(buffer)
    }
}
