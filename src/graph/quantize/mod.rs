//! Rewrites a graph of real values as one of integers.
//!
//! An integer `q` stands for `scale * (q - zero_point)`. Tensors between layers have 8 or 16 bits.
//! A linear layer sums in 32, and the [`Op::Map`] after it *requantizes* the sum: it multiplies,
//! shifts and clamps it into the next tensor's scale. [`quantize`] takes three steps.
//!
//! 1. `formats` chooses each tensor's width and scale, from those that the model states or from the
//!    [`ranges`] that calibration saw.
//! 2. `lower` builds the integer graph node by node. It rounds weights with `accumulator` and
//!    `filter`, and has `fixed_point` write each expression in integer steps.
//! 3. `proof` checks by `interval` arithmetic that no input can make an integer overflow.
//!
//! Two things keep a single range from losing small values. [`masks`] shrinks the huge constants of
//! attention masks, and `equalization` gives each channel a scale of its own. Narrow weights
//! may have a scale for each of several [`groups`] of rows.
//!
//! The result follows from the graph and the options alone. `verify` relies on that to rebuild a
//! stored bundle's integers, so a change of any integer here makes old bundles fail it.
//! [`narrow`] changes none: it only stores them in fewer bytes, once the graph has become layers.

mod accumulator;
mod equalization;
mod filter;
mod fixed_point;
mod formats;
mod groups;
mod interval;
mod lower;
pub mod masks;
mod merge;
pub mod narrow;
mod proof;
mod quantization;
pub mod ranges;
mod static_bounds;
#[cfg(test)]
mod tests;

pub use equalization::Equalization;
pub use groups::stored_group;
pub use merge::merge_maps;
pub use ranges::{RangeKey, Ranges, Refinement, Refinements};

use super::{Graph, NodeId, Op, StatePair};
use std::collections::BTreeMap;

/// What a graph is quantized by, besides the scales that the model states.
#[derive(Clone, Copy)]
pub struct QuantizeOptions<'a> {
    pub ranges: &'a Ranges,
    pub refinements: &'a Refinements,
    /// The output of each pair gets the quantization of its input.
    pub state: &'a [StatePair],
    pub precision: Precision,
    pub weight_bits: u8,
    /// The layers whose weights have another width, by name.
    pub layer_bits: &'a BTreeMap<String, u8>,
    /// The input rows whose weights share a scale, if they have fewer than 8 bits. `None` for all.
    pub weight_group: Option<usize>,
}

/// The widths that tensors start with. A [`Refinement`] can widen single ones under either.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Tensors between layers have 8 bits unless they are refined, and there are no functions or
    /// matrix products.
    EightBit,
    /// Tensors have 16 bits where they need them.
    Mixed,
}

/// Why a graph has no integer form. The nodes are those of the real graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QuantizeError {
    /// It is one of [`float_only`].
    NotInteger(NodeId),
    /// It needs a scale, but has neither a quantization of its own nor a range.
    NoRange(NodeId),
    /// One of its weights or constants is infinite or not a number.
    NotFinite(NodeId),
    /// Some input would take one of its integers past 32 bits.
    Overflow(NodeId),
}

/// An integer graph, and what the user may need to know of it.
pub struct Quantized {
    pub graph: Graph,
    /// The layers whose weights lost something, by name. A quantized model's usually lose nothing.
    pub rounded_layers: Vec<String>,
    pub input_limits: InputLimits,
}

/// By name, the inputs that saturate inside the graph sooner than at their port. Each has the
/// values at which each channel saturates, or one range for all.
pub type InputLimits = BTreeMap<String, Vec<[f32; 2]>>;

/// A tensor gets the quantization in its node's `value` if there is one, and otherwise one that
/// covers its range. No integer of the result overflows, whatever the input.
pub fn quantize(real: &Graph, options: QuantizeOptions) -> Result<Quantized, QuantizeError> {
    if let Some(&node) = float_only(real, options.precision).first() {
        return Err(QuantizeError::NotInteger(node));
    }
    let (quantized, sources) = lower::lower(real, options)?;
    match proof::first_overflow(&quantized.graph) {
        Some(node) => Err(QuantizeError::Overflow(sources[node.index()])),
        None => Ok(quantized),
    }
}

/// The nodes that have no integer form: recipes for floats, and matrix products in 8 bits.
pub fn float_only(real: &Graph, precision: Precision) -> Vec<NodeId> {
    let lacks_integer_form = |&id: &NodeId| match &real[id].op {
        Op::Map(expr) => expr.steps.iter().any(|step| step.requires.is_some()),
        other => matches!(other, Op::Product) && precision == Precision::EightBit,
    };
    real.order().into_iter().filter(lacks_integer_form).collect()
}

/// The tensors that a [`Refinement`] may be tried on, each with the bits that it has.
pub fn calibrated_tensors(real: &Graph, options: QuantizeOptions) -> Vec<(NodeId, u8)> {
    let stated = formats::from_model(real);
    let chosen = formats::choose(real, options);
    // The sum of a map's only layer is never rounded, so there is nothing to refine.
    let is_layer = |id: &NodeId| matches!(real[*id].op, Op::Linear(_));
    let is_unrounded = |id: NodeId| {
        lower::fusing_map(real, id, options.precision)
            .is_some_and(|map| real.operands(map).into_iter().filter(is_layer).eq([id]))
    };
    let bits = |id: NodeId| Some((id, chosen[id.index()]?.quantization()?.bits));
    let is_open = |&id: &NodeId| stated[id.index()].is_none() && !is_unrounded(id);
    real.order().into_iter().filter(is_open).filter_map(bits).collect()
}

/// The bits of the widest tensor that a quantized model states. `None` for a float model.
pub fn stated_bits(real: &Graph) -> Option<u8> {
    real.order().into_iter().filter_map(|id| Some(formats::stated(real, id)?.bits)).max()
}

/// Whether the model's own scales leave an input without one.
pub fn has_unscaled_input(real: &Graph) -> bool {
    let stated = formats::from_model(real);
    real.inputs.iter().any(|port| stated[port.node.index()].is_none())
}
