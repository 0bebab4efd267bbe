//! Rewrites a graph of real values as one of integers.
//!
//! Tensors between layers have 8 bits, a scale and a zero point. A linear layer sums in 32 bits,
//! and the one [`Op::Map`] after it brings the sum back to 8.

mod accumulator;
mod affine;
mod fixed_point;
mod interval;
pub mod masks;
mod merge;
mod proof;
mod requantize;
mod rewrite;
mod scales;
mod steps;

pub use merge::merge_maps;
pub use scales::Ranges;

use super::{Graph, NodeId, Op};

/// Why a graph has no integer form. The nodes are those of the real graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// It is one of [`float_only`].
    NotInteger(NodeId),
    /// It must have 8 bits, but has neither a quantization of its own nor a range.
    NoRange(NodeId),
    /// One of its weights or constants is infinite or not a number.
    NotFinite(NodeId),
    /// Some input would take one of its integers past 32 bits.
    Overflow(NodeId),
}

pub struct Quantized {
    pub graph: Graph,
    /// The names of the layers whose weights were not 8-bit multiples of a scale already.
    pub rounded_layers: Vec<String>,
}

/// A tensor gets the quantization in its node's `value` if there is one, and otherwise one that
/// covers its range. No integer of the result overflows, whatever the input.
pub fn quantize(real: &Graph, ranges: &Ranges) -> Result<Quantized, Refusal> {
    if let Some(&node) = float_only(real).first() {
        return Err(Refusal::NotInteger(node));
    }
    let (quantized, sources) = rewrite::rewrite(real, ranges)?;
    match proof::first_overflow(&quantized.graph) {
        Some(node) => Err(Refusal::Overflow(sources[node.index()])),
        None => Ok(quantized),
    }
}

/// The nodes that need division, roots or exponentials, or multiply two tensors as matrices.
pub fn float_only(real: &Graph) -> Vec<NodeId> {
    let lacks_integer_form = |&id: &NodeId| match &real[id].op {
        Op::Map(expr) => expr.steps.iter().any(|step| step.requires.is_some()),
        other => matches!(other, Op::Product),
    };
    real.order().into_iter().filter(lacks_integer_form).collect()
}

/// Whether the graph comes from a quantized model.
pub fn has_stated_scales(real: &Graph) -> bool {
    real.order().into_iter().any(|id| scales::stated(real, id).is_some())
}
