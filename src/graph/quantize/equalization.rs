//! A scale for each channel of a tensor, where one scale would lose the small channels.
//!
//! An equalized tensor holds `(value - centre) * gain` in an ordinary quantization, with a gain and
//! a centre for each channel. The expression that makes it applies them in its requantization. An
//! expression that reads it undoes them in its own, and a layer undoes them in its weights and bias,
//! so none of this takes a pass of the vector unit to itself.

use super::filter::weights_of;
use super::interval::Interval;
use super::quantization::{INNER_BITS, largest};
use crate::graph::{Linear, Quantization, WeightFormat, Weights};
use rayon::prelude::*;

/// Samples say less about one channel than about a whole tensor, so a channel's scale holds this
/// many times what was seen: in 8 bits, and in 16.
const BYTE_HEADROOM: f64 = 2.0;
const WIDE_HEADROOM: f64 = 4.0;
/// A channel is centred if its middle is this many times as far from zero as from its ends.
const FAR_FROM_ZERO: f64 = 32.0;
/// A centred channel reaches at least this share of its centre, so that an `f32` holds its values.
const LEAST_RADIUS: f64 = 1.0 / 128.0;
/// A port has one scale for all channels. This limit keeps their 16 bits each within its 32.
const LARGEST_GAIN: f64 = 1_048_576.0;

/// For each channel, the gain and the centre with which it is held.
#[derive(Debug, Clone, PartialEq)]
pub struct Equalization {
    /// All are positive.
    pub gains: Vec<f64>,
    pub centres: Vec<f64>,
}

impl Equalization {
    pub fn neutral(channels: usize) -> Self {
        Self { gains: vec![1.0; channels], centres: vec![0.0; channels] }
    }

    /// The quantization and the gains with which channels of these ranges each fill their bits.
    /// Gains are powers of two. `None` if one scale does as well.
    pub fn fitted(ranges: &[[f32; 2]], bits: u8) -> Option<(Quantization, Self)> {
        let ranges = Vec::from_iter(ranges.iter().map(|range| range.map(f64::from)));
        let (quantization, fitted) =
            if bits == 8 { Self::in_8_bits(&ranges) } else { Self::in_16_bits(&ranges) };
        (!fitted.is_neutral()).then_some((quantization, fitted))
    }

    /// Those with which each channel reaches just its radius from its centre. `None` unless all are
    /// numbers that a quantization can hold, as they may not be in a damaged manifest.
    pub fn spanning(centres: &[f32], radii: &[f32], bits: u8) -> Option<(Quantization, Self)> {
        let widest = radii.iter().copied().fold(0.0, f32::max);
        let scale = widest / Interval::of_width(bits).magnitude() as f32;
        let gains = Vec::from_iter(radii.iter().map(|&radius| f64::from(widest / radius)));
        let mut centres = Vec::from_iter(centres.iter().copied().map(f64::from));
        centres.resize(radii.len(), 0.0);
        let is_sound = scale.is_normal()
            && gains.iter().all(|gain| gain.is_finite() && *gain >= 1.0)
            && centres.iter().all(|centre| centre.is_finite());
        is_sound.then_some((Quantization { scale, zero_point: 0, bits }, Self { gains, centres }))
    }

    fn in_8_bits(ranges: &[[f64; 2]]) -> (Quantization, Self) {
        let magnitudes = Vec::from_iter(ranges.iter().map(|range| largest(range)));
        let gains = gains_up_to(largest(&magnitudes) / BYTE_HEADROOM, &magnitudes);
        let mut hull = [0.0, 0.0];
        for ([min, max], &gain) in ranges.iter().zip(&gains) {
            let factor = if gain > 1.0 { gain * BYTE_HEADROOM } else { 1.0 };
            hull = [(min * factor).min(hull[0]), (max * factor).max(hull[1])];
        }
        (Quantization::covering(hull, 8), Self { gains, centres: vec![0.0; ranges.len()] })
    }

    fn in_16_bits(ranges: &[[f64; 2]]) -> (Quantization, Self) {
        let (centres, magnitudes): (Vec<_>, Vec<_>) =
            ranges.iter().map(centre_and_magnitude).unzip();
        let quantization = Quantization::symmetric(largest(&magnitudes), INNER_BITS);
        let gains = gains_up_to(quantization.range()[1], &magnitudes);
        // A centre on its channel's grid keeps the conversion to a port exact.
        let on_grid = |(centre, gain): (&f64, &f64)| {
            let step = f64::from(quantization.scale) / gain;
            (centre / step).round() * step
        };
        let centres = centres.iter().zip(&gains).map(on_grid).collect();
        (quantization, Self { gains, centres })
    }

    pub fn is_neutral(&self) -> bool {
        self.gains.iter().all(|&gain| gain == 1.0) && self.keeps_zero()
    }

    /// Whether zero is held as the zero point, as padding and sums need.
    pub fn keeps_zero(&self) -> bool {
        self.centres.iter().all(|&centre| centre == 0.0)
    }

    /// For a port, one quantization that loses nothing of any channel.
    pub fn at_port(&self, held: Quantization) -> Quantization {
        let magnitude = largest(&held.range());
        let channels = self.gains.iter().zip(&self.centres);
        let magnitude_at_port =
            channels.map(|(gain, centre)| centre.abs() + magnitude / gain).fold(0.0, f64::max);
        let finest = f64::from(held.scale) / largest(&self.gains);
        let wide = Quantization::symmetric(magnitude_at_port, INNER_BITS);
        // The spare bit is for the rounding offset of the conversion.
        if f64::from(wide.scale) <= finest {
            wide
        } else {
            Quantization::symmetric(2.0 * magnitude_at_port, 32)
        }
    }

    /// The layer that gives the same results from the equalized values. Padding stands for zero, so
    /// the layer must read none unless this [keeps zero](Self::keeps_zero).
    pub fn folded_into(&self, layer: &Linear, outputs: usize) -> Linear {
        assert!(self.gains.len().is_multiple_of(layer.groups), "each input channel needs a gain");
        let depth = self.gains.len() / layer.groups;
        let mut bias = layer.bias.as_deref().map_or(vec![0.0; outputs], <[f64]>::to_vec);
        let filter_bytes = size_of::<f32>() * layer.window.taps() * depth;
        let mut bytes = vec![0; outputs * filter_bytes];
        let filters = bytes.par_chunks_mut(filter_bytes).zip(&mut bias).enumerate();
        filters.for_each(|(output, (filter, bias))| {
            let first_input = output / (outputs / layer.groups) * depth;
            let inputs = (first_input..first_input + depth).cycle();
            let weights = weights_of(layer, depth, output).zip(inputs);
            for (stored, (weight, input)) in filter.as_chunks_mut().0.iter_mut().zip(weights) {
                *bias += weight * self.centres[input];
                *stored = ((weight / self.gains[input]) as f32).to_le_bytes();
            }
        });
        let weights = Weights {
            bytes: bytes.into(),
            format: WeightFormat::F32,
            strides: [layer.window.taps() * depth, 1, layer.window.x.taps * depth, depth],
            input_order: None,
            scale: None,
        };
        Linear { weights, bias: Some(bias.into()), ..layer.clone() }
    }
}

/// The centre for a channel of this range, and the magnitude around it that its bits must hold.
fn centre_and_magnitude(&[min, max]: &[f64; 2]) -> (f64, f64) {
    let middle = min.midpoint(max);
    let radius = max - middle;
    if radius > 0.0 && middle.abs() > FAR_FROM_ZERO * radius {
        (middle, (2.0 * WIDE_HEADROOM * radius).max(LEAST_RADIUS * middle.abs()))
    } else {
        (0.0, WIDE_HEADROOM * max.max(-min))
    }
}

/// The powers of two that bring each magnitude nearest to `top` from below. A channel that was
/// always zero is taken to be a usual one.
pub fn gains_up_to(top: f64, magnitudes: &[f64]) -> Vec<f64> {
    let mut seen = Vec::from_iter(magnitudes.iter().copied().filter(|&magnitude| magnitude > 0.0));
    seen.sort_by(f64::total_cmp);
    let Some(&usual) = seen.get(seen.len() / 2) else { return vec![1.0; magnitudes.len()] };
    let gain = |&magnitude: &f64| {
        let magnitude = if magnitude > 0.0 { magnitude } else { usual };
        (top / magnitude).log2().floor().exp2().clamp(1.0, LARGEST_GAIN)
    };
    magnitudes.iter().map(gain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gains_are_the_largest_powers_of_two_that_fit() {
        assert_eq!(gains_up_to(100.0, &[200.0, 30.0, 1.0, 0.0]), [1.0, 2.0, 64.0, 2.0]);
    }

    #[test]
    fn only_uneven_channels_are_equalized() {
        assert_eq!(Equalization::fitted(&[[-1.0, 1.0], [-0.9, 0.8]], 8), None);
        let (_, fitted) = Equalization::fitted(&[[-8.0, 8.0], [0.0, 0.25]], 8).unwrap();
        assert_eq!(fitted.gains, [1.0, 16.0]);
        let (_, fitted) = Equalization::fitted(&[[-8.0, 8.0], [999.0, 1001.0]], 16).unwrap();
        assert_eq!(fitted.centres, [0.0, 1000.0]);
    }
}
