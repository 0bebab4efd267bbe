//! Joins the chains of expressions that a quantized model's own rounding points leave.

use crate::graph::{Element, Graph, NodeId, Op, simplify};
use pimc_base::Result;

/// An expression that only another reads becomes part of it, so that a layer's requantisation and
/// the residual sum after it run together. No integer changes.
pub fn merge_maps(mut graph: Graph) -> Result<Graph> {
    // The taps of the layer whose accumulator each expression reads. Two layers' accumulators are
    // not in one core, so only one may join.
    let mut taps: Vec<Option<usize>> = vec![None; graph.id_bound()];
    for id in graph.order() {
        let node = &graph[id];
        if let Op::Linear(layer) = &node.op {
            taps[id.index()] = Some(layer.window.taps());
        }
        if !matches!(node.op, Op::Map(_)) {
            continue;
        }
        let is_private = |&operand: &NodeId| {
            matches!(graph[operand].op, Op::Linear(_))
                || (matches!(graph[operand].op, Op::Map(_))
                    && node.element == Element::Int(8)
                    && graph[operand].shape == node.shape
                    && graph.consumers(operand) == [id]
                    && !graph.is_output(operand))
        };
        let parts: Vec<_> = graph.operands(id).into_iter().filter(is_private).collect();
        let rank = |part: &NodeId| (matches!(graph[*part].op, Op::Linear(_)), taps[part.index()]);
        let lead = parts.iter().copied().max_by_key(rank);
        taps[id.index()] = lead.and_then(|lead| taps[lead.index()]);
        for part in parts {
            // `simplify` keeps a node apart only while it holds a quantized tensor of the model.
            if Some(part) == lead || taps[part.index()].is_none() {
                graph[part].value = None;
            }
        }
    }
    simplify(graph, &Default::default())
}
