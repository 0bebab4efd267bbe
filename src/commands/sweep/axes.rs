//! The flags that give a sweep its axes.

use crate::Result;
use crate::commands::flags::size_from_zero;
use crate::commands::{Caller, values};
use crate::study::{Axes, flag_words};
use pimc_base::limits;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Chips (every combination is a point)")]
pub struct AxisFlags {
    /// The presets or pimsim-nn configurations that supply all other values
    #[arg(long, value_name = "PRESET|FILE,...")]
    chip: Vec<PathBuf>,
    /// Bits of a weight under int8, each from 2 to 8
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=8))]
    weight_bits: Vec<u32>,
    /// Sizes of a symbolic dimension, such as a cache's length; may be repeated
    #[arg(long, value_name = "NAME=N,...", value_parser = sizes)]
    dim: Vec<Sizes>,
    /// Core counts
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Crossbar sizes, each N or ROWSxCOLS
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::crossbar)]
    xbar: Vec<[usize; 2]>,
    /// Counts of crossbars in each core
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    xbars_per_core: Vec<usize>,
    /// Scratchpad sizes
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::bytes)]
    local_memory: Vec<u64>,
    /// Counts of chips to cut the model over
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::count_up_to(limits::MAX_SEGMENTS))]
    chips: Vec<usize>,
    /// Samples that each segment runs before the crossbars are reprogrammed
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::count_up_to(limits::MAX_BATCH))]
    batch: Vec<usize>,
    /// Values for any key of the chip file; may be repeated
    #[arg(long, value_name = "KEY=V1,V2", value_parser = values::choices)]
    set: Vec<(String, Vec<String>)>,
    /// Flags above, dimensions or keys of --set, whose values move in step; may be repeated
    #[arg(long, value_name = "NAME,NAME,...")]
    together: Vec<String>,
}

#[derive(Clone)]
struct Sizes {
    name: String,
    values: Vec<usize>,
}

impl AxisFlags {
    pub fn axes(&self, caller: &Caller) -> Result<Axes> {
        let varied = self.dim.iter().filter(|dim| dim.values.len() > 1);
        let names = |list: &String| list.split(',').map(Into::into).collect();
        Ok(Axes {
            dims: varied.map(|dim| (dim.name.clone(), dim.values.clone())).collect(),
            weight_bits: self.weight_bits.clone(),
            chip: self
                .chips_named()
                .map(|name| caller.chip_source(&name))
                .collect::<Result<_>>()?,
            cores: self.cores.clone(),
            xbar: self.xbar.clone(),
            xbars_per_core: self.xbars_per_core.clone(),
            local_memory: self.local_memory.clone(),
            chips: self.chips.clone(),
            batch: self.batch.clone(),
            set: self.set.clone(),
            together: self.together.iter().map(names).collect(),
        })
    }

    pub fn chips_named(&self) -> impl Iterator<Item = PathBuf> {
        self.chip.iter().flat_map(|list| split_chips(list))
    }

    /// The flags of the dimensions that have one size. They are no axes, so a flags file may
    /// override them.
    pub fn fixed_dims(&self) -> Vec<OsString> {
        let fixed = self.dim.iter().filter(|dim| dim.values.len() == 1);
        fixed.flat_map(|dim| flag_words("dim", format!("{}={}", dim.name, dim.values[0]))).collect()
    }
}

fn sizes(text: &str) -> Result<Sizes, String> {
    let (name, list) = values::assignment(text)?;
    let size = |one: &str| Ok(size_from_zero(&format!("{name}={}", one.trim()))?.1);
    Ok(Sizes { values: list.split(',').map(size).collect::<Result<_, String>>()?, name })
}

/// A file may have a comma in its name.
fn split_chips(list: &Path) -> Vec<PathBuf> {
    match list.to_str() {
        Some(text) if !list.exists() => text.split(',').map(|name| name.trim().into()).collect(),
        _ => vec![list.into()],
    }
}
