//! Cuts each layer into jobs, and the jobs into waves.
//!
//! Tiles go to a layer's lanes in turn. On crossbars a lane holds one slice of the weights, so a tile
//! takes a job for each slice. Where several slices add up to the same outputs, a second wave sums
//! their terms, with the work shared between the cores that made them.

use super::builder::{JobSpec, PlanBuilder, RoutineKey};
use super::{JobId, Movement, Pattern, Plan, ids};
use crate::pim::Context;
use crate::pim::flow::{EdgeId, Flows};
use crate::pim::kernel::{self, Geometry, RoutineBuilder, SliceWork};
use crate::spatial::{
    Block, Convolution, GlobalId, Head, Placement, Read, ResidentId, Slice, Span, pieces,
    reduction_parts,
};
use pimc_base::Result;
use std::ops::Range;

pub fn plan(context: &Context, flows: &Flows) -> Result<Plan> {
    let mut builder = PlanBuilder::new(context, flows)?;
    for (id, layer) in context.network.layers.iter_enumerated() {
        context.options.monitor.check()?;
        builder.begin_layer(id);
        let holders = match (&context.mapping.layers[id], layer.convolution()) {
            (&Placement::Crossbars { resident, .. }, Some(conv)) => {
                builder.on_crossbars(resident, conv)?
            }
            _ => builder.on_vectors()?,
        };
        builder.holders.push(holders);
    }
    Ok(builder.plan)
}

impl PlanBuilder<'_> {
    /// For a layer with no crossbars. Gives the job that holds each tile.
    fn on_vectors(&mut self) -> Result<Vec<Range<JobId>>> {
        let Context { network, mapping, .. } = *self.context;
        let tiling = mapping.tiling(network, self.layer);
        let mut holders = Vec::new();
        for wave in pieces(0..tiling.count(), mapping.cores(self.layer).len()) {
            for (lane, tile) in wave.enumerate() {
                let spec = self.begin_job(lane, tiling.block(tile));
                let job = match network[self.layer].head {
                    Head::Load(global) => self.load(spec, global)?,
                    Head::Store(global) => self.store(spec, global)?,
                    Head::ReadState(state) => self.read_state(spec, state)?,
                    Head::WriteState { state, dropped } => {
                        self.write_state(spec, tile, state, dropped)?
                    }
                    _ => self.vector_task(spec)?,
                };
                holders.push(job..job + 1);
            }
            self.end_wave()?;
        }
        Ok(holders)
    }

    /// Gives the jobs that hold each tile.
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
                    // One `mvmul` makes `shift` outputs, so the last tile of a row may overhang.
                    block.columns = Span {
                        len: block.columns.len.next_multiple_of(resident.layout.shift),
                        ..block.columns
                    };
                    let first = self.plan.jobs.next_idx();
                    for (slice, lane) in terms.iter().zip(lane..) {
                        self.slice_task(self.begin_job(lane, block), id, conv, slice)?;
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

    fn load(&mut self, spec: JobSpec, global: GlobalId) -> Result<JobId> {
        let whole = Block::whole(self.context.network.globals[global].shape);
        let (edge, address) = self.port(spec.block, global, whole)?;
        let buffer = self.buffer(
            spec.core,
            spec.block.elements() * self.element_bytes(),
            self.result_stops()?.result,
        );
        let may_stay =
            self.context.network.may_be_resident(global) && whole.holds_contiguously(spec.block);
        if may_stay && self.make_resident(buffer, address) {
            return Ok(self.end_job(spec, None, Some(buffer)));
        }
        let pattern = Pattern::new(spec.block, whole, spec.block, self.element_bytes());
        let to = self.plan.start_of(buffer);
        let call = self.transfer(edge, Movement::Load { address, to }, pattern)?;
        Ok(self.end_job(spec, Some(call), Some(buffer)))
    }

    fn store(&mut self, spec: JobSpec, global: GlobalId) -> Result<JobId> {
        let network = self.context.network;
        let whole = Block::ending_with(network.globals[global].shape, network[self.layer].shape);
        let (edge, address) = self.port(spec.block, global, whole)?;
        let reads = network[self.layer].reads(spec.block);
        let [Some(from)] = self.operands(&mut self.view_budget(spec.core, 0, &reads), &reads)?[..]
        else {
            return Err(self.no_flow("operand"));
        };
        let pattern = Pattern::new(spec.block, spec.block, whole, self.element_bytes());
        let call = self.transfer(edge, Movement::Store { from, address }, pattern)?;
        Ok(self.end_job(spec, Some(call), None))
    }

    /// The layer's edge to or from global memory, and the address there of `block` of `whole`.
    fn port(&self, block: Block, global: GlobalId, whole: Block) -> Result<(EdgeId, u64)> {
        let address = self.plan.global.tensors[global]
            + (whole.offset_of(block.origin()) * self.element_bytes()) as u64;
        Ok((self.layer_flows().port.ok_or_else(|| self.no_flow("port"))?, address))
    }

    fn vector_task(&mut self, spec: JobSpec) -> Result<JobId> {
        let layer = &self.context.network[self.layer];
        let block = spec.block;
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
        let key = RoutineKey::Vector(geometry.clone());
        let routine = self.routine(spec.core, key, |builder| kernel::vector(builder, &geometry))?;
        let result_bytes = block.elements() * self.element_bytes();
        let own_bytes = result_bytes + self.plan.routines[routine].scratch_bytes;
        let operands =
            self.operands(&mut self.view_budget(spec.core, own_bytes, &reads), &reads)?;
        self.task(spec, routine, operands, result_bytes)
    }

    fn slice_task(
        &mut self,
        mut spec: JobSpec,
        id: ResidentId,
        conv: Convolution,
        slice: &Slice,
    ) -> Result<JobId> {
        let Context { network, mapping, target, .. } = *self.context;
        let layout = &mapping.residents[id].layout;
        let block = spec.block;
        let is_final = slice.terms == 1;
        spec.is_final = is_final;
        let input = layout.reads(conv, slice, block);
        let tile = block.tile();
        let strides = layout.strides_read(conv, slice, block);
        let key =
            RoutineKey::Slice { size: slice.size(), is_final, tile, strides: strides.clone() };
        let work = SliceWork {
            conv,
            layout,
            slice,
            tile,
            strides,
            gathers: self.layer_flows().gathers_windows(),
        };
        let routine = self.routine(spec.core, key, |builder| work.build(builder))?;
        let mut reads = vec![Read { source: 0, block: input }];
        if is_final {
            reads.extend(conv.layer.tail_reads(block));
        }

        // The last `mvmul` counts as writing whole crossbars.
        let columns = layout.shift * slice.outputs.len();
        let sum_width = network.bytes_of(conv.layer.head_element);
        let cells = conv.cells(target.core(spec.core).cells());
        let overhang = (cells.results(columns) - columns) * sum_width;
        let width = if is_final { self.element_bytes() } else { sum_width };
        let result_bytes = block.elements() * width + overhang;
        let own_bytes = result_bytes + self.plan.routines[routine].scratch_bytes;
        let operands =
            self.operands(&mut self.view_budget(spec.core, own_bytes, &reads), &reads)?;
        let job = self.task(spec, routine, operands, result_bytes)?;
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
        let parts = reduction_parts(self.plan.jobs[jobs.start].block, count);
        for (part, lane) in parts.into_iter().zip(first_lane..) {
            let spec = self.begin_job(lane, part);
            let reads = Vec::from_iter(layer.tail_reads(part));
            // The terms, their sum and the result.
            let own_bytes =
                (count + 2) * part.elements() * self.context.network.bytes_of(layer.head_element);
            let mut budget = self.view_budget(spec.core, own_bytes, &reads);
            let (terms, mut operands) = self.terms(&mut budget, &jobs, part)?;
            operands.extend(self.operands(&mut budget, &reads)?);
            let build =
                |builder: &mut RoutineBuilder| kernel::partial_sums(builder, terms, part.tile());
            let routine = self.routine(spec.core, RoutineKey::Sum(terms, part.tile()), build)?;
            self.task(spec, routine, operands, part.elements() * self.element_bytes())?;
        }
        Ok(first..self.plan.jobs.next_idx())
    }
}
