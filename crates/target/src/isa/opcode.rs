//! Opcodes and their names.

/// In the order of their binary codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Opcode {
    Nop,
    Sldi,
    Sld,
    Sadd,
    Ssub,
    Smul,
    Saddi,
    Smuli,
    Setbw,
    Mvmul,
    Vvadd,
    Vvsub,
    Vvmul,
    Vvdmul,
    Vvmax,
    Vvsll,
    Vvsra,
    Vavg,
    Vrelu,
    Vtanh,
    Vsigm,
    Vmv = 22,
    Vrsu,
    Vrsl,
    Ld,
    St,
    Lldi,
    Lmv,
    Send,
    Recv,
    Wait,
    Sync,
}

/// The part of a core that runs an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Scalar,
    Matrix,
    Vector,
    Transfer,
}

impl Opcode {
    pub const ALL: [Self; 32] = {
        use Opcode::*;
        [
            Nop, Sldi, Sld, Sadd, Ssub, Smul, Saddi, Smuli, Setbw, Mvmul, Vvadd, Vvsub, Vvmul,
            Vvdmul, Vvmax, Vvsll, Vvsra, Vavg, Vrelu, Vtanh, Vsigm, Vmv, Vrsu, Vrsl, Ld, St, Lldi,
            Lmv, Send, Recv, Wait, Sync,
        ]
    };

    pub fn from_code(code: u8) -> Option<Self> {
        // Code 21 is reserved, so later opcodes are one place early in the list.
        let place = usize::from(code) - usize::from(code >= Self::Vmv as u8);
        Self::ALL.get(place).copied().filter(|&op| op as u8 == code)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|op| op.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nop => "nop",
            Self::Sldi => "sldi",
            Self::Sld => "sld",
            Self::Sadd => "sadd",
            Self::Ssub => "ssub",
            Self::Smul => "smul",
            Self::Saddi => "saddi",
            Self::Smuli => "smuli",
            Self::Setbw => "setbw",
            Self::Mvmul => "mvmul",
            Self::Vvadd => "vvadd",
            Self::Vvsub => "vvsub",
            Self::Vvmul => "vvmul",
            Self::Vvdmul => "vvdmul",
            Self::Vvmax => "vvmax",
            Self::Vvsll => "vvsll",
            Self::Vvsra => "vvsra",
            Self::Vavg => "vavg",
            Self::Vrelu => "vrelu",
            Self::Vtanh => "vtanh",
            Self::Vsigm => "vsigm",
            Self::Vmv => "vmv",
            Self::Vrsu => "vrsu",
            Self::Vrsl => "vrsl",
            Self::Ld => "ld",
            Self::St => "st",
            Self::Lldi => "lldi",
            Self::Lmv => "lmv",
            Self::Send => "send",
            Self::Recv => "recv",
            Self::Wait => "wait",
            Self::Sync => "sync",
        }
    }

    /// `setbw` counts as scalar: it only sets registers.
    pub fn unit(self) -> Unit {
        match self {
            Self::Mvmul => Unit::Matrix,
            op if op < Self::Mvmul => Unit::Scalar,
            op if op < Self::Ld => Unit::Vector,
            _ => Unit::Transfer,
        }
    }

    /// Whether `arg` names a register.
    pub fn has_rs2(self) -> bool {
        use Opcode::*;
        match self {
            Sadd | Ssub | Smul => true,
            Vrelu | Vtanh | Vsigm => false,
            op => op.unit() == Unit::Vector,
        }
    }

    /// Whether `arg` names another core.
    pub fn has_peer(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::Sync)
    }
}
