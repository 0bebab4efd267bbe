//! Folds a scale and a shift of each channel into the layer, or the scale and shift, before them.

use super::{Kept, absorb};
use crate::graph::{Code, Element, Expr, Graph, Linear, NodeId, Op, Operand, StepOp};

/// `x * scale + shift`, with one value for each channel.
struct ScaleShift {
    scale: Vec<f64>,
    shift: Vec<f64>,
}

pub(super) fn fold(graph: &mut Graph, kept: &Kept) {
    for id in graph.order() {
        let &[producer] = &*graph.operands(id) else { continue };
        let Op::Map(expr) = &graph[id].op else { continue };
        let is_alike = graph[producer].shape == graph[id].shape;
        let is_candidate = matches!(graph[producer].op, Op::Linear(_) | Op::Map(_));
        if is_alike
            && is_candidate
            && kept.can_absorb(graph, producer)
            && let Some(op) = folded(graph, producer, expr)
        {
            absorb(graph, producer, id, op);
        }
    }
}

/// What `producer` and then `expr` compute, as one primitive.
fn folded(graph: &Graph, producer: NodeId, expr: &Expr) -> Option<Op> {
    let node = &graph[producer];
    let channels = node.shape.c;
    let identity = || ScaleShift { scale: vec![1.0; channels], shift: vec![0.0; channels] };
    match &node.op {
        _ if node.element != Element::Real || !is_affine(expr) => None,
        Op::Linear(layer) => {
            let mut affine = identity();
            if let Some(scale) = &layer.weights.scale {
                affine.scale = scale.iter().copied().map(f64::from).collect();
            }
            if let Some(bias) = &layer.bias {
                affine.shift = bias.to_vec();
            }
            Some(Op::Linear(affine.then(expr)?.into_layer(layer.clone())))
        }
        Op::Map(first) if is_affine(first) => {
            identity().then(first)?.then(expr)?.into_expr().map(Op::Map)
        }
        _ => None,
    }
}

/// Whether each step adds a constant to, or multiplies by one, the step before.
fn is_affine(expr: &Expr) -> bool {
    expr.steps.iter().enumerate().all(|(place, step)| {
        let previous = place.checked_sub(1).map_or(Operand::Input(0), Operand::Step);
        matches!(step.op, StepOp::Add | StepOp::Sub | StepOp::Mul)
            && (step.element, step.requires) == (Element::Real, None)
            && step.operands().any(|operand| *operand == previous)
            && step.operands().any(|operand| operand.constant(0).is_some())
    })
}

impl ScaleShift {
    /// This followed by `expr`. `None` if a factor would overflow or vanish in an `f32`, where the
    /// separate steps might not.
    fn then(mut self, expr: &Expr) -> Option<Self> {
        for step in &expr.steps {
            for (channel, (scale, shift)) in self.scale.iter_mut().zip(&mut self.shift).enumerate()
            {
                let constant = step.operands().find_map(|operand| operand.constant(channel))?;
                match step.op {
                    StepOp::Mul => {
                        *scale *= constant;
                        *shift *= constant;
                    }
                    StepOp::Add => *shift += constant,
                    _ if step.left.constant(channel).is_some() => {
                        *scale = -*scale;
                        *shift = constant - *shift;
                    }
                    _ => *shift -= constant,
                }
            }
        }
        let scales = self.scale.iter().all(|&scale| scale == 0.0 || (scale as f32).is_normal());
        (scales && self.shift.iter().all(|&shift| (shift as f32).is_finite())).then_some(self)
    }

    fn into_layer(self, mut layer: Linear) -> Linear {
        let scales = self.scale.iter().map(|&scale| scale as f32);
        layer.weights.scale = self.scale.iter().any(|&s| s != 1.0).then(|| scales.collect());
        layer.bias = self.shift.iter().any(|&shift| shift != 0.0).then(|| self.shift.into());
        layer
    }

    fn into_expr(self) -> Option<Expr> {
        let operand = |values: Vec<f64>| {
            if values.iter().all(|&value| value == values[0]) {
                Operand::Scalar(values[0])
            } else {
                Operand::Channel(values.into())
            }
        };
        let mut code = Code::default();
        let scaled = code.mul(Operand::Input(0), operand(self.scale));
        let result = code.add(scaled, operand(self.shift));
        Some(code.finish(&result).0).filter(|expr| !expr.steps.is_empty())
    }
}
