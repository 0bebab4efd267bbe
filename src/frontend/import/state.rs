//! The inputs and outputs that `--state` pairs, and the inputs that no step changes.

use super::Importer;
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use crate::frontend::state_names::{StateNames, is_encoders_result};
use crate::graph::StatePair;
use pimc_base::tensor::Growth;
use pimc_base::{Result, usage};
use pimc_onnx::NodeExt;

/// The operators that may stand between the Concat which extends a cache and the model's output.
const AFTER_JOINING: [&str; 3] = ["Identity", "Cast", "Slice"];

impl Importer<'_> {
    /// If the input is a state, tells the builder so, and whether it is a cache that the model adds
    /// entries to.
    pub(super) fn note_state_input(&mut self, name: &str, value: &Value) {
        if self.is_context(name) {
            return self.builder.expect_no_change(value);
        }
        let Some(pair) = self.settings.state.iter().find(|pair| pair.input == name) else { return };
        self.builder.keep_layout(value);
        let mut chain = self.tensors.topology.first_input_chain(&pair.output);
        let joiner = chain.find(|node| !AFTER_JOINING.contains(&&*node.op_type));
        if joiner.is_some_and(|node| node.is("Concat") || node.is("Attention")) {
            self.builder.expect_entries(value);
        }
    }

    /// The chip's inputs that are the same in every step, and so may stay in its scratchpads.
    pub(super) fn context(&self) -> Vec<String> {
        let names = self.onnx.inputs.iter().map(|input| &input.name);
        names
            .filter(|name| self.is_context(name) && self.tensors.is_on_chip(name))
            .cloned()
            .collect()
    }

    fn is_context(&self, name: &str) -> bool {
        let state = self.settings.state;
        !state.is_empty() && is_encoders_result(name) && state.iter().all(|pair| pair.input != name)
    }

    /// Checks each pair's shapes. Whether it is aligned shows only once the outputs are added.
    pub(super) fn state_pairs(&self) -> Result<Vec<StatePair>> {
        self.settings.state.iter().map(|names| self.state_pair(names)).collect()
    }

    fn state_pair(&self, StateNames { input, output }: &StateNames) -> Result<StatePair> {
        let (Some(from), Some(to)) = (self.tensors.shape(output), self.tensors.shape(input)) else {
            usage!(
                "{output:?} cannot be the next {input:?}: its shape depends on the input's values"
            );
        };
        let is_float = |name| self.tensors.kind(name).is_some_and(|kind| kind.is_float());
        let is_shorter = |axis: &usize| from[*axis] < to[*axis];
        let fault = if from.len() != to.len() {
            "they differ in their count of axes".into()
        } else if let Some(axis) = (0..to.len()).find(is_shorter) {
            format!("it is shorter along axis {axis}")
        } else if is_float(input) != is_float(output) {
            "only one of them holds floats".into()
        } else {
            let mut growths = (0..to.len()).map(|axis| Growth { axis, by: from[axis] - to[axis] });
            let grows = growths.find(|growth| growth.by > 0);
            let input = input.clone();
            let output = output.clone();
            return Ok(StatePair { input, output, grows, is_aligned: false });
        };
        usage!(
            "{output:?}, of shape {from:?}, cannot be the next {input:?}, of shape {to:?}: {fault}"
        )
    }
}
