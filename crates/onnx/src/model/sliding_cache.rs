//! Marks the GroupQueryAttention nodes whose cache is state.
//!
//! That operator keeps a sequence's tokens in the first places of its cache, while a state that
//! grows keeps its last entries. A marked node keeps them in the last places too. From an empty
//! cache that grows, the two give the same results.

use super::subgraphs::subgraphs_mut;
use super::{NodeExt, NodeProto, Onnx};
use rustc_hash::FxHashSet;

/// The attribute that is the mark.
pub const SLIDING_CACHE: &str = "__sliding_cache";
const PAST_KEYS: usize = 3;

impl Onnx {
    /// Marks the nodes whose past keys are one of these inputs.
    pub fn mark_sliding_caches<'a>(&mut self, state: impl Iterator<Item = &'a String>) {
        mark(&mut self.nodes, &mut state.cloned().collect());
    }
}

fn mark(nodes: &mut [NodeProto], state: &mut FxHashSet<String>) {
    for node in nodes {
        let is_state =
            |position: usize| node.input.get(position).is_some_and(|name| state.contains(name));
        if (node.is("Cast") || node.is("Identity")) && is_state(0) {
            state.extend(node.output.clone());
        } else if node.op_type == "GroupQueryAttention" && is_state(PAST_KEYS) {
            *node = std::mem::take(node).with_int(SLIDING_CACHE, 1);
        }
        subgraphs_mut(node).for_each(|graph| mark(&mut graph.node, state));
    }
}
