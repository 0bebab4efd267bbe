//! Checks the invariants on which later stages rely:
//!
//! - names are unique, no shape is empty, and every node leads to an output;
//! - each primitive has the operands, shapes and table sizes that [`Op`] describes;
//! - a step reads only inputs that exist and earlier steps, and not only constants;
//! - weights, ports and views stay inside their storage, and each input node has one port.

use super::{Axis, Expr, Function, Graph, Linear, NodeId, Op, Operand, Shape, StepOp, View};
use pimc_base::{Error, Result};
use rustc_hash::FxHashSet;

/// Fails with [`Error::Internal`] at the first node that breaks one.
pub fn verify(graph: &Graph) -> Result<()> {
    let mut names = FxHashSet::default();
    let inputs: FxHashSet<_> = graph.inputs.iter().map(|port| port.node).collect();
    let outputs: FxHashSet<_> = graph.outputs.iter().map(|port| port.node).collect();
    let locate = |id: NodeId, finding: Finding| {
        finding.map_err(|what| Error::Internal(format!("{id} ({}): {what}", graph[id].name)))
    };
    for id in graph.order() {
        let node = &graph[id];
        let is_used = outputs.contains(&id) || !graph.consumers(id).is_empty();
        let finding = ensure(names.insert(&node.name), "its name is not unique")
            .and(ensure(is_used, "nothing uses it"))
            .and(ensure(matches!(node.op, Op::Input) == inputs.contains(&id), "wrong input port"))
            .and(ensure(node.shape.elements() > 0, "it is empty"))
            .and_then(|()| primitive(graph, id))
            .and_then(|()| node.value.iter().try_for_each(|value| view(value, node.shape)));
        locate(id, finding)?;
    }
    let mut ports = graph.inputs.iter().chain(&graph.outputs);
    ports.try_for_each(|port| locate(port.node, view(&port.view, graph[port.node].shape)))
}

/// One check's outcome. The error says what is wrong with the node.
type Finding = std::result::Result<(), &'static str>;

fn ensure(holds: bool, otherwise: &'static str) -> Finding {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn view(view: &View, shape: Shape) -> Finding {
    ensure(view.shape.len() == view.strides.len(), "a view lacks a stride")?;
    ensure(last_offset(&view.shape, &view.strides) < shape.elements(), "a view reaches outside it")
}

fn last_offset(sizes: &[usize], strides: &[usize]) -> usize {
    sizes.iter().zip(strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum()
}

fn primitive(graph: &Graph, id: NodeId) -> Finding {
    let shape = graph[id].shape;
    let operands: Vec<_> = graph.operands(id).iter().map(|&operand| graph[operand].shape).collect();
    let fits = |holds| ensure(holds, "its shape does not follow from its operands'");
    match (&graph[id].op, &*operands) {
        (Op::Input, []) => Ok(()),
        (Op::Constant(values), []) => fits(values.len() == shape.elements()),
        (Op::Linear(layer), &[input]) => fits(input.n == shape.n).and(linear(layer, input, shape)),
        (Op::Pool(_, window), &[input]) => {
            fits((input.n, input.c) == (shape.n, shape.c))?;
            let touches = |axis: Axis, size, count| (0..count).all(|o| axis.inside(o, size) > 0);
            let inside = touches(window.y, input.h, shape.h) && touches(window.x, input.w, shape.w);
            ensure(inside, "a window has no tap inside the input")
        }
        (Op::ReduceChannels(_), &[input]) => fits(shape == Shape { c: 1, ..input }),
        (Op::Map(expr), [_, ..]) => {
            let mut sizes = operands.iter().flat_map(|o| o.dims().into_iter().zip(shape.dims()));
            fits(sizes.all(|(size, whole)| size == whole || size == 1))?;
            steps(expr, operands.len(), shape.c)
        }
        (Op::Concat(ranges), [_, ..]) if ranges.len() == operands.len() => {
            fits(ranges.iter().map(|range| range.len()).sum::<usize>() == shape.c)?;
            fits(operands.iter().zip(ranges).all(|(&operand, range)| {
                Shape { c: shape.c, ..operand } == shape
                    && range.end <= operand.c
                    && !range.is_empty()
            }))
        }
        (Op::Gather(rule), [_, ..]) => {
            let sources: usize = operands.iter().map(|operand| operand.elements()).sum();
            fits(rule.len() == shape.elements() && rule.source_bound() <= sources)
        }
        (Op::Product, &[left, right]) => {
            fits(Shape { w: left.w, ..right } == left && shape == Shape { c: right.w, ..left })
        }
        _ => Err("it has the wrong number of operands"),
    }
}

fn linear(layer: &Linear, input: Shape, output: Shape) -> Finding {
    let Linear { window, groups, weights, bias, .. } = layer;
    let positive = |axis: Axis| axis.taps > 0 && axis.stride > 0 && axis.dilation > 0;
    ensure(positive(window.y) && positive(window.x), "its window has a zero in it")?;
    let divides = input.c.is_multiple_of(*groups) && output.c.is_multiple_of(*groups);
    ensure(divides, "its groups do not divide its channels")?;
    let mut inputs = input.c / groups;
    if let Some(order) = &weights.input_order {
        ensure(order.len() == inputs, "its input order has the wrong length")?;
        inputs = order.iter().max().map_or(0, |&last| last as usize + 1);
    }
    let lengths = [bias.as_ref().map(|b| b.len()), weights.scale.as_ref().map(|s| s.len())];
    let per_channel = lengths.into_iter().flatten().all(|length| length == output.c);
    ensure(per_channel, "its bias or scale has the wrong length")?;

    let last = last_offset(&[output.c, inputs, window.y.taps, window.x.taps], &weights.strides);
    ensure((last + 1) * weights.format.bytes() <= weights.bytes.len(), "its weights are too few")
}

fn steps(expr: &Expr, inputs: usize, channels: usize) -> Finding {
    ensure(!expr.steps.is_empty(), "it has no steps")?;
    for (place, step) in expr.steps.iter().enumerate() {
        use StepOp::{Add, Max, Mul, ShiftRight, Sub};
        let takes_two = matches!(step.op, Add | Sub | Mul | Max | ShiftRight)
            || step.op == StepOp::Function(Function::Quotient);
        ensure(step.right.is_some() == takes_two, "a step has the wrong number of operands")?;
        let exists = |operand: &Operand| match operand {
            Operand::Input(input) => *input < inputs,
            Operand::Step(earlier) => *earlier < place,
            Operand::Scalar(_) => true,
            Operand::Channel(values) => values.len() == channels,
        };
        ensure(step.operands().all(exists), "a step reads something that does not exist")?;
        ensure(step.operands().any(|o| o.constant(0).is_none()), "a step reads only constants")?;
    }
    Ok(())
}
