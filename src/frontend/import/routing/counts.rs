//! Masks that the model holds as integers, their sums, and the masks that it makes from those.

use super::{MOVES, Mark, cannot_follow, cast_target, is_one_of};
use crate::frontend::builder::Value;
use crate::frontend::import::Importer;
use crate::frontend::operators::Operator;
use crate::graph::recipes;
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::{NodeExt, NodeProto};

/// These give the same for whole numbers as for floats.
const EXACT: &str = "Add Max Min Mul ReduceMax ReduceSum Sub";

impl Importer<'_> {
    pub(super) fn on_counts(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
    ) -> Result<()> {
        self.name_layer(node);
        let is_mask = self.kind_of(node, 0) == Some(DataType::Bool);
        match cast_target(node) {
            Some(DataType::Bool) => {
                let mask = self.is_nonzero(node)?;
                self.define_as(node, mask, DataType::Bool)
            }
            Some(kind) if is_mask || self.mark_of(node, 0).is_some() => {
                let value = self.operand(node, 0)?;
                self.define_as(node, value, kind)
            }
            _ if node.is("NonZero") => {
                let mask = self.is_nonzero(node)?;
                self.add_list(node, &mask)
            }
            _ if is_one_of(node, "Equal Greater GreaterOrEqual Less LessOrEqual") => {
                let mask = self.compared(node)?;
                self.define_as(node, mask, DataType::Bool)
            }
            _ if is_one_of(node, MOVES) || is_one_of(node, EXACT) => {
                self.on_chip(node, operator)?;
                self.mark_results(node, &Mark::Count)
            }
            _ => cannot_follow(),
        }
    }

    /// The mask of the places at which the node's input is not 0.
    fn is_nonzero(&mut self, node: &NodeProto) -> Result<Value> {
        let value = self.operand(node, 0)?;
        let mut routers = self.routing.routers.iter();
        if self.kind_of(node, 0) == Some(DataType::Bool)
            || routers.any(|router| router.mask.node() == value.node())
        {
            return Ok(value);
        }
        let is_whole = self.mark_of(node, 0).is_some();
        self.builder.unary(&value, |code, x| {
            let size = code.abs(x);
            if is_whole { recipes::is_one_or_more(code, &size) } else { recipes::sign(code, &size) }
        })
    }

    fn compared(&mut self, node: &NodeProto) -> Result<Value> {
        // Unlike a comparison of floats, this has an integer form, so the node gets no blame.
        self.builder.origins.clear();
        let left = self.operand(node, 0)?;
        let right = self.operand(node, 1)?;
        self.builder.map([&left, &right], |code, [left, right]| {
            let excess = code.sub(left, right);
            let margin = match &*node.op_type {
                "Greater" => excess,
                "GreaterOrEqual" => code.add(excess, 1.0),
                "Less" => code.neg(excess),
                "LessOrEqual" => code.sub(1.0, excess),
                _ => {
                    let distance = code.abs(&excess);
                    code.sub(1.0, distance)
                }
            };
            recipes::is_one_or_more(code, &margin)
        })
    }
}
