//! Joins the expressions that a quantized model's rounding points kept apart in the real graph.
//!
//! In the integer graph a rounding is just more steps, so two expressions can be joined without
//! changing any integer. A layer's requantization and the residual sum after it then run together.

use crate::graph::{Element, Graph, NodeId, Op, simplify};
use pimc_base::Result;

/// Makes each expression that only another reads a part of that one, and simplifies the graph.
pub fn merge_maps(mut graph: Graph) -> Result<Graph> {
    // By node, the taps of the layer whose 32-bit sum it is or reads. Two layers' sums lie in
    // different cores, so an expression may take on only one: that of the widest window.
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
