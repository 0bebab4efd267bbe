//! How far one array is from another.

use crate::tensor::Array;
use std::fmt;

/// The element at which two arrays differ most.
pub struct Difference {
    /// As a share of the expected array's largest finite magnitude; infinite for a NaN.
    pub error: f64,
    index: Vec<usize>,
    found: f32,
    expected: f32,
}

/// Compares two arrays of one shape, at the elements that `counts`.
pub fn difference(found: &Array, expected: &Array, counts: impl Fn(usize) -> bool) -> Difference {
    let (shape, found, expected) = (&expected.shape, found.to_f32(), expected.to_f32());
    let finite = expected.iter().filter(|value| value.is_finite());
    let scale = finite.fold(1e-30, |largest: f64, value| largest.max(value.abs().into()));
    let mut worst = Difference { error: 0.0, index: Vec::new(), found: 0.0, expected: 0.0 };
    let mut worst_at = 0;
    for (at, (&found, &expected)) in found.iter().zip(&*expected).enumerate() {
        if found != expected && counts(at) {
            let error = (f64::from(found) - f64::from(expected)).abs() / scale;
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

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { error, index, found, expected } = self;
        write!(
            f,
            "relative error {error:.1e}: {found:?} at {index:?}, where the model has {expected:?}"
        )
    }
}
