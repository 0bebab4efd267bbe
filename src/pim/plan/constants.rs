//! Brings each task's constants to its core.

use super::cut::PlanBuilder;
use super::{BlockId, BufferId, CallId, Carry, ConstantBlock, Pattern, RoutineId, TaskId};
use crate::pim::kernel::{Constant, Slot};
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// The constants of the layer in hand.
#[derive(Default)]
pub(super) struct ConstantPool {
    /// Routines that need the same constants share them.
    lists: FxHashMap<Arc<[Constant]>, RoutineId>,
    first_with_list: FxHashMap<RoutineId, RoutineId>,
    blocks: FxHashMap<(RoutineId, usize), BlockId>,
    held: FxHashMap<(BlockId, CoreId), BufferId>,
    /// Of the wave in hand.
    wants: Vec<Want>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Want {
    block: BlockId,
    core: CoreId,
    task: TaskId,
}

impl PlanBuilder<'_> {
    pub(super) fn want_constants(&mut self, task: TaskId, first_channel: usize) {
        let routine = self.plan.tasks[task].routine;
        let core = self.plan.tasks[task].core;
        let constants = &self.plan.routines[routine].constants;
        let pantry = &mut self.pantry;
        if constants.is_empty() {
            return;
        }
        let first_with_list = || *pantry.lists.entry(constants.clone()).or_insert(routine);
        let list = *pantry.first_with_list.entry(routine).or_insert_with(first_with_list);
        let first_channel =
            if constants.iter().any(Constant::is_per_channel) { first_channel } else { 0 };
        let block = *pantry.blocks.entry((list, first_channel)).or_insert_with(|| {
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
        pantry.wants.push(Want { block, core, task });
    }

    /// Gives the transfers that bring what the wave's cores lack.
    pub(super) fn supply_constants(&mut self) -> Result<Range<CallId>> {
        let first = self.plan.calls.next_idx();
        let mut wants = std::mem::take(&mut self.pantry.wants);
        wants.sort_unstable();
        for wanting in wants.chunk_by(|a, b| a.block == b.block) {
            let mut holders = Vec::new();
            for &Want { block, core, task } in wanting {
                let buffer = match self.pantry.held.get(&(block, core)) {
                    Some(&buffer) => buffer,
                    None => self.bring(block, core, &mut holders)?,
                };
                self.plan.tasks[task].slots[Slot::Constants.index()] =
                    Some(self.plan.start_of(buffer));
            }
        }
        Ok(first..self.plan.calls.next_idx())
    }

    /// Where the flow relays, the holders double in each round.
    fn bring(
        &mut self,
        block: BlockId,
        core: CoreId,
        holders: &mut Vec<BufferId>,
    ) -> Result<BufferId> {
        let supply = self.junction().constants.ok_or_else(|| self.no_flow("constants"))?;
        let ConstantBlock { address, bytes, .. } = self.plan.global.blocks[block];
        let buffer = self.buffer(core, bytes, self.flows.edges[supply.load].to);
        self.plan.buffers[buffer].block = Some(block);
        self.pantry.held.insert((block, core), buffer);
        if self.make_resident(buffer, address) {
            return Ok(buffer);
        }
        let to = self.plan.start_of(buffer);
        let pattern = Pattern::contiguous(bytes, self.context.element_bytes());
        match supply.relay.zip(holders.len().checked_ilog2()) {
            Some((relay, round)) => {
                let from = self.plan.start_of(holders[holders.len() - (1 << round)]);
                self.transfer(relay, Carry::Mesh { from, to }, pattern)?
            }
            None => self.transfer(supply.load, Carry::Load { address, to }, pattern)?,
        };
        self.filled(buffer);
        holders.push(buffer);
        Ok(buffer)
    }
}
