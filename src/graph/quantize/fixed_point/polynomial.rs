//! A smooth function of a 16-bit integer, as a polynomial in fixed point.

use super::code::{BoundedInt, IntegerCode};
use crate::graph::StepOp;
use crate::graph::quantize::interval::Interval;
use std::f64::consts::PI;

/// Steps that approximate `function` over `domain` by Horner's rule. Its values must fit 16 bits.
pub fn polynomial(
    code: &mut IntegerCode,
    argument: &BoundedInt,
    domain: Interval,
    degree: usize,
    function: impl Fn(f64) -> f64,
) -> BoundedInt {
    let fraction_bits = (domain.magnitude() as u64).next_power_of_two().ilog2();
    let one = f64::from(1u32 << fraction_bits);
    let range = [domain.min, domain.max].map(|end| end as f64 / one);
    let coefficients = interpolate(|x| function(x * one), range, degree);
    let highest = vec![coefficients[degree].round() as i64; argument.bounds.len()];
    coefficients[..degree].iter().rev().fold(BoundedInt::constant(&highest), |sum, coefficient| {
        let product = code.binary(StepOp::Mul, argument, &sum, 32);
        let rounded = code.offset(product, ((coefficient + 0.5) * one) as i64);
        code.shift_right(rounded, fraction_bits, argument.bits)
    })
}

/// The polynomial that meets `function` at Chebyshev's points, lowest power first.
fn interpolate(function: impl Fn(f64) -> f64, [min, max]: [f64; 2], degree: usize) -> Vec<f64> {
    let angle = |nth: usize| PI * (nth as f64 + 0.5) / (degree + 1) as f64;
    let point = |nth| (min + max + (max - min) * libm::cos(angle(nth))) / 2.0;
    let points: Vec<_> = (0..=degree).map(point).collect();
    let mut coefficients: Vec<_> = points.iter().map(|&x| function(x)).collect();
    // Newton's divided differences, which are then multiplied out.
    for order in 1..=degree {
        for nth in (order..=degree).rev() {
            coefficients[nth] =
                (coefficients[nth] - coefficients[nth - 1]) / (points[nth] - points[nth - order]);
        }
    }
    for order in (0..degree).rev() {
        for nth in order..degree {
            coefficients[nth] -= points[order] * coefficients[nth + 1];
        }
    }
    coefficients
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cubic_is_its_own_interpolation() {
        let found = interpolate(|x| 4.0 - 3.0 * x + 0.5 * x * x * x, [-1.0, 2.0], 3);
        for (found, expected) in found.into_iter().zip([4.0, -3.0, 0.0, 0.5]) {
            assert!((found - expected).abs() < 1e-12, "{found}, not {expected}");
        }
    }
}
