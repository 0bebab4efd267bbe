//! Long reductions, done in rounds so that cores share them and their steps fit a scratchpad.
//!
//! One task makes all of one result, so a global pool would fetch a whole image to one core. Instead a
//! first round, a layer of its own, reduces short runs on many cores, and the original layer reduces those
//! results. A reduction over more channels than a scratchpad holds is split in the same way.

use crate::graph::{
    Axis, ChannelReduction, Element, Expr, Operand, PoolKind, Shape, Step, StepOp, Window,
};
use crate::spatial::layout::footprint;
use crate::spatial::{HEAD, Head, Layer, Network, Tile, factors, pieces};

/// A pool over a whole axis longer than this takes rounds.
const LONGEST_POOL: usize = 8;

/// The first round of `layer`, if it needs several. `layer` is left to do the rest, and the caller
/// makes the round its source.
pub fn split_off(layer: &mut Layer, network: &Network, capacity: usize) -> Option<Layer> {
    match layer.head {
        Head::Pool(kind, window) => pool_round(layer, kind, window),
        Head::ReduceChannels { reduction, span }
            if footprint::of_vector_task(network, layer, Tile::ELEMENT) > capacity =>
        {
            let fitting =
                capacity / factors::TASKS_PER_SCRATCHPAD / 2 / network.bytes_of(layer.head_element);
            channel_round(layer, reduction, span, fitting.max(2))
        }
        _ => None,
    }
}

fn pool_round(layer: &mut Layer, kind: PoolKind, mut rest: Window) -> Option<Layer> {
    let mut shape = layer.sources[0].shape;
    let first = Window {
        y: shorten(&mut rest.y, &mut shape.h, layer.shape.h),
        x: shorten(&mut rest.x, &mut shape.w, layer.shape.w),
    };
    layer.head = Head::Pool(kind, rest);
    if first == Window::POINT {
        return None;
    }
    Some(round(layer, Head::Pool(kind, first), shape))
}

/// Takes a first round off a long window that covers a whole axis, and gives its window. `rest` and
/// `size` become those of what is left. Any other axis is left whole to the last round.
fn shorten(rest: &mut Axis, size: &mut usize, outputs: usize) -> Axis {
    let is_whole = outputs == 1 && rest.dilation == 1 && rest.taps >= *size + rest.pad;
    if !is_whole || *size <= LONGEST_POOL {
        return Axis::POINT;
    }
    let taps = if *size > 4 * LONGEST_POOL { LONGEST_POOL } else { LONGEST_POOL / 2 };
    *size = size.div_ceil(taps);
    *rest = Axis { taps: *size, ..Axis::POINT };
    Axis { taps, stride: taps, ..Axis::POINT }
}

fn channel_round(
    layer: &mut Layer,
    reduction: ChannelReduction,
    channels: usize,
    longest: usize,
) -> Option<Layer> {
    // An integer mean rounds down, and so cannot be taken in parts.
    let is_mean = reduction == ChannelReduction::Mean;
    if channels <= longest || (is_mean && layer.head_element != Element::Real) {
        return None;
    }
    let parts = channels.div_ceil(longest);
    let span = channels.div_ceil(parts);
    let head = Head::ReduceChannels { reduction, span };
    let mut first = round(layer, head, Shape { c: parts, ..layer.shape });
    // The last part is shorter, so a plain mean of the means would weigh it too much.
    if is_mean && !channels.is_multiple_of(span) {
        let weight = |part: std::ops::Range<usize>| (part.len() * parts) as f64 / channels as f64;
        first.tail.steps.push(Step {
            op: StepOp::Mul,
            left: Operand::Input(HEAD),
            right: Some(Operand::Channel(pieces(0..channels, span).map(weight).collect())),
            element: Element::Real,
            requires: None,
        });
    }
    layer.head = Head::ReduceChannels { reduction, span: parts };
    Some(first)
}

fn round(layer: &Layer, head: Head, shape: Shape) -> Layer {
    Layer {
        name: format!("{}.partial", layer.name),
        origins: layer.origins.clone(),
        head,
        head_element: layer.head_element,
        tail: Expr::default(),
        sources: vec![layer.sources[0].clone()],
        head_sources: 1,
        shape,
        element: layer.head_element,
        value: None,
    }
}
