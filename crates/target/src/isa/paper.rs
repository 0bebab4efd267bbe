//! The fields of an instruction, and their widths in Figure 3 of arXiv 2308.06449.

use super::{Instruction, Opcode, Unit};
use serde::Serialize;
use std::fmt;

pub const INSTRUCTION_BYTES: u64 = 8;
pub const GROUPS: usize = 1 << 4;
pub const CORES: usize = 1 << 10;
pub const LONGEST: usize = (1 << 11) - 1;

/// In the alphabetical order of their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Bits,
    Core,
    Event,
    Group,
    Immediate,
    Register,
    TransferBytes,
    TransferOffset,
    VectorLength,
    VectorOffset,
    WaitCount,
}

/// A value that its field cannot hold.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Excess {
    pub field: Field,
    pub value: u32,
    pub limit: u32,
}

impl Field {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bits => "bits",
            Self::Core => "core",
            Self::Event => "event",
            Self::Group => "group",
            Self::Immediate => "immediate",
            Self::Register => "register",
            Self::TransferBytes => "transfer bytes",
            Self::TransferOffset => "transfer offset",
            Self::VectorLength => "vector length",
            Self::VectorOffset => "vector offset",
            Self::WaitCount => "wait count",
        }
    }

    /// The largest magnitude that the paper's encoding holds.
    pub fn limit(self) -> u32 {
        match self {
            // No element has 0 bits, so that code can stand for 32.
            Self::Bits => 32,
            Self::Event | Self::Register => 31,
            Self::Core => CORES as u32 - 1,
            Self::Group => GROUPS as u32 - 1,
            Self::Immediate => u32::MAX,
            Self::TransferBytes | Self::VectorLength => LONGEST as u32,
            // Three of the offset's 32 bits select its registers.
            Self::TransferOffset | Self::VectorOffset => (1 << 29) - 1,
            Self::WaitCount => (1 << 10) - 1,
        }
    }

    pub fn excess(self, value: u32) -> Option<Excess> {
        (value > self.limit()).then(|| Excess { field: self, value, limit: self.limit() })
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is {}, past {}", self.field.name(), self.value, self.limit)
    }
}

/// The first field that does not fit.
pub fn excess(instruction: &Instruction) -> Option<Excess> {
    let mut found = None;
    each_field(instruction, |field, magnitude| found = found.or(field.excess(magnitude)));
    found
}

/// Gives `visit` the magnitude in each field that the instruction uses.
pub fn each_field(instruction: &Instruction, mut visit: impl FnMut(Field, u32)) {
    let Instruction { op, rd, rs1, arg, a, b, n } = *instruction;
    let mut visit = |field, value: i32| visit(field, value.unsigned_abs());
    visit(Field::Register, i32::from(rd.max(rs1)).max(if op.has_rs2() { arg } else { 0 }));
    if op.has_peer() {
        visit(Field::Core, arg);
    }
    match op {
        Opcode::Mvmul => {
            visit(Field::Group, b);
            visit(Field::Bits, arg);
        }
        Opcode::Setbw => visit(Field::Bits, a.max(b)),
        Opcode::Sync => visit(Field::Event, a),
        Opcode::Wait => {
            visit(Field::Event, a);
            visit(Field::WaitCount, b);
        }
        Opcode::Sldi | Opcode::Saddi | Opcode::Smuli => visit(Field::Immediate, arg),
        _ if op.unit() == Unit::Vector => {
            visit(Field::VectorOffset, b);
            visit(Field::VectorLength, n);
        }
        _ if op.unit() == Unit::Transfer => {
            visit(Field::TransferOffset, b);
            visit(Field::TransferBytes, n);
        }
        _ => {}
    }
}
