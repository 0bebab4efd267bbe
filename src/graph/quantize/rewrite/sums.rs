//! Nodes that add up many terms in 32 bits: layers, pools, means and matrix products.

use super::{Rewrite, Rewritten, Source, Tensor};
use crate::graph::quantize::Refusal;
use crate::graph::quantize::accumulator::Accumulator;
use crate::graph::quantize::affine::Affine;
use crate::graph::quantize::fixed_point::INNER_BITS;
use crate::graph::quantize::interval::Interval;
use crate::graph::quantize::requantize::Tuning;
use crate::graph::quantize::steps::Steps;
use crate::graph::{ChannelReduction, NodeId, Op, Operand, Quantization, Window};

const LARGEST_SUM: i64 = i32::MAX as i64;
/// A tensor gives up low bits to keep a sum from overflowing, but keeps this magnitude.
const LEAST_MAGNITUDE: i64 = 128;
/// A mean rounds down, so its terms first get this many more bits.
const MEAN_FRACTION_BITS: u32 = 14;

/// A real layer's measured weights, and its input.
pub struct Layer {
    id: NodeId,
    accumulator: Accumulator,
    pub input: Tensor,
}

impl Layer {
    pub fn value(&self, operand: Operand) -> Affine {
        self.accumulator.value(operand, self.input.quantization, self.input.bounds)
    }
}

impl Rewrite<'_> {
    pub(super) fn layer(&mut self, id: NodeId) -> Rewritten<Layer> {
        let operand = self.real.operands(id)[0];
        let inputs = self.real[operand].shape.c;
        let outputs = self.real[id].shape.c;
        let equalized = self.foldable_input(id, operand);
        let layer = match &self.real[id].op {
            Op::Linear(layer) if let Some(own) = equalized.and_then(|x| self.equalization(x)) => {
                &own.folded_into(layer, outputs)
            }
            Op::Linear(layer) => layer,
            _ => &Accumulator::mean(inputs),
        };
        let pinned = self.terms.layer_bits.get(&self.real[id].name).copied();
        let bits = pinned.unwrap_or(self.terms.weight_bits);
        let accumulator =
            Accumulator::new(layer, inputs, outputs, bits).ok_or(Refusal::NotFinite(id))?;
        if !accumulator.is_exact {
            self.rounded_layers.push(self.real[id].name.clone());
        }
        let limit = accumulator.largest_input();
        let input = match equalized {
            Some(own) if own.quantization.bits == 8 => own,
            Some(own) => self.centred_from(operand, own, limit)?,
            None => match self.byte_input(operand)? {
                Some(quantization) => self.converted(operand, quantization)?,
                None => self.centred(operand, limit)?,
            },
        };
        Ok(Layer { id, accumulator, input })
    }

    /// The 8 bits in which crossbars read a node, unless they read 16.
    fn byte_input(&self, id: NodeId) -> Rewritten<Option<Quantization>> {
        let own = self.forms[id.index()].first().filter(|own| own.equalization.is_none());
        if let Some(own) = own.filter(|own| own.quantization.bits == 8) {
            return Ok(Some(own.quantization));
        }
        self.require_range(id)?;
        Ok(self.chosen(id).filter(|chosen| chosen.bits == 8))
    }

    pub(super) fn add_layer(&mut self, layer: &Layer, tuning: &Tuning) -> NodeId {
        let Tensor { node, quantization, .. } = layer.input;
        let op = Op::Linear(layer.accumulator.integer_layer(tuning, quantization));
        self.add(layer.id, None, op, Quantization { bits: 32, ..quantization }, &[node]).node
    }

    /// A node in at least 16 bits with no zero point, less the low bits that keep it within `limit`.
    fn centred(&mut self, id: NodeId, limit: i64) -> Rewritten {
        let own = self.tensor(id)?;
        self.centred_from(id, own, limit)
    }

    fn centred_from(&mut self, id: NodeId, own: Tensor, limit: i64) -> Rewritten {
        let bits = own.quantization.bits.max(INNER_BITS);
        let limit = limit.clamp(LEAST_MAGNITUDE, Interval::of_width(bits).magnitude());
        let mut unit = 1;
        while (own.centred_bounds().magnitude() + unit / 2) / unit > limit {
            unit *= 2;
        }
        let scale = own.quantization.scale * unit as f32;
        self.converted_to(id, Quantization { scale, zero_point: 0, bits }, own.equalization)
    }

    /// Widens the operand first. Windows at an edge have fewer taps, so the zero point goes too.
    pub(super) fn sum_pool(&mut self, id: NodeId, window: Window) -> Rewritten {
        let operand = self.real.operands(id)[0];
        let taps = Interval { min: 1, max: window.taps() as i64 };
        let mut input = self.own(operand)?;
        if self.equalization(input).is_some_and(|own| !own.keeps_zero()) {
            input = self.tensor(operand)?;
        }
        if !input.centred_bounds().times(taps).fits(32) {
            input = self.centred_from(operand, input, LARGEST_SUM / taps.max)?;
        }
        let bounds = input.centred_bounds().times(taps);
        let terms = self.widened(id, input, 0, bounds.width().max(input.quantization.bits));
        let sum = self.add(id, None, self.real[id].op.clone(), terms.quantization, &[terms.node]);
        self.kept_or_rounded(id, Tensor { bounds, equalization: input.equalization, ..sum })
    }

    pub(super) fn mean(&mut self, id: NodeId) -> Rewritten {
        let input = self.tensor(self.real.operands(id)[0])?;
        let spare_bits =
            (LARGEST_SUM / 2 / input.centred_bounds().magnitude().max(1)).max(1).ilog2();
        let gain =
            if input.quantization.bits == 32 { 0 } else { MEAN_FRACTION_BITS.min(spare_bits) };
        let terms = self.widened(id, input, gain, 32);
        let mean = self.add(id, None, self.real[id].op.clone(), terms.quantization, &[terms.node]);
        self.kept_or_rounded(id, Tensor { bounds: terms.bounds, ..mean })
    }

    /// The operand of `id` in `bits` bits, without its zero point, and with `gain` more low bits.
    fn widened(&mut self, id: NodeId, input: Tensor, gain: u32, bits: u8) -> Tensor {
        let shape = self.graph[input.node].shape;
        let factor = 1i64 << gain;
        let mut steps = Steps::default();
        let wide = steps.scale(input.operand(0, shape), factor, bits);
        let bounds = steps.offset(wide, -i64::from(input.quantization.zero_point) * factor).hull();
        let scale = input.quantization.scale / factor as f32;
        let quantization = Quantization { scale, zero_point: 0, bits };
        let mut node = input.node;
        if !steps.expr.steps.is_empty() {
            node = self.add(id, Some("widen"), Op::Map(steps.expr), quantization, &[node]).node;
            self.graph[node].shape = shape;
        }
        Tensor { node, quantization, bounds, ..input }
    }

    pub(super) fn product(&mut self, id: NodeId) -> Rewritten {
        let operands = self.real.operands(id);
        operands.iter().try_for_each(|&operand| self.require_range(operand))?;
        let depth = self.real[operands[0]].shape.c as i64;
        let mut left = self.tensor(operands[0])?;
        let mut right = self.tensor(operands[1])?;
        let is_byte =
            |side: &Tensor| side.quantization.bits == 8 && side.quantization.zero_point == 0;
        if ![left, right].iter().all(is_byte) {
            // The left side gets the larger share, since attention's weights are mostly tiny.
            let budget = LARGEST_SUM / depth;
            let share = right.centred_bounds().magnitude().clamp(1, (budget.isqrt() / 2).max(1));
            left = self.centred(operands[0], budget / share)?;
            right = self.centred(operands[1], budget / left.bounds.magnitude().max(1))?;
        }
        let scale = left.quantization.scale * right.quantization.scale;
        let quantization = Quantization { scale, zero_point: 0, bits: 32 };
        let bounds = left.bounds.times(right.bounds).times(Interval { min: 1, max: depth });
        let sum = self.add(id, None, Op::Product, quantization, &[left.node, right.node]);
        self.kept_or_rounded(id, Tensor { bounds, ..sum })
    }

    /// A sum keeps all its bits for readers that go on with it at once.
    fn kept_or_rounded(&mut self, id: NodeId, sum: Tensor) -> Rewritten {
        let real = self.real;
        let goes_on = |&reader: &NodeId| match real[reader].op {
            Op::Map(_) => !self.is_mixed() || real[reader].shape == real[id].shape,
            Op::ReduceChannels(ChannelReduction::Mean) => self.is_mixed(),
            _ => false,
        };
        if self.is_free(id) && real.consumers(id).iter().all(goes_on) {
            return Ok(sum);
        }
        self.rounded(id, Source::Tensor(sum), self.form(id))
    }
}
