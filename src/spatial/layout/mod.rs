//! How one copy of a linear layer's weights lies on crossbars.

pub mod footprint;
pub mod forms;
pub mod options;
pub mod replicated;
pub mod tiles;

use super::{Block, Convolution, Dim, Span, Tile, pieces};
use crate::graph::{Axis, Element, Window};
use pimc_target::Cells;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// A core that adds up partial sums takes at least this many channels of a position.
pub const FEWEST_REDUCED_CHANNELS: usize = 32;
/// A matrix is filled in strips this wide, so that its rows and the filters both stay in the cache.
const CACHED_COLUMNS: usize = 16;

/// How a window of the input reaches the crossbars.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unfolding {
    /// Gathered into one vector, which fills the crossbars' rows with no waste.
    Im2col,
    /// Each kernel row is read where it lies, by array groups of its own.
    Rows,
    /// The kernel's columns lie side by side, so that one read of some input columns gives their
    /// share of every output that they reach.
    Columns,
    /// So do its rows, and one read of an input row gives its share of every output row that it
    /// reaches (kn2row, arXiv 1704.04428).
    Taps,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub unfolding: Unfolding,
    /// Adjacent output positions that one `mvmul` makes, from shifted copies of the kernel.
    pub shift: usize,
    /// Times that a slice is repeated inside its core, so that as many windows compute at once.
    pub in_core_copies: usize,
    /// The largest slice.
    pub slice: SliceSize,
    /// Whether a spare crossbar row may hold the bias.
    pub folds_bias: bool,
}

/// Output channels, input channels, kernel rows and kernel columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SliceSize {
    pub outputs: usize,
    pub inputs: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The part of the weights that one core holds. It is itself a smaller convolution.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Slice {
    pub outputs: Range<usize>,
    pub inputs: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// How many slices add up to these outputs.
    pub terms: usize,
}

/// A slice as matrices: its unfolded window times its shifted outputs.
#[derive(Debug, Clone, Copy)]
pub struct Unfolded {
    /// The window is this many contiguous runs of the input,
    pub segments: usize,
    /// each this long.
    pub segment: usize,
    pub columns: usize,
    /// The reads along a row that add up to an output. Above one, the kernel's columns lie side
    /// by side.
    pub spread: usize,
    /// The kernel rows that lie side by side, each with an equal share of the columns.
    pub stacked: usize,
    pub is_gathered: bool,
    /// The window is followed by a 1, and the matrix by the bias.
    pub has_bias_row: bool,
    pub cells: Cells,
}

impl Unfolding {
    /// The outputs that one stride of input reaches after the first, where kernel columns lie side
    /// by side. Reads of `shift` strides must reach whole multiples of `shift`, or they leave gaps.
    pub fn overlap(self, x: Axis, shift: usize) -> usize {
        let overlap = (x.taps - 1) / x.stride;
        let applies = self.spreads() && x.dilation == 1 && overlap.is_multiple_of(shift);
        if applies { overlap } else { 0 }
    }

    /// Whether it lays kernel columns side by side.
    pub fn spreads(self) -> bool {
        matches!(self, Self::Columns | Self::Taps)
    }

    /// The output rows that one input row reaches, if kernel rows lie side by side, and otherwise 1.
    pub fn stacked(self, Window { y, x }: Window, shift: usize) -> usize {
        let applies = self == Self::Taps && (y.stride, y.dilation) == (1, 1);
        if applies && self.overlap(x, shift) > 0 { y.taps } else { 1 }
    }
}

impl Layout {
    /// Slices that add up to the same outputs are adjacent.
    pub fn slices(&self, conv: Convolution) -> Vec<Slice> {
        let size = self.slice;
        let window = conv.linear.window;
        let mut slices = Vec::new();
        for outputs in pieces(0..conv.layer.shape.c, size.outputs) {
            let first = slices.len();
            for inputs in pieces(conv.inputs_of(&outputs), size.inputs) {
                for rows in pieces(0..window.y.taps, size.rows) {
                    for columns in pieces(0..window.x.taps, size.columns) {
                        let outputs = outputs.clone();
                        let inputs = inputs.clone();
                        let rows = rows.clone();
                        slices.push(Slice { outputs, inputs, rows, columns, terms: 0 });
                    }
                }
            }
            let terms = slices.len() - first;
            slices[first..].iter_mut().for_each(|slice| slice.terms = terms);
        }
        slices
    }

    /// No other slice is larger.
    pub fn first_slice(&self, conv: Convolution) -> Slice {
        let size = self.slice;
        let window = conv.linear.window;
        let outputs = 0..size.outputs.min(conv.layer.shape.c);
        let inputs = conv.inputs_of(&outputs).len();
        Slice {
            outputs,
            inputs: 0..size.inputs.min(inputs),
            rows: 0..size.rows.min(window.y.taps),
            columns: 0..size.columns.min(window.x.taps),
            terms: inputs.div_ceil(size.inputs)
                * window.y.taps.div_ceil(size.rows)
                * window.x.taps.div_ceil(size.columns),
        }
    }

    pub fn unfold(&self, conv: Convolution, slice: &Slice, cells: Cells) -> Unfolded {
        let x = slice.window(conv).x;
        let cells = conv.cells(cells);
        let spread = 1 + self.overlap(conv, slice) / self.shift;
        let (per_row, width) = match x.dilation {
            1 if spread > 1 => (1, self.shift * x.stride),
            1 => (1, x.span(self.shift)),
            _ => (x.taps, 1),
        };
        let stacked = self.stacked(conv, slice);
        let segments = slice.rows.len() / stacked * per_row;
        let segment = width * slice.inputs.len();
        let saves_groups = cells.groups(segments * segment) < segments * cells.groups(segment);
        let is_gathered = self.unfolding == Unfolding::Im2col;
        let has_bias_row = self.folds_bias
            && is_gathered
            && slice.terms == 1
            && segments * segment % cells.rows() != 0
            && conv.layer.head_element == Element::Real
            && conv.layer.bias().is_some();
        let is_gathered = match self.unfolding {
            Unfolding::Columns | Unfolding::Taps => saves_groups,
            _ => is_gathered && (segments > 1 || has_bias_row),
        };
        let columns = stacked * self.shift * spread * slice.outputs.len();
        Unfolded { segments, segment, columns, spread, stacked, is_gathered, has_bias_row, cells }
    }

    /// See [`Unfolding::overlap`].
    pub fn overlap(&self, conv: Convolution, slice: &Slice) -> usize {
        self.unfolding.overlap(slice.window(conv).x, self.shift)
    }

    /// See [`Unfolding::stacked`].
    pub fn stacked(&self, conv: Convolution, slice: &Slice) -> usize {
        self.unfolding.stacked(slice.window(conv), self.shift)
    }

    /// The block of the input that a slice covers for `tile`, padding included. Kernel columns that
    /// lie side by side read whole strides, each ending where a window ends.
    pub fn under(&self, conv: Convolution, slice: &Slice, tile: Block) -> Block {
        let under = slice.reads(conv, tile);
        let overlap = self.overlap(conv, slice);
        if overlap == 0 {
            return under;
        }
        let len = (tile.columns.len + overlap) * conv.linear.window.x.stride;
        Block { columns: Span { start: under.columns.end() - len as isize, len }, ..under }
    }

    /// Of the strides under `tile`, those that kernel columns lying side by side multiply: whole
    /// reads, with no more padding than that takes unless the padding is not zero.
    pub fn strides_read(
        &self,
        conv: Convolution,
        slice: &Slice,
        tile: Block,
    ) -> Option<Range<usize>> {
        if self.overlap(conv, slice) == 0 {
            return None;
        }
        let under = self.under(conv, slice, tile).columns;
        let stride = conv.linear.window.x.stride;
        let all = under.len / stride;
        if conv.linear.padding != 0 {
            return Some(0..all);
        }
        let inside = under.overlap(Span::first(conv.input().shape.w)).shifted(-under.start);
        if inside.len == 0 {
            return Some(0..0);
        }
        let first = inside.range().start / stride;
        let count = (inside.range().end.div_ceil(stride) - first).next_multiple_of(self.shift);
        let end = all.min(first + count);
        Some(end - count..end)
    }

    /// The block of the input that a slice needs for `tile`.
    pub fn reads(&self, conv: Convolution, slice: &Slice, tile: Block) -> Block {
        let under = self.under(conv, slice, tile);
        let stride = conv.linear.window.x.stride;
        let Some(read) = self.strides_read(conv, slice, tile) else { return under };
        let columns = Span::from(read.start * stride..read.end * stride);
        Block { columns: columns.shifted(under.columns.start), ..under }
    }

    /// How often a slice's crossbars multiply for a tile, at most.
    pub fn windows(&self, conv: Convolution, slice: &Slice, tile: Tile) -> usize {
        let strides = match self.overlap(conv, slice) {
            overlap if tile.columns < conv.layer.shape.w || overlap == 0 => tile.columns + overlap,
            _ => self.strides_read(conv, slice, tile.at_origin()).map_or(0, |read| read.len()),
        };
        (tile.rows + self.stacked(conv, slice) - 1) * strides.div_ceil(self.shift).max(1)
    }

    pub fn crossbars(&self, conv: Convolution, slice: &Slice, cells: Cells) -> usize {
        let unfolded = self.unfold(conv, slice, cells);
        unfolded.cells.room(unfolded.group_count() * self.in_core_copies, unfolded.columns)
    }

    /// The crossbars of each slice.
    pub fn slice_crossbars(&self, conv: Convolution, cells: Cells) -> Vec<usize> {
        self.slices(conv).iter().map(|slice| self.crossbars(conv, slice, cells)).collect()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.unfolding {
            Unfolding::Im2col => "im2col",
            Unfolding::Rows => "rows",
            Unfolding::Columns => "columns",
            Unfolding::Taps => "taps",
        })?;
        if self.shift > 1 { write!(f, ", shift {}", self.shift) } else { Ok(()) }
    }
}

impl Slice {
    pub fn size(&self) -> SliceSize {
        SliceSize {
            outputs: self.outputs.len(),
            inputs: self.inputs.len(),
            rows: self.rows.len(),
            columns: self.columns.len(),
        }
    }

    /// The layer's window, cut down to this slice's taps. Its padding is in [`Slice::reads`].
    pub fn window(&self, conv: Convolution) -> Window {
        let whole = conv.linear.window;
        let cut = |axis: Axis, taps: usize| Axis {
            taps,
            dilation: if taps == 1 { 1 } else { axis.dilation },
            pad: 0,
            ..axis
        };
        Window { y: cut(whole.y, self.rows.len()), x: cut(whole.x, self.columns.len()) }
    }

    /// The block of the input that this slice needs for `tile`, padding included.
    pub fn reads(&self, conv: Convolution, tile: Block) -> Block {
        let whole = conv.linear.window;
        let own = self.window(conv);
        Block {
            images: tile.images,
            rows: Span {
                start: whole.y.input(tile.rows.start as usize, self.rows.start),
                len: own.y.span(tile.rows.len),
            },
            columns: Span {
                start: whole.x.input(tile.columns.start as usize, self.columns.start),
                len: own.x.span(tile.columns.len),
            },
            channels: self.inputs.clone().into(),
        }
    }
}

/// What one row of a slice's matrix multiplies.
struct Input {
    kernel_row: usize,
    /// Counted along the window, which is wider than the kernel where that is shifted.
    position: usize,
    channel: usize,
}

/// What one column of it adds to.
struct Output {
    channel: usize,
    /// In positions of the input.
    shifted_by: usize,
    /// Of its group.
    first_input: usize,
    /// In the kernel, where its rows lie side by side.
    rows_down: usize,
}

impl Unfolded {
    /// Crossbars in one array group.
    pub fn group_crossbars(&self) -> usize {
        self.cells.crossbars(self.columns)
    }

    pub fn group_count(&self) -> usize {
        self.vector_count() * self.cells.groups(self.vector_len())
    }

    /// For each array group, the rows of the unfolded window that it holds.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let len = self.vector_len();
        let height = self.cells.rows();
        let groups_of = move |vector: usize| pieces(vector * len..(vector + 1) * len, height);
        (0..self.vector_count()).flat_map(groups_of)
    }

    /// The row-major matrix of the array group that holds `rows` of the unfolded window.
    pub fn matrix(&self, conv: Convolution, slice: &Slice, rows: Range<usize>) -> Vec<f32> {
        let x = slice.window(conv).x;
        let channels = slice.inputs.len();
        let window_rows = self.segments * self.segment;
        let positions = window_rows / channels / (slice.rows.len() / self.stacked);
        let input = |row: usize| Input {
            kernel_row: slice.rows.start + row / channels / positions,
            position: row / channels % positions,
            channel: slice.inputs.start + row % channels,
        };
        let inputs: Vec<Input> = (rows.start..rows.end.min(window_rows)).map(input).collect();
        let bias = conv.layer.bias().filter(|_| rows.end > window_rows);
        let group_inputs = conv.group_inputs();
        let group_outputs = conv.group_outputs();

        // A read of whole strides starts this far into the first window that it reaches.
        let first_tap = if self.spread > 1 { x.taps - x.stride } else { 0 };
        let output = |column: usize| {
            let outputs = slice.outputs.len();
            let of_a_row = self.columns / self.stacked;
            let channel = slice.outputs.start + column % outputs;
            Output {
                channel,
                first_input: channel / group_outputs * group_inputs,
                shifted_by: column % of_a_row / outputs * x.stride,
                rows_down: column / of_a_row,
            }
        };
        let outputs: Vec<Output> = (0..self.columns).map(output).collect();
        let weight = |input: &Input, output: &Output| {
            let tap = (input.position + first_tap).wrapping_sub(output.shifted_by);
            let channel = input.channel.wrapping_sub(output.first_input);
            let weights = &conv.linear.weights;
            let column = slice.columns.start.wrapping_add(tap);
            if tap < x.taps && channel < group_inputs {
                weights.at(output.channel, channel, input.kernel_row + output.rows_down, column)
            } else {
                0.0
            }
        };
        let mut matrix = vec![0.0; rows.len() * self.columns];
        for strip in pieces(0..self.columns, CACHED_COLUMNS) {
            for (row, input) in matrix.chunks_mut(self.columns).zip(&inputs) {
                let cells = row[strip.clone()].iter_mut().zip(&outputs[strip.clone()]);
                cells.for_each(|(cell, output)| *cell = weight(input, output));
            }
        }
        if let Some(bias) = bias {
            let cells = matrix[inputs.len() * self.columns..].iter_mut().zip(&outputs);
            cells.for_each(|(cell, output)| *cell = bias[output.channel] as f32);
        }
        matrix
    }

    /// The contiguous vectors that the crossbars read.
    fn vector_count(&self) -> usize {
        if self.is_gathered { 1 } else { self.segments }
    }

    fn vector_len(&self) -> usize {
        if self.is_gathered {
            self.segments * self.segment + usize::from(self.has_bias_row)
        } else {
            self.segment
        }
    }
}

/// Where the terms of a tile are added up: one part of it for each of at most `terms` cores.
pub fn reduction_parts(tile: Block, terms: usize) -> Vec<Block> {
    let mut parts = vec![tile];
    let mut left = terms;
    for (dim, grain) in [(Dim::Row, 1), (Dim::Column, 1), (Dim::Channel, FEWEST_REDUCED_CHANNELS)] {
        let size = tile[dim].len.div_ceil(grain).div_ceil(left) * grain;
        left /= tile[dim].len.div_ceil(size);
        let cut = |part: Block| {
            pieces(tile[dim].range(), size).map(move |piece| part.with(dim, piece.into()))
        };
        parts = parts.into_iter().flat_map(cut).collect();
    }
    parts
}
