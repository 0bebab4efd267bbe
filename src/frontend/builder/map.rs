//! Element-wise work, done in the layout that its largest operand already has.

use super::frame::C;
use super::indexing::Digit;
use super::{Builder, Frame, Value, constant_floats};
use crate::graph::{Code, NodeId, Op, Operand, Step, place_of};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};

/// By NumPy's rule.
pub fn broadcast_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (size, &other) in result.iter_mut().rev().zip(shape.iter().rev()) {
            if *size == 1 {
                *size = other;
            } else if other != 1 && other != *size {
                invalid!("the shapes {shapes:?} do not broadcast together");
            }
        }
    }
    Ok(result)
}

impl Builder {
    pub fn unary(
        &mut self,
        value: &Value,
        write: impl FnOnce(&mut Code, &Operand) -> Operand,
    ) -> Result<Value> {
        self.map([value], |code, [x]| write(code, x))
    }

    pub fn sum(&mut self, left: &Value, right: &Value) -> Result<Value> {
        self.map([left, right], |code, [a, b]| code.add(a, b))
    }

    pub fn difference(&mut self, left: &Value, right: &Value) -> Result<Value> {
        self.map([left, right], |code, [a, b]| code.sub(a, b))
    }

    pub fn product(&mut self, left: &Value, right: &Value) -> Result<Value> {
        for (value, factor) in [(left, right), (right, left)] {
            if let Some(factor) = factor.to_scalar().filter(|_| factor.rank() <= value.rank())
                && let Some(scaled) = self.scaled_cache(value, factor)?
            {
                return Ok(scaled);
            }
        }
        self.map([left, right], |code, [a, b]| code.mul(a, b))
    }

    pub fn scaled(&mut self, value: &Value, factor: f64) -> Result<Value> {
        self.unary(value, |code, x| code.mul(x, factor))
    }

    /// `chosen` where `mask` is 1, and `other` where it is 0. Both must be finite.
    pub fn blend(&mut self, mask: &Value, chosen: &Value, other: &Value) -> Result<Value> {
        if mask.is_everywhere(1.0) {
            return Ok(chosen.clone());
        }
        self.map([mask, chosen, other], |code, [mask, chosen, other]| {
            let inverse = code.sub(1.0, mask);
            let chosen = code.mul(chosen, mask);
            let other = code.mul(other, inverse);
            code.add(chosen, other)
        })
    }

    /// The expression that `write` gives, over `values` broadcast together.
    pub fn map<const K: usize>(
        &mut self,
        values: [&Value; K],
        write: impl FnOnce(&mut Code, &[Operand; K]) -> Operand,
    ) -> Result<Value> {
        let full = broadcast_shape(&values.map(Value::shape))?;
        if checked_elements(&full)? == 0 {
            unsupported!("empty tensors are not supported");
        }
        let mut compact = Vec::new();
        for value in values {
            compact.push(self.without_repeats(&value.with_rank(full.len()))?);
        }
        let shape = broadcast_shape(&compact.iter().map(Value::shape).collect::<Vec<_>>())?;
        let frame = self.common_frame(&compact, &shape)?;

        let mut nodes = Vec::new();
        let mut operands = std::array::from_fn(|_| Operand::Scalar(0.0));
        for (operand, value) in operands.iter_mut().zip(&compact) {
            *operand = self.operand(value, &frame, &mut nodes)?;
        }
        let mut code = Code::new(self.keeps_functions);
        let result = match write(&mut code, &operands) {
            Operand::Scalar(value) => Value::scalar(value),
            Operand::Channel(values) => {
                let mut channels = frame.clone();
                channels.groups[..C].iter_mut().for_each(Vec::clear);
                let constant = Value::floats(vec![values.len()], values.iter().copied());
                constant.with(channels.indexing())
            }
            Operand::Input(place) => {
                let lone = operands.iter().position(|operand| *operand == Operand::Input(place));
                compact.swap_remove(lone.unwrap_or(0))
            }
            result => {
                let (expr, used) = code.finish(&result);
                self.functions += usize::from(expr.steps.iter().any(Step::is_function));
                let nodes: Vec<_> = used.into_iter().map(|place| nodes[place]).collect();
                frame.view(self.add(Op::Map(expr), frame.shape(), &nodes)?)
            }
        };
        self.broadcast(&result, &full)
    }

    /// Undoes an explicit broadcast, since a map broadcasts its operands for free.
    pub fn without_repeats(&mut self, value: &Value) -> Result<Value> {
        let (value, mut axes) = self.axes(value)?;
        for digits in &mut axes.digits {
            if matches!(**digits, [Digit::Strided { stride: 0, .. }]) {
                digits.clear();
            }
        }
        Ok(value.with(axes.join()))
    }

    /// The frame of the largest activation, so that it need not be copied.
    fn common_frame(&mut self, values: &[Value], shape: &[usize]) -> Result<Frame> {
        let size_then_wholeness = |value: &&Value| {
            let is_whole = value.node().is_some_and(|node| self.elements(node) == value.elements());
            (value.elements(), is_whole)
        };
        let activations = values.iter().filter(|value| !value.is_constant());
        let Some(largest) = activations.rev().max_by_key(size_then_wholeness) else {
            // With every axis in `c`, the constants are vectors that `Code` folds.
            self.reserve(shape)?;
            return Ok(Frame::of(shape, [&[], &[], &[], &(0..shape.len()).collect::<Vec<_>>()]));
        };
        let mut frame = self.frame(largest, &[])?;
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            frame.insert(axis, size);
        }
        Ok(frame)
    }

    /// `value` as an expression reads it: a scalar, a constant for each channel, or one of `nodes`.
    fn operand(
        &mut self,
        value: &Value,
        frame: &Frame,
        nodes: &mut Vec<NodeId>,
    ) -> Result<Operand> {
        let arranged = self.arrange(value, frame)?;
        if value.is_constant() {
            let floats = constant_floats(value)?;
            if floats.iter().all(|&other| other == floats[0]) {
                return Ok(Operand::Scalar(floats[0]));
            }
            if arranged.elements() == arranged.shape()[C] {
                return Ok(Operand::Channel(constant_floats(&arranged)?.into()));
            }
        }
        Ok(Operand::Input(place_of(nodes, self.materialize(&arranged)?)))
    }
}
