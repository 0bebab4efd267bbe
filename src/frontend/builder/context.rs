//! Attention over keys and values that no step changes, as an encoder's are.
//!
//! Such an input is a cache that gains no entries. Like one, it is laid out in the order in which
//! its product reads it, and a factor on it goes to the product's other operand. The product then
//! reads the input itself, and can run where that lies.

use super::cache::Heads;
use super::indexing::Axes;
use super::{Builder, Storage, Value};
use crate::graph::NodeId;
use pimc_base::Result;

/// A node that holds an input of the context, times `factor`.
#[derive(Clone, Copy)]
pub(super) struct ScaledContext {
    input: NodeId,
    factor: f64,
}

impl Builder {
    /// Says that `input` is the same in every step.
    pub fn expect_no_change(&mut self, input: &Value) {
        self.keep_layout(input);
        self.expect_entries(input);
        self.contexts
            .extend(input.node().map(|input| (input, ScaledContext { input, factor: 1.0 })));
    }

    /// `value` times `factor`, if it is a view of the context.
    pub(super) fn scaled_context(&mut self, value: &Value, factor: f64) -> Result<Option<Value>> {
        let Some((node, own)) = self.context_of(value) else { return Ok(None) };
        let Some(scaled) = self.scaled_node(node, factor)? else { return Ok(None) };
        self.contexts.insert(scaled, ScaledContext { factor: own.factor * factor, ..own });
        Ok(Some(Value { source: Storage::Node(scaled), indexing: value.indexing.clone() }))
    }

    /// `[batch.., m, k]` times `[batch.., k, p]`, if the latter is a view of the context whose
    /// layout is still open.
    pub(super) fn times_context(&mut self, left: &Value, right: &Value) -> Result<Option<Value>> {
        let Some((_, ScaledContext { input, factor })) = self.context_of(right) else {
            return Ok(None);
        };
        let Some(Axes { offset: 0, mut digits }) = right.indexing.axes() else { return Ok(None) };
        let matrix = digits.split_off(right.rank() - 2);
        let heads = Heads::new(digits.concat());
        let digits = [vec![heads.distinct()], matrix].concat();
        let matrices =
            Value { source: Storage::Node(input), indexing: Axes { offset: 0, digits }.join() };
        let matrices = self.settled_cache(&matrices)?;
        let scaled = self.scaled(left, factor)?;
        let rows = heads.folded(self, &scaled)?;
        let result = self.times_activation(&rows, &matrices, &rows.shape()[..1])?;
        heads.unfolded(self, &result, left.shape()[left.rank() - 2]).map(Some)
    }

    fn context_of(&self, value: &Value) -> Option<(NodeId, ScaledContext)> {
        let node = value.node()?;
        let own = *self.contexts.get(&node)?;
        self.is_movable(own.input).then_some((node, own))
    }
}
