//! `pimc chips`: the built-in chips.

use super::flags::{ChipChanges, ChipFlags};
use super::{Answer, Caller};
use crate::{Chip, Error, PRESETS, PeakLoad, Preset, Result};
use pimc_base::text;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc chips                         list the presets
  pimc chips puma > my_chip.json     print one as a file to edit and pass to --chip
  pimc chips puma -o my_chip         write it with its network table, as pimsim-nn needs it
  pimc chips isaac-ce --peak         its area, capacity, and rate and power at full load
  pimc chips reram-edge --peak --cores 16 --xbar 128")]
#[command(mut_group("ChipChanges", |changes| changes.requires("named")))]
pub struct Args {
    /// The preset, or a chip file
    #[arg(group = "named")]
    name: Option<PathBuf>,
    /// The same, spelt as in the other commands
    #[arg(long, value_name = "PRESET|FILE", group = "named")]
    chip: Option<PathBuf>,
    /// Write chip.json and network.json into this folder
    #[arg(short, long, value_name = "DIR", requires = "named")]
    output: Option<PathBuf>,
    /// Print its area, its capacity, and its rate and power with every unit busy
    #[arg(long, requires = "named", conflicts_with = "output")]
    peak: bool,
    /// The width of weights and inputs for --peak
    #[arg(long, value_name = "N", default_value_t = 8, requires = "peak")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=32))]
    bits: u32,
    /// The width of inputs, where it is not that of the weights
    #[arg(long, value_name = "N", requires = "peak")]
    input_bits: Option<u32>,
    /// The mean level of the DACs for --peak, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, requires = "peak")]
    drive: f64,
    /// The mean level of the cells for --peak, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, requires = "peak")]
    conductance: f64,
    /// Print the figures of --peak as JSON
    #[arg(long, requires = "peak")]
    json: bool,
    #[command(flatten)]
    changes: ChipChanges,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let Some(name) = args.name.or(args.chip) else {
        let rows = PRESETS.iter().map(PresetRow::of).collect::<Result<_>>()?;
        return caller.audience.receive(Answer::Presets(rows), false);
    };
    let flags = ChipFlags { chip: Some(name), changes: args.changes, ..ChipFlags::default() };
    let chip = flags.chip(caller)?;
    let mut load = PeakLoad::full(args.bits);
    load.input_bits = args.input_bits.unwrap_or(args.bits);
    load.drive = args.drive;
    load.conductance = args.conductance;
    let answer = match args.output {
        Some(dir) => return chip.write_files(dir),
        None if args.peak => Answer::Peak(chip.peak_under(load)?.into()),
        None if chip.has_own_table() => Err(Error::Usage(
            "the chip has a network table of its own; write both files with -o DIR".into(),
        ))?,
        None => Answer::Chip(chip.into()),
    };
    caller.audience.receive(answer, args.json)
}

/// A preset's main sizes.
#[derive(serde::Serialize)]
pub struct PresetRow {
    name: &'static str,
    kind: &'static str,
    cores: usize,
    xbars_per_core: usize,
    xbar: String,
    cell_bits: u32,
    local_memory: u64,
    area_mm2: Option<f64>,
    about: &'static str,
}

impl PresetRow {
    fn of(&Preset { name, about, .. }: &Preset) -> Result<Self> {
        let chip = Chip::preset(name)?;
        Ok(Self {
            name,
            kind: chip.device().map_or("logical", |_| "physical"),
            cores: chip.cores().unwrap_or_default(),
            xbars_per_core: chip.crossbars_per_core(),
            xbar: format!("{}x{}", chip.crossbar_rows(), chip.crossbar_cols()),
            cell_bits: chip.cell_bits(),
            local_memory: chip.local_bytes(),
            area_mm2: chip.area_mm2(),
            about,
        })
    }
}

pub fn table(rows: &[PresetRow]) -> String {
    let cells = |row: &PresetRow| {
        vec![
            row.name.to_owned(),
            row.kind.to_owned(),
            row.cores.to_string(),
            format!("{} of {}", row.xbars_per_core, row.xbar),
            row.cell_bits.to_string(),
            text::bytes(row.local_memory),
            row.area_mm2.map_or("-".into(), |area| format!("{area:.1}")),
            row.about.to_owned(),
        ]
    };
    let header =
        ["name", "kind", ">cores", ">crossbars", ">cell bits", ">scratchpad", ">mm²", "about"];
    format!("{}\n\n{FOOTNOTE}", text::table(&header, rows.iter().map(cells)).trim_end())
}

const FOOTNOTE: &str = "\
A physical chip slices each weight over its real cells. A logical one has a whole weight in
each cell. docs/presets.md gives the source of each figure.";
