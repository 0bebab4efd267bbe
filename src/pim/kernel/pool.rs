//! Pools, which are separable.
//!
//! For a row of outputs, `down` first folds the input rows under it into one, in long vectors. Then
//! `across` folds the columns of that row, for as many adjacent outputs at once as have adjacent
//! inputs. Padding is left out.

use super::builder::Elements;
use super::tail::HeadStep;
use super::vector::SlidingAxis;
use super::{Address, Geometry, RoutineBuilder};
use crate::graph::{PoolKind, StepOp};
use std::ops::Range;

/// The inputs under an output along one axis.
#[derive(Clone, Copy)]
struct Covered {
    first: usize,
    count: usize,
}

/// Adjacent outputs of one row that one instruction serves.
struct PoolRun {
    row: usize,
    columns: Range<usize>,
    down: Covered,
    across: Covered,
}

pub fn pool(
    builder: &mut RoutineBuilder,
    kind: PoolKind,
    geometry: &Geometry,
    result: Address,
) -> Vec<HeadStep> {
    let layer = builder.layer;
    let Geometry { tile, input, .. } = geometry;
    let down = geometry.down(layer);
    let across = geometry.across(layer);
    let op = if kind == PoolKind::Max { StepOp::Max } else { StepOp::Add };
    let vector =
        |positions: usize| Elements { len: positions * tile.channels, element: layer.head_element };
    let position_bytes = tile.channels * builder.width(layer.head_element);
    let row_bytes = input.columns * position_bytes;
    let folded = builder.temporary(vector(input.columns));

    let rows: Vec<Covered> = (0..tile.rows).map(|row| Covered::of(down, row)).collect();
    let tall: Vec<Covered> = rows.iter().copied().filter(|covered| covered.count != 1).collect();
    let folding = builder.kernels(
        "down",
        &tall,
        |covered| covered.count,
        |builder, rows| {
            let first =
                builder.indexed(Address::operand(0), rows, |covered| covered.first * row_bytes);
            let terms = spaced(first, rows[0].count, down.axis.dilation * row_bytes);
            builder.fold(op, folded, folded, &terms, vector(input.columns));
        },
    );

    let runs = runs(&rows, across, tile.columns);
    let key = |s: &PoolRun| (s.columns.len(), s.across.count, s.down.count == 1);
    let finishing = builder.kernels("across", &runs, key, |builder, alike| {
        let (line, per_row) = match alike[0].down.count {
            1 => (Address::operand(0), row_bytes),
            _ => (folded, 0),
        };
        let first = builder
            .indexed(line, alike, |s| s.down.first * per_row + s.across.first * position_bytes);
        let to = builder
            .indexed(result, alike, |s| (s.row * tile.columns + s.columns.start) * position_bytes);
        let terms = spaced(first, alike[0].across.count, across.axis.dilation * position_bytes);
        builder.fold(op, to, to, &terms, vector(alike[0].columns.len()));
    });

    let mut folding = folding.into_iter();
    let mut progress = Vec::new();
    for (run, step) in runs.iter().zip(finishing) {
        let before = run.row * tile.columns;
        if run.columns.start == 0 && run.down.count != 1 {
            progress.extend(folding.next().map(|step| HeadStep { step, positions: before }));
        }
        progress.push(HeadStep { step, positions: before + run.columns.end });
    }
    progress
}

impl Covered {
    fn of(axis: SlidingAxis, output: usize) -> Self {
        let taps = axis.taps(output);
        let first = if taps.is_empty() { 0 } else { axis.input(output, taps.start) };
        Self { first, count: taps.len() }
    }
}

fn runs(rows: &[Covered], across: SlidingAxis, columns: usize) -> Vec<PoolRun> {
    let covered: Vec<Covered> = (0..columns).map(|column| Covered::of(across, column)).collect();
    let runs_on = |a: &Covered, b: &Covered| a.count == b.count && a.first + 1 == b.first;
    let mut runs = Vec::new();
    for (row, &down) in rows.iter().enumerate() {
        let mut start = 0;
        for run in covered.chunk_by(runs_on) {
            runs.push(PoolRun { row, columns: start..start + run.len(), down, across: run[0] });
            start += run.len();
        }
    }
    runs
}

fn spaced(first: Address, count: usize, spacing: usize) -> Vec<Address> {
    (0..count).map(|nth| first.plus(nth * spacing)).collect()
}
