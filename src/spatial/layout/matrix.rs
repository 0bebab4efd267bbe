//! The weights of one array group, cell by cell.
//!
//! Each row of the matrix stands for one input of the window, and each column for one output. A cell
//! holds the weight that joins the two, or zero if none does: around a shifted kernel, and between the
//! groups of a grouped layer. Rows and columns are decoded once, and neighbouring columns are filled
//! together, so a cell costs only a look-up.

use super::{Slice, Unfolded};
use crate::spatial::Convolution;
use std::ops::Range;

/// A matrix is filled in strips this wide, so that its rows and the filters both stay in the cache.
const CACHED_COLUMNS: usize = 16;

impl Unfolded {
    /// The row-major matrix of the array group that holds `rows` of the unfolded window.
    pub fn matrix(&self, conv: Convolution, slice: &Slice, rows: Range<usize>) -> Vec<f32> {
        assert!(rows.len() <= self.cells.rows(), "an array group is one crossbar high");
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
        let weights = &conv.linear.weights;
        let [per_output, ..] = weights.strides;
        let mut matrix = vec![0.0; rows.len() * self.columns];
        for (run, first) in runs(&outputs) {
            // The columns of a run differ only in their output channel.
            let scales = Vec::from_iter(
                outputs[run.clone()].iter().map_while(|output| weights.scale_of(output.channel)),
            );
            for (row, input) in matrix.chunks_mut(self.columns).zip(&inputs) {
                let tap = (input.position + first_tap)
                    .checked_sub(first.shifted_by)
                    .filter(|&tap| tap < x.taps);
                let channel = input
                    .channel
                    .checked_sub(first.first_input)
                    .filter(|&channel| channel < group_inputs);
                let Some((tap, channel)) = tap.zip(channel) else { continue };
                let kernel_row = input.kernel_row + first.rows_down;
                let start =
                    weights.index(first.channel, channel, kernel_row, slice.columns.start + tap);
                let cells = &mut row[run.clone()];
                for (index, cell) in cells.iter_mut().enumerate() {
                    *cell = weights.stored(start + index * per_output);
                }
                cells.iter_mut().zip(&scales).for_each(|(cell, scale)| *cell *= scale);
            }
        }
        if let Some(bias) = bias {
            let cells = matrix[inputs.len() * self.columns..].iter_mut().zip(&outputs);
            cells.for_each(|(cell, output)| *cell = bias[output.channel] as f32);
        }
        matrix
    }
}

/// The columns in runs that are neighbouring channels of one group, under one shift of the kernel,
/// each with its first output.
fn runs(outputs: &[Output]) -> impl Iterator<Item = (Range<usize>, &Output)> {
    let follows = |a: &Output, b: &Output| {
        b.channel == a.channel + 1
            && b.first_input == a.first_input
            && b.shifted_by == a.shifted_by
            && b.rows_down == a.rows_down
    };
    let runs = outputs.chunk_by(follows).flat_map(|run| run.chunks(CACHED_COLUMNS));
    runs.scan(0, |end, run| {
        *end += run.len();
        Some((*end - run.len()..*end, &run[0]))
    })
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
