//! Nodes that the importer adds to the host's first part.

use super::Importer;
use super::tensors::{Binding, Side};
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use crate::frontend::operators::exact_mask;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::equation::Equation;
use pimc_onnx::{NodeExt, NodeProto, Stored};
use std::collections::BTreeSet;

impl Importer<'_> {
    /// Adds a node with one output, and gives that output's name. The name that the node came with
    /// is only a stem, and is made unique.
    pub(super) fn add_host_node(&mut self, mut node: NodeProto) -> Result<String> {
        let name = self.tensors.fresh_name(&node.output[0], &node.op_type.to_lowercase());
        node.output = vec![name.clone()];
        self.on_host(&node, Side::Before)?;
        // All layers of a network select by the same indices, and so share their ports.
        self.duplicates.note(&node, &self.tensors);
        Ok(name)
    }

    pub(super) fn host_constant(&mut self, stem: &str, stored: Stored) -> String {
        let name = self.tensors.fresh_name(stem, "constant");
        self.tensors.bindings.insert(name.clone(), Binding::Value(stored.into()));
        name
    }

    /// A constant that counts from 0 to `period - 1`, as often as fills `shape`.
    pub(super) fn host_numbers(&mut self, stem: &str, shape: &[usize], period: usize) -> String {
        let numbers = (0..period as i64).cycle().take(shape.iter().product());
        self.host_constant(stem, Stored::from_ints(DataType::I64, shape.into(), numbers))
    }

    pub(super) fn host_reshape(
        &mut self,
        stem: &str,
        name: &str,
        shape: &[usize],
    ) -> Result<String> {
        let sizes = Vec::from_iter(shape.iter().map(|&size| size as i64));
        let sizes = self.host_constant(&format!("{stem}.shape"), Stored::from_list(&sizes));
        self.add_host_node(NodeProto::new("Reshape", &[name, &sizes], stem))
    }

    pub(super) fn host_transpose(
        &mut self,
        stem: &str,
        name: &str,
        order: &[usize],
    ) -> Result<String> {
        if order.is_sorted() {
            return Ok(name.into());
        }
        let order = order.iter().map(|&axis| axis as i64).collect();
        self.add_host_node(NodeProto::new("Transpose", &[name], stem).with_ints("perm", order))
    }

    /// An Einsum of two tensors that sums nothing, as the Mul that it is.
    pub(super) fn outer_product(&mut self, node: &NodeProto) -> Result<Option<NodeProto>> {
        let shapes = node.reads().map(|name| self.tensors.shape(name).map(Vec::from));
        let Some([left, right]) =
            shapes.collect::<Option<Vec<_>>>().and_then(|all| <[_; 2]>::try_from(all).ok())
        else {
            return Ok(None);
        };
        let equation =
            Equation::parse(node.text("equation").unwrap_or_default(), &[&left, &right])?;
        if equation.inputs.iter().any(|own| BTreeSet::from_iter(own).len() < own.len()) {
            return Ok(None);
        }
        let stem = &node.output[0];
        let mut factors = Vec::new();
        for ((name, shape), labels) in node.reads().zip([left, right]).zip(&equation.inputs) {
            let mut order = Vec::from_iter(0..labels.len());
            order.sort_by_key(|&axis| equation.output.iter().position(|own| *own == labels[axis]));
            let size =
                |label| labels.iter().position(|own| own == label).map_or(1, |axis| shape[axis]);
            let sorted = self.host_transpose(stem, name, &order)?;
            factors.push(self.host_reshape(
                stem,
                &sorted,
                &Vec::from_iter(equation.output.iter().map(size)),
            )?);
        }
        Ok(Some(NodeProto { input: factors, ..NodeProto::new("Mul", &[], stem) }))
    }

    /// A mask that the host prepares. In a quantized model it needs a scale, as all tensors do.
    pub(super) fn chip_mask(&mut self, name: &str) -> Result<Value> {
        let mask = self.chip_value(name)?;
        if self.is_quantized() { exact_mask(&mut self.builder, &mask, name) } else { Ok(mask) }
    }

    /// Whether the model quantizes any activation.
    pub(super) fn is_quantized(&self) -> bool {
        self.onnx.nodes.iter().any(|node| {
            (node.is("QuantizeLinear") || node.is("DequantizeLinear"))
                && !self.tensors.topology.is_constant_node(node)
        })
    }

    /// The tensor as the chip reads it, through a port if the host prepares it.
    pub(super) fn chip_value(&mut self, name: &str) -> Result<Value> {
        self.send_to_chip(name)?;
        match self.tensors.value(name) {
            Some(value) => Ok(value.clone()),
            None => invalid!("an input is missing"),
        }
    }
}
