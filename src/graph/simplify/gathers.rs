//! Makes one gather of two in a row.

use super::{Kept, absorb};
use crate::graph::{Graph, IndexRule, Op};

/// Each element passes through every rule, so a long chain is cut into gathers of this many.
const MAX_DEPTH: usize = 16;

pub(super) fn compose(graph: &mut Graph, kept: &Kept) {
    for id in graph.order() {
        if let &[producer] = &*graph.operands(id)
            && let (Op::Gather(first), Op::Gather(second)) = (&graph[producer].op, &graph[id].op)
            && first.depth() + second.depth() <= MAX_DEPTH
            && kept.can_absorb(graph, producer)
        {
            let first = first.clone().into();
            let second = second.clone().into();
            absorb(graph, producer, id, Op::Gather(IndexRule::Composed { first, second }));
        }
    }
}
