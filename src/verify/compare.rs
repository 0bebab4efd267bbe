//! How far one array is from another.
//!
//! An error is a share of the array's largest magnitude, since rounding errors are of about one size
//! all over a tensor. But a mask's fill, or a large offset, would then hide any error in the values
//! that matter. So values far above all others form a tier of their own, and a tier that is bunched
//! far from zero is judged by its spread.

use pimc_base::tensor::Array;
use std::fmt;

/// Only from this magnitude on is a value taken for a fill or an offset.
const LARGE: f64 = 1e3;
/// The ratio that sets two tiers apart, and the most by which a spread tightens a tier's scale.
const GAP: f64 = 100.0;
/// Fewer values than this may be close together by chance.
const FEWEST_BUNCHED: usize = 4;

/// The element at which two arrays differ most.
pub struct Difference {
    /// As a share of the scale of that element's tier; infinite for a NaN.
    pub error: f64,
    index: Vec<usize>,
    found: f32,
    expected: f32,
}

struct Tier {
    largest: f64,
    scale: f64,
}

/// Compares two arrays of one shape, at the elements that `counts`.
pub fn difference(found: &Array, expected: &Array, counts: impl Fn(usize) -> bool) -> Difference {
    let shape = &expected.shape;
    let found = found.to_f32();
    let expected = expected.to_f32();
    let tiers = tiers(&expected);
    let scale = |value: f64| {
        let tier = tiers.iter().find(|tier| value.abs() <= tier.largest).or(tiers.last());
        tier.map_or(1e-30, |tier| tier.scale)
    };
    let mut worst = Difference { error: 0.0, index: Vec::new(), found: 0.0, expected: 0.0 };
    let mut worst_at = 0;
    for (at, (&found, &expected)) in found.iter().zip(&*expected).enumerate() {
        if found != expected && counts(at) {
            let error = (f64::from(found) - f64::from(expected)).abs() / scale(expected.into());
            let error = if error.is_nan() { f64::INFINITY } else { error };
            if error > worst.error {
                (worst.error, worst.found, worst.expected, worst_at) = (error, found, expected, at);
            }
        }
    }
    for &size in shape.iter().rev() {
        worst.index.insert(0, worst_at % size.max(1));
        worst_at /= size.max(1);
    }
    worst
}

/// Of the finite values that are not zero, from the smallest tier up.
fn tiers(values: &[f32]) -> Vec<Tier> {
    let counted = || values.iter().map(|&x| f64::from(x)).filter(|x| x.is_finite() && *x != 0.0);
    let ordinary = counted().filter(|x| x.abs() < LARGE).map(f64::abs).reduce(f64::max);
    let mut sorted = Vec::from_iter(counted().filter(|x| x.abs() >= LARGE).chain(ordinary));
    sorted.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    let tier = |members: &[f64]| {
        let largest = members[members.len() - 1].abs();
        let is_bunched = members.len() >= FEWEST_BUNCHED
            && members[0].abs() >= LARGE
            && members.iter().all(|x| x.signum() == members[0].signum());
        let spread = largest - members[0].abs();
        let is_offset = is_bunched && spread < largest / GAP;
        Tier { largest, scale: if is_offset { largest / GAP } else { largest } }
    };
    sorted.chunk_by(|a, b| b.abs() < GAP * a.abs()).map(tier).collect()
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { error, index, found, expected } = self;
        write!(
            f,
            "relative error {error:.1e}: {found:?} at {index:?}, where the model has {expected:?}"
        )
    }
}
