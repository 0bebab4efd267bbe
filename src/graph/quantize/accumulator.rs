//! A linear layer's integer weights, and the 32-bit sum that they make.
//!
//! The weights are rounded last. First they are measured, which gives the sum's scale and bounds
//! ([`Accumulator::value`]). From those, the expression that reads the sum is written. That may ask
//! for slightly smaller weights, so that its multipliers are whole numbers, and for a constant in
//! the bias, which saves it an addition. [`Accumulator::integer_layer`] then rounds to suit.

use super::filter::{Filter, GRID_SLACK, weights_of};
use super::fixed_point::{Affine, BoundedInt, LayerAdjustment, Term, TermKind};
use super::interval::Interval;
use crate::graph::{Linear, Operand, Quantization, WeightFormat, Weights, Window};
use rayon::prelude::*;

/// A layer whose weights have been measured, but not yet rounded.
pub struct Accumulator {
    /// Its weights are the stored ones, without their scale.
    layer: Linear,
    /// Input channels of a group.
    depth: usize,
    weight_bits: u8,
    /// That scale, for each output channel.
    weight_scale: Vec<f64>,
    filters: Vec<Filter>,
    /// Every filter is on a grid, so the weights lose nothing.
    pub is_exact: bool,
}

impl Accumulator {
    /// `importance` is as for [`Filter::of`]. `None` if a weight is not finite.
    pub fn new(
        layer: &Linear,
        [inputs, outputs]: [usize; 2],
        weight_bits: u8,
        importance: &[f32],
    ) -> Option<Self> {
        let mut layer = layer.clone();
        let weight_scale: Vec<f64> = match layer.weights.scale.take() {
            Some(scale) => scale.iter().copied().map(f64::from).collect(),
            None => vec![1.0; outputs],
        };
        let depth = inputs / layer.groups;
        layer.weights = layer.weights.by_output(layer.window, depth, outputs);
        let measure = |output| {
            Filter::of(&Vec::from_iter(weights_of(&layer, depth, output)), weight_bits, importance)
        };
        let filters: Vec<_> = (0..outputs).into_par_iter().map(measure).collect();
        let sums = filters.iter().map(|filter| filter.positive_sum + filter.negative_sum);
        let bias = layer.bias.iter().flat_map(|bias| bias.iter());
        let is_finite = sums.chain(bias.chain(&weight_scale).copied()).all(f64::is_finite);
        let is_exact = filters.iter().all(|filter| filter.grid.is_some());
        if !is_finite {
            return None;
        }
        Some(Self { layer, depth, weight_bits, weight_scale, filters, is_exact })
    }

    /// The largest magnitude of an input with which no sum overflows.
    pub fn largest_input(&self) -> i64 {
        let gain =
            |filter: &Filter| (filter.positive_sum + filter.negative_sum) / self.unit(filter);
        let gain = self.filters.iter().map(gain).fold(1.0, f64::max) + self.rounding_gain();
        (f64::from(i32::MAX - 1) / gain) as i64
    }

    /// The layer that averages each position's channels.
    pub fn mean(channels: usize) -> Linear {
        let weights = Weights {
            bytes: vec![1].into(),
            format: WeightFormat::Int(8),
            strides: [0; 4],
            input_order: None,
            scale: Some([1.0 / channels as f32].into()),
        };
        Linear { window: Window::POINT, groups: 1, weights, bias: None, padding: 0 }
    }

    /// The layer's real result, in terms of `operand`, which is its sum over `weight * (input -
    /// zero point)`. `bounds` are those of the input's integers.
    pub fn value(&self, operand: Operand, input: Quantization, bounds: Interval) -> Affine {
        let above = (bounds.max - i64::from(input.zero_point)).max(0) as f64;
        let below = (i64::from(input.zero_point) - bounds.min).max(0) as f64;
        let rounding = self.rounding_gain() * above.max(below);
        let bounds = self.filters.iter().map(|filter| {
            let extreme = |up: f64, down: f64| {
                let stored = filter.positive_sum * up + filter.negative_sum * down;
                (stored / self.unit(filter) + rounding).ceil() as i64
            };
            Interval { min: -extreme(below, above), max: extreme(above, below) }
        });
        let scale = self
            .filters
            .iter()
            .zip(&self.weight_scale)
            .map(|(filter, scale)| f64::from(input.scale) * scale * self.unit(filter));
        // Weights may shrink to suit a multiplier only if they are rounded anyway and have bits to
        // spare, and the input is narrow enough to leave room for that multiplier.
        let may_shrink = !self.is_exact && self.weight_bits == 8 && input.bits == 8;
        let term = Term {
            integer: BoundedInt { operand, bits: 32, bounds: bounds.collect() },
            scale: scale.collect(),
            kind: if may_shrink { TermKind::AdjustableAccumulator } else { TermKind::Accumulator },
        };
        let bias = self.layer.bias.as_deref();
        Affine::of_term(term, bias.map_or(vec![0.0; self.filters.len()], <[f64]>::to_vec))
    }

    /// Rounds the weights, and moves the input's zero point into the bias.
    pub fn integer_layer(&self, adjustment: &LayerAdjustment, input: Quantization) -> Linear {
        let Interval { min, max } = Interval::of_width(self.weight_bits);
        let least = if self.is_exact { min } else { -max };
        let Window { y, x } = self.layer.window;
        let mut bytes = vec![0; self.filters.len() * self.fan_in()];
        let round = |(output, bytes): (usize, &mut [u8])| {
            let factor = adjustment.shrink[output] / self.unit(&self.filters[output]);
            let mut sum = 0;
            for (byte, weight) in bytes.iter_mut().zip(weights_of(&self.layer, self.depth, output))
            {
                let rounded = nearest(weight * factor).clamp(least, max);
                sum += rounded;
                *byte = rounded as u8;
            }
            (adjustment.bias[output] - sum * i64::from(input.zero_point)) as f64
        };
        let bias: Vec<_> = bytes.par_chunks_mut(self.fan_in()).enumerate().map(round).collect();
        let weights = Weights {
            bytes: bytes.into(),
            format: WeightFormat::Int(self.weight_bits),
            strides: [self.fan_in(), 1, x.taps * self.depth, self.depth],
            input_order: None,
            scale: None,
        };
        let bias = bias.iter().any(|&value| value != 0.0).then(|| bias.into());
        debug_assert!(input.bits == 8 || input.zero_point == 0, "padding is one byte");
        let padding = input.zero_point as i8;
        Linear { window: Window { y, x }, groups: self.layer.groups, weights, bias, padding }
    }

    fn fan_in(&self) -> usize {
        self.depth * self.layer.window.taps()
    }

    /// What rounding can add to the sum of a filter's magnitudes.
    fn rounding_gain(&self) -> f64 {
        self.fan_in() as f64 * if self.is_exact { GRID_SLACK } else { 0.5 }
    }

    /// The stored weight that the integer 1 stands for.
    fn unit(&self, filter: &Filter) -> f64 {
        filter.grid.filter(|_| self.is_exact).unwrap_or(filter.rounding_unit)
    }
}

/// As `round`, which is a call into the C library unless the build assumes SSE4.1.
fn nearest(value: f64) -> i64 {
    (value + 0.5f64.next_down().copysign(value)) as i64
}
