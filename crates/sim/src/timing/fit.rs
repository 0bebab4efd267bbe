//! Whether a chip can hold programs that may have been compiled for another.

use super::TimingModel;
use super::decode::Decoded;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Manifest, Programs};
use pimc_target::{Chip, CoreId};
use std::path::Path;

/// Refuses programs that the chip's instruction format or instruction memory cannot hold.
pub fn require_instructions_fit(Programs { target, cores, .. }: &Programs) -> Result<()> {
    cores
        .iter()
        .enumerate()
        .try_for_each(|(core, own)| target.require_encodable(CoreId::new(core), own))?;
    target.require_instruction_memory(cores.iter().map(|own| own.len() as u64))
}

/// Refuses a chip, given in place of that of the folder `dir`, whose memories or crossbars are too
/// small. Gives a notice if its crossbars have room that the programs leave unused. What another
/// compiler's folder does not say is not checked.
pub fn require_data_fits(dir: &Path, programs: &Programs) -> Result<Option<String>> {
    // A chip is often given just because the folder has none that pimc can read.
    let Ok(own) = Chip::load_written(&dir.join("chip.json")) else { return Ok(None) };
    require_scratchpads(programs, &own)?;
    let Ok(manifest) = Manifest::read(dir) else { return Ok(None) };
    require_global_memory(programs.target.chip(), manifest.global_bytes)?;
    compare_crossbars(programs, &manifest, &own)
}

/// Refuses a global memory of under `needed` bytes.
pub fn require_global_memory(chip: &Chip, needed: u64) -> Result<()> {
    match chip.global_bytes() {
        Some(size) if size < needed => Err(Programs::do_not_fit(format!(
            "they use {needed} bytes of global memory, but it has {size}"
        ))),
        _ => Ok(()),
    }
}

/// Only decoding the programs finds the addresses that they reach.
fn require_scratchpads(programs: &Programs, own: &Chip) -> Result<()> {
    let given = programs.target.chip().local_bytes();
    let compiled_for = own.local_bytes();
    if given >= compiled_for {
        return Ok(());
    }
    match Decoded::new(programs, TimingModel::Strict, &Monitor::default()) {
        Err(Error::Check(_)) => Err(Programs::do_not_fit(format!(
            "they were made for scratchpads of {compiled_for} bytes, and use more than {given}"
        ))),
        // That they are too long to time may not hold under the model that was chosen.
        Err(error) if error.does_not_fit() => Ok(()),
        other => other.map(drop),
    }
}

/// The programs keep their crossbar counts, which would flatter a chip whose crossbars hold less.
fn compare_crossbars(
    programs: &Programs,
    manifest: &Manifest,
    own: &Chip,
) -> Result<Option<String>> {
    let bits = manifest.bits.clamp(1, 32);
    let given = programs.target.chip().plain_core(bits)?.cells();
    let compiled_for = own.plain_core(bits)?.cells();
    let mut differs = false;
    for (group, &crossbars) in
        manifest.groups.iter().flatten().zip(programs.groups.iter().flatten())
    {
        let cells = given.holding(group.bits);
        if group.rows > cells.rows() || cells.crossbars(group.cols) > crossbars as usize {
            return Err(Programs::do_not_fit(format!(
                "an array group has {}x{} weights, but its crossbars hold {}x{}",
                group.rows,
                group.cols,
                cells.rows(),
                cells.weights_across() * crossbars as usize,
            )));
        }
        differs |= cells.shape() != compiled_for.holding(group.bits).shape();
    }
    Ok(differs.then(|| {
        "this chip's crossbars hold other weights than those that the programs were mapped to; \
         compile the model for it to get true figures"
            .into()
    }))
}
