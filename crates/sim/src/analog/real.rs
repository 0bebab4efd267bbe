//! The two float types that sums are kept in.

use crate::functional::matvec::Number;

/// `f32` is twice as fast, and is used wherever it holds every faultless sum exactly.
pub trait Real: Number + PartialOrd + From<f32> + Into<f64> {
    fn nearest(value: f64) -> Self;
    fn round(self) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn round(self) -> Self {
        self.round()
    }
}

impl Real for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn round(self) -> Self {
        self.round()
    }
}
