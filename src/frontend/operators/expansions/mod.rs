//! Fused operators, written out as the plain nodes that they stand for.
//!
//! A fused operator mixes work on token ids, positions and masks, which is the host's, with work
//! on activations, which is the chip's. As plain nodes, each part is placed by the usual rules.
//! Only the compiler sees those nodes: the reference computes the fused operator itself.

pub mod attention;
pub mod grouped_query;
pub mod layers;
mod masks;
pub mod rotary;
mod sharing;

pub use sharing::{NodePool, Parts};

use super::{Operator, Role, Rule, Scope};
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result};
use pimc_onnx::{NodeExt, NodeProto, Stored};

/// The plain nodes that stand for one fused node, as they are written. Tensors go by their names,
/// and each method that adds a node gives the name of its result.
pub struct Expansion<'a> {
    node: &'a NodeProto,
    operator: &'static Operator,
    opset: i64,
    scope: &'a dyn Scope,
    /// One for each input that is not left out.
    shapes: Vec<Option<Vec<usize>>>,
    parts: Parts,
    /// The tensors that are the fused node's outputs, each with that output's name.
    results: Vec<(String, String)>,
}

/// A tensor whose shape is known. It dereferences to its name.
#[derive(Clone)]
struct NamedTensor {
    name: String,
    shape: Vec<usize>,
}

impl std::ops::Deref for NamedTensor {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl NamedTensor {
    /// Its sizes, if it has `N` axes.
    fn sizes<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape[..].try_into().map_err(|_| self.wrong_shape(&format!("{N} axes")))
    }

    fn require_shape(&self, wanted: &[usize]) -> Result<()> {
        if self.shape == wanted { Ok(()) } else { Err(self.wrong_shape(&format!("{wanted:?}"))) }
    }

    fn wrong_shape(&self, wanted: &str) -> Error {
        let Self { name, shape } = self;
        Error::Invalid(format!(
            "its input {name:?} has the shape {shape:?}, and must have {wanted}"
        ))
    }
}

impl<'a> Expansion<'a> {
    pub fn new(
        node: &'a NodeProto,
        operator: &'static Operator,
        opset: i64,
        scope: &'a dyn Scope,
        shapes: Vec<Option<Vec<usize>>>,
    ) -> Self {
        Self { node, operator, opset, scope, shapes, parts: Parts::default(), results: Vec::new() }
    }

    /// The nodes that stand for this one, less those that `pool` already has.
    pub fn finish(self, pool: &mut NodePool) -> Result<Parts> {
        let is_made = |name: &str| self.results.iter().any(|(_, output)| output == name);
        // The scope does not know who reads the nodes of an unrolled subgraph.
        let may_be_used = |name| self.scope.is_used(name) || self.scope.producer(name).is_none();
        if self.node.writes().any(|name| !is_made(name) && may_be_used(name)) {
            return Err(self.operator.lacks_output(self.node));
        }
        Ok(pool.merge(self.parts, &self.results))
    }

    fn require(&self, holds: bool, rule: Rule) -> Result<()> {
        if holds { Ok(()) } else { Err(self.operator.breaks(rule)) }
    }

    fn input(&self, position: usize) -> Result<NamedTensor> {
        self.given(position).ok_or_else(|| Error::Invalid(format!("input {position} is missing")))
    }

    fn given(&self, position: usize) -> Option<NamedTensor> {
        let shape = self.shapes.get(position)?.clone()?;
        Some(NamedTensor { name: self.node.input[position].clone(), shape })
    }

    /// An empty tensor, such as the cache of a prefill, counts as left out.
    fn optional(&self, position: usize) -> Option<NamedTensor> {
        self.given(position).filter(|input| !input.shape.contains(&0))
    }

    /// The values of a tensor that is known at compile time.
    fn known_ints(&self, name: &str) -> Option<Vec<i64>> {
        Some(self.scope.value(name)?.stored()?.ints().collect())
    }

    fn positive(&self, name: &str) -> Result<usize> {
        super::call::positive(self.node, name, None)
    }

    /// Makes `tensor` the node's output at `position`, if it has one there.
    fn set_output(&mut self, position: usize, tensor: &str) {
        if let Some(output) = self.node.output.get(position).filter(|name| !name.is_empty()) {
            self.results.push((tensor.into(), output.clone()));
        }
    }

    fn fresh_name(&self, kind: &str) -> String {
        let stem = self.node.writes().next().unwrap_or_default();
        let count = self.parts.nodes.len() + self.parts.constants.len();
        format!("{stem}#{kind}{count}")
    }

    /// A node for [`Self::add`]. A layer or a normalization bears the fused node's own name.
    fn node_of(&self, op: &str, inputs: &[&str]) -> NodeProto {
        let mut node = NodeProto { name: self.node.name.clone(), ..NodeProto::new(op, inputs, "") };
        if super::find(&node).is_none_or(|own| !matches!(own.role, Role::Layer | Role::Stage)) {
            node.name += &format!(".{op}");
        }
        node
    }

    /// Adds the node, and gives its first `N` results.
    fn add_many<const N: usize>(&mut self, node: NodeProto) -> [String; N] {
        let stem = self.fresh_name(&node.op_type);
        let names = std::array::from_fn(|position| format!("{stem}.{position}"));
        self.parts.nodes.push(NodeProto { output: names.to_vec(), ..node });
        names
    }

    fn add(&mut self, node: NodeProto) -> String {
        let [name] = self.add_many(node);
        name
    }

    /// Adds a node that has no attributes.
    fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(self.node_of(op, inputs))
    }

    fn constant(&mut self, stored: Stored) -> String {
        let name = self.fresh_name("constant");
        self.parts.constants.push((name.clone(), stored));
        name
    }

    fn float(&mut self, value: f32) -> String {
        self.constant(Stored::from_floats(vec![], [value]))
    }

    fn int(&mut self, value: usize) -> String {
        self.constant(Stored::from_int(value as i64))
    }

    fn ints(&mut self, shape: &[usize], values: impl IntoIterator<Item = usize>) -> String {
        let values = values.into_iter().map(|value| value as i64);
        self.constant(Stored::from_ints(DataType::I64, shape.into(), values))
    }

    /// 0, 1, 2 and so on, in this shape.
    fn iota(&mut self, shape: &[usize]) -> String {
        self.ints(shape, 0..shape.iter().product())
    }

    fn cast(&mut self, tensor: &str, kind: DataType) -> String {
        self.add(self.node_of("Cast", &[tensor]).with_int("to", kind.code().into()))
    }

    fn reshape(&mut self, tensor: &str, shape: &[usize]) -> String {
        let shape = self.ints(&[shape.len()], shape.iter().copied());
        self.op("Reshape", &[tensor, &shape])
    }

    fn transpose(&mut self, tensor: &str, order: &[usize]) -> String {
        let order = order.iter().map(|&axis| axis as i64).collect();
        self.add(self.node_of("Transpose", &[tensor]).with_ints("perm", order))
    }

    fn concat(&mut self, tensors: &[&str], axis: i64) -> String {
        self.add(self.node_of("Concat", tensors).with_int("axis", axis))
    }

    fn gather(&mut self, tensor: &str, axis: i64, indices: &str) -> String {
        self.add(self.node_of("Gather", &[tensor, indices]).with_int("axis", axis))
    }

    fn slice(&mut self, tensor: &str, axis: i64, range: std::ops::Range<usize>) -> String {
        let lists = [("starts", range.start as i64), ("ends", range.end as i64), ("axes", axis)];
        let mut node = self.node_of("Slice", &[tensor]);
        for (name, value) in lists {
            node = self.with_list(node, 10, name, vec![value]);
        }
        self.add(node)
    }

    /// A tensor of `rank` axes, with `count` zeros after the end of `axis`.
    fn padded(&mut self, tensor: &str, rank: usize, axis: usize, count: usize) -> String {
        if count == 0 {
            return tensor.into();
        }
        let mut pads = vec![0; 2 * rank];
        pads[rank + axis] = count as i64;
        let node = self.with_list(self.node_of("Pad", &[tensor]), 11, "pads", pads);
        self.add(node)
    }

    /// Gives a node a list that is an input from the opset `since`, and an attribute before. Other
    /// runtimes read the host's parts, in the model's opset.
    fn with_list(
        &mut self,
        mut node: NodeProto,
        since: i64,
        name: &str,
        list: Vec<i64>,
    ) -> NodeProto {
        if self.opset < since {
            return node.with_ints(name, list);
        }
        node.input.push(self.constant(Stored::from_list(&list)));
        node
    }

    /// `tensor` plus the input at `position`, if there is one.
    fn plus_optional(&mut self, tensor: &str, position: usize) -> String {
        match self.optional(position) {
            Some(term) => self.op("Add", &[tensor, &term]),
            None => tensor.into(),
        }
    }
}
