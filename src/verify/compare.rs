//! How far one array is from another.
//!
//! An error is a share of the array's largest magnitude, since rounding errors are of about one size
//! all over a tensor. But among scores of about 1, a single masked one of -1e9 would then hide any
//! error in the others. So the values are sorted into *tiers* wherever their magnitudes jump, and
//! each is judged on the scale of its own tier. A tier whose values all lie close to one large
//! offset, such as 5000.1 and 5000.3, gets a finer scale, so that what sets them apart still counts.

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

/// Values of like magnitude.
struct Tier {
    largest: f64,
    /// What an error in one of them is a share of.
    scale: f64,
}

/// Compares two arrays of one shape, at the positions for which `counts` holds.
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
                worst = Difference { error, index: Vec::new(), found, expected };
                worst_at = at;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn error(found: &[f32], expected: &[f32]) -> f64 {
        let [found, expected] =
            [found, expected].map(|values| Array::floats(vec![values.len()], values.into()));
        difference(&found, &expected, |_| true).error
    }

    #[test]
    fn the_worst_element_is_located_and_measured_against_the_largest() {
        let expected = Array::floats(vec![2, 3], vec![1.0, 2.0, -8.0, 0.0, 4.0, 1.0]);
        let found = Array::floats(vec![2, 3], vec![1.0, 3.0, -8.0, 2.0, 4.0, 1.0]);
        let worst = difference(&found, &expected, |_| true);
        assert_eq!((worst.error, worst.index), (0.25, vec![1, 0]));
        let worst = difference(&found, &expected, |at| at != 3);
        assert_eq!((worst.error, worst.index), (0.125, vec![0, 1]));
    }

    #[test]
    fn a_masks_fill_hides_no_error_in_the_other_values() {
        assert_eq!(error(&[2.0, 1.5, -1e9], &[2.0, 1.0, -1e9]), 0.25);
    }

    #[test]
    fn values_around_an_offset_have_a_finer_scale() {
        let expected = [9_997.0, 9_998.0, 9_999.0, 10_000.0];
        assert_eq!(error(&[9_998.0, 9_998.0, 9_999.0, 10_000.0], &expected), 0.01);
    }

    #[test]
    fn a_nan_is_infinitely_wrong() {
        assert_eq!(error(&[f32::NAN, 1.0], &[1.0, 1.0]), f64::INFINITY);
    }
}
