//! Decides whether a node that is no constant is the chip's or the host's.
//!
//! The figures are about the chip, so it should get the whole network. The host takes only what
//! lies at either end, and never a layer with weights. [`Topology`](super::topology::Topology) says
//! where the ends are: a *stage* is a layer, a pool, a normalization or a Relu, and the *tail* is
//! what follows the last stage. The first rule that applies decides.
//!
//! 1. A node that reads what the host makes after the chip is there too.
//! 2. One that reads nothing from the chip is done before it, if its operator's [`Role`] allows.
//!    That takes in look-ups and masks, which come from integer inputs.
//! 3. One that reads a tensor whose shape depends on the data goes after the chip.
//! 4. So does post-processing in the tail, such as a final Softmax.
//! 5. Any other is the chip's.
//!
//! Only lowering shows whether the chip has this form of the operator. If not, the node goes before
//! the chip, with the steps that lead to it, or else after the chip, or else is refused.

use super::tensors::{HostTensor, Side};
use super::{Importer, RefusedNode, layer_names, selection};
use crate::frontend::operators::{Operator, Role, Scope};
use crate::frontend::state_names::StateNames;
use crate::graph::quantize::masks::MASK_FILL;
use pimc_base::{Error, Result};
use pimc_onnx::equation::Equation;
use pimc_onnx::{Half, NodeExt, NodeProto, Stored};

pub enum Destination {
    Host(Side),
    /// `can_finish` says whether the host may do the node after the chip, should the chip lack this
    /// form of it.
    Chip {
        can_finish: bool,
    },
    /// The node must be the chip's, and an earlier one prevents that.
    Blocked(RefusedNode),
}

impl Importer<'_> {
    pub(super) fn placement(&self, node: &NodeProto, operator: &Operator) -> Destination {
        let topology = &self.tensors.topology;
        let hosted = || node.reads().filter_map(|name| self.tensors.hosted(name));
        let is_layer = topology.has_weights(node);
        let can_finish = topology.can_finish(node);
        let blocked = |culprit: &str, fault: &str| {
            let reason = format!("{fault}, but {} needs its result on the chip", node.label());
            Destination::Blocked(RefusedNode { node: culprit.into(), reason })
        };
        if let Some(source) = hosted().find(|source| source.side == Side::After) {
            let culprit = source.varies_from.as_ref().unwrap_or(&source.first_node);
            return if is_layer {
                blocked(culprit, "only the host can do it")
            } else {
                Destination::Host(Side::After)
            };
        }
        if self.runs_before_chip(node, operator) {
            return Destination::Host(Side::Before);
        }
        let unsteady = hosted().find(|source| !source.has_steady_shape());
        if let Some(culprit) = unsteady.and_then(|source| source.varies_from.as_ref()) {
            return if can_finish {
                Destination::Host(Side::After)
            } else {
                blocked(culprit, "the shape that it gives depends on the input's values")
            };
        }
        if self.scatters_state(node) {
            return Destination::Chip { can_finish: false };
        }
        if topology.is_in_tail(node) && self.is_post_processing(node, operator) {
            return Destination::Host(Side::After);
        }
        Destination::Chip { can_finish: can_finish && operator.role != Role::Conversion }
    }

    /// Lowers the node. What the chip lacks goes to the host: before the chip if a stage follows,
    /// and otherwise after it.
    pub(super) fn on_chip_if_able(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        can_finish: bool,
    ) -> Result<()> {
        let is_last = can_finish && !self.tensors.topology.feeds_stage(node);
        let indices = selection::indices_place(node).and_then(|place| node.input.get(place));
        // A gather or a scatter whose indices come from an input.
        if let Some(indices) = indices.filter(|name| self.tensors.hosted(name).is_some()) {
            if is_last {
                return self.on_host(node, Side::After);
            } else if let Some(prefix) = self.looked_up_input(node, operator) {
                return self.on_host_with_prefix(&prefix, node);
            }
            return match self.select(node, indices) {
                Ok(value) => self.define_on_chip(node, vec![value]),
                Err(Error::DoesNotFit(_)) if can_finish => self.on_host(node, Side::After),
                Err(error) => Err(error),
            };
        }
        // Quantizing an input first would change what it equals, and what it rounds to.
        if self.settings.is_calibrated
            && (is_comparison(node) || Half::of_cast(node).is_some())
            && !is_last
            && let Some(prefix) = self.host_prefix(node, operator)
        {
            return self.on_host_with_prefix(&prefix, node);
        }
        match self.on_chip(node, operator) {
            Err(Error::Unsupported(_))
                if !is_last && let Some(prefix) = self.host_prefix(node, operator) =>
            {
                self.on_host_with_prefix(&prefix, node)
            }
            Err(Error::Unsupported(_)) if can_finish => self.on_host(node, Side::After),
            outcome => outcome,
        }
    }

    /// Whether the host does the node before the chip.
    fn runs_before_chip(&self, node: &NodeProto, operator: &Operator) -> bool {
        let topology = &self.tensors.topology;
        let is_integer = |name| self.tensors.kind(name).is_some_and(|kind| !kind.is_float());
        let is_suited = match operator.role {
            Role::Layer => self.is_outer_product(node),
            Role::Conversion => false,
            Role::Stage | Role::Function => {
                let varies = |source: &HostTensor| match operator.role {
                    Role::Stage => !source.has_steady_shape(),
                    _ => source.varies_from.is_some(),
                };
                node.reads().all(is_integer)
                    || self.settings.prepares_floats
                    || topology.feeds_host_only(node)
                    || node.reads().filter_map(|name| self.tensors.hosted(name)).any(varies)
            }
            Role::Arithmetic | Role::View | Role::Finish | Role::Host => {
                !topology.has_weights(node)
            }
        };
        is_suited && !node.reads().any(|name| self.tensors.is_on_chip(name))
    }

    /// Whether the node writes the next state, which would otherwise pass through the host.
    fn scatters_state(&self, node: &NodeProto) -> bool {
        let topology = &self.tensors.topology;
        let writes = |pair: &StateNames| {
            let mut chain = topology.first_input_chain(&pair.output);
            chain
                .find(|maker| !maker.is("Identity"))
                .is_some_and(|maker| maker.output == node.output)
        };
        node.op_type.contains("Scatter") && self.settings.state.iter().any(writes)
    }

    /// Whether the node is a product that sums nothing, as of positions and frequencies. It is no
    /// real layer.
    pub(super) fn is_outer_product(&self, node: &NodeProto) -> bool {
        let shapes: Option<Vec<_>> = node.reads().map(|name| self.tensors.shape(name)).collect();
        match (&*node.op_type, shapes.as_deref()) {
            ("MatMul", Some([[.., _, 1], [.., 1, _]])) => true,
            ("Einsum", Some(shapes)) => {
                // An equation that does not parse is reported when the node is lowered.
                Equation::parse(node.text("equation").unwrap_or_default(), shapes).is_ok_and(|e| {
                    e.sizes.iter().all(|(label, &size)| size == 1 || e.output.contains(label))
                })
            }
            _ => false,
        }
    }

    /// Whether a node in the tail is better done by the host, where it is exact.
    fn is_post_processing(&self, node: &NodeProto, operator: &Operator) -> bool {
        let is_last = !self.tensors.topology.feeds_arithmetic(node);
        operator.role == Role::Finish
            || (node.is("Softmax") && is_last)
            || (self.tensors.is_calibrated && self.mixes_ranges(node, operator))
    }

    /// Whether the node joins values that one 8-bit scale cannot hold: a mask's fill and real
    /// values, or boxes and scores.
    fn mixes_ranges(&self, node: &NodeProto, operator: &Operator) -> bool {
        let holds_fill =
            |tensor: &Stored| tensor.kind.is_float() && tensor.reals().any(|x| x <= MASK_FILL);
        let is_mask = |name| match self.tensors.hosted(name) {
            Some(hosted) => hosted.tensors().any(holds_fill),
            None => {
                self.tensors.constant(name).and_then(|v| v.stored()).is_some_and(|x| holds_fill(&x))
            }
        };
        let masks = matches!(operator.name, "Add" | "Sum" | "Where" | "Pad")
            && (node.reads().any(is_mask) || node.float("value").is_some_and(|x| x <= MASK_FILL));
        // A bundle that has a range for this node was compiled with it on the chip.
        let layer = layer_names::layer(node, &self.tensors.topology);
        let has_range = |name: &String| self.settings.stored_ranges.contains_key(name);
        (masks || node.is("Concat")) && !has_range(&format!("{layer}.gather")) && !has_range(&layer)
    }
}

pub fn is_comparison(node: &NodeProto) -> bool {
    matches!(&*node.op_type, "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual")
}
