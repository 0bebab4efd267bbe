//! Cuts each layer into jobs.

use super::constants::ConstantPool;
use super::groups::{self, Groups};
use super::lasting::ResidentRoom;
use super::{
    Buffer, BufferId, Call, CallId, Carry, GlobalLayout, Job, JobId, Pattern, PatternId, Plan,
    RoutineId, Spot, Task, Transfer, Wave, WaveId, Work, ids,
};
use crate::pim::Context;
use crate::pim::flow::{EdgeId, Flows, Junction, Made, StopId, Way};
use crate::pim::kernel::{self, Builder, Geometry, SliceWork, Slot, Terms};
use crate::spatial::{
    Block, ByLayer, Convolution, GlobalId, Head, LayerId, Placement, Read, ResidentId, Slice,
    SliceSize, Span, Tile, pieces, reduction_parts,
};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::CoreId;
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
    /// The layer in hand, its routines and its constants.
    pub layer: LayerId,
    routines: FxHashMap<RoutineKey, RoutineId>,
    pub pantry: ConstantPool,
    pub resident_room: ResidentRoom,
    /// The waves that the one in hand reads.
    pub needs: Vec<WaveId>,
}

/// Tiles of a layer that agree in this share a routine.
#[derive(PartialEq, Eq, Hash)]
enum RoutineKey {
    Slice { size: SliceSize, tile: Tile, strides: Option<Range<usize>> },
    Sum(Terms, Tile),
    Vector(Geometry),
}

/// A job that is being made.
#[derive(Clone, Copy)]
pub(super) struct Order {
    lane: usize,
    pub core: CoreId,
    pub block: Block,
    first_fetch: CallId,
    is_final: bool,
}

pub fn plan(context: &Context, flows: &Flows) -> Result<Plan> {
    let Groups { by_core, firsts } = groups::number(context)?;
    let plan = Plan {
        groups: by_core,
        global: GlobalLayout::new(context.network),
        taken: index_vec![Default::default(); flows.edges.len()],
        ..Plan::default()
    };
    let mut cutter = PlanBuilder {
        context,
        flows,
        plan,
        holders: ByLayer::new(),
        first_groups: firsts,
        patterns: FxHashMap::default(),
        layer: LayerId::new(0),
        routines: FxHashMap::default(),
        pantry: ConstantPool::default(),
        resident_room: ResidentRoom::new(context),
        needs: vec![],
    };
    context.network.ids().try_for_each(|id| cutter.cut(id))?;
    Ok(cutter.plan)
}

impl<'a> PlanBuilder<'a> {
    fn cut(&mut self, id: LayerId) -> Result<()> {
        let Context { network, mapping, .. } = *self.context;
        (self.layer, self.pantry, self.routines) =
            (id, ConstantPool::default(), FxHashMap::default());
        let holders = match (&mapping.layers[id], network[id].convolution()) {
            (&Placement::Crossbars { resident, .. }, Some(conv)) => {
                self.on_crossbars(resident, conv)?
            }
            _ => self.on_vectors()?,
        };
        self.holders.push(holders);
        Ok(())
    }

    fn on_vectors(&mut self) -> Result<Vec<Range<JobId>>> {
        let Context { network, mapping, .. } = *self.context;
        let tiling = mapping.tiling(network, self.layer);
        let mut holders = Vec::new();
        for wave in pieces(0..tiling.count(), mapping.cores(self.layer).len()) {
            for (lane, tile) in wave.enumerate() {
                let order = self.order(lane, tiling.block(tile));
                let job = match network[self.layer].head {
                    Head::Load(global) => self.load(order, global)?,
                    Head::Store(global) => self.store(order, global)?,
                    Head::ReadState(state) => self.recall(order, state)?,
                    Head::WriteState { state, dropped } => {
                        self.keep(order, tile, state, dropped)?
                    }
                    _ => self.vector_task(order)?,
                };
                holders.push(job..job + 1);
            }
            self.end_wave()?;
        }
        Ok(holders)
    }

    fn on_crossbars(&mut self, id: ResidentId, conv: Convolution) -> Result<Vec<Range<JobId>>> {
        let Context { network, mapping, .. } = *self.context;
        let resident = &mapping.residents[id];
        let tiling = mapping.tiling(network, self.layer);
        let slices = resident.layout.slices(conv);
        let mut holders = Vec::new();
        for patches in pieces(0..tiling.patches(), resident.copies) {
            let mut tiles = Vec::new();
            for (copy, patch) in patches.enumerate() {
                let mut lane = copy * slices.len();
                for (nth, terms) in slices.chunk_by(|a, b| a.outputs == b.outputs).enumerate() {
                    let mut block = tiling.block(patch * tiling.grid().channels + nth);
                    block.columns = Span {
                        len: block.columns.len.next_multiple_of(resident.layout.shift),
                        ..block.columns
                    };
                    let first = self.plan.jobs.next_idx();
                    for (slice, lane) in terms.iter().zip(lane..) {
                        self.slice_task(self.order(lane, block), id, conv, slice)?;
                    }
                    tiles.push((lane, first..self.plan.jobs.next_idx()));
                    lane += terms.len();
                }
            }
            self.end_wave()?;
            for (first_lane, terms) in tiles {
                holders.push(if terms.start + 1 == terms.end {
                    terms
                } else {
                    self.add_up(first_lane, terms)?
                });
            }
            self.end_wave()?;
        }
        Ok(holders)
    }

    fn load(&mut self, order: Order, global: GlobalId) -> Result<JobId> {
        let whole = Block::whole(self.context.network.globals[global].shape);
        let (edge, address) = self.port(order.block, global, whole)?;
        let buffer =
            self.buffer(order.core, order.block.elements() * self.width(), self.made()?.result);
        let may_stay =
            self.context.network.may_be_resident(global) && whole.holds_contiguously(order.block);
        if may_stay && self.make_resident(buffer, address) {
            return Ok(self.job(order, None, Some(buffer)));
        }
        let pattern = Pattern::new(order.block, whole, order.block, self.width());
        let call =
            self.transfer(edge, Carry::Load { address, to: self.plan.start_of(buffer) }, pattern)?;
        Ok(self.job(order, Some(call), Some(buffer)))
    }

    fn store(&mut self, order: Order, global: GlobalId) -> Result<JobId> {
        let network = self.context.network;
        let whole = Block::ending_with(network.globals[global].shape, network[self.layer].shape);
        let (edge, address) = self.port(order.block, global, whole)?;
        let reads = network[self.layer].reads(order.block);
        let [Some(from)] = self.operands(&mut self.reader(order.core, 0, &reads), &reads)?[..]
        else {
            return Err(self.no_flow("operand"));
        };
        let pattern = Pattern::new(order.block, order.block, whole, self.width());
        let call = self.transfer(edge, Carry::Store { from, address }, pattern)?;
        Ok(self.job(order, Some(call), None))
    }

    /// The layer's edge to or from global memory, and the address there of `block` of `whole`.
    fn port(&self, block: Block, global: GlobalId, whole: Block) -> Result<(EdgeId, u64)> {
        let address = self.plan.global.tensors[global]
            + (whole.offset_of(block.origin()) * self.width()) as u64;
        Ok((self.junction().port.ok_or_else(|| self.no_flow("port"))?, address))
    }

    fn vector_task(&mut self, order: Order) -> Result<JobId> {
        let layer = &self.context.network[self.layer];
        let block = order.block;
        let (geometry, reads) = match &layer.head {
            Head::Gather(gather) => {
                let found = gather.picks(block);
                (Geometry::of_gather(block.tile(), found.picks), found.reads)
            }
            _ => {
                let reads = layer.reads(block);
                (Geometry::of(layer, block, &reads), reads)
            }
        };
        let routine =
            self.routine(RoutineKey::Vector(geometry.clone()), |b| kernel::vector(b, &geometry))?;
        let result_bytes = block.elements() * self.width();
        let own_bytes = result_bytes + self.plan.routines[routine].scratch_bytes;
        let operands = self.operands(&mut self.reader(order.core, own_bytes, &reads), &reads)?;
        self.task(order, routine, operands, result_bytes)
    }

    fn slice_task(
        &mut self,
        order: Order,
        id: ResidentId,
        conv: Convolution,
        slice: &Slice,
    ) -> Result<JobId> {
        let Context { network, mapping, target, .. } = *self.context;
        let layout = &mapping.residents[id].layout;
        let block = order.block;
        let is_final = slice.terms == 1;
        let input = layout.reads(conv, slice, block);
        let tile = block.tile();
        let strides = layout.strides_read(conv, slice, block);
        let likeness = RoutineKey::Slice { size: slice.size(), tile, strides: strides.clone() };
        let work = SliceWork {
            conv,
            layout,
            slice,
            tile,
            strides,
            gathers: self.junction().gathers_windows(),
        };
        let routine = self.routine(likeness, |builder| work.build(builder))?;
        let mut reads = vec![Read { source: 0, block: input }];
        reads.extend(conv.layer.tail_reads(block).filter(|_| is_final));

        // The last `mvmul` counts as writing whole crossbars.
        let columns = layout.shift * slice.outputs.len();
        let sum_width = network.bytes_of(conv.layer.head_element);
        let overhang =
            (conv.cells(target.plain_core().cells()).results(columns) - columns) * sum_width;
        let result_bytes =
            block.elements() * if is_final { self.width() } else { sum_width } + overhang;
        let own_bytes = result_bytes + self.plan.routines[routine].scratch_bytes;
        let operands = self.operands(&mut self.reader(order.core, own_bytes, &reads), &reads)?;
        let job = self.task(Order { is_final, ..order }, routine, operands, result_bytes)?;
        if let Some(result) = self.plan.jobs[job].result {
            self.plan.buffers[result].overhang = overhang;
        }
        Ok(job)
    }

    /// Each core that made a term of a tile adds up one part of it.
    fn add_up(&mut self, first_lane: usize, jobs: Range<JobId>) -> Result<Range<JobId>> {
        let layer = &self.context.network[self.layer];
        let first = self.plan.jobs.next_idx();
        let count = ids(&jobs).count();
        for (part, lane) in
            reduction_parts(self.plan.jobs[jobs.start].block, count).into_iter().zip(first_lane..)
        {
            let (order, reads): (_, Vec<_>) =
                (self.order(lane, part), layer.tail_reads(part).collect());
            let own_bytes =
                (count + 2) * part.elements() * self.context.network.bytes_of(layer.head_element);
            let mut reader = self.reader(order.core, own_bytes, &reads);
            let (terms, mut operands) = self.terms(&mut reader, &jobs, part)?;
            operands.extend(self.operands(&mut reader, &reads)?);
            let build = |builder: &mut Builder| kernel::partial_sums(builder, terms, part.tile());
            let routine = self.routine(RoutineKey::Sum(terms, part.tile()), build)?;
            self.task(order, routine, operands, part.elements() * self.width())?;
        }
        Ok(first..self.plan.jobs.next_idx())
    }

    fn routine(
        &mut self,
        likeness: RoutineKey,
        build: impl FnOnce(&mut Builder) -> Result<()>,
    ) -> Result<RoutineId> {
        if let Some(&known) = self.routines.get(&likeness) {
            return Ok(known);
        }
        let mut builder = Builder::new(self.context, self.layer);
        build(&mut builder)?;
        let routine = self.plan.routines.push(builder.finish());
        self.routines.insert(likeness, routine);
        Ok(routine)
    }

    fn task(
        &mut self,
        order: Order,
        routine: RoutineId,
        operands: Vec<Option<Spot>>,
        result_bytes: usize,
    ) -> Result<JobId> {
        let Order { lane, core, .. } = order;
        let made = self.made()?;
        let mut slots = [vec![None; Slot::Operand(0).index()], operands].concat();
        let scratch_bytes = self.plan.routines[routine].scratch_bytes;
        let scratch = (scratch_bytes > 0).then(|| self.buffer(core, scratch_bytes, made.first));
        let result =
            self.buffer(core, result_bytes, if order.is_final { made.result } else { made.first });
        slots[Slot::Scratch.index()] = scratch.map(|buffer| self.plan.start_of(buffer));
        slots[Slot::Result.index()] = Some(self.plan.start_of(result));
        let first_group = match self.context.mapping.layers[self.layer] {
            Placement::Crossbars { resident, .. } => self.first_groups[resident][lane],
            _ => 0,
        };
        let task =
            self.plan.tasks.push(Task { routine, core, lane, first_group, slots: slots.into() });
        self.want_constants(task, order.block.channels.range().start);
        let call = self.plan.calls.push(Call { layer: self.layer, work: Work::Task(task) });
        Ok(self.job(order, Some(call), Some(result)))
    }

    fn order(&self, lane: usize, block: Block) -> Order {
        let core = self.context.mapping.cores(self.layer)[lane];
        Order { lane, core, block, first_fetch: self.plan.calls.next_idx(), is_final: true }
    }

    pub fn job(&mut self, order: Order, call: Option<CallId>, result: Option<BufferId>) -> JobId {
        let Order { core, block, first_fetch, is_final, .. } = order;
        let wave = self.plan.waves.next_idx();
        result.into_iter().for_each(|buffer| self.filled(buffer));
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

    fn end_wave(&mut self) -> Result<()> {
        let start = self.plan.waves.last().map_or(JobId::new(0), |wave| wave.jobs.end);
        let jobs = start..self.plan.jobs.next_idx();
        if jobs.is_empty() {
            return Ok(());
        }
        let supplies = self.supply_constants()?;
        let waves = &self.plan.waves;
        self.needs
            .extend(waves.indices().next_back().filter(|&last| waves[last].layer == self.layer));
        self.needs.sort_unstable_by(|a, b| b.cmp(a));
        // A layer's waves run in order, so only the last one read of each layer matters.
        self.needs.dedup_by_key(|wave| waves[*wave].layer);
        let needs = self.needs.drain(..).collect();
        self.plan.waves.push(Wave { layer: self.layer, jobs, supplies, needs });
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
            block: None,
            lasting: None,
        })
    }

    pub fn filled(&mut self, buffer: BufferId) {
        self.plan.buffers[buffer].writers.end = self.plan.calls.next_idx();
    }

    pub fn transfer(&mut self, edge: EdgeId, carry: Carry, pattern: Pattern) -> Result<CallId> {
        self.take(edge, carry.way())?;
        let pattern = pattern.in_pieces_of(self.context.target.plain_core().operand_piece());
        let pattern =
            *self.patterns.entry(pattern).or_insert_with(|| self.plan.patterns.push(pattern));
        Ok(self.plan.calls.push(Call {
            layer: self.layer,
            work: Work::Transfer(Transfer { edge, carry, pattern }),
        }))
    }

    pub fn take(&mut self, edge: EdgeId, way: Way) -> Result<()> {
        if !self.plan.taken[edge].contains(&way) {
            if !self.flows.edges[edge].ways.contains(&way) {
                return Err(self.no_flow(way.name()));
            }
            self.plan.taken[edge].push(way);
        }
        Ok(())
    }

    pub fn junction(&self) -> &'a Junction {
        &self.flows.layers[self.layer]
    }

    pub fn no_flow(&self, what: &str) -> Error {
        Error::Internal(format!(
            "the flows lack the {what} of `{}`",
            self.context.network[self.layer].name
        ))
    }

    pub fn made(&self) -> Result<Made> {
        self.junction().made.ok_or_else(|| self.no_flow("result"))
    }

    /// The bytes of an element of the layer's result.
    pub fn width(&self) -> usize {
        self.context.network.bytes_of(self.context.network[self.layer].element)
    }
}
