//! A slice whose kernel columns lie side by side on the crossbars.
//!
//! Each stride of the input is then multiplied once, and not once for every window that covers it. One
//! read of `shift` strides gives their share of all the outputs that they reach, and those shares lie
//! end to end. Reads that are `spread` apart reach outputs that just touch, so their results fill one
//! *line* with no gaps. A row of the tile is the sum of `spread` such lines.
//!
//! For a kernel 3 wide, with stride and shift 1, there are three lines:
//!
//! ```text
//! line 0   [read 0 ][read 3 ]
//! line 1      [read 1 ][read 4 ]
//! line 2         [read 2 ][read 5 ]
//! output         0  1  2  3
//! ```

use super::builder::Elements;
use super::strides::{StrideKernels, StrideRead};
use super::{RoutineBuilder, SliceWork};

pub fn build(builder: &mut RoutineBuilder, strides: StrideKernels) {
    zero_what_padding_reaches(builder, &strides);
    let mut multiplying = builder
        .kernels("multiply", &strides.inputs(), |_| (), |b, inputs| multiply(b, &strides, inputs))
        .into_iter();
    let mut finishing = strides.finishing(builder, strides.unfolded.spread).into_iter();
    for _ in 0..strides.work.tile.rows {
        let row = multiplying.by_ref().take(strides.reads_per_row());
        row.chain(finishing.by_ref().take(strides.batches_per_row()))
            .for_each(|step| builder.run(step));
    }
}

/// Of a row's lines, the one that takes the results of the read that starts at `stride`.
fn line_of(strides: &StrideKernels, stride: usize) -> usize {
    stride / strides.work.layout.shift % strides.unfolded.spread
}

/// Padding is not multiplied, so no step writes these parts of the lines.
fn zero_what_padding_reaches(builder: &mut RoutineBuilder, strides: &StrideKernels) {
    let SliceWork { tile, layout, .. } = &strides.work;
    let spread = strides.unfolded.spread;
    let needed = strides.overlap..strides.overlap + tile.columns;
    let reach = layout.shift + strides.overlap;
    for line in 0..spread {
        let reads = strides.held.clone().step_by(layout.shift);
        let mut inputs = reads.filter(|&stride| line_of(strides, stride) == line);
        let first = inputs.next();
        let written = first
            .zip(inputs.next_back().or(first))
            .map_or(0..0, |(first, last)| first..last + reach);
        let gaps = [
            needed.start..written.start.min(needed.end),
            written.end.max(needed.start)..needed.end,
        ];
        for gap in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            let zeros =
                Elements { len: gap.len() * tile.channels, element: builder.layer.head_element };
            for in_each_set in (line..strides.lines.count).step_by(spread) {
                let to = strides.lines.first.plus(strides.place(in_each_set, gap.start));
                builder.in_prologue(|builder| builder.fill(to, 0, zeros));
            }
        }
    }
}

fn multiply(builder: &mut RoutineBuilder, strides: &StrideKernels, inputs: &[&StrideRead]) {
    let sources = strides.sources(builder, inputs);
    let line = builder.indexed(strides.lines.first, inputs, |at| {
        strides.place(at.row * strides.unfolded.spread + line_of(strides, at.stride), at.stride)
    });
    let terms = match sources.len() {
        1 => vec![line],
        _ => {
            let sums = strides.sums(builder, inputs.len());
            strides.terms(builder, sums, inputs)
        }
    };
    strides.multiply(builder, inputs, &sources, &terms, line);
}
