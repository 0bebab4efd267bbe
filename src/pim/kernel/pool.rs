//! Pools: down the window first, in long vectors, and then across it. Padding is left out.

use super::builder::Vector;
use super::tail::Progress;
use super::vector::Slide;
use super::{Address, Builder, Geometry};
use crate::graph::{PoolKind, StepOp};
use std::ops::Range;

/// The inputs under an output along one axis.
#[derive(Clone, Copy)]
struct Under {
    first: usize,
    count: usize,
}

/// Adjacent outputs of one row that one instruction serves.
struct PoolRun {
    row: usize,
    columns: Range<usize>,
    down: Under,
    across: Under,
}

pub fn pool(
    builder: &mut Builder,
    kind: PoolKind,
    geometry: &Geometry,
    result: Address,
) -> Vec<Progress> {
    let layer = builder.layer;
    let Geometry { tile, input, .. } = geometry;
    let down = geometry.down(layer);
    let across = geometry.across(layer);
    let op = if kind == PoolKind::Max { StepOp::Max } else { StepOp::Add };
    let vector =
        |positions: usize| Vector { len: positions * tile.channels, element: layer.head_element };
    let position_bytes = tile.channels * builder.width(layer.head_element);
    let row_bytes = input.columns * position_bytes;
    let folded = builder.temporary(vector(input.columns));

    let rows: Vec<Under> = (0..tile.rows).map(|row| Under::of(down, row)).collect();
    let tall: Vec<Under> = rows.iter().copied().filter(|under| under.count != 1).collect();
    let folding = builder.kernels(
        "down",
        &tall,
        |under| under.count,
        |builder, rows| {
            let first = builder.walking(Address::operand(0), rows, |under| under.first * row_bytes);
            let terms = spaced(first, rows[0].count, down.axis.dilation * row_bytes);
            builder.fold(op, folded, folded, &terms, vector(input.columns));
        },
    );

    let stretches = stretches(&rows, across, tile.columns);
    let likeness = |s: &PoolRun| (s.columns.len(), s.across.count, s.down.count == 1);
    let finishing = builder.kernels("across", &stretches, likeness, |builder, alike| {
        let (line, per_row) = match alike[0].down.count {
            1 => (Address::operand(0), row_bytes),
            _ => (folded, 0),
        };
        let first = builder
            .walking(line, alike, |s| s.down.first * per_row + s.across.first * position_bytes);
        let to = builder
            .walking(result, alike, |s| (s.row * tile.columns + s.columns.start) * position_bytes);
        let terms = spaced(first, alike[0].across.count, across.axis.dilation * position_bytes);
        builder.fold(op, to, to, &terms, vector(alike[0].columns.len()));
    });

    let mut folding = folding.into_iter();
    let mut progress = Vec::new();
    for (stretch, step) in stretches.iter().zip(finishing) {
        let before = stretch.row * tile.columns;
        if stretch.columns.start == 0 && stretch.down.count != 1 {
            progress.extend(folding.next().map(|step| Progress { step, positions: before }));
        }
        progress.push(Progress { step, positions: before + stretch.columns.end });
    }
    progress
}

impl Under {
    fn of(slide: Slide, output: usize) -> Self {
        let taps = slide.taps(output);
        let first = if taps.is_empty() { 0 } else { slide.input(output, taps.start) };
        Self { first, count: taps.len() }
    }
}

fn stretches(rows: &[Under], across: Slide, columns: usize) -> Vec<PoolRun> {
    let under: Vec<Under> = (0..columns).map(|column| Under::of(across, column)).collect();
    let runs_on = |a: &Under, b: &Under| a.count == b.count && a.first + 1 == b.first;
    let mut stretches = Vec::new();
    for (row, &down) in rows.iter().enumerate() {
        let mut start = 0;
        for run in under.chunk_by(runs_on) {
            stretches.push(PoolRun {
                row,
                columns: start..start + run.len(),
                down,
                across: run[0],
            });
            start += run.len();
        }
    }
    stretches
}

fn spaced(first: Address, count: usize, spacing: usize) -> Vec<Address> {
    (0..count).map(|nth| first.plus(nth * spacing)).collect()
}
