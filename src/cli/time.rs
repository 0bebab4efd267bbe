//! `pimc time`: the latency, interval and energy of a bundle, and what limits them.

use super::{deliver, output, values};
use pimc::files::{Input, Kind, Output};
use pimc::{Bundle, Chip, TimeOptions, TimingModel};
use std::path::PathBuf;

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
    let trace_file = Output::if_asked("--trace", args.trace.as_deref(), Kind::Trace);
    deliver::prepare(args.chip.as_deref().and_then(Input::chip).as_slice(), &trace_file)?;
    let mut options = TimeOptions::default();
    options.model = args.model;
    options.chip = args.chip.as_deref().map(Chip::named).transpose()?;
    options.set = args.set;
    options.trace = trace_file.is_some();
    let report = output::during("timing", |monitor| {
        options.monitor = monitor;
        Bundle::at(args.dir).time(&options)
    })?;
    if let Some(file) = trace_file {
        let mut trace = Vec::new();
        report.analysis.write_trace(&mut trace)?;
        file.save(trace)?;
    }
    if args.json { output::print_json(&report) } else { output::print(report.to_text(args.all)) }
}
