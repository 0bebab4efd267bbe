//! Builds the IR from operations on tensors of any rank.
//!
//! ONNX tensors have any number of axes, and models reshape and transpose them all the time. The IR
//! has four axes with the channels last, and every copy costs a core time. So an operator does not
//! get nodes but [`Value`]s: lazy views, each a node or a constant together with an `indexing` that
//! says where each element lies. Reshape, Transpose, Slice and Pad only edit the indexing.
//!
//! An operation that computes chooses a [`Frame`], which folds the tensor's axes into the IR's
//! four, as near as it can to how its operand is stored. Then it *materializes* the operand in that
//! frame. That is free if the elements lie so already, or if only channels are picked. Otherwise it
//! is one gather, however many views came before.
//!
//! `map`, `linear`, `reduce`, `ranking` and `reindex` hold the operations. `state`, `cache` and `context` lay out the
//! tensors that stay on the chip between samples.

mod cache;
mod context;
mod frame;
mod indexing;
mod linear;
mod map;
mod ranking;
mod reduce;
mod reindex;
mod state;
#[cfg(test)]
mod tests;
mod value;

pub use frame::Frame;
pub use indexing::inverse_permutation;
pub use linear::Convolution;
pub use map::broadcast_shape;
pub use ranking::Ties;
pub use reduce::Reduction;
pub use value::{Storage, Value};

use crate::graph::{Element, Graph, Node, NodeId, Op, Port, Shape, View};
use indexing::{Axes, Digit, Indexing};
use pimc_base::limits::checked_elements;
use pimc_base::{Error, Result, invalid, too_large, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Channels of nodes, side by side.
type Channels = Vec<(NodeId, Range<usize>)>;

/// Elements of all gathers and dense constants together.
const MAX_TABLE_ENTRIES: usize = 1 << 29;

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The name that new nodes get.
    pub layer: String,
    /// The model's nodes that they come from.
    pub origins: Vec<String>,
    /// See [`crate::graph::Code::keeps_functions`].
    pub keeps_functions: bool,
    /// How many nodes so far hold a [`crate::graph::Function`].
    pub functions: usize,
    /// The copies that have been made, so that two readers of a view share one.
    materialized: FxHashMap<(NodeId, Indexing), NodeId>,
    /// Inputs that nothing reads yet, whose four axes can still be chosen.
    unread_inputs: FxHashSet<NodeId>,
    caches: cache::Caches,
    /// By the node that holds each.
    contexts: FxHashMap<NodeId, context::ScaledContext>,
    table_entries: usize,
}

impl Builder {
    /// Adds an input port, whose tensor is stored in `frame`.
    pub fn input(&mut self, name: &str, frame: &Frame) -> Result<Value> {
        let node = self.add(Op::Input, frame.shape(), &[])?;
        self.name_input(node, name.into());
        self.unread_inputs.insert(node);
        let value = frame.view(node);
        let view = self.whole_view(name, &value);
        self.graph.inputs.extend(view.map(|view| Port { node, view }));
        Ok(value)
    }

    /// An input has its tensor's name, and does the work of no node.
    fn name_input(&mut self, node: NodeId, name: String) {
        self.graph[node].name = name;
        self.graph[node].origins.clear();
    }

    /// Adds an output port. A port has only strides, so any other view is copied first.
    pub fn output(&mut self, name: &str, value: &Value) -> Result<()> {
        let mut value = value.clone();
        if self.whole_view(name, &value).is_none() {
            let frame = self.frame(&value, &(0..value.rank()).collect::<Vec<_>>())?;
            value = frame.view(self.place(&value, &frame)?);
        }
        // Ports do not share memory with inputs or constants, so some core must copy those.
        if value.node().is_some_and(|id| matches!(self.graph[id].op, Op::Input | Op::Constant(_))) {
            value = self.unary(&value, |code, x| code.copy(x))?;
        }
        match value.node().zip(self.whole_view(name, &value)) {
            Some((node, view)) => self.graph.outputs.push(Port { node, view }),
            None => {
                return Err(Error::Internal(format!("output {name:?} has no strides")));
            }
        }
        self.label(name, &value);
        Ok(())
    }

    /// Records that `value` is the model's tensor `name`, if it is the first that its node holds.
    pub fn label(&mut self, name: &str, value: &Value) {
        if let Some(node) = value.node().filter(|&node| self.graph[node].value.is_none()) {
            self.graph[node].value = self.whole_view(name, value);
        }
    }

    /// `value` as a port would describe it. `None` unless plain strides reach each element of its
    /// node once.
    fn whole_view(&self, name: &str, value: &Value) -> Option<View> {
        let axes = value.indexing.axes()?;
        let strides = axes.strides()?;
        let mut steps =
            Vec::from_iter(strides.iter().zip(value.shape()).filter(|&(_, &size)| size != 1));
        steps.sort_unstable();
        // From the smallest stride up, each must be the count of the elements inside it.
        let covered =
            steps.iter().try_fold(1, |n, &(&stride, size)| (stride == n).then(|| n * size));
        let is_whole = axes.offset == 0 && covered? == self.elements(value.node()?);
        let strides = strides.iter().map(|&stride| stride.max(1)).collect();
        let shape = value.shape().into();
        is_whole.then(|| View { name: name.into(), shape, strides, quantization: None })
    }

    pub fn add(&mut self, op: Op, shape: Shape, operands: &[NodeId]) -> Result<NodeId> {
        checked_shape(shape)?;
        let name = match op {
            Op::Gather(_) | Op::Constant(_) => format!("{}.{}", self.layer, op.name()),
            _ => self.layer.clone(),
        };
        operands.iter().for_each(|operand| _ = self.unread_inputs.remove(operand));
        let origins = self.origins.clone();
        let node = Node { name, origins, op, shape, element: Element::Real, value: None };
        Ok(self.graph.add(node, operands))
    }

    /// Counts the elements of a gather or a constant against the limit, before it is made.
    fn reserve(&mut self, shape: &[usize]) -> Result<()> {
        self.table_entries += checked_elements(shape)?;
        if self.table_entries > MAX_TABLE_ENTRIES {
            too_large!("the model re-indexes more than the limit of {MAX_TABLE_ENTRIES} elements");
        }
        Ok(())
    }

    /// The digits of `value`, sorted into its axes. After some reshapes no such sorting exists, and
    /// the value that comes with them is a copy.
    pub fn axes(&mut self, value: &Value) -> Result<(Value, Axes)> {
        if let Some(axes) = value.indexing.axes() {
            return Ok((value.clone(), axes));
        }
        let copy = match value.stored() {
            Some(stored) => stored.into(),
            None => {
                let shape = Frame::around(value.shape(), value.rank() - 1).shape();
                let node = self.materialize(&value.reshape(shape.dims().into())?)?;
                Value::dense(node, value.shape().into())
            }
        };
        self.axes(&copy)
    }

    /// A node that holds the elements of `value` in order. `value` must have four axes, which
    /// become the node's.
    fn materialize(&mut self, value: &Value) -> Result<NodeId> {
        let &[n, h, w, c] = value.shape() else { unreachable!("the value is arranged") };
        let shape = checked_shape(Shape { n, h, w, c })?;
        let Some(source) = value.node() else {
            self.reserve(value.shape())?;
            return self.add(Op::Constant(constant_floats(value)?.into()), shape, &[]);
        };
        let is_all = value.indexing.is_dense() && shape.elements() == self.elements(source);
        if self.unread_inputs.remove(&source) && is_all {
            self.graph[source].shape = shape;
        }
        if is_all && self.graph[source].shape == shape {
            return Ok(source);
        }
        let key = (source, value.indexing.clone());
        if let Some(&node) = self.materialized.get(&key) {
            return Ok(node);
        }
        let node = match self.selected_channels(source, &value.indexing) {
            Some(channels) => self.concat_channels(channels)?,
            None => {
                self.reserve(value.shape())?;
                self.add(Op::Gather(value.indexing.rule()), shape, &[source])?
            }
        };
        self.materialized.insert(key, node);
        Ok(node)
    }

    fn elements(&self, node: NodeId) -> usize {
        self.graph[node].shape.elements()
    }

    /// The channels that `indexing` picks from `source`, if it leaves the positions as they are.
    fn selected_channels(&self, source: NodeId, indexing: &Indexing) -> Option<Channels> {
        let shape = self.graph[source].shape;
        if indexing.shape()[..3] != shape.dims()[..3] {
            return None;
        }
        let axes = indexing.reshaped(vec![shape.positions(), indexing.shape()[3]]).axes()?;
        match *axes.digits[0] {
            [] => {}
            [Digit::Strided { stride, .. }] if stride == shape.c => {}
            _ => return None,
        }
        let channel = |offset: i64| usize::try_from(offset + axes.offset).ok();
        let picks = axes.along(1).into_iter().map(|at| channel(at).filter(|&c| c < shape.c));
        let picks = picks.collect::<Option<Vec<_>>>()?;
        let runs = picks.chunk_by(|a, b| a + 1 == *b);
        Some(runs.map(|run| (source, run[0]..run[0] + run.len())).collect())
    }

    /// What `node` is made of: itself, unless it is a concatenation.
    fn channels_of(&self, node: NodeId) -> Channels {
        match &self.graph[node].op {
            Op::Concat(ranges) => {
                self.graph.operands(node).into_iter().zip(ranges.clone()).collect()
            }
            _ => vec![(node, 0..self.graph[node].shape.c)],
        }
    }

    /// A node with these channels. Concatenations never nest, and parts that continue each other
    /// are joined, so slicing a concatenation gives its operand back.
    fn concat_channels(&mut self, channels: Channels) -> Result<NodeId> {
        let mut expansions = FxHashMap::default();
        let mut parts = Channels::new();
        for (node, wanted) in channels {
            let mut start = 0;
            for (part, range) in &*expansions.entry(node).or_insert_with(|| self.channels_of(node))
            {
                let from = wanted.start.max(start);
                let to = wanted.end.min(start + range.len());
                if from < to {
                    let piece = range.start + from - start..range.start + to - start;
                    match parts.last_mut() {
                        Some((last, run)) if last == part && run.end == piece.start => {
                            run.end = piece.end;
                        }
                        _ => parts.push((*part, piece)),
                    }
                }
                start += range.len();
            }
        }
        let (operands, ranges): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let first = self.graph[operands[0]].shape;
        if matches!(&*ranges, [only] if only.len() == first.c) {
            return Ok(operands[0]);
        }
        let shape = Shape { c: ranges.iter().map(Range::len).sum(), ..first };
        self.add(Op::Concat(ranges), shape, &operands)
    }
}

fn checked_shape(shape: Shape) -> Result<Shape> {
    if checked_elements(&shape.dims())? == 0 {
        unsupported!("empty tensors are not supported");
    }
    Ok(shape)
}

/// A constant that the chip will compute with. Infinities pass, since masks hold them.
fn constant_floats(value: &Value) -> Result<Vec<f64>> {
    let floats = value.to_floats().unwrap_or_default();
    if floats.iter().any(|value| value.is_nan()) {
        invalid!("its weights hold NaN; export the model from a sound checkpoint");
    }
    Ok(floats)
}
