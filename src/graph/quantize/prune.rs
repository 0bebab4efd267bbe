//! Clamps a 32-bit term early, where its further values would only saturate the result.
//!
//! That changes no result, and frees the bits of its worst case for a finer multiplier.

use super::affine::{Affine, Role, Term};
use super::interval::Interval;
use super::requantize::Target;
use super::steps::{Integer, Steps};
use crate::graph::StepOp;

/// A clamp must shrink a range by this factor to be worth its steps.
const WORTHWHILE: f64 = 8.0;

pub fn prune(steps: &mut Steps, mut value: Affine, target: Target) -> Affine {
    // Beside a result of 32 bits, no term can be left any excess, and a rounding needs one bit.
    let is_full = target.bits == 32;
    let width = Interval::of_width(if is_full { 31 } else { target.bits });
    let worthwhile = if is_full { 1.0 } else { WORTHWHILE };
    let [min, max] = [width.min, width.max]
        .map(|end| (end - i64::from(target.zero_point)) as f64 * target.scale)
        .map(|end| end.clamp(value.clamp[0], value.clamp[1]));
    for place in 0..value.terms.len() {
        let term = &value.terms[place];
        if (term.integer.bits == 32 || is_full) && term.role != Role::OpenAccumulator {
            let useful = |channel| useful_values(&value, place, channel, [min, max]);
            let useful: Vec<_> = (0..value.offset.len()).map(useful).collect();
            value.terms[place] = clamped(steps, term.clone(), &useful, worthwhile);
        }
    }
    value
}

/// The integers of one term with which the form can lie in the range.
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

fn clamped(steps: &mut Steps, term: Term, useful: &[Interval], worthwhile: f64) -> Term {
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
        return Term { integer: steps.clamp(term.integer, hull, 32), role: Role::Plain, ..term };
    }
    // A clamp has one bound for all channels. Two maxima do with one for each, and change the sign.
    let ends =
        |end: fn(&Interval) -> i64| Integer::constant(&Vec::from_iter(useful.iter().map(end)));
    let raised = steps.binary(StepOp::Max, &term.integer, &ends(|own| own.min), 32);
    let negated = steps.scale(raised, -1, 32);
    let integer = steps.binary(StepOp::Max, &negated, &ends(|own| -own.max), 32);
    Term { integer, scale: term.scale.iter().map(|scale| -scale).collect(), role: Role::Plain }
}
