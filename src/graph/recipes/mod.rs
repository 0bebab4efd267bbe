//! Functions that the instruction set lacks, written in the steps that it has. These *recipes* are
//! for floats. Where [`Code::keeps_functions`], each leaves a [`Function`] for the quantizer
//! instead.
//!
//! The vector unit cannot divide, branch or read an exponent, so every element takes the same fixed
//! steps. Division and roots use Goldschmidt's form of Newton's iteration: to find `y / g`,
//! multiply both by a factor that brings `g` nearer to 1, until `g` is 1 and `y` is the answer.
//! Each step's factor is chosen for the range that `g` can still have. That shrinks a wide range 4
//! times a step for a quotient and 6.75 times for a root, where the usual constants give 2 and
//! 2.25. A range of many octaves is first narrowed by powers of two (`range_reduction`).
//!
//! A recipe is right only inside its [`Requirement`], which the simulator checks.

mod logarithm;
mod range_reduction;

pub use logarithm::{decay_less_one, is_positive, log, power, softplus};

use super::{Code, Function, Operand, Requirement, StepOp};
use range_reduction::{RangeReduction, TOP_EXPONENT};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The least and the greatest magnitude of an argument of which nothing more is known. They stay
/// about a thousand times inside the range of `f32`, to leave room for the steps in between.
pub const LEAST: f32 = 1e-35;
pub const MOST: f32 = 1e35;

/// Magnitudes of a divisor.
pub const RECIPROCAL: Requirement = Requirement { recipe: "reciprocal", min: LEAST, max: MOST };
pub const INVERSE_ROOT: Requirement = Requirement { recipe: "inverse square root", ..RECIPROCAL };
/// Below the range of [`INVERSE_ROOT`] the result is too small, but by less than 1e-17.
pub const ROOT: Requirement = Requirement { recipe: "square root", min: 0.0, max: MOST };
pub const EXP: Requirement = Requirement { recipe: "exponential", min: f32::MIN, max: 88.0 };
/// What a [`mask_bias`] can push to −∞. NaN and +∞ would give NaN.
pub const MASKING: Requirement =
    Requirement { recipe: "masking", min: f32::NEG_INFINITY, max: 3.4e38 };

/// A range of more octaves than this is first narrowed to [`NARROW_OCTAVES`].
const WIDE_OCTAVES: f64 = 20.0;
const NARROW_OCTAVES: f64 = 6.0;
/// The relative width of the range at which an iteration stops.
const TOLERANCE: f64 = 4e-6;
/// Keeps a step's factor clear of zero at the top of the range, whatever the rounding.
const MARGIN: f64 = 1.0 / 1024.0;

/// `Q`, lowest power first, of the minimax fit `Φ(x) ≈ σ(x·Q(x²))` for `x²` up to [`FIT_SQUARE`].
const NORMAL_FIT: [f64; 5] =
    [1.595704049, 7.287864749e-2, -2.286727504e-4, -6.386503171e-5, 2.346687412e-6];
const FIT_SQUARE: f64 = 36.0;
/// The coefficients of `x` and `x³` in the `tanh` form of Gelu.
pub const GELU_LINEAR: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
pub const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

/// Goldschmidt's iteration: steps `g ← g·(a − g)ᵖ` and `y ← y·(a − g)`. They leave `g / yᵖ` as it
/// is, and bring `g` ever nearer to a constant.
struct Iteration {
    /// `p`: 1 for a quotient, and 2 for a square root.
    power: i32,
    /// For each step, as if the greatest `g` before it were 1: its `a`, and the greatest `g` after
    /// it.
    steps: Vec<(f64, f64)>,
    /// The middle of the last range of `g`, as a share of that range's top.
    middle: f64,
}

impl Iteration {
    /// `bottom` is the least `g`, over the greatest.
    fn plan(power: i32, mut bottom: f64, tolerance: f64) -> Self {
        let mut steps = Vec::new();
        while steps.is_empty() || 1.0 - bottom > tolerance {
            // With this `a` both ends of the range go to one point.
            let a = 1.0 + (bottom + if power == 2 { bottom.sqrt() } else { 0.0 }).max(MARGIN);
            let next = |g: f64| g * (a - g).powi(power);
            let top = next(a / f64::from(power + 1));
            bottom = next(bottom).min(next(1.0)) / top;
            steps.push((a, top));
        }
        Self { power, steps, middle: (1.0 + bottom) / 2.0 }
    }

    /// The greatest `g` before each step, if `g` is to end at 1. The caller scales `g` to the
    /// first.
    fn tops(&self) -> Vec<f64> {
        let earlier = |top: &mut f64, &(_, gain): &(f64, f64)| {
            *top = (*top / gain).powf(1.0 / f64::from(self.power + 1));
            Some(*top)
        };
        let mut tops: Vec<_> = self.steps.iter().rev().scan(1.0 / self.middle, earlier).collect();
        tops.reverse();
        tops
    }

    fn run(&self, code: &mut Code, mut g: Operand, mut y: Operand, tops: &[f64]) -> Operand {
        for (&(a, _), top) in self.steps.iter().zip(tops) {
            let factor = code.sub(a * top, &g);
            y = code.mul(y, &factor);
            g = (0..self.power).fold(g, |g, _| code.mul(g, &factor));
        }
        y
    }
}

/// `numerator / x`, for `x` from `least` to the top of `range`.
pub fn quotient(
    code: &mut Code,
    numerator: impl Into<Operand>,
    x: &Operand,
    least: f32,
    range: Requirement,
) -> Operand {
    over_root(code, numerator.into(), x, 1, least, range)
}

/// `numerator` over the first or second root of `x`.
fn over_root(
    code: &mut Code,
    numerator: Operand,
    x: &Operand,
    power: i32,
    least: f32,
    range: Requirement,
) -> Operand {
    if code.keeps_functions() {
        let x = code.max(x, f64::from(least));
        if power == 1 {
            return code.quotient(numerator, x);
        }
        let inverse = code.function(Function::InverseRoot, x);
        return code.mul(inverse, numerator);
    }
    let root = |value: f64| value.powf(1.0 / f64::from(power));
    let least = f64::from(least);
    let most = f64::from(range.max);
    if (most / least).log2() <= WIDE_OCTAVES {
        let iteration = Iteration::plan(power, least / most, TOLERANCE);
        let tops = iteration.tops();
        let g = code.checked_mul(x, tops[0] / most, range);
        let y = code.mul(numerator, root(tops[0] / most));
        return iteration.run(code, g, y, &tops);
    }
    let most = most.max(1.0);
    let high = 2f64.powi(TOP_EXPONENT);
    let reduction = RangeReduction::plan(power, (most / least).log2(), NARROW_OCTAVES);
    let iteration = Iteration::plan(power, (-reduction.octaves).exp2(), TOLERANCE);
    let tops = iteration.tops();
    let raised = code.checked_mul(x, high / most, range);
    let mut y = code.mul(numerator, root(tops[0] / most));
    let reduced = reduction.run(code, raised, high, |code, factor| y = code.mul(&y, factor.value));
    let g = code.mul(reduced, tops[0] / high);
    iteration.run(code, g, y, &tops)
}

/// `1 / x`, for either sign.
pub fn reciprocal(code: &mut Code, x: &Operand) -> Operand {
    if code.keeps_functions() {
        return code.quotient(1.0, x);
    }
    let steep = code.mul(x, 1e38);
    let sign = code.apply(StepOp::Tanh, steep);
    let magnitude = code.mul(x, &sign);
    quotient(code, sign, &magnitude, RECIPROCAL.min, RECIPROCAL)
}

/// The range of a variance to which `epsilon` has been added.
pub fn variance_range(epsilon: f64) -> Requirement {
    Requirement {
        recipe: "inverse standard deviation",
        min: (epsilon as f32).max(LEAST),
        max: MOST,
    }
}

/// `1 / √x`.
pub fn inverse_root(code: &mut Code, x: &Operand, range: Requirement) -> Operand {
    over_root(code, 1.0.into(), x, 2, range.min.max(LEAST), range)
}

pub fn root(code: &mut Code, x: &Operand, range: Requirement) -> Operand {
    if code.keeps_functions() {
        return code.function(Function::Root, x);
    }
    let inverse = inverse_root(code, x, range);
    code.mul(x, inverse)
}

/// `xⁿ`, by squaring.
pub fn whole_power(code: &mut Code, x: &Operand, n: u32) -> Operand {
    (0..u32::BITS - n.leading_zeros()).rev().fold(1.0.into(), |power, bit| {
        let square = code.mul(&power, &power);
        if n >> bit & 1 == 1 { code.mul(square, x) } else { square }
    })
}

/// `x⁻ᵖ` for a positive `x` and `p`. Halves and quarters are roots, which cost less.
pub fn inverse_power(code: &mut Code, x: &Operand, p: f64, range: Requirement) -> Operand {
    if (4.0 * p).fract() != 0.0 {
        return power(code, x, &(-p).into(), &0.0.into());
    }
    let half = inverse_root(code, x, range);
    let halves = whole_power(code, &half, (2.0 * p) as u32);
    if (2.0 * p).fract() == 0.0 {
        return halves;
    }
    // A little wider, so that rounding cannot put the first root outside.
    let min = 0.9999 / range.max.sqrt();
    let max = 1.0001 / range.min.sqrt();
    let quarter = root(code, &half, Requirement { min, max, ..range });
    code.mul(halves, quarter)
}

/// `k·eˣ` and the constant `k`, for `x ≤ 0`: `σ(x) / σ(−x)`, whose divisor lies in `[½, 1]`.
pub fn scaled_decay(code: &mut Code, x: &Operand) -> (Operand, f64) {
    if code.keeps_functions() {
        let bounded = code.min(x, 0.0);
        return (code.function(Function::Exp, bounded), 1.0);
    }
    let iteration = Iteration::plan(1, 0.5, TOLERANCE);
    let mut tops = vec![1.0];
    for (place, (_, gain)) in iteration.steps.iter().enumerate() {
        tops.push(tops[place] * tops[place] * gain);
    }
    let numerator = code.apply(StepOp::Sigmoid, x);
    let divisor = code.sub(1.0, &numerator);
    let end = tops[iteration.steps.len()] * iteration.middle;
    (iteration.run(code, divisor, numerator, &tops), end)
}

/// `eˣ` as `(σ(x/8) / σ(−x/8))⁸`, which keeps the divisor's range narrow.
pub fn exp(code: &mut Code, x: &Operand) -> Operand {
    const SPLIT: u32 = 8;
    if code.keeps_functions() {
        return code.function(Function::Exp, x);
    }
    // Far below zero the result is 0 in any case, and −∞ must pass the check.
    let x = code.max(x, -1000.0);
    let part = code.checked_mul(&x, 1.0 / f64::from(SPLIT), EXP);
    let negated = code.neg(&part);
    let least = 1.0 / (1.0 + (f64::from(EXP.max) / f64::from(SPLIT)).exp());
    let iteration = Iteration::plan(1, least, TOLERANCE / 32.0);
    let tops = iteration.tops();
    let [g, y] = [negated, part].map(|argument| {
        let sigmoid = code.apply(StepOp::Sigmoid, argument);
        code.mul(sigmoid, tops[0])
    });
    let root = iteration.run(code, g, y, &tops);
    whole_power(code, &root, SPLIT)
}

/// `x·Q(x²)`, which goes on as a straight line past `square_limit`.
fn odd_polynomial(code: &mut Code, x: &Operand, q: &[f64], square_limit: f64) -> Operand {
    let square = code.mul(x, x);
    let square = code.min(square, square_limit);
    let sum = polynomial(code, &square, q);
    code.mul(sum, x)
}

/// `coefficients` has the lowest power first.
fn polynomial(code: &mut Code, x: &Operand, coefficients: &[f64]) -> Operand {
    let (&highest, lower) = coefficients.split_last().unwrap_or((&0.0, &[]));
    lower.iter().rev().fold(highest.into(), |sum: Operand, &coefficient| {
        let product = code.mul(sum, x);
        code.add(product, coefficient)
    })
}

/// `Φ(x)`, the standard normal distribution function.
pub fn normal_cdf(code: &mut Code, x: &Operand) -> Operand {
    if code.keeps_functions() {
        let argument = code.mul(x, FRAC_1_SQRT_2);
        let signed = code.function(Function::Erf, argument);
        let half = code.mul(signed, 0.5);
        return code.add(half, 0.5);
    }
    let logit = odd_polynomial(code, x, &NORMAL_FIT, FIT_SQUARE);
    code.apply(StepOp::Sigmoid, logit)
}

/// `erf(x) = 2Φ(√2·x) − 1`.
pub fn erf(code: &mut Code, x: &Operand) -> Operand {
    if code.keeps_functions() {
        return code.function(Function::Erf, x);
    }
    let q: Vec<_> = (0..).zip(NORMAL_FIT).map(|(k, c)| c * 2f64.powi(k) / 2f64.sqrt()).collect();
    let argument = odd_polynomial(code, x, &q, FIT_SQUARE / 2.0);
    code.apply(StepOp::Tanh, argument)
}

/// `(1 + tanh(linear·x + cubic·x³)) / 2`.
pub fn tanh_gate(code: &mut Code, x: &Operand, linear: f64, cubic: f64) -> Operand {
    // In fixed point, the error function is this very curve.
    let is_near = |given: f64, usual: f64| (given / usual - 1.0).abs() < 1e-3;
    if code.keeps_functions() && is_near(linear, GELU_LINEAR) && is_near(cubic, GELU_CUBIC) {
        return normal_cdf(code, x);
    }
    let logit = odd_polynomial(code, x, &[2.0 * linear, 2.0 * cubic], f64::INFINITY);
    code.apply(StepOp::Sigmoid, logit)
}

/// Exactly −1, 0 or 1, however small `x` is.
pub fn sign(code: &mut Code, x: &Operand) -> Operand {
    if code.keeps_functions() {
        return code.function(Function::Sign, x);
    }
    let steep = (0..2).fold(x.clone(), |value, _| code.mul(value, 2f64.powi(100)));
    let raised = code.max(steep, -1.0);
    code.min(raised, 1.0)
}

/// For a whole number that rounding may have moved by up to a quarter: exactly 1 if it is positive,
/// and otherwise 0.
pub fn is_one_or_more(code: &mut Code, x: &Operand) -> Operand {
    let steep = code.mul(x, 2.0);
    let centred = code.sub(steep, 0.5);
    code.unit_clamp(centred)
}

/// 0 where `keep` is 1, and −∞ where it is 0. For integers, the lowest float serves as −∞.
pub fn mask_bias(code: &mut Code, keep: &Operand) -> Operand {
    // Zero times infinity is NaN, so the infinity is reached by overflow.
    let dropped = code.sub(keep, 1.0);
    let large = code.mul(dropped, f64::from(f32::MAX));
    if code.keeps_functions() {
        return large;
    }
    code.mul(large, f64::from(f32::MAX))
}

#[cfg(test)]
mod tests;
