//! Operations that only move elements. They work alike on activations and on constants.

use super::frame::C;
use super::indexing::Digit;
use super::{Builder, Value};
use crate::graph::{IndexRule, JoinOperand, Op};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::Stored;
use std::ops::Range;

impl Builder {
    /// Axis `i` of the result is axis `order[i]` of `value`.
    pub fn transpose(&mut self, value: &Value, order: &[usize]) -> Result<Value> {
        let moved = order.iter().filter(|&&axis| value.shape()[axis] != 1);
        if moved.is_sorted() {
            return value.reshape(order.iter().map(|&axis| value.shape()[axis]).collect());
        }
        let (value, mut axes) = self.axes(value)?;
        axes.digits = order.iter().map(|&axis| std::mem::take(&mut axes.digits[axis])).collect();
        Ok(value.with(axes.join()))
    }

    pub fn swap_axes(&mut self, value: &Value, first: usize, second: usize) -> Result<Value> {
        let mut order: Vec<_> = (0..value.rank()).collect();
        order.swap(first, second);
        self.transpose(value, &order)
    }

    pub fn swap_last_axes(&mut self, value: &Value) -> Result<Value> {
        self.swap_axes(value, value.rank() - 2, value.rank() - 1)
    }

    pub fn broadcast(&mut self, value: &Value, shape: &[usize]) -> Result<Value> {
        let value = value.with_rank(shape.len());
        if value.shape() == shape {
            return Ok(value);
        }
        let fits = value.shape().iter().zip(shape).all(|(&from, &to)| from == to || from == 1);
        if !fits || value.rank() != shape.len() {
            invalid!("a tensor of shape {:?} does not broadcast to {shape:?}", value.shape());
        }
        checked_elements(shape)?;
        let (value, mut axes) = self.axes(&value)?;
        for (axis, &size) in shape.iter().enumerate().filter(|&(a, _)| value.shape()[a] == 1) {
            axes.digits[axis] = vec![Digit::Strided { size, stride: 0 }];
        }
        Ok(value.with(axes.join()))
    }

    /// Makes `axis` `count` long. Its element `i` is the old one at `index(i)`, or else zero.
    pub fn take(
        &mut self,
        value: &Value,
        axis: usize,
        count: usize,
        index: impl Fn(usize) -> Option<usize>,
    ) -> Result<Value> {
        let mut shape = value.shape().to_vec();
        if count > std::mem::replace(&mut shape[axis], count) {
            checked_elements(&shape)?;
        } else if count == value.shape()[axis] && (0..count).all(|i| index(i) == Some(i)) {
            return Ok(value.clone());
        }
        if value.elements() == 0 && !shape.contains(&0) {
            unsupported!("empty tensors are not supported");
        }
        let (value, mut axes) = self.axes(value)?;
        axes.take(axis, (0..count).map(index));
        Ok(value.with(axes.join()))
    }

    pub fn slice(&mut self, value: &Value, axis: usize, range: Range<usize>) -> Result<Value> {
        self.take(value, axis, range.len(), |index| Some(range.start + index))
    }

    /// Joining along the channels is free. Along any other axis it is a gather.
    pub fn concat(&mut self, values: &[Value], axis: usize) -> Result<Value> {
        let mut shape = values[0].shape().to_vec();
        let others = |shape: &[usize]| [&shape[..axis], &shape[axis + 1..]].concat();
        let fits = |v: &Value| v.rank() == shape.len() && others(v.shape()) == others(&shape);
        let mut filled: Vec<_> = values.iter().filter(|value| value.elements() > 0).collect();
        if let Some(odd) = values.iter().find(|value| !fits(value)) {
            invalid!("shapes {shape:?} and {:?} cannot be joined on axis {axis}", odd.shape());
        }
        if filled.len() <= 1 {
            return Ok(filled.pop().unwrap_or(&values[0]).clone());
        }
        shape[axis] = values.iter().map(|value| value.shape()[axis]).sum();
        checked_elements(&shape)?;
        if let [past, new] = filled[..]
            && let Some(joined) = self.join_cache(past, new, axis)?
        {
            return Ok(joined);
        }
        let activations = filled.iter().filter(|value| !value.is_constant());
        let Some(lead) = activations.rev().max_by_key(|value| value.elements()) else {
            self.reserve(&shape)?;
            return concat_constants(&filled, axis, shape);
        };

        let frame = self.frame(lead, &[axis])?;
        let mut pieces = Vec::new();
        for value in filled {
            pieces.push(self.arrange(value, &frame.resized(axis, value.shape()[axis]))?);
        }
        let frame = frame.resized(axis, shape[axis]);
        if frame.groups[C].first().is_some_and(|part| part.axis == axis) {
            let mut channels = Vec::new();
            for piece in &pieces {
                channels.push((self.materialize(piece)?, 0..piece.shape()[C]));
            }
            return Ok(frame.view(self.concat_channels(channels)?));
        }

        self.reserve(&shape)?;
        let outer = frame.groups.iter().flatten().take_while(|part| part.axis != axis);
        let rounds: usize = outer.map(|part| part.size).product();
        let mut operands = Vec::new();
        let mut shares = Vec::new();
        for mut piece in pieces {
            let source = match piece.node() {
                Some(node) => node,
                None => {
                    let node = self.materialize(&piece)?;
                    piece = Value::dense(node, piece.shape().into());
                    node
                }
            };
            let rule = piece.indexing.rule();
            let len = piece.elements() / rounds;
            shares.push(JoinOperand { rule, len, operand_len: self.elements(source) });
            operands.push(source);
        }
        Ok(frame.view(self.add(Op::Gather(IndexRule::joined(shares)), frame.shape(), &operands)?))
    }
}

fn concat_constants(values: &[&Value], axis: usize, shape: Vec<usize>) -> Result<Value> {
    let stored: Vec<_> =
        values.iter().filter_map(|value| Some(value.stored()?.computed())).collect();
    let kind = stored[0].kind;
    if stored.iter().any(|piece| piece.kind != kind) {
        invalid!("its inputs have different element types");
    }
    let pieces: Vec<_> = stored.into_iter().map(|piece| piece.bytes).collect();
    let bytes = interleave(&pieces, shape[..axis].iter().product()).into();
    Ok(Stored { kind, shape, bytes }.into())
}

/// Cuts each piece into `rounds` runs, and takes a run from each in turn.
fn interleave<T: Copy, P: AsRef<[T]>>(pieces: &[P], rounds: usize) -> Vec<T> {
    let mut all = Vec::with_capacity(pieces.iter().map(|piece| piece.as_ref().len()).sum());
    for round in 0..rounds {
        for piece in pieces.iter().map(P::as_ref) {
            let run = piece.len() / rounds;
            all.extend_from_slice(&piece[round * run..][..run]);
        }
    }
    all
}
