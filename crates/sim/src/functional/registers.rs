//! A core's registers and element widths, and the operands that they spell out.

use super::Fallible;
use super::operation::{Operands, Vector};
use pimc_bundle::{Group, Manifest, Numerics};
use pimc_target::isa::{Instruction, Opcode, REGISTERS};

/// Everything starts unset for each sample.
#[derive(Default)]
pub struct Registers {
    values: [Option<i32>; REGISTERS],
    /// The bytes of an input and of an output element.
    widths: Option<[usize; 2]>,
}

impl Registers {
    pub fn scalar(&mut self, instruction: &Instruction, manifest: &Manifest) -> Fallible {
        let Instruction { op, rd, rs1, arg, a, b, .. } = *instruction;
        let value = match op {
            Opcode::Sldi => Some(arg),
            Opcode::Saddi => self.get(rs1)?.checked_add(arg),
            Opcode::Smuli => self.get(rs1)?.checked_mul(arg),
            Opcode::Setbw => {
                self.widths = Some([width(a, manifest)?, width(b, manifest)?]);
                return Ok(());
            }
            _ => return Err("a bundle may not use this opcode".into()),
        };
        self.values[usize::from(rd)] = Some(value.ok_or("the result does not fit a register")?);
        Ok(())
    }

    #[inline]
    pub fn address(&self, register: u8, offset: i32) -> Fallible<i64> {
        Ok(i64::from(self.get(register)?) + i64::from(offset))
    }

    /// The even register of a pair holds the high word.
    pub fn global_address(&self, even: u8, offset: i32) -> Fallible<i64> {
        if !even.is_multiple_of(2) {
            return Err("a global address needs an even register".into());
        }
        let high = self.get(even)?;
        let low = self.get(even + 1)? as u32;
        Ok((i64::from(high) << 32 | i64::from(low)).saturating_add(offset.into()))
    }

    pub fn matrix_operation(&self, instruction: &Instruction, group: &Group) -> Fallible<Operands> {
        let [input, output] = self.widths()?;
        let to = self.vector(instruction.rd, 0, group.cols, output)?;
        let from = self.vector(instruction.rs1, 0, group.rows, input)?;
        Ok(Operands { op: Opcode::Mvmul, to, from, second: None, bound: 0 })
    }

    #[inline]
    pub fn vector_operation(&self, instruction: &Instruction) -> Fallible<Operands> {
        use Opcode::*;
        let Instruction { op, rd, rs1, arg, n, .. } = *instruction;
        let rs2 = arg as u8;
        let len = n as usize;
        let offsets = instruction.offsets();
        let [input, output] = self.widths()?;
        let width = if matches!(op, Vvadd | Vvsub | Vvmax | Vrelu | Vmv) { input } else { output };
        let results = if matches!(op, Vvdmul | Vavg) { 1 } else { len };
        let to = self.vector(rd, offsets[0], results, width)?;
        let mut from = self.vector(rs1, offsets[1], len, input)?;
        let mut second = None;
        let mut bound = 0;
        match op {
            Vrelu | Vtanh | Vsigm => {}
            Vavg | Vmv => from.stride = self.get(rs2)?.into(),
            Vrsu | Vrsl => bound = self.get(rs2)?,
            _ => second = Some(self.vector(rs2, offsets[2], len, input)?),
        }
        Ok(Operands { op, to, from, second, bound })
    }

    #[inline]
    fn vector(&self, register: u8, offset: i32, len: usize, width: usize) -> Fallible<Vector> {
        let address = self.address(register, 0)? + i64::from(offset) * width as i64;
        Ok(Vector { address, len, stride: 1, width })
    }

    #[inline]
    fn get(&self, register: u8) -> Fallible<i32> {
        self.values[usize::from(register)].ok_or_else(|| format!("r{register} was never set"))
    }

    fn widths(&self) -> Fallible<[usize; 2]> {
        self.widths.ok_or_else(|| "computes before the first setbw".into())
    }
}

fn width(bits: i32, manifest: &Manifest) -> Fallible<usize> {
    match manifest.numerics {
        Numerics::Ideal if bits as u32 == manifest.bits => Ok(manifest.element_bytes() as usize),
        Numerics::Ideal => Err(format!("ideal numerics use {} bits throughout", manifest.bits)),
        Numerics::Int8 if matches!(bits, 8 | 16 | 24 | 32) => Ok(bits as usize / 8),
        Numerics::Int8 => Err("an integer has 8, 16, 24 or 32 bits".into()),
    }
}
