//! What a core's instruction encoding and instruction memory allow of a program.

use crate::isa::{Instruction, paper};
use crate::{Core, CoreId, Target};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};

/// Pieces of this many bytes or elements are whole elements of 1 to 4 bytes, and whole words.
const PIECE_GRAIN: usize = 3 * 64;

impl Core {
    /// The most that a length or a size may be in one instruction.
    pub fn longest_operand(&self) -> usize {
        if self.config.has_paper_format() { paper::LONGEST } else { usize::MAX }
    }

    /// The length of the pieces into which a longer operand is cut.
    pub fn operand_piece(&self) -> usize {
        self.longest_operand() / PIECE_GRAIN * PIECE_GRAIN
    }
}

impl Target {
    /// Refuses an instruction with a field that is too wide for its core's encoding.
    pub fn require_encodable(&self, core: CoreId, code: &[Instruction]) -> Result<()> {
        if !self.core(core).config.has_paper_format() {
            return Ok(());
        }
        match code.iter().find_map(|one| Some((one, paper::excess(one)?))) {
            Some((instruction, excess)) => Err(Error::past_limit(format!(
                "`{instruction}` on {core} does not fit instruction_format paper: {excess}"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a program that is too long for its core. `lengths` are their instruction counts.
    pub fn require_instruction_memory(&self, lengths: impl Iterator<Item = u64>) -> Result<()> {
        let too_long = self.cores().zip(lengths).filter_map(|((id, core), length)| {
            let needed = length * paper::INSTRUCTION_BYTES;
            let available = core.config.instruction_memory_bytes?;
            (available < needed).then_some((needed, id, available))
        });
        let Some((needed, core, available)) = too_long.max() else { return Ok(()) };
        let cause = format!(
            "the longest program, on {core}, needs {needed} bytes of instruction \
             memory, and instruction_memory_bytes is {available}"
        );
        Err(Resource::InstructionMemory.short_of(needed, available, cause))
    }
}
