//! Proves that no integer of a quantized graph leaves its width, whatever the input.
//!
//! It reads only the finished graph and its rounded weights, and trusts none of the estimates from
//! which the graph was made.

use super::filter::signed_sums;
use super::interval::Interval;
use crate::graph::{Element, Expr, Graph, Linear, NodeId, Op, Operand, PoolKind, StepOp};
use rayon::prelude::*;

/// One interval for each channel.
type Bounds = Vec<Interval>;

/// The first node that some input can make overflow, if there is one.
pub fn first_overflow(graph: &Graph) -> Option<NodeId> {
    let mut known: Vec<Bounds> = vec![Vec::new(); graph.id_bound()];
    for id in graph.order() {
        let operands = graph.operands(id);
        let operands: Vec<_> = operands.iter().map(|id| &known[id.index()][..]).collect();
        match bounds(graph, id, &operands) {
            Some(bounds) => known[id.index()] = bounds,
            None => return Some(id),
        }
    }
    None
}

/// The node's bounds, given its operands'. `None` if it can overflow.
fn bounds(graph: &Graph, id: NodeId, operands: &[&[Interval]]) -> Option<Bounds> {
    let node = &graph[id];
    let Element::Int(bits) = node.element else { return None };
    let channels = 0..node.shape.c;
    let hull = |bounds: &[Interval]| Interval::hull(bounds.iter().copied());
    let bounds: Bounds = match &node.op {
        Op::Linear(layer) => {
            let depth = operands[0].len() / layer.groups;
            let others = [0, layer.padding.into()].map(Interval::point);
            let input = Interval::hull(operands[0].iter().copied().chain(others));
            channels
                .into_par_iter()
                .map(|output| sum(layer, input, depth, output))
                .collect::<Option<_>>()?
        }
        Op::Pool(PoolKind::Sum, window) => {
            let taps = Interval { min: 1, max: window.taps() as i64 };
            operands[0].iter().map(|tap| tap.times(taps)).collect()
        }
        Op::Map(expr) => {
            let widths: Vec<_> = graph.operands(id).iter().map(|&id| graph[id].element).collect();
            let result = |channel| expression(expr, operands, &widths, channel);
            channels.map(result).collect::<Option<_>>()?
        }
        Op::Constant(values) => {
            let points = values.iter().map(|&value| Interval::point(value as i64));
            vec![Interval::hull(points); node.shape.c]
        }
        Op::Concat(parts) if let [only] = &parts[..] => operands[0][only.clone()].to_vec(),
        // These only select among values of their own width.
        Op::Input | Op::Pool(PoolKind::Max, _) | Op::Concat(_) | Op::Gather(_) => {
            vec![Interval::of_width(bits); node.shape.c]
        }
        Op::ReduceChannels(_) => vec![hull(operands[0])],
        Op::Product => {
            let terms = Interval { min: 1, max: operands[0].len() as i64 };
            vec![hull(operands[0]).times(hull(operands[1])).times(terms); node.shape.c]
        }
    };
    bounds.iter().all(|channel| channel.fits(bits)).then_some(bounds)
}

/// The bounds of one output channel of a layer. Each product's range holds zero, so the whole sum's
/// range holds that of every partial sum, in any order. The bias may be added to any of them.
fn sum(layer: &Linear, input: Interval, depth: usize, output: usize) -> Option<Interval> {
    let [positive, negative] = signed_sums(layer, depth, output);
    let products = |weights| input.times(Interval::point(weights));
    let products = products(positive).plus(products(negative));
    let bias = layer.bias.as_ref().map_or(0, |bias| bias[output] as i64);
    products.fits(32).then(|| products.plus(Interval::point(bias)))
}

/// The bounds of one channel of an expression, whose operands have these `widths`.
pub(super) fn expression(
    expr: &Expr,
    operands: &[&[Interval]],
    widths: &[Element],
    channel: usize,
) -> Option<Interval> {
    let mut results: Vec<Interval> = Vec::with_capacity(expr.steps.len());
    for step in &expr.steps {
        let bounds_of = |operand: &Operand| match operand {
            Operand::Input(place) => operands[*place][channel.min(operands[*place].len() - 1)],
            Operand::Step(index) => results[*index],
            Operand::Scalar(value) => Interval::point(*value as i64),
            Operand::Channel(values) => Interval::point(values[channel] as i64),
        };
        let read = step.operands().find_map(|operand| match operand {
            Operand::Input(place) => Some(widths[*place]),
            Operand::Step(index) => Some(expr.steps[*index].element),
            Operand::Scalar(_) | Operand::Channel(_) => None,
        });
        let (Element::Int(read), Element::Int(written)) = (read?, step.element) else {
            return None;
        };
        let left = bounds_of(&step.left);
        let right = step.right.as_ref().map_or(left, bounds_of);
        let result = left.after(step.op, right, written);
        let shifts_left = step.op == StepOp::ShiftRight && right.min < 0;
        if shifts_left || !(left.fits(read) && right.fits(read) && result.fits(written)) {
            return None;
        }
        results.push(result);
    }
    results.pop()
}
