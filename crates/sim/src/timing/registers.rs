//! The scalar state of a core. Programs have no branches and no scalar loads that matter to time, so
//! every address is known by running the scalar instructions alone.

use super::TimingModel;
use pimc_target::Widths;
use pimc_target::isa::{Instruction, Opcode, REGISTERS};

/// The values of an instruction's rd, rs1 and rs2.
pub type Operands = [i32; 3];

pub struct Registers {
    values: [i32; REGISTERS],
    /// As `setbw` last left them.
    pub widths: Widths,
}

impl Registers {
    pub fn new(model: TimingModel) -> Self {
        let before_setbw = if model == TimingModel::Strict { 8 } else { 0 };
        Self { values: [0; REGISTERS], widths: Widths::both(before_setbw) }
    }

    #[inline]
    pub fn operands(&self, instruction: &Instruction) -> Operands {
        let rs2 = if instruction.op.has_rs2() { instruction.arg as usize } else { 0 };
        [instruction.rd.into(), instruction.rs1.into(), rs2].map(|r| self.values[r % REGISTERS])
    }

    /// Gives the value written to rd, if one is.
    #[inline]
    pub fn execute(&mut self, instruction: &Instruction, [_, rs1, rs2]: Operands) -> Option<i32> {
        let value = match instruction.op {
            Opcode::Sldi => instruction.arg,
            Opcode::Saddi => rs1.wrapping_add(instruction.arg),
            Opcode::Smuli => rs1.wrapping_mul(instruction.arg),
            Opcode::Sadd => rs1.wrapping_add(rs2),
            Opcode::Ssub => rs1.wrapping_sub(rs2),
            Opcode::Smul => rs1.wrapping_mul(rs2),
            Opcode::Setbw => {
                let bits = |field: i32| field.clamp(0, 1024) as u32;
                self.widths = Widths { input: bits(instruction.a), output: bits(instruction.b) };
                return None;
            }
            _ => return None,
        };
        self.values[usize::from(instruction.rd) % REGISTERS] = value;
        Some(value)
    }
}
