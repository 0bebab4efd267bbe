//! The text form of an instruction.

use super::{Instruction, Opcode};
use std::fmt;

/// An address register, with the offset that the instruction adds to it.
struct Address(i32, i32);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self(register, 0) => write!(f, "[r{register}]"),
            Self(register, offset) => write!(f, "[r{register}{offset:+}]"),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        use Opcode::*;
        let Self { op, rd, rs1, arg, a, b, n } = *self;
        let offsets = self.offsets();
        let to = Address(rd.into(), offsets[0]);
        let from = Address(rs1.into(), offsets[1]);
        let second = Address(arg, offsets[2]);
        f.write_str(op.name())?;
        match op {
            Nop => Ok(()),
            Sldi => write!(f, " r{rd}, {arg}"),
            Sld => write!(f, " r{rd}, global{}", Address(rs1.into(), b)),
            Sadd | Ssub | Smul => write!(f, " r{rd}, r{rs1}, r{arg}"),
            Saddi | Smuli => write!(f, " r{rd}, r{rs1}, {arg}"),
            Setbw => write!(f, " in {a}, out {b}"),
            Mvmul => {
                let relu = if a == 0 { "" } else { ", relu" };
                write!(f, " {to}, {from}, group {b}, bits {arg}{relu}")
            }
            Vvadd | Vvsub | Vvmul | Vvdmul | Vvmax | Vvsll | Vvsra => {
                write!(f, " {to}, {from}, {second}, len {n}")
            }
            Vrelu | Vtanh | Vsigm => write!(f, " {to}, {from}, len {n}"),
            Vavg | Vmv => write!(f, " {to}, {from}, stride r{arg}, len {n}"),
            Vrsu | Vrsl => write!(f, " {to}, {from}, bound r{arg}, len {n}"),
            Ld => write!(f, " {to}, global{from}, bytes {n}"),
            St => write!(f, " global{to}, {from}, bytes {n}"),
            Lldi => write!(f, " {to}, fill {arg}, bytes {n}"),
            Lmv => write!(f, " {to}, {from}, bytes {n}"),
            Send => write!(f, " core {arg}, {from}, bytes {n}"),
            Recv => write!(f, " {to}, core {arg}, bytes {n}"),
            Wait => write!(f, " event {a}, count {b}"),
            Sync => write!(f, " core {arg}, event {a}"),
        }
    }
}
