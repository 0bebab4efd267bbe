//! Decides which fused nodes are replaced by plain ones.

use super::Importer;
use super::tensors::Side;
use crate::frontend::operators::{self, Expansion, NodePool, Parts, Role};
use pimc_base::error::Context;
use pimc_base::{Error, Result};
use pimc_onnx::{NodeExt, NodeProto};

impl Importer<'_> {
    /// What takes the node's place, if it is fused and some of its work may be the chip's.
    pub(super) fn expansion(&self, node: &NodeProto, pool: &mut NodePool) -> Result<Option<Parts>> {
        // The walk refuses a node that is not understood.
        let Ok(operator) = operators::understood_alone(node) else { return Ok(None) };
        let Some(expand) = operators::expander(node) else { return Ok(None) };
        let tensors = &self.tensors;
        let is_constant = node.reads().all(|name| tensors.constant(name).is_some());
        let mut hosted = node.reads().filter_map(|name| tensors.hosted(name));
        let is_after_chip =
            operator.role != Role::Layer && hosted.any(|source| source.side == Side::After);
        let shape = |name: &str| tensors.steady_shape(name).map(Vec::from);
        if is_constant || is_after_chip || node.reads().any(|name| shape(name).is_none()) {
            return Ok(None);
        }
        let shapes = node.input.iter().map(|name| shape(name)).collect();
        let mut expansion = Expansion::new(node, operator, self.onnx.opset, tensors, shapes);
        match expand(&mut expansion).and_then(|()| expansion.finish(pool)) {
            Ok(parts) => Ok(Some(parts)),
            // The node stays, to be refused along with all the others.
            Err(Error::Unsupported(_)) => Ok(None),
            Err(error) => Err(error).at(|| node.label()),
        }
    }
}
