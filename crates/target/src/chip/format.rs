//! What a core's instruction encoding and instruction memory allow of a program.

use super::Chip;
use crate::isa::{Instruction, paper};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstructionFormat {
    /// Fields of 32 bits, as in a bundle's files.
    PimsimNn,
    /// The 64-bit encoding of arXiv 2308.06449.
    Paper,
}

/// Pieces of this many bytes or elements are whole elements of 1 to 4 bytes, and whole words.
const PIECE_GRAIN: usize = 3 * 64;

impl Chip {
    /// The most that a length or a size may be.
    pub fn longest_operand(&self) -> usize {
        if self.has_paper_format() { paper::LONGEST } else { usize::MAX }
    }

    /// The length of the pieces into which a longer operand is cut.
    pub fn operand_piece(&self) -> usize {
        self.longest_operand() / PIECE_GRAIN * PIECE_GRAIN
    }

    pub fn require_encodable(&self, core: usize, code: &[Instruction]) -> Result<()> {
        let mut checked = code.iter().take_while(|_| self.has_paper_format());
        let Some((instruction, excess)) = checked.find_map(|one| Some((one, paper::excess(one)?)))
        else {
            return Ok(());
        };
        Err(Error::past_limit(format!(
            "`{instruction}` on core {core} does not fit instruction_format paper: {excess}"
        )))
    }

    /// `lengths` are the instruction counts of the cores.
    pub fn require_instruction_memory(&self, lengths: impl Iterator<Item = u64>) -> Result<()> {
        let (core, longest) = lengths.enumerate().max_by_key(|&(_, n)| n).unwrap_or_default();
        let needed = longest * paper::INSTRUCTION_BYTES;
        match self.instruction_memory_bytes() {
            Some(present) if present < needed => {
                let cause = format!(
                    "the longest program, on core {core}, needs {needed} bytes of instruction \
                     memory, and instruction_memory_bytes is {present}"
                );
                Err(Resource::InstructionMemory.short_of(needed, present, cause))
            }
            _ => Ok(()),
        }
    }

    pub fn instruction_memory_bytes(&self) -> Option<u64> {
        self.config.core_config.instruction_memory_bytes
    }

    pub fn has_paper_format(&self) -> bool {
        self.config.core_config.instruction_format == InstructionFormat::Paper
    }
}
