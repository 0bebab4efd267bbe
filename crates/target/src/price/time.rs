//! Time on the chip.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub};

/// Whole picoseconds, so that equal times compare equal. Sums saturate, and differences stop at
/// zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// No time, or the start of a run.
    pub const ZERO: Self = Self(0);

    /// Rounded to the nearest picosecond.
    #[inline]
    pub fn from_ns(ns: f64) -> Self {
        Self((ns * 1000.0 + 0.5) as u64)
    }

    #[inline]
    pub fn from_ps(ps: u64) -> Self {
        Self(ps)
    }

    #[inline]
    pub fn ns(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    #[inline]
    pub fn ps(self) -> u64 {
        self.0
    }
}

impl Add for Time {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Time {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Time {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<usize> for Time {
    type Output = Self;

    #[inline]
    fn mul(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count as u64))
    }
}

impl std::iter::Sum for Time {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.ns(), f)
    }
}
