//! Clamps a 32-bit term before it is multiplied, where larger values would only saturate the
//! result.
//!
//! That changes no result. But a sum's worst case is far beyond its usual values, and the bits that
//! it no longer needs go to a finer multiplier.

use super::affine::{Affine, Term, TermKind};
use super::code::{BoundedInt, IntegerCode};
use super::requantize::Destination;
use crate::graph::StepOp;
use crate::graph::quantize::interval::Interval;

/// A clamp must shrink a range by this factor to be worth its steps.
const WORTHWHILE: f64 = 8.0;

/// A form that rounds to `destination` as `value` does, with its terms clamped where that is worthwhile.
pub fn clamp_early(code: &mut IntegerCode, mut value: Affine, destination: Destination) -> Affine {
    // A 32-bit result has no bits to spare, so any excess is clamped, and one bit is left for
    // rounding.
    let is_full = destination.bits == 32;
    let width = Interval::of_width(if is_full { 31 } else { destination.bits });
    let worthwhile = if is_full { 1.0 } else { WORTHWHILE };
    let [min, max] = [width.min, width.max]
        .map(|end| (end - i64::from(destination.zero_point)) as f64 * destination.scale)
        .map(|end| end.clamp(value.clamp[0], value.clamp[1]));
    for place in 0..value.terms.len() {
        let term = &value.terms[place];
        if (term.integer.bits == 32 || is_full) && term.kind != TermKind::AdjustableAccumulator {
            let useful = |channel| useful_values(&value, place, channel, [min, max]);
            let useful: Vec<_> = (0..value.offset.len()).map(useful).collect();
            value.terms[place] = clamped(code, term.clone(), &useful, worthwhile);
        }
    }
    value
}

/// The integers of one term for which the form can lie from `min` to `max`, whatever the others
/// are.
fn useful_values(value: &Affine, place: usize, channel: usize, [min, max]: [f64; 2]) -> Interval {
    let others = value.terms.iter().enumerate().filter(|&(other, _)| other != place);
    let [least, most] = others.fold([value.offset[channel]; 2], |[least, most], (_, other)| {
        let [low, high] = other.range(channel);
        [least + low, most + high]
    });
    let Term { integer, scale, .. } = &value.terms[place];
    if scale[channel] == 0.0 {
        return Interval::point(0).within(integer.bounds[channel]);
    }
    let [a, b] = [min - most, max - least].map(|end| end / scale[channel]);
    Interval { min: a.min(b).floor() as i64, max: a.max(b).ceil() as i64 }
        .within(integer.bounds[channel])
}

/// The term within its `useful` bounds, if they are `worthwhile` times narrower than its own.
fn clamped(code: &mut IntegerCode, term: Term, useful: &[Interval], worthwhile: f64) -> Term {
    let overshoots = |bounds: &[Interval]| {
        let weight = |bounds: &[Interval]| {
            let sizes = bounds.iter().zip(&term.scale).map(|(b, s)| b.magnitude() as f64 * s.abs());
            sizes.fold(0.0, f64::max)
        };
        weight(bounds) > worthwhile * weight(useful)
    };
    if !overshoots(&term.integer.bounds) {
        return term;
    }
    let hull = Interval::hull(useful.iter().copied());
    if !overshoots(&Vec::from_iter(term.integer.bounds.iter().map(|own| own.within(hull)))) {
        return Term { integer: code.clamp(term.integer, hull, 32), kind: TermKind::Plain, ..term };
    }
    // A clamp instruction has one bound for all channels. Two maxima can have one for each, and
    // leave the integer negated.
    let ends =
        |end: fn(&Interval) -> i64| BoundedInt::constant(&Vec::from_iter(useful.iter().map(end)));
    let raised = code.binary(StepOp::Max, &term.integer, &ends(|own| own.min), 32);
    let negated = code.scale(raised, -1, 32);
    let integer = code.binary(StepOp::Max, &negated, &ends(|own| -own.max), 32);
    Term { integer, scale: term.scale.iter().map(|scale| -scale).collect(), kind: TermKind::Plain }
}
