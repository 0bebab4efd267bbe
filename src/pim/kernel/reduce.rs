//! Reductions over channels, and over the rows of two activations.

use super::builder::Elements;
use super::tail::HeadStep;
use super::{Address, Geometry, Op, RoutineBuilder};
use crate::graph::{ChannelReduction, StepOp};
use crate::spatial::kernels::{DOTS_AT_ONCE, ProductKernel, dot_places};
use crate::spatial::{Tile, pieces};
use pimc_base::Result;
use std::ops::Range;

/// The elements of the operand that make one element of the result.
struct Reduced {
    output: usize,
    inputs: Range<usize>,
}

/// Reduces each `span` adjacent channels to one.
pub fn channels(
    builder: &mut RoutineBuilder,
    reduction: ChannelReduction,
    span: usize,
    Geometry { tile, input, .. }: &Geometry,
    result: Address,
) -> Vec<HeadStep> {
    let element = builder.layer.head_element;
    let width = builder.width(element);
    let widths = builder.widths(element, element);
    let halves = builder.temporary(Elements { len: span.div_ceil(2), element });
    let spans =
        pieces(0..input.elements(), input.channels).flat_map(|position| pieces(position, span));
    let all: Vec<Reduced> =
        spans.enumerate().map(|(output, inputs)| Reduced { output, inputs }).collect();
    let steps = builder.kernels(
        "reduce",
        &all,
        |one| one.inputs.len(),
        |builder, alike| {
            let mut from =
                builder.indexed(Address::operand(0), alike, |one| one.inputs.start * width);
            let to = builder.indexed(result, alike, |one| one.output * width);
            let mut len = alike[0].inputs.len();
            match reduction {
                _ if len == 1 => builder.copy(to, from, Elements { len, element }),
                ChannelReduction::Mean => builder.push(Op::Mean { to, from, len, widths }),
                // The halves of an odd length share their middle element, which a maximum allows.
                ChannelReduction::Max => {
                    while len > 1 {
                        let half = Elements { len: len.div_ceil(2), element };
                        let into = if half.len == 1 { to } else { halves };
                        builder.binary(
                            StepOp::Max,
                            into,
                            [from, from.plus((len - half.len) * width)],
                            half,
                        );
                        from = halves;
                        len = half.len;
                    }
                }
            }
        },
    );
    HeadStep::evenly(steps, tile.positions())
}

/// A batch of matrix products. Each row of the tile is one matrix, and its positions are that
/// matrix's rows.
pub fn product(
    builder: &mut RoutineBuilder,
    geometry: &Geometry,
    result: Address,
) -> Result<Vec<HeadStep>> {
    let tile = geometry.tile;
    let depth = geometry.input.channels;
    let bits = builder.context.network.bits_of(builder.layer.sources[0].element);
    match ProductKernel::of(builder.core.costs(), tile, depth, bits).0 {
        ProductKernel::ByDots => Ok(by_dots(builder, tile, depth, result)),
        ProductKernel::ByColumns => by_columns(builder, tile, depth, result),
    }
}

/// Adjacent results of one row of a product.
struct ProductRun {
    row: usize,
    outputs: Range<usize>,
}

/// A dot product for each result. Its destination takes no offset, so each new address would cost
/// an instruction. Results therefore go to a few fixed places, which stay in registers, and are
/// copied on together.
fn by_dots(
    builder: &mut RoutineBuilder,
    tile: Tile,
    depth: usize,
    result: Address,
) -> Vec<HeadStep> {
    let element = builder.layer.head_element;
    let widths = builder.widths(builder.layer.sources[0].element, element);
    let width = widths.output_bytes();
    let row_bytes = depth * widths.input_bytes();
    let places = dot_places(tile.channels).map(|len| builder.temporary(Elements { len, element }));
    let in_row = |row| {
        pieces(0..tile.channels, DOTS_AT_ONCE).map(move |outputs| ProductRun { row, outputs })
    };
    let all: Vec<ProductRun> = (0..tile.positions()).flat_map(in_row).collect();
    let steps = builder.kernels(
        "dots",
        &all,
        |one| one.outputs.len(),
        |builder, alike| {
            let left = builder.indexed(Address::operand(0), alike, |one| one.row * row_bytes);
            let matrix = builder.indexed(Address::operand(1), alike, |one| {
                (one.row / tile.columns * tile.channels + one.outputs.start) * row_bytes
            });
            let home = builder.indexed(result, alike, |one| {
                (one.row * tile.channels + one.outputs.start) * width
            });
            let first = places.unwrap_or(home);
            let len = alike[0].outputs.len();
            for output in 0..len {
                let to = first.plus(output * width);
                let right = matrix.plus(output * row_bytes);
                builder.push(Op::Dot { to, left, right, len: depth, widths });
            }
            if places.is_some() {
                builder.copy(home, first, Elements { len, element });
            }
        },
    );
    let made = |one: &ProductRun| one.row + usize::from(one.outputs.end == tile.channels);
    steps.into_iter().zip(&all).map(|(step, one)| HeadStep { step, positions: made(one) }).collect()
}

/// Transposes the right operand. A row of the result is then the sum of its columns, each scaled by
/// one element of the left.
fn by_columns(
    builder: &mut RoutineBuilder,
    tile: Tile,
    depth: usize,
    result: Address,
) -> Result<Vec<HeadStep>> {
    let sums = Elements { len: tile.channels, element: builder.layer.head_element };
    let each = Elements { element: builder.layer.sources[0].element, ..sums };
    let width = builder.width(each.element);
    let widths = builder.widths(each.element, sums.element);
    let columns = builder.temporary(Elements { len: depth * each.len, ..each });
    let term = builder.temporary(sums);
    let column = |index: usize| columns.plus(index * each.len * width);
    let transposing = builder.kernel("transpose", tile.rows, |builder| {
        let matrix = builder.strided(Address::operand(1), each.len * depth * width)?;
        (0..depth)
            .for_each(|k| builder.pick(column(k), matrix.plus(k * width), depth as i32, each));
        Ok(())
    })?;
    let adding = builder.kernel("scale and add", tile.positions(), |builder| {
        let left = builder.strided(Address::operand(0), depth * width)?;
        let total = builder.strided(result, each.len * widths.output_bytes())?;
        for k in 0..depth {
            builder.pick(term, left.plus(k * width), 0, each);
            let op = StepOp::Mul;
            let to = if k == 0 { total } else { term };
            let right = Some(column(k));
            builder.push(Op::Elementwise {
                op,
                to,
                left: term,
                right,
                len: each.len,
                widths,
                check: None,
            });
            if k > 0 {
                builder.binary(StepOp::Add, total, [total, term], sums);
            }
        }
        Ok(())
    })?;
    let mut progress = Vec::new();
    for (row, step) in adding.into_iter().enumerate() {
        if row % tile.columns == 0 {
            progress.push(HeadStep { step: transposing[row / tile.columns], positions: row });
        }
        progress.push(HeadStep { step, positions: row + 1 });
    }
    Ok(progress)
}
