//! Names the inputs that `--input-value` could fix, so that a refused node would compile.

use super::Importer;
use crate::frontend::operators;
use pimc_base::tensor::Input;
use pimc_onnx::{NodeExt, NodeProto};
use rustc_hash::FxHashSet;

impl Importer<'_> {
    /// The words that end the node's refusal, if its settings rest on such inputs alone.
    pub(super) fn fixing_advice(&self, node: &NodeProto) -> Option<String> {
        let is_setting = |place: usize| match &*node.op_type {
            "If" => place == 0,
            "Loop" => place < 2,
            "Scan" | "NonMaxSuppression" | "NonZero" | "Unique" => false,
            _ => operators::decides_shape(node, place),
        };
        let settings = node.input.iter().enumerate().filter(|&(place, _)| is_setting(place));
        let sources = self.inputs_behind(settings.map(|(_, name)| &**name).collect());
        let is_single = |input: &&Input| input.shape.iter().all(|&size| size == 1);
        let leaves_work = sources.len() < self.onnx.inputs.len();
        if sources.is_empty() || !leaves_work || !sources.iter().all(is_single) {
            return None;
        }
        let flag = |input: &&Input| format!("--input-value {}=VALUE", input.name);
        let flags = Vec::from_iter(sources.iter().map(flag)).join(" ");
        Some(format!("; compile it for one case with {flags}"))
    }

    /// The model's inputs on whose values these tensors depend.
    fn inputs_behind<'b>(&'b self, mut pending: Vec<&'b str>) -> Vec<&'b Input> {
        let mut seen = FxHashSet::default();
        while let Some(name) = pending.pop() {
            if self.tensors.constant(name).is_none() && seen.insert(name) {
                let producer = self.tensors.topology.producer(name);
                pending.extend(producer.into_iter().flat_map(NodeExt::reads));
            }
        }
        self.onnx.inputs.iter().filter(|input| seen.contains(&*input.name)).collect()
    }
}
