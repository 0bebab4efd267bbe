//! The inputs and outputs that `--state` pairs.

use super::Importer;
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use crate::frontend::pairing::Names;
use crate::graph::StatePair;
use pimc_base::tensor::Growth;
use pimc_base::{Result, usage};
use pimc_onnx::NodeExt;

/// What may stand between the joining of a cache and its output.
const AFTER_JOINING: [&str; 3] = ["Identity", "Cast", "Slice"];

impl Importer<'_> {
    pub(super) fn note_state_input(&mut self, name: &str, value: &Value) {
        let Some(pair) = self.settings.state.iter().find(|pair| pair.input == name) else { return };
        self.builder.keep_layout(value);
        let mut makers = self.tensors.topology.makers(&pair.output);
        let joiner = makers.find(|node| !AFTER_JOINING.contains(&&*node.op_type));
        if joiner.is_some_and(|node| node.is("Concat") || node.is("Attention")) {
            self.builder.expect_entries(value);
        }
    }

    /// None is aligned yet.
    pub(super) fn state_pairs(&self) -> Result<Vec<StatePair>> {
        self.settings.state.iter().map(|names| self.state_pair(names)).collect()
    }

    fn state_pair(&self, Names { input, output }: &Names) -> Result<StatePair> {
        let (Some(from), Some(to)) = (self.tensors.shape(output), self.tensors.shape(input)) else {
            usage!(
                "{output:?} cannot be the next {input:?}: its shape depends on the input's values"
            );
        };
        let is_float = |name| self.tensors.kind(name).is_some_and(|kind| kind.is_float());
        let is_shorter = |axis: &usize| from[*axis] < to[*axis];
        let fault = match from.len() == to.len() {
            false => "they differ in their count of axes".into(),
            true if let Some(axis) = (0..to.len()).find(is_shorter) => {
                format!("it is shorter along axis {axis}")
            }
            true if is_float(input) != is_float(output) => "only one of them holds floats".into(),
            true => {
                let mut growths =
                    (0..to.len()).map(|axis| Growth { axis, by: from[axis] - to[axis] });
                let grows = growths.find(|growth| growth.by > 0);
                let input = input.clone();
                let output = output.clone();
                return Ok(StatePair { input, output, grows, is_aligned: false });
            }
        };
        usage!(
            "{output:?}, of shape {from:?}, cannot be the next {input:?}, of shape {to:?}: {fault}"
        )
    }
}
