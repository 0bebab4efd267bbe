//! Readable layer names. One PyTorch exporter names the weight well, and the other the node.

use super::Topology;
use pimc_onnx::{NodeExt, NodeProto};

pub fn layer(node: &NodeProto, topology: &Topology) -> String {
    let has_weights = ["Conv", "ConvTranspose", "FusedConv", "FusedGemm", "Gemm", "MatMul"]
        .contains(&&*node.op_type)
        || node.op_type.ends_with("Normalization");
    let module = |name: &str| name.rsplit_once(".weight").map(|(module, _)| module.to_owned());
    // The weight of a MatMul is renamed when it is transposed, but the bias after it is not.
    let by_bias = || {
        let sum = topology.readers(node.writes().next()?).iter().find(|next| next.is("Add"))?;
        sum.reads().find_map(|name| name.strip_suffix(".bias")).map(String::from)
    };
    let by_weight = node.input.get(1).filter(|_| has_weights).and_then(|name| module(name));
    (by_weight.or_else(|| node.is("MatMul").then(by_bias)?))
        .or_else(|| from_path(node, has_weights))
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| node.name.strip_prefix("node_").unwrap_or(&node.name).into())
}

/// `/layer1/layer1.0/conv1/Conv` is `layer1.0.conv1`.
fn from_path(node: &NodeProto, has_weights: bool) -> Option<String> {
    let mut parts: Vec<&str> = Vec::new();
    for part in node.name.strip_prefix('/')?.split('/') {
        parts.pop_if(|outer| part.strip_prefix(*outer).is_some_and(|rest| rest.starts_with('.')));
        parts.push(part);
    }
    if has_weights && parts.len() > 1 && !node.is("MatMul") {
        parts.pop_if(|last| *last == node.op_type);
    }
    Some(parts.join("."))
}
