//! `pimc time`: the latency, interval and energy of a bundle, and what limits them.

use super::flags::ChipFlags;
use super::{output, values};
use crate::bundle::{DebugInfo, Manifest, Programs};
use crate::chip::Chip;
use crate::report::data::Bound;
use crate::report::timing::TimeReport;
use crate::sim::timing::{self, TimingModel};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc time model.pimc                         latency, interval, energy and what limits them
  pimc time model.pimc --model pimsim-nn       the figures that pimsim-nn would give
  pimc time model.pimc --trace trace.json      a timeline to open in Perfetto
  pimc time model.pimc --set rob_size=4        the same programs on a changed chip
  pimc time other/ --chip config.json          a folder from another compiler")]
pub struct Args {
    /// A bundle, or any folder of programs that pimsim-nn reads
    dir: PathBuf,
    /// Whose rules to follow
    #[arg(long, value_enum, default_value_t = TimingModel::Strict)]
    model: TimingModel,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
    /// List every layer and core, not only those that matter most
    #[arg(long, conflicts_with = "json")]
    all: bool,
    /// Write a timeline of one sample, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The chip to time on [default: DIR/chip.json]
    #[arg(long, value_name = "PRESET|FILE")]
    chip: Option<PathBuf>,
    /// Change a value of the chip, such as rob_size=4
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    set: Vec<(String, String)>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let own_chip = args.dir.join("chip.json");
    let (programs, bounds) = if args.chip.is_some() || !args.set.is_empty() {
        let chip = args.chip.or(Some(own_chip));
        let flags = ChipFlags { chip, set: args.set, ..ChipFlags::default() };
        // The report's bounds hold only for the chip that it was compiled for.
        let programs = Programs::read_for(&args.dir, flags.applied_to(flags.base()?)?)?;
        note_other_cells(&args.dir, &programs.chip);
        (programs, Vec::new())
    } else if args.dir.join("config.json").exists() && !own_chip.exists() {
        return Err(crate::Error::io(&own_chip, "missing; name the chip with --chip").into());
    } else {
        (Programs::read(&args.dir)?, read_bounds(&args.dir))
    };
    output::notices(programs.chip.notices());
    for (core, program) in programs.cores.iter().enumerate() {
        programs.chip.require_encodable(core, program)?;
    }
    programs.chip.require_instruction_memory(programs.cores.iter().map(|own| own.len() as u64))?;
    let debug = DebugInfo::read(&args.dir)?;
    let analysis = timing::analyse(&programs, debug.as_ref(), args.model)?;
    if let Some(path) = &args.trace {
        let mut trace = Vec::new();
        analysis.write_trace(&mut trace)?;
        output::save(path, trace)?;
    }
    let report = TimeReport::new(analysis, bounds);
    if args.json { output::print_json(&report) } else { output::print(report.to_text(args.all)) }
}

/// The programs keep their crossbar counts, which flatters a chip whose crossbars hold less.
fn note_other_cells(dir: &Path, chip: &Chip) {
    let Ok(Manifest { bits, groups, .. }) = Manifest::read(dir) else { return };
    let Ok(own) = Chip::load_written(&dir.join("chip.json")) else { return };
    let shape = |chip: &Chip| Some(chip.for_weight_bits(bits.clamp(1, 32)).ok()?.cells().shape());
    if groups.iter().any(|own| !own.is_empty()) && shape(chip) != shape(&own) {
        output::notice(
            "this chip's crossbars hold other weights than those that the programs were mapped \
             to; compile the model for it to get true figures",
        );
    }
}

/// Another compiler's folder has no report, or one of its own kind, and is timed all the same.
fn read_bounds(dir: &Path) -> Vec<Bound> {
    #[derive(serde::Deserialize)]
    struct Report {
        timing: Timing,
    }
    #[derive(serde::Deserialize)]
    struct Timing {
        bounds: Vec<Bound>,
    }
    let path = dir.join("report.json");
    if !path.is_file() {
        return Vec::new();
    }
    let read = || anyhow::Ok(crate::json::parse::<Report>(&std::fs::read(&path)?)?);
    read().map(|report| report.timing.bounds).unwrap_or_else(|cause| {
        output::notice(format_args!("no lower bounds are shown: {}: {cause}", path.display()));
        Vec::new()
    })
}
