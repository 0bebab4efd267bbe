//! Checks on samples that a graph's large constants are a mask's fills, and so may saturate.

use super::calibration::{Values, computed, evaluate, widen};
use crate::graph::quantize::{Precision, Ranges, masks};
use crate::graph::{Evaluator, Graph, NodeId, Op, Port};
use pimc_base::error::Tried;
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Monitor, Result};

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

/// Ranges under which fills saturate, if there are any and that changes no real value. `real` is
/// `whole` without the masked values.
pub fn saturating<'a>(
    graph: &Graph,
    samples: impl Iterator<Item = &'a Arrays>,
    whole: &Ranges,
    mut real: Ranges,
    precision: Precision,
    monitor: &Monitor,
) -> Result<Option<Ranges>> {
    let has_masked = |id: &NodeId| whole.get(&graph[*id].name) != real.get(&graph[*id].name);
    let masked = Vec::from_iter(computed(graph).into_iter().filter(has_masked));
    let mut floors = Ranges::new();
    for Port { node, view } in graph.inputs.iter().filter(|port| masked.contains(&port.node)) {
        let magnitude = masks::fill_magnitude(graph, *node, &real);
        floors.insert(view.name.clone(), [-magnitude, magnitude]);
    }
    if floors.is_empty() && !graph.order().into_iter().any(|id| masks::holds_fill(graph, id)) {
        return Ok(None);
    }
    graph.order().into_iter().for_each(|id| masks::bound_fills(graph, id, &mut real));
    let mut saturated = graph.clone();
    masks::saturate_fills(&mut saturated, &real);

    let mut ranges = real.clone();
    let [before, after] = [graph, &saturated].map(Evaluator::new);
    for sample in samples {
        monitor.check()?;
        let Some(after) = evaluate(&after, &clamped(sample, &floors)).ok_unless_fatal()? else {
            return Ok(None);
        };
        if !has_same_effect(graph, &real, &evaluate(&before, sample)?, &after) {
            return Ok(None);
        }
        for &id in masked.iter().filter(|&&id| needs_margin(graph, id)) {
            let name = &graph[id].name;
            let limit = limit(graph, id, &real, precision);
            widen(&mut ranges, name, after[id.index()].iter().map(|x| x.clamp(-limit, limit)));
        }
    }
    Ok(Some(ranges))
}

/// Arithmetic, and the host's Softmax, need a masked value to be well below the real ones.
fn needs_margin(graph: &Graph, id: NodeId) -> bool {
    let is_map = |&reader: &NodeId| matches!(graph[reader].op, Op::Map(_));
    graph.is_output(id) || graph.consumers(id).iter().any(is_map) || feeds_product(graph, id)
}

/// A product with a selector passes masked values on.
fn feeds_product(graph: &Graph, id: NodeId) -> bool {
    graph.consumers(id).into_iter().any(|reader| match graph[reader].op {
        Op::Product => true,
        Op::Gather(_) => feeds_product(graph, reader),
        _ => false,
    })
}

/// How far out a node's masked values need to be. A Softmax's scores keep their bits if it is no
/// further than their own margin, however large another layer's are.
fn limit(graph: &Graph, id: NodeId, real: &Ranges, precision: Precision) -> f64 {
    let is_reduction = |&reader: &NodeId| matches!(graph[reader].op, Op::ReduceChannels(_));
    let [min, max] = real[&graph[id].name];
    match precision {
        Precision::Mixed if graph.consumers(id).iter().any(is_reduction) => {
            f64::from(max.max(-min) + masks::MARGIN)
        }
        _ => f64::INFINITY,
    }
}

/// The sample with its masked values within the bounds of their ports.
fn clamped(sample: &Arrays, bounds: &Ranges) -> Arrays {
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
fn has_same_effect(graph: &Graph, real: &Ranges, before: &Values, after: &Values) -> bool {
    let has_masked = masked_nodes(graph, before);
    computed(graph).into_iter().all(|id| {
        let [min, max] = real[&graph[id].name].map(f64::from);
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
