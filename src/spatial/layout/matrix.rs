//! The weights of one array group, cell by cell.
//!
//! Each row of the matrix stands for one input of the window, and each column for one output. A cell
//! holds the weight that joins the two, or zero if none does: around a shifted kernel, and between the
//! groups of a grouped layer. Rows and columns are decoded once, so a cell costs only a look-up.

use super::{Slice, Unfolded};
use crate::spatial::{Convolution, pieces};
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
        let weight = |input: &Input, output: &Output| {
            let tap = (input.position + first_tap).wrapping_sub(output.shifted_by);
            let channel = input.channel.wrapping_sub(output.first_input);
            let weights = &conv.linear.weights;
            let column = slice.columns.start.wrapping_add(tap);
            // Where the kernel or the group has not begun, these have wrapped round and are too large.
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
