//! A smooth function of a 16-bit integer, as a polynomial in fixed point.

use super::interval::Interval;
use super::steps::{Integer, Steps};
use crate::graph::StepOp;
use std::f64::consts::PI;

/// Steps that approximate `function` over `domain`, where it stays within 16 bits.
pub fn polynomial(
    steps: &mut Steps,
    argument: &Integer,
    domain: Interval,
    degree: usize,
    function: impl Fn(f64) -> f64,
) -> Integer {
    let fraction_bits = (domain.magnitude() as u64).next_power_of_two().ilog2();
    let one = f64::from(1u32 << fraction_bits);
    let range = [domain.min, domain.max].map(|end| end as f64 / one);
    let coefficients = interpolate(|x| function(x * one), range, degree);
    let highest = vec![coefficients[degree].round() as i64; argument.bounds.len()];
    coefficients[..degree].iter().rev().fold(Integer::constant(&highest), |sum, coefficient| {
        let product = steps.binary(StepOp::Mul, argument, &sum, 32);
        let rounded = steps.offset(product, ((coefficient + 0.5) * one) as i64);
        steps.shift_right(rounded, fraction_bits, argument.bits)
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
