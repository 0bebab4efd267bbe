//! Constants that stand for "nothing here", such as −10000 or −∞, and that no range should cover.
//!
//! Each is replaced by a value just far enough beyond its neighbours' ranges to have the same effect.

use super::Ranges;
use crate::graph::{Expr, Graph, NodeId, Op, Operand, StepOp};
use pimc_base::fidelity::MASKED_AT_MOST;
use std::sync::Arc;

pub use pimc_base::fidelity::MASK_FILL;

/// The least maximum of a Softmax's row. It lies above every masked value, so a row of nothing
/// else gives zeros.
pub const ROW_FLOOR: i32 = MASKED_AT_MOST as i32;
/// How far below every real value a masked one stays, so that a sigmoid or Softmax gives it 0.
pub const MARGIN: f32 = 12.0;

/// Whether a value is a fill, or a fill and a real value together.
pub fn is_masked(value: f64) -> bool {
    value <= f64::from(MASKED_AT_MOST) || value >= 1e30
}

/// The key under which [`Ranges`] has the bounds of a node's constants.
fn bounds_key(graph: &Graph, id: NodeId) -> String {
    format!("{}.fill", graph[id].name)
}

/// The lists of constants in a node, other than weights.
fn constants(op: &mut Op) -> Vec<&mut [f64]> {
    match op {
        Op::Constant(values) => vec![Arc::make_mut(values)],
        Op::Linear(layer) => layer.bias.iter_mut().map(Arc::make_mut).collect(),
        Op::Map(expr) => (expr.steps.iter_mut().flat_map(|step| step.operands_mut()))
            .filter_map(|operand| match operand {
                Operand::Scalar(value) => Some(std::slice::from_mut(value)),
                Operand::Channel(values) => Some(Arc::make_mut(values)),
                Operand::Input(_) | Operand::Step(_) => None,
            })
            .collect(),
        _ => Vec::new(),
    }
}

fn is_fill(constant: f64) -> bool {
    constant.abs() >= -MASK_FILL
}

/// A fill may also be subtracted, or multiply a mask, so its sign says nothing.
pub fn holds_fill(graph: &Graph, id: NodeId) -> bool {
    let mut op = graph[id].op.clone();
    constants(&mut op).iter().any(|values| values.iter().copied().any(is_fill))
}

/// A magnitude that outweighs the real values in and around a node.
pub fn fill_magnitude(graph: &Graph, id: NodeId, real: &Ranges) -> f32 {
    2.0 * largest_nearby(graph, id, real) + MARGIN
}

fn largest_nearby(graph: &Graph, id: NodeId, real: &Ranges) -> f32 {
    let readers = graph.consumers(id).into_iter().chain([id]);
    let meets_fill = |&reader: &NodeId| !matches!(graph[reader].op, Op::Linear(_));
    let operands = readers.filter(meets_fill).flat_map(|reader| graph.operands(reader));
    let ends = operands.chain([id]).filter_map(|near| real.get(&graph[near].name)).flatten();
    ends.fold(0.0, |largest: f32, end| largest.max(end.abs()))
}

/// Adds bounds for any fills of a node to ranges that leave masked values out.
pub fn bound_fills(graph: &Graph, id: NodeId, real: &mut Ranges) {
    let magnitude = match &graph[id].op {
        Op::Map(expr) if is_row_floor(expr) => largest_nearby(graph, id, real) + 1.0,
        _ if holds_fill(graph, id) => fill_magnitude(graph, id, real),
        _ => return,
    };
    real.insert(bounds_key(graph, id), [-magnitude, magnitude]);
}

fn is_row_floor(expr: &Expr) -> bool {
    matches!(&*expr.steps, [only] if only.op == StepOp::AtLeast(ROW_FLOOR))
}

/// Clamps the fills that `ranges` has bounds for.
pub fn saturate_fills(graph: &mut Graph, ranges: &Ranges) {
    for id in graph.order() {
        if let Some(&[min, max]) = ranges.get(&bounds_key(graph, id)) {
            if let Op::Map(expr) = &mut graph[id].op
                && is_row_floor(expr)
            {
                expr.steps[0].op = StepOp::AtLeast(min.floor() as i32);
            }
            let values = constants(&mut graph[id].op).into_iter().flatten();
            values.filter(|x| is_fill(**x)).for_each(|x| *x = x.max(min.into()).min(max.into()));
        }
    }
}

/// Puts the largest floats in place of infinite constants, so that a Where, which multiplies by its
/// mask, makes no NaN of what an earlier mask has filled.
pub fn with_finite_fills(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for id in graph.order() {
        let values = constants(&mut graph[id].op).into_iter().flatten();
        values.filter(|x| x.is_infinite()).for_each(|x| *x = x.signum() * f64::from(f32::MAX));
    }
    graph
}
