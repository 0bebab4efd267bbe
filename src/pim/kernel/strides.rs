//! What [`columns`](super::columns) and [`taps`](super::taps) share. Both multiply whole strides of the
//! input, and collect the results in *lines*: temporaries that each hold partial sums of a row of the
//! tile. A last kernel adds up a row's lines and runs the tail.

use super::builder::{Elements, KernelStep, Ring};
use super::op::Matrix;
use super::tail::{Batch, Tail};
use super::{Address, Op, RoutineBuilder, SliceWork, Slot};
use crate::graph::StepOp;
use crate::spatial::kernels::{Lines, Rings};
use crate::spatial::{Unfolded, pieces};
use std::ops::Range;

pub struct StrideKernels<'a> {
    pub work: SliceWork<'a>,
    pub unfolded: Unfolded,
    /// The strides of input that are multiplied.
    pub held: Range<usize>,
    /// The outputs before the tile that its first stride reaches.
    pub overlap: usize,
    sizes: Lines,
    /// Each starts `overlap` outputs before the tile.
    pub lines: Ring,
    position_bytes: usize,
}

/// One step of the kernel that multiplies.
pub struct StrideRead {
    pub row: usize,
    /// The first that it reads, counted from the first under the tile.
    pub stride: usize,
    /// Its place in the order of the steps.
    pub turn: usize,
}

impl<'a> StrideKernels<'a> {
    pub fn new(
        builder: &mut RoutineBuilder,
        work: SliceWork<'a>,
        unfolded: Unfolded,
        held: Range<usize>,
    ) -> Self {
        let sizes = Lines::new(&unfolded, work.tile, work.layout.shift);
        let element = builder.layer.head_element;
        Self {
            overlap: work.layout.overlap(work.conv, work.slice),
            position_bytes: work.tile.channels * builder.width(element),
            lines: builder.ring(sizes.count, Elements { len: sizes.len, element }),
            work,
            unfolded,
            held,
            sizes,
        }
    }

    pub fn reads_per_row(&self) -> usize {
        self.held.len() / self.work.layout.shift
    }

    pub fn batches_per_row(&self) -> usize {
        self.work.tile.columns.div_ceil(self.sizes.batch)
    }

    /// All reads, row by row.
    pub fn inputs(&self) -> Vec<StrideRead> {
        let rows = self.work.tile.rows + self.unfolded.stacked - 1;
        let per_row = self.reads_per_row();
        let stride = |turn: usize| self.held.start + turn % per_row * self.work.layout.shift;
        (0..rows * per_row)
            .map(|turn| StrideRead { row: turn / per_row, stride: stride(turn), turn })
            .collect()
    }

    /// Where a position of a line lies, in bytes from the first line's start.
    pub fn place(&self, line: usize, position: usize) -> usize {
        self.lines.offset(line) + position * self.position_bytes
    }

    /// For each read under way, a temporary for each array group.
    pub fn sums(&self, builder: &mut RoutineBuilder, reads: usize) -> Ring {
        let rings = self.rings(reads);
        let each = Elements { len: rings.sum_len, element: builder.layer.head_element };
        builder.ring(rings.sums * self.unfolded.group_count(), each)
    }

    /// Where a read's first group leaves its sums, from the start of `sums`.
    pub fn first_sum(&self, sums: Ring, input: &StrideRead) -> usize {
        sums.offset(input.turn * self.unfolded.group_count())
    }

    /// Where each group of each read leaves its sums.
    pub fn terms(
        &self,
        builder: &mut RoutineBuilder,
        sums: Ring,
        inputs: &[&StrideRead],
    ) -> Vec<Address> {
        let first = builder.indexed(sums.first, inputs, |input| self.first_sum(sums, input));
        (0..self.unfolded.group_count()).map(|nth| first.plus(nth * sums.spacing)).collect()
    }

    /// What each group reads of the input.
    pub fn sources(&self, builder: &mut RoutineBuilder, inputs: &[&StrideRead]) -> Vec<Address> {
        let SliceWork { conv, layout, slice, gathers, .. } = &self.work;
        let y = slice.window(*conv).y;
        let element = conv.input().element;
        let stride_bytes = self.unfolded.segment / layout.shift * builder.width(element);
        let row_bytes = self.held.len() * stride_bytes;
        let top = builder.indexed(Address::operand(0), inputs, |input| {
            input.row * y.stride * row_bytes + (input.stride - self.held.start) * stride_bytes
        });
        let buffer = gathers.then(|| {
            let rings = self.rings(inputs.len());
            let ring = builder.ring(rings.gathered, Elements { len: rings.gathered_len, element });
            builder.indexed(ring.first, inputs, |input| ring.offset(input.turn))
        });
        self.work.group_inputs(builder, &self.unfolded, buffer, |nth| {
            top.plus(nth * y.dilation * row_bytes)
        })
    }

    /// Each group makes its term. Several are added up into `total`.
    pub fn multiply(
        &self,
        builder: &mut RoutineBuilder,
        inputs: &[&StrideRead],
        sources: &[Address],
        terms: &[Address],
        total: Address,
    ) {
        let copies = self.work.layout.in_core_copies;
        let sum = builder.layer.head_element;
        let widths = builder.widths(self.work.conv.input().element, sum);
        let first_group = builder
            .indexed(Slot::Groups.start(), inputs, |input| input.turn % copies * terms.len());
        for (nth, rows) in self.unfolded.groups().enumerate() {
            let to = terms[nth];
            let from = sources[nth];
            let group = first_group.plus(nth);
            let matrix = Matrix::of(&self.unfolded, rows.len());
            builder.push(Op::Mvmul { to, from, group, matrix, relu: false, widths });
        }
        if terms.len() > 1 {
            let each = Elements { len: self.unfolded.columns, element: sum };
            builder.fold(StepOp::Add, total, terms[0], terms, each);
        }
    }

    /// A step for each batch of each row, which adds up the row's `lines` and runs the tail.
    pub fn finishing(&self, builder: &mut RoutineBuilder, lines: usize) -> Vec<KernelStep> {
        let tile = self.work.tile;
        let element = builder.layer.head_element;
        let rows = pieces(0..tile.positions(), tile.columns);
        let batches: Vec<Batch> = rows.flat_map(|row| pieces(row, self.sizes.batch)).collect();
        let has_tail = self.work.slice.terms == 1 && !builder.layer.tail.steps.is_empty();
        let total = (has_tail && lines > 1).then(|| {
            builder.temporary(Elements { len: self.sizes.batch * tile.channels, element })
        });
        let mut tail = Tail::new(builder, tile, 1, self.sizes.batch);
        builder.kernels("finish", &batches, Batch::len, |builder, batches| {
            let place = |batch: &Batch| {
                self.place(
                    batch.start / tile.columns * lines,
                    self.overlap + batch.start % tile.columns,
                )
            };
            let first = builder.indexed(self.lines.first, batches, place);
            if has_tail && lines == 1 {
                return tail.emit(builder, first, batches);
            }
            let terms: Vec<_> =
                (0..lines).map(|line| first.plus(line * self.lines.spacing)).collect();
            let to = total.unwrap_or_else(|| {
                builder.indexed(Slot::Result.start(), batches, |b| b.start * self.position_bytes)
            });
            let each = Elements { len: batches[0].len() * tile.channels, element };
            builder.fold(StepOp::Add, to, to, &terms, each);
            if has_tail {
                tail.emit(builder, to, batches);
            }
        })
    }

    fn rings(&self, reads: usize) -> Rings {
        Rings::new(&self.unfolded, reads, self.work.layout.in_core_copies)
    }
}
