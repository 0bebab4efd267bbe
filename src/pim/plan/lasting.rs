//! Buffers that last from one sample to the next: states, and the constants that stay beside them.

use super::cut::{Order, PlanBuilder};
use super::{BufferId, Carry, JobId, Lasting, Pattern};
use crate::pim::Context;
use crate::spatial::state;
use crate::spatial::{Point, StateId};
use index_vec::{IndexVec, index_vec};
use pimc_base::Result;
use pimc_target::CoreId;

/// Constants take at most this part of a scratchpad for good.
const CONSTANT_SHARE: usize = 8;

pub(super) struct ResidentRoom {
    /// The bytes that constants may still take on each core.
    left: IndexVec<CoreId, usize>,
}

impl ResidentRoom {
    pub fn new(Context { network, mapping, target, cores, .. }: &Context) -> Self {
        let capacity =
            if network.states.is_empty() { 0 } else { target.plain_core().addressable_bytes() };
        let mut room: IndexVec<CoreId, usize> = index_vec![state::most_lasting(capacity); *cores];
        for id in network.states.iter().map(|state| state.recall) {
            let tiling = mapping.tiling(network, id);
            let width = network.bytes_of(network[id].element);
            for (tile, &core) in (0..tiling.count()).zip(mapping.cores(id).iter().cycle()) {
                room[core] = room[core].saturating_sub(tiling.block(tile).elements() * width);
            }
        }
        Self { left: room.into_iter().map(|left| left.min(capacity / CONSTANT_SHARE)).collect() }
    }
}

impl PlanBuilder<'_> {
    /// Says whether its core has room to keep these constants.
    pub(super) fn make_resident(&mut self, buffer: BufferId, address: u64) -> bool {
        let held = &mut self.plan.buffers[buffer];
        let room = &mut self.resident_room.left[held.core];
        let Some(left) = room.checked_sub(self.context.place_for(held.bytes)) else { return false };
        (*room, held.lasting) = (left, Some(Lasting::Constants { address }));
        true
    }

    pub(super) fn recall(&mut self, order: Order, state: StateId) -> Result<JobId> {
        let buffer =
            self.buffer(order.core, order.block.elements() * self.width(), self.made()?.result);
        self.plan.buffers[buffer].lasting = Some(Lasting::State(state));
        Ok(self.job(order, None, Some(buffer)))
    }

    /// The tile is put together apart, since a copy may not overlap its source. It reads no earlier
    /// tile of the state, so tiles can be overwritten in order.
    pub(super) fn keep(
        &mut self,
        order: Order,
        tile: usize,
        state: StateId,
        dropped: Point,
    ) -> Result<JobId> {
        let network = self.context.network;
        let recall = network.states[state].recall;
        let reads = Vec::from_iter(network[self.layer].kept_from(order.block, dropped));
        let from = self.overlaid(order.core, &reads)?;
        let region = self.plan.jobs[self.holders[recall][tile].start].result;
        let to = self.plan.start_of(region.ok_or_else(|| self.no_flow("state"))?);
        let edge = self.junction().port.ok_or_else(|| self.no_flow("state"))?;
        let pattern = Pattern::contiguous(self.plan.buffers[to.buffer].bytes, self.width());
        let call = self.transfer(edge, Carry::Copy { from, to }, pattern)?;
        if tile == 0 {
            self.follow_readers_of(state);
        }
        Ok(self.job(order, Some(call), None))
    }

    fn follow_readers_of(&mut self, state: StateId) {
        let network = self.context.network;
        let recall = network.states[state].recall;
        let readers = self
            .holders
            .iter_enumerated()
            .filter(|(id, _)| network[*id].producers().any(|from| from == recall));
        let last_jobs = readers.filter_map(|(_, tiles)| tiles.last());
        self.needs.extend(last_jobs.map(|jobs| self.plan.jobs[jobs.end - 1].wave));
    }
}
