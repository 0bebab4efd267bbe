//! Walks the nodes, and makes each a constant, a part of the chip's graph, or the host's.

mod advice;
mod constants;
mod expand;
mod front;
mod halves;
mod hoist;
mod host;
mod lengths;
mod names;
mod placement;
mod prepared;
mod selection;
mod selectors;
mod state;
mod survey;
mod tensors;
mod topology;
mod trials;
mod twins;
mod unroll;

pub use halves::{HalfCast, half_casts, settle_casts};
pub use survey::{Survey, survey};
pub use unroll::unrolled;

use super::HostPart;
use super::builder::{Builder, Frame, Value};
use super::operators::{self, Call, Operator, Scope};
use super::pairing::Names;
use crate::graph::quantize::{Precision, Ranges};
use crate::graph::{Graph, StatePair};
use pimc_base::error::{Context, Tried};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::{DataType, Input};
use pimc_base::{Error, Monitor, Result, unsupported};
use pimc_onnx::{Half, NodeExt, NodeProto, Onnx, Stored};
use placement::Placement;
use rustc_hash::FxHashMap;
use tensors::{Hosted, Side, Slot, Tensors};
use topology::Topology;
use twins::Twins;

pub struct Imported {
    /// Not yet simplified.
    pub graph: Graph,
    pub host_before: Option<HostPart>,
    pub host_after: Option<HostPart>,
    pub state: Vec<StatePair>,
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// Whether the graph is to be rounded by its ranges.
    pub is_calibrated: bool,
    pub precision: Precision,
    /// Whether the host does the float steps ahead of the model's first quantization.
    pub prepares_floats: bool,
    /// Those of the bundle that the model is loaded to verify.
    pub ranges: &'a Ranges,
    pub state: &'a [Names],
    pub monitor: &'a Monitor,
}

struct Refusal {
    /// The label of the node at fault.
    node: String,
    reason: String,
}

struct Importer<'a> {
    onnx: &'a Onnx,
    settings: Settings<'a>,
    tensors: Tensors<'a>,
    builder: Builder,
    before: Vec<NodeProto>,
    after: Vec<NodeProto>,
    twins: Twins,
    /// The host's names for tensors that it computes as well as the chip.
    host_copies: FxHashMap<String, String>,
    refusals: Vec<Refusal>,
}

pub fn import(onnx: &Onnx, settings: Settings) -> Result<Imported> {
    let mut importer = Importer::new(onnx, settings)?;
    for (done, node) in onnx.nodes.iter().enumerate() {
        importer.step(node)?;
        settings.monitor.progress("nodes imported", done + 1, onnx.nodes.len())?;
    }
    if let count @ 1.. = importer.refusals.len() {
        let by_label = FxHashMap::from_iter(onnx.nodes.iter().map(|node| (node.label(), node)));
        let line = |Refusal { node, reason }: &Refusal| {
            let advice = by_label.get(node).and_then(|node| importer.fixing_advice(node));
            format!("\n  {node}: {reason}{}", advice.unwrap_or_default())
        };
        unsupported!(
            "{count} {} not supported (`pimc ops` lists what is):{}",
            if count == 1 { "node is" } else { "nodes are" },
            String::from_iter(importer.refusals.iter().map(line))
        );
    }
    importer.finish()
}

impl<'a> Importer<'a> {
    fn new(onnx: &'a Onnx, settings: Settings<'a>) -> Result<Self> {
        let constant =
            |(name, stored): (&String, &Stored)| (name.clone(), Slot::Value(stored.clone().into()));
        let tensors = Tensors {
            topology: Topology::of(onnx),
            slots: onnx.constants.iter().map(constant).collect(),
            ports: FxHashMap::default(),
            model_kinds: FxHashMap::default(),
            is_calibrated: settings.is_calibrated,
        };
        let (mut builder, before, after, twins, refusals): (Builder, _, _, _, _) =
            Default::default();
        builder.keeps_functions = settings.precision == Precision::Mixed;
        let mut importer = Self {
            onnx,
            settings,
            tensors,
            builder,
            before,
            after,
            twins,
            host_copies: FxHashMap::default(),
            refusals,
        };
        onnx.inputs.iter().try_for_each(|input| importer.add_input(input))?;
        Ok(importer)
    }

    fn add_input(&mut self, Input { name, kind, shape, .. }: &Input) -> Result<()> {
        let filled = |fill| Stored::filled(*kind, shape.clone(), fill);
        let slot = if shape.contains(&0) {
            Slot::Value(filled(0.0).into())
        } else if kind.is_float() && !self.settings.prepares_floats {
            self.tensors.note_kind(name, Some(*kind));
            let value = self.chip_input(name, name, shape)?;
            self.note_state_input(name, &value);
            Slot::Value(value)
        } else {
            let trials = trials::FILLS.map(filled).map(pimc_onnx::interpreter::Item::Tensor).into();
            let first_node = format!("input {name:?}").into();
            Slot::Host(Hosted { side: Side::Before, trials, varies_from: None, first_node })
        };
        self.tensors.slots.insert(name.clone(), slot);
        Ok(())
    }

    /// A node that is not supported is noted, so that one error can list them all.
    fn step(&mut self, node: &NodeProto) -> Result<()> {
        self.settings.monitor.check()?;
        match self.node(node) {
            Ok(()) => {}
            Err(Error::Unsupported(reason)) => {
                self.refuse(Refusal { node: node.label(), reason });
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
        if node.reads().any(|name| self.tensors.is_unknown(name)) {
            return Ok(());
        }
        if let Some(values) = self.fold(node, operator)? {
            return self.define(node, values.into_iter().map(Slot::Value).collect());
        }
        match self.placement(node, operator) {
            Placement::Host(side) => self.on_host(node, side),
            Placement::Chip { can_finish } => self.on_chip_if_able(node, operator, can_finish),
            Placement::Blocked(refusal) => {
                self.refuse(refusal);
                Ok(())
            }
        }
    }

    /// What the chip lacks goes to the host: before the chip if a stage follows, and else after it.
    fn on_chip_if_able(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        can_finish: bool,
    ) -> Result<()> {
        let is_last = can_finish && !self.tensors.topology.feeds_stage(node);
        let indices = selection::indices_place(node).and_then(|place| node.input.get(place));
        if let Some(indices) = indices.filter(|name| self.tensors.hosted(name).is_some()) {
            if is_last {
                return self.on_host(node, Side::After);
            } else if let Some(front) = self.looked_up_input(node, operator) {
                return self.on_host_with(&front, node);
            }
            return match self.select(node, indices) {
                Ok(value) => self.define_on_chip(node, vec![value]),
                Err(Error::DoesNotFit(_)) if can_finish => self.on_host(node, Side::After),
                Err(error) => Err(error),
            };
        }
        // Rounding an input first would change what it equals, and what it rounds to.
        if self.settings.is_calibrated
            && (is_comparison(node) || Half::of_cast(node).is_some())
            && !is_last
            && let Some(front) = self.front_of(node, operator)
        {
            return self.on_host_with(&front, node);
        }
        match self.on_chip(node, operator) {
            Err(Error::Unsupported(_))
                if !is_last && let Some(front) = self.front_of(node, operator) =>
            {
                self.on_host_with(&front, node)
            }
            Err(Error::Unsupported(_)) if can_finish => self.on_host(node, Side::After),
            outcome => outcome,
        }
    }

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
        for (name, value) in node.output.iter().zip(&values).filter(|(name, _)| !name.is_empty()) {
            self.builder.label(name, value);
            self.tensors.note_kind(name, kind.filter(|_| !value.is_constant()));
        }
        self.define(node, written(node, values).map(Slot::Value).collect())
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
        self.builder.layer = names::layer(node, &self.tensors.topology);
        self.builder.origins = vec![node.name.clone()];
    }

    /// `port` holds the model's tensor `name`, in the layout that its first reader wants.
    fn chip_input(&mut self, port: &str, name: &str, shape: &[usize]) -> Result<Value> {
        let channel = self.tensors.topology.channel_axis(name, shape.len());
        self.builder.input(port, &Frame::around(shape, channel))
    }

    /// `slots` are for the leading outputs that are not left out. An empty tensor is a constant.
    fn define(&mut self, node: &NodeProto, slots: Vec<Slot>) -> Result<()> {
        if node.writes().skip(slots.len()).any(|name| self.tensors.is_used(name)) {
            unsupported!("it needs {}", operators::ONLY_VALUES.0);
        }
        for (name, slot) in node.writes().zip(slots) {
            self.tensors.slots.insert(name.into(), slot);
            if let (Some(kind), Some(shape)) = (self.tensors.kind(name), self.tensors.shape(name))
                && shape.contains(&0)
            {
                checked_elements(shape)?;
                let empty = Stored::filled(kind, shape.into(), 0.0);
                self.tensors.slots.insert(name.into(), Slot::Value(empty.into()));
            }
        }
        Ok(())
    }

    fn refuse(&mut self, refusal: Refusal) {
        if self.refusals.last().is_none_or(|last| last.node != refusal.node) {
            self.refusals.push(refusal);
        }
    }

    /// Stands inputs in for a refused node's activations, so that later nodes can be checked too.
    fn stand_in(&mut self, node: &NodeProto) -> Result<()> {
        let is_activation = node.reads().any(|name| self.tensors.is_on_chip(name));
        if !is_activation || operators::understood(node).is_err() {
            return Ok(());
        }
        let results = self.try_out(node, Side::After).ok_unless_fatal()?.unwrap_or_default();
        for (name, result) in node.writes().zip(results.iter().filter(|r| r.varies_from.is_none()))
        {
            if let Some(tensor) = result.tensors().next().filter(|tensor| tensor.kind.is_float())
                && let Some(value) = self.chip_input("", "", &tensor.shape).ok_unless_fatal()?
            {
                self.tensors.slots.insert(name.into(), Slot::Value(value));
            }
        }
        Ok(())
    }
}

fn is_comparison(node: &NodeProto) -> bool {
    matches!(&*node.op_type, "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual")
}

/// Of a value for each of the node's outputs, those that it does not leave out.
fn written(node: &NodeProto, values: Vec<Value>) -> impl Iterator<Item = Value> {
    node.output.iter().zip(values).filter(|(name, _)| !name.is_empty()).map(|(_, value)| value)
}
