//! Walks the model's nodes in order, and makes each a constant, a part of the chip's graph, or the
//! host's.
//!
//! A run has three parts: the host prepares (look-ups, masks), the chip computes, and the host
//! finishes (an ArgMax). Nothing goes back and forth. A node whose inputs are constant is computed
//! now (`fold`). For any other, `placement` picks the part. The chip's nodes are lowered by their
//! operators. The host's are kept as they are, and written out as two ONNX files (`host_parts`).
//!
//! A node that fits nowhere is noted and the walk goes on, so that one error can list them all.
//!
//! | Module | Job |
//! |---|---|
//! | `half_casts`, `unroll`, `expand`, `hoist` | Rewrite the model before the walk |
//! | `topology`, `tensors` | What is known of the nodes, and of each tensor so far |
//! | `shape_trials` | The shapes of the host's results |
//! | `host_prefix`, `host_nodes`, `duplicates` | Work that is added to the host's first part |
//! | `selection`, `selectors`, `sequence_lengths` | Indices and lengths that come from an input |
//! | `routing` | Indices that the chip computes, as in a mixture of experts |
//! | `state`, `layer_names`, `advice`, `survey` | State pairs, names for reports, hints in errors, and a walk for shapes alone |

mod advice;
mod duplicates;
mod expand;
mod fold;
mod half_casts;
mod hoist;
mod host_nodes;
mod host_parts;
mod host_prefix;
mod layer_names;
mod placement;
mod routing;
mod selection;
mod selectors;
mod sequence_lengths;
mod shape_trials;
mod state;
mod survey;
mod tensors;
mod topology;
mod unroll;

pub use half_casts::{HalfCast, half_casts, settle_casts};
pub use host_parts::HostPart;
pub use routing::Experts;
pub use survey::{ShapeSurvey, survey};
pub use unroll::unrolled;

use super::builder::{Builder, Frame, Value};
use super::calibrated::StoredRanges;
use super::operators::{self, Call, Operator, Scope};
use super::state_names::StateNames;
use crate::graph::quantize::Precision;
use crate::graph::{Graph, StatePair};
use duplicates::Duplicates;
use pimc_base::error::{Context, Tried};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::{DataType, Input};
use pimc_base::{Error, Monitor, Result, unsupported};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{Half, NodeExt, NodeProto, Onnx, Stored};
use placement::{Destination, is_comparison};
use rustc_hash::FxHashMap;
use tensors::{Binding, HostTensor, Side, Tensors};
use topology::Topology;

/// `onnx` must be [`unrolled`].
pub fn import(onnx: &Onnx, settings: ImportOptions) -> Result<Imported> {
    let mut importer = Importer::new(onnx, settings)?;
    for (done, node) in onnx.nodes.iter().enumerate() {
        importer.step(node)?;
        settings.monitor.progress("nodes imported", done + 1, onnx.nodes.len())?;
    }
    importer.require_no_refusals()?;
    importer.finish()
}

/// A model in its three parts.
pub struct Imported {
    /// Not yet simplified.
    pub graph: Graph,
    pub host_before: Option<HostPart>,
    pub host_after: Option<HostPart>,
    pub state: Vec<StatePair>,
    /// With state, the inputs that no step changes.
    pub context: Vec<String>,
    pub experts: Option<Experts>,
}

#[derive(Clone, Copy)]
pub struct ImportOptions<'a> {
    /// Whether the graph will be quantized by calibrated ranges.
    pub is_calibrated: bool,
    pub precision: Precision,
    /// Whether the host does the float steps ahead of a quantized model's first quantization, since
    /// they have no scales.
    pub prepares_floats: bool,
    /// Those of the bundle that the model is loaded to verify, if any.
    pub stored_ranges: &'a StoredRanges,
    pub state: &'a [StateNames],
    pub monitor: &'a Monitor,
}

/// A node that is not supported.
struct RefusedNode {
    /// The label of the node at fault.
    node: String,
    reason: String,
}

/// The state of the walk.
struct Importer<'a> {
    onnx: &'a Onnx,
    settings: ImportOptions<'a>,
    tensors: Tensors<'a>,
    builder: Builder,
    /// The host's nodes so far, on each side of the chip.
    before: Vec<NodeProto>,
    after: Vec<NodeProto>,
    duplicates: Duplicates,
    /// The host's names for tensors that it computes as well as the chip.
    host_copies: FxHashMap<String, String>,
    routing: routing::Routing,
    refusals: Vec<RefusedNode>,
}

impl<'a> Importer<'a> {
    fn new(onnx: &'a Onnx, settings: ImportOptions<'a>) -> Result<Self> {
        let constant = |(name, stored): (&String, &Stored)| {
            (name.clone(), Binding::Value(stored.clone().into()))
        };
        let tensors = Tensors {
            topology: Topology::of(onnx),
            bindings: onnx.constants.iter().map(constant).collect(),
            ports: FxHashMap::default(),
            model_kinds: FxHashMap::default(),
            is_calibrated: settings.is_calibrated,
        };
        let mut builder = Builder::default();
        builder.keeps_functions = settings.precision == Precision::Mixed;
        let mut importer = Self {
            onnx,
            settings,
            tensors,
            builder,
            before: Vec::new(),
            after: Vec::new(),
            duplicates: Duplicates::default(),
            host_copies: FxHashMap::default(),
            routing: routing::Routing::default(),
            refusals: Vec::new(),
        };
        onnx.inputs.iter().try_for_each(|input| importer.add_input(input))?;
        Ok(importer)
    }

    /// A float input goes straight to the chip. Any other starts on the host.
    fn add_input(&mut self, Input { name, kind, shape, .. }: &Input) -> Result<()> {
        let filled = |fill| Stored::filled(*kind, shape.clone(), fill);
        let binding = if shape.contains(&0) {
            Binding::Value(filled(0.0).into())
        } else if kind.is_float() && !self.settings.prepares_floats {
            self.tensors.note_kind(name, Some(*kind));
            let value = self.chip_input(name, name, shape)?;
            self.note_state_input(name, &value);
            Binding::Value(value)
        } else {
            let trials = shape_trials::FILLS.map(filled).map(Item::Tensor).into();
            let first_node = format!("input {name:?}").into();
            Binding::Host(HostTensor { side: Side::Before, trials, varies_from: None, first_node })
        };
        self.tensors.bindings.insert(name.clone(), binding);
        Ok(())
    }

    /// A node that is not supported is noted, so that one error can list them all.
    fn step(&mut self, node: &NodeProto) -> Result<()> {
        self.settings.monitor.check()?;
        match self.node(node) {
            Ok(()) => {}
            Err(Error::Unsupported(reason)) => {
                self.refuse(RefusedNode { node: node.label(), reason });
                self.stand_in(node)?;
            }
            // What follows a refused node rests on guesses, so the refusals are the better report.
            Err(error) if !error.is_fatal() && !self.refusals.is_empty() => {}
            Err(error) => return Err(error).at(|| node.label()),
        }
        Ok(())
    }

    fn node(&mut self, node: &NodeProto) -> Result<()> {
        let operator = operators::understood(node)?;
        // It reads the result of a refused node, and cannot be checked.
        if node.reads().any(|name| self.tensors.is_unknown(name)) {
            return Ok(());
        }
        if self.route(node, operator)? {
            return Ok(());
        }
        if let Some(values) = self.fold(node, operator)? {
            return self.define_values(node, values);
        }
        match self.placement(node, operator) {
            Destination::Host(side) => self.on_host(node, side),
            Destination::Chip { can_finish } => self.on_chip_if_able(node, operator, can_finish),
            Destination::Blocked(refusal) => {
                self.refuse(refusal);
                Ok(())
            }
        }
    }

    /// Lowers the node.
    fn on_chip(&mut self, node: &NodeProto, operator: &'static Operator) -> Result<()> {
        let node = &*self.with_live_steps(node)?;
        if operator.has_lowering() {
            node.reads().try_for_each(|name| self.send_to_chip(name))?;
        }
        let input = |name: &String| self.tensors.value(name).cloned();
        let functions = self.builder.functions;
        let mut values = self.lower(node, operator, node.input.iter().map(input).collect())?;
        if let Some(half) = Half::of_cast(node) {
            values[0] = self.rounded(&values[0], half)?;
        }
        // A float step after a quantized model's last layer has no ranges, and is exact on the host.
        if self.builder.functions > functions
            && !self.settings.is_calibrated
            && self.tensors.topology.is_in_tail(node)
        {
            return self.on_host(node, Side::After);
        }
        self.define_on_chip(node, values)
    }

    fn define_on_chip(&mut self, node: &NodeProto, values: Vec<Value>) -> Result<()> {
        let kind = self.model_kind(node);
        let is_padded = node.reads().any(|name| self.routing.is_padded(name));
        for (name, value) in node.output.iter().zip(&values).filter(|(name, _)| !name.is_empty()) {
            if !is_padded {
                self.builder.label(name, value);
            }
            self.tensors.note_kind(name, kind.filter(|_| !value.is_constant()));
        }
        self.define_values(node, written(node, values).collect())
    }

    fn define_values(&mut self, node: &NodeProto, values: Vec<Value>) -> Result<()> {
        self.define(node, values.into_iter().map(Binding::Value).collect())
    }

    /// The type that the model gives the results of a node on the chip.
    fn model_kind(&self, node: &NodeProto) -> Option<DataType> {
        match &*node.op_type {
            _ if is_comparison(node) => Some(DataType::Bool),
            "Cast" => DataType::from_code(node.int("to")?).ok(),
            "CastLike" | "Where" => self.tensors.kind(node.input.get(1)?),
            "Scaler" => None,
            _ => self.tensors.kind(node.input.first()?),
        }
    }

    fn lower(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        inputs: Vec<Option<Value>>,
    ) -> Result<Vec<Value>> {
        self.name_layer(node);
        let call = Call { node, operator, opset: self.onnx.opset, inputs, scope: &self.tensors };
        operator.apply(&mut self.builder, &call)
    }

    /// What the builder makes next belongs to this node.
    fn name_layer(&mut self, node: &NodeProto) {
        self.builder.layer = layer_names::layer(node, &self.tensors.topology);
        self.builder.origins = vec![node.name.clone()];
    }

    /// Adds an input port for the model's tensor `name`, in the layout that its first reader wants.
    fn chip_input(&mut self, port: &str, name: &str, shape: &[usize]) -> Result<Value> {
        let channel = self.tensors.topology.channel_axis(name, shape.len());
        self.builder.input(port, &Frame::around(shape, channel))
    }

    /// Records the node's results. `bindings` are for its first outputs, not counting those that it
    /// leaves out. An empty result becomes a constant.
    fn define(&mut self, node: &NodeProto, bindings: Vec<Binding>) -> Result<()> {
        if node.writes().skip(bindings.len()).any(|name| self.tensors.is_used(name)) {
            unsupported!("it needs {}", operators::ONLY_VALUES.0);
        }
        for (name, binding) in node.writes().zip(bindings) {
            self.tensors.bindings.insert(name.into(), binding);
            if let (Some(kind), Some(shape)) = (self.tensors.kind(name), self.tensors.shape(name))
                && shape.contains(&0)
            {
                checked_elements(shape)?;
                let empty = Stored::filled(kind, shape.into(), 0.0);
                self.tensors.bindings.insert(name.into(), Binding::Value(empty.into()));
            }
        }
        Ok(())
    }

    fn require_no_refusals(&self) -> Result<()> {
        let count = self.refusals.len();
        if count == 0 {
            return Ok(());
        }
        let by_label =
            FxHashMap::from_iter(self.onnx.nodes.iter().map(|node| (node.label(), node)));
        let line = |RefusedNode { node, reason }: &RefusedNode| {
            let advice = by_label.get(node).and_then(|node| self.fixing_advice(node));
            format!("\n  {node}: {reason}{}", advice.unwrap_or_default())
        };
        unsupported!(
            "{count} {} not supported (`pimc ops` lists what is):{}",
            if count == 1 { "node is" } else { "nodes are" },
            String::from_iter(self.refusals.iter().map(line))
        )
    }

    fn refuse(&mut self, refusal: RefusedNode) {
        if self.refusals.last().is_none_or(|last| last.node != refusal.node) {
            self.refusals.push(refusal);
        }
    }

    /// Makes up inputs of the chip in place of a refused node's results, so that the nodes after it
    /// can be checked too.
    fn stand_in(&mut self, node: &NodeProto) -> Result<()> {
        let is_activation = node.reads().any(|name| self.tensors.is_on_chip(name));
        // There is nothing to run for an operator that pimc does not know.
        if !is_activation || operators::understood(node).is_err() {
            return Ok(());
        }
        let results = self.infer_results(node, Side::After).ok_unless_fatal()?.unwrap_or_default();
        for (name, result) in node.writes().zip(results.iter().filter(|r| r.varies_from.is_none()))
        {
            if let Some(tensor) = result.tensors().next().filter(|tensor| tensor.kind.is_float())
                && let Some(value) = self.chip_input("", "", &tensor.shape).ok_unless_fatal()?
            {
                self.tensors.bindings.insert(name.into(), Binding::Value(value));
            }
        }
        Ok(())
    }
}

/// Of a value for each of the node's outputs, those that it does not leave out.
fn written(node: &NodeProto, values: Vec<Value>) -> impl Iterator<Item = Value> {
    node.output.iter().zip(values).filter(|(name, _)| !name.is_empty()).map(|(_, value)| value)
}
