//! Writes an [`Expr`] step by step, folding what is constant.

use super::{Element, Expr, Function, Operand, Requirement, Step, StepOp};

/// Steps over real values. Each method returns its result as an operand, and adds no step if that
/// is a constant or an operand that it was given.
#[derive(Debug, Default)]
pub struct Code {
    steps: Vec<Step>,
    keeps_functions: bool,
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self::Scalar(rounded(value))
    }
}

impl From<&Operand> for Operand {
    fn from(operand: &Operand) -> Self {
        operand.clone()
    }
}

/// The chip's values are `f32`.
fn rounded(value: f64) -> f64 {
    (value as f32).into()
}

impl Operand {
    /// A constant's value in this channel.
    pub fn constant(&self, channel: usize) -> Option<f64> {
        match self {
            Operand::Scalar(value) => Some(*value),
            Operand::Channel(values) => Some(values[channel]),
            Operand::Input(_) | Operand::Step(_) => None,
        }
    }

    fn channels(&self) -> Option<usize> {
        if let Operand::Channel(values) = self { Some(values.len()) } else { None }
    }
}

impl StepOp {
    /// The exact result. An operator that takes one operand ignores `right`.
    #[inline]
    pub fn apply(self, left: f64, right: f64) -> f64 {
        let larger = |a: f64, b: f64| if a < b || b.is_nan() { b } else { a };
        match self {
            StepOp::Add => left + right,
            StepOp::Sub => left - right,
            StepOp::Mul => left * right,
            StepOp::Max => larger(left, right),
            StepOp::ShiftRight => ((left as i64) >> (right as u32).min(i64::BITS - 1)) as f64,
            StepOp::Relu => larger(left, 0.0),
            StepOp::Tanh => left.tanh(),
            StepOp::Sigmoid => 1.0 / (1.0 + (-left).exp()),
            StepOp::AtMost(bound) => -larger(-left, -f64::from(bound)),
            StepOp::AtLeast(bound) => larger(left, bound.into()),
            StepOp::Function(Function::Exp) => left.exp(),
            StepOp::Function(Function::Erf) => libm::erf(left),
            StepOp::Function(Function::Log) => left.ln(),
            StepOp::Function(Function::Root) => left.sqrt(),
            StepOp::Function(Function::InverseRoot) => left.sqrt().recip(),
            StepOp::Function(Function::Sign) => f64::from(left > 0.0) - f64::from(left < 0.0),
            StepOp::Function(Function::Quotient) => left / right,
        }
    }
}

impl Code {
    pub fn new(keeps_functions: bool) -> Self {
        Self { steps: Vec::new(), keeps_functions }
    }

    /// Whether the graph will be quantized. A recipe is then left as one [`Function`] step, for the
    /// quantizer to write out in integers.
    pub fn keeps_functions(&self) -> bool {
        self.keeps_functions
    }

    /// A [`Function`] of one operand.
    pub fn function(&mut self, function: Function, value: impl Into<Operand>) -> Operand {
        self.apply(StepOp::Function(function), value)
    }

    pub fn quotient(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        self.step(StepOp::Function(Function::Quotient), left.into(), Some(right.into()))
    }

    pub fn add(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        self.commutative(StepOp::Add, 0.0, left.into(), right.into())
    }

    pub fn sub(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        match right.into() {
            Operand::Scalar(0.0) => left.into(),
            right => self.step(StepOp::Sub, left.into(), Some(right)),
        }
    }

    pub fn mul(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        self.commutative(StepOp::Mul, 1.0, left.into(), right.into())
    }

    pub fn neg(&mut self, value: impl Into<Operand>) -> Operand {
        self.mul(value, -1.0)
    }

    pub fn abs(&mut self, value: &Operand) -> Operand {
        let negated = self.neg(value);
        self.max(value, negated)
    }

    /// `value`, clamped to lie from 0 to 1.
    pub fn unit_clamp(&mut self, value: Operand) -> Operand {
        let raised = self.max(value, 0.0);
        self.min(raised, 1.0)
    }

    /// `value`, with the largest floats in place of the infinities.
    pub fn finite(&mut self, value: &Operand) -> Operand {
        let raised = self.max(value, f64::from(f32::MIN));
        self.min(raised, f64::from(f32::MAX))
    }

    pub fn max(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        let (left, right) = constant_last(left.into(), right.into());
        match as_register_bound(&right) {
            Some(0) => self.apply(StepOp::Relu, left),
            Some(bound) => self.apply(StepOp::AtLeast(bound), left),
            None => self.commutative(StepOp::Max, f64::NEG_INFINITY, left, right),
        }
    }

    /// There is no instruction for it, unless one side is a whole constant.
    pub fn min(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
        let (left, right) = constant_last(left.into(), right.into());
        match as_register_bound(&right) {
            Some(bound) => self.apply(StepOp::AtMost(bound), left),
            None if right == Operand::Scalar(f64::INFINITY) => left,
            None => {
                let left = self.neg(left);
                let right = self.neg(right);
                let largest = self.max(left, right);
                self.neg(largest)
            }
        }
    }

    /// An operator that takes one operand.
    pub fn apply(&mut self, op: StepOp, value: impl Into<Operand>) -> Operand {
        self.step(op, value.into(), None)
    }

    /// A step that changes nothing.
    pub fn copy(&mut self, value: &Operand) -> Operand {
        self.step(StepOp::Add, value.clone(), Some(0.0.into()))
    }

    /// `value * factor`, where the simulator checks that `value` is in `range`.
    pub fn checked_mul(&mut self, value: &Operand, factor: f64, range: Requirement) -> Operand {
        let product = self.step(StepOp::Mul, value.clone(), Some(factor.into()));
        self.checked(product, range)
    }

    /// `value + addend`, with the same check.
    pub fn checked_add(
        &mut self,
        value: &Operand,
        addend: &Operand,
        range: Requirement,
    ) -> Operand {
        let sum = self.step(StepOp::Add, value.clone(), Some(addend.clone()));
        self.checked(sum, range)
    }

    fn checked(&mut self, result: Operand, range: Requirement) -> Operand {
        if let Operand::Step(place) = result {
            self.steps[place].requires = Some(range);
        }
        result
    }

    fn commutative(&mut self, op: StepOp, neutral: f64, left: Operand, right: Operand) -> Operand {
        match constant_last(left, right) {
            (left, Operand::Scalar(value)) if value == neutral => left,
            (left, right) => self.step(op, left, Some(right)),
        }
    }

    fn step(&mut self, op: StepOp, left: Operand, right: Option<Operand>) -> Operand {
        let other = right.as_ref().unwrap_or(&left);
        let fold = |c| Some(rounded(op.apply(left.constant(c)?, other.constant(c)?)));
        let folded = match left.channels().or(other.channels()) {
            Some(count) => (0..count).map(fold).collect::<Option<_>>().map(Operand::Channel),
            None => fold(0).map(Operand::Scalar),
        };
        folded.unwrap_or_else(|| {
            self.steps.push(Step { op, left, right, element: Element::Real, requires: None });
            Operand::Step(self.steps.len() - 1)
        })
    }

    /// The expression for `result`, without dead steps. Its inputs are numbered afresh, and the
    /// list gives the old number of each.
    pub fn finish(self, result: &Operand) -> (Expr, Vec<usize>) {
        let mut needed = vec![false; self.steps.len()];
        for (place, step) in self.steps.iter().enumerate().rev() {
            needed[place] |= *result == Operand::Step(place);
            for operand in step.operands() {
                if let Operand::Step(earlier) = operand {
                    needed[*earlier] |= needed[place];
                }
            }
        }
        let mut expr = Expr::default();
        let mut inputs = Vec::new();
        let mut moved = Vec::new();
        for (mut step, needed) in self.steps.into_iter().zip(needed) {
            moved.push(expr.steps.len());
            if needed {
                for operand in step.operands_mut() {
                    match operand {
                        Operand::Step(place) => *place = moved[*place],
                        Operand::Input(place) => *place = place_of(&mut inputs, *place),
                        _ => {}
                    }
                }
                expr.steps.push(step);
            }
        }
        (expr, inputs)
    }
}

/// Where `item` is in `list`, to which it is added if need be.
pub fn place_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn constant_last(left: Operand, right: Operand) -> (Operand, Operand) {
    if left.constant(0).is_some() { (right, left) } else { (left, right) }
}

/// The operand as a bound that a register can hold, if it is a whole scalar.
fn as_register_bound(operand: &Operand) -> Option<i32> {
    let Operand::Scalar(value) = *operand else { return None };
    (f64::from(value as i32) == value).then_some(value as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_fold_and_neutral_ones_add_no_step() {
        let mut code = Code::default();
        let channels = Operand::Channel([1.0, 2.0].into());
        assert_eq!(code.mul(channels, 3.0), Operand::Channel([3.0, 6.0].into()));
        assert_eq!(code.mul(1.0, Operand::Input(0)), Operand::Input(0));
        assert_eq!(code.min(Operand::Input(0), f64::INFINITY), Operand::Input(0));
        assert!(code.steps.is_empty());
    }

    #[test]
    fn finishing_drops_dead_steps_and_inputs() {
        let mut code = Code::default();
        code.add(Operand::Input(0), 1.0);
        let least = code.min(Operand::Input(2), Operand::Input(1));
        let (expr, inputs) = code.finish(&least);
        assert_eq!(inputs, [2, 1]);
        assert_eq!(expr.steps.len(), 4);
        assert_eq!(expr.evaluate(&[5.0, -3.0], 0).unwrap(), -3.0);
    }
}
