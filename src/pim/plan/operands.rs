//! Brings a job's operands along the edges of their flows.

use super::cut::PlanBuilder;
use super::{BufferId, Carry, JobId, Pattern, Spot, ids};
use crate::pim::flow::{EdgeId, Way};
use crate::pim::kernel::Terms;
use crate::spatial::{Block, Dim, Read, Span};
use pimc_base::Result;
use pimc_target::CoreId;
use std::ops::Range;

/// The core that a job is on, and the scratchpad that views may still take there.
pub(super) struct Reader {
    core: CoreId,
    /// A view keeps the whole of its producer's buffer in the scratchpad.
    room: usize,
}

/// The part of an operand that one job made.
#[derive(Clone, Copy)]
struct Piece {
    edge: EdgeId,
    /// The job's result and its block, in the operand's coordinates.
    result: Spot,
    made: Block,
    part: Block,
    width: usize,
}

/// A transfer into the buffer in hand.
struct Delivery {
    edge: EdgeId,
    carry: Carry,
    pattern: Pattern,
    first_byte: u32,
}

impl Piece {
    fn start(&self) -> Spot {
        self.result.plus(self.made.offset_of(self.part.origin()) * self.width)
    }
}

impl PlanBuilder<'_> {
    /// For a job that needs `own_bytes` besides its `reads`.
    pub(super) fn reader(&self, core: CoreId, own_bytes: usize, reads: &[Read]) -> Reader {
        let needed = own_bytes + reads.iter().map(|read| self.bytes_of(read)).sum::<usize>();
        Reader {
            core,
            room: (self.context.target.plain_core().addressable_bytes() / 2).saturating_sub(needed),
        }
    }

    /// One operand for the reads of each source. One that is all padding, left out, has no spot.
    pub(super) fn operands(
        &mut self,
        reader: &mut Reader,
        reads: &[Read],
    ) -> Result<Vec<Option<Spot>>> {
        reads
            .chunk_by(|a, b| a.source == b.source)
            .map(|reads| self.operand(reader, reads))
            .collect()
    }

    /// The same part of each of `jobs`' results.
    pub(super) fn terms(
        &mut self,
        reader: &mut Reader,
        jobs: &Range<JobId>,
        part: Block,
    ) -> Result<(Terms, Vec<Option<Spot>>)> {
        let edge = self.junction().terms.ok_or_else(|| self.no_flow("terms"))?;
        let width = self.context.network.bytes_of(self.context.network[self.layer].head_element);
        let mut spots = Vec::new();
        let mut fetched = Vec::new();
        for job in ids(jobs) {
            let piece = Piece { part, ..self.result_of(job, edge, width)? };
            match self.view(reader, &piece)? {
                None => fetched.push(piece),
                view => spots.push(view),
            }
        }
        let terms = Terms { in_place: spots.len(), fetched: fetched.len() };
        let spacing = (part.elements() + 1) * width;
        if !fetched.is_empty() {
            let buffer = self.buffer(
                reader.core,
                fetched.len() * spacing - width,
                self.flows.edges[edge].to,
            );
            let place = |nth: usize| self.plan.start_of(buffer).plus(nth * spacing);
            let deliveries = fetched
                .iter()
                .enumerate()
                .map(|(nth, piece)| self.delivery(piece, place(nth), part));
            spots.push(Some(self.deliver(buffer, deliveries.collect())?));
        }
        Ok((terms, spots))
    }

    /// The blocks lie end to end.
    fn operand(&mut self, reader: &mut Reader, reads: &[Read]) -> Result<Option<Spot>> {
        let bytes: usize = reads.iter().map(|read| self.bytes_of(read)).sum();
        if bytes == 0 {
            return Ok(None);
        }
        let pieces: Vec<Vec<Piece>> =
            reads.iter().map(|read| self.pieces(read)).collect::<Result<_>>()?;
        if let ([read], [piece]) = (reads, &pieces[0][..])
            && piece.part == read.block
            && let Some(view) = self.view(reader, piece)?
        {
            return Ok(Some(view));
        }
        // A source that joins several tensors has one buffer, which counts as the first one's.
        let edge = self.junction().operands[reads[0].source][0].edge;
        let buffer = self.buffer(reader.core, bytes, self.flows.edges[edge].to);
        let mut start = self.plan.start_of(buffer);
        let mut deliveries = Vec::new();
        for (read, pieces) in reads.iter().zip(&pieces) {
            deliveries.extend(pieces.iter().map(|piece| self.delivery(piece, start, read.block)));
            deliveries.extend(self.padding(edge, read, start));
            start = start.plus(self.bytes_of(read));
        }
        self.deliver(buffer, deliveries).map(Some)
    }

    /// One block, of which each read brings the part that lies inside its source.
    pub(super) fn overlaid(&mut self, core: CoreId, reads: &[Read]) -> Result<Spot> {
        let pieces: Vec<Vec<Piece>> =
            reads.iter().map(|read| self.pieces(read)).collect::<Result<_>>()?;
        let mut reader = self.reader(core, 0, reads);
        let block = reads[0].block;
        if let ([_], [piece]) = (reads, &pieces[0][..])
            && piece.part == block
            && let Some(view) = self.view(&mut reader, piece)?
        {
            return Ok(view);
        }
        let edge = self.junction().operands[0][0].edge;
        let buffer = self.buffer(core, self.bytes_of(&reads[0]), self.flows.edges[edge].to);
        let start = self.plan.start_of(buffer);
        let mut deliveries = Vec::new();
        for (read, pieces) in reads.iter().zip(&pieces) {
            deliveries.extend(pieces.iter().map(|piece| self.delivery(piece, start, read.block)));
        }
        self.deliver(buffer, deliveries)
    }

    fn pieces(&mut self, &Read { source, block }: &Read) -> Result<Vec<Piece>> {
        let network = self.context.network;
        let mapping = self.context.mapping;
        let whole = &network[self.layer].sources[source];
        let mut pieces = Vec::new();
        let Some(inside) = block.intersect(Block::whole(whole.shape)) else { return Ok(pieces) };
        let width = network.bytes_of(whole.element);
        let parts = whole.parts_in(inside.channels);
        let skipped = whole.parts.partition_point(|part| part.at < parts[0].at);
        for (part, arrival) in parts.iter().zip(&self.junction().operands[source][skipped..]) {
            let share = part.share_of(inside);
            for tile in mapping.tiling(network, part.layer).overlapping(share) {
                for job in ids(&self.holders[part.layer][tile]) {
                    let Some(common) = share.intersect(self.plan.jobs[job].block) else { continue };
                    let piece = self.result_of(job, arrival.edge, width)?;
                    let [made, part] =
                        [piece.made, common].map(|b| b.with_channels_shifted(part.shift()));
                    pieces.push(Piece { made, part, ..piece });
                }
            }
        }
        Ok(pieces)
    }

    fn result_of(&mut self, job: JobId, edge: EdgeId, width: usize) -> Result<Piece> {
        let job = &self.plan.jobs[job];
        self.needs.push(job.wave);
        let buffer = job.result.ok_or_else(|| self.no_flow("operands"))?;
        Ok(Piece {
            edge,
            result: self.plan.start_of(buffer),
            made: job.block,
            part: job.block,
            width,
        })
    }

    /// Where a piece lies, if its flow lets it be used there.
    fn view(&mut self, reader: &mut Reader, piece: &Piece) -> Result<Option<Spot>> {
        let ways = &self.flows.edges[piece.edge].ways;
        let held = &self.plan.buffers[piece.result.buffer];
        let beyond = if held.lasting.is_some() {
            0
        } else {
            held.bytes - piece.part.elements() * piece.width
        };
        let may_view = ways.contains(&Way::View)
            && held.core == reader.core
            && piece.made.holds_contiguously(piece.part)
            && beyond <= reader.room;
        if !may_view {
            return Ok(None);
        }
        reader.room -= beyond;
        self.take(piece.edge, Way::View)?;
        Ok(Some(piece.start()))
    }

    /// Into `block`, which is stored from `start` on.
    fn delivery(&self, piece: &Piece, start: Spot, block: Block) -> Delivery {
        let from = piece.start();
        let to = start.plus(block.offset_of(piece.part.origin()) * piece.width);
        let is_local = from.core == to.core;
        Delivery {
            edge: piece.edge,
            carry: if is_local { Carry::Copy { from, to } } else { Carry::Mesh { from, to } },
            pattern: Pattern::new(piece.part, piece.made, block, piece.width),
            first_byte: to.offset,
        }
    }

    fn padding(&self, edge: EdgeId, read: &Read, start: Spot) -> impl Iterator<Item = Delivery> {
        let network = self.context.network;
        let block = read.block;
        let layer = &network[self.layer];
        let source = &network[self.layer].sources[read.source];
        let byte = layer.convolution().filter(|_| read.source == 0).map_or(0, |c| c.linear.padding);
        let width = network.bytes_of(source.element);
        borders(block, Block::whole(source.shape)).into_iter().map(move |border| {
            let to = start.plus(block.offset_of(border.origin()) * width);
            let pattern = Pattern::new(border, block, block, width);
            Delivery { edge, carry: Carry::Fill { byte, to }, pattern, first_byte: to.offset }
        })
    }

    fn deliver(&mut self, buffer: BufferId, mut deliveries: Vec<Delivery>) -> Result<Spot> {
        deliveries.sort_unstable_by_key(|delivery| delivery.first_byte);
        for Delivery { edge, carry, pattern, .. } in deliveries {
            self.transfer(edge, carry, pattern)?;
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
