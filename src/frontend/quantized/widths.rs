//! Quantizing a loaded model again, with other widths for the weights of some layers.

use super::measure::TestBench;
use crate::frontend::Model;
use crate::graph::quantize::Precision;
use crate::graph::{Graph, Node, Op};
use pimc_base::{Monitor, Result, usage};
use pimc_bundle::PinnedBits;
use std::collections::BTreeMap;

/// What an integer model was made from.
pub struct Unrounded {
    pub(super) graph: Graph,
    pub(super) precision: Precision,
    pub(super) bench: Option<TestBench>,
}

impl Model {
    /// `layers` go by the names of the graph's linear nodes. The model must be as it was loaded.
    pub(crate) fn with_layer_bits(&self, layers: BTreeMap<String, u8>) -> Result<Self> {
        let Some((real, others)) = self.unrounded.as_ref().zip(self.weight_bits) else {
            usage!(
                "`weight_bits` in the mapping file is for int8, and --bits for ideal numerics; to \
                 quantize the model, {}",
                super::SUPPLY
            );
        };
        let mut model = self.clone();
        model.adopt(&real.graph, self.rounded(real, others, &layers, &Monitor::default())?)?;
        model.weight_bits = widest(&model.graph).or(Some(others));
        model.pinned_bits = Some(PinnedBits { layers, others });
        Ok(model)
    }
}

fn widest(graph: &Graph) -> Option<u32> {
    graph.order().into_iter().filter_map(|id| of_node(&graph[id])).max()
}

pub(super) fn of_node(node: &Node) -> Option<u32> {
    if let Op::Linear(layer) = &node.op { layer.weights.bits() } else { None }
}
