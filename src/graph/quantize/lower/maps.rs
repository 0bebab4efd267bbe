//! Element-wise nodes, with the layers whose sums they round.

use super::sums::PendingLayer;
use super::{IntTensor, Lowered, Lowering, ResultFormat};
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::{
    Affine, FixedPointExpr, FixedPointWriter, Format, IntegerCode, LayerAdjustment,
};
use crate::graph::quantize::{Precision, QuantizeError, RangeKey, Refinement, formats};
use crate::graph::{
    ChannelReduction, Expr, Graph, NodeId, Op, Operand, PoolKind, Quantization, Step,
};

/// What an integer expression reads.
pub enum MapOperand {
    Tensor(IntTensor),
    /// The sum of this real layer. Its weights are rounded once the expression has been written.
    Layer(NodeId),
}

impl MapOperand {
    fn is_equalized(&self) -> bool {
        matches!(self, Self::Tensor(tensor) if tensor.equalization.is_some())
    }
}

/// The map that reads the 32-bit sum of `layer` directly, if there is one. The sum is then never
/// rounded on its own.
pub fn fusing_map(real: &Graph, layer: NodeId, precision: Precision) -> Option<NodeId> {
    let &[reader] = &*real.consumers(layer) else { return None };
    (fused_layer(real, reader, precision) == Some(layer)).then_some(reader)
}

/// The layer whose sum a map reads directly. Of several, it is the one with the widest window.
fn fused_layer(real: &Graph, map: NodeId, precision: Precision) -> Option<NodeId> {
    if !matches!(real[map].op, Op::Map(_)) {
        return None;
    }
    let operands = real.operands(map);
    let layers = operands.iter().filter_map(|&id| {
        let taps = match &real[id].op {
            Op::Linear(layer) => layer.window.taps(),
            // In 8 bits, a mean is computed as a layer.
            Op::ReduceChannels(ChannelReduction::Mean) if precision == Precision::EightBit => 0,
            _ => return None,
        };
        let is_private = real.consumers(id) == [map]
            && operands.iter().filter(|&&operand| operand == id).count() == 1
            && may_stay_unrounded(real, id);
        (is_private && real[id].shape == real[map].shape).then_some((taps, id))
    });
    layers.max().map(|(_, id)| id)
}

/// Whether a node need not be rounded: it is no output, and the model states no quantization for it.
pub fn may_stay_unrounded(real: &Graph, id: NodeId) -> bool {
    !real.is_output(id) && formats::stated(real, id).is_none()
}

impl Lowering<'_> {
    pub(super) fn map(&mut self, id: NodeId, expr: &Expr) -> Lowered {
        let sources = self.sources(id, expr)?;
        let result_format = self.map_format(id, expr, &sources);
        self.expression(id, None, expr, &sources, result_format)
    }

    /// Computes a map a second time, into another quantization. `None` for another node, and for a map
    /// that reads a layer's sum, which only one expression can.
    pub(super) fn map_again(
        &mut self,
        id: NodeId,
        quantization: Quantization,
    ) -> Lowered<Option<IntTensor>> {
        let real = self.real;
        let Op::Map(expr) = &real[id].op else { return Ok(None) };
        let sources = self.sources(id, expr)?;
        if sources.iter().any(|source| matches!(source, MapOperand::Layer(_))) {
            return Ok(None);
        }
        self.expression(id, Some("fine"), expr, &sources, Format::Given(quantization).into())
            .map(Some)
    }

    fn sources(&mut self, id: NodeId, expr: &Expr) -> Lowered<Vec<MapOperand>> {
        if !has_finite_constants(expr) {
            return Err(QuantizeError::NotFinite(id));
        }
        let fused = fused_layer(self.real, id, self.options.precision);
        let mut sources = Vec::new();
        for operand in self.real.operands(id) {
            if expr.steps.iter().any(Step::is_function) {
                self.require_range(operand)?;
            }
            sources.push(if fused == Some(operand) {
                MapOperand::Layer(operand)
            } else {
                MapOperand::Tensor(self.own(operand)?)
            });
        }
        Ok(sources)
    }

    /// The format of a map's result.
    fn map_format(&self, id: NodeId, expr: &Expr, sources: &[MapOperand]) -> ResultFormat {
        let real = self.real;
        let is_sum = |&reader: &NodeId| {
            use {ChannelReduction::Mean, PoolKind::Sum};
            matches!(real[reader].op, Op::ReduceChannels(Mean) | Op::Pool(Sum, _))
        };
        // The squares in a variance span twice the bits of their values.
        let is_summed_product = expr.steps.last().is_some_and(Step::is_product)
            && real.consumers(id).iter().all(is_sum);
        match (self.formats[id.index()], sources) {
            _ if self.is_mixed() && is_summed_product && may_stay_unrounded(real, id) => {
                self.fine_squares(id, expr).unwrap_or(Format::Exact).into()
            }
            (None, &[MapOperand::Tensor(IntTensor { quantization, .. })])
                if quantization.bits == 8 && formats::only_selects(real, id, quantization) =>
            {
                Format::Given(quantization).into()
            }
            _ => self.result_format(id),
        }
    }

    /// The format of a product that is refined to 32 bits. Its factors have a scale for each channel,
    /// so no one scale holds it exactly.
    fn fine_squares(&self, id: NodeId, expr: &Expr) -> Option<Format> {
        let is_refined = formats::refined_bits(self.options, id) == Some(32)
            && !expr.steps.iter().any(Step::is_function);
        let clip = self.options.ranges.clip(RangeKey::Tensor(id)).filter(|_| is_refined)?;
        // Requantization to 32 bits keeps one of them for its rounding.
        Some(Format::Given(Quantization::symmetric(2.0 * clip, 32)))
    }

    /// Requantizes `source`, which holds the value of `id`.
    pub(super) fn requantized(
        &mut self,
        id: NodeId,
        source: MapOperand,
        result_format: ResultFormat,
    ) -> Lowered {
        self.expression(id, Some("requantize"), &Expr::default(), &[source], result_format)
    }

    /// Adds the integer form of `expr` for the real node `id`, and the layer that it reads, if any.
    /// `suffix` goes on the name of a node that does only a part of that node's work.
    fn expression(
        &mut self,
        id: NodeId,
        suffix: Option<&str>,
        expr: &Expr,
        sources: &[MapOperand],
        result_format: ResultFormat,
    ) -> Lowered {
        let mut layer = None;
        for source in sources {
            if let MapOperand::Layer(id) = *source {
                assert!(layer.is_none(), "an expression reads the sum of at most one layer");
                layer = Some(self.layer(id)?);
            }
        }
        let precision = self.precision(id, sources, layer.as_ref());
        let values = self.operand_values(id, expr, sources, layer.as_ref(), precision);
        let clip = |step| self.options.ranges.clip(RangeKey::Step { node: id, step });
        let clips = match precision {
            Precision::Mixed => (0..expr.steps.len()).map(clip).collect(),
            Precision::EightBit => Vec::new(),
        };
        let ResultFormat { format, equalization } = result_format;
        let needs_32_bits = self.wide_copies.contains_key(&id)
            || formats::refined_bits(self.options, id) == Some(32)
            || matches!(format, Format::Given(Quantization { bits: 32, .. }));
        let mut writer = match equalization {
            Some(own) => FixedPointWriter::equalizing(self.equalizations[own].clone()),
            None if needs_32_bits || sources.iter().any(MapOperand::is_equalized) => {
                FixedPointWriter::equalizing(Equalization::neutral(self.real[id].shape.c))
            }
            None => FixedPointWriter::new(precision),
        };
        writer.has_fine_variance = self.real.operands(id).iter().any(|&own| self.is_fine_mean(own));
        let FixedPointExpr { expr, result, quantization, adjustment } =
            writer.write(expr, values, &clips, format).ok_or(QuantizeError::Overflow(id))?;
        if expr.steps.is_empty()
            && let Operand::Input(place) = &result.operand
            && let MapOperand::Tensor(tensor) = sources[*place]
        {
            let tensor = self.broadcast(id, suffix, IntTensor { quantization, ..tensor });
            return Ok(IntTensor { equalization, ..tensor });
        }

        let adjustment =
            adjustment.unwrap_or_else(|| LayerAdjustment::unchanged(self.real[id].shape.c));
        let sums = layer.map(|layer| self.add_layer(&layer, &adjustment)).unwrap_or_default();
        let mut sums = sums.into_iter();
        let node = |source: &MapOperand| match source {
            MapOperand::Tensor(tensor) => Some(tensor.node),
            MapOperand::Layer(_) => sums.next(),
        };
        let mut operands: Vec<_> = sources.iter().filter_map(node).collect();
        operands.extend(sums);
        let tensor = self.add(id, suffix, Op::Map(expr), quantization, &operands);
        Ok(self.with_bounds(IntTensor { equalization, ..tensor }, result.hull()))
    }

    /// In an 8-bit graph, only expressions that touch a refined tensor pay for more precision.
    fn precision(
        &self,
        id: NodeId,
        sources: &[MapOperand],
        layer: Option<&PendingLayer>,
    ) -> Precision {
        let refinements = self.options.refinements;
        let is_wide = |tensor: &IntTensor| tensor.quantization.bits > 8;
        let reads_refined = |source: &MapOperand| match source {
            MapOperand::Tensor(tensor) => is_wide(tensor) || source.is_equalized(),
            MapOperand::Layer(_) => layer.is_some_and(|layer| is_wide(&layer.input)),
        };
        let touches_refined = refinements.contains_key(&id)
            || (!refinements.is_empty() && sources.iter().any(reads_refined));
        if touches_refined { Precision::Mixed } else { self.options.precision }
    }

    /// The real value of each source, in terms of its integers.
    fn operand_values(
        &self,
        id: NodeId,
        expr: &Expr,
        sources: &[MapOperand],
        layer: Option<&PendingLayer>,
        precision: Precision,
    ) -> Vec<Affine> {
        let origins = if expr.steps.is_empty() { vec![id] } else { self.real.operands(id) };
        let value = |(place, source): (usize, &MapOperand)| {
            // Radii have their headroom already, and a clip inside them would only cost steps.
            let has_radii = |own: &Refinement| !own.radii.is_empty() && source.is_equalized();
            let mut clip = self.options.ranges.clip(RangeKey::Tensor(origins[place]));
            clip.take_if(|_| self.options.refinements.get(&origins[place]).is_some_and(has_radii));
            let value = match source {
                MapOperand::Tensor(tensor) => {
                    let Quantization { scale, zero_point, .. } = tensor.quantization;
                    let integer = tensor.operand(place, self.real[id].shape);
                    let held = Affine::of_integer(integer, scale.into(), zero_point);
                    match self.equalization(*tensor) {
                        Some(equalization) => held.unequalized(equalization),
                        None => held,
                    }
                }
                MapOperand::Layer(_) => layer?.value(place, sources.len()),
            };
            Some(match (source, clip) {
                _ if precision == Precision::Mixed => Affine { clip, ..value },
                // A sum's worst case is far beyond its usual values, and a product would square
                // that waste of bits.
                (MapOperand::Layer(_), Some(limit)) if expr.steps.iter().any(Step::is_product) => {
                    value.at_least(-limit).at_most(limit)
                }
                _ => value,
            })
        };
        sources.iter().enumerate().filter_map(value).collect()
    }

    /// `tensor`, repeated to the shape of `id` if it is smaller.
    fn broadcast(&mut self, id: NodeId, suffix: Option<&str>, tensor: IntTensor) -> IntTensor {
        let shape = self.real[id].shape;
        if self.graph[tensor.node].shape == shape {
            return tensor;
        }
        let mut code = IntegerCode::default();
        code.copy(&tensor.operand(0, shape), tensor.quantization.bits);
        self.add(id, suffix, Op::Map(code.expr), tensor.quantization, &[tensor.node])
    }
}

fn has_finite_constants(expr: &Expr) -> bool {
    expr.steps.iter().flat_map(|step| step.operands()).all(|operand| match operand {
        Operand::Scalar(value) => value.is_finite(),
        Operand::Channel(values) => values.iter().all(|value| value.is_finite()),
        Operand::Input(_) | Operand::Step(_) => true,
    })
}
