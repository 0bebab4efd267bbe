//! Rewrites a real expression as integer steps.
//!
//! Values stay affine forms for as long as they can. Where a step needs a plain integer (a product
//! of two tensors, a sigmoid, a sum with a clamped value), the form is *settled* into 16 bits.

use super::Precision;
use super::affine::{Affine, Role, Term, largest};
use super::equalization::{Equalization, gains_up_to};
use super::prune::prune;
use super::requantize::{Target, Tuning, requantize, requantize_channels};
use super::steps::{Integer, Steps};
use crate::graph::{Expr, Operand, Quantization, Step, StepOp};

/// The width of values inside an expression.
pub const INNER_BITS: u8 = 16;
/// `vsigm` and `vtanh` read this many integer bits, the sign included.
const CURVE_INTEGER_BITS: u8 = 4;
/// A scale this much finer than a range needs will do, since the integers' two ends differ.
const NEARLY: f64 = 0.9999;

/// What an expression's result is to be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Given(Quantization),
    /// 16 bits, in any scale that holds this magnitude. Without one, it holds every result.
    Wide {
        reach: Option<f64>,
    },
    /// A product keeps its 32 bits.
    Exact,
}

/// The integer form of an expression.
#[derive(Debug)]
pub struct FixedPoint {
    /// No steps at all mean that the result is an operand.
    pub expr: Expr,
    pub result: Integer,
    pub quantization: Quantization,
    /// Present if an accumulator is asked to change.
    pub tuning: Option<Tuning>,
}

/// An integer, and what 1 stands for.
#[derive(Debug, Clone)]
pub struct Scaled {
    pub integer: Integer,
    pub scale: f64,
}

pub struct Writer {
    pub(super) steps: Steps,
    precision: Precision,
    tuning: Option<Tuning>,
    settled: Vec<(Affine, Scaled)>,
    /// Present if values inside the expression get a scale for each channel. It is the result's.
    pub(super) equalization: Option<Equalization>,
    /// Forms that were settled in that way, and what became of them.
    settled_by_channel: Vec<(Affine, Term)>,
}

impl Writer {
    pub fn new(precision: Precision) -> Self {
        Self {
            steps: Steps::default(),
            precision,
            tuning: None,
            settled: Vec::new(),
            equalization: None,
            settled_by_channel: Vec::new(),
        }
    }

    /// For an expression that reads or makes tensors that 16 bits in one scale would not hold.
    pub fn equalizing(result: Equalization) -> Self {
        Self { equalization: Some(result), ..Self::new(Precision::Mixed) }
    }

    /// Without steps, `real` stands for its only operand. `reaches` are those of its steps, as far
    /// as they are known. Gives nothing where 32 bits are not enough.
    pub fn write(
        mut self,
        real: &Expr,
        operands: Vec<Affine>,
        reaches: &[Option<f64>],
        goal: Goal,
    ) -> Option<FixedPoint> {
        let value = self.expression(real, operands, reaches)?;
        let quantization = self.quantization(&value, goal);
        let Quantization { scale, zero_point, bits } = quantization;
        let target = Target { scale: scale.into(), zero_point, bits };
        let result = match self.equalization.clone() {
            Some(equalization) => self.equalize(&value, target, &equalization)?,
            None => self.requantize(&value, target)?,
        };
        let mut expr = self.steps.expr;
        expr.steps.truncate(if let Operand::Step(last) = result.operand { last + 1 } else { 0 });
        Some(FixedPoint { expr, result, quantization, tuning: self.tuning })
    }

    fn quantization(&self, value: &Affine, goal: Goal) -> Quantization {
        let centred = |scale: f64, bits| Quantization {
            scale: (scale as f32).max(f32::MIN_POSITIVE),
            zero_point: 0,
            bits,
        };
        match goal {
            Goal::Given(quantization) => quantization,
            _ if self.precision == Precision::Bytes => {
                Quantization::covering(value.range(), INNER_BITS)
            }
            Goal::Exact if let Some(scale) = exact_scale(value) => centred(scale, 32),
            Goal::Exact => centred(self.inner_scale(value), INNER_BITS),
            Goal::Wide { reach } => {
                centred(self.inner_scale(&Affine { reach, ..value.clone() }), INNER_BITS)
            }
        }
    }

    fn expression(
        &mut self,
        real: &Expr,
        operands: Vec<Affine>,
        reaches: &[Option<f64>],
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
            let reach = reaches.get(results.len()).copied().flatten();
            let left = value_of(&step.left);
            let right = step.right.as_ref().map(value_of);
            let value = self.step(step, left, right, reach)?;
            let value = Affine { reach: reach.or(value.reach), ..value };
            results.push(self.shareable(value, real, &Operand::Step(results.len()))?);
        }
        results.pop().or(inputs.pop())
    }

    fn step(
        &mut self,
        step: &Step,
        left: Affine,
        right: Option<Affine>,
        reach: Option<f64>,
    ) -> Option<Affine> {
        match (step.op, right) {
            (StepOp::Function(function), right) => self.function(function, left, right, reach),
            (StepOp::Sub, Some(right)) if left.is_constant() => self.add(right.negated(), left),
            (op, Some(right)) if left.is_constant() => self.binary(op, right, left),
            (op, Some(right)) => self.binary(op, left, right),
            (op, None) => self.unary(op, left),
        }
    }

    /// An accumulator is tuned to one requantisation, so a value with several readers cannot
    /// keep one.
    fn shareable(&mut self, value: Affine, real: &Expr, name: &Operand) -> Option<Affine> {
        let reads = real.steps.iter().flat_map(|step| step.operands());
        let is_shared = reads.filter(|&operand| operand == name).count() > 1;
        if is_shared && value.has_accumulator() { self.settled(&value) } else { Some(value) }
    }

    fn unary(&mut self, op: StepOp, value: Affine) -> Option<Affine> {
        match op {
            StepOp::Relu => Some(value.at_least(0.0)),
            StepOp::AtLeast(bound) => Some(value.at_least(bound.into())),
            StepOp::AtMost(bound) => Some(value.at_most(bound.into())),
            // Where its argument saturates, `vsigm` is still eleven steps from its limit.
            StepOp::Sigmoid if self.precision == Precision::Mixed => {
                Some(self.curve(StepOp::Tanh, &value.scaled(0.5))?.scaled(0.5).shifted(0.5))
            }
            StepOp::Sigmoid | StepOp::Tanh => self.curve(op, &value),
            _ => None,
        }
    }

    pub(super) fn curve(&mut self, op: StepOp, value: &Affine) -> Option<Affine> {
        let unit = |fraction_bits: u8| (-f64::from(fraction_bits)).exp2();
        let argument = self.inner(value, unit(INNER_BITS - CURVE_INTEGER_BITS))?;
        let result = self.steps.push(op, &argument, None, INNER_BITS);
        Some(Affine::of_integer(result, unit(INNER_BITS - 1), 0))
    }

    /// `left` is not a constant.
    fn binary(&mut self, op: StepOp, left: Affine, right: Affine) -> Option<Affine> {
        match op {
            StepOp::Add => self.add(left, right),
            StepOp::Sub => self.add(left, right.negated()),
            StepOp::Mul if right.as_scalar().is_some() => Some(left.times(&right.offset)),
            StepOp::Mul if right.is_constant() => {
                // A multiplier for each channel needs more bits than a product leaves.
                let is_full = |term: &Term| term.integer.bits == 32 && term.role == Role::Plain;
                let left = match self.precision {
                    Precision::Mixed if left.terms.iter().any(is_full) => self.settled(&left),
                    _ => self.unclamped(left),
                };
                Some(left?.times(&right.offset))
            }
            StepOp::Mul => self.product(&left, &right),
            StepOp::Max => self.max(left, right),
            _ => None,
        }
    }

    pub(super) fn product(&mut self, left: &Affine, right: &Affine) -> Option<Affine> {
        let left = self.settled_term(left)?;
        let right = self.settled_term(right)?;
        let integer = self.steps.push(StepOp::Mul, &left.integer, Some(&right.integer), INNER_BITS);
        let scale = left.scale.iter().zip(&right.scale).map(|(a, b)| a * b).collect();
        Some(Term { integer, scale, role: Role::Plain }.into())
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

    fn unclamped(&mut self, value: Affine) -> Option<Affine> {
        if value.is_clamped() { self.settled(&value) } else { Some(value) }
    }

    pub(super) fn settled(&mut self, value: &Affine) -> Option<Affine> {
        Some(Affine { reach: value.reach, ..self.settled_term(value)?.into() })
    }

    /// 16 bits, which each channel fills if the expression is equalizing.
    fn settled_term(&mut self, value: &Affine) -> Option<Term> {
        let channels = value.offset.len();
        if self.equalization.is_none() {
            let Scaled { integer, scale } = self.settle(value)?;
            return Some(Term { integer, scale: vec![scale; channels], role: Role::Plain });
        }
        if let Some((_, known)) = self.settled_by_channel.iter().find(|(form, _)| form == value) {
            return Some(known.clone());
        }
        let scale = self.inner_scale(value);
        let magnitudes = Vec::from_iter((0..channels).map(|at| largest(&value.channel_range(at))));
        let gains = gains_up_to(scale * f64::from(i16::MAX) / NEARLY, &magnitudes);
        let equalization = Equalization { gains, ..Equalization::neutral(channels) };
        let target = Target { scale, zero_point: 0, bits: INNER_BITS };
        let integer = self.equalize(value, target, &equalization)?;
        let scale = equalization.gains.iter().map(|gain| scale / gain).collect();
        let term = Term { integer, scale, role: Role::Plain };
        self.settled_by_channel.push((value.clone(), term.clone()));
        Some(term)
    }

    /// 16 bits that hold the value's magnitude.
    pub(super) fn settle(&mut self, value: &Affine) -> Option<Scaled> {
        if let Some((_, known)) = self.settled.iter().find(|(earlier, _)| earlier == value) {
            return Some(known.clone());
        }
        let scale = self.inner_scale(value);
        let scaled = Scaled { integer: self.inner(value, scale)?, scale };
        self.settled.push((value.clone(), scaled.clone()));
        Some(scaled)
    }

    fn inner_scale(&self, value: &Affine) -> f64 {
        let finest = (value.magnitude() / f64::from(i16::MAX)).max(f64::MIN_POSITIVE.sqrt());
        let exact = exact_scale(value).filter(|&scale| scale >= finest * NEARLY);
        if self.precision == Precision::Bytes {
            return exact.unwrap_or(finest);
        }
        exact.unwrap_or(value.cheap_scale(finest * NEARLY))
    }

    pub(super) fn inner(&mut self, value: &Affine, scale: f64) -> Option<Integer> {
        self.requantize(value, Target { scale, zero_point: 0, bits: INNER_BITS })
    }

    pub(super) fn requantize(&mut self, value: &Affine, target: Target) -> Option<Integer> {
        if self.equalization.is_some() {
            return self.equalize(value, target, &Equalization::neutral(value.offset.len()));
        }
        let value = match self.precision {
            Precision::Mixed if target.bits < 32 => &prune(&mut self.steps, value.clone(), target),
            _ => value,
        };
        let (integer, tuning) = requantize(&mut self.steps, value, target)?;
        self.tuning = tuning.or(self.tuning.take());
        Some(integer)
    }

    pub(super) fn equalize(
        &mut self,
        value: &Affine,
        target: Target,
        into: &Equalization,
    ) -> Option<Integer> {
        let (integer, tuning) = requantize_channels(&mut self.steps, value, target, into)?;
        self.tuning = tuning.or(self.tuning.take());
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
