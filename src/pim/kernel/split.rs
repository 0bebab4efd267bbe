//! Cuts operations that are longer than the chip's instructions can say.

use super::builder::Elements;
use super::{Address, Op, RoutineBuilder};
use crate::graph::{Element, StepOp};
use crate::spatial::pieces;
use std::ops::Range;

/// Operations that do the work of `op`. One that cannot be cut stays whole, and is refused with
/// its instruction.
pub fn split(builder: &mut RoutineBuilder, op: Op) -> Vec<Op> {
    let size = builder.core.operand_piece();
    let mut parts: Vec<Op> = pieces(0..length(&op), size).map(|piece| part(op, piece)).collect();
    match op {
        // In place, a wider result would overwrite the sources of the pieces after it.
        Op::Elementwise { widths, .. } if widths.output > widths.input => parts.reverse(),
        Op::Dot { to, .. } => return summed(builder, to, parts),
        Op::Mean { .. } => return mean_of_means(builder, op).unwrap_or(vec![op]),
        _ => {}
    }
    parts
}

/// What its instruction's length or size would be.
pub fn length(op: &Op) -> usize {
    match *op {
        Op::Mvmul { .. } => 0,
        Op::Elementwise { len, .. }
        | Op::Pick { len, .. }
        | Op::Mean { len, .. }
        | Op::Dot { len, .. } => len,
        Op::Copy { bytes, .. } | Op::Fill { bytes, .. } => bytes,
    }
}

fn part(mut op: Op, piece: Range<usize>) -> Op {
    let skip = |address: &mut Address, width: usize| *address = address.plus(piece.start * width);
    match &mut op {
        Op::Mvmul { .. } | Op::Mean { .. } => {}
        Op::Elementwise { to, left, right, len, widths, .. } => {
            skip(to, widths.output_bytes());
            right.iter_mut().chain([left]).for_each(|from| skip(from, widths.input_bytes()));
            *len = piece.len();
        }
        Op::Pick { to, from, len, stride, bits } => {
            let width = bits.div_ceil(8) as usize;
            skip(to, width);
            from.offset = from.offset.wrapping_add_signed((piece.start * width) as i32 * *stride);
            *len = piece.len();
        }
        Op::Dot { left, right, len, widths, .. } => {
            [left, right].into_iter().for_each(|from| skip(from, widths.input_bytes()));
            *len = piece.len();
        }
        Op::Copy { to, from, bytes } => {
            [to, from].into_iter().for_each(|address| skip(address, 1));
            *bytes = piece.len();
        }
        Op::Fill { to, bytes, .. } => {
            skip(to, 1);
            *bytes = piece.len();
        }
    }
    op
}

/// Adds up dot products that would each write `total`.
fn summed(builder: &mut RoutineBuilder, total: Address, dots: Vec<Op>) -> Vec<Op> {
    let element = builder.layer.head_element;
    let term = builder.temporary(Elements { len: 1, element });
    let widths = builder.widths(element, element);
    let op = StepOp::Add;
    let right = Some(term);
    let add = Op::Elementwise { op, to: total, left: total, right, len: 1, widths, check: None };
    let mut ops = vec![dots[0]];
    for mut dot in dots.into_iter().skip(1) {
        if let Op::Dot { to, .. } = &mut dot {
            *to = term;
        }
        ops.extend([dot, add]);
    }
    ops
}

/// Only of equal parts, and not of integers, whose means are rounded.
fn mean_of_means(builder: &mut RoutineBuilder, op: Op) -> Option<Vec<Op>> {
    let element = builder.layer.head_element;
    let longest = builder.core.longest_operand();
    let (Op::Mean { to, from, len, widths }, Element::Real) = (op, element) else { return None };
    let count = (len.div_ceil(longest)..=longest).find(|&count| len.is_multiple_of(count))?;
    let means = builder.temporary(Elements { len: count, element });
    let each = len / count;
    let width = builder.width(element);
    let mean = |nth: usize| Op::Mean {
        to: means.plus(nth * width),
        from: from.plus(nth * each * width),
        len: each,
        widths,
    };
    Some((0..count).map(mean).chain([Op::Mean { to, from: means, len: count, widths }]).collect())
}
