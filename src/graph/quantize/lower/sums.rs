//! Nodes that add up many terms in 32 bits: layers, pools, means and matrix products.

use super::maps::may_stay_unrounded;
use super::{IntTensor, Lowered, Lowering, MapOperand};
use crate::graph::quantize::accumulator::Accumulator;
use crate::graph::quantize::fixed_point::{Affine, IntegerCode, LayerAdjustment, Term, TermKind};
use crate::graph::quantize::groups::{self, Rounding, WeightGroup};
use crate::graph::quantize::interval::Interval;
use crate::graph::quantize::quantization::{INNER_BITS, largest};
use crate::graph::quantize::{QuantizeError, RangeKey, Refinement, formats};
use crate::graph::{ChannelReduction, NodeId, Op, Operand, Quantization, Shape, StepOp, Window};

const LARGEST_SUM: i64 = i32::MAX as i64;
/// A tensor gives up low bits to keep a sum from overflowing, but its integers still reach this
/// far.
const LEAST_MAGNITUDE: i64 = 128;
/// A mean rounds down, so its terms first get this many more bits.
const MEAN_FRACTION_BITS: u32 = 14;
/// A refined mean gains at most this many low bits, as long as its range stays below the next.
const FINE_MEAN_BITS: u32 = 12;
const FINE_MEAN_TOP: i64 = 1 << 30;

/// A layer that is not in the graph yet: its weights are measured, and its input is ready.
pub struct PendingLayer {
    id: NodeId,
    /// One, unless its weights have a scale for each group of rows.
    groups: Vec<WeightGroup>,
    pub input: IntTensor,
}

impl PendingLayer {
    /// In terms of its groups' sums. The first is the operand at `place`, and the others are those
    /// from `further` on.
    pub fn value(&self, place: usize, further: usize) -> Affine {
        let of_group = |group: &WeightGroup, place: usize| {
            let IntTensor { quantization, bounds, .. } = self.input;
            group.accumulator.value(Operand::Input(place), quantization, bounds)
        };
        let mut value = of_group(&self.groups[0], place);
        for (group, place) in self.groups[1..].iter().zip(further..) {
            // Only the first group's bias takes on the requantization's constant.
            let terms = of_group(group, place).terms.into_iter();
            value.terms.extend(terms.map(|term| Term { kind: TermKind::Plain, ..term }));
        }
        value
    }
}

impl Lowering<'_> {
    /// Prepares a layer, or a mean that is computed as one.
    pub(super) fn layer(&mut self, id: NodeId) -> Lowered<PendingLayer> {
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
        let pinned = self.options.layer_bits.get(&self.real[id].name).copied();
        let bits = pinned.unwrap_or(self.options.weight_bits);
        let variances = self.input_variances(operand, equalized);
        let rounding = Rounding { bits, rows: self.options.weight_group, variances: &variances };
        let groups = groups::split(layer, [inputs, outputs], rounding)
            .ok_or(QuantizeError::NotFinite(id))?;
        let accumulators = || groups.iter().map(|group| &group.accumulator);
        if accumulators().any(|own| !own.is_exact) {
            self.rounded_layers.push(self.real[id].name.clone());
        }
        let limit = accumulators().map(Accumulator::largest_input).fold(i64::MAX, i64::min);
        let input = match equalized {
            Some(own) if own.quantization.bits == 8 => own,
            Some(own) => self.centred_from(operand, own, limit)?,
            None => match self.byte_input(operand)? {
                Some(quantization) => self.converted(operand, quantization)?,
                None => self.centred(operand, limit)?,
            },
        };
        Ok(PendingLayer { id, groups, input })
    }

    /// Those of a node's channels as crossbars read them, as shares of the largest. Empty unless
    /// calibration has kept them.
    fn input_variances(&self, id: NodeId, equalized: Option<IntTensor>) -> Vec<f32> {
        let Some(Refinement { deviations, .. }) = self.options.refinements.get(&id) else {
            return Vec::new();
        };
        let mut held = Vec::from_iter(deviations.iter().copied().map(f64::from));
        if let Some(own) = equalized.and_then(|input| self.equalization(input)) {
            held.iter_mut().zip(&own.gains).for_each(|(deviation, gain)| *deviation *= gain);
        }
        let top = largest(&held).max(f64::MIN_POSITIVE);
        held.iter().map(|deviation| (deviation / top).powi(2) as f32).collect()
    }

    /// The 8-bit quantization in which crossbars read a node. `None` if they read 16 bits.
    fn byte_input(&self, id: NodeId) -> Lowered<Option<Quantization>> {
        let own = self.versions[id.index()].first().filter(|own| own.equalization.is_none());
        if let Some(own) = own.filter(|own| own.quantization.bits == 8) {
            return Ok(Some(own.quantization));
        }
        self.require_range(id)?;
        Ok(self.chosen_quantization(id).filter(|chosen| chosen.bits == 8))
    }

    /// Gives the sum of each group.
    pub(super) fn add_layer(
        &mut self,
        layer: &PendingLayer,
        adjustment: &LayerAdjustment,
    ) -> Vec<NodeId> {
        let &PendingLayer { id, ref groups, input } = layer;
        let quantization = input.quantization;
        let unchanged = LayerAdjustment::unchanged(self.real[id].shape.c);
        let add_group = |(nth, group): (usize, &WeightGroup)| {
            let mut rows = input.node;
            if groups.len() > 1 {
                let slice = Op::Concat(vec![group.channels.clone()]);
                let suffix = format!("rows{nth}");
                rows = self.add(id, Some(&suffix), slice, quantization, &[input.node]).node;
                self.graph[rows].shape =
                    Shape { c: group.channels.len(), ..self.graph[input.node].shape };
            }
            let adjustment = if nth == 0 { adjustment } else { &unchanged };
            let op = Op::Linear(group.accumulator.integer_layer(adjustment, quantization));
            let suffix = (nth > 0).then(|| format!("group{nth}"));
            let sum = Quantization { bits: 32, ..quantization };
            self.add(id, suffix.as_deref(), op, sum, &[rows]).node
        };
        groups.iter().enumerate().map(add_group).collect()
    }

    /// A node in at least 16 bits with no zero point, and with a scale so coarse that its integers
    /// stay within `limit`.
    fn centred(&mut self, id: NodeId, limit: i64) -> Lowered {
        let own = self.with_one_scale(id)?;
        self.centred_from(id, own, limit)
    }

    /// The same, starting from its version `own`.
    fn centred_from(&mut self, id: NodeId, own: IntTensor, limit: i64) -> Lowered {
        let bits = own.quantization.bits.max(INNER_BITS);
        let limit = limit.clamp(LEAST_MAGNITUDE, Interval::of_width(bits).magnitude());
        let mut unit = 1;
        while (own.centred_bounds().magnitude() + unit / 2) / unit > limit {
            unit *= 2;
        }
        let scale = own.quantization.scale * unit as f32;
        self.converted_to(id, Quantization { scale, zero_point: 0, bits }, own.equalization)
    }

    /// The operand is widened first, to hold the sum. It loses its zero point too, since windows at
    /// an edge have fewer taps and would add up fewer of them.
    pub(super) fn sum_pool(&mut self, id: NodeId, window: Window) -> Lowered {
        let operand = self.real.operands(id)[0];
        let taps = Interval { min: 1, max: window.taps() as i64 };
        let mut input = self.own(operand)?;
        if self.equalization(input).is_some_and(|own| !own.keeps_zero()) {
            input = self.with_one_scale(operand)?;
        }
        if !input.centred_bounds().times(taps).fits(32) {
            input = self.centred_from(operand, input, LARGEST_SUM / taps.max)?;
        }
        let bounds = input.centred_bounds().times(taps);
        let terms = self.widened(id, input, 0, bounds.width().max(input.quantization.bits));
        let sum = self.add(id, None, self.real[id].op.clone(), terms.quantization, &[terms.node]);
        self.kept_or_rounded(id, IntTensor { bounds, equalization: input.equalization, ..sum })
    }

    /// A mean over channels, under mixed precision.
    pub(super) fn mean(&mut self, id: NodeId) -> Lowered {
        let input = self.with_one_scale(self.real.operands(id)[0])?;
        let spare_bits =
            (LARGEST_SUM / 2 / input.centred_bounds().magnitude().max(1)).max(1).ilog2();
        let gain =
            if input.quantization.bits == 32 { 0 } else { MEAN_FRACTION_BITS.min(spare_bits) };
        let terms = self.widened(id, input, gain, 32);
        let mean = self.add(id, None, self.real[id].op.clone(), terms.quantization, &[terms.node]);
        let mean = IntTensor { bounds: terms.bounds, ..mean };
        let finer = self.finer_mean(id, mean)?;
        self.kept_or_rounded(id, finer.unwrap_or(mean))
    }

    pub(super) fn is_fine_mean(&self, id: NodeId) -> bool {
        matches!(self.real[id].op, Op::ReduceChannels(ChannelReduction::Mean))
            && formats::refined_bits(self.options, id) == Some(32)
    }

    /// A mean of squares that is refined to 32 bits. `None` for any other.
    ///
    /// A scale that holds the square of a massive activation leaves a usual token's variance only a few
    /// steps. So the mean is also taken of squares in a finer scale, in which massive ones saturate.
    /// Neither mean is too large, and one of them is right, so the result is the larger.
    fn finer_mean(&mut self, id: NodeId, coarse: IntTensor) -> Lowered<Option<IntTensor>> {
        let is_refined = self.is_fine_mean(id);
        let Some(clip) = self.options.ranges.clip(RangeKey::Tensor(id)).filter(|_| is_refined)
        else {
            return Ok(None);
        };
        let steps = 2.0 * clip / f64::from(coarse.quantization.scale);
        let gain =
            1i64 << ((FINE_MEAN_TOP as f64 / steps).max(1.0) as u64).ilog2().min(FINE_MEAN_BITS);
        let quantization =
            Quantization { scale: coarse.quantization.scale / gain as f32, ..coarse.quantization };
        let Some(terms) = self.map_again(self.real.operands(id)[0], quantization)? else {
            return Ok(None);
        };
        let fine =
            self.add(id, Some("fine"), self.real[id].op.clone(), quantization, &[terms.node]);

        let shape = self.real[id].shape;
        let mut code = IntegerCode::default();
        let held = code.clamp(
            coarse.operand(0, shape),
            Interval { min: 0, max: FINE_MEAN_TOP / gain },
            32,
        );
        let raised = code.scale(held, gain, 32);
        let fine_mean = IntTensor { bounds: terms.bounds, ..fine }.operand(1, shape);
        let bounds = code.binary(StepOp::Max, &raised, &fine_mean, 32).hull();
        let operands = [coarse.node, fine.node];
        let larger = self.add(id, Some("larger"), Op::Map(code.expr), quantization, &operands);
        Ok(Some(IntTensor { bounds, ..larger }))
    }

    /// The operand of `id` in `bits` bits, without its zero point, and with `gain` more low bits.
    fn widened(&mut self, id: NodeId, input: IntTensor, gain: u32, bits: u8) -> IntTensor {
        let shape = self.graph[input.node].shape;
        let factor = 1i64 << gain;
        let mut code = IntegerCode::default();
        let wide = code.scale(input.operand(0, shape), factor, bits);
        let bounds = code.offset(wide, -i64::from(input.quantization.zero_point) * factor).hull();
        let scale = input.quantization.scale / factor as f32;
        let quantization = Quantization { scale, zero_point: 0, bits };
        let mut node = input.node;
        if !code.expr.steps.is_empty() {
            node = self.add(id, Some("widen"), Op::Map(code.expr), quantization, &[node]).node;
            self.graph[node].shape = shape;
        }
        IntTensor { node, quantization, bounds, ..input }
    }

    /// A product of two matrices. Unless both are symmetric bytes, they share out the bits that a
    /// 32-bit sum leaves.
    pub(super) fn product(&mut self, id: NodeId) -> Lowered {
        let operands = self.real.operands(id);
        operands.iter().try_for_each(|&operand| self.require_range(operand))?;
        let depth = self.real[operands[0]].shape.c as i64;
        let mut left = self.with_one_scale(operands[0])?;
        let mut right = self.with_one_scale(operands[1])?;
        let is_byte =
            |side: &IntTensor| side.quantization.bits == 8 && side.quantization.zero_point == 0;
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
        self.kept_or_rounded(id, IntTensor { bounds, ..sum })
    }

    /// A sum keeps all its bits if only expressions and means go on with it. Otherwise it is
    /// rounded.
    fn kept_or_rounded(&mut self, id: NodeId, sum: IntTensor) -> Lowered {
        let real = self.real;
        let goes_on = |&reader: &NodeId| match real[reader].op {
            Op::Map(_) => !self.is_mixed() || real[reader].shape == real[id].shape,
            Op::ReduceChannels(ChannelReduction::Mean) => self.is_mixed(),
            _ => false,
        };
        if may_stay_unrounded(real, id) && real.consumers(id).iter().all(goes_on) {
            return Ok(sum);
        }
        self.requantized(id, MapOperand::Tensor(sum), self.result_format(id))
    }
}
