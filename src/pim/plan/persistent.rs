//! Buffers that persist from one sample to the next: states, and the constants that stay beside them.

use super::builder::{JobSpec, PlanBuilder};
use super::{BufferId, JobId, Movement, Pattern, Persistent};
use crate::pim::Context;
use crate::spatial::{Head, Point, StateId, factors, state};
use index_vec::{IndexVec, index_vec};
use pimc_base::Result;
use pimc_target::{CoreId, Operation};

/// Resident constants take at most one such part of a scratchpad.
const CONSTANT_SHARE: usize = 8;

pub(super) struct ResidentRoom {
    /// The bytes that constants may still take on each core.
    left: IndexVec<CoreId, usize>,
}

impl ResidentRoom {
    /// Only a program with state may find constants in its scratchpads.
    pub fn new(Context { network, mapping, target, .. }: &Context) -> Self {
        let mut state_bytes: IndexVec<CoreId, usize> = index_vec![0; target.core_count()];
        for id in network.states.iter().map(|state| state.read_layer) {
            let tiling = mapping.tiling(network, id);
            let width = network.bytes_of(network[id].element);
            for (tile, &core) in (0..tiling.count()).zip(mapping.cores(id).iter().cycle()) {
                state_bytes[core] += tiling.block(tile).elements() * width;
            }
        }
        let left = target.cores().map(|(id, core)| {
            let capacity = if network.states.is_empty() { 0 } else { core.addressable_bytes() };
            let beside_state = state::most_persistent(capacity).saturating_sub(state_bytes[id]);
            beside_state.min(capacity / CONSTANT_SHARE)
        });
        Self { left: left.collect() }
    }
}

impl PlanBuilder<'_> {
    /// Keeps a buffer of constants in the scratchpad for good, if its core has room. Says whether it has.
    pub(super) fn make_resident(&mut self, buffer: BufferId, address: u64) -> bool {
        let held = &mut self.plan.buffers[buffer];
        let room = &mut self.resident_room.left[held.core];
        let Some(left) = room.checked_sub(self.context.reserved_bytes(held)) else {
            return false;
        };
        *room = left;
        held.persistent = Some(Persistent::Constants { address });
        true
    }

    /// A tile of state is there from the start, so its job has no call.
    pub(super) fn read_state(&mut self, spec: JobSpec, state: StateId) -> Result<JobId> {
        let buffer = self.buffer(
            spec.core,
            spec.block.elements() * self.element_bytes(),
            self.result_stops()?.result,
        );
        let is_updated = self.context.network.states[state].is_updated;
        let persistent =
            if is_updated { Persistent::State(state) } else { Persistent::Context(state) };
        self.plan.buffers[buffer].persistent = Some(persistent);
        Ok(self.end_job(spec, None, Some(buffer)))
    }

    /// Overwrites a tile of state. The new tile is first put together in another buffer, since a copy
    /// may not overlap its source. It takes nothing from an earlier tile of the state, so tiles can
    /// be overwritten in order.
    pub(super) fn write_state(
        &mut self,
        spec: JobSpec,
        tile: usize,
        state: StateId,
        dropped: Point,
    ) -> Result<JobId> {
        let network = self.context.network;
        let read_layer = network.states[state].read_layer;
        let reads = Vec::from_iter(network[self.layer].kept_from(spec.block, dropped));
        let from = self.overlaid(spec.core, &reads)?;
        let region = self.plan.jobs[self.holders[read_layer][tile].start].result;
        let to = self.plan.start_of(region.ok_or_else(|| self.no_flow("state"))?);
        let edge = self.layer_flows().port.ok_or_else(|| self.no_flow("state"))?;
        let pattern = Pattern::contiguous(self.plan.buffers[to.buffer].bytes, self.element_bytes());
        let call = self.transfer(edge, Movement::Copy { from, to }, pattern)?;
        if tile == 0 {
            self.follow_readers_of(state);
        }
        Ok(self.end_job(spec, Some(call), None))
    }

    /// The most bytes that one instruction of the current layer may move. An update fills the time
    /// in which its core waits, so each of its copies must soon give the port back.
    pub(super) fn longest_chunk(&self) -> usize {
        if !matches!(self.context.network[self.layer].head, Head::WriteState { .. }) {
            return usize::MAX;
        }
        let core = self.context.target.plain_core();
        let word = core.word_bytes().next_multiple_of(self.element_bytes());
        let word_ns = core.costs().phases(Operation::Copy { bytes: word }).port().ns();
        let words = (factors::LONGEST_UPDATE_NS / word_ns) as usize;
        words.max(1).saturating_mul(word)
    }

    /// Has the current wave follow the last wave of each layer that reads the state.
    fn follow_readers_of(&mut self, state: StateId) {
        let network = self.context.network;
        let read_layer = network.states[state].read_layer;
        let readers = self
            .holders
            .iter_enumerated()
            .filter(|(id, _)| network[*id].producers().any(|from| from == read_layer));
        let last_jobs = readers.filter_map(|(_, tiles)| tiles.last());
        self.needs.extend(last_jobs.map(|jobs| self.plan.jobs[jobs.end - 1].wave));
    }
}
