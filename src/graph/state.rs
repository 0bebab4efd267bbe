//! Tensors that pass from each sample to the next.

use super::{Graph, IndexRule, NodeId, Op, Port, Shape, Share};
use pimc_base::tensor::Growth;

/// The next sample's `input` is this one's `output` or, where that is longer, its last entries.
#[derive(Debug, Clone, PartialEq)]
pub struct StatePair {
    pub input: String,
    pub output: String,
    pub grows: Option<Growth>,
    /// Only the chip reads and makes them, and it stores both with the same axes in the same order.
    pub is_aligned: bool,
}

/// The two ports of an aligned pair.
#[derive(Debug, Clone, Copy)]
pub struct StatePorts<'a> {
    pub input: &'a Port,
    pub output: &'a Port,
}

impl Graph {
    /// `None` also for a segment that has only one of them.
    pub fn state_ports(&self, pair: &StatePair) -> Option<StatePorts<'_>> {
        let input = self.inputs.iter().find(|port| port.view.name == pair.input)?;
        let output = self.outputs.iter().find(|port| port.view.name == pair.output)?;
        pair.is_aligned.then_some(StatePorts { input, output })
    }

    /// For an output that is only its input with new entries after it, the node that makes those.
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
    /// Makes `whole` from `past` and a second operand, if it is longer along just one axis.
    pub fn appending(past: Shape, whole: Shape) -> Option<Self> {
        let short = past.dims();
        let long = whole.dims();
        let [axis] = Vec::from_iter((0..short.len()).filter(|&axis| short[axis] != long[axis]))[..]
        else {
            return None;
        };
        let rounds: usize = short[..axis].iter().product();
        let share = |size: usize| Share {
            rule: Self::identity(size),
            len: size / rounds,
            operand_len: size,
        };
        Some(Self::joined(
            [past.elements(), whole.elements().checked_sub(past.elements())?].map(share),
        ))
    }
}
