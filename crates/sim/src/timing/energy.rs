//! The energy of one sample, by component and by layer.

use super::class::OpClass;
use super::decode::{Decoded, Registers, Stream};
use super::fabric;
use super::hazards::Operands;
use super::record::Stalls;
use pimc_base::Result;
use pimc_target::isa::{Instruction, Opcode, Unit};
use pimc_target::{ControlEvents, CrossbarParts};
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ComponentEnergy {
    pub component: &'static str,
    /// What its work costs.
    pub dynamic_pj: f64,
    /// What it leaks over the latency, on every core of the bundle.
    pub static_pj: f64,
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
    let part = |component, static_mw: f64, energy_of: &dyn Fn(&OpClass) -> Option<f64>| {
        let classes = decoded.cores.iter().flat_map(|stream| &stream.classes);
        let each = classes.filter_map(|class| Some(energy_of(class)? * class.count as f64));
        let total = each.reduce(|a, b| a + b);
        let dynamic_pj = total.unwrap_or(0.0);
        let in_use = total.is_some();
        let static_pj = static_mw * latency_ns;
        ComponentEnergy { component, dynamic_pj, static_pj, in_use, parts: Vec::new() }
    };
    let in_crossbars = |(index, name): (usize, &'static str)| {
        part(name, leak.crossbar_parts.each()[index], &|class| {
            (class.unit == Unit::Matrix).then(|| class.price.energy.crossbars.each()[index])
        })
    };
    let crossbars = part("crossbars", leak.crossbars, &|class| {
        (class.unit == Unit::Matrix).then_some(class.price.energy.crossbars.total())
    });
    let parts = CrossbarParts::NAMES.into_iter().enumerate().map(in_crossbars).collect();
    vec![
        ComponentEnergy { parts, ..crossbars },
        part("vector unit", leak.vector, &|class| {
            (class.unit == Unit::Vector).then_some(class.price.energy.vector)
        }),
        part("scratchpad", leak.scratchpad, &|class| {
            let signals_only = matches!(class.signature.op, Opcode::Wait | Opcode::Sync);
            (!signals_only).then_some(class.price.energy.scratchpad)
        }),
        part("global memory", leak.global_memory, &|class| {
            uses_global_memory(class).then_some(class.price.energy.global_memory)
        }),
        part("mesh", leak.mesh, &|class| {
            (uses_global_memory(class) || class.signature.op.has_peer())
                .then_some(class.price.energy.mesh)
        }),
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
            let own;
            (own, ops) = ops.split_at(ops.iter().take_while(|op| op.pc < end).count());
            let class = own.iter().map(|op| decoded.times[op.times as usize].energy_pj());
            let share = f64::from(end.saturating_sub(start)) / f64::from(length.max(1));
            layers.resize(layers.len().max(layer as usize + 1), 0.0);
            layers[layer as usize] += class.sum::<f64>() + control_pj[core] * share;
        }
    }
    layers
}

/// For each core.
pub fn control_pj(decoded: &Decoded) -> Result<Vec<f64>> {
    let mut stalls = Stalls(vec![Vec::new(); decoded.cores.len()]);
    if decoded.cores.iter().any(|stream| stream.control.is_some()) {
        fabric::simulate(decoded, 1, &mut stalls)?;
    }
    let of_core = |(core, stream): (usize, &Stream)| {
        let events = stream.control.as_ref().map(|control| control.events(&stalls.0[core]));
        events.map_or(0.0, |events| decoded.core(core).costs().control_pj(&events))
    };
    Ok(decoded.cores.iter().enumerate().map(of_core).collect())
}

fn uses_global_memory(class: &OpClass) -> bool {
    matches!(class.signature.op, Opcode::Ld | Opcode::St)
}

/// pimsim-nn charges the decoder and the register file whenever one of their inputs changes.
#[derive(Default)]
pub struct Control {
    /// As if the core never stalled.
    events: ControlEvents,
    last_names: Names,
    last_inputs: Inputs,
    last_write: Write,
    /// The inputs of the last instruction once its result had landed, if that changed a register.
    landed: Option<Inputs>,
    if_stalled: Vec<Stall>,
}

/// What the register file is asked for.
#[derive(Default, Clone, Copy, PartialEq)]
struct Names {
    rd: u8,
    rs1: u8,
    rs2: i32,
    is_pair: bool,
}

/// What the decoder is given.
#[derive(Default, Clone, Copy, PartialEq)]
struct Inputs {
    operands: Operands,
    is_pair: bool,
}

#[derive(Default, Clone, Copy, PartialEq)]
struct Write {
    register: u8,
    value: i32,
}

/// What changes if an instruction is still in the decoder when its result lands, and so is read
/// and decoded again.
struct Stall {
    pc: u32,
    reads: i8,
    decodes: i8,
}

impl Control {
    /// `registers` are as the instruction leaves them.
    pub fn note(
        &mut self,
        instruction: &Instruction,
        operands: Operands,
        written: Option<i32>,
        registers: &Registers,
    ) {
        let Instruction { op, rd, rs1, arg, .. } = *instruction;
        let is_pair = matches!(op, Opcode::Ld | Opcode::St);
        let names = Names { rd, rs1, rs2: if op.has_rs2() { arg } else { 0 }, is_pair };
        let inputs = Inputs { operands, is_pair };
        let is_renamed = names != self.last_names;
        let is_new = inputs != self.last_inputs;
        let landed = self.landed.take();
        if let Some((landed, stall)) = landed.zip(self.if_stalled.last_mut()) {
            stall.reads -= i8::from(!is_renamed);
            stall.decodes += i8::from(inputs != landed) - i8::from(is_new);
        }
        let pc = self.events.fetches as u32;
        self.events.fetches += 1;
        self.events.decodes += 1 + u64::from(is_new);
        self.events.register_reads += u64::from(is_renamed || landed.is_some());
        (self.last_names, self.last_inputs) = (names, inputs);

        let Some(value) = written else { return };
        self.events.scalar_operations += 1;
        let write = Write { register: rd, value };
        if std::mem::replace(&mut self.last_write, write) != write {
            self.events.register_writes += 1;
            self.events.register_reads += 1;
            let landed = Inputs { operands: registers.operands(instruction), is_pair };
            self.if_stalled.push(Stall { pc, reads: 1, decodes: (landed != inputs).into() });
            self.landed = Some(landed);
        }
    }

    /// `stalls` are the instructions that were held in the decoder, in order.
    fn events(&self, stalls: &[u32]) -> ControlEvents {
        let mut events = self.events;
        for stall in self.if_stalled.iter().filter(|s| stalls.binary_search(&s.pc).is_ok()) {
            events.register_reads = events.register_reads.wrapping_add_signed(stall.reads.into());
            events.decodes = events.decodes.wrapping_add_signed(stall.decodes.into());
        }
        events
    }
}
