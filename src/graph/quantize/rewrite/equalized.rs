//! Where a tensor's scales for each channel begin, pass on and end.

use super::{Form, Rewrite, Rewritten, Tensor};
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::{Goal, INNER_BITS};
use crate::graph::quantize::{ranges, scales};
use crate::graph::{Axis, IndexRule, Linear, NodeId, Op, Quantization, StridedRun};
use std::ops::Range;

index_vec::define_index_type! { pub struct EqualizationId = u32; }

impl Rewrite<'_> {
    /// Gives each tensor that has ranges for its channels the form that fits them.
    pub(super) fn fit_equalizations(&mut self) {
        for id in self.real.order() {
            let node = &self.real[id];
            let Some(refinement) = self.terms.refinements.get(&node.name) else { continue };
            let bits = self.chosen(id).map_or(INNER_BITS, |chosen| chosen.bits);
            if refinement.channels.len() == node.shape.c
                && scales::stated(self.real, id).is_none()
                && let Some((quantization, fitted)) =
                    Equalization::fitted(&refinement.channels, bits)
            {
                let equalization = self.register(fitted);
                self.equalized[id.index()] =
                    Some(Form { goal: Goal::Given(quantization), equalization });
            }
        }
    }

    fn register(&mut self, equalization: Equalization) -> Option<EqualizationId> {
        (!equalization.is_neutral()).then(|| self.equalizations.push(equalization))
    }

    pub(super) fn equalization(&self, tensor: Tensor) -> Option<&Equalization> {
        tensor.equalization.map(|id| &self.equalizations[id])
    }

    /// A node's own form, if that is equalized.
    pub(super) fn own_equalized(&self, id: NodeId) -> Option<Tensor> {
        self.forms[id.index()].first().copied().filter(|own| own.equalization.is_some())
    }

    /// An equalized node in one scale, for a reader that mixes its channels.
    pub(super) fn levelled(&mut self, id: NodeId, own: Tensor) -> Rewritten {
        let wide = Goal::Wide { reach: ranges::reach(self.terms.ranges, &self.real[id].name) };
        let chosen =
            self.chosen(id).filter(|chosen| chosen.bits >= own.quantization.bits.min(INNER_BITS));
        self.converted(id, chosen.or(wide.quantization()).unwrap_or(own.quantization))
    }

    /// The layer's input, if it is equalized and the layer's weights can undo that.
    pub(super) fn foldable_input(&self, id: NodeId, operand: NodeId) -> Option<Tensor> {
        let Op::Linear(layer) = &self.real[id].op else { return None };
        let input = self.own_equalized(operand)?;
        let zero_is_safe = self.equalization(input)?.keeps_zero() || !self.reads_padding(id, layer);
        // Layers with the same weights share crossbars, which they could not once those differed.
        let is_shared = self.weight_uses.get(&layer.weights.bytes.as_ptr()) > Some(&1);
        (zero_is_safe && !is_shared).then_some(input)
    }

    fn reads_padding(&self, id: NodeId, layer: &Linear) -> bool {
        let input = self.real[self.real.operands(id)[0]].shape;
        let output = self.real[id].shape;
        let pads = |axis: Axis, size, outputs| axis.pad > 0 || axis.span(outputs) > size;
        pads(layer.window.y, input.h, output.h) || pads(layer.window.x, input.w, output.w)
    }

    /// A node that picks among its operands' elements and leaves each in the scale that it has.
    /// Gives nothing where no channel has a scale of its own, or the node would mix the scales.
    pub(super) fn equalized_selection(&mut self, id: NodeId) -> Rewritten<Option<Tensor>> {
        let real = self.real;
        let operands = real.operands(id);
        let has_equalized = operands.iter().any(|&operand| self.own_equalized(operand).is_some());
        let lone = self.own_equalized(operands[0]).filter(|_| operands.len() == 1);
        let (input, equalization) = match (&real[id].op, lone) {
            (Op::Concat(parts), _)
                if has_equalized || scales::keeps_parts(real, id, self.terms) =>
            {
                return self.side_by_side(id, parts).map(Some);
            }
            (Op::Pool(..), Some(input)) => (input, input.equalization),
            (Op::Gather(rule), Some(input)) => {
                let source = self.equalization(input);
                let Some(moved) = source.and_then(|own| gathered(own, rule, real[id].shape.c))
                else {
                    return Ok(None);
                };
                (input, self.register(moved))
            }
            _ => return Ok(None),
        };
        let picked = self.add(id, None, real[id].op.clone(), input.quantization, &[input.node]);
        Ok(Some(Tensor { equalization, ..picked }))
    }

    /// A concatenation whose parts keep their scales, as gains on that of the first.
    fn side_by_side(&mut self, id: NodeId, channels: &[Range<usize>]) -> Rewritten {
        let operands = self.real.operands(id);
        let mut parts = operands.iter().map(|&id| self.own(id)).collect::<Rewritten<Vec<_>>>()?;
        let bits = parts.iter().map(|part| part.quantization.bits).fold(8, u8::max);
        for (part, &operand) in parts.iter_mut().zip(&operands) {
            let widened = Quantization { bits, ..part.quantization };
            *part = self.converted_to(operand, widened, part.equalization)?;
        }
        let base = parts[0].quantization;
        let mut joined = Equalization::neutral(0);
        for (&part, channels) in parts.iter().zip(channels) {
            let neutral = Equalization::neutral(channels.end);
            let own = self.equalization(part).unwrap_or(&neutral);
            let scale = f64::from(part.quantization.scale);
            let shift = scale * f64::from(base.zero_point - part.quantization.zero_point);
            for channel in channels.clone() {
                joined.gains.push(own.gains[channel] * f64::from(base.scale) / scale);
                joined.centres.push(own.centres[channel] + shift / own.gains[channel]);
            }
        }
        let nodes = Vec::from_iter(parts.iter().map(|part| part.node));
        let whole = self.add(id, None, self.real[id].op.clone(), base, &nodes);
        Ok(Tensor { equalization: self.register(joined), ..whole })
    }
}

/// That of a gather's result, if each of its channels takes only elements of one scale.
fn gathered(source: &Equalization, rule: &IndexRule, channels: usize) -> Option<Equalization> {
    if rule.has_holes() {
        return None;
    }
    let mut scales = vec![None; channels];
    let sources = rule.runs(0..rule.len()).flat_map(StridedRun::sources).flatten();
    for (at, from) in sources.enumerate() {
        let from = from % source.gains.len();
        let scale = (source.gains[from], source.centres[from]);
        if *scales[at % channels].get_or_insert(scale) != scale {
            return None;
        }
    }
    let (gains, centres) = scales.into_iter().flatten().unzip();
    Some(Equalization { gains, centres })
}
