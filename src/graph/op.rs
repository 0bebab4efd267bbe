//! The IR's primitives.

use super::{Expr, IndexRule, Weights};
use std::ops::Range;
use std::sync::Arc;

/// What a node computes. Every ONNX operator is lowered to these.
#[derive(Debug, Clone)]
pub enum Op {
    /// Read from an input port.
    Input,
    /// A dense tensor that is preloaded into global memory. Every element is loaded for each
    /// sample, so scalars and per-channel vectors belong in an [`Expr`].
    Constant(Arc<[f64]>),
    /// A linear map with constant weights over a sliding window.
    Linear(Linear),
    /// A reduction over a sliding window, channel by channel. Taps outside the input are left
    /// out, and every window has a tap inside it.
    Pool(PoolKind, Window),
    /// A reduction of each position's channels to one.
    ReduceChannels(ChannelReduction),
    /// An element-wise expression. Each axis of an operand is the result's, or 1 to broadcast.
    Map(Expr),
    /// These channels of each operand, side by side. It costs nothing: consumers read the parts.
    Concat(Vec<Range<usize>>),
    /// Any other re-indexing.
    Gather(IndexRule),
    /// `[n, h, m, k]` and `[n, h, p, k]` give `[n, h, m, p]`: the dot product of each pair of rows.
    Product,
}

/// A convolution. With a window of one tap it is a matrix product. Only this runs on crossbars.
#[derive(Debug, Clone)]
pub struct Linear {
    pub window: Window,
    /// Output channels of a group see only the input channels of the same group.
    pub groups: usize,
    pub weights: Weights,
    /// One value for each output channel.
    pub bias: Option<Arc<[f64]>>,
    /// What a tap outside the input reads: zero, or an integer input's zero point.
    pub padding: i8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolKind {
    Max,
    Sum,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ChannelReduction {
    Max,
    Mean,
}

/// A sliding window. Each of its elements is a *tap*.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    pub y: Axis,
    pub x: Axis,
}

impl Window {
    pub const POINT: Self = Self { y: Axis::POINT, x: Axis::POINT };

    pub fn taps(self) -> usize {
        self.y.taps * self.x.taps
    }
}

/// Tap `t` of output `o` reads input `o * stride + t * dilation - pad`. The result's shape says
/// how many outputs there are, so padding at the far end needs no field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad: usize,
}

impl Axis {
    pub const POINT: Self = Self { taps: 1, stride: 1, dilation: 1, pad: 0 };

    /// The index that a tap reads, which may lie in the padding.
    pub fn input(self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.pad as isize
    }

    /// How many taps of `output` fall inside an input of this size.
    pub fn inside(self, output: usize, size: usize) -> usize {
        let start = output * self.stride;
        let before =
            |limit: usize| limit.saturating_sub(start).div_ceil(self.dilation).min(self.taps);
        before(self.pad + size) - before(self.pad)
    }

    /// How many inputs lie from the first to the last that `outputs` adjacent outputs read.
    pub fn span(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taps_in_the_padding_are_not_inside() {
        // Over 6 inputs, the outputs read [-2, 0, 2], [0, 2, 4], [2, 4, 6] and [4, 6, 8].
        let axis = Axis { taps: 3, stride: 2, dilation: 2, pad: 2 };
        assert_eq!([0, 1, 2].map(|tap| axis.input(0, tap)), [-2, 0, 2]);
        assert_eq!([0, 1, 2, 3].map(|output| axis.inside(output, 6)), [2, 3, 2, 1]);
        assert_eq!(axis.span(4), 11);
    }
}
