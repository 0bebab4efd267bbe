//! Chooses the width, scale and zero point of each tensor.

use super::affine::Affine;
use super::fixed_point::{Goal, INNER_BITS, Writer};
use super::interval::Interval;
use super::steps::Integer;
use super::{Precision, Terms, ranges};
use crate::graph::{ChannelReduction, Graph, NodeId, Op, Operand, PoolKind, Quantization, StepOp};

/// How far a tensor that needs all of its 16 bits reaches beyond what calibration saw.
const TIGHT_HEADROOM: f64 = 1.125;

impl Quantization {
    /// The finest quantization of `bits` bits that holds a range, and zero exactly.
    pub(super) fn covering([min, max]: [f64; 2], bits: u8) -> Self {
        let width = Interval::of_width(bits);
        let min = min.min(0.0);
        let max = max.max(0.0);
        let steps = (width.max - width.min) as f64;
        let scale = Some(((max - min) / steps) as f32).filter(|scale| scale.is_normal());
        let scale = scale.unwrap_or((1.0 / steps) as f32);
        let zero_point = width.min as f64 - (min / f64::from(scale)).round();
        Self { scale, zero_point: zero_point.min(width.max as f64) as i32, bits }
    }

    /// One with no zero point. At 16 bits its scale is a power of two, so that a change from one
    /// such scale to another is only a shift.
    pub(super) fn symmetric(magnitude: f64, bits: u8) -> Self {
        let finest = Self::covering([-magnitude, magnitude], bits).scale;
        let scale = if bits == 8 { finest } else { finest.log2().ceil().exp2() };
        Self { scale, zero_point: 0, bits }
    }

    /// The nearest integer. Ties go to the even one, as in ONNX.
    pub fn quantize(self, value: f32) -> i32 {
        let width = Interval::of_width(self.bits);
        let steps = (value / self.scale).round_ties_even() as i64;
        steps.saturating_add(self.zero_point.into()).clamp(width.min, width.max) as i32
    }

    /// The least and the greatest value that it can stand for.
    pub fn range(self) -> [f64; 2] {
        let Interval { min, max } = Interval::of_width(self.bits);
        [min, max].map(|end| self.dequantize(end as i32).into())
    }

    pub fn dequantize(self, integer: i32) -> f32 {
        (i64::from(integer) - i64::from(self.zero_point)) as f32 * self.scale
    }
}

/// The matrix work that reads a tensor, as it is or re-indexed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    None,
    Crossbars,
    /// It has no bias in which to hide a zero point.
    Product,
}

/// For each node, the form that it should have if it is rounded.
pub fn choose(graph: &Graph, terms: Terms) -> Vec<Option<Goal>> {
    let mut chosen = from_model(graph);
    let demands = demands(graph);
    for id in graph.order().into_iter().rev() {
        let name = &graph[id].name;
        let is_refined = terms.refinements.contains_key(name);
        let joins = |reader, _| {
            !is_refined && joins_whole(graph, reader, id) && !keeps_parts(graph, reader, terms)
        };
        chosen[id.index()] = chosen[id.index()]
            .or_else(|| agreed(graph, id, &chosen, joins))
            .or_else(|| calibrated(name, terms, demands[id.index()]));
    }
    chosen
}

/// The forms that follow from the quantizations that the model states.
pub fn from_model(graph: &Graph) -> Vec<Option<Goal>> {
    let mut goals = vec![None; graph.id_bound()];
    for id in graph.order().into_iter().rev() {
        let copies = |reader, wish| only_selects(graph, reader, wish);
        goals[id.index()] =
            stated(graph, id).map(Goal::Given).or_else(|| agreed(graph, id, &goals, copies));
    }
    goals
}

/// A tensor that its readers only copy into one quantization is best made in it.
fn agreed(
    graph: &Graph,
    id: NodeId,
    wishes: &[Option<Goal>],
    copies: impl Fn(NodeId, Quantization) -> bool,
) -> Option<Goal> {
    let readers = if graph.is_output(id) { Vec::new() } else { graph.consumers(id) };
    let wish = wishes[readers.first()?.index()]?;
    let quantization = wish.quantization()?;
    let agrees =
        |&reader: &NodeId| wishes[reader.index()] == Some(wish) && copies(reader, quantization);
    readers.iter().all(agrees).then_some(Goal::Given(quantization))
}

/// Whether the parts of a concatenation are to keep ranges of their own.
pub fn keeps_parts(graph: &Graph, concat: NodeId, terms: Terms) -> bool {
    terms.refinements.get(&graph[concat].name).is_some_and(|own| !own.channels.is_empty())
}

pub fn refined_bits(terms: Terms, name: &str) -> Option<u8> {
    terms.refinements.get(name)?.bits
}

/// Only matrix work gains much from 8 bits, so under mixed precision all other tensors get 16.
fn calibrated(name: &str, terms: Terms, demand: Demand) -> Option<Goal> {
    let Terms { ranges, precision, .. } = terms;
    let [min, max] = ranges.get(name)?.map(f64::from);
    let wide = Goal::Wide { reach: ranges::reach(ranges, name) };
    Some(match precision {
        _ if terms.refinements.get(name).is_some_and(|own| own.tight) => {
            let reach = TIGHT_HEADROOM * max.max(-min);
            let scale = Quantization::covering([-reach, reach], INNER_BITS).scale;
            Goal::Given(Quantization { scale, zero_point: 0, bits: INNER_BITS })
        }
        _ if refined_bits(terms, name).is_some() => wide,
        Precision::Mixed if demand == Demand::None || ranges::has_outliers(ranges, name) => wide,
        Precision::Mixed if demand == Demand::Product => {
            Goal::Given(Quantization::symmetric(max.max(-min), 8))
        }
        _ => Goal::Given(Quantization::covering([min, max], 8)),
    })
}

fn demands(graph: &Graph) -> Vec<Demand> {
    let mut demands = vec![Demand::None; graph.id_bound()];
    for id in graph.order().into_iter().rev() {
        let of_reader = |reader: NodeId| match graph[reader].op {
            Op::Linear(_) => Demand::Crossbars,
            Op::Product => Demand::Product,
            Op::Concat(_) | Op::Gather(_) | Op::Pool(PoolKind::Max, _) => demands[reader.index()],
            _ => Demand::None,
        };
        demands[id.index()] =
            graph.consumers(id).into_iter().map(of_reader).fold(Demand::None, Ord::max);
    }
    demands
}

impl Goal {
    /// For a tensor that no expression makes, and whose scale is therefore free.
    pub fn quantization(self) -> Option<Quantization> {
        match self {
            Goal::Given(quantization) => Some(quantization),
            Goal::Wide { reach } => Some(Quantization::symmetric(reach?, INNER_BITS)),
            Goal::Exact => None,
        }
    }
}

/// The quantization that the model itself gives a tensor.
pub fn stated(graph: &Graph, id: NodeId) -> Option<Quantization> {
    graph[id].value.as_ref()?.quantization
}

/// Whether a node only copies, compares and clamps values of this quantization.
pub fn only_selects(graph: &Graph, id: NodeId, quantization: Quantization) -> bool {
    match &graph[id].op {
        Op::Concat(_) | Op::Gather(_) => true,
        Op::Pool(kind, _) => *kind == PoolKind::Max,
        Op::ReduceChannels(reduction) => *reduction == ChannelReduction::Max,
        Op::Map(expr) if expr.steps.iter().any(|step| step.is_function()) => false,
        Op::Map(expr) if graph.operands(id).len() == 1 => {
            let bounds = vec![Interval::of_width(quantization.bits); graph[id].shape.c];
            let integer = Integer { operand: Operand::Input(0), bits: quantization.bits, bounds };
            let operand =
                Affine::of_integer(integer, quantization.scale.into(), quantization.zero_point);
            let writer = Writer::new(Precision::Bytes);
            writer.write(expr, vec![operand], &[], Goal::Given(quantization)).is_some_and(|fixed| {
                let mut ops = fixed.expr.steps.iter().map(|step| step.op);
                ops.all(|op| matches!(op, StepOp::AtLeast(_) | StepOp::AtMost(_)))
            })
        }
        _ => false,
    }
}

fn joins_whole(graph: &Graph, reader: NodeId, part: NodeId) -> bool {
    let Op::Concat(channels) = &graph[reader].op else { return false };
    let mut parts = graph.operands(reader).into_iter().zip(channels);
    parts.any(|(operand, channels)| operand == part && channels.len() == graph[part].shape.c)
}
