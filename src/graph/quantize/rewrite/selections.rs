//! Nodes that pick among their operands' elements, which must therefore share one quantization.

use super::{Rewrite, Rewritten, Source};
use crate::graph::quantize::fixed_point::INNER_BITS;
use crate::graph::quantize::scales;
use crate::graph::{IndexRule, NodeId, Op, Quantization, Shape};
use std::sync::Arc;

impl Rewrite<'_> {
    pub(super) fn selection(&mut self, id: NodeId) -> Rewritten {
        if let Some(own) = self.carried_selection(id)? {
            return Ok(own);
        }
        let picked = match self.equalized_selection(id)? {
            Some(picked) => picked,
            None => self.in_one_scale(id)?,
        };
        match scales::stated(self.real, id) {
            Some(_) => self.rounded(id, Source::Tensor(picked), self.form(id)),
            None => Ok(picked),
        }
    }

    fn in_one_scale(&mut self, id: NodeId) -> Rewritten {
        let real_operands = self.real.operands(id);
        let shared = self.shared_quantization(id, &real_operands)?;
        let mut operands = Vec::new();
        for &operand in &real_operands {
            operands.push(self.converted(operand, shared)?.node);
        }
        let mut op = self.real[id].op.clone();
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

    /// The operands' own if they agree, since a second rounding could only lose.
    fn shared_quantization(&self, id: NodeId, operands: &[NodeId]) -> Rewritten<Quantization> {
        let own = |operand: &NodeId| {
            let own = self.forms[operand.index()].first()?;
            own.equalization.is_none().then_some(own.quantization)
        };
        let agreed =
            own(&operands[0]).filter(|&first| operands.iter().all(|id| own(id) == Some(first)));
        if let Some(quantization) = agreed.or(self.chosen(id)) {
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
