//! A *filter*, which is the weights of one output channel, and the scale that suits it.

use super::interval::Interval;
use super::quantization::largest;
use crate::graph::Linear;
use ndarray::ArrayView1;

/// How far `f32` rounding can move a weight off its grid, in steps of the grid.
pub const GRID_SLACK: f64 = 1e-4;
/// Narrow weights are tried clipped at 1/24, 2/24 and so on of the largest.
const CLIPPING_PARTS: u8 = 24;
/// Where errors are weighted, only this many of the largest of those are tried.
const WEIGHTED_TRIALS: usize = 16;

/// What rounding needs to know of a filter.
pub struct Filter {
    /// The sum of the positive weights. With the next, it bounds the filter's result.
    pub positive_sum: f64,
    /// The sum of the magnitudes of the negative ones.
    pub negative_sum: f64,
    /// A value of which every weight is a multiple that fits its bits, as in a quantized model.
    pub grid: Option<f64>,
    /// What the integer 1 stands for, if the weights must be rounded. The range is symmetric.
    pub rounding_unit: f64,
}

impl Filter {
    /// `importance` has a factor for each weight's squared error. It is empty for a whole filter of
    /// whose inputs nothing is known.
    pub fn of(weights: &[f64], bits: u8, importance: &[f32]) -> Self {
        let mut positive_sum = 0.0;
        let mut negative_sum = 0.0;
        for weight in weights {
            positive_sum += (weight.abs() + weight) / 2.0;
            negative_sum += (weight.abs() - weight) / 2.0;
        }
        let most = Interval::of_width(bits).max as f64;
        let whole = largest(weights).max(f32::MIN_POSITIVE.into()) / most;
        let rounding_unit = match importance {
            _ if bits == 8 => whole,
            [] => clipping_unit(weights, whole, most),
            _ => weighted_clipping_unit(weights, importance, whole, most),
        };
        Self { positive_sum, negative_sum, grid: grid_of(weights, bits), rounding_unit }
    }
}

/// A value of which every weight is a multiple that fits these bits, if there is one.
pub fn grid_of(weights: &[f64], bits: u8) -> Option<f64> {
    let largest = largest(weights).max(f32::MIN_POSITIVE.into());
    let Interval { min, max } = Interval::of_width(bits);
    let is_grid = |unit: &f64| {
        let nearest = |multiple: f64| multiple.round().clamp(min as f64, max as f64);
        let mut multiples = weights.iter().map(|weight| weight / unit);
        multiples.all(|multiple| (multiple - nearest(multiple)).abs() < GRID_SLACK)
    };
    (1..=-min).rev().map(|steps| largest / steps as f64).find(is_grid)
}

/// With few bits, it pays to clip the largest weights. This is the unit with the least squared
/// error, where `whole` is the one that clips nothing and `most` is the largest integer.
fn clipping_unit(weights: &[f64], whole: f64, most: f64) -> f64 {
    let error = |unit: f64| -> f64 {
        let loss = |size: f64| size - unit * f64::from((size / unit + 0.5).min(most) as u8);
        weights.iter().map(|weight| loss(weight.abs())).map(|loss| loss * loss).sum()
    };
    let units = (1..=CLIPPING_PARTS).map(|n| whole * f64::from(n) / f64::from(CLIPPING_PARTS));
    let best = units.map(|unit| (error(unit), unit)).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(whole, |(_, unit)| unit)
}

/// The same, where each weight's squared error counts by its `importance`.
fn weighted_clipping_unit(weights: &[f64], importance: &[f32], whole: f64, most: f64) -> f64 {
    // Adding this rounds a small `f32` to a whole number, without a call into the C library.
    const ROUNDER: f32 = 8_388_608.0;
    let units: [f32; WEIGHTED_TRIALS] =
        std::array::from_fn(|nth| 1.0 - nth as f32 / f32::from(CLIPPING_PARTS));
    let inverses = units.map(f32::recip);
    let mut errors = [0.0; WEIGHTED_TRIALS];
    for (weight, importance) in weights.iter().zip(importance) {
        let size = (weight.abs() / whole) as f32;
        for nth in 0..WEIGHTED_TRIALS {
            let steps = size * inverses[nth];
            let steps = if steps < most as f32 { steps } else { most as f32 };
            let loss = size - units[nth] * (steps + ROUNDER - ROUNDER);
            errors[nth] += importance * loss * loss;
        }
    }
    let best = errors.into_iter().zip(units).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(whole, |(_, unit)| whole * f64::from(unit))
}

/// One output channel's weights, by tap row, tap column and input channel.
pub fn weights_of(layer: &Linear, depth: usize, output: usize) -> impl Iterator<Item = f64> {
    layer.weights.filter(layer.window, depth, output).into_iter().map(f64::from)
}

/// The sums of the positive and of the negative ones, for a layer with integer weights.
pub fn signed_sums(layer: &Linear, depth: usize, output: usize) -> [i64; 2] {
    // A float holds the sum of this many bytes exactly, and floats are added side by side.
    const EXACT_TERMS: usize = 1 << 16;
    let filter = layer.weights.filter(layer.window, depth, output);
    let mut sums = [0; 2];
    for part in filter.chunks(EXACT_TERMS) {
        let total = ArrayView1::from(part).sum() as i64;
        let magnitude = ArrayView1::from(part).abs().sum() as i64;
        sums[0] += (total + magnitude) / 2;
        sums[1] += (total - magnitude) / 2;
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_that_were_quantized_keep_their_grid() {
        let filter = Filter::of(&[1.75, -0.75, 0.25], 4, &[]);
        assert_eq!(filter.grid, Some(0.25));
        assert_eq!([filter.positive_sum, filter.negative_sum], [2.0, 0.75]);
        assert_eq!(Filter::of(&[2.25, -0.75, 0.25], 4, &[]).grid, None);
    }

    #[test]
    fn only_narrow_weights_clip_an_outlier() {
        let weights = [vec![1.0; 200], vec![6.0]].concat();
        assert_eq!(Filter::of(&weights, 2, &[]).rounding_unit, 1.0);
        assert_eq!(Filter::of(&weights, 8, &[]).rounding_unit, 6.0 / 127.0);
    }

    #[test]
    fn an_important_outlier_is_not_clipped() {
        let weights = [vec![1.0; 200], vec![2.0]].concat();
        let mut importance = vec![1.0; 201];
        assert_eq!(Filter::of(&weights, 2, &importance).rounding_unit, 1.0);
        importance[200] = 1e6;
        assert_eq!(Filter::of(&weights, 2, &importance).rounding_unit, 2.0);
    }
}
