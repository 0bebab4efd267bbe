//! Adds buffers, transfers, tasks and waves to a plan, and holds each to its flow.

use super::constants::ConstantPool;
use super::groups::{self, Groups};
use super::persistent::ResidentRoom;
use super::relay::Relays;
use super::{
    Buffer, BufferId, Call, CallId, GlobalLayout, Job, JobId, Location, Movement, Pattern,
    PatternId, Plan, RoutineId, Task, Transfer, Wave, WaveId, Work,
};
use crate::pim::Context;
use crate::pim::flow::{EdgeId, Flows, LayerFlows, ResultStops, StopId, Transport};
use crate::pim::kernel::{Geometry, RoutineBuilder, Slot, TermOperands};
use crate::spatial::{Block, ByLayer, LayerId, Placement, ResidentId, SliceSize, Tile};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::{Core, CoreId};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub(super) struct PlanBuilder<'a> {
    pub context: &'a Context<'a>,
    pub flows: &'a Flows,
    pub plan: Plan,
    /// For each layer and each of its tiles, the jobs that hold it.
    pub holders: ByLayer<Vec<Range<JobId>>>,
    first_groups: IndexVec<ResidentId, Vec<usize>>,
    patterns: FxHashMap<Pattern, PatternId>,
    /// The current layer, its routines and its constants.
    pub layer: LayerId,
    /// Cores that are alike are one [`Core`] of the target, and so share routines.
    routines: FxHashMap<(RoutineKey, *const Core), RoutineId>,
    pub constant_pool: ConstantPool,
    pub resident_room: ResidentRoom,
    pub relays: Relays,
    /// The waves that the current wave reads.
    pub needs: Vec<WaveId>,
}

/// Tiles of a layer that agree in this share a routine.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum RoutineKey {
    /// Slices of one size may differ in `is_final`, where some straddle two groups of channels and
    /// so make only terms, to which no tail applies.
    Slice {
        size: SliceSize,
        is_final: bool,
        tile: Tile,
        strides: Option<Range<usize>>,
    },
    Sum(TermOperands, Tile),
    Vector(Geometry),
}

/// A job that is being made.
#[derive(Clone, Copy)]
pub(super) struct JobSpec {
    lane: usize,
    pub core: CoreId,
    pub block: Block,
    /// The calls from this one on bring its operands.
    first_fetch: CallId,
    pub is_final: bool,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(context: &'a Context<'a>, flows: &'a Flows) -> Result<Self> {
        let Groups { by_core, firsts } = groups::number(context)?;
        let plan = Plan {
            groups: by_core,
            global: GlobalLayout::new(context.network),
            taken: index_vec![Default::default(); flows.edges.len()],
            ..Plan::default()
        };
        Ok(Self {
            context,
            flows,
            plan,
            holders: ByLayer::new(),
            first_groups: firsts,
            patterns: FxHashMap::default(),
            layer: LayerId::new(0),
            routines: FxHashMap::default(),
            constant_pool: ConstantPool::default(),
            resident_room: ResidentRoom::new(context),
            relays: Relays::default(),
            needs: vec![],
        })
    }

    pub fn begin_layer(&mut self, layer: LayerId) {
        self.layer = layer;
        self.constant_pool = ConstantPool::default();
        self.routines = FxHashMap::default();
    }

    /// Builds it only if no earlier tile of the layer has the same key, on a core of the same kind.
    pub fn routine(
        &mut self,
        core: CoreId,
        key: RoutineKey,
        build: impl FnOnce(&mut RoutineBuilder) -> Result<()>,
    ) -> Result<RoutineId> {
        let key = (key, std::ptr::from_ref(self.context.target.core(core)));
        if let Some(&known) = self.routines.get(&key) {
            return Ok(known);
        }
        let mut builder = RoutineBuilder::new(self.context, self.layer, core);
        build(&mut builder)?;
        let routine = self.plan.routines.push(builder.finish());
        self.routines.insert(key, routine);
        Ok(routine)
    }

    /// Ends a job with a task, and makes its scratch and result buffers.
    pub fn task(
        &mut self,
        spec: JobSpec,
        routine: RoutineId,
        operands: Vec<Option<Location>>,
        result_bytes: usize,
    ) -> Result<JobId> {
        let JobSpec { lane, core, .. } = spec;
        let made = self.result_stops()?;
        let mut slots = [vec![None; Slot::Operand(0).index()], operands].concat();
        let scratch_bytes = self.plan.routines[routine].scratch_bytes;
        if scratch_bytes > 0 {
            let scratch = self.buffer(core, scratch_bytes, made.first);
            slots[Slot::Scratch.index()] = Some(self.plan.start_of(scratch));
        }
        let result =
            self.buffer(core, result_bytes, if spec.is_final { made.result } else { made.first });
        slots[Slot::Result.index()] = Some(self.plan.start_of(result));
        let first_group = match self.context.mapping.layers[self.layer] {
            Placement::Crossbars { resident, .. } => self.first_groups[resident][lane],
            _ => 0,
        };
        let task =
            self.plan.tasks.push(Task { routine, core, lane, first_group, slots: slots.into() });
        self.request_constants(task, spec.block.channels.range().start);
        let call = self.plan.calls.push(Call { layer: self.layer, work: Work::Task(task) });
        Ok(self.end_job(spec, Some(call), Some(result)))
    }

    /// Begins a job.
    pub fn begin_job(&self, lane: usize, block: Block) -> JobSpec {
        let core = self.context.mapping.cores(self.layer)[lane];
        JobSpec { lane, core, block, first_fetch: self.plan.calls.next_idx(), is_final: true }
    }

    /// Ends a job. `call` is its own work, which follows its fetches.
    pub fn end_job(
        &mut self,
        spec: JobSpec,
        call: Option<CallId>,
        result: Option<BufferId>,
    ) -> JobId {
        let JobSpec { core, block, first_fetch, is_final, .. } = spec;
        let wave = self.plan.waves.next_idx();
        if let Some(buffer) = result {
            self.filled(buffer);
        }
        self.plan.jobs.push(Job {
            fetches: first_fetch..call.unwrap_or(first_fetch),
            call,
            core,
            wave,
            block,
            result,
            is_final,
        })
    }

    /// Makes a wave of the jobs since the last, if there are any.
    pub fn end_wave(&mut self) -> Result<()> {
        let start = self.plan.waves.last().map_or(JobId::new(0), |wave| wave.jobs.end);
        let jobs = start..self.plan.jobs.next_idx();
        if jobs.is_empty() {
            return Ok(());
        }
        self.relays.clear();
        let constant_transfers = self.supply_constants()?;
        let waves = &self.plan.waves;
        if waves.last().is_some_and(|last| last.layer == self.layer) {
            self.needs.push(waves.last_idx());
        }
        self.needs.sort_unstable_by(|a, b| b.cmp(a));
        // A layer's waves run in order, so only the last one read of each layer matters.
        self.needs.dedup_by_key(|wave| waves[*wave].layer);
        let needs = self.needs.drain(..).collect();
        self.plan.waves.push(Wave { layer: self.layer, jobs, constant_transfers, needs });
        Ok(())
    }

    /// The calls from here until [`Self::filled`] write it.
    pub fn buffer(&mut self, core: CoreId, bytes: usize, stop: StopId) -> BufferId {
        let next = self.plan.calls.next_idx();
        self.plan.buffers.push(Buffer {
            core,
            bytes,
            overhang: 0,
            stop,
            layer: self.layer,
            writers: next..next,
            constants: None,
            persistent: None,
        })
    }

    pub fn filled(&mut self, buffer: BufferId) {
        self.plan.buffers[buffer].writers.end = self.plan.calls.next_idx();
    }

    pub fn transfer(
        &mut self,
        edge: EdgeId,
        movement: Movement,
        pattern: Pattern,
    ) -> Result<CallId> {
        self.take(edge, movement.transport())?;
        // A message must suit the instructions of both its cores.
        let ends = [movement.from(), movement.to()].into_iter().flatten();
        let longest = ends.map(|end| self.context.target.core(end.core).operand_piece());
        let pattern = pattern.in_chunks_of(longest.fold(self.longest_chunk(), usize::min));
        let pattern =
            *self.patterns.entry(pattern).or_insert_with(|| self.plan.patterns.push(pattern));
        Ok(self.plan.calls.push(Call {
            layer: self.layer,
            work: Work::Transfer(Transfer { edge, movement, pattern }),
        }))
    }

    /// Notes that a block goes along `edge` in this way, which the flow must allow.
    pub fn take(&mut self, edge: EdgeId, transport: Transport) -> Result<()> {
        if !self.plan.taken[edge].contains(&transport) {
            if !self.flows.edges[edge].transports.contains(&transport) {
                return Err(self.no_flow(transport.name()));
            }
            self.plan.taken[edge].push(transport);
        }
        Ok(())
    }

    pub fn layer_flows(&self) -> &'a LayerFlows {
        &self.flows.layers[self.layer]
    }

    pub fn no_flow(&self, what: &str) -> Error {
        Error::Internal(format!(
            "the flows lack the {what} of `{}`",
            self.context.network[self.layer].name
        ))
    }

    pub fn result_stops(&self) -> Result<ResultStops> {
        self.layer_flows().made.ok_or_else(|| self.no_flow("result"))
    }

    /// The bytes of an element of the layer's result.
    pub fn element_bytes(&self) -> usize {
        self.context.network.bytes_of(self.context.network[self.layer].element)
    }
}
