//! Counting and listing a bundle's instructions.

use super::Bundle;
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use pimc_bundle::{Census, DebugInfo, Programs, Segments, listing};
use pimc_target::isa::Instruction;
use std::fmt;
use std::path::Path;

/// One core's program. It displays as a disassembly, with the names of the layers as comments, and
/// serializes as the list that pimsim-nn reads.
pub struct CoreProgram {
    /// The core's id.
    pub core: usize,
    /// Empty for an idle core.
    pub instructions: Vec<Instruction>,
    debug: Option<DebugInfo>,
}

impl Bundle {
    /// Counts the instructions by layer, core and opcode, over all segments.
    pub fn census(&self) -> Result<Census> {
        let Some(segments) = Segments::read(&self.dir)? else { return census_of_folder(&self.dir) };
        let mut whole = Census::default();
        for (index, part) in segments.parts.iter().enumerate() {
            whole = whole.and(census_of_folder(&part.dir)?, index, part.entry.chip);
        }
        Ok(whole)
    }

    /// The program of one core. For a bundle in segments, ask the bundle in a segment's folder.
    pub fn program(&self, core: usize) -> Result<CoreProgram> {
        if let Some(Segments { parts, .. }) = Segments::read(&self.dir)? {
            return Err(Error::Usage(format!(
                "a core has a program in each segment, and the bundle has {}; inspect one of them, \
                 such as {}",
                counted(parts.len(), "segment"),
                parts[0].dir.display()
            )));
        }
        let mut cores = Programs::read(&self.dir)?.cores;
        let debug = DebugInfo::read(&self.dir)?;
        if core >= cores.len() {
            return Err(Error::Usage(format!(
                "there is no core {core}; the bundle has cores 0 to {}",
                cores.len() - 1
            )));
        }
        Ok(CoreProgram { core, instructions: cores.swap_remove(core), debug })
    }
}

fn census_of_folder(dir: &Path) -> Result<Census> {
    Ok(Census::new(&Programs::read(dir)?, DebugInfo::read(dir)?.as_ref()))
}

impl fmt::Display for CoreProgram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.instructions.is_empty() {
            return writeln!(f, "; core {} is idle", self.core);
        }
        listing(&self.instructions, self.core, self.debug.as_ref()).fmt(f)
    }
}

impl serde::Serialize for CoreProgram {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.instructions.iter().map(|instruction| instruction.to_json()))
    }
}
