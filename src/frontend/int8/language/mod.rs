//! The refinements of a language model, which follow from statistics and need no search.
//!
//! Two things make such a model lose much in plain integers. Some channels of what its layers read
//! are always far larger than the rest: *outlier channels*. And a few tokens put values into its
//! residual stream that are thousands of times the usual ones: *massive activations*.
//!
//! | Module | Job |
//! |---|---|
//! | `text` | Runs the real graph over a text |
//! | `moments` | Each channel's mean and variance |
//! | `smoothing` | The bits and the scales of what layers read |
//! | this one | Which tensors are refined, and the scales of the residual stream |
//!
//! All of it goes by channel, so it holds for any count of tokens in a step.

mod moments;
mod smoothing;
pub mod text;

pub use moments::Moments;
pub use smoothing::WeightRounding;

use super::survey::ChannelStatistics;
use crate::graph::quantize::{self, QuantizeOptions, RangeKey, Ranges, Refinement, Refinements};
use crate::graph::{ChannelReduction, Function, Graph, NodeId, Op, Step, StepOp, Window};
use rayon::prelude::*;

/// A tensor has massive activations if it reaches this many times as far as its usual channel varies.
const MASSIVE: f64 = 256.0;
/// Each of its channels then holds this many times what was seen there,
const HEADROOM: f64 = 3.0;
/// and at least this many usual deviations, which still leaves a deviation 128 steps.
const LEAST_DEVIATIONS: f64 = 128.0;
/// Squares that reach this many times their usual mean leave that about a hundred steps.
const MASSIVE_SQUARE: f64 = 4e6;
/// Few tokens may not show how far a channel reaches, so it is taken to be this many deviations.
const LEAST_RADIUS: f64 = 4.0;

/// What calibration saw of one channel.
struct Channel {
    /// Over all tokens.
    range: [f64; 2],
    /// These two are over the usual tokens.
    mean: f64,
    deviation: f64,
}

impl Channel {
    /// How far from its mean it may be expected.
    fn radius(&self) -> f64 {
        let [min, max] = self.range;
        (max - self.mean).max(self.mean - min).max(LEAST_RADIUS * self.deviation)
    }

    fn magnitude(&self) -> f64 {
        self.range[1].max(-self.range[0])
    }
}

/// By node, whether its channels are a token's features, and not its places in a cache: it is made by
/// or for a layer, or from such a tensor.
pub fn feature_tensors(real: &Graph) -> Vec<bool> {
    let mut has_features = vec![false; real.id_bound()];
    for id in real.order() {
        let is_layer = |own: &NodeId| matches!(real[*own].op, Op::Linear(_));
        let passes_on =
            |own: &NodeId| has_features[own.index()] && real[*own].shape == real[id].shape;
        has_features[id.index()] = is_layer(&id)
            || (matches!(real[id].op, Op::Map(_))
                && (real.consumers(id).iter().any(is_layer)
                    || real.operands(id).iter().any(passes_on)));
    }
    has_features
}

pub fn refinements(
    real: &Graph,
    options: QuantizeOptions,
    statistics: &ChannelStatistics,
    rounding: WeightRounding,
) -> Refinements {
    let of_node = |&(id, bits): &(NodeId, u8)| {
        let channels = channels_of(statistics, id).filter(|_| !real.is_output(id))?;
        let refinement = if is_layer_input(real, id) {
            smoothing::smoothed(real, id, &channels, rounding)
        } else if bits > 8 && is_residual(real, id) {
            by_channel(&channels)?
        } else {
            return None;
        };
        Some((id, refinement))
    };
    let tensors = quantize::calibrated_tensors(real, options);
    let mut refinements: Refinements = tensors.par_iter().filter_map(of_node).collect();
    for id in real.order() {
        let operands = real.operands(id);
        if is_variance_term(real, id) && operands.iter().any(|own| refinements.contains_key(own)) {
            refinements.insert(id, with_bits(32));
            if has_massive_squares(statistics, id) {
                refinements
                    .extend(real.consumers(id).into_iter().map(|mean| (mean, with_bits(32))));
            }
        } else if is_attention(real, id) {
            // Most of its weight lies on the first token, and 8 bits would round the rest to zero.
            refinements.entry(id).or_insert(with_bits(16));
        }
    }
    refinements
}

/// The widths that a text usually leads to, for a model that has only noise. Noise shows no outliers, so
/// they follow from the graph. Beside narrow weights, only what comes of a layer's sum needs 16 bits.
pub fn nominal_refinements(real: &Graph, weight_bits: u32) -> Refinements {
    let follows_layer =
        |id: NodeId| real.operands(id).iter().any(|&own| matches!(real[own].op, Op::Linear(_)));
    let is_wide = |&id: &NodeId| {
        let is_smoothed = matches!(real[id].op, Op::Map(_)) && is_layer_input(real, id);
        is_attention(real, id) || (is_smoothed && (weight_bits == 8 || follows_layer(id)))
    };
    real.order().into_iter().filter(is_wide).map(|id| (id, with_bits(16))).collect()
}

fn with_bits(bits: u8) -> Refinement {
    Refinement { bits: Some(bits), ..Refinement::default() }
}

/// Whether the largest of these squares leaves their usual mean too few of 32 bits.
fn has_massive_squares(statistics: &ChannelStatistics, id: NodeId) -> bool {
    let usual = statistics.moments[id.index()].usual();
    let mean = usual.iter().map(|own| own.mean).sum::<f64>() / usual.len() as f64;
    statistics.ranges[id.index()].iter().any(|&[_, max]| f64::from(max) > MASSIVE_SQUARE * mean)
}

/// Whether it is the last step of a Softmax.
fn is_attention(real: &Graph, id: NodeId) -> bool {
    let Op::Map(expr) = &real[id].op else { return false };
    expr.steps.iter().any(Step::is_product)
        && real.operands(id).into_iter().any(|own| is_exponential(real, own))
}

fn is_exponential(real: &Graph, id: NodeId) -> bool {
    let Op::Map(expr) = &real[id].op else { return false };
    expr.steps.last().is_some_and(|step| step.op == StepOp::Function(Function::Exp))
}

/// The sum in a Softmax grows with the tokens in the cache, of which calibration may have seen few.
/// It is computed as a mean, so the range of its terms holds it at any length.
pub fn widen_softmax_sums(real: &Graph, ranges: &mut Ranges) {
    for id in real.order().into_iter().filter(|&id| is_mean(real, id)) {
        let terms = real.operands(id)[0];
        if let Some(range) = ranges.of_tensor(terms).filter(|_| is_exponential(real, terms)) {
            ranges.insert(RangeKey::Tensor(id), range);
        }
    }
}

/// `None` for a tensor that has no statistics, or hardly varies.
fn channels_of(statistics: &ChannelStatistics, id: NodeId) -> Option<Vec<Channel>> {
    let usual = statistics.moments[id.index()].usual();
    let ranges = &statistics.ranges[id.index()];
    let typical = median(usual.iter().map(|own| own.variance.sqrt()).filter(|&own| own > 0.0));
    let channel = |(usual, range): (&moments::Usual, &[f32; 2])| Channel {
        range: range.map(f64::from),
        mean: usual.mean,
        // A channel that was quiet in a short text may not be in the next.
        deviation: usual.variance.sqrt().max(typical / 4.0),
    };
    let is_known = usual.len() == ranges.len() && (typical as f32).is_normal();
    is_known.then(|| usual.iter().zip(ranges).map(channel).collect())
}

/// Whether matrices read it, and otherwise only expressions. All those undo scales at no cost.
fn is_layer_input(real: &Graph, id: NodeId) -> bool {
    let is_matrix = |reader: &NodeId| match &real[*reader].op {
        Op::Linear(layer) => layer.window == Window::POINT && layer.groups == 1,
        _ => false,
    };
    let is_map = |reader: &NodeId| matches!(real[*reader].op, Op::Map(_));
    let readers = real.consumers(id);
    readers.iter().any(is_matrix) && readers.iter().all(|own| is_matrix(own) || is_map(own))
}

/// Whether a normalization reads it.
fn is_residual(real: &Graph, id: NodeId) -> bool {
    let is_statistic = |&reader: &NodeId| is_mean(real, reader) || is_variance_term(real, reader);
    !is_variance_term(real, id) && real.consumers(id).iter().any(is_statistic)
}

fn is_mean(real: &Graph, id: NodeId) -> bool {
    matches!(real[id].op, Op::ReduceChannels(ChannelReduction::Mean))
}

fn is_variance_term(real: &Graph, id: NodeId) -> bool {
    let Op::Map(expr) = &real[id].op else { return false };
    expr.steps.last().is_some_and(|step| step.is_product())
        && real.consumers(id).iter().all(|&reader| is_mean(real, reader))
}

/// 16 bits with a scale for each channel, if the tensor has massive activations. The scales are
/// powers of two, so that a change from one to another is exact.
fn by_channel(channels: &[Channel]) -> Option<Refinement> {
    let usual = median(channels.iter().map(|own| own.deviation));
    let radius = |own: &Channel| {
        let least = (HEADROOM * own.magnitude()).max(LEAST_DEVIATIONS * usual);
        libm::exp2(libm::log2(least).ceil()) as f32
    };
    channels.iter().any(|own| own.magnitude() > MASSIVE * usual).then(|| Refinement {
        bits: Some(16),
        radii: channels.iter().map(radius).collect(),
        ..Refinement::default()
    })
}

/// 0 if there are none.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
