//! Computes the nodes whose results are known at compile time.

use super::{Importer, written};
use crate::frontend::builder::Value;
use crate::frontend::operators::{Operator, Role, Scope};
use pimc_base::{Error, Result};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{Half, NodeExt, NodeProto, Stored};

impl Importer<'_> {
    /// The node's results, if they are constant tensors.
    pub(super) fn fold(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
    ) -> Result<Option<Vec<Value>>> {
        // A re-indexing is lowered as a view, which leaves weights in their file. But Pad, Resize
        // and Upsample would then compute in `f32`, and a Cast to half precision must round.
        if operator.role == Role::View
            && !matches!(operator.name, "Pad" | "Resize" | "Upsample")
            && Half::of_cast(node).is_none()
            && let Some(inputs) = self.known_inputs(node)?
        {
            match self.lower(node, operator, inputs) {
                Err(Error::Unsupported(_)) => {}
                outcome => return Ok(Some(written(node, outcome?).collect())),
            }
        }
        if node.reads().any(|name| self.tensors.constant(name).is_none()) && !node.is("EyeLike") {
            return Ok(None);
        }
        if node.reads().any(|name| self.tensors.shape(name).is_none()) {
            return Ok(None);
        }
        let results = self.run_on(node, |name| self.made_up(name, 0.0))?;
        // A sequence is no constant tensor, so its node is left to the host.
        Ok(results.into_iter().map(|item| Item::tensor(item).ok().map(Value::from)).collect())
    }

    /// The node's inputs, if each is a constant or is only looked at for its type and shape.
    fn known_inputs(&mut self, node: &NodeProto) -> Result<Option<Vec<Option<Value>>>> {
        let mut inputs = Vec::new();
        for (place, name) in node.input.iter().enumerate() {
            let shape = match (&*node.op_type, place) {
                ("Shape" | "Size", 0) => self.tensors.shape(name),
                ("CastLike", 1) => Some(&[][..]),
                _ => None,
            };
            inputs.push(match (self.tensors.constant(name), self.tensors.kind(name), shape) {
                _ if name.is_empty() => None,
                (Some(value), ..) => Some(value.clone()),
                (None, Some(kind), Some(shape)) => {
                    Some(self.builder.broadcast(&Stored::filled(kind, vec![], 0.0).into(), shape)?)
                }
                _ => return Ok(None),
            });
        }
        Ok(Some(inputs))
    }
}
