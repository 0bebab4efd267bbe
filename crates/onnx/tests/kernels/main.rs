//! The interpreter's kernels, one node at a time.
//!
//! `cases.txt` has valid nodes for every kernel. `against_tract` compares their results with
//! tract's, and `malformed` damages them and demands a clear error.

mod against_tract;
mod case;
mod malformed;

use std::collections::BTreeSet;

#[test]
fn every_kernel_has_a_case() {
    let covered = BTreeSet::from_iter(case::listed(0).map(|case| case.node.op_type));
    // These need subgraphs, and are tested with whole models.
    let is_control_flow = |name: &str| matches!(name, "If" | "Loop" | "Scan");
    let operators = pimc_onnx::interpreter::operators();
    let missing = operators.filter(|&name| !covered.contains(name) && !is_control_flow(name));
    assert_eq!(Vec::from_iter(missing), [""; 0], "add a line for each to cases.txt");
}
