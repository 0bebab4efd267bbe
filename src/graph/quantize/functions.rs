//! Exponentials, logarithms, roots, division and the error function, in integer steps.
//!
//! Each splits its argument into an exponent and a mantissa, takes a polynomial of the mantissa,
//! and shifts that by the exponent. Clamps that never act keep the steps within the overflow proof.

use super::affine::{Affine, largest};
use super::equalization::Equalization;
use super::fixed_point::{INNER_BITS, Scaled, Writer};
use super::interval::Interval;
use super::polynomial::polynomial;
use super::requantize::Target;
use super::steps::{Integer, Steps};
use crate::graph::recipes::{GELU_CUBIC, GELU_LINEAR};
use crate::graph::{Function, StepOp};
use std::f64::consts::{LN_2, SQRT_2};

/// The fraction bits of a power of two's exponent, which leave four for its whole part.
const EXPONENT_FRACTION_BITS: u32 = 11;
/// What stands for 1 in a polynomial's result. The rest of 16 bits is room for its error.
const ONE: f64 = 32_000.0;
/// An argument is lifted until it is just below this power of two.
const TOP_BITS: u32 = 30;
/// The bits of an argument that is a sum, which leave its terms room to pass it.
const FINE_BITS: u32 = 25;
const MANTISSA_BITS: u32 = 15;
/// An argument this many octaves below the top of its range is the least that counts.
const DIVISOR_OCTAVES: u32 = 16;
const INVERSE_ROOT_OCTAVES: u32 = 22;
/// Past this the error function is 1, to 16 bits.
const ERF_LIMIT: f64 = 3.5;

/// A positive value: `unit * mantissa * 2^exponent`.
struct Split {
    /// Less the middle of `window`, since a polynomial around zero has small coefficients.
    mantissa: Integer,
    window: Interval,
    /// In steps of the `degree` that was asked for, from 0 to `largest_exponent`.
    exponent: Integer,
    largest_exponent: u32,
    unit: f64,
}

impl Split {
    fn of_mantissa(
        &self,
        steps: &mut Steps,
        degree: usize,
        function: impl Fn(f64) -> f64,
    ) -> Integer {
        let centre = self.window.middle();
        let domain = self.window.plus(Interval::point(-centre));
        polynomial(steps, &self.mantissa, domain, degree, |x| function(x + centre as f64))
    }
}

impl Writer {
    /// `reach` is that of the result.
    pub(super) fn function(
        &mut self,
        function: Function,
        left: Affine,
        right: Option<Affine>,
        reach: Option<f64>,
    ) -> Option<Affine> {
        match function {
            Function::Exp => self.exp(left, reach),
            Function::Erf => self.erf(left),
            Function::Log => self.log(&left),
            Function::Root => self.root(&left),
            Function::InverseRoot => self.inverse_root(&left),
            Function::Quotient => self.quotient(&left, &right?),
        }
    }

    /// `e^top · 2^−t`, where `t` counts octaves down from the largest result.
    fn exp(&mut self, x: Affine, reach: Option<f64>) -> Option<Affine> {
        let top = x.range()[1].min(reach.map_or(f64::INFINITY, f64::ln));
        let one = 1i64 << EXPONENT_FRACTION_BITS;
        let octaves = x.shifted(-top).scaled(-1.0 / LN_2).at_least(0.0);
        let t = self.inner(&octaves, 1.0 / one as f64)?;

        let steps = &mut self.steps;
        let whole = steps.shift_right(t.clone(), EXPONENT_FRACTION_BITS, INNER_BITS);
        let floor = steps.scale(whole.clone(), one, INNER_BITS);
        let fraction = steps.binary(StepOp::Sub, &t, &floor, INNER_BITS);
        let domain = Interval { min: 0, max: one };
        let fraction = steps.clamp(fraction, domain, INNER_BITS);
        let power = polynomial(steps, &fraction, domain, 3, |f| ONE * libm::exp2(-f / one as f64));
        let result = steps.binary(StepOp::ShiftRight, &power, &whole, INNER_BITS);
        Some(Affine::of_integer(result, libm::exp(top) / ONE, 0))
    }

    /// The `tanh` of a cubic, as in the usual form of Gelu.
    fn erf(&mut self, x: Affine) -> Option<Affine> {
        let x = self.settled(&x.at_least(-ERF_LIMIT).at_most(ERF_LIMIT))?;
        let square = self.product(&x, &x)?;
        let factor = square.scaled(2.0 * SQRT_2 * GELU_CUBIC).shifted(SQRT_2 * GELU_LINEAR);
        let cubic = self.product(&x, &factor)?;
        self.curve(StepOp::Tanh, &cubic)
    }

    /// `ln unit + ln mantissa + exponent · ln 2`.
    fn log(&mut self, x: &Affine) -> Option<Affine> {
        let (integer, units) = self.log_argument(x)?;
        let split = self.split(&Scaled { integer, scale: 1.0 }, 1, TOP_BITS);
        let least = split.window.min as f64;
        let steps = &mut self.steps;
        let fine = split.of_mantissa(steps, 4, |mantissa| ONE * libm::log(mantissa / least));
        let coarse = steps.scale(split.exponent, (ONE * LN_2).round() as i64, 32);
        let sum = steps.binary(StepOp::Add, &fine, &coarse, 32);
        let offset = units.iter().map(|unit| libm::log(unit * split.unit * least)).collect();
        Some(Affine::of_integer(sum, 1.0 / ONE, 0).plus(Affine::constant(offset)))
    }

    /// An integer that fills [`TOP_BITS`], and what 1 stands for in each channel. A logarithm needs
    /// the lowest bits of a sum, which a multiplier would cost, and takes any unit as an addend.
    fn log_argument(&mut self, x: &Affine) -> Option<(Integer, Vec<f64>)> {
        let top = f64::from(1u32 << (TOP_BITS - 1));
        let channels = x.offset.len();
        let term = match &x.terms[..] {
            [term] if term.scale.iter().all(|&scale| scale > 0.0) => term,
            _ => {
                let scale = fine_unit(x);
                let bounded = x.clone().at_least(0.0).at_most(4.0 * x.magnitude());
                let target = Target { scale, zero_point: 0, bits: 32 };
                let integer = self.equalize(&bounded, target, &Equalization::neutral(channels))?;
                return Some((integer, vec![scale; channels]));
            }
        };
        let addends = Vec::from_iter(x.offset.iter().zip(&term.scale).map(|(x, unit)| x / unit));
        let size = term.integer.hull().magnitude().max(1) as f64 + largest(&addends);
        let gain = (top / size).log2().floor();
        let steps = &mut self.steps;
        let lifted = if gain >= 0.0 {
            steps.scale(term.integer.clone(), gain.exp2() as i64, 32)
        } else {
            steps.shift_right(term.integer.clone(), (-gain as u32).min(TOP_BITS), 32)
        };
        let units = Vec::from_iter(term.scale.iter().map(|scale| scale / gain.exp2()));
        let addends = Vec::from_iter(addends.iter().map(|x| (x * gain.exp2()).round() as i64));
        let sum = steps.add_constant(lifted, &addends);
        let limits = |unit: &f64| {
            let [min, max] = x.clamp.map(|end| (end / unit).round().clamp(0.0, top) as i64);
            Interval { min, max }
        };
        let limits = Vec::from_iter(units.iter().map(limits));
        Some((steps.clamp_channels(sum, &limits, 32), units))
    }

    fn root(&mut self, x: &Affine) -> Option<Affine> {
        let argument = self.argument(&x.clone().at_least(0.0))?;
        let split = self.split(&argument, 2, TOP_BITS);
        let top = f64::from(1u32 << MANTISSA_BITS);
        let steps = &mut self.steps;
        let root = split.of_mantissa(steps, 5, |mantissa| ONE * (mantissa / top).sqrt());
        let most = Integer::constant(&vec![split.largest_exponent.into(); root.bounds.len()]);
        let lifts = steps.binary(StepOp::Sub, &most, &split.exponent, 32);
        // This factor is 0 for the root of 0, which has no mantissa.
        let is_positive = steps.clamp(argument.integer, Interval { min: 0, max: 1 }, 32);
        let factor = steps.scale(is_positive, 1 << MANTISSA_BITS, 32);
        let wide = steps.binary(StepOp::Mul, &root, &factor, 32);
        let result = steps.binary(StepOp::ShiftRight, &wide, &lifts, 32);
        let largest = (split.unit * top).sqrt() * f64::from(split.largest_exponent).exp2();
        Some(Affine::of_integer(result, largest / ONE / top, 0))
    }

    fn inverse_root(&mut self, x: &Affine) -> Option<Affine> {
        let argument = self.argument(x)?;
        let split = self.split(&argument, 2, INVERSE_ROOT_OCTAVES);
        let one = self.numerator(&Affine::constant(vec![1.0; x.offset.len()]))?;
        Some(self.over_root(one, split, 2))
    }

    fn quotient(&mut self, numerator: &Affine, divisor: &Affine) -> Option<Affine> {
        let mut numerator = self.numerator(numerator)?;
        let mut divisor = self.argument(divisor)?;
        if divisor.integer.hull().min < 0 {
            let steps = &mut self.steps;
            let sign = steps.clamp(divisor.integer.clone(), Interval { min: -1, max: 1 }, 32);
            divisor.integer = steps.binary(StepOp::Mul, &divisor.integer, &sign, 32);
            numerator.integer = steps.binary(StepOp::Mul, &numerator.integer, &sign, 32);
        }
        let split = self.split(&divisor, 1, DIVISOR_OCTAVES);
        Some(self.over_root(numerator, split, 1))
    }

    /// `numerator` over the first or second root of a value.
    fn over_root(&mut self, numerator: Scaled, split: Split, degree: u32) -> Affine {
        let root = |x: f64| if degree == 2 { x.sqrt() } else { x };
        let least = f64::from(1u32 << (MANTISSA_BITS - degree));
        let steps = &mut self.steps;
        let inverse = split.of_mantissa(steps, 3 + 2 * degree as usize, |m| ONE * root(least / m));
        let product = steps.binary(StepOp::Mul, &inverse, &numerator.integer, 32);
        let result = steps.binary(StepOp::ShiftRight, &product, &split.exponent, 32);
        Affine::of_integer(result, numerator.scale / ONE / root(split.unit * least), 0)
    }

    /// An integer that fills 16 bits, so that the shift after its product loses little.
    fn numerator(&mut self, value: &Affine) -> Option<Scaled> {
        let scale = (value.magnitude() / f64::from(i16::MAX)).max(f64::MIN_POSITIVE.sqrt());
        let integer = if value.is_constant() {
            let rounded = value.offset.iter().map(|value| (value / scale).round() as i64);
            Integer::constant(&rounded.collect::<Vec<_>>())
        } else if value.unit().is_some_and(|unit| unit > 4.0 * scale) {
            self.inner(value, scale)?
        } else {
            return self.settle(value);
        };
        Some(Scaled { integer, scale })
    }

    /// A 32-bit integer of at most [`TOP_BITS`], which keeps all the bits of a sum.
    fn argument(&mut self, value: &Affine) -> Option<Scaled> {
        let own = value.unit().filter(|_| value.terms[0].integer.bits == 32);
        let Some(unit) = own.or(self.equalization.as_ref().map(|_| fine_unit(value))) else {
            let Scaled { integer, scale } = self.settle(value)?;
            return Some(Scaled { integer: self.steps.resize(integer, 32), scale });
        };
        // A variance's headroom must be the square of its values'.
        let roomy = Affine { reach: value.reach.map(|reach| 2.0 * reach), ..value.clone() };
        let limit = roomy.magnitude();
        let excess = (limit / unit / f64::from((1 << TOP_BITS) - 1)).log2().ceil().max(0.0);
        let target = Target { scale: unit * excess.exp2(), zero_point: 0, bits: 32 };
        let integer = self.requantize(&roomy.at_least(-limit).at_most(limit), target)?;
        Some(Scaled { integer, scale: target.scale })
    }

    /// Lifts a value to the top `degree` octaves, in stages that each halve what may be left to do.
    fn split(&mut self, value: &Scaled, degree: u32, octaves: u32) -> Split {
        let steps = &mut self.steps;
        let most = value.integer.hull().max.clamp(1, (1 << TOP_BITS) - 1);
        let counted = Interval { min: (most >> octaves).max(1), max: most };
        let positive = steps.clamp(value.integer.clone(), counted, 32);
        let spare_bits = TOP_BITS - 1 - most.ilog2();
        let mut lifted = steps.scale(positive, 1 << spare_bits, 32);

        let largest_exponent = ((TOP_BITS - 1 - lifted.hull().min.ilog2()) / degree).max(1);
        let mut kept = lift(steps, &mut lifted, largest_exponent.div_ceil(2) * degree);
        for stage in 1..=largest_exponent.ilog2() {
            let undone = lift(steps, &mut lifted, (largest_exponent >> stage).div_ceil(2) * degree);
            kept = steps.binary(StepOp::Add, &kept, &undone, 32);
        }
        let window = Interval { min: 1 << (MANTISSA_BITS - degree), max: 1 << MANTISSA_BITS };
        let mantissa = steps.shift_right(lifted, TOP_BITS - MANTISSA_BITS, 32);
        let mantissa = steps.clamp(mantissa, window, 32);
        let gained = spare_bits + largest_exponent * degree;
        Split {
            mantissa: steps.offset(mantissa, -window.middle()),
            window,
            exponent: steps.shift_right(kept, degree - 1, 32),
            largest_exponent,
            unit: value.scale * (f64::from(TOP_BITS - MANTISSA_BITS) - f64::from(gained)).exp2(),
        }
    }
}

/// A unit in which a value has [`FINE_BITS`].
fn fine_unit(value: &Affine) -> f64 {
    let finest = (value.magnitude() / f64::from(1u32 << FINE_BITS)).max(f64::MIN_POSITIVE.sqrt());
    value.cheap_scale(finest)
}

/// Shifts `value` left by `gain` bits if it has room for them. Gives the bits that it did not shift.
fn lift(steps: &mut Steps, value: &mut Integer, gain: u32) -> Integer {
    let high = steps.shift_right(value.clone(), TOP_BITS - gain, 32);
    let is_high = steps.clamp(high, Interval { min: 0, max: 1 }, 32);
    let undone = steps.scale(is_high, gain.into(), 32);
    let liftable = Interval { min: 0, max: (1 << (TOP_BITS - gain)) - 1 };
    let low = steps.clamp(value.clone(), liftable, 32);
    let raised = steps.scale(low, 1 << gain, 32);
    let candidate = steps.binary(StepOp::ShiftRight, &raised, &undone, 32);
    *value = steps.binary(StepOp::Max, value, &candidate, 32);
    undone
}
