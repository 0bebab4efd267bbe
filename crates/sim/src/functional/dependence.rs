//! Which instructions work on the sample, and which only on padding and constants.
//!
//! A core multiplies a window of padding as soon as it has filled it, which may be long before the
//! layer's input exists. To tell that from real work, the programs are run on marks in place of
//! values: a byte is marked if it derives from an input or a state. Transfers carry the marks byte by
//! byte, and a computation marks its whole result if any source is marked.

use super::Fallible;
use super::core::ADDRESSABLE_BYTES;
use super::memory::{Cell, Memory};
use super::operation::Operands;
use super::registers::Registers;
use pimc_bundle::{Manifest, Programs, Region};
use pimc_target::isa::{Instruction, Opcode, Unit};
use std::ops::Range;

const FIXED: u8 = 0;
const FROM_SAMPLE: u8 = 1;
const BYTE: Cell = Cell { span: 1, stored: 1 };

/// For each instruction of each core, whether it computes on, copies, loads or stores data that
/// derives from the sample. `None` for programs that do not run as the manifest describes them.
pub fn works_on_sample(programs: &Programs, manifest: &Manifest) -> Option<Vec<Vec<bool>>> {
    let mut machine = MarkedMachine::new(programs, manifest).ok()?;
    let mut runnable = Vec::from_iter(0..programs.cores.len());
    while let Some(id) = runnable.pop() {
        runnable.extend(machine.advance(id).ok()?.into_iter().flatten());
    }
    Some(machine.cores.into_iter().map(|core| core.works_on_sample).collect())
}

struct MarkedMachine<'a> {
    programs: &'a Programs,
    manifest: &'a Manifest,
    cores: Vec<MarkedCore>,
    /// Constants and spills are written here. All else is the sample's.
    global: Memory,
}

struct MarkedCore {
    registers: Registers,
    scratchpad: Memory,
    /// One for each instruction that has run, so its length is the program counter.
    works_on_sample: Vec<bool>,
    /// It stands at a `send` or `recv`, and has the other core's id.
    waits_for: Option<usize>,
}

impl<'a> MarkedMachine<'a> {
    fn new(programs: &'a Programs, manifest: &'a Manifest) -> Fallible<Self> {
        let cores = programs
            .cores
            .iter()
            .zip(programs.target.cores())
            .map(|(_, (_, core))| MarkedCore::new(core.local_bytes()));
        let mut machine = Self {
            programs,
            manifest,
            cores: cores.collect::<Fallible<_>>()?,
            global: Memory::new("global memory", manifest.global_bytes, BYTE)?,
        };
        for constant in &manifest.constants {
            let width = constant.bits.map_or(manifest.element_bytes(), |bits| u64::from(bits / 8));
            let bytes = constant.count.saturating_mul(width);
            let cells = machine.global.locate(constant.address as i64, bytes as i64)?;
            machine.global.write(cells).fill(FIXED);
        }
        for resident in &manifest.resident {
            machine.mark(resident.region, FIXED)?;
        }
        for &region in manifest.state.iter().flat_map(|state| &state.regions) {
            machine.mark(region, FROM_SAMPLE)?;
        }
        Ok(machine)
    }

    fn mark(&mut self, region: Region, mark: u8) -> Fallible {
        let scratchpad = &mut self.cores.get_mut(region.core).ok_or("no such core")?.scratchpad;
        let cells = scratchpad.locate(region.address as i64, region.bytes as i64)?;
        scratchpad.write(cells).fill(mark);
        Ok(())
    }

    /// Runs a core up to its next message. If the other core waits for that, passes it and gives both.
    fn advance(&mut self, id: usize) -> Fallible<Option<[usize; 2]>> {
        while let Some(instruction) = self.next_instruction(id) {
            if matches!(instruction.op, Opcode::Send | Opcode::Recv) {
                return self.meet(id, instruction);
            }
            let works_on_sample = self.execute(id, instruction)?;
            self.cores[id].works_on_sample.push(works_on_sample);
        }
        Ok(None)
    }

    fn next_instruction(&self, id: usize) -> Option<&'a Instruction> {
        self.programs.cores[id].get(self.cores[id].works_on_sample.len())
    }

    fn meet(&mut self, id: usize, own: &Instruction) -> Fallible<Option<[usize; 2]>> {
        let peer = own.arg as usize;
        self.cores[id].waits_for = Some(peer);
        if self.cores.get(peer).ok_or("no such core")?.waits_for != Some(id) {
            return Ok(None);
        }
        let other = self.next_instruction(peer).ok_or("the other core has ended")?;
        let (ids, send, recv) = match (own.op, other.op) {
            (Opcode::Send, Opcode::Recv) if own.n == other.n => ([id, peer], own, other),
            (Opcode::Recv, Opcode::Send) if own.n == other.n => ([peer, id], other, own),
            _ => return Err("the two ends of a message do not match".into()),
        };
        let [sender, receiver] = self.cores.get_disjoint_mut(ids).map_err(|e| e.to_string())?;
        let to = receiver.destination(recv)?;
        receiver.scratchpad.copy_from(to.start, &sender.scratchpad, sender.source(send)?);
        for core in [sender, receiver] {
            // Either end may have been posted long before the data moves.
            core.works_on_sample.push(false);
            core.waits_for = None;
        }
        Ok(Some(ids))
    }

    fn execute(&mut self, id: usize, instruction: &Instruction) -> Fallible<bool> {
        let core = &mut self.cores[id];
        match instruction.op.unit() {
            Unit::Scalar => core.registers.scalar(instruction, self.manifest).map(|()| false),
            Unit::Vector => core.compute(core.registers.vector_operation(instruction)?),
            Unit::Matrix => {
                let groups = self.manifest.groups.get(id).ok_or("no such core")?;
                let group = groups.get(instruction.b as usize).ok_or("no such group")?;
                core.compute(core.registers.matrix_operation(instruction, group)?)
            }
            Unit::Transfer => core.transfer(instruction, &mut self.global),
        }
    }
}

impl MarkedCore {
    fn new(local_bytes: u64) -> Fallible<Self> {
        Ok(Self {
            registers: Registers::default(),
            scratchpad: Memory::new("scratchpad", local_bytes.min(ADDRESSABLE_BYTES), BYTE)?,
            works_on_sample: Vec::new(),
            waits_for: None,
        })
    }

    fn compute(&mut self, operation: Operands) -> Fallible<bool> {
        let mut gathered = Vec::new();
        let mut is_marked = false;
        for source in std::iter::once(operation.from).chain(operation.second) {
            is_marked |= source.read(&self.scratchpad, &mut gathered)?.contains(&FROM_SAMPLE);
        }
        operation.to.write(&mut self.scratchpad)?.fill(if is_marked { FROM_SAMPLE } else { FIXED });
        Ok(is_marked)
    }

    fn transfer(&mut self, instruction: &Instruction, global: &mut Memory) -> Fallible<bool> {
        let [to_offset, from_offset, _] = instruction.offsets();
        let moved = match instruction.op {
            Opcode::Lldi => {
                let to = self.destination(instruction)?;
                self.scratchpad.write(to).fill(FIXED);
                return Ok(false);
            }
            Opcode::Lmv => {
                let to = self.destination(instruction)?;
                self.scratchpad.copy_within(to.start, self.source(instruction)?);
                to
            }
            Opcode::Ld => {
                let address = self.registers.global_address(instruction.rs1, from_offset)?;
                let from = global.locate(address, instruction.n.into())?;
                let to = self.destination(instruction)?;
                if global.has_content(from.clone()) {
                    self.scratchpad.copy_from(to.start, global, from);
                } else {
                    self.scratchpad.write(to.clone()).fill(FROM_SAMPLE);
                }
                to
            }
            Opcode::St => {
                let address = self.registers.global_address(instruction.rd, to_offset)?;
                let to = global.locate(address, instruction.n.into())?;
                let from = self.source(instruction)?;
                global.copy_from(to.start, &self.scratchpad, from.clone());
                from
            }
            _ => return Ok(false),
        };
        Ok(self.scratchpad.peek(moved).contains(&FROM_SAMPLE))
    }

    fn destination(&self, transfer: &Instruction) -> Fallible<Range<usize>> {
        let address = self.registers.address(transfer.rd, transfer.offsets()[0])?;
        self.scratchpad.locate(address, transfer.n.into())
    }

    fn source(&self, transfer: &Instruction) -> Fallible<Range<usize>> {
        let address = self.registers.address(transfer.rs1, transfer.offsets()[1])?;
        self.scratchpad.locate(address, transfer.n.into())
    }
}
