//! Gives the integers of an expression the fewest bytes that hold them, and changes no value.
//! Only a sum that analog faults have pushed past the worst case of exact weights saturates sooner.
//!
//! The vector unit's time goes on moving bytes through the scratchpad. The quantizer writes its steps
//! in 8, 16 or 32 bits, from estimates made before the weights are rounded. With the rounded weights,
//! most sums and many steps are proved to fit 24.
//!
//! An instruction reads both operands in one width, and an addition keeps it. So values fall into
//! *classes* that share a width, which is the least that holds all their bounds. A clamp that never
//! acts only joins two widths, and goes if one class for both is cheaper.

use super::interval::Interval;
use crate::graph::{Element, Expr, Linear, Operand, Step, StepOp};
use rayon::prelude::*;

/// What an instruction costs for each element besides its bytes, in bytes.
const COMPUTING: usize = 2;

/// What is known of an operand of an expression.
#[derive(Debug, Clone, Copy)]
pub enum KnownInput {
    /// A tensor that is stored in this many bits.
    Stored(u8),
    /// A sum of at most this magnitude, which can be made in any width from 16 bits up.
    Sum { magnitude: i64 },
}

/// An expression with the same results in narrower steps.
#[derive(Debug)]
pub struct Narrowed {
    pub expr: Expr,
    /// The width of its [`KnownInput::Sum`], if it reads one.
    pub sum_bits: Option<u8>,
}

/// `expr` must be proved not to overflow as it is. `input` describes each place that it reads.
pub fn narrow(expr: &Expr, input: impl Fn(usize) -> KnownInput) -> Narrowed {
    let mut values = Values::of(expr, input);
    let mut best = values.widths().expect("the expression's own widths hold it");
    for place in 0..expr.steps.len() - 1 {
        if !values.is_idle_clamp(place) {
            continue;
        }
        values.is_dropped[place] = true;
        match values.widths().filter(|widths| widths.cost < best.cost) {
            Some(widths) => best = widths,
            None => values.is_dropped[place] = false,
        }
    }
    values.narrowed(&best)
}

/// The greatest sum of the magnitudes of one output's integer weights. `sizes` are the outputs, and
/// the input channels of a group.
pub fn largest_gain(layer: &Linear, [outputs, depth]: [usize; 2]) -> i64 {
    let gain = |output| {
        let [positive, negative] = super::filter::signed_sums(layer, depth, output);
        positive - negative
    };
    (0..outputs).into_par_iter().map(gain).max().unwrap_or(0)
}

/// The results of the steps, and then the inputs.
struct Values<'a> {
    steps: &'a [Step],
    /// The place of each input.
    inputs: Vec<usize>,
    bounds: Vec<Interval>,
    /// The width of each value that has no choice.
    pinned: Vec<Option<u8>>,
    /// For each step, the bounds of its constant operand.
    constants: Vec<Option<Interval>>,
    /// By step. The readers of such a clamp read its operand.
    is_dropped: Vec<bool>,
    sum: Option<usize>,
}

struct Assignment {
    /// By value.
    bits: Vec<u8>,
    /// For one element.
    cost: usize,
}

impl<'a> Values<'a> {
    fn of(expr: &'a Expr, input: impl Fn(usize) -> KnownInput) -> Self {
        let steps = &expr.steps[..];
        let mut this = Self {
            steps,
            inputs: Vec::new(),
            bounds: vec![Interval::point(0); steps.len()],
            pinned: vec![None; steps.len()],
            constants: Vec::new(),
            is_dropped: vec![false; steps.len()],
            sum: None,
        };
        for (place, step) in steps.iter().enumerate() {
            for operand in step.operands() {
                if let Operand::Input(at) = *operand
                    && !this.inputs.contains(&at)
                {
                    this.add_input(at, input(at));
                }
            }
            let constant = step.operands().find_map(constant_bounds);
            let of = |operand| this.index(operand).map(|value| this.bounds[value]).or(constant);
            let left = of(&step.left).expect("an operand is a value or a constant");
            let right = step.right.as_ref().and_then(of).unwrap_or(left);
            let bits = bits_of(step);
            // These bounds cover all channels at once, and the proof of the step's width did not.
            this.bounds[place] = left.after(step.op, right, bits).within(Interval::of_width(bits));
            this.constants.push(constant);
            // The widths of a curve's argument and result are their scales too.
            if matches!(step.op, StepOp::Sigmoid | StepOp::Tanh) {
                this.pinned[place] = Some(bits);
                if let Operand::Step(argument) = step.left {
                    this.pinned[argument] = Some(bits_of(&steps[argument]));
                }
            }
        }
        this.pinned[steps.len() - 1] = steps.last().map(bits_of);
        this
    }

    fn add_input(&mut self, place: usize, known: KnownInput) {
        let (bounds, pinned) = match known {
            KnownInput::Stored(bits) => (Interval::of_width(bits), Some(bits)),
            KnownInput::Sum { magnitude } => {
                self.sum = Some(self.bounds.len());
                (Interval { min: -magnitude, max: magnitude }.within(Interval::of_width(32)), None)
            }
        };
        self.inputs.push(place);
        self.bounds.push(bounds);
        self.pinned.push(pinned);
    }

    /// The value that an operand reads. `None` for a constant.
    fn index(&self, operand: &Operand) -> Option<usize> {
        match *operand {
            Operand::Step(place) if self.is_dropped[place] => self.index(&self.steps[place].left),
            Operand::Step(place) => Some(place),
            Operand::Input(place) => {
                Some(self.steps.len() + self.inputs.iter().position(|&own| own == place)?)
            }
            Operand::Scalar(_) | Operand::Channel(_) => None,
        }
    }

    /// A value in whose width a step reads its operands.
    fn first_read(&self, step: &Step) -> usize {
        step.operands().find_map(|operand| self.index(operand)).expect("a step reads a value")
    }

    fn kept(&self) -> impl Iterator<Item = (usize, &'a Step)> {
        self.steps.iter().enumerate().filter(|&(place, _)| !self.is_dropped[place])
    }

    fn is_idle_clamp(&self, place: usize) -> bool {
        let step = &self.steps[place];
        let operand = self.bounds[self.first_read(step)];
        match step.op {
            _ if self.pinned[place].is_some() => false,
            StepOp::AtLeast(bound) => operand.min >= bound.into(),
            StepOp::AtMost(bound) => operand.max <= bound.into(),
            _ => false,
        }
    }

    /// The narrowest widths. `None` if a class has a pinned width that does not suit it.
    fn widths(&self) -> Option<Assignment> {
        let mut bits: Vec<u8> = self.bounds.iter().map(|bounds| bounds.whole_bytes()).collect();
        for (bits, pinned) in bits.iter_mut().zip(&self.pinned) {
            *bits = pinned.unwrap_or(*bits);
        }
        if let Some(sum) = self.sum {
            bits[sum] = bits[sum].max(16);
        }
        let mut ties = Vec::new();
        for (place, step) in self.kept() {
            let read = self.first_read(step);
            bits[read] = bits[read].max(self.constants[place].map_or(8, Interval::whole_bytes));
            ties.extend(step.right.as_ref().and_then(|own| self.index(own)).map(|to| [read, to]));
            ties.extend(step.op.keeps_width().then_some([read, place]));
        }
        // Each round carries the widest of a class one tie further.
        while let Some(&[a, b]) = ties.iter().find(|&&[a, b]| bits[a] != bits[b]) {
            let wider = bits[a].max(bits[b]);
            bits[a] = wider;
            bits[b] = wider;
        }
        let holds = bits.iter().zip(&self.pinned).all(|(&own, pin)| pin.is_none_or(|to| to == own));
        holds.then(|| Assignment { cost: self.cost(&bits), bits })
    }

    fn cost(&self, bits: &[u8]) -> usize {
        let of_step = |(place, step): (usize, &Step)| {
            let read = usize::from(bits[self.first_read(step)]) * step.operands().count();
            (read + usize::from(bits[place])) / 8 + COMPUTING
        };
        self.kept().map(of_step).sum()
    }

    fn narrowed(&self, Assignment { bits, .. }: &Assignment) -> Narrowed {
        let places: Vec<usize> = self.kept().map(|(place, _)| place).collect();
        let rewritten = |(place, step): (usize, &Step)| {
            let mut step = Step { element: Element::Int(bits[place]), ..step.clone() };
            for operand in step.operands_mut() {
                let Some(value) = self.index(operand) else { continue };
                *operand = match value.checked_sub(self.steps.len()) {
                    Some(input) => Operand::Input(self.inputs[input]),
                    None => Operand::Step(places.partition_point(|&kept| kept < value)),
                };
            }
            step
        };
        let expr = Expr { steps: self.kept().map(rewritten).collect() };
        Narrowed { expr, sum_bits: self.sum.map(|sum| bits[sum]) }
    }
}

fn bits_of(step: &Step) -> u8 {
    step.element.bits().expect("only integer expressions are narrowed")
}

fn constant_bounds(operand: &Operand) -> Option<Interval> {
    let point = |&value: &f64| Interval::point(value as i64);
    match operand {
        Operand::Scalar(value) => Some(point(value)),
        Operand::Channel(values) => Some(Interval::hull(values.iter().map(point))),
        Operand::Input(_) | Operand::Step(_) => None,
    }
}
