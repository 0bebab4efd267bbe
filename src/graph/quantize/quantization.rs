//! Scales and zero points that suit a range, and rounding by them.

use super::interval::Interval;
use crate::graph::Quantization;

/// The width of values inside an expression, and of tensors for which 8 bits are too few.
pub const INNER_BITS: u8 = 16;

impl Quantization {
    /// The finest quantization of `bits` bits that holds a range, and zero exactly.
    pub(super) fn covering([min, max]: [f64; 2], bits: u8) -> Self {
        let width = Interval::of_width(bits);
        let min = min.min(0.0);
        let max = max.max(0.0);
        let steps = (width.max - width.min) as f64;
        let finest = ((max - min) / steps) as f32;
        let scale = if finest.is_normal() { finest } else { (1.0 / steps) as f32 };
        let zero_point = width.min as f64 - (min / f64::from(scale)).round();
        Self { scale, zero_point: zero_point.min(width.max as f64) as i32, bits }
    }

    /// One with no zero point. At 16 bits its scale is a power of two, so that a change from one
    /// such scale to another is only a shift.
    pub(super) fn symmetric(magnitude: f64, bits: u8) -> Self {
        let finest = Self::covering([-magnitude, magnitude], bits).scale;
        let scale = if bits == 8 { finest } else { finest.log2().ceil().exp2() };
        Self { scale, zero_point: 0, bits }
    }

    /// The nearest integer. Ties go to the even one, as in ONNX.
    pub fn quantize(self, value: f32) -> i32 {
        let width = Interval::of_width(self.bits);
        let steps = (value / self.scale).round_ties_even() as i64;
        steps.saturating_add(self.zero_point.into()).clamp(width.min, width.max) as i32
    }

    /// The least and the greatest value that it can stand for.
    pub fn range(self) -> [f64; 2] {
        let Interval { min, max } = Interval::of_width(self.bits);
        [min, max].map(|end| self.dequantize(end as i32).into())
    }

    pub fn dequantize(self, integer: i32) -> f32 {
        (i64::from(integer) - i64::from(self.zero_point)) as f32 * self.scale
    }
}

/// The largest magnitude among `values`, or 0.
pub fn largest(values: &[f64]) -> f64 {
    // `max` takes care over a NaN in either place, and is several times slower.
    values
        .iter()
        .fold(0.0, |largest, value| if value.abs() > largest { value.abs() } else { largest })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_covered_with_zero_on_the_grid() {
        let covering = Quantization::covering([-5.0, 122.5], 8);
        assert_eq!(covering, Quantization { scale: 0.5, zero_point: -118, bits: 8 });
        assert_eq!(covering.range(), [-5.0, 122.5]);
        assert_eq!(Quantization::covering([100.0, 255.0], 8).range(), [0.0, 255.0]);
    }

    #[test]
    fn a_wide_symmetric_scale_is_a_power_of_two() {
        assert_eq!(Quantization::symmetric(3.0, 16).scale, 4.0 / 32768.0);
    }

    #[test]
    fn ties_go_to_even_and_the_ends_saturate() {
        let quantization = Quantization { scale: 2.0, zero_point: 10, bits: 8 };
        let integers = [1.0, 3.0, -3.0, 1e9, f32::NEG_INFINITY].map(|x| quantization.quantize(x));
        assert_eq!(integers, [10, 12, 8, 127, -128]);
    }
}
