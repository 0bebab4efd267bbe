//! What each operand, result, output and state should hold.
//!
//! It follows from the network, the mapping and the block that each job makes. The plan's transfers
//! play no part, since they are what is being checked.

use super::symbol::{Contents, Origin, Symbol};
use crate::pim::check::broken;
use crate::pim::kernel::Constant;
use crate::pim::plan::{JobId, Task, ids};
use crate::pim::{BufferId, Job, Persistent, Plan, Slot};
use crate::spatial::{
    Block, Dim, Head, LayerId, Mapping, Network, Placement, Point, Read, ResidentId, Slice, Source,
};
use index_vec::IndexVec;
use pimc_base::Result;
use rustc_hash::FxHashMap;

pub struct Expected<'a> {
    network: &'a Network,
    mapping: &'a Mapping,
    plan: &'a Plan,
    slices: IndexVec<ResidentId, Vec<Slice>>,
}

/// A block that is stored densely in some memory.
#[derive(Clone, Copy)]
struct Dense {
    block: Block,
    start: usize,
    element_bytes: usize,
}

impl<'a> Expected<'a> {
    pub fn new(network: &'a Network, mapping: &'a Mapping, plan: &'a Plan) -> Result<Self> {
        let slices =
            mapping.residents.iter().map(|one| Ok(one.layout.slices(one.weights(network)?)));
        Ok(Self { network, mapping, plan, slices: slices.collect::<Result<_>>()? })
    }

    /// By the index of each of a task's slots, and counted from the start of that slot's buffer.
    pub fn slots(&self, id: JobId, task: &Task) -> Result<Vec<Contents>> {
        let job = &self.plan.jobs[id];
        let layer = &self.network[self.layer_of(job)];
        let mut slots = vec![Contents::default(); Slot::Operand(0).index()];
        slots[Slot::Result.index()] = self.result(id);
        slots[Slot::Constants.index()] = self.constants(job, task)?;
        let reads = match self.slice_of(job, task).zip(layer.convolution()) {
            None => layer.reads(job.block),
            Some(((_, slice), _)) if slice.terms > 1 && job.is_final => {
                self.push_terms(&mut slots, job, task)?;
                layer.tail_reads(job.block).collect()
            }
            Some(((resident, slice), conv)) => {
                let block = self.mapping.residents[resident].layout.reads(conv, slice, job.block);
                let tail = layer.tail_reads(job.block).filter(|_| job.is_final);
                std::iter::once(Read { source: 0, block }).chain(tail).collect()
            }
        };
        // The blocks of one source lie end to end in one operand.
        for reads in reads.chunk_by(|a, b| a.source == b.source) {
            let source = &layer.sources[reads[0].source];
            let padding = match layer.convolution() {
                Some(conv) if reads[0].source == 0 => conv.linear.padding,
                _ => 0,
            };
            let mut operand = Contents::default();
            let mut start = start_of_next(&slots, task);
            for read in reads {
                let to = self.dense(read.block, start, source);
                if read.block.intersect(Block::whole(source.shape)) != Some(read.block) {
                    operand.set(start..to.end(), Origin::Padding(padding).into());
                }
                self.place_source(&mut operand, to, source);
                start = to.end();
            }
            slots.push(operand);
        }
        Ok(slots)
    }

    /// The weights that a task of a layer on crossbars multiplies by, if it multiplies.
    pub fn slice_of(&self, job: &Job, task: &Task) -> Option<(ResidentId, &Slice)> {
        let Placement::Crossbars { resident, .. } = self.mapping.layers[self.layer_of(job)] else {
            return None;
        };
        let slices = &self.slices[resident];
        Some((resident, &slices[task.lane % slices.len()]))
    }

    /// What a job's result buffer holds once the job has run, or a state's before the sample.
    pub fn result(&self, id: JobId) -> Contents {
        let job = &self.plan.jobs[id];
        let layer = self.layer_of(job);
        let mut result = Contents::default();
        if !job.is_final {
            result.set(0..self.term(job).end(), Origin::Term(id).into());
            return result;
        }
        let (origin, from) = self.tensor(layer);
        let to = Dense { block: job.block, start: 0, ..from };
        if job.block.columns.end() > from.block.columns.end() {
            result.set(0..to.end(), Origin::Overhang.into());
        }
        place(&mut result, to, origin, from, from.block);
        result
    }

    /// What the stores of the outputs leave in global memory.
    pub fn outputs(&self) -> Contents {
        let mut outputs = Contents::default();
        for layer in &self.network.layers {
            if let Head::Store(global) = layer.head {
                let whole = Block::ending_with(self.network.globals[global].shape, layer.shape);
                let address = self.plan.global.tensors[global] as usize;
                let source = &layer.sources[0];
                self.place_source(&mut outputs, self.dense(whole, address, source), source);
            }
        }
        outputs
    }

    /// What each tile of state holds for the next sample.
    pub fn next_states(&self) -> FxHashMap<BufferId, Contents> {
        let updates = self.network.layers.iter().filter_map(|layer| match layer.head {
            Head::WriteState { state, dropped } => Some((state, (layer, dropped))),
            _ => None,
        });
        let updates = FxHashMap::from_iter(updates);
        let mut tiles = FxHashMap::default();
        for job in self.plan.jobs.iter().filter(|job| job.call.is_none()) {
            if let Some(buffer) = job.result
                && let Some(Persistent::State(state)) = self.plan.buffers[buffer].persistent
                && let Some(&(update, dropped)) = updates.get(&state)
            {
                let tile: &mut Contents = tiles.entry(buffer).or_default();
                for read in update.kept_from(job.block, dropped) {
                    let source = &update.sources[read.source];
                    self.place_source(tile, self.dense(read.block, 0, source), source);
                }
            }
        }
        tiles
    }

    /// The block that the routine's constants for the job's channels are in global memory.
    fn constants(&self, job: &Job, task: &Task) -> Result<Contents> {
        let mut contents = Contents::default();
        let Some(location) = task.location(Slot::Constants) else { return Ok(contents) };
        let wanted = &self.plan.routines[task.routine].constants;
        let block =
            self.plan.buffers[location.buffer].constants.map(|id| &self.plan.global.blocks[id]);
        let block = block.filter(|block| {
            let has_its_channels = block.first_channel == job.block.channels.range().start
                || !wanted.iter().any(Constant::is_per_channel);
            block.layer == self.layer_of(job) && block.constants == *wanted && has_its_channels
        });
        let block = block.ok_or_else(|| job_fault(job, "is given another task's constants"))?;
        contents.set(0..block.bytes, Symbol::new(Origin::Global, block.address as usize, 0));
        Ok(contents)
    }

    /// The operands of a task that adds up a part of a tile, in which each term stands once. Terms
    /// that are read where they were made come first, an operand each. The next operand has all the
    /// others in order, with an element left out after each.
    fn push_terms(&self, slots: &mut Vec<Contents>, job: &Job, task: &Task) -> Result<()> {
        let Plan { jobs, buffers, .. } = self.plan;
        let mut left = self.terms_of(job, task)?;
        let operand = |terms: &[JobId], mut start: usize| {
            let mut operand = Contents::default();
            for &term in terms {
                let from = self.term(&jobs[term]);
                let to = Dense { block: job.block, start, ..from };
                place(&mut operand, to, Origin::Term(term), from, job.block);
                start = to.end() + to.element_bytes;
            }
            operand
        };
        while let Some(Some(location)) = task.slots.get(slots.len())
            && let writer = Some(buffers[location.buffer].writers.start)
            && let Some(nth) = left.iter().position(|&term| jobs[term].call == writer)
        {
            slots.push(operand(&[left.remove(nth)], location.offset as usize));
        }
        if !left.is_empty() {
            slots.push(operand(&left, start_of_next(slots, task)));
        }
        Ok(())
    }

    /// They are in the wave before the sum, which has a job for each lane.
    fn terms_of(&self, sum: &Job, task: &Task) -> Result<Vec<JobId>> {
        let jobs = &self.plan.jobs;
        let wave = &self.plan.waves[sum.wave - 1].jobs;
        let count = self.slice_of(sum, task).map_or(0, |(_, slice)| slice.terms);
        let own = wave.start + task.lane;
        let near = wave.start + task.lane.saturating_sub(count)..wave.end.min(own + count);
        let covers = |term: &Job| term.block.intersect(sum.block) == Some(sum.block);
        let terms: Vec<_> =
            ids(&near).filter(|&id| !jobs[id].is_final && covers(&jobs[id])).collect();
        if terms.len() != count {
            return Err(job_fault(sum, &format!("has {} of its {count} terms", terms.len())));
        }
        Ok(terms)
    }

    /// Puts into `to` all of it that lies inside `source`.
    fn place_source(&self, contents: &mut Contents, to: Dense, source: &Source) {
        let Some(inside) = to.block.intersect(Block::whole(source.shape)) else { return };
        for part in source.parts_in(inside.channels) {
            let (origin, from) = self.tensor(part.layer);
            let from = Dense { block: from.block.with_channels_shifted(part.shift()), ..from };
            let channels = inside.channels.overlap((part.at..part.at + part.channels.len()).into());
            place(contents, to, origin, from, Block { channels, ..inside });
        }
    }

    /// The name of a layer's result, and how its bytes are counted. A load makes no new data.
    fn tensor(&self, id: LayerId) -> (Origin, Dense) {
        let layer = &self.network[id];
        let element_bytes = self.network.bytes_of(layer.element);
        if let Head::Load(global) = layer.head {
            let block = Block::whole(self.network.globals[global].shape);
            let start = self.plan.global.tensors[global] as usize;
            return (Origin::Global, Dense { block, start, element_bytes });
        }
        (Origin::Tensor(id), Dense { block: Block::whole(layer.shape), start: 0, element_bytes })
    }

    fn term(&self, job: &Job) -> Dense {
        let element_bytes = self.network.bytes_of(self.network[self.layer_of(job)].head_element);
        Dense { block: job.block, start: 0, element_bytes }
    }

    fn dense(&self, block: Block, start: usize, source: &Source) -> Dense {
        Dense { block, start, element_bytes: self.network.bytes_of(source.element) }
    }

    fn layer_of(&self, job: &Job) -> LayerId {
        self.plan.waves[job.wave].layer
    }
}

impl Dense {
    fn end(self) -> usize {
        self.start + self.block.elements() * self.element_bytes
    }

    fn byte_of(self, point: Point) -> usize {
        self.start + self.block.offset_of(point) * self.element_bytes
    }
}

/// Notes that `to` holds the elements `wanted` of `origin`, which is stored as `from`.
fn place(contents: &mut Contents, to: Dense, origin: Origin, from: Dense, wanted: Block) {
    let Some(part) = wanted.intersect(to.block) else { return };
    // Inner axes that are whole on both sides make one run. Of the others, each index starts one.
    let mut run = to.element_bytes;
    let mut starts = part;
    for dim in Dim::ALL.into_iter().rev() {
        run *= part[dim].len;
        starts[dim].len = 1;
        if part[dim] != to.block[dim] || part[dim] != from.block[dim] {
            break;
        }
    }
    for images in starts.images.start..starts.images.end() {
        for rows in starts.rows.start..starts.rows.end() {
            let first = Point { images, rows, ..part.origin() };
            let mut at = to.byte_of(first);
            let mut offset = from.byte_of(first);
            for _ in 0..starts.columns.len {
                contents.set(at..at + run, Symbol::new(origin, offset, at));
                at += to.block.channels.len * to.element_bytes;
                offset += from.block.channels.len * from.element_bytes;
            }
        }
    }
}

/// Where the slot after `slots` starts in its buffer.
fn start_of_next(slots: &[Contents], task: &Task) -> usize {
    task.slots.get(slots.len()).copied().flatten().map_or(0, |location| location.offset as usize)
}

#[cold]
pub fn job_fault(job: &Job, what: &str) -> pimc_base::Error {
    let call = job.call.map_or(String::new(), |call| format!(", {call}"));
    broken(format!("{}{call}: the task for {} {what}", job.core, job.block))
}
