//! `pimc chips`: the built-in chips.

use super::flags::ChipFlags;
use super::{output, values};
use pimc::report::efficiency;
use pimc::{Chip, Error, PRESETS, Preset};
use pimc_base::text;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc chips                         list the presets
  pimc chips puma > my_chip.json     print one as a file to edit and pass to --chip
  pimc chips puma -o my_chip         write it with its network table, as pimsim-nn needs it
  pimc chips isaac-ce --peak         its area, capacity, and rate and power at full load")]
pub struct Args {
    /// The preset, or a chip file
    name: Option<PathBuf>,
    /// Write chip.json and network.json into this folder
    #[arg(short, long, value_name = "DIR", requires = "name")]
    output: Option<PathBuf>,
    /// Print its area, its capacity, and its rate and power with every unit busy
    #[arg(long, requires = "name", conflicts_with = "output")]
    peak: bool,
    /// The width of weights and inputs for --peak
    #[arg(long, value_name = "N", default_value_t = 8, requires = "peak")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=32))]
    bits: u32,
    /// Print the figures of --peak as JSON
    #[arg(long, requires = "peak")]
    json: bool,
    /// Change a value of the chip first, such as adc_resolution=5
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment, requires = "name")]
    set: Vec<(String, String)>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.name.is_none() {
        return list();
    }
    let chip = ChipFlags { chip: args.name, set: args.set, ..ChipFlags::default() }.chip()?;
    match args.output {
        None if args.json => output::print_json(&chip.peak(args.bits)?),
        None if args.peak => output::print(efficiency::peak_text(&chip.peak(args.bits)?)),
        None if chip.has_own_table() => Err(Error::Usage(
            "the chip has a network table of its own; write both files with -o DIR".into(),
        ))?,
        None => output::print(chip.to_json(None)),
        Some(dir) => Ok(chip.write_files(dir)?),
    }
}

fn list() -> anyhow::Result<()> {
    let row = |preset: &Preset| {
        let chip = Chip::preset(preset.name)?;
        Ok(vec![
            preset.name.to_owned(),
            chip.device().map_or("logical", |_| "physical").to_owned(),
            chip.cores().unwrap_or_default().to_string(),
            format!(
                "{} of {}x{}",
                chip.crossbars_per_core(),
                chip.crossbar_rows(),
                chip.crossbar_cols()
            ),
            chip.cell_bits().to_string(),
            text::bytes(chip.local_bytes()),
            chip.area_mm2().map_or("-".into(), |area| format!("{area:.1}")),
            preset.about.to_owned(),
        ])
    };
    let rows = PRESETS.iter().map(row).collect::<pimc::Result<Vec<_>>>()?;
    let header =
        ["name", "kind", ">cores", ">crossbars", ">cell bits", ">scratchpad", ">mm²", "about"];
    output::print(text::table(&header, rows))?;
    output::print(
        "\nA physical chip slices each weight over its real cells. A logical one has a whole weight in\n\
         each cell, so isaac and puma hold more than their papers' chips. docs/chips.md gives the\n\
         source of each figure.",
    )
}
