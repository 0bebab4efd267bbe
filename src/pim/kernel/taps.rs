//! A slice whose kernel rows lie side by side on the crossbars, as its columns do (kn2row).
//!
//! One read of an input row gives a run of outputs for each kernel row. Each run is added into the
//! *line* of the output row that it belongs to. A line starts as zeros, and is whole after its last
//! kernel row.

use super::RoutineBuilder;
use super::builder::{Elements, KernelStep, Ring};
use super::strides::{StrideKernels, StrideRead};
use crate::graph::StepOp;

/// One kernel row's part of the results of one read.
struct RowPart<'a> {
    input: &'a StrideRead,
    kernel_row: usize,
}

pub fn build(builder: &mut RoutineBuilder, strides: StrideKernels) {
    let rows = strides.work.tile.rows;
    let stacked = strides.unfolded.stacked;
    let inputs = strides.inputs();
    let sums = strides.sums(builder, inputs.len());
    let kernel_rows = |row: usize| (row + 1).saturating_sub(rows)..stacked.min(row + 1);
    let parts: Vec<RowPart> = inputs
        .iter()
        .flat_map(|input| {
            kernel_rows(input.row).map(move |kernel_row| RowPart { input, kernel_row })
        })
        .collect();

    let mut clearing = clearing(builder, &strides).into_iter();
    let mut multiplying = multiplying(builder, &strides, sums, &inputs).into_iter();
    let mut adding = adding(builder, &strides, sums, &parts).into_iter();
    let mut finishing = strides.finishing(builder, 1).into_iter();
    for row in 0..rows + stacked - 1 {
        clearing.next().into_iter().for_each(|step| builder.run(step));
        for read in multiplying.by_ref().take(strides.reads_per_row()) {
            builder.run(read);
            adding.by_ref().take(kernel_rows(row).len()).for_each(|step| builder.run(step));
        }
        let batches = if row + 1 >= stacked { strides.batches_per_row() } else { 0 };
        finishing.by_ref().take(batches).for_each(|step| builder.run(step));
    }
}

/// A step for each row of the tile.
fn clearing(builder: &mut RoutineBuilder, strides: &StrideKernels) -> Vec<KernelStep> {
    let tile = strides.work.tile;
    let len = (tile.columns + 2 * strides.overlap) * tile.channels;
    builder.kernels(
        "clear",
        &Vec::from_iter(0..tile.rows),
        |_| (),
        |builder, rows| {
            let line = builder.indexed(strides.lines.first, rows, |&row| strides.place(row, 0));
            builder.fill(line, 0, Elements { len, element: builder.layer.head_element });
        },
    )
}

fn multiplying(
    builder: &mut RoutineBuilder,
    strides: &StrideKernels,
    sums: Ring,
    inputs: &[StrideRead],
) -> Vec<KernelStep> {
    builder.kernels(
        "multiply",
        inputs,
        |_| (),
        |builder, inputs| {
            let sources = strides.sources(builder, inputs);
            let terms = strides.terms(builder, sums, inputs);
            strides.multiply(builder, inputs, &sources, &terms, terms[0]);
        },
    )
}

fn adding(
    builder: &mut RoutineBuilder,
    strides: &StrideKernels,
    sums: Ring,
    parts: &[RowPart],
) -> Vec<KernelStep> {
    let len = strides.unfolded.columns / strides.unfolded.stacked;
    let each = Elements { len, element: builder.layer.head_element };
    let bytes = len * builder.width(each.element);
    builder.kernels(
        "add",
        parts,
        |_| (),
        |builder, parts| {
            let from = builder.indexed(sums.first, parts, |one| {
                strides.first_sum(sums, one.input) + one.kernel_row * bytes
            });
            let line = builder.indexed(strides.lines.first, parts, |one| {
                strides.place(one.input.row - one.kernel_row, one.input.stride)
            });
            builder.binary(StepOp::Add, line, [line, from], each);
        },
    )
}
