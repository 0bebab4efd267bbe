//! Element-wise expressions, in steps that are one vector instruction each.

use super::Element;
use std::sync::Arc;

/// Straight-line code whose last step is the result. It has at least one step.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Expr {
    pub steps: Vec<Step>,
}

/// Both operands of a step have one element type, which a constant takes from the other operand;
/// at least one is not a constant.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub op: StepOp,
    pub left: Operand,
    /// Present for the operators that take two.
    pub right: Option<Operand>,
    /// The result's type. `Add`, `Sub`, `Max` and `Relu` keep their operands'.
    pub element: Element,
    /// A range that `left` must lie in, for the simulator to check.
    pub requires: Option<Requirement>,
}

/// The operator of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum StepOp {
    Add,
    Sub,
    Mul,
    Max,
    /// Arithmetic shift, of integers only.
    ShiftRight,
    Relu,
    Tanh,
    Sigmoid,
    /// The minimum with a bound that a register holds.
    AtMost(i32),
    /// The maximum with such a bound.
    AtLeast(i32),
    /// No instruction: only a graph that is about to be quantized has it.
    Function(Function),
}

/// A function that no instruction computes. A graph that will be quantized keeps it as one step,
/// since its integer recipe can only be written once the scales are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    Exp,
    Erf,
    Log,
    Root,
    InverseRoot,
    /// −1, 0 or 1.
    Sign,
    /// The left operand over the right.
    Quotient,
}

/// What a step reads.
#[derive(Debug, Clone, PartialEq)]
pub enum Operand {
    /// The node's operand at this place.
    Input(usize),
    /// The result of this earlier step.
    Step(usize),
    Scalar(f64),
    /// One value for each channel of the result.
    Channel(Arc<[f64]>),
}

/// The range in which a recipe is valid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Requirement {
    pub recipe: &'static str,
    pub min: f32,
    pub max: f32,
}

impl StepOp {
    /// Whether its instruction writes results as wide as its operands.
    pub fn keeps_width(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Max | Self::Relu)
    }
}

impl Step {
    pub fn is_function(&self) -> bool {
        matches!(self.op, StepOp::Function(_))
    }

    /// Whether it multiplies two values of which neither is a constant.
    pub fn is_product(&self) -> bool {
        self.op == StepOp::Mul && self.operands().all(|operand| operand.constant(0).is_none())
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        std::iter::once(&self.left).chain(&self.right)
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        std::iter::once(&mut self.left).chain(&mut self.right)
    }
}
