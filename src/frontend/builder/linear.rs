//! Convolutions and matrix products.

use super::frame::C;
use super::{Builder, Frame, Storage, Value, broadcast_shape, inverse_permutation};
use crate::graph::{Linear, NodeId, Op, WeightFormat, Weights, Window};
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result, invalid, unsupported};
use std::ops::Range;
use std::sync::Arc;

/// A convolution of an `[n, c, h, w]` tensor, whose shapes have been checked.
pub struct Convolution {
    /// A constant `[outputs, inputs of a group, rows, columns]`.
    pub weights: Value,
    pub groups: usize,
    pub window: Window,
    /// The result's height and width.
    pub output: [usize; 2],
}

/// Some `channels` of a node, which a layer reads as these of its `inputs`.
struct InputPart {
    node: NodeId,
    channels: Range<usize>,
    inputs: Range<usize>,
}

impl Builder {
    pub fn convolve(&mut self, image: &Value, mut layer: Convolution) -> Result<Value> {
        let mut image = image.clone();
        for (axis, window) in [(2, &mut layer.window.y), (3, &mut layer.window.x)] {
            let offsets = self.axes(&image)?.1.along(axis);
            let stored = |&offset: &i64| offset >= 0;
            let ends = offsets.iter().position(stored).zip(offsets.iter().rposition(stored));
            // Zeros that a Pad put around the image become the layer's own padding.
            if let Some((first, last)) = ends {
                image = self.slice(&image, axis, first..last + 1)?;
                window.pad += first;
            }
        }
        let frame = Frame::around(image.shape(), 1);
        let result = frame.resized(2, layer.output[0]).resized(3, layer.output[1]);
        let result = result.resized(1, layer.weights.shape()[0]);
        let mut weights = self.weights(&layer.weights)?;
        let input = self.linear_input(&image, &frame, layer.groups, &mut weights)?;
        let Convolution { window, groups, .. } = layer;
        let linear = Linear { window, groups, weights, bias: None, padding: 0 };
        Ok(result.view(self.add(Op::Linear(linear), result.shape(), &[input])?))
    }

    /// NumPy's `matmul`.
    pub fn matmul(&mut self, left: &Value, right: &Value) -> Result<Value> {
        let (Some(&inner), Some(&columns)) = (left.shape().last(), right.shape().last()) else {
            invalid!("a matrix product needs at least one axis in each operand");
        };
        let a = left.with_rank(2);
        let b = if right.rank() == 1 { right.reshape(vec![columns, 1])? } else { right.clone() };
        let (a_batch, rows) = matrices(&a);
        let (b_batch, b_matrix) = matrices(&b);
        if b_matrix[0] != inner {
            invalid!("shapes {:?} and {:?} cannot be multiplied", left.shape(), right.shape());
        }
        if a.elements() == 0 || b.elements() == 0 {
            unsupported!("empty tensors are not supported");
        }
        let mut shape = broadcast_shape(&[a_batch, b_batch])?;
        let a = a.with_rank(shape.len() + 2);
        let b = b.with_rank(shape.len() + 2);
        let result = if b.is_constant() {
            self.times_constant(&a, &b, &shape)?
        } else if a.is_constant() {
            let a = self.swap_last_axes(&a)?;
            let b = self.swap_last_axes(&b)?;
            let transposed = self.times_constant(&b, &a, &shape)?;
            self.swap_last_axes(&transposed)?
        } else {
            let a = self.broadcast(&a, &[&shape[..], &rows].concat())?;
            let b = self.broadcast(&b, &[&shape[..], &b_matrix].concat())?;
            self.times_cache(&a, &b)?.map_or_else(|| self.times_activation(&a, &b, &shape), Ok)?
        };
        if left.rank() > 1 {
            shape.push(rows[0]);
        }
        if right.rank() > 1 {
            shape.push(columns);
        }
        result.reshape(shape)
    }

    /// A batch of constant matrices is one layer, with a group for each.
    fn times_constant(&mut self, rows: &Value, matrix: &Value, batch: &[usize]) -> Result<Value> {
        let (matrix_batch, [inner, columns]) = matrices(matrix);
        let (grouped, shared): (Vec<_>, Vec<_>) =
            (0..batch.len()).partition(|&axis| matrix_batch[axis] != 1);
        let groups: usize = matrix_batch.iter().product();
        let weights = self.swap_last_axes(matrix)?.reshape(vec![groups * columns, inner, 1, 1])?;
        let mut weights = self.weights(&weights)?;

        let order = [&shared[..], &[batch.len()], &grouped, &[batch.len() + 1]].concat();
        let rows = self.broadcast(rows, &[batch, &matrices(rows).1].concat())?;
        let rows = self.transpose(&rows, &order)?;
        let mut shape = rows.shape().to_vec();
        let channel = shared.len() + 1;
        let rows = rows.reshape([&shape[..channel], &[groups * inner]].concat())?;
        let frame = self.frame(&rows, &[channel])?.with_channels(channel);
        let input = self.linear_input(&rows, &frame, groups, &mut weights)?;

        let frame = frame.resized(channel, groups * columns);
        let linear = Linear { window: Window::POINT, groups, weights, bias: None, padding: 0 };
        let result = frame.view(self.add(Op::Linear(linear), frame.shape(), &[input])?);
        shape[batch.len() + 1] = columns;
        self.transpose(&result.reshape(shape)?, &inverse_permutation(&order))
    }

    /// A product of two activations. Both must have the axes of `batch` in full.
    pub(super) fn times_activation(
        &mut self,
        left: &Value,
        right: &Value,
        batch: &[usize],
    ) -> Result<Value> {
        let real: Vec<_> = (0..batch.len()).filter(|&axis| batch[axis] > 1).collect();
        // Samples and heads stay apart, so that a mask for each sample broadcasts over heads.
        let (n, h) = real.split_at(real.len() - usize::from(real.len() > 1));
        let frame = |matrix: [usize; 2]| {
            Frame::of(&[batch, &matrix].concat(), [n, h, &[batch.len()], &[batch.len() + 1]])
        };
        let right = self.swap_last_axes(right)?;
        let mut operands = Vec::new();
        for value in [left, &right] {
            operands.push(self.place(value, &frame(matrices(value).1))?);
        }
        let result = frame([matrices(left).1[0], matrices(&right).1[0]]);
        Ok(result.view(self.add(Op::Product, result.shape(), &operands)?))
    }

    /// The node that a layer reads. Channels that are stored in another order are read so, and the
    /// weights are reordered instead, which costs nothing.
    fn linear_input(
        &mut self,
        value: &Value,
        frame: &Frame,
        groups: usize,
        weights: &mut Weights,
    ) -> Result<NodeId> {
        let arranged = self.arrange(value, frame)?;
        if groups > 1 {
            return self.materialize(&arranged);
        }
        let offsets = self.axes(&arranged)?.1.along(C);
        let mut order: Vec<_> = (0..offsets.len()).collect();
        order.sort_by_key(|&channel| offsets[channel]);
        let sorted = self.take(&arranged, C, order.len(), |place| Some(order[place]))?;
        let mut input = self.materialize(&sorted)?;

        // A concatenation may hold one node's channels out of order. Sorted, its parts join up.
        let mut parts = Vec::new();
        let mut start = 0;
        for (node, channels) in self.channels_of(input) {
            let inputs = start..start + channels.len();
            start = inputs.end;
            parts.push(InputPart { node, channels, inputs });
        }
        parts.sort_by_key(|part| (part.node, part.channels.start));
        let joins = |two: &[InputPart]| {
            two[0].node == two[1].node && two[0].channels.end == two[1].channels.start
        };
        if parts.windows(2).any(joins) {
            order = parts.iter().flat_map(|part| &order[part.inputs.clone()]).copied().collect();
            input = self.concat_channels(
                parts.into_iter().map(|part| (part.node, part.channels)).collect(),
            )?;
        }
        if !order.is_sorted() {
            weights.input_order = Some(order.iter().map(|&c| c as u32).collect::<Arc<_>>());
        }
        Ok(input)
    }

    /// A four-axis constant, left where it is stored if strides can describe it.
    fn weights(&mut self, value: &Value) -> Result<Weights> {
        let (value, axes) = self.axes(value)?;
        let Storage::Constant(stored) = &value.source else {
            return Err(Error::Internal("weights are not constant".into()));
        };
        let format = match stored.kind {
            DataType::F32 => Some(WeightFormat::F32),
            DataType::F16 => Some(WeightFormat::F16),
            _ => None,
        };
        let (Some(format), Some(&[output, input, y, x])) = (format, axes.strides().as_deref())
        else {
            let dense = value.stored().map(|dense| dense.as_f32());
            return self.weights(&dense.map_or(value, Value::from));
        };
        if !stored.is_finite() {
            invalid!("its weights hold NaN or infinity; export the model from a sound checkpoint");
        }
        let bytes = stored.bytes.slice(axes.offset as usize * stored.kind.bytes()..);
        Ok(Weights {
            bytes,
            format,
            strides: [output, input, y, x],
            input_order: None,
            scale: None,
        })
    }
}

/// The batch axes' sizes, and the last two.
fn matrices(value: &Value) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = value.shape().split_at(value.rank() - 2);
    (batch, [matrix[0], matrix[1]])
}
