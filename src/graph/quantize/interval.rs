//! Interval arithmetic on the integers of a quantized graph.

use crate::graph::StepOp;

/// The widths that an integer may have.
const WIDTHS: [u8; 3] = [8, 16, 32];

/// Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval {
    pub min: i64,
    pub max: i64,
}

impl Interval {
    pub fn point(value: i64) -> Self {
        Self { min: value, max: value }
    }

    pub fn of_width(bits: u8) -> Self {
        Self { min: -(1 << (bits - 1)), max: (1 << (bits - 1)) - 1 }
    }

    /// The smallest interval that holds all of `intervals`, of which there is at least one.
    pub fn hull(intervals: impl IntoIterator<Item = Self>) -> Self {
        let join = |a: Self, b: Self| Self { min: a.min.min(b.min), max: a.max.max(b.max) };
        intervals.into_iter().reduce(join).unwrap_or(Self::point(0))
    }

    pub fn fits(self, bits: u8) -> bool {
        let width = Self::of_width(bits);
        width.min <= self.min && self.max <= width.max
    }

    /// The narrowest width that holds the interval, or else the widest there is.
    pub fn width(self) -> u8 {
        WIDTHS.into_iter().find(|&bits| self.fits(bits)).unwrap_or(32)
    }

    pub fn magnitude(self) -> i64 {
        self.min.saturating_abs().max(self.max.saturating_abs())
    }

    pub fn middle(self) -> i64 {
        self.min.midpoint(self.max)
    }

    /// Both ends are brought inside `outer`.
    pub fn within(self, outer: Self) -> Self {
        let [min, max] = [self.min, self.max].map(|end| end.clamp(outer.min, outer.max));
        Self { min, max }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { min: self.min.saturating_add(other.min), max: self.max.saturating_add(other.max) }
    }

    pub fn times(self, other: Self) -> Self {
        self.corners(other, i64::saturating_mul)
    }

    /// What a step can give, where `bits` is the width of its result. A step of one operand
    /// ignores `right`.
    pub fn after(self, op: StepOp, right: Self, bits: u8) -> Self {
        match op {
            StepOp::Add => self.plus(right),
            StepOp::Sub => self.corners(right, i64::saturating_sub),
            StepOp::Mul => self.times(right),
            StepOp::Max => self.corners(right, i64::max),
            StepOp::ShiftRight => self.corners(right, |value, by| value >> by.clamp(0, 63)),
            StepOp::Relu => self.corners(Self::point(0), i64::max),
            StepOp::AtLeast(bound) => self.corners(Self::point(bound.into()), i64::max),
            StepOp::AtMost(bound) => self.corners(Self::point(bound.into()), i64::min),
            StepOp::Sigmoid => Self { min: 0, ..Self::of_width(bits) },
            StepOp::Tanh => Self::of_width(bits),
            StepOp::Function(_) => Self { min: i64::MIN, max: i64::MAX },
        }
    }

    /// The range of a function that is monotonic in each argument.
    fn corners(self, other: Self, f: impl Fn(i64, i64) -> i64) -> Self {
        let row = |a| [f(a, other.min), f(a, other.max)];
        Self::hull([row(self.min), row(self.max)].into_iter().flatten().map(Self::point))
    }
}
