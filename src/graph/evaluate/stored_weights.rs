//! One vector times a matrix, with the weights read where they are stored.
//!
//! A decoder's step uses each weight once, so converting them to a matrix would take far longer than
//! the product. The terms of each sum are added in a fixed order, whatever the thread count.

use crate::graph::{Linear, Shape, WeightFormat, Window};
use rayon::prelude::*;

/// Outputs for one task. Their sums stay in the cache while the weights stream past.
const OUTPUTS_AT_ONCE: usize = 768;
/// With more, as a long batch of sequences has, converting the weights pays.
const FEW_POSITIONS: usize = 16;
/// Sums that are kept side by side, so that the processor can overlap their additions.
const LANES: usize = 8;

/// Whether [`linear`] can compute a layer with a result of this shape.
pub(super) fn suits(layer: &Linear, shape: Shape) -> bool {
    let [per_output, per_input, ..] = layer.weights.strides;
    let is_dense = per_output == 1 || (per_input == 1 && layer.weights.input_order.is_none());
    shape.positions() <= FEW_POSITIONS
        && layer.window == Window::POINT
        && layer.groups == 1
        && is_dense
}

pub(super) fn linear(layer: &Linear, input: &[f64], outputs: usize) -> Vec<f64> {
    let mut sums = vec![0.0; outputs];
    sums.par_chunks_mut(OUTPUTS_AT_ONCE).enumerate().for_each(|(nth, sums)| {
        let first = nth * OUTPUTS_AT_ONCE;
        match layer.weights.format {
            WeightFormat::F32 => {
                add_up(layer, input, first, sums, |w| f32::from_le_bytes(w).into())
            }
            WeightFormat::F16 => {
                add_up(layer, input, first, sums, |w| half::f16::from_le_bytes(w).into())
            }
            WeightFormat::Int(_) => add_up(layer, input, first, sums, |[w]| (w as i8).into()),
        }
        for (output, sum) in (first..).zip(sums) {
            *sum *= layer.weights.scale_of(output).map_or(1.0, f64::from);
            *sum += layer.bias.as_ref().map_or(0.0, |bias| bias[output]);
        }
    });
    sums
}

/// The sums of the outputs from `first` on, before any scale.
fn add_up<const N: usize>(
    layer: &Linear,
    input: &[f64],
    first: usize,
    sums: &mut [f64],
    decode: impl Fn([u8; N]) -> f64,
) {
    let stored = layer.weights.bytes.as_chunks().0;
    let from =
        |output: usize, channel: usize| &stored[layer.weights.index(output, channel, 0, 0)..];
    if layer.weights.strides[0] == 1 {
        for (channel, value) in input.iter().enumerate() {
            for (sum, &weight) in sums.iter_mut().zip(from(first, channel)) {
                *sum += value * decode(weight);
            }
        }
        return;
    }
    let (blocks, rest) = input.as_chunks::<LANES>();
    for (output, sum) in (first..).zip(sums) {
        let (weights, last_weights) = from(output, 0)[..input.len()].as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for (values, weights) in blocks.iter().zip(weights) {
            for lane in 0..LANES {
                lanes[lane] += values[lane] * decode(weights[lane]);
            }
        }
        let last = rest.iter().zip(last_weights).map(|(value, &weight)| value * decode(weight));
        *sum = lanes.into_iter().chain(last).sum();
    }
}
