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
    fn producer(&self, name: &str) -> Option<&NodeProto>;
    fn readers(&self, name: &str) -> &[&NodeProto];
    /// Whether a node reads the tensor, or it is an output.
    fn is_used(&self, name: &str) -> bool;
    fn is_output(&self, name: &str) -> bool;
    fn kind(&self, name: &str) -> Option<DataType>;
    /// A constant, or a tensor on the chip.
    fn value(&self, name: &str) -> Option<&Value>;
    /// Whether the graph is to be rounded by its ranges.
    fn is_calibrated(&self) -> bool;
}

pub struct Call<'a> {
    pub node: &'a NodeProto,
    pub operator: &'static Operator,
    pub opset: i64,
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
    pub fn optional(&self, place: usize) -> Option<&Value> {
        self.inputs.get(place)?.as_ref()
    }

    pub fn input(&self, place: usize) -> Result<&Value> {
        self.optional(place).ok_or_else(|| Error::Invalid(format!("input {place} is missing")))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place).cloned()).collect()
    }

    /// Applies an activation that this node's attributes name.
    pub fn lower_inner(&self, builder: &mut Builder, node: &NodeProto, x: &Value) -> Result<Value> {
        let operator = understood(node)?;
        let inputs = vec![Some(x.clone())];
        let inner = Call { node, operator, opset: self.opset, inputs, scope: self.scope };
        Ok(operator.apply(builder, &inner)?.remove(0))
    }

    pub fn breaks(&self, rule: Rule) -> Error {
        self.operator.breaks(rule)
    }

    pub fn require(&self, holds: bool, rule: Rule) -> Result<()> {
        if holds { Ok(()) } else { Err(self.breaks(rule)) }
    }

    /// An optional input that `rule` says is constant.
    fn constant_at(&self, place: usize, rule: Rule) -> Result<Option<Stored>> {
        let Some(value) = self.optional(place) else { return Ok(None) };
        self.require(value.is_constant(), rule)?;
        if value.elements() > MAX_LIST {
            too_large!("input {place} is a list that is past the limit of {MAX_LIST} values");
        }
        Ok(value.stored())
    }

    pub fn floats_at(&self, place: usize, rule: Rule) -> Result<Option<Vec<f64>>> {
        Ok(self.constant_at(place, rule)?.map(|list| list.floats().map(f64::from).collect()))
    }

    pub fn ints_at(&self, place: usize, rule: Rule) -> Result<Option<Vec<i64>>> {
        Ok(self.constant_at(place, rule)?.map(|list| list.ints().collect()))
    }

    /// A list that is an input in later opsets, and was the attribute `name` in earlier ones.
    pub fn list(&self, place: usize, name: &str, rule: Rule) -> Result<Option<Vec<i64>>> {
        Ok(self.ints_at(place, rule)?.or_else(|| self.ints(name).map(Vec::from)))
    }

    pub fn required_list(&self, place: usize, name: &str, rule: Rule) -> Result<Vec<i64>> {
        self.list(place, name, rule)?.ok_or_else(|| Error::Invalid(format!("it has no {name}")))
    }

    /// The attribute `axis`, for a tensor of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), rank)
    }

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
