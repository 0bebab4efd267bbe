//! Which scratchpad bytes an instruction is held to read and write, under each model.
//!
//! `strict` takes the bytes that it really touches. pimsim-nn's own check has gaps and errors, which
//! shorten or lengthen its times, so they are reproduced one by one. `docs/timing.md` lists them.

use super::class::OpClass;
use super::registers::Operands;
use pimc_target::isa::{Instruction, Opcode};
use pimc_target::{Access, Costs, Straddled, Traffic};

/// The bytes from `start` up to, and not including, `end`.
#[derive(Debug, Clone, Copy)]
pub struct ByteRange {
    start: i64,
    end: i64,
}

impl ByteRange {
    const NONE: Self = Self { start: i64::MAX, end: i64::MIN };

    fn new(start: i64, bytes: u64) -> Self {
        if bytes == 0 {
            Self::NONE
        } else {
            Self { start, end: start.saturating_add_unsigned(bytes) }
        }
    }

    fn access(self) -> Access {
        let bytes = self.end.saturating_sub(self.start).max(0) as u64;
        Access { address: self.start as u64, bytes }
    }

    /// pimsim-nn counts the byte after a buffer as part of it.
    fn closed(start: i64, bytes: u64) -> Self {
        Self::new(start, bytes + 1)
    }
}

/// What an op reads and writes. A range that it lacks is empty.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    reads: [ByteRange; 2],
    write: ByteRange,
}

impl Footprint {
    const NONE: Self = Self { reads: [ByteRange::NONE; 2], write: ByteRange::NONE };

    /// The start and end of each read, and then of the write.
    #[inline]
    pub fn bounds(&self) -> [i32; 6] {
        let Self { reads: [a, b], write } = self;
        let bounds = [a.start, a.end, b.start, b.end, write.start, write.end];
        std::array::from_fn(|k| bounds[k].clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }

    #[inline]
    pub fn straddled(&self, costs: &Costs, traffic: Traffic) -> Straddled {
        costs.straddled(traffic, self.reads.map(ByteRange::access), self.write.access())
    }

    /// An address outside a scratchpad of this size, if the instruction touches one.
    #[inline]
    pub fn outside(&self, op: Opcode, size: u64) -> Option<i64> {
        let ranges = [self.reads[0], self.reads[1], self.write];
        if ranges.iter().all(|range| range.start >= 0 && range.end <= size as i64) {
            return None;
        }
        ranges.into_iter().find_map(|ByteRange { start, end }| {
            // An `mvmul` is charged for whole crossbars, but may truly use a part.
            let last = if op == Opcode::Mvmul { start } else { end.saturating_sub(1) };
            [start, last].into_iter().find(|&at| start < end && !(0..size as i64).contains(&at))
        })
    }

    /// What the instruction really touches. A strided read counts from its first byte to its last,
    /// and an `mvmul` reads all the `rows` of a crossbar.
    pub fn strict(
        instruction: &Instruction,
        operands: Operands,
        class: &OpClass,
        rows: u64,
    ) -> Self {
        use Opcode::*;
        let signature = &class.signature;
        let [rd, rs1, rs2] = operands.map(i64::from);
        let [at_rd, at_rs1, at_rs2] = instruction.offsets().map(i64::from);
        let len = u64::from(signature.len);
        let input = signature.input_bytes();
        let result = signature.result_bytes();
        let vector = |base: i64, offset: i64, width: u64| {
            ByteRange::new(base + offset * width as i64, len * width)
        };
        let strided = |first: i64| {
            let reach = (rs2 * (len as i64 - 1)).saturating_mul(input as i64);
            let bytes = if len == 0 { 0 } else { reach.unsigned_abs() + input };
            ByteRange::new(first.saturating_add(reach.min(0)), bytes)
        };
        let offset = i64::from(instruction.b);
        let second = if signature.reads_two_vectors() {
            vector(rs2, at_rs2, input)
        } else {
            ByteRange::NONE
        };
        let (first, write) = match signature.op {
            Mvmul => (
                ByteRange::new(rs1, rows * input),
                ByteRange::new(rd, class.price.traffic.written_bytes),
            ),
            Vmv => (strided(rs1), vector(rd, 0, result)),
            Vavg => (strided(rs1 + offset * input as i64), ByteRange::new(rd, result)),
            Vvdmul => (vector(rs1, at_rs1, input), ByteRange::new(rd, result)),
            Lmv => (vector(rs1, at_rs1, 1), vector(rd, at_rd, 1)),
            Ld => (ByteRange::NONE, vector(rd, at_rd, 1)),
            Lldi | Recv => (ByteRange::NONE, vector(rd, offset, 1)),
            St => (vector(rs1, at_rs1, 1), ByteRange::NONE),
            Send => (vector(rs1, offset, 1), ByteRange::NONE),
            Wait | Sync => return Self::NONE,
            _ => (vector(rs1, at_rs1, input), vector(rd, at_rd, result)),
        };
        Self { reads: [first, second], write }
    }

    /// What pimsim-nn believes that the instruction touches.
    pub fn pimsim_nn(
        instruction: &Instruction,
        operands: Operands,
        class: &OpClass,
        rows: u64,
    ) -> Self {
        use Opcode::*;
        let signature = &class.signature;
        let [rd, rs1, rs2] = operands.map(i64::from);
        // Source offsets are selected by the bits of the offset itself.
        let selected = |by: i32, bit: i32| if by & bit == 0 { 0 } else { i64::from(instruction.b) };
        let at_rd = selected(instruction.a, 1);
        let at_rs1 = selected(instruction.b, 2);
        let at_rs2 = selected(instruction.b, 4);
        let len = u64::from(signature.len);
        let input = signature.input_bytes();
        let output = signature.output_bytes();
        let source =
            |base: i64, offset: i64| ByteRange::closed(base + offset * input as i64, len * input);
        let target = rd + at_rd * signature.result_bytes() as i64;
        let second = match signature.op {
            // Their limit is taken for an address.
            Vrsu | Vrsl => source(rs2, 0),
            _ if signature.reads_two_vectors() => source(rs2, at_rs2),
            _ => ByteRange::NONE,
        };
        let (first, write) = match signature.op {
            Mvmul => (
                ByteRange::closed(rs1, rows * input),
                ByteRange::closed(rd, class.price.traffic.written_bytes),
            ),
            Vavg => (source(rs1, at_rs1), ByteRange::closed(rd, output)),
            Vvdmul => (source(rs1, at_rs1), ByteRange::closed(rd, len * output)),
            Vrelu => (source(rs1, at_rs1), ByteRange::closed(target, len * output)),
            Lmv => (ByteRange::closed(rs1 + at_rs1, 0), ByteRange::closed(rd + at_rd, 0)),
            Lldi => (ByteRange::NONE, ByteRange::closed(rd + at_rd, 1)),
            // The local register of these two reads as zero.
            Ld => (ByteRange::NONE, ByteRange::closed(at_rd, len)),
            St => (ByteRange::closed(at_rs1, len), ByteRange::NONE),
            Send => (ByteRange::closed(rs1 + at_rs1, len), ByteRange::NONE),
            Recv => (ByteRange::NONE, ByteRange::closed(rd + at_rd, len)),
            Vmv | Wait | Sync => return Self::NONE,
            _ => (source(rs1, at_rs1), ByteRange::closed(target, len * signature.result_bytes())),
        };
        Self { reads: [first, second], write }
    }
}
