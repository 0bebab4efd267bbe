//! Which tensors a graph bounds without any samples, as it does a Softmax by 0 and 1.
//!
//! A quantized model may leave some tensors in float, and comes with no calibration. Those that
//! have such a bound can still be given a scale. This finds them by interval arithmetic on real
//! values.

use super::formats::stated;
use crate::graph::{Expr, Function, Graph, NodeId, Op, Operand, PoolKind, StepOp};

type Range = [f64; 2];

const ANY: Range = [f64::NEG_INFINITY, f64::INFINITY];
/// A bound is of no use for a scale if usual values may be this many times smaller.
const LOOSEST: f64 = 65_536.0;
/// Likewise, an exponential's bound is of no use if its argument can pass this.
const LARGEST_EXPONENT: f64 = 3.0;

/// By node, whether it has a useful bound. A sum of products has none, since its worst case is far
/// from its usual values.
pub fn bounded(graph: &Graph) -> Vec<bool> {
    let mut known = vec![ANY; graph.id_bound()];
    for id in graph.order() {
        let operands: Vec<_> = graph.operands(id).iter().map(|id| known[id.index()]).collect();
        known[id.index()] = of_node(graph, id, &operands);
    }
    known.iter().map(|range| range.iter().all(|end| end.is_finite())).collect()
}

fn of_node(graph: &Graph, id: NodeId, operands: &[Range]) -> Range {
    if let Some(quantization) = stated(graph, id) {
        return quantization.range();
    }
    match &graph[id].op {
        Op::Input | Op::Linear(_) | Op::Product => ANY,
        Op::Constant(values) => hull(values.iter().copied()),
        Op::Map(expr) => of_expression(expr, operands),
        Op::Pool(PoolKind::Sum, window) => {
            of_step(StepOp::Mul, operands[0], [1.0, window.taps() as f64])
        }
        // A gather may have holes.
        Op::Pool(..) | Op::ReduceChannels(_) | Op::Concat(_) | Op::Gather(_) => {
            hull(operands.iter().flatten().copied().chain([0.0]))
        }
    }
}

fn of_expression(expr: &Expr, operands: &[Range]) -> Range {
    let mut results = Vec::new();
    for step in &expr.steps {
        let range = |operand: &Operand| match operand {
            Operand::Input(place) => operands[*place],
            Operand::Step(index) => results[*index],
            Operand::Scalar(value) => [*value; 2],
            Operand::Channel(values) => hull(values.iter().copied()),
        };
        let left = range(&step.left);
        results.push(of_step(step.op, left, step.right.as_ref().map_or(left, range)));
    }
    results.pop().unwrap_or(ANY)
}

/// Every step is monotonic in each operand, where it is bounded.
fn of_step(op: StepOp, left: Range, right: Range) -> Range {
    let is_narrow = |[min, max]: Range| min > 0.0 && max <= LOOSEST * min;
    match op {
        StepOp::Function(Function::Quotient | Function::InverseRoot) if !is_narrow(right) => ANY,
        StepOp::Function(Function::Log) if left[0] <= 0.0 => ANY,
        StepOp::Function(Function::Exp) if left[1] > LARGEST_EXPONENT => [0.0, f64::INFINITY],
        StepOp::Function(Function::Root) => left.map(|end| end.max(0.0).sqrt()),
        _ => hull(left.into_iter().flat_map(|left| right.map(|right| op.apply(left, right)))),
    }
}

fn hull(values: impl Iterator<Item = f64>) -> Range {
    let widen = |[min, max]: Range, value: f64| {
        if value.is_nan() { ANY } else { [min.min(value), max.max(value)] }
    };
    values.fold([f64::INFINITY, f64::NEG_INFINITY], widen)
}
