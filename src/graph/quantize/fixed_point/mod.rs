//! Rewrites a real expression as integer steps.
//!
//! Translating each step on its own would round after each, and cost a multiply and a shift each
//! time. So a real value is kept as an [`Affine`] form: a sum of integers times scales, plus an
//! offset, clamped. Scalings, sums and clamps only edit that form, and emit nothing. Steps are
//! emitted when a plain integer is needed: for the result, a product of two tensors, a function, or
//! a sum with a value that is clamped. The form is then *materialized* by one `requantize`, inside
//! the expression to 16 bits. `relu(0.5 * sum + residual)` thus rounds just once.
//!
//! | Module | Holds |
//! |---|---|
//! | `affine` | The forms |
//! | `code` | Integer steps, each with its bounds and so its width |
//! | `requantize`, `early_clamp` | From a form to one integer |
//! | `functions`, `polynomial` | Exponentials, logarithms, roots and division |
//!
//! A method that returns `None` has found that 32 bits are not enough.

mod affine;
mod code;
mod early_clamp;
mod functions;
mod polynomial;
mod requantize;
#[cfg(test)]
mod tests;

pub use affine::{Affine, Term, TermKind};
pub use code::{BoundedInt, IntegerCode};
pub use requantize::LayerAdjustment;

use super::Precision;
use super::equalization::{Equalization, gains_up_to};
use super::quantization::{INNER_BITS, largest};
use crate::graph::{Expr, Operand, Quantization, Step, StepOp};
use early_clamp::clamp_early;
use requantize::{Destination, requantize, requantize_channels};

/// `vsigm` and `vtanh` read this many integer bits, the sign included.
const CURVE_INTEGER_BITS: u8 = 4;
/// A scale may be this much too fine, since `i16` has one more value below zero than above.
const NEARLY: f64 = 0.9999;

/// The format that a tensor is to have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    /// Exactly this.
    Given(Quantization),
    /// 16 bits, in whichever scale is cheapest and holds the magnitude `clip`. Without one, it
    /// holds every possible result.
    Wide { clip: Option<f64> },
    /// A product keeps all its 32 bits.
    Exact,
}

impl Format {
    /// One that meets it, for a tensor that no expression makes.
    pub fn quantization(self) -> Option<Quantization> {
        match self {
            Format::Given(quantization) => Some(quantization),
            Format::Wide { clip } => Some(Quantization::symmetric(clip?, INNER_BITS)),
            Format::Exact => None,
        }
    }
}

/// The integer form of an expression.
#[derive(Debug)]
pub struct FixedPointExpr {
    /// It has no steps if the result is one of the operands as it is.
    pub expr: Expr,
    pub result: BoundedInt,
    pub quantization: Quantization,
    /// What the layer whose sum it reads must change, if it reads one.
    pub adjustment: Option<LayerAdjustment>,
}

/// An integer, and the real value that 1 stands for.
#[derive(Debug, Clone)]
pub struct ScaledInteger {
    pub integer: BoundedInt,
    pub scale: f64,
}

/// Writes one expression.
pub struct FixedPointWriter {
    code: IntegerCode,
    precision: Precision,
    adjustment: Option<LayerAdjustment>,
    /// The forms that have been materialized, so that none is twice.
    materialized: Vec<(Affine, ScaledInteger)>,
    /// That of the result. If there is one, values inside the expression get a scale for each
    /// channel too.
    equalization: Option<Equalization>,
    /// The forms that have been materialized in that way.
    materialized_by_channel: Vec<(Affine, Term)>,
    /// Whether the argument of an inverse root needs all its bits.
    pub has_fine_variance: bool,
}

impl FixedPointWriter {
    pub fn new(precision: Precision) -> Self {
        Self {
            code: IntegerCode::default(),
            precision,
            adjustment: None,
            materialized: Vec::new(),
            equalization: None,
            materialized_by_channel: Vec::new(),
            has_fine_variance: false,
        }
    }

    /// For an expression that reads or makes a tensor which 16 bits in one scale would not hold.
    pub fn equalizing(result: Equalization) -> Self {
        Self { equalization: Some(result), ..Self::new(Precision::Mixed) }
    }

    /// The integer form of `real`. If that has no steps, it stands for its only operand. `clips`
    /// has the magnitude at which each step's result may saturate, where that is known.
    pub fn write(
        mut self,
        real: &Expr,
        operands: Vec<Affine>,
        clips: &[Option<f64>],
        format: Format,
    ) -> Option<FixedPointExpr> {
        let value = self.expression(real, operands, clips)?;
        let quantization = self.quantization(&value, format);
        let Quantization { scale, zero_point, bits } = quantization;
        let destination = Destination { scale: scale.into(), zero_point, bits };
        let result = match self.equalization.clone() {
            Some(equalization) => self.equalize(&value, destination, &equalization)?,
            None => self.requantize(&value, destination)?,
        };
        let mut expr = self.code.expr;
        expr.steps.truncate(if let Operand::Step(last) = result.operand { last + 1 } else { 0 });
        Some(FixedPointExpr { expr, result, quantization, adjustment: self.adjustment })
    }

    /// The quantization in which `value` meets the format.
    fn quantization(&self, value: &Affine, format: Format) -> Quantization {
        let centred = |scale: f64, bits| Quantization {
            scale: (scale as f32).max(f32::MIN_POSITIVE),
            zero_point: 0,
            bits,
        };
        match format {
            Format::Given(quantization) => quantization,
            _ if self.precision == Precision::EightBit => {
                Quantization::covering(value.range(), INNER_BITS)
            }
            Format::Exact if let Some(scale) = exact_scale(value) => centred(scale, 32),
            Format::Exact => centred(self.inner_scale(value), INNER_BITS),
            Format::Wide { clip } => {
                centred(self.inner_scale(&Affine { clip, ..value.clone() }), INNER_BITS)
            }
        }
    }

    fn expression(
        &mut self,
        real: &Expr,
        operands: Vec<Affine>,
        clips: &[Option<f64>],
    ) -> Option<Affine> {
        let channels = operands.first()?.offset.len();
        let mut inputs = Vec::new();
        for (place, value) in operands.into_iter().enumerate() {
            inputs.push(self.shareable(value, real, &Operand::Input(place))?);
        }
        let mut results: Vec<Affine> = Vec::new();
        for step in &real.steps {
            let value_of = |operand: &Operand| match operand {
                Operand::Input(place) => inputs[*place].clone(),
                Operand::Step(index) => results[*index].clone(),
                Operand::Scalar(value) => Affine::constant(vec![*value; channels]),
                Operand::Channel(values) => Affine::constant(values.to_vec()),
            };
            let clip = clips.get(results.len()).copied().flatten();
            let left = value_of(&step.left);
            let right = step.right.as_ref().map(value_of);
            let value = self.step(step, left, right, clip)?;
            let value = Affine { clip: clip.or(value.clip), ..value };
            results.push(self.shareable(value, real, &Operand::Step(results.len()))?);
        }
        results.pop().or(inputs.pop())
    }

    fn step(
        &mut self,
        step: &Step,
        left: Affine,
        right: Option<Affine>,
        clip: Option<f64>,
    ) -> Option<Affine> {
        match (step.op, right) {
            (StepOp::Function(function), right) => self.function(function, left, right, clip),
            (StepOp::Sub, Some(right)) if left.is_constant() => self.add(right.negated(), left),
            (op, Some(right)) if left.is_constant() => self.binary(op, right, left),
            (op, Some(right)) => self.binary(op, left, right),
            (op, None) => self.unary(op, left),
        }
    }

    /// A layer is adjusted to suit one requantization of its sum. So a form that holds a sum, and
    /// that several steps read, is materialized first.
    fn shareable(&mut self, value: Affine, real: &Expr, name: &Operand) -> Option<Affine> {
        let reads = real.steps.iter().flat_map(|step| step.operands());
        let is_shared = reads.filter(|&operand| operand == name).count() > 1;
        if is_shared && value.has_accumulator() { self.materialized(&value) } else { Some(value) }
    }

    fn unary(&mut self, op: StepOp, value: Affine) -> Option<Affine> {
        match op {
            StepOp::Relu => Some(value.at_least(0.0)),
            StepOp::AtLeast(bound) => Some(value.at_least(bound.into())),
            StepOp::AtMost(bound) => Some(value.at_most(bound.into())),
            // `vsigm` is still eleven steps from its limit where its argument saturates. This
            // identity reaches twice as far.
            StepOp::Sigmoid if self.precision == Precision::Mixed => {
                Some(self.curve(StepOp::Tanh, &value.scaled(0.5))?.scaled(0.5).shifted(0.5))
            }
            StepOp::Sigmoid | StepOp::Tanh => self.curve(op, &value),
            _ => None,
        }
    }

    /// A sigmoid or a tanh, whose instructions fix the scales of argument and result.
    fn curve(&mut self, op: StepOp, value: &Affine) -> Option<Affine> {
        let unit = |fraction_bits: u8| (-f64::from(fraction_bits)).exp2();
        let argument = self.inner(value, unit(INNER_BITS - CURVE_INTEGER_BITS))?;
        let result = self.code.push(op, &argument, None, INNER_BITS);
        Some(Affine::of_integer(result, unit(INNER_BITS - 1), 0))
    }

    /// `left` is not a constant.
    fn binary(&mut self, op: StepOp, left: Affine, right: Affine) -> Option<Affine> {
        match op {
            StepOp::Add => self.add(left, right),
            StepOp::Sub => self.add(left, right.negated()),
            StepOp::Mul if right.as_scalar().is_some() => Some(left.times(&right.offset)),
            StepOp::Mul if right.is_constant() => {
                // A 32-bit product leaves no bits for a multiplier that differs by channel.
                let is_full = |term: &Term| term.integer.bits == 32 && term.kind == TermKind::Plain;
                let left = match self.precision {
                    Precision::Mixed if left.terms.iter().any(is_full) => self.materialized(&left),
                    _ => self.unclamped(left),
                };
                Some(left?.times(&right.offset))
            }
            StepOp::Mul => self.product(&left, &right),
            StepOp::Max => self.max(left, right),
            _ => None,
        }
    }

    fn product(&mut self, left: &Affine, right: &Affine) -> Option<Affine> {
        let left = self.materialized_term(left)?;
        let right = self.materialized_term(right)?;
        let integer = self.code.push(StepOp::Mul, &left.integer, Some(&right.integer), INNER_BITS);
        let scale = left.scale.iter().zip(&right.scale).map(|(a, b)| a * b).collect();
        Some(Term { integer, scale, kind: TermKind::Plain }.into())
    }

    fn add(&mut self, left: Affine, right: Affine) -> Option<Affine> {
        if right.as_scalar().is_some() {
            return Some(left.plus(right));
        }
        Some(self.unclamped(left)?.plus(self.unclamped(right)?))
    }

    /// `max(a, b)` is `b + relu(a - b)`.
    fn max(&mut self, left: Affine, right: Affine) -> Option<Affine> {
        if let Some(bound) = right.as_scalar() {
            return Some(left.at_least(bound));
        }
        let (left, right) = if right.has_accumulator() { (right, left) } else { (left, right) };
        let right = self.unclamped(right)?;
        let excess = self.add(left, right.clone().negated())?.at_least(0.0);
        self.add(excess, right)
    }

    /// The same value as a form with no clamp, which can then be added to another.
    fn unclamped(&mut self, value: Affine) -> Option<Affine> {
        if value.is_clamped() { self.materialized(&value) } else { Some(value) }
    }

    /// The same value as a form of one 16-bit integer.
    fn materialized(&mut self, value: &Affine) -> Option<Affine> {
        Some(Affine { clip: value.clip, ..self.materialized_term(value)?.into() })
    }

    /// That integer, with a scale for each channel if the expression is equalized.
    fn materialized_term(&mut self, value: &Affine) -> Option<Term> {
        let channels = value.offset.len();
        if self.equalization.is_none() {
            let ScaledInteger { integer, scale } = self.materialize(value)?;
            return Some(Term { integer, scale: vec![scale; channels], kind: TermKind::Plain });
        }
        if let Some((_, known)) =
            self.materialized_by_channel.iter().find(|(form, _)| form == value)
        {
            return Some(known.clone());
        }
        let scale = self.inner_scale(value);
        let magnitudes = Vec::from_iter((0..channels).map(|at| largest(&value.channel_range(at))));
        let gains = gains_up_to(scale * f64::from(i16::MAX) / NEARLY, &magnitudes);
        let equalization = Equalization { gains, ..Equalization::neutral(channels) };
        let destination = Destination { scale, zero_point: 0, bits: INNER_BITS };
        let integer = self.equalize(value, destination, &equalization)?;
        let scale = equalization.gains.iter().map(|gain| scale / gain).collect();
        let term = Term { integer, scale, kind: TermKind::Plain };
        self.materialized_by_channel.push((value.clone(), term.clone()));
        Some(term)
    }

    /// That integer, with one scale.
    fn materialize(&mut self, value: &Affine) -> Option<ScaledInteger> {
        if let Some((_, known)) = self.materialized.iter().find(|(earlier, _)| earlier == value) {
            return Some(known.clone());
        }
        let scale = self.inner_scale(value);
        let scaled = ScaledInteger { integer: self.inner(value, scale)?, scale };
        self.materialized.push((value.clone(), scaled.clone()));
        Some(scaled)
    }

    /// A scale in which 16 bits hold the value. One that needs no rounding, or no multiplication,
    /// is preferred to the finest.
    fn inner_scale(&self, value: &Affine) -> f64 {
        let finest = (value.magnitude() / f64::from(i16::MAX)).max(f64::MIN_POSITIVE.sqrt());
        let exact = exact_scale(value).filter(|&scale| scale >= finest * NEARLY);
        // A clamp may let only zero through, as a dead ReLU does. What it clamps must still fit.
        if exact.is_none() && value.magnitude() == 0.0 && value.is_clamped() {
            return self.inner_scale(&value.clone().without_clamp());
        }
        if self.precision == Precision::EightBit {
            return exact.unwrap_or(finest);
        }
        exact.unwrap_or(value.cheap_scale(finest * NEARLY))
    }

    /// The value in 16 bits of this scale.
    fn inner(&mut self, value: &Affine, scale: f64) -> Option<BoundedInt> {
        self.requantize(value, Destination { scale, zero_point: 0, bits: INNER_BITS })
    }

    fn requantize(&mut self, value: &Affine, destination: Destination) -> Option<BoundedInt> {
        if self.equalization.is_some() {
            return self.equalize(value, destination, &Equalization::neutral(value.offset.len()));
        }
        let value = match self.precision {
            Precision::Mixed if destination.bits < 32 => {
                &clamp_early(&mut self.code, value.clone(), destination)
            }
            _ => value,
        };
        let (integer, adjustment) = requantize(&mut self.code, value, destination)?;
        self.adjustment = adjustment.or(self.adjustment.take());
        Some(integer)
    }

    fn equalize(
        &mut self,
        value: &Affine,
        destination: Destination,
        into: &Equalization,
    ) -> Option<BoundedInt> {
        let (integer, adjustment) = requantize_channels(&mut self.code, value, destination, into)?;
        self.adjustment = adjustment.or(self.adjustment.take());
        Some(integer)
    }
}

/// The scale of which every value of the form is a whole multiple, where that is plain to see.
fn exact_scale(value: &Affine) -> Option<f64> {
    let scale = value.unit()?;
    let [min, max] = value.range();
    let ends = value.clamp.iter().filter(|end| end.is_finite());
    let is_whole = |constant: &f64| (constant / scale - (constant / scale).round()).abs() < 1e-6;
    let fits = max.max(-min) / scale < f64::from(i32::MAX);
    (fits && value.offset.iter().chain(ends).all(is_whole)).then_some(scale)
}
