//! Rewrites a graph of real values as one of integers.
//!
//! Tensors between layers have 8 or 16 bits, a scale and a zero point. A linear layer sums in 32
//! bits, and the one [`Op::Map`] after it brings the sum back.

mod accumulator;
mod affine;
mod equalization;
mod filter;
mod fixed_point;
mod functions;
mod implied;
mod interval;
pub mod masks;
mod merge;
mod polynomial;
mod proof;
mod prune;
pub mod ranges;
mod requantize;
mod rewrite;
mod scales;
mod steps;
#[cfg(test)]
mod tests;

pub use equalization::Equalization;
pub use merge::merge_maps;
pub use ranges::{Ranges, Refinements};

use super::{Graph, NodeId, Op, StatePair};
use std::collections::BTreeMap;

/// What a graph is quantized by, besides the scales that it states.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub ranges: &'a Ranges,
    pub refinements: &'a Refinements,
    /// Each output gets the quantization of its input.
    pub state: &'a [StatePair],
    pub precision: Precision,
    pub weight_bits: u8,
    /// The layers whose weights have another width, by name.
    pub layer_bits: &'a BTreeMap<String, u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Tensors between layers have 8 bits unless they are refined, and there are no functions or
    /// matrix products.
    Bytes,
    /// Tensors have 16 bits where they need them.
    Mixed,
}

/// Why a graph has no integer form. The nodes are those of the real graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// It is one of [`float_only`].
    NotInteger(NodeId),
    /// It needs a scale, but has neither a quantization of its own nor a range.
    NoRange(NodeId),
    /// One of its weights or constants is infinite or not a number.
    NotFinite(NodeId),
    /// Some input would take one of its integers past 32 bits.
    Overflow(NodeId),
}

pub struct Quantized {
    pub graph: Graph,
    /// The names of the layers whose weights were not small multiples of a scale already.
    pub rounded_layers: Vec<String>,
    pub input_limits: InputLimits,
}

/// For each input whose port holds more than the graph takes from it, the values at which each
/// channel saturates, or one range for all.
pub type InputLimits = BTreeMap<String, Vec<[f32; 2]>>;

/// A tensor gets the quantization in its node's `value` if there is one, and otherwise one that
/// covers its range. No integer of the result overflows, whatever the input.
pub fn quantize(real: &Graph, terms: Terms) -> Result<Quantized, Refusal> {
    if let Some(&node) = float_only(real, terms.precision).first() {
        return Err(Refusal::NotInteger(node));
    }
    let (quantized, sources) = rewrite::rewrite(real, terms)?;
    match proof::first_overflow(&quantized.graph) {
        Some(node) => Err(Refusal::Overflow(sources[node.index()])),
        None => Ok(quantized),
    }
}

/// The nodes that hold a recipe for floats, or that multiply two matrices in too few bits.
pub fn float_only(real: &Graph, precision: Precision) -> Vec<NodeId> {
    let lacks_integer_form = |&id: &NodeId| match &real[id].op {
        Op::Map(expr) => expr.steps.iter().any(|step| step.requires.is_some()),
        other => matches!(other, Op::Product) && precision == Precision::Bytes,
    };
    real.order().into_iter().filter(lacks_integer_form).collect()
}

/// The tensors whose form calibration chooses, each with its bits.
pub fn calibrated_tensors(real: &Graph, terms: Terms) -> Vec<(NodeId, u8)> {
    let stated = scales::from_model(real);
    let goals = scales::choose(real, terms);
    // An expression reads its only layer's sum as it is.
    let is_layer = |id: &NodeId| matches!(real[*id].op, Op::Linear(_));
    let is_fused = |id: NodeId| {
        let &[reader] = &*real.consumers(id) else { return false };
        matches!(real[reader].op, Op::Map(_))
            && real[reader].shape == real[id].shape
            && !real.is_output(id)
            && real.operands(reader).into_iter().filter(is_layer).eq([id])
    };
    let bits = |id: NodeId| Some((id, goals[id.index()]?.quantization()?.bits));
    let is_free = |&id: &NodeId| stated[id.index()].is_none() && !is_fused(id);
    real.order().into_iter().filter(is_free).filter_map(bits).collect()
}

/// The widest tensor that a quantized model states, and nothing for a float model.
pub fn stated_bits(real: &Graph) -> Option<u8> {
    real.order().into_iter().filter_map(|id| Some(scales::stated(real, id)?.bits)).max()
}

/// Whether the model's own scales leave an input without one.
pub fn has_unscaled_input(real: &Graph) -> bool {
    let stated = scales::from_model(real);
    real.inputs.iter().any(|port| stated[port.node.index()].is_none())
}
