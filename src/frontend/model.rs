//! A loaded model, and the two ways to compute it without a chip: from the file's own nodes, and
//! from its graph.

use super::Calibrated;
use super::decoding::Stepping;
use super::import::{Experts, HalfCast, HostPart, half_casts};
use super::int8::{KeptSamples, Unrounded};
use super::nominal::Source;
use crate::graph::{Evaluator, Graph, Op, StatePair, Values};
use pimc_base::npy::Wanted;
use pimc_base::tensor::{Arrays, DataType, FixedInput};
use pimc_base::{Error, Result};
use pimc_bundle::{Decoding, Numerics, PinnedBits};
use pimc_onnx::interpreter::{self, Request};
use pimc_onnx::{HostModel, Maps, Onnx};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An ONNX model with concrete shapes, ready to compile for any chip.
#[derive(Clone)]
pub struct Model {
    // The model as its user knows it.
    /// The file's name, without its extension.
    pub(crate) name: String,
    /// Each input, with the shape compiled for.
    pub(crate) inputs: BTreeMap<String, Vec<usize>>,
    pub(super) input_types: BTreeMap<String, DataType>,
    pub(crate) outputs: Vec<String>,
    /// The file's own nodes, which give the reference values.
    pub(super) original: Onnx,

    // Its three parts, in the order in which they run.
    pub(crate) host_before: Option<HostPart>,
    /// The chip's part. Under `Int8` it is the integer graph.
    pub(crate) graph: Graph,
    pub(crate) host_after: Option<HostPart>,
    /// Which of its nodes are experts that a router chooses from.
    pub(crate) experts: Option<Experts>,

    // What passes from one sample to the next.
    pub(crate) state: Vec<StatePair>,
    /// The inputs that no step changes, as the keys and values of cross-attention.
    pub(crate) context: Vec<String>,
    /// Present if there is state.
    pub(crate) stepping: Option<Stepping>,

    // How it is rounded. Under `Ideal`, all but the first and the last are empty.
    pub(crate) numerics: Numerics,
    /// The bits of the widest weights.
    pub(crate) weight_bits: Option<u32>,
    /// The widths that a mapping file gave single layers.
    pub(crate) pinned_bits: Option<PinnedBits>,
    pub(crate) calibrated: Calibrated,
    pub(crate) samples: Arc<KeptSamples>,
    /// What the integer graph was made from, so that it can be made again with other widths.
    pub(super) unrounded: Option<Arc<Unrounded>>,
    /// Present for a float model that may yet be given nominal ranges.
    pub(super) source: Option<Arc<Source>>,

    pub(super) notices: Vec<String>,
    /// How many of them, at the end, hold only for the present widths of the weights.
    pub(super) rounding_notices: usize,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut model = f.debug_struct("Model");
        model.field("name", &self.name).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

impl Model {
    /// What was assumed while loading, for the user to read.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The notices that hold at any width of the weights.
    pub(crate) fn loading_notices(&self) -> &[String] {
        &self.notices[..self.notices.len() - self.rounding_notices]
    }

    /// The others, which tell what rounding has lost.
    pub(crate) fn rounding_notices(&self) -> &[String] {
        &self.notices[self.loading_notices().len()..]
    }

    pub(crate) fn input_types(&self) -> &BTreeMap<String, DataType> {
        &self.input_types
    }

    /// The inputs that [`super::LoadOptions::input_values`] has made constants.
    pub(crate) fn fixed_inputs(&self) -> &BTreeMap<String, FixedInput> {
        &self.original.fixed_inputs
    }

    /// The arrays that a file of samples must have.
    pub(super) fn wanted_inputs(&self) -> Wanted<'_> {
        let used = self.original.used_names();
        let unread = self.inputs.keys().filter(|name| !used.contains(name.as_str()));
        Wanted { shapes: &self.inputs, unread: unread.cloned().collect() }
    }

    pub(crate) fn is_state_output(&self, name: &str) -> bool {
        self.state.iter().any(|pair| pair.output == name)
    }

    /// The state that holds the count of tokens so far, if pimc has added one.
    pub(crate) fn counter(&self) -> Option<&String> {
        self.stepping.as_ref()?.decoding.counter.as_ref()
    }

    pub(crate) fn decoding(&self) -> Option<Decoding> {
        self.stepping.as_ref().map(|stepping| stepping.decoding.clone())
    }

    /// Whether the host ends with a step whose result the least error can change by any amount.
    pub(crate) fn makes_choices(&self) -> bool {
        const CHOICES: &str = "ArgMax ArgMin Binarizer Ceil Equal Floor Greater GreaterOrEqual \
            Hardmax If Less LessOrEqual Loop Mod NonMaxSuppression NonZero Round Sign TopK Unique";
        let mut operators = self.host_after.iter().flat_map(|part| &part.operators);
        operators.any(|operator| CHOICES.split(' ').any(|choice| choice == operator))
    }

    /// The mapped files in which its weights lie.
    pub(crate) fn maps(&self) -> Maps {
        self.original.maps.clone()
    }

    /// The Casts to half precision that the chip rounds, and holds as tensors of their own.
    pub(crate) fn casts_on_chip(&self) -> Vec<HalfCast<'_>> {
        let nodes = self.graph.order().into_iter().map(|id| &self.graph[id]);
        let maps = nodes.filter(|node| matches!(node.op, Op::Map(_)));
        let held = FxHashSet::from_iter(maps.flat_map(|node| &node.value).map(|view| &*view.name));
        half_casts(&self.original).filter(|cast| held.contains(cast.result)).collect()
    }
}

/// From the file's own nodes, by an interpreter that shares nothing with the IR.
impl Model {
    /// The model's outputs, and the `extra` tensors.
    pub(crate) fn reference(&self, inputs: &Arrays, extra: &[String]) -> Result<Arrays> {
        self.interpret(Request { inputs, extra, replaced: None })
    }

    /// The same, if the tensors of `replaced` had these values.
    pub(crate) fn reference_from(
        &self,
        inputs: &Arrays,
        extra: &[String],
        replaced: &Arrays,
    ) -> Result<Arrays> {
        self.interpret(Request { inputs, extra, replaced: Some(replaced) })
    }

    /// The model has been imported, so a failure here is no fault of its file.
    fn interpret(&self, request: Request) -> Result<Arrays> {
        let outcome = interpreter::run(&self.original, request).map_err(|error| match error {
            Error::Invalid(cause) | Error::Unsupported(cause) => Error::Unsupported(format!(
                "pimc's reference cannot compute the model, so the bundle is not verified: {cause}"
            )),
            other => other,
        });
        self.original.maps.require_unchanged().and(outcome)
    }
}

/// From its three parts, with the graph evaluated in place of a chip.
impl Model {
    /// The inputs, together with what the host makes of them before the chip.
    pub(crate) fn run_host_before(&self, inputs: &Arrays) -> Result<Arrays> {
        with_results(self.host_before.as_ref(), inputs.clone())
    }

    /// The values of every node. `evaluator` must be one of this model's graph.
    pub(crate) fn evaluate(&self, evaluator: &Evaluator, inputs: &Arrays) -> Result<Values> {
        evaluator.run(&self.run_host_before(inputs)?)
    }

    /// The model's outputs among other arrays, given the `values` that [`Self::evaluate`] gave.
    pub(crate) fn outputs_of(&self, inputs: &Arrays, values: &Values) -> Result<Arrays> {
        self.run_host_after(self.run_host_before(inputs)?, self.graph.output_arrays(values))
    }

    /// What was `known` before the chip, the chip's outputs, and what the host makes of both.
    pub(super) fn run_host_after(&self, mut known: Arrays, from_chip: Arrays) -> Result<Arrays> {
        known.extend(from_chip);
        with_results(self.host_after.as_ref(), known)
    }
}

fn with_results(part: Option<&HostPart>, mut known: Arrays) -> Result<Arrays> {
    if let Some(part) = part {
        known.extend(HostModel::parse(&part.onnx)?.run(&known)?);
    }
    Ok(known)
}
