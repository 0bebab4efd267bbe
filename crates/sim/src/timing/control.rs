//! The energy of fetching and decoding instructions, and of the register file.
//!
//! pimsim-nn charges the decoder and the register file whenever one of their inputs changes, and both
//! models follow it. Most changes are known from the program alone, and are counted while it is
//! decoded. One depends on timing: a scalar instruction that is stalled in the decoder sees its own
//! result land in its register, and so is read and decoded again. For each such instruction the
//! difference that a stall would make is noted, and one more simulation finds which did stall.

use super::decode::{CoreOps, Decoded};
use super::fabric;
use super::record::Stalls;
use super::registers::{Operands, Registers};
use pimc_base::Result;
use pimc_target::ControlEvents;
use pimc_target::isa::{Instruction, Opcode};

/// For each core, in one round.
pub fn energy_pj(decoded: &Decoded) -> Result<Vec<f64>> {
    let mut stalls = Stalls(vec![Vec::new(); decoded.cores.len()]);
    if decoded.cores.iter().any(|stream| stream.control.is_some()) {
        fabric::simulate(decoded, 1, &mut stalls)?;
    }
    let of_core = |(core, stream): (usize, &CoreOps)| {
        let events = stream.control.as_ref().map(|control| control.events(&stalls.0[core]));
        events.map_or(0.0, |events| decoded.core(core).costs().control_pj(&events))
    };
    Ok(decoded.cores.iter().enumerate().map(of_core).collect())
}

/// Counts the events of one core's control.
#[derive(Default)]
pub struct ControlCounter {
    /// As if the core never stalled.
    events: ControlEvents,
    last_names: RegisterNames,
    last_inputs: Inputs,
    last_write: Write,
    /// The inputs of the last instruction once its result had landed, if that changed a register.
    landed: Option<Inputs>,
    if_stalled: Vec<Stall>,
}

/// What the register file is asked for.
#[derive(Default, Clone, Copy, PartialEq)]
struct RegisterNames {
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

impl ControlCounter {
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
        let names = RegisterNames { rd, rs1, rs2: if op.has_rs2() { arg } else { 0 }, is_pair };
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
        self.last_names = names;
        self.last_inputs = inputs;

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
