//! Exponentials, logarithms, roots, division and the error function, in integer steps.
//!
//! These work as a floating-point library does. The argument is split into an exponent and a
//! mantissa, a polynomial of the mantissa gives the digits, and a shift by the exponent gives the
//! size. There is no instruction that counts leading zeros, so the exponent is found by a binary
//! search without branches (see `split`). Some clamps here never act. They only tell the overflow
//! proof a bound that it cannot derive.

use super::affine::Affine;
use super::code::{BoundedInt, IntegerCode};
use super::polynomial::polynomial;
use super::requantize::Destination;
use super::{FixedPointWriter, ScaledInteger};
use crate::graph::quantize::Equalization;
use crate::graph::quantize::interval::Interval;
use crate::graph::quantize::quantization::{INNER_BITS, largest};
use crate::graph::recipes::{GELU_CUBIC, GELU_LINEAR};
use crate::graph::{Function, StepOp};
use std::f64::consts::{LN_2, SQRT_2};

/// The fraction bits of a power of two's exponent, which leave four for its whole part.
const EXPONENT_FRACTION_BITS: u32 = 11;
/// What stands for 1 in a polynomial's result. The rest of 16 bits is room for its error.
const ONE: f64 = 32_000.0;
/// An argument is shifted left until it is just below this power of two.
const TOP_BITS: u32 = 30;
/// The bits of an argument that is a sum. The rest is room for terms that are larger than their
/// sum.
const FINE_BITS: u32 = 25;
const MANTISSA_BITS: u32 = 15;
/// A divisor saturates this many octaves below the top of its range.
const DIVISOR_OCTAVES: u32 = 16;
/// The same for the argument of an inverse root.
const INVERSE_ROOT_OCTAVES: u32 = 22;
/// Past this the error function is 1, to 16 bits.
const ERF_LIMIT: f64 = 3.5;

/// A positive value as `unit * mantissa * 2^(degree * exponent)`. The degree is 2 under a square
/// root, whose result then needs a whole shift, and otherwise 1.
struct FloatParts {
    /// Held less the middle of `window`, since a polynomial around zero has small coefficients.
    mantissa: BoundedInt,
    /// The range of the mantissa.
    window: Interval,
    /// From 0 to `largest_exponent`.
    exponent: BoundedInt,
    largest_exponent: u32,
    unit: f64,
}

impl FloatParts {
    /// `function` of the mantissa, by a polynomial of this degree.
    fn of_mantissa(
        &self,
        code: &mut IntegerCode,
        degree: usize,
        function: impl Fn(f64) -> f64,
    ) -> BoundedInt {
        let centre = self.window.middle();
        let domain = self.window.plus(Interval::point(-centre));
        polynomial(code, &self.mantissa, domain, degree, |x| function(x + centre as f64))
    }
}

impl FixedPointWriter {
    /// `clip` is the magnitude at which the result may saturate.
    pub(super) fn function(
        &mut self,
        function: Function,
        left: Affine,
        right: Option<Affine>,
        clip: Option<f64>,
    ) -> Option<Affine> {
        match function {
            Function::Exp => self.exp(left, clip),
            Function::Erf => self.erf(left),
            Function::Log => self.log(&left),
            Function::Root => self.root(&left),
            Function::InverseRoot => self.inverse_root(&left),
            Function::Sign => self.sign(&left),
            Function::Quotient => self.quotient(&left, &right?),
        }
    }

    /// `e^top · 2^−t`, where `t` counts octaves down from the largest result.
    fn exp(&mut self, x: Affine, clip: Option<f64>) -> Option<Affine> {
        let top = x.range()[1].min(clip.map_or(f64::INFINITY, f64::ln));
        let one = 1i64 << EXPONENT_FRACTION_BITS;
        let octaves = x.shifted(-top).scaled(-1.0 / LN_2).at_least(0.0);
        let t = self.inner(&octaves, 1.0 / one as f64)?;

        let code = &mut self.code;
        let whole = code.shift_right(t.clone(), EXPONENT_FRACTION_BITS, INNER_BITS);
        let floor = code.scale(whole.clone(), one, INNER_BITS);
        let fraction = code.binary(StepOp::Sub, &t, &floor, INNER_BITS);
        let domain = Interval { min: 0, max: one };
        let fraction = code.clamp(fraction, domain, INNER_BITS);
        let power = polynomial(code, &fraction, domain, 3, |f| ONE * libm::exp2(-f / one as f64));
        let result = code.binary(StepOp::ShiftRight, &power, &whole, INNER_BITS);
        Some(Affine::of_integer(result, libm::exp(top) / ONE, 0))
    }

    /// Taken in the finest unit among the terms, so that two integers which differ never tie.
    fn sign(&mut self, x: &Affine) -> Option<Affine> {
        let units = x.terms.iter().flat_map(|term| &term.scale).map(|unit| unit.abs());
        let finest = units.filter(|&unit| unit > 0.0).reduce(f64::min).unwrap_or(1.0);
        let scale = finest.max(largest(&x.range()) / f64::from(1u32 << FINE_BITS));
        let integer = self.requantize(x, Destination { scale, zero_point: 0, bits: 32 })?;
        let sign = self.code.clamp(integer, Interval { min: -1, max: 1 }, INNER_BITS);
        Some(Affine::of_integer(sign, 1.0, 0))
    }

    /// The `tanh` of a cubic, as in the usual form of Gelu.
    fn erf(&mut self, x: Affine) -> Option<Affine> {
        let x = self.materialized(&x.at_least(-ERF_LIMIT).at_most(ERF_LIMIT))?;
        let square = self.product(&x, &x)?;
        let factor = square.scaled(2.0 * SQRT_2 * GELU_CUBIC).shifted(SQRT_2 * GELU_LINEAR);
        let cubic = self.product(&x, &factor)?;
        self.curve(StepOp::Tanh, &cubic)
    }

    /// `ln unit + ln mantissa + exponent · ln 2`.
    fn log(&mut self, x: &Affine) -> Option<Affine> {
        let (integer, units) = self.log_argument(x)?;
        let split = self.split(&ScaledInteger { integer, scale: 1.0 }, 1, TOP_BITS);
        let least = split.window.min as f64;
        let code = &mut self.code;
        let fine = split.of_mantissa(code, 4, |mantissa| ONE * libm::log(mantissa / least));
        let coarse = code.scale(split.exponent, (ONE * LN_2).round() as i64, 32);
        let sum = code.binary(StepOp::Add, &fine, &coarse, 32);
        let offset = units.iter().map(|unit| libm::log(unit * split.unit * least)).collect();
        Some(Affine::of_integer(sum, 1.0 / ONE, 0).plus(Affine::constant(offset)))
    }

    /// An integer that fills [`TOP_BITS`], and what 1 stands for in each channel. Near zero a
    /// logarithm needs the lowest bits of a sum, which rescaling would lose. It needs no common
    /// scale either, since a scale only adds a constant to it.
    fn log_argument(&mut self, x: &Affine) -> Option<(BoundedInt, Vec<f64>)> {
        let top = f64::from(1u32 << (TOP_BITS - 1));
        let channels = x.offset.len();
        let term = match &x.terms[..] {
            [term] if term.scale.iter().all(|&scale| scale > 0.0) => term,
            _ => {
                let scale = fine_unit(x);
                let bounded = x.clone().at_least(0.0).at_most(4.0 * x.magnitude());
                let destination = Destination { scale, zero_point: 0, bits: 32 };
                let integer =
                    self.equalize(&bounded, destination, &Equalization::neutral(channels))?;
                return Some((integer, vec![scale; channels]));
            }
        };
        let addends = Vec::from_iter(x.offset.iter().zip(&term.scale).map(|(x, unit)| x / unit));
        let size = term.integer.hull().magnitude().max(1) as f64 + largest(&addends);
        let gain = (top / size).log2().floor();
        let code = &mut self.code;
        let lifted = if gain >= 0.0 {
            code.scale(term.integer.clone(), gain.exp2() as i64, 32)
        } else {
            code.shift_right(term.integer.clone(), (-gain as u32).min(TOP_BITS), 32)
        };
        let units = Vec::from_iter(term.scale.iter().map(|scale| scale / gain.exp2()));
        let addends = Vec::from_iter(addends.iter().map(|x| (x * gain.exp2()).round() as i64));
        let sum = code.add_constant(lifted, &addends);
        let limits = |unit: &f64| {
            let [min, max] = x.clamp.map(|end| (end / unit).round().clamp(0.0, top) as i64);
            Interval { min, max }
        };
        let limits = Vec::from_iter(units.iter().map(limits));
        Some((code.clamp_channels(sum, &limits, 32), units))
    }

    fn root(&mut self, x: &Affine) -> Option<Affine> {
        let argument = self.argument(&x.clone().at_least(0.0))?;
        let split = self.split(&argument, 2, TOP_BITS);
        let top = f64::from(1u32 << MANTISSA_BITS);
        let code = &mut self.code;
        let root = split.of_mantissa(code, 5, |mantissa| ONE * (mantissa / top).sqrt());
        let most = BoundedInt::constant(&vec![split.largest_exponent.into(); root.bounds.len()]);
        let lifts = code.binary(StepOp::Sub, &most, &split.exponent, 32);
        // This factor is 0 for the root of 0, which has no mantissa.
        let is_positive = code.clamp(argument.integer, Interval { min: 0, max: 1 }, 32);
        let factor = code.scale(is_positive, 1 << MANTISSA_BITS, 32);
        let wide = code.binary(StepOp::Mul, &root, &factor, 32);
        let result = code.binary(StepOp::ShiftRight, &wide, &lifts, 32);
        let largest = (split.unit * top).sqrt() * f64::from(split.largest_exponent).exp2();
        Some(Affine::of_integer(result, largest / ONE / top, 0))
    }

    fn inverse_root(&mut self, x: &Affine) -> Option<Affine> {
        let argument = self.argument(x)?;
        let octaves = if self.has_fine_variance { TOP_BITS } else { INVERSE_ROOT_OCTAVES };
        let split = self.split(&argument, 2, octaves);
        let one = self.numerator(&Affine::constant(vec![1.0; x.offset.len()]))?;
        Some(self.over_root(one, split, 2))
    }

    fn quotient(&mut self, numerator: &Affine, divisor: &Affine) -> Option<Affine> {
        let mut numerator = self.numerator(numerator)?;
        let mut divisor = self.argument(divisor)?;
        if divisor.integer.hull().min < 0 {
            let code = &mut self.code;
            let sign = code.clamp(divisor.integer.clone(), Interval { min: -1, max: 1 }, 32);
            divisor.integer = code.binary(StepOp::Mul, &divisor.integer, &sign, 32);
            numerator.integer = code.binary(StepOp::Mul, &numerator.integer, &sign, 32);
        }
        let split = self.split(&divisor, 1, DIVISOR_OCTAVES);
        Some(self.over_root(numerator, split, 1))
    }

    /// `numerator` over the first or second root of a value.
    fn over_root(&mut self, numerator: ScaledInteger, split: FloatParts, degree: u32) -> Affine {
        let root = |x: f64| if degree == 2 { x.sqrt() } else { x };
        let least = f64::from(1u32 << (MANTISSA_BITS - degree));
        let code = &mut self.code;
        let inverse = split.of_mantissa(code, 3 + 2 * degree as usize, |m| ONE * root(least / m));
        let product = code.binary(StepOp::Mul, &inverse, &numerator.integer, 32);
        let result = code.binary(StepOp::ShiftRight, &product, &split.exponent, 32);
        Affine::of_integer(result, numerator.scale / ONE / root(split.unit * least), 0)
    }

    /// An integer that fills 16 bits, so that the shift after its product loses little.
    fn numerator(&mut self, value: &Affine) -> Option<ScaledInteger> {
        let scale = (value.magnitude() / f64::from(i16::MAX)).max(f64::MIN_POSITIVE.sqrt());
        let integer = if value.is_constant() {
            let rounded = value.offset.iter().map(|value| (value / scale).round() as i64);
            BoundedInt::constant(&rounded.collect::<Vec<_>>())
        } else if value.unit().is_some_and(|unit| unit > 4.0 * scale) {
            self.inner(value, scale)?
        } else {
            return self.materialize(value);
        };
        Some(ScaledInteger { integer, scale })
    }

    /// A 32-bit integer of at most [`TOP_BITS`], which keeps all the bits of a sum.
    fn argument(&mut self, value: &Affine) -> Option<ScaledInteger> {
        let unit = match value.unit() {
            Some(unit) if value.terms[0].integer.bits == 32 => unit,
            _ if self.equalization.is_some() => fine_unit(value),
            _ => {
                let ScaledInteger { integer, scale } = self.materialize(value)?;
                return Some(ScaledInteger { integer: self.code.resize(integer, 32), scale });
            }
        };
        // The argument may be a variance, whose headroom must be the square of its values'.
        let roomy = Affine { clip: value.clip.map(|clip| 2.0 * clip), ..value.clone() };
        let limit = roomy.magnitude();
        let excess = (limit / unit / f64::from((1 << TOP_BITS) - 1)).log2().ceil().max(0.0);
        let destination = Destination { scale: unit * excess.exp2(), zero_point: 0, bits: 32 };
        let integer = self.requantize(&roomy.at_least(-limit).at_most(limit), destination)?;
        Some(ScaledInteger { integer, scale: destination.scale })
    }

    /// Shifts the value left until it lies in the top `degree` octaves, in stages that each try
    /// half the shift of the one before. Values more than `octaves` below the largest saturate.
    fn split(&mut self, value: &ScaledInteger, degree: u32, octaves: u32) -> FloatParts {
        debug_assert!(matches!(degree, 1 | 2), "the exponent is divided by a shift of degree - 1");
        let code = &mut self.code;
        let most = value.integer.hull().max.clamp(1, (1 << TOP_BITS) - 1);
        let counted = Interval { min: (most >> octaves).max(1), max: most };
        let positive = code.clamp(value.integer.clone(), counted, 32);
        let spare_bits = TOP_BITS - 1 - most.ilog2();
        let mut lifted = code.scale(positive, 1 << spare_bits, 32);

        let largest_exponent = ((TOP_BITS - 1 - lifted.hull().min.ilog2()) / degree).max(1);
        let mut skipped_bits =
            shift_left_if_room(code, &mut lifted, largest_exponent.div_ceil(2) * degree);
        for stage in 1..=largest_exponent.ilog2() {
            let skipped = shift_left_if_room(
                code,
                &mut lifted,
                (largest_exponent >> stage).div_ceil(2) * degree,
            );
            skipped_bits = code.binary(StepOp::Add, &skipped_bits, &skipped, 32);
        }
        let window = Interval { min: 1 << (MANTISSA_BITS - degree), max: 1 << MANTISSA_BITS };
        let mantissa = code.shift_right(lifted, TOP_BITS - MANTISSA_BITS, 32);
        let mantissa = code.clamp(mantissa, window, 32);
        let gained = spare_bits + largest_exponent * degree;
        FloatParts {
            mantissa: code.offset(mantissa, -window.middle()),
            window,
            exponent: code.shift_right(skipped_bits, degree - 1, 32),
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

/// Shifts `value` left by `gain` bits in the elements that have room. The result is 0 for those,
/// and `gain` for the others.
fn shift_left_if_room(code: &mut IntegerCode, value: &mut BoundedInt, gain: u32) -> BoundedInt {
    let high = code.shift_right(value.clone(), TOP_BITS - gain, 32);
    let is_high = code.clamp(high, Interval { min: 0, max: 1 }, 32);
    let skipped = code.scale(is_high, gain.into(), 32);
    let liftable = Interval { min: 0, max: (1 << (TOP_BITS - gain)) - 1 };
    let low = code.clamp(value.clone(), liftable, 32);
    let raised = code.scale(low, 1 << gain, 32);
    let candidate = code.binary(StepOp::ShiftRight, &raised, &skipped, 32);
    *value = code.binary(StepOp::Max, value, &candidate, 32);
    skipped
}
