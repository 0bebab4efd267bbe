//! Chooses the bits of a tensor that crossbars read, and a scale for each of its channels.
//!
//! Dividing a channel by a factor, and multiplying the weights that read it by the same, changes no
//! result but moves rounding noise between the two. A large factor keeps an outlier channel from
//! setting the step of all others (SmoothQuant, arXiv 2211.10438), and gives its weights finer steps
//! (AWQ, arXiv 2306.00978), at the cost of the other weights. Both noises follow from each channel's
//! range and variance, so a family of factors is scored without running the model.

use super::{Channel, median};
use crate::graph::quantize::Refinement;
use crate::graph::{Graph, NodeId, Op};

/// A factor is the channel's deviation to one of the first powers, over the size of its weights to
/// one of the second.
const DEVIATION_POWERS: [f64; 4] = [0.0, 0.25, 0.5, 0.75];
const WEIGHT_POWERS: [f64; 2] = [0.0, 0.5];
/// Channels that then reach beyond one of these shares of the widest are scaled down to it.
const CAPS: [f64; 5] = [1.0, 0.5, 0.25, 0.0625, 0.015_625];
/// The integers reach this many times as far as the samples did: in 8 bits, and in 16.
const BYTE_HEADROOM: f64 = 1.25;
const WIDE_HEADROOM: f64 = 3.0;
/// Eight bits will do if they add no more noise than this to a layer's result, as a share of its
/// power, or else than this share of the noise that it has anyway.
const NEGLIGIBLE_NOISE: f64 = 2.5e-4;
const NEGLIGIBLE_SHARE: f64 = 0.03;
/// The filters of a layer that stand for all.
const SAMPLED_FILTERS: usize = 64;

/// How the layers that read a tensor round their weights.
#[derive(Clone, Copy)]
pub struct WeightRounding {
    pub bits: u32,
    /// The rows that share a scale.
    pub group: Option<usize>,
    /// Whether the weights lie on grids already, which factors would take them off.
    pub is_stored: bool,
}

/// One tensor, and some filters of each layer that reads it.
struct Smoother<'a> {
    channels: &'a [Channel],
    layers: Vec<Vec<Vec<f32>>>,
    rounding: WeightRounding,
}

/// A radius for each channel, and the noise that the layers' results then have.
struct Choice {
    radii: Vec<f64>,
    noise: f64,
}

/// The refinement for a node that only expressions and matrices read.
pub fn smoothed(
    real: &Graph,
    id: NodeId,
    channels: &[Channel],
    rounding: WeightRounding,
) -> Refinement {
    let layers =
        real.consumers(id).into_iter().filter_map(|own| sampled_filters(real, own, channels.len()));
    let smoother = Smoother { channels, layers: layers.collect(), rounding };
    let factors = smoother.factors();
    let narrow = smoother.best(&factors, 8, BYTE_HEADROOM);
    let wide = smoother.best(&factors, 16, WIDE_HEADROOM);
    let allowed = NEGLIGIBLE_NOISE.max(NEGLIGIBLE_SHARE * wide.noise);
    let is_narrow = narrow.noise - wide.noise <= allowed;
    let radii = if is_narrow { narrow.radii } else { wide.radii };
    let deviations = channels.iter().map(|own| own.deviation).filter(|_| rounding.bits < 8);
    Refinement {
        bits: (!is_narrow).then_some(16),
        radii: radii.into_iter().map(shortened).collect(),
        centres: channels.iter().map(|own| shortened(own.mean)).collect(),
        deviations: deviations.map(shortened).collect(),
        ..Refinement::default()
    }
}

/// Four digits are enough, and keep the manifest short.
fn shortened(value: f64) -> f32 {
    format!("{value:.3e}").parse().expect("it is a number")
}

/// `None` for a node that is no layer.
fn sampled_filters(real: &Graph, id: NodeId, inputs: usize) -> Option<Vec<Vec<f32>>> {
    let Op::Linear(layer) = &real[id].op else { return None };
    let outputs = real[id].shape.c;
    let sampled = (0..outputs).step_by(outputs.div_ceil(SAMPLED_FILTERS));
    Some(sampled.map(|output| layer.weights.filter(layer.window, inputs, output)).collect())
}

impl Smoother<'_> {
    /// The sets of factors to try.
    fn factors(&self) -> Vec<Vec<f64>> {
        if self.rounding.is_stored {
            return vec![vec![1.0; self.channels.len()]];
        }
        let sizes = self.weight_sizes();
        let mut all = Vec::new();
        for of_deviation in DEVIATION_POWERS {
            for of_weights in WEIGHT_POWERS {
                let factor = |(channel, &size): (&Channel, &f64)| {
                    libm::pow(channel.deviation, of_deviation) / libm::pow(size, of_weights)
                };
                let plain = Vec::from_iter(self.channels.iter().zip(&sizes).map(factor));
                let widest = self.reach(&plain);
                all.extend(CAPS.map(|cap| {
                    let channels = self.channels.iter().zip(&plain);
                    channels
                        .map(|(own, factor)| factor.max(own.radius() / (cap * widest)))
                        .collect()
                }));
            }
        }
        all
    }

    /// For each channel, the root of the summed squares of the weights that read it. None is far below
    /// the usual, since a factor is divided by it.
    fn weight_sizes(&self) -> Vec<f64> {
        let size = |channel: usize| {
            let weights = self.layers.iter().flatten().map(|filter| f64::from(filter[channel]));
            weights.map(|weight| weight * weight).sum::<f64>().sqrt()
        };
        let sizes = Vec::from_iter((0..self.channels.len()).map(size));
        let least = (median(sizes.iter().copied()) / 16.0).max(f32::MIN_POSITIVE.into());
        sizes.into_iter().map(|size| size.max(least)).collect()
    }

    /// How far the tensor reaches, once its channels are centred and divided by these.
    fn reach(&self, factors: &[f64]) -> f64 {
        self.channels
            .iter()
            .zip(factors)
            .map(|(own, factor)| own.radius() / factor)
            .fold(0.0, f64::max)
    }

    fn best(&self, factors: &[Vec<f64>], bits: u32, headroom: f64) -> Choice {
        let choice = |factors: &Vec<f64>| {
            let reach = headroom * self.reach(factors);
            let radii = Vec::from_iter(factors.iter().map(|factor| factor * reach));
            let noise: f64 = self.layers.iter().map(|layer| self.noise(layer, &radii, bits)).sum();
            Choice { radii, noise: noise / self.layers.len() as f64 }
        };
        let best = factors.iter().map(choice).min_by(|a, b| a.noise.total_cmp(&b.noise));
        best.expect("there is a set of factors")
    }

    /// The power of the noise in a layer's result, as a share of the result's own. Rounding to a step
    /// adds a twelfth of its square.
    fn noise(&self, filters: &[Vec<f32>], radii: &[f64], input_bits: u32) -> f64 {
        let WeightRounding { bits, group, is_stored } = self.rounding;
        let input_step = 1.0 / f64::from(1u32 << (input_bits - 1));
        let largest_weight = f64::from((1u32 << (bits - 1)) - 1);
        let held = self.channels.iter().zip(radii);
        let variances = Vec::from_iter(held.map(|(own, radius)| (own.deviation / radius).powi(2)));
        let rows = group.filter(|_| bits < 8).unwrap_or(radii.len());
        let mut signal = 0.0;
        let mut steps = 0.0;
        for filter in filters {
            let groups = filter.chunks(rows).zip(radii.chunks(rows)).zip(variances.chunks(rows));
            for ((weights, radii), variances) in groups {
                let mut top = 0.0;
                for ((&weight, radius), variance) in weights.iter().zip(radii).zip(variances) {
                    let square = (f64::from(weight) * radius).powi(2);
                    top = if square > top { square } else { top };
                    signal += square * variance;
                    steps += square * input_step * input_step;
                }
                if !is_stored {
                    steps += top / largest_weight.powi(2) * variances.iter().sum::<f64>();
                }
            }
        }
        steps / 12.0 / signal.max(f64::MIN_POSITIVE)
    }
}
