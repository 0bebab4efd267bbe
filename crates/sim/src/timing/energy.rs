//! The energy of one sample, by component and by layer.

use super::decode::Decoded;
use pimc_target::isa::{Opcode, Unit};
use pimc_target::{CrossbarParts, Energy};
use serde::Serialize;

/// The energy that one kind of component takes for a sample.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ComponentEnergy {
    /// Its name, such as `scratchpad`.
    pub component: &'static str,
    /// What its work costs.
    pub dynamic_pj: f64,
    /// What it leaks over the latency, on every core of the bundle.
    pub static_pj: f64,
    /// Whether any instruction uses it.
    pub in_use: bool,
    /// Only the crossbars have any. They add up to the whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Self>,
}

impl ComponentEnergy {
    /// Its parts, or itself if it has none.
    pub fn leaves(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }
}

/// `control_pj` is that of each core.
pub fn by_component(
    decoded: &Decoded,
    control_pj: &[f64],
    latency_ns: f64,
) -> Vec<ComponentEnergy> {
    let leak = decoded.leakage();
    let part =
        |component, static_mw: f64, is_user: fn(Opcode) -> bool, pj: &dyn Fn(Energy) -> f64| {
            let classes = decoded.cores.iter().flat_map(|stream| &stream.classes);
            let users = classes.filter(|class| is_user(class.signature.op));
            let total =
                users.map(|class| pj(class.price.energy) * class.count as f64).reduce(|a, b| a + b);
            ComponentEnergy {
                component,
                dynamic_pj: total.unwrap_or(0.0),
                static_pj: static_mw * latency_ns,
                in_use: total.is_some(),
                parts: Vec::new(),
            }
        };
    let is_mvmul = |op| op == Opcode::Mvmul;
    let is_vector = |op: Opcode| op.unit() == Unit::Vector;
    let moves_data = |op| !matches!(op, Opcode::Wait | Opcode::Sync);
    let uses_mesh = |op| uses_global_memory(op) || op.has_peer();
    let in_crossbars = |(index, name)| {
        let static_mw = leak.crossbar_parts.each()[index];
        part(name, static_mw, is_mvmul, &|energy| energy.crossbars.each()[index])
    };
    vec![
        ComponentEnergy {
            parts: CrossbarParts::NAMES.into_iter().enumerate().map(in_crossbars).collect(),
            ..part("crossbars", leak.crossbars, is_mvmul, &|energy| energy.crossbars.total())
        },
        part("vector unit", leak.vector, is_vector, &|energy| energy.vector),
        part("scratchpad", leak.scratchpad, moves_data, &|energy| energy.scratchpad),
        part("global memory", leak.global_memory, uses_global_memory, &|energy| {
            energy.global_memory
        }),
        part("mesh", leak.mesh, uses_mesh, &|energy| energy.mesh),
        ComponentEnergy {
            component: "control",
            dynamic_pj: control_pj.iter().sum(),
            static_pj: leak.control * latency_ns,
            in_use: decoded.cores.iter().any(|stream| stream.instructions > 0),
            parts: Vec::new(),
        },
    ]
}

/// Dynamic energy. A core's control is shared evenly among its instructions.
pub fn by_layer(
    decoded: &Decoded,
    control_pj: &[f64],
    layer_spans: impl Fn(usize) -> Vec<(u32, u32)>,
) -> Vec<f64> {
    let mut layers = Vec::new();
    for (core, stream) in decoded.cores.iter().enumerate() {
        let spans = layer_spans(core);
        let length = stream.instructions as u32;
        let ends = spans.iter().skip(1).map(|&(start, _)| start.min(length)).chain([length]);
        let mut ops = &stream.ops[..];
        for (&(start, layer), end) in spans.iter().zip(ends) {
            let (own, later) = ops.split_at(ops.iter().take_while(|op| op.pc < end).count());
            ops = later;
            let energies = own.iter().map(|op| decoded.times[op.times as usize].energy_pj());
            let share = f64::from(end.saturating_sub(start)) / f64::from(length.max(1));
            layers.resize(layers.len().max(layer as usize + 1), 0.0);
            layers[layer as usize] += energies.sum::<f64>() + control_pj[core] * share;
        }
    }
    layers
}

fn uses_global_memory(op: Opcode) -> bool {
    matches!(op, Opcode::Ld | Opcode::St)
}
