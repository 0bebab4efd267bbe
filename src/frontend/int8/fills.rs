//! Checks on samples that a graph's large constants are a mask's fills, and so may saturate.
//!
//! A constant of −10000 may also be meant as a number. The graph does not say, so it is run twice:
//! as it is, and with those constants [shrunk](masks). They are fills if every value that was not
//! masked stays the same.

use crate::graph::quantize::{Precision, RangeKey, Ranges, masks};
use crate::graph::{Evaluator, Graph, NodeId, Op, Port, Values};
use pimc_base::error::Tried;
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Monitor, Result};
use std::collections::BTreeMap;

/// By name, the bounds of the inputs that bring masked values with them.
type InputBounds = BTreeMap<String, [f32; 2]>;

/// All but the constants.
pub fn computed_nodes(graph: &Graph) -> Vec<NodeId> {
    graph.order().into_iter().filter(|&id| !matches!(graph[id].op, Op::Constant(_))).collect()
}

/// By node, whether it has values that come from a fill. Other large values are ordinary ones.
pub fn masked_nodes(graph: &Graph, values: &Values) -> Vec<bool> {
    let mut is_masked = vec![false; graph.id_bound()];
    for id in graph.order() {
        let meets_fill = || {
            matches!(graph[id].op, Op::Input)
                || masks::holds_fill(graph, id)
                || graph
                    .operands(id)
                    .iter()
                    .any(|&operand| is_masked[operand.index()] || masks::holds_fill(graph, operand))
        };
        is_masked[id.index()] =
            values[id.index()].iter().any(|&value| masks::is_masked(value)) && meets_fill();
    }
    is_masked
}

/// The ranges under which the fills saturate. `None` if there are no fills, or if that changes
/// other values. `unmasked` has the ranges without masked values, and `masked` the nodes that have
/// such.
pub fn saturating<'a>(
    graph: &Graph,
    samples: impl Iterator<Item = &'a Arrays>,
    masked: &[NodeId],
    mut unmasked: Ranges,
    precision: Precision,
    monitor: &Monitor,
) -> Result<Option<Ranges>> {
    let mut input_bounds = InputBounds::new();
    for Port { node, view } in graph.inputs.iter().filter(|port| masked.contains(&port.node)) {
        let magnitude = masks::fill_magnitude(graph, *node, &unmasked);
        input_bounds.insert(view.name.clone(), [-magnitude, magnitude]);
    }
    if input_bounds.is_empty() && !graph.order().into_iter().any(|id| masks::holds_fill(graph, id))
    {
        return Ok(None);
    }
    graph.order().into_iter().for_each(|id| masks::bound_fills(graph, id, &mut unmasked));
    let mut saturated = graph.clone();
    masks::saturate_fills(&mut saturated, &unmasked);

    let mut ranges = unmasked.clone();
    let [before, after] = [graph, &saturated].map(Evaluator::new);
    for sample in samples {
        monitor.check()?;
        let Some(after) = after.run(&clamped(sample, &input_bounds)).ok_unless_fatal()? else {
            return Ok(None);
        };
        if !has_same_effect(graph, &unmasked, &before.run(sample)?, &after) {
            return Ok(None);
        }
        for &id in masked.iter().filter(|&&id| needs_margin(graph, id)) {
            let limit = limit(graph, id, &unmasked, precision);
            ranges.widen(
                RangeKey::Tensor(id),
                after[id.index()].iter().map(|x| x.clamp(-limit, limit)),
            );
        }
    }
    Ok(Some(ranges))
}

/// Whether the node's range must reach out to its saturated fills. Arithmetic, and the host's
/// Softmax, need a masked value to lie well below the real ones. A product with a selector passes
/// masked values on.
fn needs_margin(graph: &Graph, id: NodeId) -> bool {
    let computes = |reader: NodeId| matches!(graph[reader].op, Op::Map(_) | Op::Product);
    graph.is_output(id) || masks::readers_through_gathers(graph, id).into_iter().any(computes)
}

/// How far out the node's range need go for its masked values. For a Softmax's scores, a margin
/// past their own range is enough, and a fill that was sized for another layer would cost them
/// bits.
fn limit(graph: &Graph, id: NodeId, unmasked: &Ranges, precision: Precision) -> f64 {
    let is_reduction = |&reader: &NodeId| matches!(graph[reader].op, Op::ReduceChannels(_));
    let [min, max] = unmasked.of_tensor(id).unwrap_or_default();
    match precision {
        Precision::Mixed if graph.consumers(id).iter().any(is_reduction) => {
            f64::from(max.max(-min) + masks::MARGIN)
        }
        _ => f64::INFINITY,
    }
}

/// The sample with its masked values within the bounds of their ports.
fn clamped(sample: &Arrays, bounds: &InputBounds) -> Arrays {
    let mut sample = sample.clone();
    for (name, &[min, max]) in bounds {
        let array = &sample[name];
        let values = array.to_f32().iter().map(|x| x.max(min).min(max)).collect();
        sample.insert(name.clone(), Array::floats(array.shape.clone(), values));
    }
    sample
}

/// Whether every real value is as it was, every masked one is still beyond them all, and no output
/// is masked throughout. Otherwise the large constants were meant as numbers.
fn has_same_effect(graph: &Graph, unmasked: &Ranges, before: &Values, after: &Values) -> bool {
    let has_masked = masked_nodes(graph, before);
    computed_nodes(graph).into_iter().all(|id| {
        let [min, max] = unmasked.of_tensor(id).unwrap_or_default().map(f64::from);
        let before = &before[id.index()];
        let is_masked = |value| has_masked[id.index()] && masks::is_masked(value);
        let holds = |(&old, &new): (&f64, &f64)| {
            if is_masked(old) {
                !is_masked(new) && (if old < 0.0 { new < min } else { new > max })
            } else {
                (old - new).abs() <= 1e-3 * (max - min)
            }
        };
        let is_blank = graph.is_output(id) && before.iter().all(|&old| is_masked(old));
        !is_blank && before.iter().zip(&after[id.index()]).all(holds)
    })
}
