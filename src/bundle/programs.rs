//! The chip and its programs: the part of a bundle that pimsim-nn reads too.

use super::{CHIP, CONFIG, damaged, map_file, open_file, read_json};
use crate::chip::Chip;
use crate::isa::{self, EVENTS, Instruction, Opcode, REGISTERS};
use crate::limits::MAX_CORES;
use crate::{Error, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// When read from a folder, every register, event, group and core that an instruction names
/// exists, and no length is negative.
#[derive(Debug, Clone)]
pub struct Programs {
    pub chip: Chip,
    /// For each core, the crossbar count of each of its array groups.
    pub groups: Vec<Vec<u32>>,
    pub cores: Vec<Vec<Instruction>>,
}

/// `config.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Config {
    core_cnt: usize,
    array_group_map: BTreeMap<String, Vec<u32>>,
}

impl Programs {
    pub fn read(dir: &Path) -> Result<Self> {
        require_folder(dir)?;
        open_file(&dir.join(CHIP))?;
        Self::read_for(dir, Chip::load_written(&dir.join(CHIP))?)
    }

    /// For a folder that has no chip file of its own, as other compilers write them.
    pub fn read_for(dir: &Path, chip: Chip) -> Result<Self> {
        require_folder(dir)?;
        let path = dir.join(CONFIG);
        let groups = read_json::<Config>(&path)?.groups(&chip).map_err(|e| damaged(&path, e))?;
        // Collected whole, so that the error is the first core's whatever the thread count.
        let cores: Vec<_> =
            (0..groups.len()).into_par_iter().map(|core| read_core(dir, core, &groups)).collect();
        Ok(Self { chip, cores: cores.into_iter().collect::<Result<_>>()?, groups })
    }
}

impl Config {
    pub(super) fn new(groups: Vec<Vec<u32>>) -> Self {
        let core_cnt = groups.len();
        let named = groups.into_iter().enumerate().map(|(core, own)| (format!("core{core}"), own));
        Self { core_cnt, array_group_map: named.collect() }
    }

    fn groups(mut self, chip: &Chip) -> Result<Vec<Vec<u32>>, String> {
        let (count, most) = (self.core_cnt, chip.cores().unwrap_or(MAX_CORES));
        if !(1..=most).contains(&count) {
            return Err(format!("core_cnt is {count}, but must be from 1 to the chip's {most}"));
        }
        let of_core = |core| {
            let key = format!("core{core}");
            let groups = self.array_group_map.remove(&key);
            let groups = groups.ok_or_else(|| format!("array_group_map lacks {key}"))?;
            let used: u64 = groups.iter().copied().map(u64::from).sum();
            let present = chip.crossbars_per_core();
            if groups.contains(&0) {
                Err(format!("{key} has an array group of no crossbars"))
            } else if used > present as u64 {
                Err(format!("{key} uses {used} crossbars, but a core has {present}"))
            } else {
                Ok(groups)
            }
        };
        (0..count).map(of_core).collect()
    }
}

pub(super) fn require_folder(dir: &Path) -> Result<()> {
    let advice = "give the folder that `pimc MODEL.onnx` wrote";
    match dir.metadata() {
        Err(e) => Err(Error::io(dir, format!("{e}; {advice}"))),
        Ok(found) if !found.is_dir() => Err(Error::io(dir, format!("not a folder; {advice}"))),
        Ok(_) if !dir.join(CONFIG).exists() => {
            Err(Error::io(dir, format!("not a bundle, as it has no {CONFIG}; {advice}")))
        }
        Ok(_) => Ok(()),
    }
}

fn read_core(dir: &Path, core: usize, groups: &[Vec<u32>]) -> Result<Vec<Instruction>> {
    let [binary, json] = ["pim", "json"].map(|form| dir.join(format!("core_{core}.{form}")));
    let (program, path) = if binary.exists() || !json.exists() {
        (isa::decode_program(&map_file(&binary)?), binary)
    } else {
        let mut objects: Vec<serde_json::Value> = read_json(&json)?;
        objects.iter_mut().for_each(crate::json::make_whole);
        let decode = |(index, object)| {
            Instruction::from_json(object).map_err(|e| format!("instruction {index}: {e}"))
        };
        (objects.iter().enumerate().map(decode).collect(), json)
    };
    let program = program.map_err(|cause| damaged(&path, cause))?;
    for (index, instruction) in program.iter().enumerate() {
        if let Some(flaw) = flaw(instruction, groups.len(), groups[core].len()) {
            return Err(damaged(&path, format!("instruction {index} ({instruction}) {flaw}")));
        }
    }
    Ok(program)
}

fn flaw(instruction: &Instruction, cores: usize, groups: usize) -> Option<&'static str> {
    let Instruction { op, rd, rs1, arg, a, b, n } = *instruction;
    let lacks = |index: i32, count: usize| usize::try_from(index).map_or(true, |i| i >= count);
    if lacks(rd.max(rs1).into(), REGISTERS) || op.has_rs2() && lacks(arg, REGISTERS) {
        Some("names a register that does not exist")
    } else if op.has_peer() && lacks(arg, cores) {
        Some("names a core that does not exist")
    } else if op == Opcode::Mvmul && lacks(b, groups) {
        Some("names an array group that does not exist")
    } else if matches!(op, Opcode::Wait | Opcode::Sync) && lacks(a, EVENTS) {
        Some("names an event that does not exist")
    } else if n < 0 || op == Opcode::Wait && b < 0 {
        Some("has a negative length or count")
    } else {
        None
    }
}
