//! Nodes that pick among their operands' elements, which must therefore share one quantization.

use super::{Lowered, Lowering, MapOperand};
use crate::graph::quantize::formats;
use crate::graph::quantize::quantization::INNER_BITS;
use crate::graph::{IndexRule, NodeId, Op, Quantization, Shape};
use std::sync::Arc;

impl Lowering<'_> {
    pub(super) fn selection(&mut self, id: NodeId) -> Lowered {
        if let Some(own) = self.wide_selection(id)? {
            return Ok(own);
        }
        let picked = match self.equalized_selection(id)? {
            Some(picked) => picked,
            None => self.in_one_scale(id)?,
        };
        match formats::stated(self.real, id) {
            Some(_) => self.requantized(id, MapOperand::Tensor(picked), self.result_format(id)),
            None => Ok(picked),
        }
    }

    /// Converts all operands to one quantization, and picks from those.
    fn in_one_scale(&mut self, id: NodeId) -> Lowered {
        let real_operands = self.real.operands(id);
        let shared = self.shared_quantization(id, &real_operands)?;
        let mut operands = Vec::new();
        for &operand in &real_operands {
            operands.push(self.converted(operand, shared)?.node);
        }
        let mut op = self.real[id].op.clone();
        // A hole gives the integer 0, which is not the value 0 here. So holes read the zero point
        // from one more operand.
        if let Op::Gather(rule) = &mut op
            && shared.zero_point != 0
            && rule.has_holes()
        {
            let end: usize = operands.iter().map(|&node| self.graph[node].shape.elements()).sum();
            *rule = IndexRule::Filled { rule: rule.clone().into(), filler: end };
            let zero = Op::Constant(Arc::new([shared.zero_point.into()]));
            let zero = self.add(id, Some("zero"), zero, shared, &[]).node;
            self.graph[zero].shape = Shape { n: 1, h: 1, w: 1, c: 1 };
            operands.push(zero);
        }
        Ok(self.add(id, None, op, shared, &operands))
    }

    /// The operands' own quantization if they agree, since a second rounding could only lose.
    /// Otherwise the one chosen for the node, or else one that covers them all.
    fn shared_quantization(&self, id: NodeId, operands: &[NodeId]) -> Lowered<Quantization> {
        let own = |operand: &NodeId| {
            let own = self.versions[operand.index()].first()?;
            own.equalization.is_none().then_some(own.quantization)
        };
        let agreed =
            own(&operands[0]).filter(|&first| operands.iter().all(|id| own(id) == Some(first)));
        if let Some(quantization) = agreed.or(self.chosen_quantization(id)) {
            return Ok(quantization);
        }
        let mut hull = [0.0, 0.0];
        for &operand in operands {
            let [min, max] = self.range(operand)?;
            hull = [min.min(hull[0]), max.max(hull[1])];
        }
        Ok(Quantization::covering(hull, INNER_BITS))
    }
}
