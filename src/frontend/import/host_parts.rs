//! The host's parts of a model, and the tensors that pass between them and the chip.

use super::tensors::{Binding, Side};
use super::{Imported, Importer};
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use crate::graph::{StatePair, place_of};
use pimc_base::error::Context;
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result, invalid, unsupported};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeExt, NodeProto, encode, live_in_order, value_info};
use std::collections::BTreeSet;

/// Each float element that one of these makes counts as a multiply-add.
const ARITHMETIC: [&str; 7] = ["Add", "Sub", "Mul", "Div", "Sum", "Softmax", "LogSoftmax"];

/// The part of a model that runs on the host, before or after the chip.
#[derive(Debug, Clone)]
pub struct HostPart {
    /// A whole ONNX file.
    pub onnx: Vec<u8>,
    /// The distinct operators in it.
    pub operators: Vec<String>,
    /// A rough count of its arithmetic, for the report.
    pub multiply_adds: u64,
}

/// A host's part, and the tensors that it takes.
#[derive(Default)]
struct WrittenPart {
    part: Option<HostPart>,
    inputs: Vec<String>,
}

impl Importer<'_> {
    /// Adds the node to one of the host's parts.
    pub(super) fn on_host(&mut self, node: &NodeProto, side: Side) -> Result<()> {
        if side == Side::Before
            && node.is("Einsum")
            && let Some(product) = self.outer_product(node)?
        {
            return self.on_host(&product, side);
        }
        let results = self.infer_results(node, side)?;
        self.define(node, results.into_iter().map(Binding::Host).collect())?;
        // Exporters build the same mask for each layer. With state, loading masks as long as the
        // cache is much of a step, so copies share a port.
        if side == Side::Before && !self.settings.state.is_empty() {
            self.duplicates.note(node, &self.tensors);
        }
        match side {
            // Only a MatMul that sums nothing comes here.
            Side::Before if node.is("MatMul") => {
                self.before.push(NodeProto { op_type: "Mul".into(), ..node.clone() });
            }
            Side::Before => self.before.push(node.clone()),
            Side::After => self.after.push(node.clone()),
        }
        Ok(())
    }

    /// Gives the tensor an input port of the chip, if the host makes it and it has none yet.
    pub(super) fn send_to_chip(&mut self, name: &str) -> Result<()> {
        let is_new = !self.tensors.ports.contains_key(name);
        let Some(hosted) = self.tensors.hosted(name).filter(|_| is_new) else { return Ok(()) };
        let Some(shape) = hosted.tensors().next().map(|trial| trial.shape.clone()) else {
            unsupported!("{name:?} is not a tensor");
        };
        let first = self.duplicates.first(name).to_string();
        if first != name {
            self.send_to_chip(&first)?;
            self.tensors.ports.insert(name.into(), self.tensors.ports[&first].clone());
            return Ok(());
        }
        let mut port = first;
        if self.tensors.kind(name) != Some(DataType::F32) {
            port = self.tensors.fresh_name(name, "as_float");
            self.on_host(&cast(name, &port, DataType::F32), Side::Before)?;
        }
        let value = self.chip_input(&port, name, &shape)?;
        self.tensors.ports.insert(name.into(), value);
        Ok(())
    }

    /// Ends the walk. It goes backwards: the model's outputs say what the last part must do, that
    /// says what the chip must give, and the chip's inputs say what the first part must do.
    pub(super) fn finish(mut self) -> Result<Imported> {
        let mut state = self.state_pairs()?;
        self.output_constants();
        self.repeat_sequences();
        self.restore_types();
        let nodes = std::mem::take(&mut self.after);
        let made: BTreeSet<_> = nodes.iter().flat_map(NodeExt::writes).map(String::from).collect();
        let (finished, mut needed): (Vec<_>, Vec<_>) =
            self.onnx.outputs.iter().cloned().partition(|name| made.contains(name));
        let after = self.host_part(nodes, &finished)?;
        let is_input = |name: &String| self.onnx.inputs.iter().any(|input| input.name == *name);
        let is_new = |name: &String| !is_input(name) && !self.tensors.topology.is_output(name);
        needed.extend(after.inputs.iter().filter(|name| is_new(name)).cloned());

        let (mut prepared, on_chip): (Vec<_>, Vec<_>) =
            needed.into_iter().partition(|name| self.tensors.hosted(name).is_some());
        self.add_outputs(&on_chip, &mut state)?;
        prepared.extend(self.builder.graph.inputs.iter().map(|port| port.view.name.clone()));
        prepared.retain(|name| !is_input(name));
        prepared.sort_unstable();
        prepared.dedup();
        let nodes = std::mem::take(&mut self.before);
        let before = self.host_part(nodes, &prepared)?;
        for pair in &mut state {
            let mut on_host = before.inputs.iter().chain(&after.inputs);
            pair.is_aligned &= on_host.all(|name| *name != pair.input && *name != pair.output);
        }
        Ok(Imported {
            context: self.context(),
            experts: self.routing.experts(&self.builder.graph),
            graph: self.builder.graph,
            host_before: before.part,
            host_after: after.part,
            state,
        })
    }

    /// The chip has no port for an output that is constant, so the host gives it.
    fn output_constants(&mut self) {
        for name in &self.onnx.outputs {
            let is_made = || self.after.iter().flat_map(NodeExt::writes).any(|made| made == name);
            if let Some(value) = self.tensors.constant(name).filter(|_| !is_made()).cloned() {
                let source = self.tensors.fresh_name(name, "constant");
                self.after.push(NodeProto::new("Identity", &[&source], name));
                self.tensors.bindings.insert(source, Binding::Value(value));
            }
        }
    }

    /// Only tensors pass between the host's parts, so the second makes any sequence again.
    fn repeat_sequences(&mut self) {
        let is_sequence = |name| {
            self.tensors
                .hosted(name)
                .is_some_and(|made| matches!(made.trials[..], [Item::Sequence(_), ..]))
        };
        self.after
            .extend(self.before.iter().filter(|node| node.writes().all(is_sequence)).cloned());
    }

    /// Booleans and doubles leave the chip as floats under another name, and the host casts them
    /// back.
    fn restore_types(&mut self) {
        let is_mask = |name: &&String| self.tensors.kind(name) == Some(DataType::Bool);
        let masks = self.onnx.outputs.iter().filter(is_mask).map(String::as_str);
        let names = self.after.iter().flat_map(NodeExt::reads).chain(masks);
        let names = BTreeSet::from_iter(names.map(String::from));
        for name in names.iter().filter(|name| self.tensors.topology.producer(name).is_some()) {
            if let Some(&kind) = self.tensors.model_kinds.get(name)
                && self.tensors.is_on_chip(name)
            {
                let port = self.tensors.fresh_name(name, "as_float");
                self.after.push(cast(&port, name, kind));
                self.tensors.bindings.insert(port, self.tensors.bindings[name].clone());
            }
        }
    }

    fn add_outputs(&mut self, names: &[String], state: &mut [StatePair]) -> Result<()> {
        if names.is_empty() {
            unsupported!(
                "the model has no work for the chip: no output depends on a float input or a layer"
            );
        }
        for name in names {
            let missing = || Error::Internal(format!("nothing makes the output {name:?}"));
            let value = self.tensors.value(name).ok_or_else(missing)?;
            let origin = self.tensors.topology.producer(name).map(|node| node.name.clone());
            self.builder.layer = name.clone();
            self.builder.origins = Vec::from_iter(origin);
            let added = match state.iter_mut().find(|pair| pair.output == *name) {
                Some(pair) => self
                    .builder
                    .state_output(&pair.input, name, value)
                    .map(|is_aligned| pair.is_aligned = is_aligned),
                None => self.builder.output(name, value),
            };
            added.at(|| format!("output {name:?}"))?;
        }
        Ok(())
    }

    /// The model that makes `outputs` with `nodes`.
    fn host_part(&self, nodes: Vec<NodeProto>, outputs: &[String]) -> Result<WrittenPart> {
        if outputs.is_empty() {
            return Ok(WrittenPart::default());
        }
        let made: BTreeSet<_> = nodes.iter().flat_map(NodeExt::writes).map(String::from).collect();
        let wanted = outputs.iter().map(String::as_str);
        let mut nodes = live_in_order(nodes, wanted, |name| !made.contains(name))?;
        // ONNX Runtime wants node names to be unique.
        nodes.iter_mut().for_each(|node| node.name.clear());
        let read: BTreeSet<_> = nodes.iter().flat_map(NodeExt::reads).collect();
        let mut constants = Vec::new();
        let mut inputs = Vec::new();
        for name in read.into_iter().filter(|&name| !made.contains(name)) {
            match self.tensors.constant(name).and_then(Value::stored) {
                Some(stored)
                    if self.onnx.constants.contains_key(name)
                        && stored.elements() > 1
                        && stored.floats().any(f32::is_nan) =>
                {
                    invalid!("{name:?} holds NaN; export the model from a sound checkpoint")
                }
                Some(stored) => constants.push((name, stored)),
                None => inputs.push(name.to_string()),
            }
        }
        let describe = |names: &[String]| -> Result<Vec<_>> {
            let info = |name: &String| {
                Ok(value_info(name, self.port_kind(name)?, self.tensors.shape(name)))
            };
            names.iter().map(info).collect()
        };
        let onnx =
            encode(self.onnx.opset, &nodes, &constants, describe(&inputs)?, describe(outputs)?);
        let mut operators = Vec::new();
        nodes.iter().for_each(|node| _ = place_of(&mut operators, node.op_type.clone()));
        let multiply_adds = self.multiply_adds(&nodes);
        Ok(WrittenPart { part: Some(HostPart { onnx, operators, multiply_adds }), inputs })
    }

    fn port_kind(&self, name: &str) -> Result<DataType> {
        let declared = || Some(self.onnx.output_kinds.get(name)?.computed());
        match self.tensors.kind(name).or_else(declared) {
            Some(kind) => Ok(kind),
            None => {
                unsupported!("{name:?} leaves the host's part, and is not a tensor of a known type")
            }
        }
    }

    fn multiply_adds(&self, nodes: &[NodeProto]) -> u64 {
        let arithmetic = nodes.iter().filter(|node| ARITHMETIC.contains(&&*node.op_type));
        let is_float = |name: &&str| self.tensors.kind(name).is_some_and(DataType::is_float);
        let results = arithmetic.flat_map(NodeExt::writes).filter(is_float);
        let shapes = results.filter_map(|name| self.tensors.shape(name));
        shapes.map(|shape| shape.iter().product::<usize>() as u64).sum()
    }
}

fn cast(from: &str, to: &str, kind: DataType) -> NodeProto {
    NodeProto::new("Cast", &[from], to).with_int("to", kind.code().into())
}
