//! How the axes of a model's tensor are folded into the IR's four.
//!
//! An image `[N, C, H, W]` has the frame `n = [0], h = [2], w = [3], c = [1]`. Several axes may
//! share a group: the heads and features of `[batch, tokens, heads, features]` can both lie in `c`.
//! One axis may also be cut into parts that lie in different groups, as after flattening an image.
//! That lets an element-wise step run in whatever layout its operand has, with no copy.

use super::indexing::{Axes, Digit, Indexing, inverse_permutation};
use super::{Builder, Storage, Value};
use crate::graph::{NodeId, Shape};
use pimc_base::Result;

/// The places of the IR's axes among a frame's groups.
pub const N: usize = 0;
pub const H: usize = 1;
pub const W: usize = 2;
pub const C: usize = 3;

/// An axis of the tensor, or one factor of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AxisPart {
    pub axis: usize,
    /// 0 for the axis's most significant factor.
    pub place: usize,
    pub size: usize,
}

/// The parts that make up each of `n`, `h`, `w` and `c`, outermost first.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub rank: usize,
    pub groups: [Vec<AxisPart>; 4],
}

impl Frame {
    /// With these of the tensor's axes in each group.
    pub fn of(shape: &[usize], axes: [&[usize]; 4]) -> Self {
        let part = |&axis: &usize| AxisPart { axis, place: 0, size: shape[axis] };
        Self { rank: shape.len(), groups: axes.map(|group| group.iter().map(part).collect()) }
    }

    /// With `channel` in `c`. Of the other axes the last is in `w`, the first in `n`, and the rest
    /// in `h`.
    pub fn around(shape: &[usize], channel: usize) -> Self {
        let (c, others): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&axis| axis == channel);
        let (others, w) = others.split_at(others.len().saturating_sub(1));
        let (n, h) = others.split_at(others.len().min(1));
        Self::of(shape, [n, h, w, &c])
    }

    pub fn shape(&self) -> Shape {
        let [n, h, w, c] = self.groups.each_ref().map(|g| g.iter().map(|part| part.size).product());
        Shape { n, h, w, c }
    }

    fn parts(&self) -> impl Iterator<Item = &AxisPart> {
        self.groups.iter().flatten()
    }

    /// With another size for `axis`.
    pub fn resized(&self, axis: usize, size: usize) -> Self {
        debug_assert!(
            size == 1 || self.parts().filter(|part| part.axis == axis).count() <= 1,
            "an axis that is cut into parts can only be reduced"
        );
        let mut frame = self.clone();
        let parts = frame.groups.iter_mut().flatten();
        parts.filter(|part| part.axis == axis).for_each(|part| part.size = size);
        frame
    }

    /// Takes the parts of `axes` out, in the order in which they are stored.
    pub fn remove(&mut self, axes: &[usize]) -> Vec<AxisPart> {
        let groups = self.groups.iter_mut();
        groups.flat_map(|group| group.extract_if(.., |part| axes.contains(&part.axis))).collect()
    }

    /// With `axis` alone in `c`.
    pub fn with_channels(mut self, axis: usize) -> Self {
        let channels = self.remove(&[axis]);
        let displaced = std::mem::replace(&mut self.groups[C], channels);
        self.groups[W].extend(displaced);
        self
    }

    /// Finds room for an axis that the frame lacks, if possible in a group of its own.
    pub fn insert(&mut self, axis: usize, size: usize) {
        if self.parts().all(|part| part.axis != axis) {
            let group = [C, W, H].into_iter().find(|&group| self.groups[group].is_empty());
            self.groups[group.unwrap_or(N)].insert(0, AxisPart { axis, place: 0, size });
        }
    }

    /// The tensor that `node` holds in this frame.
    pub fn view(&self, node: NodeId) -> Value {
        Value { source: Storage::Node(node), indexing: self.indexing() }
    }

    /// Where the tensor's elements lie in a node that holds it in this frame.
    pub fn indexing(&self) -> Indexing {
        let mut stride = self.shape().elements();
        let mut placed = Vec::new();
        for part in self.parts() {
            stride /= part.size;
            placed.push((part.axis, part.place, Digit::Strided { size: part.size, stride }));
        }
        placed.sort_by_key(|&(_, place, _)| place);
        let mut digits = vec![Vec::new(); self.rank];
        placed.into_iter().for_each(|(axis, _, digit)| digits[axis].push(digit));
        Axes { offset: 0, digits }.join()
    }
}

impl Builder {
    /// The frame nearest to how `value` is stored: each part goes to the group in which its stride
    /// falls. No axis in `whole` is cut into parts.
    pub fn frame(&mut self, value: &Value, whole: &[usize]) -> Result<Frame> {
        let (value, axes) = self.axes(value)?;
        let Some(node) = value.node() else {
            return Ok(Frame::around(value.shape(), value.rank().saturating_sub(1)));
        };
        let Shape { h, w, c, .. } = self.graph[node].shape;
        // The strides of the node's `w`, `h` and `n`.
        let bounds = [c, c * w, c * w * h];
        let mut parts = Vec::new();
        for (axis, digits) in axes.digits.iter().enumerate() {
            let mut factors: Vec<_> = digits.iter().flat_map(|digit| cut(digit, bounds)).collect();
            if whole.contains(&axis) {
                let pitch = factors.iter().map(|&(_, pitch)| pitch).filter(|&p| p > 0).min();
                factors = vec![(value.shape()[axis], pitch.unwrap_or(0))];
            }
            let part = |(place, (size, pitch))| (AxisPart { axis, place, size }, pitch);
            parts.extend(factors.into_iter().enumerate().map(part));
        }
        parts.sort_by_key(|&(_, pitch)| std::cmp::Reverse(pitch));
        let mut frame = Frame { rank: value.rank(), groups: Default::default() };
        for (part, pitch) in parts {
            let group = match pitch {
                // A part that is only broadcast may lie anywhere.
                0 => [C, W, H].into_iter().find(|&g| frame.groups[g].is_empty()).unwrap_or(N),
                _ => C - bounds.iter().filter(|&&bound| bound <= pitch).count(),
            };
            frame.groups[group].push(part);
        }
        Ok(frame)
    }

    /// `value` as a view with the four axes of `frame`. An axis along which it is only broadcast
    /// gets size 1.
    pub fn arrange(&mut self, value: &Value, frame: &Frame) -> Result<Value> {
        let value = value.with_rank(frame.rank);
        let varies = |part: &AxisPart| value.shape()[part.axis] != 1;
        let parts: Vec<_> = frame.parts().collect();
        // Cut the tensor's axes into the parts, put those in the frame's order, and merge each
        // group.
        let mut logical: Vec<_> = (0..parts.len()).collect();
        logical.sort_by_key(|&index| (parts[index].axis, parts[index].place));
        let sizes = logical.iter().map(|&index| parts[index]);
        let fine = value.reshape(sizes.map(|p| if varies(p) { p.size } else { 1 }).collect())?;
        let stored = self.transpose(&fine, &inverse_permutation(&logical))?;

        let sizes = frame.groups.each_ref().map(|group| {
            let needed = group.iter().any(varies);
            group.iter().map(|part| if needed { part.size } else { 1 }).collect::<Vec<_>>()
        });
        let folded = sizes.iter().map(|group| group.iter().product()).collect();
        self.broadcast(&stored, &sizes.concat())?.reshape(folded)
    }

    /// `value`, copied if need be so that the axis `channel` is a node's channels.
    pub fn settled(&mut self, value: &Value, channel: usize) -> Result<Value> {
        let frame = self.frame(value, &[channel])?.with_channels(channel);
        Ok(frame.view(self.place(value, &frame)?))
    }

    /// A node that holds `value` in `frame`.
    pub fn place(&mut self, value: &Value, frame: &Frame) -> Result<NodeId> {
        let arranged = self.arrange(value, frame)?;
        self.materialize(&arranged)
    }
}

/// The sizes and pitches of a digit's factors, cut where it passes from one IR axis to the next.
fn cut(digit: &Digit, bounds: [usize; 3]) -> Vec<(usize, usize)> {
    let mut size = digit.size();
    let mut pitch = digit.pitch();
    let mut factors = Vec::new();
    for bound in bounds {
        let inner = bound.checked_div(pitch).unwrap_or(0);
        let divides =
            inner > 1 && inner < size && inner * pitch == bound && size.is_multiple_of(inner);
        if divides && matches!(digit, Digit::Strided { .. }) {
            factors.insert(0, (inner, pitch));
            size /= inner;
            pitch = bound;
        }
    }
    factors.insert(0, (size, pitch));
    factors
}
