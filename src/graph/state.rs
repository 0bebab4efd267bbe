//! Tensors that pass from each sample to the next.

use super::{Graph, IndexRule, JoinOperand, NodeId, Op, Port, Shape};
use pimc_base::tensor::Growth;

/// The next sample's `input` is this one's `output` or, where that is longer, its last entries.
#[derive(Debug, Clone, PartialEq)]
pub struct StatePair {
    pub input: String,
    pub output: String,
    /// For a cache, how much longer the output is than the input.
    pub grows: Option<Growth>,
    /// Whether the state can stay on the chip: the host touches neither tensor, and the chip stores
    /// both with the same axes in the same order.
    pub is_aligned: bool,
}

/// The two ports of an aligned pair.
#[derive(Debug, Clone, Copy)]
pub struct StatePorts<'a> {
    pub input: &'a Port,
    pub output: &'a Port,
}

impl Graph {
    /// `None` if the pair is not aligned, or this graph is a segment that has only one of the two.
    pub fn state_ports(&self, pair: &StatePair) -> Option<StatePorts<'_>> {
        let input = self.inputs.iter().find(|port| port.view.name == pair.input)?;
        let output = self.outputs.iter().find(|port| port.view.name == pair.output)?;
        pair.is_aligned.then_some(StatePorts { input, output })
    }

    /// If the output is just the input with new entries after it, the node that makes those
    /// entries. Such a cache can be extended in place.
    pub fn appended(&self, StatePorts { input, output }: StatePorts) -> Option<NodeId> {
        let (Op::Gather(rule), &[past, new]) =
            (&self[output.node].op, &*self.operands(output.node))
        else {
            return None;
        };
        let appending = IndexRule::appending(self[past].shape, self[output.node].shape)?;
        (past == input.node && *rule == appending && self.consumers(output.node).is_empty())
            .then_some(new)
    }
}

impl IndexRule {
    /// The rule that makes `whole` from `past` and a second operand, if `whole` is longer along
    /// just one axis.
    pub fn appending(past: Shape, whole: Shape) -> Option<Self> {
        let short = past.dims();
        let long = whole.dims();
        let [axis] = Vec::from_iter((0..short.len()).filter(|&axis| short[axis] != long[axis]))[..]
        else {
            return None;
        };
        let rounds: usize = short[..axis].iter().product();
        let share = |size: usize| JoinOperand {
            rule: Self::identity(size),
            len: size / rounds,
            operand_len: size,
        };
        Some(Self::joined(
            [past.elements(), whole.elements().checked_sub(past.elements())?].map(share),
        ))
    }
}
