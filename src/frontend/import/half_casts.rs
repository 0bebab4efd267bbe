//! Decides which Casts to `float16` and `bfloat16` round.
//!
//! A model that computes in half precision casts its activations all along. That only says how it
//! stores them, which on the chip is for the numerics to say, so such a Cast becomes one to
//! `float`. But some Casts are there for their rounding, and the results would differ without it:
//! one of constants or integers, one whose result is only cast again, and one that leads to an
//! operator that the chip lacks, such as Sin. Those stay, and round wherever they are computed.

use super::{Importer, Topology};
use crate::frontend::builder::Value;
use crate::frontend::operators::{self, Role};
use crate::graph::{Code, Operand};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::{Half, NodeExt, NodeProto, Onnx, subgraphs_mut};
use rustc_hash::{FxHashMap, FxHashSet};

/// By its output, the code of the type that a Cast or a CastLike is to give.
type Targets = FxHashMap<String, i64>;

/// Turns each Cast that is not to round into one to `float`.
pub fn settle_casts(onnx: &mut Onnx) {
    if onnx.halves.is_empty() && !onnx.nodes.iter().any(casts_to_half) {
        return;
    }
    let mut flat = onnx.clone();
    for node in std::mem::take(&mut flat.nodes) {
        flatten(node, &mut flat.nodes);
    }
    let targets = targets(&flat);
    onnx.nodes.iter_mut().for_each(|node| retarget(node, &targets));
}

fn casts_to_half(node: &NodeProto) -> bool {
    Half::of_cast(node).is_some()
        || node.subgraphs().flat_map(|graph| &graph.node).any(casts_to_half)
}

/// A Cast that rounds, with the names of its tensors.
pub struct HalfCast<'a> {
    pub operand: &'a str,
    pub result: &'a str,
    pub half: Half,
}

/// Those outside subgraphs, in the model's order.
pub fn half_casts(onnx: &Onnx) -> impl Iterator<Item = HalfCast<'_>> {
    onnx.nodes.iter().filter_map(|node| {
        let half = Half::of_cast(node)?;
        Some(HalfCast { operand: node.input.first()?, result: node.output.first()?, half })
    })
}

/// Puts the nodes of subgraphs in line, for analysis only. A Sum stands for the way into and out of
/// each.
fn flatten(mut node: NodeProto, flat: &mut Vec<NodeProto>) {
    let graphs = Vec::from_iter(subgraphs_mut(&mut node).map(std::mem::take));
    if graphs.is_empty() {
        return flat.push(node);
    }
    let link =
        |input, output| NodeProto { input, output, op_type: "Sum".into(), ..Default::default() };
    let mut results = Vec::new();
    for graph in graphs {
        flat.push(link(
            node.input.clone(),
            graph.input.into_iter().map(|port| port.name).collect(),
        ));
        graph.node.into_iter().for_each(|inner| flatten(inner, flat));
        results.extend(graph.output.into_iter().map(|port| port.name));
    }
    flat.push(link(results, node.output));
}

/// Follows which tensors the model holds in half precision, and judges each Cast that makes one.
fn targets(onnx: &Onnx) -> Targets {
    let topology = Topology::of(onnx);
    let float_inputs = onnx.inputs.iter().filter(|input| input.kind.is_float());
    let mut activations = FxHashSet::from_iter(float_inputs.map(|input| &*input.name));
    let mut halves = FxHashMap::from_iter(onnx.halves.iter().map(|(name, &half)| (&**name, half)));
    let mut targets = Targets::default();
    for node in &onnx.nodes {
        let is_activation = !topology.is_constant_node(node)
            && (topology.follows_stage(node)
                || node.reads().any(|name| activations.contains(name)));
        activations.extend(node.writes().filter(|_| is_activation));
        let half_at = |place: usize| halves.get(&**node.input.get(place)?).copied();
        let may_change_type =
            matches!(role(node), None | Some(Role::Finish | Role::Conversion | Role::Host));
        let half = match &*node.op_type {
            "Cast" => Half::of_cast(node),
            "CastLike" | "Where" => half_at(1),
            "ConstantOfShape" | "IsNaN" | "Shape" | "Size" => None,
            _ => half_at(0).filter(|_| !may_change_type),
        };
        let Some(half) = half else { continue };
        if let [result] = &*node.output
            && (node.is("Cast") || node.is("CastLike"))
        {
            let is_in_host_prefix = topology.feeds_host_only(node) && topology.feeds_stage(node);
            let matters =
                !is_activation || is_in_host_prefix || is_only_cast_again(&topology, result);
            let rounds = matters && half_at(0) != Some(half);
            let code = if rounds { half.code() } else { DataType::F32.code().into() };
            targets.insert(result.clone(), code);
        }
        halves.extend(node.writes().map(|name| (name, half)));
    }
    targets
}

fn role(node: &NodeProto) -> Option<Role> {
    operators::find(node).map(|operator| operator.role)
}

/// Whether the tensor is only moved about before it gets another type. Its rounding is then all
/// that it is for.
fn is_only_cast_again(topology: &Topology, name: &str) -> bool {
    let mut seen = FxHashSet::default();
    let mut pending = vec![name];
    let mut is_cast = false;
    while let Some(name) = pending.pop() {
        for node in topology.readers(name) {
            match &*node.op_type {
                "Cast" | "CastLike" => is_cast |= node.input[0] == name,
                "Shape" | "Size" => {}
                _ if role(node) == Some(Role::View) => {
                    pending.extend(node.writes().filter(|&made| seen.insert(made)))
                }
                _ => return false,
            }
        }
    }
    is_cast
}

fn retarget(node: &mut NodeProto, targets: &Targets) {
    if let Some(&code) = node.output.first().and_then(|name| targets.get(name)) {
        node.op_type = "Cast".into();
        node.input.truncate(1);
        *node = std::mem::take(node).with_int("to", code);
    }
    subgraphs_mut(node)
        .flat_map(|graph| &mut graph.node)
        .for_each(|inner| retarget(inner, targets));
}

impl Importer<'_> {
    /// The result of a Cast on the chip. Under `int8`, the integers' own rounding takes its place.
    pub(super) fn rounded(&mut self, value: &Value, half: Half) -> Result<Value> {
        if self.settings.is_calibrated || self.is_quantized() {
            return Ok(value.clone());
        }
        self.builder.unary(value, |code, x| round_to_digits(code, x, half.digits()))
    }
}

/// Veltkamp's splitting: the sums of `f32` steps lose just the low bits, and ties go to even.
fn round_to_digits(code: &mut Code, x: &Operand, digits: u32) -> Operand {
    // A mask's fill would overflow, so what lies past the largest bound of a clamp is added back.
    let bound = f64::from(Half::LARGEST_ROUNDED);
    let raised = code.max(x, -bound);
    let bounded = code.min(raised, bound);
    let excess = code.sub(x, &bounded);
    let spread = code.mul(&bounded, f64::from((1 << (f32::MANTISSA_DIGITS - digits)) + 1));
    let low = code.sub(&spread, bounded);
    let high = code.sub(spread, low);
    code.add(high, excess)
}
