//! `pimc time`: the latency, interval and energy of a bundle, and what limits them.

use super::flags::ChipFlags;
use super::{deliver, output, values};
use crate::Objective;
use crate::files::{Input, Kind, Output};
use crate::report::data::Bound;
use crate::report::state::State;
use crate::report::timing::TimeReport;
use pimc_base::{Error, Result};
use pimc_bundle::{DebugInfo, Manifest, Programs};
use pimc_sim::timing;
use pimc_sim::timing::{TimingModel, chain, room};
use pimc_target::Chip;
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
    let trace_file = Output::if_asked("--trace", args.trace.as_deref(), Kind::Trace);
    deliver::prepare(args.chip.as_deref().and_then(Input::chip).as_slice(), &trace_file)?;
    let mut notices = Vec::new();
    let mut timed_on = Chip::default();
    let analysis = chain::analyse_bundle(&args.dir, |dir, _| {
        let programs = programs(dir, &args)?;
        room::require_instructions_fit(&programs)?;
        let mut own = programs.target.chip().notices().to_vec();
        if args.changes_chip() {
            own.extend(room::require_data_fits(dir, &programs)?);
            own.extend(programs.target.chip().idle_when_timing(args.model == TimingModel::Strict));
        }
        let new = Vec::from_iter(own.into_iter().filter(|notice| !notices.contains(notice)));
        output::notices(&new);
        notices.extend(new);
        let debug = DebugInfo::read(dir)?;
        // Another compiler's folder has none.
        let manifest = Manifest::read(dir).ok();
        let analysis = timing::analyse(&programs, debug.as_ref(), manifest.as_ref(), args.model)?;
        timed_on = programs.target.chip().clone();
        Ok((
            if args.trace.is_some() { analysis } else { analysis.without_trace() },
            programs.target,
        ))
    })?;
    let chain = analysis.chain.as_ref();
    room::require_global_memory(&timed_on, chain.map_or(0, |chain| chain.pipeline.global_bytes))?;
    let chips = chain.map_or(1, |chain| chain.pipeline.chips);
    let reprograms = chain.is_some_and(|chain| chain.segments.len() > chips);
    output::notices(timed_on.idle_between_segments(reprograms, chips));
    if let Some(file) = trace_file {
        let mut trace = Vec::new();
        analysis.write_trace(&mut trace)?;
        file.save(trace)?;
    }
    // The report's bounds hold only for the chip that it was compiled for.
    let Reported { timing, state, objective } = Reported::read(&args.dir);
    let bounds = if args.changes_chip() { Vec::new() } else { timing.bounds };
    let report = TimeReport::new(analysis, bounds, state, objective);
    if args.json { output::print_json(&report) } else { output::print(report.to_text(args.all)) }
}

impl Args {
    fn changes_chip(&self) -> bool {
        self.chip.is_some() || !self.set.is_empty()
    }
}

fn programs(dir: &Path, args: &Args) -> Result<Programs> {
    let own_chip = dir.join("chip.json");
    if args.changes_chip() {
        let chip = args.chip.clone().or(Some(own_chip));
        let flags = ChipFlags { chip, set: args.set.clone(), ..ChipFlags::default() };
        Programs::read_for(dir, flags.applied_to(flags.base()?)?)
    } else if dir.join("config.json").exists() && !own_chip.exists() {
        Err(Error::io(&own_chip, "missing; name the chip with --chip"))
    } else {
        Programs::read(dir)
    }
}

/// What only the compile knew.
#[derive(Default, serde::Deserialize)]
struct Reported {
    timing: ReportedTiming,
    state: Option<State>,
    objective: Option<Objective>,
}

#[derive(Default, serde::Deserialize)]
struct ReportedTiming {
    bounds: Vec<Bound>,
}

impl Reported {
    /// Another compiler's folder has no report, or one of its own kind, and is timed all the same.
    fn read(dir: &Path) -> Self {
        let path = dir.join("report.json");
        if !path.is_file() {
            return Self::default();
        }
        let read = || anyhow::Ok(pimc_base::json::parse::<Self>(&std::fs::read(&path)?)?);
        read().unwrap_or_else(|cause| {
            output::notice(format_args!("no lower bounds are shown: {}: {cause}", path.display()));
            Self::default()
        })
    }
}
