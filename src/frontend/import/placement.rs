//! Decides whether a node that is no constant is the chip's or the host's.

use super::tensors::{Hosted, Side};
use super::{Importer, Refusal, names};
use crate::frontend::operators::{Operator, Role, Scope};
use crate::frontend::pairing::Names;
use crate::graph::quantize::masks::MASK_FILL;
use pimc_onnx::equation::Equation;
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub enum Placement {
    Host(Side),
    /// With whether the host may take the node, should the chip lack this form of it.
    Chip {
        can_finish: bool,
    },
    /// The node must be the chip's, and an earlier one prevents that.
    Blocked(Refusal),
}

impl Importer<'_> {
    pub(super) fn placement(&self, node: &NodeProto, operator: &Operator) -> Placement {
        let topology = &self.tensors.topology;
        let hosted = || node.reads().filter_map(|name| self.tensors.hosted(name));
        let is_layer = topology.has_weights(node);
        let can_finish = topology.can_finish(node);
        let blocked = |culprit: &str, fault: &str| {
            let reason = format!("{fault}, but {} needs its result on the chip", node.label());
            Placement::Blocked(Refusal { node: culprit.into(), reason })
        };
        if let Some(source) = hosted().find(|source| source.side == Side::After) {
            let culprit = source.varies_from.as_ref().unwrap_or(&source.first_node);
            return if is_layer {
                blocked(culprit, "only the host can do it")
            } else {
                Placement::Host(Side::After)
            };
        }
        if self.prepares(node, operator) {
            return Placement::Host(Side::Before);
        }
        match hosted()
            .find(|source| !source.has_steady_shape())
            .and_then(|s| s.varies_from.as_ref())
        {
            Some(_) if can_finish => Placement::Host(Side::After),
            Some(culprit) => {
                blocked(culprit, "the shape that it gives depends on the input's values")
            }
            None if self.scatters_state(node) => Placement::Chip { can_finish: false },
            None if topology.is_in_tail(node) && self.finishes(node, operator) => {
                Placement::Host(Side::After)
            }
            None => Placement::Chip { can_finish: can_finish && operator.role != Role::Conversion },
        }
    }

    fn prepares(&self, node: &NodeProto, operator: &Operator) -> bool {
        let topology = &self.tensors.topology;
        let is_integer = |name| self.tensors.kind(name).is_some_and(|kind| !kind.is_float());
        let is_suited = match operator.role {
            Role::Layer => self.is_outer_product(node),
            Role::Conversion => false,
            Role::Stage | Role::Function => {
                let varies = |source: &Hosted| match operator.role {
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
        let writes = |pair: &Names| {
            let mut makers = topology.makers(&pair.output);
            makers
                .find(|maker| !maker.is("Identity"))
                .is_some_and(|maker| maker.output == node.output)
        };
        node.op_type.contains("Scatter") && self.settings.state.iter().any(writes)
    }

    /// A product that sums nothing, as of positions and frequencies.
    pub(super) fn is_outer_product(&self, node: &NodeProto) -> bool {
        let shapes: Option<Vec<_>> = node.reads().map(|name| self.tensors.shape(name)).collect();
        match (&*node.op_type, shapes.as_deref()) {
            ("MatMul", Some([[.., _, 1], [.., 1, _]])) => true,
            ("Einsum", Some(shapes)) => {
                Equation::parse(node.text("equation").unwrap_or_default(), shapes).is_ok_and(|e| {
                    e.sizes.iter().all(|(label, &size)| size == 1 || e.output.contains(label))
                })
            }
            _ => false,
        }
    }

    /// Whether a node that only other finishing steps follow is better done by the host.
    fn finishes(&self, node: &NodeProto, operator: &Operator) -> bool {
        let is_last = !self.tensors.topology.feeds_arithmetic(node);
        operator.role == Role::Finish
            || (node.is("Softmax") && is_last)
            || (self.tensors.is_calibrated && self.mixes_ranges(node, operator))
    }

    /// One 8-bit scale cannot hold both a mask's fill and real values, nor both boxes and scores.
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
        let layer = names::layer(node, &self.tensors.topology);
        let has_range = |name: &String| self.settings.ranges.contains_key(name);
        (masks || node.is("Concat")) && !has_range(&format!("{layer}.gather")) && !has_range(&layer)
    }
}
