//! Writing ONNX files.

use super::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto};
use super::{NodeExt, Stored, file, functions, initializers, open};
use crate::frontend::{Context, DataType, LoadOptions};
use crate::{Error, Result};
use bytes::Bytes;
use prost::Message;
use std::path::Path;

/// A whole model that computes in `f32`, whatever float types its pieces had.
pub fn encode(
    opset: i64,
    nodes: &[NodeProto],
    constants: &[(&str, Stored)],
    input: Vec<ValueInfoProto>,
    output: Vec<ValueInfoProto>,
) -> Vec<u8> {
    let tensor = |(name, stored): &(&str, Stored)| tensor(name, &stored.computed());
    let graph = GraphProto {
        node: nodes.iter().map(in_f32).collect(),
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
        opset_import: vec![OperatorSetIdProto { domain: String::new(), version: opset }],
        functions: Vec::new(),
    };
    model.encode_to_vec()
}

fn tensor(name: &str, stored: &Stored) -> Bytes {
    stored.to_proto(name).encode_to_vec().into()
}

fn in_f32(node: &NodeProto) -> NodeProto {
    let mut node = NodeProto { domain: String::new(), doc_string: String::new(), ..node.clone() };
    for value in node.attribute.iter_mut().filter_map(|attribute| attribute.t.as_mut()) {
        if let Ok(stored) = Stored::from_proto(value.clone()) {
            *value = Message::decode(tensor(&value.name, &stored.computed())).unwrap_or_default();
        }
    }
    match node.int("to").map(DataType::from_code) {
        Some(Ok(kind)) if node.is("Cast") => node.with_int("to", kind.computed().code().into()),
        _ => node,
    }
}

/// Copies the model at `from` into one ordinary file, with seeded values for left-out weights.
pub fn write_filled(from: &Path, seed: u64, to: &Path) -> Result<()> {
    let filled = filled(from, seed).at(|| from.display().to_string())?;
    crate::interrupt::replace_file(to, &filled.encode_to_vec())
        .map_err(|cause| Error::io(to, cause))
}

fn filled(path: &Path, seed: u64) -> Result<ModelProto> {
    let mut files = file::ExternalFiles::beside(path);
    let mut model = open(path, &mut files.maps)?;
    let graph = model.graph.get_or_insert_default();
    let nodes = functions::inline(graph.node.clone(), &model.functions)?;
    let options = LoadOptions { random_weights: Some(seed), ..Default::default() };

    let constants = initializers(&graph.initializer, &nodes, &mut files, &options)?;
    graph.initializer = constants.into_iter().map(|(name, data)| tensor(&name, &data)).collect();
    if model.encoded_len() > i32::MAX as usize {
        too_large!("with its weights the model is past the 2 GiB that one ONNX file can hold");
    }
    Ok(model)
}
