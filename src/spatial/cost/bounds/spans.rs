//! A bound for a step, whose layers cannot overlap much.
//!
//! The longest chain takes each layer to be done in an instant, and the other bounds take all layers
//! to run at once. But no work of a layer starts before an element of its operand exists, and where
//! a tensor has one position, a layer that sums over it ends nothing before its last element. So
//! each layer gets two times that no mapping beats, for its first element and for its last.

use super::dependencies::reads_every_element;
use super::throughput::{LONG, Loads};
use super::{Workload, fewest_taps};
use crate::graph::ChannelReduction;
use crate::spatial::{ByLayer, HEAD, Head, Layer, Source};
use pimc_target::{Operation, Widths};

/// When the earliest element of a tensor can exist, and when all can.
#[derive(Clone, Copy, Default)]
struct Span {
    first: f64,
    last: f64,
}

/// The same for an operand, which may join several tensors.
struct Operand {
    /// When it has an element of any of them, and when one of each.
    any: f64,
    each: f64,
    all: f64,
}

impl Workload<'_> {
    pub(super) fn layers_in_turn(&self, loads: &Loads) -> f64 {
        let mut spans = ByLayer::<Span>::new();
        for (id, layer) in self.network.layers.iter_enumerated() {
            let operands =
                Vec::from_iter(layer.sources.iter().map(|own| self.operand(own, &spans)));
            let work =
                loads.least_of(id).max(self.global_port(layer, self.network.result_bytes(layer)));
            spans.push(self.span(layer, &operands, work.max(self.product_ns(layer))));
        }
        spans.iter().map(|span| span.last).fold(0.0, f64::max)
    }

    fn operand(&self, source: &Source, spans: &ByLayer<Span>) -> Operand {
        let firsts = || source.parts.iter().map(|part| spans[part.layer].first);
        let each = firsts().fold(0.0, f64::max);
        let whole = source
            .parts
            .iter()
            .filter(|part| part.channels.len() == self.network[part.layer].shape.c);
        let all = whole.map(|part| spans[part.layer].last).fold(each, f64::max);
        Operand { any: firsts().fold(each, f64::min), each, all }
    }

    /// `work` is the layer's time if the whole chip does nothing else.
    fn span(&self, layer: &Layer, operands: &[Operand], work: f64) -> Span {
        let (of_head, of_tail) = operands.split_at(layer.head_sources);
        let head = self.head_span(layer, of_head);
        let steps = if layer.head_sources > 0 { self.steps_after(layer, HEAD) } else { 0.0 };
        let mut span = Span { first: head.first + steps, last: head.last + steps };
        for (nth, operand) in (layer.head_sources..).zip(of_tail) {
            let steps = self.steps_after(layer, nth);
            span.first = span.first.max(operand.any + steps);
            span.last = span.last.max(operand.all + steps);
        }
        // A step of the tail may work on its other operands alone.
        let of_head = of_head.iter().map(|operand| operand.any).reduce(match layer.head {
            Head::Product => f64::max,
            _ => f64::min,
        });
        let start = of_head.into_iter().chain(of_tail.iter().map(|operand| operand.any));
        let start = start.reduce(f64::min).filter(|_| !may_read_nothing(layer)).unwrap_or(0.0);
        Span { last: span.last.max(span.first).max(start + work), ..span }
    }

    fn head_span(&self, layer: &Layer, operands: &[Operand]) -> Span {
        if may_read_nothing(layer) {
            return Span::default();
        }
        let latest = |time: fn(&Operand) -> f64| operands.iter().map(time).fold(0.0, f64::max);
        let channels = layer.sources.first().map_or(0, |source| source.shape.c);
        let start = match &layer.head {
            Head::Gather(_) => operands.iter().map(|own| own.any).reduce(f64::min).unwrap_or(0.0),
            _ if sums_all_channels(layer, channels) => latest(|own| own.each),
            _ => latest(|own| own.any),
        };
        let reads_all = match &layer.head {
            Head::Gather(gather) => gather.is_permutation(),
            _ => reads_every_element(layer),
        };
        let reduction = self.reduction_ns(layer);
        let after_last = self.head_step(layer).max(reduction);
        let mut first = start + self.one_element(layer).max(reduction);
        let last = if reads_all { latest(|own| own.all) + after_last } else { 0.0 };
        let has_one_position = layer.sources.first().is_some_and(|own| own.shape.positions() == 1);
        if reads_all && has_one_position && sums_all_channels(layer, channels) {
            first = first.max(operands[0].all + after_last);
        }
        Span { first, last }
    }

    /// No mapping shares out the reduction of one position, and its first instruction reads it all.
    fn reduction_ns(&self, layer: &Layer) -> f64 {
        let element = layer.head_element;
        match layer.head {
            // The last span of a long position may be short.
            Head::ReduceChannels { span, .. } if span < layer.sources[0].shape.c => 0.0,
            Head::ReduceChannels { reduction: ChannelReduction::Mean, span: len @ 2.. } => {
                let widths = Widths::both(self.network.bits_of(element));
                self.costs().phases(Operation::Mean { len, stride: 1, widths }).total().ns()
            }
            Head::ReduceChannels { reduction: ChannelReduction::Max, span } => {
                let lens =
                    std::iter::successors(Some(span), |&len| (len > 1).then(|| len.div_ceil(2)));
                lens.skip(1).map(|len| self.elementwise(2, len, element).total().ns()).sum()
            }
            _ => 0.0,
        }
    }

    /// The time of a product's head on all vector units, by the quicker of its two kernels.
    fn product_ns(&self, layer: &Layer) -> f64 {
        let (Head::Product, Some(left)) = (&layer.head, layer.sources.first()) else { return 0.0 };
        let len = left.shape.c;
        let widths = Widths::both(self.network.bits_of(left.element));
        let by_dot = self.costs().phases(Operation::Dot { len, widths }).total().ns();
        let each_step = self.elementwise(2, LONG, left.element).total().ns() / LONG as f64;
        let each = by_dot.min((2 * len - 1) as f64 * each_step);
        layer.shape.elements() as f64 * each / self.cores()
    }
}

/// Whether each result of the head depends on all the `channels` of a position.
fn sums_all_channels(layer: &Layer, channels: usize) -> bool {
    match &layer.head {
        Head::Linear(linear, _) => linear.groups == 1,
        Head::ReduceChannels { span, .. } => *span == channels,
        other => matches!(other, Head::Product),
    }
}

/// Whether some of the head's results may depend on none of its latest operands.
fn may_read_nothing(layer: &Layer) -> bool {
    match &layer.head {
        Head::Gather(gather) => gather.has_holes(),
        Head::Linear(..) => fewest_taps(layer) == 0,
        other => matches!(other, Head::WriteState { .. }),
    }
}
