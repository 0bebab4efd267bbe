//! Writing ONNX files.

use super::constants::{initializer_names, initializers};
use super::external::ExternalFiles;
use super::file::open;
use super::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto};
use super::subgraphs::subgraphs_mut;
use super::{Half, NodeExt, Onnx, ReadOptions, Stored, functions, inputs};
use bytes::Bytes;
use pimc_base::error::Context;
use pimc_base::tensor::{DataType, Input};
use pimc_base::{Error, Result, too_large};
use prost::Message;
use std::collections::BTreeSet;
use std::path::Path;

/// The file of a model with these nodes, constants, inputs and outputs. `float` takes the place of
/// the narrower float types.
pub fn encode(
    opset: i64,
    nodes: &[NodeProto],
    constants: &[(&str, Stored)],
    input: Vec<ValueInfoProto>,
    output: Vec<ValueInfoProto>,
) -> Vec<u8> {
    let mut nodes = nodes.to_vec();
    let mut domains = BTreeSet::from([String::new()]);
    widen_all(&mut nodes, &mut domains);
    // Every operator that pimc knows in another domain is in its first version.
    let import = |domain: String| {
        let version = if domain.is_empty() { opset } else { 1 };
        OperatorSetIdProto { domain, version }
    };
    let tensor = |(name, stored): &(&str, Stored)| tensor(name, &stored.computed());
    let graph = GraphProto {
        node: nodes,
        name: "pimc".into(),
        initializer: constants.iter().map(tensor).collect(),
        input,
        output,
        sparse_initializer: Vec::new(),
    };
    let model = ModelProto {
        ir_version: 8,
        producer_name: "pimc".into(),
        graph: Some(graph),
        opset_import: domains.into_iter().map(import).collect(),
        functions: Vec::new(),
    };
    model.encode_to_vec()
}

impl Onnx {
    /// Its file, with the inputs' present shapes.
    pub fn to_file(&self) -> Vec<u8> {
        let constants = self.constants.iter().map(|(name, stored)| (&**name, stored.clone()));
        let input =
            |own: &Input| inputs::value_info(&own.name, own.kind.computed(), Some(&own.shape));
        let output = |name: &String| {
            let kind = self.output_kinds.get(name).map_or(DataType::F32, |kind| kind.computed());
            inputs::value_info(name, kind, None)
        };
        let inputs = self.inputs.iter().map(input).collect();
        let outputs = self.outputs.iter().map(output).collect();
        encode(self.opset, &self.nodes, &Vec::from_iter(constants), inputs, outputs)
    }
}

fn tensor(name: &str, stored: &Stored) -> Bytes {
    stored.to_proto(name).encode_to_vec().into()
}

/// A Cast to half precision stays for its rounding, and another takes its result back to `float`.
fn widen_all(nodes: &mut Vec<NodeProto>, domains: &mut BTreeSet<String>) {
    for mut node in std::mem::take(nodes) {
        if let Some(half) = Half::of_cast(&node)
            && node.input.len() == 1
            && node.output.len() == 1
        {
            let rounded = format!("{}:rounded", node.output[0]);
            let source = std::mem::replace(&mut node.input[0], rounded.clone());
            nodes.push(NodeProto::new("Cast", &[&source], &rounded).with_int("to", half.code()));
        }
        widen(&mut node, domains);
        nodes.push(node);
    }
}

/// Replaces the narrow float types in a node and its subgraphs, and notes their `domains`.
fn widen(node: &mut NodeProto, domains: &mut BTreeSet<String>) {
    if node.is_standard() {
        node.domain.clear();
    }
    domains.insert(node.domain.clone());
    node.doc_string.clear();
    let states_type = |name: &str| matches!(name, "to" | "dtype" | "output_dtype");
    for attribute in &mut node.attribute {
        if let Some(value) = &mut attribute.t
            && let Ok(stored) = Stored::from_proto(value.clone())
        {
            *value = Message::decode(tensor(&value.name, &stored.computed()))
                .expect("it was just encoded");
        } else if states_type(&attribute.name)
            && let Ok(kind) = DataType::from_code(attribute.i)
        {
            attribute.i = kind.computed().code().into();
        }
    }
    // A Loop of no iterations takes the shapes of its rows from what its body declares.
    let first_row = if node.is("Loop") { node.input.len().max(2) - 1 } else { usize::MAX };
    for graph in subgraphs_mut(node) {
        widen_all(&mut graph.node, domains);
        let first_row = first_row.min(graph.output.len());
        let (results, rows) = graph.output.split_at_mut(first_row);
        rows.iter_mut().for_each(inputs::widen_element_type);
        for port in graph.input.iter_mut().chain(results) {
            // A runtime infers the rest: shapes, and the types of sequences.
            let kind = inputs::element_type(port).ok().map(DataType::computed);
            let scalar = inputs::is_scalar(port).then_some(&[][..]);
            port.r#type = kind.and_then(|kind| inputs::value_info("", kind, scalar).r#type);
        }
    }
}

/// Copies the model at `from` into one ordinary file, with seeded values for left-out weights.
pub fn write_filled(from: &Path, seed: u64, to: &Path) -> Result<()> {
    let filled = filled(from, seed).at(|| from.display().to_string())?;
    pimc_base::temporary::replace_file(to, &filled.encode_to_vec())
        .map_err(|cause| Error::io(to, cause))
}

fn filled(path: &Path, seed: u64) -> Result<ModelProto> {
    let mut files = ExternalFiles::beside(path);
    let mut model = open(path, &mut files.maps)?;
    let graph = model.graph.get_or_insert_default();
    let nodes = functions::Inliner::of(&model.functions)?.inline(graph.node.clone())?;
    let options = ReadOptions { random_weights: Some(seed), ..Default::default() };

    let names = initializer_names(graph)?;
    let constants = initializers(graph, &nodes, &mut files, &options)?;
    require_one_file(constants.values().map(|constant| constant.bytes.len()).sum())?;
    graph.input.retain(|info| constants.contains_key(&info.name) || !names.contains(&info.name));
    graph.initializer = constants.into_iter().map(|(name, data)| tensor(&name, &data)).collect();
    files.maps.require_unchanged()?;
    require_one_file(model.encoded_len()).map(|()| model)
}

fn require_one_file(bytes: usize) -> Result<()> {
    if bytes > i32::MAX as usize {
        too_large!("with its weights the model is past the 2 GiB that one ONNX file can hold");
    }
    Ok(())
}
