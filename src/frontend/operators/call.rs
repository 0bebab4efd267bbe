//! What an operator's lowering can see: its node, its inputs, and the nodes before it.

use super::{Operator, understood};
use crate::frontend::builder::{Builder, Value};
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result, invalid, too_large};
use pimc_onnx::{NodeExt, NodeProto, Stored};

/// Indices, sizes or exponents that one node may be given.
const MAX_LIST: usize = 1 << 22;

/// A condition on an operator's use. It completes the words "it needs".
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rule(pub &'static str);

/// The model around a node, for recognising operators that are spelled out.
pub trait Scope {
    /// The node that writes this tensor.
    fn producer(&self, name: &str) -> Option<&NodeProto>;
    fn readers(&self, name: &str) -> &[&NodeProto];
    /// Whether a node reads the tensor, or it is an output.
    fn is_used(&self, name: &str) -> bool;
    fn is_output(&self, name: &str) -> bool;
    /// The element type that the model gives the tensor.
    fn kind(&self, name: &str) -> Option<DataType>;
    /// A constant, or a tensor on the chip.
    fn value(&self, name: &str) -> Option<&Value>;
    /// Whether the graph will be quantized by the ranges that samples show.
    fn is_calibrated(&self) -> bool;
}

/// A node that is being lowered. It dereferences to the node, so `call.float("alpha")` reads an
/// attribute.
pub struct Call<'a> {
    pub node: &'a NodeProto,
    pub operator: &'static Operator,
    pub opset: i64,
    /// `None` for one that the node leaves out.
    pub inputs: Vec<Option<Value>>,
    pub scope: &'a dyn Scope,
}

impl std::ops::Deref for Call<'_> {
    type Target = NodeProto;

    fn deref(&self) -> &NodeProto {
        self.node
    }
}

impl Call<'_> {
    pub fn optional(&self, position: usize) -> Option<&Value> {
        self.inputs.get(position)?.as_ref()
    }

    pub fn input(&self, position: usize) -> Result<&Value> {
        self.optional(position)
            .ok_or_else(|| Error::Invalid(format!("input {position} is missing")))
    }

    /// For an operator that takes any number of inputs, and at least one.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position).cloned()).collect()
    }

    /// Applies an activation that this node's attributes name.
    pub fn lower_inner(&self, builder: &mut Builder, node: &NodeProto, x: &Value) -> Result<Value> {
        let operator = understood(node)?;
        let inputs = vec![Some(x.clone())];
        let inner = Call { node, operator, opset: self.opset, inputs, scope: self.scope };
        Ok(operator.apply(builder, &inner)?.remove(0))
    }

    /// The error for a node that breaks `rule`.
    pub fn breaks(&self, rule: Rule) -> Error {
        self.operator.breaks(rule)
    }

    /// Refuses the node unless `holds`. The operator's row must list the rule.
    pub fn require(&self, holds: bool, rule: Rule) -> Result<()> {
        if holds { Ok(()) } else { Err(self.breaks(rule)) }
    }

    /// An optional input that `rule` says is constant.
    fn constant_at(&self, position: usize, rule: Rule) -> Result<Option<Stored>> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        self.require(value.is_constant(), rule)?;
        if value.elements() > MAX_LIST {
            too_large!("input {position} is a list that is past the limit of {MAX_LIST} values");
        }
        Ok(value.stored())
    }

    /// The values of an optional input that `rule` says is constant.
    pub fn floats_at(&self, position: usize, rule: Rule) -> Result<Option<Vec<f64>>> {
        Ok(self.constant_at(position, rule)?.map(|list| list.floats().map(f64::from).collect()))
    }

    pub fn ints_at(&self, position: usize, rule: Rule) -> Result<Option<Vec<i64>>> {
        Ok(self.constant_at(position, rule)?.map(|list| list.ints().collect()))
    }

    /// A list that is an input in later opsets, and was the attribute `name` in earlier ones.
    pub fn list(&self, position: usize, name: &str, rule: Rule) -> Result<Option<Vec<i64>>> {
        Ok(self.ints_at(position, rule)?.or_else(|| self.ints(name).map(Vec::from)))
    }

    pub fn required_list(&self, position: usize, name: &str, rule: Rule) -> Result<Vec<i64>> {
        self.list(position, name, rule)?.ok_or_else(|| Error::Invalid(format!("it has no {name}")))
    }

    /// The attribute `axis`, for a tensor of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), rank)
    }

    /// An integer attribute that must be at least 1.
    pub fn positive(&self, name: &str, default: Option<i64>) -> Result<usize> {
        positive(self.node, name, default)
    }
}

pub fn positive(node: &NodeProto, name: &str, default: Option<i64>) -> Result<usize> {
    match node.int(name).or(default) {
        Some(value @ 1..) => size(value, name),
        Some(value) => invalid!("its {name} is {value}, and must be at least 1"),
        None => invalid!("it has no {name}"),
    }
}

/// An axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(axis) if axis < rank => Ok(axis),
        _ => invalid!("axis {axis} does not exist in a tensor of {rank} axes"),
    }
}

/// Distinct axes, or all if there is no list.
pub fn axes(list: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(list) = list else { return Ok((0..rank).collect()) };
    let mut seen = vec![false; rank];
    let distinct = |&given: &i64| match axis(given, rank)? {
        axis if std::mem::replace(&mut seen[axis], true) => invalid!("axis {given} is named twice"),
        axis => Ok(axis),
    };
    list.iter().map(distinct).collect()
}

/// A size that is small enough for sums and products of two not to overflow.
pub fn size(value: i64, what: &str) -> Result<usize> {
    const LIMIT: usize = pimc_base::limits::MAX_TENSOR_ELEMENTS;
    match usize::try_from(value) {
        Ok(size @ ..=LIMIT) => Ok(size),
        Ok(_) => too_large!("{value} in its {what} is past the limit of {LIMIT}"),
        Err(_) => invalid!("{value} in its {what} is negative"),
    }
}

pub fn sizes(values: &[i64], what: &str) -> Result<Vec<usize>> {
    values.iter().map(|&value| size(value, what)).collect()
}
