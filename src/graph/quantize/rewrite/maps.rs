//! Element-wise nodes, with the layers whose sums they round.

use super::sums::Layer;
use super::{Form, Rewrite, Rewritten, Tensor};
use crate::graph::quantize::affine::Affine;
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::{FixedPoint, Goal, Writer};
use crate::graph::quantize::requantize::Tuning;
use crate::graph::quantize::steps::Steps;
use crate::graph::quantize::{Precision, Refusal, ranges, scales};
use crate::graph::{ChannelReduction, Expr, NodeId, Op, Operand, PoolKind, Quantization, Step};

/// What an integer expression reads.
pub enum Source {
    Tensor(Tensor),
    /// This real layer, which is built once the expression has tuned it.
    Layer(NodeId),
}

impl Source {
    fn is_equalized(&self) -> bool {
        matches!(self, Self::Tensor(tensor) if tensor.equalization.is_some())
    }
}

impl Rewrite<'_> {
    /// The layer whose accumulator a map reads directly. Of several it takes the widest window.
    pub(super) fn fused_layer(&self, map: NodeId) -> Option<NodeId> {
        let real = self.real;
        let operands = if matches!(real[map].op, Op::Map(_)) { real.operands(map) } else { vec![] };
        let layers = operands.iter().filter_map(|&id| {
            let taps = match &real[id].op {
                Op::Linear(layer) => layer.window.taps(),
                Op::ReduceChannels(ChannelReduction::Mean) if !self.is_mixed() => 0,
                _ => return None,
            };
            let is_private = real.consumers(id) == [map]
                && operands.iter().filter(|&&operand| operand == id).count() == 1
                && self.is_free(id);
            (is_private && real[id].shape == real[map].shape).then_some((taps, id))
        });
        layers.max().map(|(_, id)| id)
    }

    /// Whether nothing but its readers decides a node's form.
    pub(super) fn is_free(&self, id: NodeId) -> bool {
        !self.real.is_output(id) && scales::stated(self.real, id).is_none()
    }

    pub(super) fn map(&mut self, id: NodeId, expr: &Expr) -> Rewritten {
        if !has_finite_constants(expr) {
            return Err(Refusal::NotFinite(id));
        }
        let fused = self.fused_layer(id);
        let mut sources = Vec::new();
        for operand in self.real.operands(id) {
            if expr.steps.iter().any(Step::is_function) {
                self.require_range(operand)?;
            }
            sources.push(if fused == Some(operand) {
                Source::Layer(operand)
            } else {
                Source::Tensor(self.own(operand)?)
            });
        }
        let form = self.map_form(id, expr, &sources);
        self.expression(id, None, expr, &sources, form)
    }

    fn map_form(&self, id: NodeId, expr: &Expr, sources: &[Source]) -> Form {
        let real = self.real;
        let is_sum = |&reader: &NodeId| {
            use {ChannelReduction::Mean, PoolKind::Sum};
            matches!(real[reader].op, Op::ReduceChannels(Mean) | Op::Pool(Sum, _))
        };
        // The squares in a variance span twice the bits of their values.
        let is_summed_product = expr.steps.last().is_some_and(Step::is_product)
            && real.consumers(id).iter().all(is_sum);
        match (self.goals[id.index()], sources) {
            _ if self.is_mixed() && is_summed_product && self.is_free(id) => Goal::Exact.into(),
            (None, &[Source::Tensor(Tensor { quantization, .. })])
                if quantization.bits == 8 && scales::only_selects(real, id, quantization) =>
            {
                Goal::Given(quantization).into()
            }
            _ => self.form(id),
        }
    }

    /// `source`, which holds the value of `id`, in another form.
    pub(super) fn rounded(&mut self, id: NodeId, source: Source, form: Form) -> Rewritten {
        self.expression(id, Some("requantize"), &Expr::default(), &[source], form)
    }

    fn expression(
        &mut self,
        id: NodeId,
        suffix: Option<&str>,
        expr: &Expr,
        sources: &[Source],
        form: Form,
    ) -> Rewritten {
        let mut layer = None;
        for source in sources {
            if let Source::Layer(id) = *source {
                layer = Some(self.layer(id)?);
            }
        }
        let precision = self.precision(id, sources, layer.as_ref());
        let values = self.operand_values(id, expr, sources, layer.as_ref(), precision);
        let name = &self.real[id].name;
        let reach = |step| ranges::reach(self.terms.ranges, &ranges::step_key(name, step));
        let reaches = match precision {
            Precision::Mixed => (0..expr.steps.len()).map(reach).collect(),
            Precision::Bytes => Vec::new(),
        };
        let Form { goal, equalization } = form;
        let is_fine = self.carriers.contains_key(&id)
            || scales::refined_bits(self.terms, name) == Some(32)
            || matches!(goal, Goal::Given(Quantization { bits: 32, .. }));
        let writer = match equalization {
            Some(own) => Writer::equalizing(self.equalizations[own].clone()),
            None if is_fine || sources.iter().any(Source::is_equalized) => {
                Writer::equalizing(Equalization::neutral(self.real[id].shape.c))
            }
            None => Writer::new(precision),
        };
        let FixedPoint { expr, result, quantization, tuning } =
            writer.write(expr, values, &reaches, goal).ok_or(Refusal::Overflow(id))?;
        if let (Operand::Input(place), true) = (&result.operand, expr.steps.is_empty())
            && let Source::Tensor(tensor) = sources[*place]
        {
            let tensor = self.broadcast(id, suffix, Tensor { quantization, ..tensor });
            return Ok(Tensor { equalization, ..tensor });
        }

        let tuning = tuning.unwrap_or_else(|| Tuning::unchanged(self.real[id].shape.c));
        let sum = layer.map(|layer| self.add_layer(&layer, &tuning));
        let node = |source: &Source| match source {
            Source::Tensor(tensor) => Some(tensor.node),
            Source::Layer(_) => sum,
        };
        let operands: Vec<_> = sources.iter().filter_map(node).collect();
        let tensor = self.add(id, suffix, Op::Map(expr), quantization, &operands);
        Ok(self.bounded(Tensor { equalization, ..tensor }, result.hull()))
    }

    /// In a graph of bytes, only the expressions beside a refined tensor pay for more precision.
    fn precision(&self, id: NodeId, sources: &[Source], layer: Option<&Layer>) -> Precision {
        let refinements = self.terms.refinements;
        let is_wide = |tensor: &Tensor| tensor.quantization.bits > 8;
        let reads_refined = |source: &Source| match source {
            Source::Tensor(tensor) => is_wide(tensor) || source.is_equalized(),
            Source::Layer(_) => layer.is_some_and(|layer| is_wide(&layer.input)),
        };
        let is_beside = refinements.contains_key(&self.real[id].name)
            || (!refinements.is_empty() && sources.iter().any(reads_refined));
        if is_beside { Precision::Mixed } else { self.terms.precision }
    }

    fn operand_values(
        &self,
        id: NodeId,
        expr: &Expr,
        sources: &[Source],
        layer: Option<&Layer>,
        precision: Precision,
    ) -> Vec<Affine> {
        let origins = if expr.steps.is_empty() { vec![id] } else { self.real.operands(id) };
        let value = |(place, source): (usize, &Source)| {
            let reach = ranges::reach(self.terms.ranges, &self.real[origins[place]].name);
            let value = match source {
                Source::Tensor(tensor) => {
                    let Quantization { scale, zero_point, .. } = tensor.quantization;
                    let integer = tensor.operand(place, self.real[id].shape);
                    let held = Affine::of_integer(integer, scale.into(), zero_point);
                    self.equalization(*tensor).into_iter().fold(held, |held, own| own.undone(held))
                }
                Source::Layer(_) => layer?.value(Operand::Input(place)),
            };
            Some(match (source, reach) {
                _ if precision == Precision::Mixed => Affine { reach, ..value },
                // A sum's worst case is far beyond its usual values, and a product would square
                // that waste of bits.
                (Source::Layer(_), Some(limit)) if expr.steps.iter().any(Step::is_product) => {
                    value.at_least(-limit).at_most(limit)
                }
                _ => value,
            })
        };
        sources.iter().enumerate().filter_map(value).collect()
    }

    /// `tensor`, repeated to the shape of `id` if it is smaller.
    fn broadcast(&mut self, id: NodeId, suffix: Option<&str>, tensor: Tensor) -> Tensor {
        let shape = self.real[id].shape;
        if self.graph[tensor.node].shape == shape {
            return tensor;
        }
        let mut steps = Steps::default();
        steps.copy(&tensor.operand(0, shape), tensor.quantization.bits);
        self.add(id, suffix, Op::Map(steps.expr), tensor.quantization, &[tensor.node])
    }
}

fn has_finite_constants(expr: &Expr) -> bool {
    expr.steps.iter().flat_map(|step| step.operands()).all(|operand| match operand {
        Operand::Scalar(value) => value.is_finite(),
        Operand::Channel(values) => values.iter().all(|value| value.is_finite()),
        Operand::Input(_) | Operand::Step(_) => true,
    })
}
