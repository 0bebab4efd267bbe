//! Brings a job's operands along the edges of their flows.
//!
//! An operand is a dense block of a source, which may span the tiles of several jobs and reach into
//! the padding. If it is one run of a buffer on the job's own core, it is read where it lies: a *view*.
//! Otherwise it gets a buffer, with a copy or a message for each fragment and a fill for each border.

use super::builder::PlanBuilder;
use super::relay::DirectFetch;
use super::{BufferId, JobId, Location, Movement, Pattern, ids};
use crate::pim::flow::{EdgeId, Transport};
use crate::pim::kernel::TermOperands;
use crate::spatial::{Block, Dim, Read, Span};
use pimc_base::Result;
use pimc_target::CoreId;
use std::ops::Range;

/// A view keeps the whole of its producer's buffer in the scratchpad. So a job takes views only while
/// all that it then needs fits in half of one.
pub(super) struct ViewBudget {
    core: CoreId,
    /// The bytes that its views may still keep, beyond those that it reads.
    room: usize,
}

/// The part of an operand that one job made.
#[derive(Clone, Copy)]
struct Fragment {
    edge: EdgeId,
    result: Location,
    /// The job's whole block, and the part that is wanted, in the operand's coordinates.
    made: Block,
    part: Block,
    /// The bytes of an element.
    width: usize,
}

/// A transfer into the current buffer.
struct PendingTransfer {
    edge: EdgeId,
    movement: Movement,
    pattern: Pattern,
    first_byte: u32,
}

impl Fragment {
    fn start(&self) -> Location {
        self.result.plus(self.made.offset_of(self.part.origin()) * self.width)
    }
}

impl PlanBuilder<'_> {
    /// For a job that needs `own_bytes` besides its `reads`.
    pub(super) fn view_budget(&self, core: CoreId, own_bytes: usize, reads: &[Read]) -> ViewBudget {
        let needed = own_bytes + reads.iter().map(|read| self.bytes_of(read)).sum::<usize>();
        let half = self.context.target.core(core).addressable_bytes() / 2;
        ViewBudget { core, room: half.saturating_sub(needed) }
    }

    /// One operand for the reads of each source. An empty one has no location.
    pub(super) fn operands(
        &mut self,
        budget: &mut ViewBudget,
        reads: &[Read],
    ) -> Result<Vec<Option<Location>>> {
        reads
            .chunk_by(|a, b| a.source == b.source)
            .map(|reads| self.operand(budget, reads))
            .collect()
    }

    /// The operands of a sum: the same part of each of `jobs`' results.
    pub(super) fn terms(
        &mut self,
        budget: &mut ViewBudget,
        jobs: &Range<JobId>,
        part: Block,
    ) -> Result<(TermOperands, Vec<Option<Location>>)> {
        let edge = self.layer_flows().terms.ok_or_else(|| self.no_flow("terms"))?;
        let width = self.context.network.bytes_of(self.context.network[self.layer].head_element);
        let mut locations = Vec::new();
        let mut fetched = Vec::new();
        for job in ids(jobs) {
            let fragment = Fragment { part, ..self.result_of(job, edge, width)? };
            match self.view(budget, &fragment)? {
                None => fetched.push(fragment),
                view => locations.push(view),
            }
        }
        let terms = TermOperands { in_place: locations.len(), fetched: fetched.len() };
        // As between buffers, an element is left free after each.
        let spacing = (part.elements() + 1) * width;
        if !fetched.is_empty() {
            let buffer = self.buffer(
                budget.core,
                fetched.len() * spacing - width,
                self.flows.edges[edge].to,
            );
            let place = |nth: usize| self.plan.start_of(buffer).plus(nth * spacing);
            let transfers = fetched
                .iter()
                .enumerate()
                .map(|(nth, fragment)| self.transfer_of(fragment, place(nth), part));
            locations.push(Some(self.fill_buffer(buffer, transfers.collect())?));
        }
        Ok((terms, locations))
    }

    /// For the reads of one source, whose blocks lie end to end.
    fn operand(&mut self, budget: &mut ViewBudget, reads: &[Read]) -> Result<Option<Location>> {
        let bytes: usize = reads.iter().map(|read| self.bytes_of(read)).sum();
        if bytes == 0 {
            return Ok(None);
        }
        let fragments: Vec<Vec<Fragment>> =
            reads.iter().map(|read| self.fragments(read)).collect::<Result<_>>()?;
        if let ([read], [fragment]) = (reads, &fragments[0][..])
            && fragment.part == read.block
            && let Some(view) = self.view(budget, fragment)?
        {
            return Ok(Some(view));
        }
        let direct = self.direct_fetch(budget.core, &fragments);
        if let Some(relayed) = self.relayed(budget.core, reads, bytes, direct)? {
            return Ok(Some(relayed));
        }
        // A source that joins several tensors has one buffer, which counts as the first one's.
        let edge = self.layer_flows().operands[reads[0].source][0].edge;
        let buffer = self.buffer(budget.core, bytes, self.flows.edges[edge].to);
        let mut start = self.plan.start_of(buffer);
        let mut transfers = Vec::new();
        for (read, fragments) in reads.iter().zip(&fragments) {
            transfers.extend(
                fragments.iter().map(|fragment| self.transfer_of(fragment, start, read.block)),
            );
            transfers.extend(self.padding(edge, read, start));
            start = start.plus(self.bytes_of(read));
        }
        let fetched = self.fill_buffer(buffer, transfers)?;
        self.offer(reads, fetched, direct);
        Ok(Some(fetched))
    }

    /// Only a step relays operands, so nothing else is priced.
    fn direct_fetch(&self, core: CoreId, fragments: &[Vec<Fragment>]) -> DirectFetch {
        let priced = fragments.iter().flatten().filter(|_| self.context.network.is_step);
        priced.fold(DirectFetch::default(), |all, Fragment { result, part, width, .. }| {
            all.and(self.context.target, result.core, core, part.elements() * width)
        })
    }

    /// One block, of which each read brings the part that lies inside its source.
    pub(super) fn overlaid(&mut self, core: CoreId, reads: &[Read]) -> Result<Location> {
        let fragments: Vec<Vec<Fragment>> =
            reads.iter().map(|read| self.fragments(read)).collect::<Result<_>>()?;
        let mut budget = self.view_budget(core, 0, reads);
        let block = reads[0].block;
        if let ([_], [fragment]) = (reads, &fragments[0][..])
            && fragment.part == block
            && let Some(view) = self.view(&mut budget, fragment)?
        {
            return Ok(view);
        }
        let edge = self.layer_flows().operands[0][0].edge;
        let buffer = self.buffer(core, self.bytes_of(&reads[0]), self.flows.edges[edge].to);
        let start = self.plan.start_of(buffer);
        let mut transfers = Vec::new();
        for (read, fragments) in reads.iter().zip(&fragments) {
            transfers.extend(
                fragments.iter().map(|fragment| self.transfer_of(fragment, start, read.block)),
            );
        }
        self.fill_buffer(buffer, transfers)
    }

    /// The parts of a read that earlier jobs made.
    fn fragments(&mut self, &Read { source, block }: &Read) -> Result<Vec<Fragment>> {
        let network = self.context.network;
        let mapping = self.context.mapping;
        let whole = &network[self.layer].sources[source];
        let mut fragments = Vec::new();
        let Some(inside) = block.intersect(Block::whole(whole.shape)) else { return Ok(fragments) };
        let width = network.bytes_of(whole.element);
        let parts = whole.parts_in(inside.channels);
        let skipped = whole.parts.partition_point(|part| part.at < parts[0].at);
        for (part, arrival) in parts.iter().zip(&self.layer_flows().operands[source][skipped..]) {
            let share = part.share_of(inside);
            for tile in mapping.tiling(network, part.layer).overlapping(share) {
                for job in ids(&self.holders[part.layer][tile]) {
                    let Some(common) = share.intersect(self.plan.jobs[job].block) else { continue };
                    let fragment = self.result_of(job, arrival.edge, width)?;
                    let [made, part] =
                        [fragment.made, common].map(|b| b.with_channels_shifted(part.shift()));
                    fragments.push(Fragment { made, part, ..fragment });
                }
            }
        }
        Ok(fragments)
    }

    fn result_of(&mut self, job: JobId, edge: EdgeId, width: usize) -> Result<Fragment> {
        let job = &self.plan.jobs[job];
        self.needs.push(job.wave);
        let buffer = job.result.ok_or_else(|| self.no_flow("operands"))?;
        Ok(Fragment {
            edge,
            result: self.plan.start_of(buffer),
            made: job.block,
            part: job.block,
            width,
        })
    }

    /// Where a fragment lies, if its flow lets it be used there.
    fn view(&mut self, budget: &mut ViewBudget, fragment: &Fragment) -> Result<Option<Location>> {
        let transports = &self.flows.edges[fragment.edge].transports;
        let held = &self.plan.buffers[fragment.result.buffer];
        let beyond = if held.persistent.is_some() {
            0
        } else {
            held.bytes - fragment.part.elements() * fragment.width
        };
        let may_view = transports.contains(&Transport::View)
            && held.core == budget.core
            && fragment.made.holds_contiguously(fragment.part)
            && beyond <= budget.room;
        if !may_view {
            return Ok(None);
        }
        budget.room -= beyond;
        self.take(fragment.edge, Transport::View)?;
        Ok(Some(fragment.start()))
    }

    /// The transfer of a fragment into `block`, which is stored from `start` on.
    fn transfer_of(&self, fragment: &Fragment, start: Location, block: Block) -> PendingTransfer {
        let from = fragment.start();
        let to = start.plus(block.offset_of(fragment.part.origin()) * fragment.width);
        let is_local = from.core == to.core;
        PendingTransfer {
            edge: fragment.edge,
            movement: if is_local {
                Movement::Copy { from, to }
            } else {
                Movement::Mesh { from, to }
            },
            pattern: Pattern::new(fragment.part, fragment.made, block, fragment.width),
            first_byte: to.offset,
        }
    }

    fn padding(
        &self,
        edge: EdgeId,
        read: &Read,
        start: Location,
    ) -> impl Iterator<Item = PendingTransfer> {
        let network = self.context.network;
        let block = read.block;
        let layer = &network[self.layer];
        let source = &network[self.layer].sources[read.source];
        let byte = layer.convolution().filter(|_| read.source == 0).map_or(0, |c| c.linear.padding);
        let width = network.bytes_of(source.element);
        borders(block, Block::whole(source.shape)).into_iter().map(move |border| {
            let to = start.plus(block.offset_of(border.origin()) * width);
            let pattern = Pattern::new(border, block, block, width);
            PendingTransfer {
                edge,
                movement: Movement::Fill { byte, to },
                pattern,
                first_byte: to.offset,
            }
        })
    }

    /// Adds the transfers from front to back, which lets a reader start early.
    fn fill_buffer(
        &mut self,
        buffer: BufferId,
        mut transfers: Vec<PendingTransfer>,
    ) -> Result<Location> {
        transfers.sort_unstable_by_key(|transfer| transfer.first_byte);
        for PendingTransfer { edge, movement, pattern, .. } in transfers {
            self.transfer(edge, movement, pattern)?;
        }
        self.filled(buffer);
        Ok(self.plan.start_of(buffer))
    }

    fn bytes_of(&self, read: &Read) -> usize {
        let network = self.context.network;
        read.block.elements() * network.bytes_of(network[self.layer].sources[read.source].element)
    }
}

/// The parts of `block` that lie outside `tensor`: above, below, left and right.
fn borders(block: Block, tensor: Block) -> Vec<Block> {
    let Some(inside) = block.intersect(tensor) else { return vec![block] };
    let beside = |around: Block, dim: Dim| {
        let before = Span::between(block[dim].start, inside[dim].start);
        [before, Span::between(inside[dim].end(), block[dim].end())]
            .map(|span| around.with(dim, span))
    };
    let all = beside(block, Dim::Row).into_iter().chain(beside(inside, Dim::Column));
    all.filter(|border| border.elements() > 0).collect()
}
