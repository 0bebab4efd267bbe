//! Logarithms, and the functions that are made from them or from an exact comparison.

use super::range_reduction::{Factor, RangeReduction, TOP_EXPONENT};
use super::{LEAST, MOST, exp, polynomial, quotient};
use crate::graph::{Code, Function, Operand, Requirement, StepOp};
use std::f64::consts::{LN_2, SQRT_2};

pub const LOGARITHM: Requirement = Requirement { recipe: "logarithm", min: LEAST, max: MOST };

/// Chebyshev fits, lowest power first: `ln(1 + u) / u` for `1 + u` from √½ to √2, and
/// `−ln(1 − s) / s` for `s` from 0 to ½.
#[rustfmt::skip]
const NEAR_ONE: [f64; 8] = [
    0.9999999425, -0.5000036309, 0.3333511414, -0.2497007169,
    0.1989856505, -0.172470133, 0.162341898, -0.1013405675,
];
#[rustfmt::skip]
const BELOW_ONE: [f64; 8] = [
    0.999999851, 0.5000368277, 0.3318536222, 0.2723574415,
    0.03741236526, 0.787194732, -1.084089231, 1.186379938,
];

/// `ln x`, from the exponent and the mantissa of `x`.
pub fn log(code: &mut Code, x: &Operand) -> Operand {
    if code.keeps_functions() {
        return code.function(Function::Log, x);
    }
    let unit = 2f64.powi(TOP_EXPONENT);
    let reduction = RangeReduction::plan(1, (unit * SQRT_2 / f64::from(LEAST)).log2(), 1.0);
    let checked = code.checked_mul(x, 1.0, LOGARITHM);
    let mut octaves = Operand::from(f64::from(TOP_EXPONENT));
    let reduced =
        reduction.run(code, checked, unit * SQRT_2, |code, Factor { value, exponent }| {
            let excess = code.sub(value, 1.0);
            let taken = code.min(excess, f64::from(exponent));
            octaves = code.sub(&octaves, taken);
        });
    let mantissa = code.mul(reduced, unit.recip());
    let u = code.sub(mantissa, 1.0);
    let ratio = polynomial(code, &u, &NEAR_ONE);
    let fine = code.mul(ratio, u);
    let coarse = code.mul(octaves, LN_2);
    code.add(fine, coarse)
}

/// `xᵖ` for an `x` that is not negative. `floor` is [`LEAST`] where `x` may be zero, and else 0.
pub fn power(code: &mut Code, x: &Operand, p: &Operand, floor: &Operand) -> Operand {
    let base = code.add(x, floor);
    let logarithm = log(code, &base);
    let scaled = code.mul(logarithm, p);
    exp(code, &scaled)
}

/// `ln(1 + eˣ)`, as `max(x, 0) − ln(1 − σ(−|x|))`.
pub fn softplus(code: &mut Code, x: &Operand) -> Operand {
    let magnitude = code.abs(x);
    let negated = code.neg(magnitude);
    let s = code.apply(StepOp::Sigmoid, negated);
    let ratio = polynomial(code, &s, &BELOW_ONE);
    let curve = code.mul(ratio, s);
    let ramp = code.max(x, 0.0);
    code.add(curve, ramp)
}

/// `eˣ − 1` for `x ≤ 0`, as `2t / (1 − t)` with `t = tanh(x/2)`.
pub fn decay_less_one(code: &mut Code, x: &Operand) -> Operand {
    let range = Requirement { recipe: "exponential", min: 1.0, max: 2.0 };
    let half = code.mul(x, 0.5);
    let t = code.apply(StepOp::Tanh, half);
    let divisor = code.sub(1.0, &t);
    let share = quotient(code, 2.0, &divisor, range.min, range);
    code.mul(t, share)
}

/// Exactly 1 where `x > 0`, however slightly, and 0 elsewhere.
pub fn is_positive(code: &mut Code, x: &Operand) -> Operand {
    let steep = (0..2).fold(code.max(x, 0.0), |value, _| code.mul(value, 2f64.powi(100)));
    code.min(steep, 1.0)
}
