//! Spells out each quantized operator (the QOperator form) as its definition: dequantize the
//! inputs, apply the float operator, quantize the result.

use super::packed;
use crate::frontend::operators::RUNTIME;
use pimc_base::error::Context;
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result, unsupported};
use pimc_onnx::conversion::{DEQUANTIZE, QUANTIZE};
use pimc_onnx::{NodeExt, NodeProto, Onnx, Stored};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Replaces each quantized operator. The nodes that stand for one all take its name.
pub fn expand(onnx: &mut Onnx) -> Result<()> {
    let names = onnx.nodes.iter().flat_map(|node| node.reads().chain(node.writes()));
    let mut taken = names.map(String::from).collect();
    for node in std::mem::take(&mut onnx.nodes) {
        let opset = onnx.opset;
        let nodes = &mut onnx.nodes;
        let constants = &mut onnx.constants;
        let mut spelling = Spelling { node: &node, opset, taken: &mut taken, nodes, constants };
        if !spelling.write().at(|| node.label())? {
            onnx.nodes.push(node);
        }
    }
    Ok(())
}

struct Spelling<'a> {
    node: &'a NodeProto,
    opset: i64,
    /// The tensor names that are in use.
    taken: &'a mut FxHashSet<String>,
    nodes: &'a mut Vec<NodeProto>,
    constants: &'a mut BTreeMap<String, Stored>,
}

impl Spelling<'_> {
    /// Writes the nodes that replace this one. `false` if it is no quantized operator. The numbers
    /// below are places among its inputs, as its schema has them.
    fn write(&mut self) -> Result<bool> {
        let node = self.node;
        let is_runtime = node.domain == RUNTIME;
        let plain = node.op_type.strip_prefix("QLinear").unwrap_or_default();
        match &*node.op_type {
            _ if !is_runtime && !node.is_standard() => return Ok(false),
            op if op.starts_with("DynamicQuantize") => unsupported!(
                "the model is quantized dynamically, and the chip cannot choose scales as it runs; \
                 quantize it statically (ONNX Runtime's quantize_static), or compile the float \
                 model with --calibrate"
            ),
            op if op.starts_with("QLinear") && node.flag("channels_last") => {
                unsupported!(
                    "channels_last is not supported; save the model without layout optimisations"
                )
            }
            QUANTIZE | DEQUANTIZE if is_runtime => {
                self.nodes.push(NodeProto { domain: String::new(), ..node.clone() });
            }
            "QLinearConv" => {
                let mut inputs = vec![self.dequantized(0, 1)?, self.dequantized(3, 0)?];
                inputs.extend(self.bias(8));
                self.finish(self.float_node(plain, inputs), 6)?;
            }
            "QLinearMatMul" => {
                let inputs = vec![self.dequantized(0, -2)?, self.dequantized(3, -1)?];
                self.finish(self.float_node(plain, inputs), 6)?;
            }
            "MatMulBnb4" | "MatMulNBits" if is_runtime => self.packed_product()?,
            "QGemm" if is_runtime => self.gemm()?,
            "QLinearAdd" | "QLinearMul" if is_runtime => {
                let inputs = vec![self.dequantized(0, 1)?, self.dequantized(3, 1)?];
                self.finish(self.float_node(plain, inputs), 6)?;
            }
            "QLinearGlobalAveragePool"
            | "QLinearAveragePool"
            | "QLinearSigmoid"
            | "QLinearLeakyRelu"
                if is_runtime =>
            {
                let inputs = vec![self.dequantized(0, 1)?];
                self.finish(self.float_node(plain, inputs), 3)?;
            }
            "QLinearWhere" if is_runtime => {
                let inputs =
                    vec![self.required(0)?, self.dequantized(1, 1)?, self.dequantized(4, 1)?];
                self.finish(self.float_node(plain, inputs), 7)?;
            }
            "QLinearSoftmax" if is_runtime => self.softmax()?,
            "QLinearConcat" if is_runtime => {
                let parts = (2..node.input.len().max(3)).step_by(3);
                let inputs =
                    parts.map(|place| self.dequantized(place, 1)).collect::<Result<_>>()?;
                self.finish(self.float_node(plain, inputs), 0)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn packed_product(&mut self) -> Result<()> {
        let matrix = packed::matrix(self.node, self.constants)?;
        let weights = self.fresh(format!("{}.unpacked", self.input(1)));
        self.constants.insert(weights.clone(), matrix);
        let mut last = self.plain_node("MatMul", vec![self.required(0)?, weights]);
        if let Some(bias) = self.optional(5) {
            let product = self.add(last);
            last = self.plain_node("Add", vec![product, bias]);
        }
        self.nodes.push(last);
        Ok(())
    }

    /// Its bias is scaled by `alpha` too, and without an output scale its result stays real.
    fn gemm(&mut self) -> Result<()> {
        let columns = i64::from(!self.node.flag("transB"));
        let mut inputs = vec![self.dequantized(0, 1)?, self.dequantized(3, columns)?];
        inputs.extend(self.bias(6));
        let mut gemm = self.float_node("Gemm", inputs);
        if let Some(mut beta) = gemm.attribute("alpha").cloned() {
            beta.name = "beta".into();
            gemm.attribute.push(beta);
        }
        if self.input(7).is_empty() {
            self.nodes.push(gemm);
            return Ok(());
        }
        self.finish(gemm, 7)
    }

    /// It follows its own `opset`. Before 13, Softmax works on all axes from `axis` on together.
    fn softmax(&mut self) -> Result<()> {
        let axis = self.node.int("axis").unwrap_or(-1);
        let x = self.dequantized(0, 1)?;
        let is_old = self.node.int("opset").unwrap_or(self.opset) < 13;
        if axis == -1 || is_old == (self.opset < 13) {
            return self.finish(self.float_node("Softmax", vec![x]).with_int("axis", axis), 3);
        } else if !is_old {
            unsupported!("its opset is 13 or later, and the model's is earlier; upgrade the model");
        }
        let rows = self.add(self.plain_node("Flatten", vec![x.clone()]).with_int("axis", axis));
        let weights = self.add(self.float_node("Softmax", vec![rows]).with_int("axis", 1));
        let shape = self.add(self.plain_node("Shape", vec![x]));
        self.finish(self.plain_node("Reshape", vec![weights, shape]), 3)
    }

    /// The input's name, which is empty if it is left out.
    fn input(&self, place: usize) -> String {
        self.node.input.get(place).cloned().unwrap_or_default()
    }

    fn optional(&self, place: usize) -> Option<String> {
        Some(self.input(place)).filter(|name| !name.is_empty())
    }

    fn required(&self, place: usize) -> Result<String> {
        self.optional(place).ok_or_else(|| Error::Invalid(format!("input {place} is missing")))
    }

    /// The real form of the input at `place`, which its scale and zero point follow.
    fn dequantized(&mut self, place: usize, axis: i64) -> Result<String> {
        let inputs = vec![self.required(place)?, self.required(place + 1)?, self.input(place + 2)];
        let node = self.plain_node(DEQUANTIZE, inputs);
        // Opsets before 13 know no axis, and activations on the host need none.
        Ok(self.add(if axis == 1 { node } else { node.with_int("axis", axis) }))
    }

    /// A bias counts in the product of the two operands' scales.
    fn bias(&mut self, place: usize) -> Option<String> {
        let bias = self.optional(place)?;
        let scale = self.add(self.plain_node("Mul", vec![self.input(1), self.input(4)]));
        let cast = self.plain_node("Cast", vec![bias]).with_int("to", DataType::F32.code().into());
        let steps = self.add(cast);
        Some(self.add(self.plain_node("Mul", vec![steps, scale])))
    }

    /// Quantizes the result of `float` with the scale at `place` and the zero point after it.
    fn finish(&mut self, float: NodeProto, place: usize) -> Result<()> {
        let inputs = vec![self.add(float), self.required(place)?, self.input(place + 1)];
        let mut quantize = self.plain_node(QUANTIZE, inputs);
        // Without a zero point, the result has the type of the first operand.
        if self.input(place + 1).is_empty() && !self.input(2).is_empty() {
            quantize.input[2] =
                self.add(self.plain_node("Sub", vec![self.input(2), self.input(2)]));
        }
        self.nodes.push(quantize);
        Ok(())
    }

    /// The same with this one's attributes.
    fn float_node(&self, op: &str, input: Vec<String>) -> NodeProto {
        let mut attribute = self.node.attribute.clone();
        attribute.retain(|attribute| !matches!(&*attribute.name, "channels_last" | "opset"));
        NodeProto { attribute, ..self.plain_node(op, input) }
    }

    /// A node with this one's name and outputs, and no attributes.
    fn plain_node(&self, op: &str, input: Vec<String>) -> NodeProto {
        let name = self.node.name.clone();
        let output = self.node.output.clone();
        NodeProto { name, op_type: op.into(), input, output, ..Default::default() }
    }

    /// Adds the node with a new tensor as its result, and gives that tensor's name.
    fn add(&mut self, node: NodeProto) -> String {
        let stem = node.input.first().cloned().unwrap_or_default();
        let name = self.fresh(format!("{stem}.{}", node.op_type));
        self.nodes.push(NodeProto { output: vec![name.clone()], ..node });
        name
    }

    fn fresh(&mut self, mut name: String) -> String {
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
