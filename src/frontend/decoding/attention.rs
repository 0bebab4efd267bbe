//! Where a model attends to its caches, and the part of a large model that shows how.

use crate::graph::StatePair;
use pimc_base::Result;
use pimc_onnx::{NodeExt, Onnx, live_in_order};
use rustc_hash::FxHashSet;

/// Each evaluation of a part reads no more weights than this, unless its first attention needs them.
const MOST_WEIGHTS: usize = 1 << 22;

/// The names of the weighted sums that attention makes of what depends on these inputs, in the
/// model's order. They are compared as well as the outputs, in which a small difference could be
/// lost.
pub fn results<'a>(onnx: &'a Onnx, inputs: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut cached = FxHashSet::from_iter(inputs);
    let mut softmax_results = FxHashSet::default();
    let mut results = Vec::new();
    for node in onnx.nodes.iter().filter(|node| !node.is("Shape") && !node.is("Size")) {
        if !node.reads().any(|name| cached.contains(name)) {
            continue;
        }
        let reads_softmax = node.reads().any(|name| softmax_results.contains(name));
        let is_product = node.op_type.contains("MatMul") || node.is("Einsum") || node.is("Gemm");
        let weighs = is_product && reads_softmax && node.reads().all(|name| cached.contains(name));
        if weighs || node.op_type.contains("Attention") {
            results.extend(node.writes().next().map(String::from));
        } else if node.is("Softmax") || reads_softmax && !is_product {
            softmax_results.extend(node.writes());
        }
        cached.extend(node.writes());
    }
    results
}

/// A model whose outputs are the first few of `results`, enough to read all of `masks`. A small
/// model keeps its other outputs too. Layers treat their caches alike, so the first few of a large
/// one stand for the rest.
pub fn leading_part(
    onnx: &Onnx,
    pairs: &[StatePair],
    results: &[String],
    masks: &[String],
) -> Result<Onnx> {
    let is_cheap = |onnx: &Onnx| weights(onnx) <= MOST_WEIGHTS;
    let has_masks =
        |part: &Onnx| masks.iter().all(|mask| part.inputs.iter().any(|own| own.name == *mask));
    let candidates = if is_cheap(onnx) { 0 } else { results.len() };
    let mut largest = None;
    for count in 1..=candidates {
        let part = with_outputs(onnx, pairs, results[..count].into())?;
        if largest.is_some() && !is_cheap(&part) {
            break;
        }
        largest = Some(part).filter(has_masks);
    }
    largest.map_or_else(|| with_outputs(onnx, pairs, [&onnx.outputs[..], results].concat()), Ok)
}

/// The part that makes `outputs`, and the next value of each state that it reads.
pub fn with_outputs(onnx: &Onnx, pairs: &[StatePair], outputs: Vec<String>) -> Result<Onnx> {
    let made = FxHashSet::from_iter(onnx.nodes.iter().flat_map(NodeExt::writes));
    let mut part = Onnx { outputs, ..onnx.clone() };
    loop {
        let wanted = part.outputs.iter().map(String::as_str);
        part.nodes = live_in_order(onnx.nodes.clone(), wanted, |name| !made.contains(name))?;
        let used = part.used_names();
        let read = pairs.iter().filter(|pair| used.contains(&*pair.input));
        let missing = read.map(|pair| &pair.output).filter(|name| !part.outputs.contains(name));
        let missing = Vec::from_iter(missing.cloned());
        if missing.is_empty() {
            let inputs = onnx.inputs.iter().filter(|input| used.contains(&*input.name));
            return Ok(Onnx { inputs: inputs.cloned().collect(), ..part });
        }
        part.outputs.extend(missing);
    }
}

/// How many constants a step reads. A look-up reads only a row of its table, and does not count.
fn weights(onnx: &Onnx) -> usize {
    let read = onnx.nodes.iter().filter(|node| !node.is("Gather")).flat_map(NodeExt::reads);
    read.filter_map(|name| onnx.constants.get(name)).map(|constant| constant.elements()).sum()
}
