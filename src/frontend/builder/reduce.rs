//! Reductions over any axes: spatial ones are a pool, and the channels' is its own primitive.

use super::frame::{C, H, N, W};
use super::{Builder, Frame, Value};
use crate::graph::{Axis, ChannelReduction, Op, PoolKind, Shape, Window};
use pimc_base::Result;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reduction {
    Max,
    Mean,
    Sum,
}

impl Builder {
    /// Each of `axes` stays, with size 1.
    pub fn reduce(&mut self, value: &Value, axes: &[usize], kind: Reduction) -> Result<Value> {
        let mut frame = self.reduction_frame(value, axes)?;
        let mut node = self.place(value, &frame)?;
        let before = frame.shape();
        axes.iter().for_each(|&axis| frame = frame.resized(axis, 1));
        let after = frame.shape();
        let (pool, across) = match kind {
            Reduction::Max => (PoolKind::Max, ChannelReduction::Max),
            Reduction::Mean | Reduction::Sum => (PoolKind::Sum, ChannelReduction::Mean),
        };
        let whole = |taps| Axis { taps, ..Axis::POINT };
        let window = Window { y: whole(before.h / after.h), x: whole(before.w / after.w) };
        if window.taps() > 1 {
            node = self.add(Op::Pool(pool, window), Shape { c: before.c, ..after }, &[node])?;
        }
        if before.c > after.c {
            node = self.add(Op::ReduceChannels(across), after, &[node])?;
        }
        let factor = match kind {
            Reduction::Max => 1.0,
            Reduction::Mean => 1.0 / window.taps() as f64,
            Reduction::Sum => (before.c / after.c) as f64,
        };
        self.scaled(&frame.view(node), factor)
    }

    /// `value`, stored so that neither reducing `axes` nor broadcasting back moves it again.
    pub fn ready_to_reduce(&mut self, value: &Value, axes: &[usize]) -> Result<Value> {
        let frame = self.reduction_frame(value, axes)?;
        Ok(frame.view(self.place(value, &frame)?))
    }

    /// A frame in which each of `h`, `w` and `c` is reduced wholly or not at all, and `n` is not.
    fn reduction_frame(&mut self, value: &Value, axes: &[usize]) -> Result<Frame> {
        let mut frame = self.frame(value, &[])?;
        let reduced = frame
            .groups
            .each_ref()
            .map(|group| group.iter().filter(|part| axes.contains(&part.axis)).count());
        let is_clean = |group: usize| [0, frame.groups[group].len()].contains(&reduced[group]);
        if reduced[N] > 0 || ![H, W, C].into_iter().all(is_clean) {
            let group = if reduced[C] > 0 { C } else { W };
            let parts = frame.remove(axes);
            let displaced = std::mem::replace(&mut frame.groups[group], parts);
            frame.groups[group - 1].extend(displaced);
        }
        Ok(frame)
    }
}
