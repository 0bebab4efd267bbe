//! The PIM instruction set of arXiv 2308.06449. `docs/isa.md` has the semantics.

mod binary;
mod fixed;
mod json;
mod opcode;
pub mod paper;
mod text;

pub use binary::{HEADER_BYTES, RECORD_BYTES, decode_program, encode_header, encode_records};
pub use fixed::{fixed_sigmoid, fixed_tanh};
pub use opcode::{Opcode, Unit};

pub const REGISTERS: usize = 32;
pub const EVENTS: usize = 32;

/// One record of a `.pim` file. What `arg`, `a`, `b` and `n` mean depends on the opcode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instruction {
    /// What it does.
    pub op: Opcode,
    /// The register with the destination's address, or a scalar instruction's destination.
    pub rd: u8,
    /// The register with the first source's address.
    pub rs1: u8,
    /// A second source register, an immediate, the other core, or the weight bits of an `mvmul`.
    pub arg: i32,
    /// Which operands the offset applies to, an event, the ReLU flag of an `mvmul`, or input bits.
    pub a: i32,
    /// The offset, the array group of an `mvmul`, the count of a `wait`, or output bits.
    pub b: i32,
    /// The length: elements for a vector instruction, and bytes for a transfer.
    pub n: i32,
}

impl Instruction {
    /// The instruction with every field zero.
    pub const fn new(op: Opcode) -> Self {
        Self { op, rd: 0, rs1: 0, arg: 0, a: 0, b: 0, n: 0 }
    }

    /// What is added to the addresses in rd, rs1 and rs2: elements for a vector instruction, and
    /// bytes for a transfer.
    pub fn offsets(self) -> [i32; 3] {
        use Opcode::*;
        let select = match self.op {
            Lldi | Recv => 0b001,
            Send | Vavg => 0b010,
            Vmv | Wait | Sync => 0,
            Vrelu | Vtanh | Vsigm | Vrsu | Vrsl | Ld | St | Lmv => self.a & 0b011,
            Vvdmul => self.a & 0b110,
            op if op.unit() == Unit::Vector => self.a,
            _ => 0,
        };
        [0, 1, 2].map(|operand| self.b * (select >> operand & 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_survives_the_binary_and_json_forms() {
        let program =
            Opcode::ALL.map(|op| Instruction { op, rd: 2, rs1: 4, arg: 6, a: 3, b: -7, n: 9 });
        let mut bytes = Vec::new();
        encode_header(program.len() as u32, &mut bytes).unwrap();
        encode_records(&program, &mut bytes).unwrap();
        assert_eq!(decode_program(&bytes).unwrap(), program);
        for instruction in program {
            let again = Instruction::from_json(&instruction.to_json()).unwrap();
            assert_eq!(again.to_string(), instruction.to_string());
        }
    }

    #[test]
    fn the_reserved_code_is_no_opcode() {
        let codes: Vec<u8> = (0..=255).filter(|&code| Opcode::from_code(code).is_some()).collect();
        assert_eq!(codes, (0..=32).filter(|&code| code != 21).collect::<Vec<u8>>());
    }
}
