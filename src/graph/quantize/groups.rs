//! Narrow weights with a scale for each *group* of input rows.
//!
//! With 4 bits, one large weight costs all others of its output their precision. A group limits that
//! harm to its own rows. A crossbar sums all rows that it reads, so each group becomes a layer of its
//! own, over a slice of the input channels. The expression that reads the layer multiplies each
//! group's sum by an integer for each output, and adds them up, as a part of its requantization.

use super::accumulator::Accumulator;
use super::filter::{grid_of, weights_of};
use crate::graph::{Graph, Linear, NodeId, Op};
use std::ops::Range;

/// The sizes of the blocks in which models come quantized, largest first.
const BLOCKS: [usize; 5] = [256, 128, 64, 32, 16];
/// Four bits less a zero point take five.
const BLOCK_BITS: u8 = 5;
/// The filters of a layer that must show its blocks.
const SAMPLED_FILTERS: usize = 4;

/// The weights of some adjacent input channels.
pub struct WeightGroup {
    pub channels: Range<usize>,
    pub accumulator: Accumulator,
}

/// How a layer's weights are to be rounded.
pub struct Rounding<'a> {
    pub bits: u8,
    /// The rows of a group. `None` for all.
    pub rows: Option<usize>,
    /// For each input channel, the variance of what the weights multiply. It may be empty.
    pub variances: &'a [f32],
}

/// The layer's groups, of which the first has its bias. `None` if a weight is not finite.
pub fn split(
    layer: &Linear,
    [inputs, outputs]: [usize; 2],
    rounding: Rounding,
) -> Option<Vec<WeightGroup>> {
    let Rounding { bits, rows, variances } = rounding;
    let taps = layer.window.taps();
    let rows = rows.filter(|_| bits < 8 && layer.groups == 1);
    let size = rows.map_or(inputs, |rows| (rows / taps).clamp(1, inputs));
    let group = |start: usize| {
        let channels = start..inputs.min(start + size);
        let importance = match variances.get(channels.clone()) {
            Some(known) if layer.groups == 1 => known.repeat(taps),
            _ if size < inputs => vec![1.0; taps * channels.len()],
            _ => Vec::new(),
        };
        let mut part = layer.clone();
        if size < inputs {
            part.weights = layer.weights.of_inputs(channels.clone());
            part.bias.take_if(|_| start > 0);
        }
        let accumulator = Accumulator::new(&part, [channels.len(), outputs], bits, &importance)?;
        Some(WeightGroup { channels, accumulator })
    };
    (0..inputs).step_by(size).map(group).collect()
}

/// The rows of a block, if some of the graph's layers were quantized to 4 bits in blocks, as by
/// `MatMulNBits`. Import has made floats of those weights, so their values must show it.
pub fn stored_group(real: &Graph) -> Option<usize> {
    real.order().into_iter().filter_map(|id| stored_block(real, id)).min()
}

/// `None` unless the layer's weights lie on a grid in each block, and on none as a whole.
fn stored_block(real: &Graph, id: NodeId) -> Option<usize> {
    let Op::Linear(layer) = &real[id].op else { return None };
    if layer.groups > 1 || layer.window.taps() > 1 {
        return None;
    }
    let inputs = real[real.operands(id)[0]].shape.c;
    // A scale that was folded into the layer would only blur the grid.
    let mut layer = layer.clone();
    layer.weights.scale = None;
    let sampled = 0..real[id].shape.c.min(SAMPLED_FILTERS);
    let filters = Vec::from_iter(sampled.map(|at| Vec::from_iter(weights_of(&layer, inputs, at))));
    let fits = |&rows: &usize| {
        let mut blocks = filters.iter().flat_map(|filter| filter.chunks(rows));
        blocks.all(|block| grid_of(block, BLOCK_BITS).is_some())
    };
    BLOCKS.into_iter().find(fits).filter(|_| !fits(&inputs))
}
