//! *Fills*: constants such as −10000 or −∞ that stand for "nothing here", as in an attention mask.
//!
//! A range that covered a fill would round every real value to zero. But a fill only has to be far
//! enough beyond the real values for a Softmax, a sigmoid or a maximum to ignore it. So calibration
//! leaves masked values out of its ranges, [`bound_fills`] finds how large each fill need be, and
//! [`saturate_fills`] puts that in its place.

use super::{RangeKey, Ranges};
use crate::graph::{Expr, Graph, NodeId, Op, Operand, StepOp};
use pimc_base::fidelity::MASKED_AT_MOST;
use std::sync::Arc;

pub use pimc_base::fidelity::MASK_FILL;

/// A Softmax subtracts each row's maximum, but no less than this. It lies above every masked value,
/// so a row that is masked throughout gives zeros.
pub const ROW_FLOOR: i32 = MASKED_AT_MOST as i32;
/// How far below every real value a masked one stays, so that a sigmoid or Softmax gives it 0.
pub const MARGIN: f32 = 12.0;

/// Whether a value is a fill, or the sum of a fill and a real value.
pub fn is_masked(value: f64) -> bool {
    value <= f64::from(MASKED_AT_MOST) || value >= 1e30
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

/// Whether one of the node's constants may be a fill. A fill may also be subtracted, or multiply a
/// mask, so its sign says nothing.
pub fn holds_fill(graph: &Graph, id: NodeId) -> bool {
    let mut op = graph[id].op.clone();
    constants(&mut op).iter().any(|values| values.iter().copied().any(is_fill))
}

/// A magnitude that outweighs the real values in and around a node.
pub fn fill_magnitude(graph: &Graph, id: NodeId, unmasked: &Ranges) -> f32 {
    2.0 * largest_nearby(graph, id, unmasked) + MARGIN
}

/// The largest real magnitude in the node, in its operands, and in what its readers combine it
/// with.
fn largest_nearby(graph: &Graph, id: NodeId, unmasked: &Ranges) -> f32 {
    let readers = readers_through_gathers(graph, id).into_iter().chain([id]);
    let meets_fill = |&reader: &NodeId| !matches!(graph[reader].op, Op::Linear(_));
    let operands = readers.filter(meets_fill).flat_map(|reader| graph.operands(reader));
    let ends = operands.chain([id]).filter_map(|near| unmasked.of_tensor(near)).flatten();
    ends.fold(0.0, |largest: f32, end| largest.max(end.abs()))
}

/// A node's readers, and those of each gather among them. A batch's mask is repeated for each head
/// before it meets the scores.
pub fn readers_through_gathers(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    let mut readers = graph.consumers(id);
    let mut next = 0;
    while let Some(&reader) = readers.get(next) {
        if matches!(graph[reader].op, Op::Gather(_)) {
            let mut further = graph.consumers(reader);
            further.retain(|one| !readers.contains(one));
            readers.extend(further);
        }
        next += 1;
    }
    readers
}

/// Adds [`RangeKey::Fills`] for the node, if it has any. `unmasked` has the ranges without masked
/// values.
pub fn bound_fills(graph: &Graph, id: NodeId, unmasked: &mut Ranges) {
    let magnitude = match &graph[id].op {
        Op::Map(expr) if is_row_floor(expr) => largest_nearby(graph, id, unmasked) + 1.0,
        _ if holds_fill(graph, id) => fill_magnitude(graph, id, unmasked),
        _ => return,
    };
    unmasked.insert(RangeKey::Fills(id), [-magnitude, magnitude]);
}

fn is_row_floor(expr: &Expr) -> bool {
    matches!(&*expr.steps, [only] if only.op == StepOp::AtLeast(ROW_FLOOR))
}

/// Clamps the fills that `ranges` has bounds for.
pub fn saturate_fills(graph: &mut Graph, ranges: &Ranges) {
    for id in graph.order() {
        if let Some([min, max]) = ranges.get(RangeKey::Fills(id)) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_shrinks_to_a_margin_beyond_the_scores() {
        let mut graph = Graph::default();
        let scores = graph.test_input(2);
        let mask = Operand::Channel([0.5, -1e9].into());
        let masked = graph.test_map([scores], |code, [x]| code.add(x, mask));
        graph.test_output(masked);
        let mut ranges = Ranges::from_iter([(RangeKey::Tensor(scores), [-3.0, 2.0])]);
        bound_fills(&graph, masked, &mut ranges);
        saturate_fills(&mut graph, &ranges);
        // The highest score, once masked, lies the margin below the lowest.
        assert_eq!(graph.test_run(&[1.0, 3.0]), [1.5, -3.0 - MARGIN]);
    }
}
