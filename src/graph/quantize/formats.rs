//! Chooses the width, scale and zero point of each tensor.
//!
//! In order of preference, a tensor gets the quantization that the model states for it; the one
//! into which all its readers would only copy it, which saves a second rounding; or one that covers
//! its calibrated range. Since readers decide, the graph is walked from the outputs back.

use super::fixed_point::{Affine, BoundedInt, FixedPointWriter, Format};
use super::interval::Interval;
use super::quantization::INNER_BITS;
use super::{Precision, QuantizeOptions, RangeKey};
use crate::graph::{ChannelReduction, Graph, NodeId, Op, Operand, PoolKind, Quantization, StepOp};

/// How far a tensor that needs all of its 16 bits reaches beyond what calibration saw.
const TIGHT_HEADROOM: f64 = 1.125;

/// The most demanding matrix work that reads a tensor, directly or after a re-indexing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatrixReader {
    None,
    Crossbars,
    /// A product of two activations. It has no bias to absorb a zero point, so its operands need
    /// symmetric scales.
    Product,
}

/// By node, the format that it is to have if it is rounded. `None` where nothing is known.
pub fn choose(graph: &Graph, options: QuantizeOptions) -> Vec<Option<Format>> {
    let mut chosen = from_model(graph);
    let matrix_readers = matrix_readers(graph);
    for id in graph.order().into_iter().rev() {
        let is_refined = options.refinements.contains_key(&id);
        let joins = |reader, _| {
            !is_refined && joins_whole(graph, reader, id) && !keeps_parts(reader, options)
        };
        chosen[id.index()] = chosen[id.index()]
            .or_else(|| format_of_readers(graph, id, &chosen, joins))
            .or_else(|| calibrated(id, options, matrix_readers[id.index()]));
    }
    chosen
}

/// By node, the formats that follow from the model's own quantizations alone.
pub fn from_model(graph: &Graph) -> Vec<Option<Format>> {
    let mut formats = vec![None; graph.id_bound()];
    for id in graph.order().into_iter().rev() {
        let copies = |reader, first| only_selects(graph, reader, first);
        formats[id.index()] = stated(graph, id)
            .map(Format::Given)
            .or_else(|| format_of_readers(graph, id, &formats, copies));
    }
    formats
}

/// The quantization of the node's readers, if they all have the same and only copy into it.
fn format_of_readers(
    graph: &Graph,
    id: NodeId,
    formats: &[Option<Format>],
    copies: impl Fn(NodeId, Quantization) -> bool,
) -> Option<Format> {
    let readers = if graph.is_output(id) { Vec::new() } else { graph.consumers(id) };
    let first = formats[readers.first()?.index()]?;
    let quantization = first.quantization()?;
    let agrees =
        |&reader: &NodeId| formats[reader.index()] == Some(first) && copies(reader, quantization);
    readers.iter().all(agrees).then_some(Format::Given(quantization))
}

/// Whether the parts of a concatenation are to keep ranges of their own.
pub fn keeps_parts(concat: NodeId, options: QuantizeOptions) -> bool {
    options.refinements.get(&concat).is_some_and(|own| !own.channels.is_empty())
}

pub fn refined_bits(options: QuantizeOptions, id: NodeId) -> Option<u8> {
    options.refinements.get(&id)?.bits
}

/// The format for a calibrated range. Only matrix work gains much from 8 bits, so under mixed
/// precision all other tensors get 16.
fn calibrated(id: NodeId, options: QuantizeOptions, matrix_reader: MatrixReader) -> Option<Format> {
    let QuantizeOptions { ranges, precision, .. } = options;
    let [min, max] = ranges.of_tensor(id)?.map(f64::from);
    let wide = Format::Wide { clip: ranges.clip(RangeKey::Tensor(id)) };
    Some(match precision {
        _ if options.refinements.get(&id).is_some_and(|own| own.tight) => {
            let clip = TIGHT_HEADROOM * max.max(-min);
            let scale = Quantization::covering([-clip, clip], INNER_BITS).scale;
            Format::Given(Quantization { scale, zero_point: 0, bits: INNER_BITS })
        }
        _ if refined_bits(options, id).is_some() => wide,
        Precision::Mixed if matrix_reader == MatrixReader::None || ranges.has_outliers(id) => wide,
        Precision::Mixed if matrix_reader == MatrixReader::Product => {
            Format::Given(Quantization::symmetric(max.max(-min), 8))
        }
        _ => Format::Given(Quantization::covering([min, max], 8)),
    })
}

fn matrix_readers(graph: &Graph) -> Vec<MatrixReader> {
    let mut matrix_readers = vec![MatrixReader::None; graph.id_bound()];
    for id in graph.order().into_iter().rev() {
        let of_reader = |reader: NodeId| match graph[reader].op {
            Op::Linear(_) => MatrixReader::Crossbars,
            Op::Product => MatrixReader::Product,
            Op::Concat(_) | Op::Gather(_) | Op::Pool(PoolKind::Max, _) => {
                matrix_readers[reader.index()]
            }
            _ => MatrixReader::None,
        };
        matrix_readers[id.index()] =
            graph.consumers(id).into_iter().map(of_reader).fold(MatrixReader::None, Ord::max);
    }
    matrix_readers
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
            // Write the expression for that quantization, and see whether only clamps come out.
            let bounds = vec![Interval::of_width(quantization.bits); graph[id].shape.c];
            let integer =
                BoundedInt { operand: Operand::Input(0), bits: quantization.bits, bounds };
            let operand =
                Affine::of_integer(integer, quantization.scale.into(), quantization.zero_point);
            let writer = FixedPointWriter::new(Precision::EightBit);
            writer.write(expr, vec![operand], &[], Format::Given(quantization)).is_some_and(
                |fixed| {
                    let mut ops = fixed.expr.steps.iter().map(|step| step.op);
                    ops.all(|op| matches!(op, StepOp::AtLeast(_) | StepOp::AtMost(_)))
                },
            )
        }
        _ => false,
    }
}

/// Whether `reader` is a concatenation that takes all channels of `part`.
fn joins_whole(graph: &Graph, reader: NodeId, part: NodeId) -> bool {
    let Op::Concat(channels) = &graph[reader].op else { return false };
    let mut parts = graph.operands(reader).into_iter().zip(channels);
    parts.any(|(operand, channels)| operand == part && channels.len() == graph[part].shape.c)
}
