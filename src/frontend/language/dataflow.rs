//! Which tensors depend on the values of an input.

use pimc_onnx::{NodeExt, NodeProto, Onnx};
use rustc_hash::FxHashSet;

/// The `inputs`, and all that is computed from their values.
pub fn dependents<'a>(
    onnx: &'a Onnx,
    inputs: impl IntoIterator<Item = &'a str>,
) -> FxHashSet<&'a str> {
    let mut found = FxHashSet::from_iter(inputs);
    for node in &onnx.nodes {
        if reads_values(node) && node.reads().any(|name| found.contains(name)) {
            found.extend(node.writes());
        }
    }
    found
}

/// Whether it needs more of its operands than their shapes.
pub fn reads_values(node: &NodeProto) -> bool {
    !node.is("Shape") && !node.is("Size")
}
