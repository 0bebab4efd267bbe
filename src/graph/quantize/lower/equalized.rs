//! Where a tensor's scales for each channel begin, pass on and end.
//!
//! They begin at a tensor that is refined by channel. They pass through pools, concatenations, and
//! gathers that keep channels apart. They end in an expression or in a layer's weights, or else in
//! a conversion to one scale.

use super::{IntTensor, Lowered, Lowering, ResultFormat};
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::Format;
use crate::graph::quantize::quantization::INNER_BITS;
use crate::graph::quantize::{RangeKey, Refinement, formats};
use crate::graph::{Axis, IndexRule, Linear, NodeId, Op, Quantization, StridedRun};
use std::ops::Range;

index_vec::define_index_type! { pub struct EqualizationId = u32; }

impl Lowering<'_> {
    /// Gives each tensor that is refined by channel the format that fits its channels' ranges.
    pub(super) fn fit_equalizations(&mut self) {
        for id in self.real.order() {
            let node = &self.real[id];
            let Some(refinement) = self.options.refinements.get(&id) else { continue };
            let Refinement { channels, radii, centres, .. } = refinement;
            let fitted = if radii.len() == node.shape.c {
                Equalization::spanning(centres, radii, refinement.bits.map_or(8, |_| INNER_BITS))
            } else if channels.len() == node.shape.c {
                let bits = self.chosen_quantization(id).map_or(INNER_BITS, |chosen| chosen.bits);
                Equalization::fitted(channels, bits)
            } else {
                None
            };
            if formats::stated(self.real, id).is_none()
                && let Some((quantization, fitted)) = fitted
            {
                let equalization = self.register(fitted);
                self.equalized[id.index()] =
                    Some(ResultFormat { format: Format::Given(quantization), equalization });
            }
        }
    }

    /// `None` for one that changes nothing.
    fn register(&mut self, equalization: Equalization) -> Option<EqualizationId> {
        (!equalization.is_neutral()).then(|| self.equalizations.push(equalization))
    }

    pub(super) fn equalization(&self, tensor: IntTensor) -> Option<&Equalization> {
        tensor.equalization.map(|id| &self.equalizations[id])
    }

    /// A node's own tensor, if that is equalized.
    pub(super) fn own_equalized(&self, id: NodeId) -> Option<IntTensor> {
        self.versions[id.index()].first().copied().filter(|own| own.equalization.is_some())
    }

    /// An equalized node in one scale, for a reader that mixes its channels.
    pub(super) fn unequalized(&mut self, id: NodeId, own: IntTensor) -> Lowered {
        let wide = Format::Wide { clip: self.options.ranges.clip(RangeKey::Tensor(id)) };
        let chosen = self
            .chosen_quantization(id)
            .filter(|chosen| chosen.bits >= own.quantization.bits.min(INNER_BITS));
        self.converted(id, chosen.or(wide.quantization()).unwrap_or(own.quantization))
    }

    /// The layer's input, if it is equalized and the layer's weights can undo that.
    pub(super) fn foldable_input(&self, id: NodeId, operand: NodeId) -> Option<IntTensor> {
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
    /// `None` where no channel has a scale of its own, or the node would mix the scales.
    pub(super) fn equalized_selection(&mut self, id: NodeId) -> Lowered<Option<IntTensor>> {
        let real = self.real;
        let operands = real.operands(id);
        let has_equalized = operands.iter().any(|&operand| self.own_equalized(operand).is_some());
        let lone = self.own_equalized(operands[0]).filter(|_| operands.len() == 1);
        let (input, equalization) = match (&real[id].op, lone) {
            (Op::Concat(parts), _) if has_equalized || formats::keeps_parts(id, self.options) => {
                return self.equalized_concat(id, parts).map(Some);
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
        Ok(Some(IntTensor { equalization, ..picked }))
    }

    /// A concatenation whose parts keep their scales, as gains on that of the first.
    fn equalized_concat(&mut self, id: NodeId, channels: &[Range<usize>]) -> Lowered {
        let operands = self.real.operands(id);
        let mut parts = operands.iter().map(|&id| self.own(id)).collect::<Lowered<Vec<_>>>()?;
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
        Ok(IntTensor { equalization: self.register(joined), ..whole })
    }
}

/// The equalization of a gather's result, if each of its channels takes only elements of one scale.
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
