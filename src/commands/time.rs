//! `pimc time`: the latency, interval and energy of a bundle, and what limits them.

use super::{Answer, Caller, deliver, values};
use crate::files::{Input, Kind, Output};
use crate::{Bundle, Error, Result, TimeOptions, TimingModel};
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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let trace_file = Output::if_asked("--trace", args.trace.as_deref(), Kind::Trace);
    deliver::prepare(args.chip.as_deref().and_then(Input::chip).as_slice(), &trace_file, caller)?;
    let options = TimeOptions {
        model: args.model,
        chip: args.chip.map(|name| caller.chip(&name)).transpose()?,
        set: args.set,
        trace: trace_file.is_some(),
        monitor: caller.monitor.activity("timing"),
    };
    let report = Bundle::at(args.dir).time(&options)?;
    if let Some(file) = trace_file {
        let mut trace = Vec::new();
        report
            .analysis
            .write_trace(&mut trace)
            .map_err(|cause| Error::Internal(cause.to_string()))?;
        file.save(trace)?;
    }
    caller.audience.receive(Answer::Time { report: report.into(), lists_all: args.all }, args.json)
}
