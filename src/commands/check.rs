//! `pimc check`: compile many models, and compare them with a baseline.

use super::flags_file::FlagsFile;
use super::job_flags::JobFlags;
use super::typed::Typed;
use super::workers::WorkerFlags;
use super::{Answer, Caller, deliver, values, verify};
use crate::files::{Input, Kind, Output};
use crate::study::{Allowance, Check, CheckModel, CheckOptions, find_models};
use crate::{Monitor, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc check models/ --verify --junit results.xml
  pimc check models/ --cores 144 --save-baseline baseline.json
  pimc check models/ --cores 144 --baseline baseline.json --max-regression 2
  pimc check models/ --flags-file models.flags --baseline baseline.json --fail-on-missing")]
pub struct Args {
    /// Models, or folders to search for .onnx files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if a model stops compiling or gets worse than it is in this file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How far above the baseline a figure may rise
    #[arg(long, value_name = "PERCENT", default_value = "0", requires = "baseline")]
    #[arg(value_parser = values::percent)]
    max_regression: f64,
    /// How many percentage points below the baseline an accuracy may fall, or percent a perplexity rise
    #[arg(long, value_name = "POINTS", default_value = "0", requires = "baseline")]
    #[arg(value_parser = values::percent)]
    max_accuracy_drop: f64,
    /// How many decibels below the baseline an output's fidelity may fall
    #[arg(long, value_name = "DB", requires = "baseline", value_parser = verify::decibels)]
    #[arg(default_value_t = CheckOptions::default().max_snr_drop_db)]
    max_snr_drop: f64,
    /// Fail if a model of the baseline is not in this run
    #[arg(long, requires = "baseline")]
    fail_on_missing: bool,
    /// Write the results for later use as a baseline; over that of --baseline only if the check passes
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    #[command(flatten)]
    flags_file: FlagsFile,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    common: Typed<PerModel>,
}

/// The flags that may differ from one model to the next.
#[derive(clap::Args)]
struct PerModel {
    #[command(flatten)]
    job: JobFlags,
    /// Fail a model whose accuracy is below this
    #[arg(long, value_name = "PERCENT", requires = "labels", value_parser = values::accuracy)]
    #[arg(help_heading = "Accuracy")]
    min_accuracy: Option<f64>,
}

const SAVE_BASELINE: &str = "--save-baseline";

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let paths = find_models(&args.paths)?;
    let flags = args.flags_file.flags_of(&paths, &args.common, caller)?;
    let junit = Output::if_asked("--junit", args.junit.as_deref(), Kind::Junit);
    let saved = Output::if_asked(SAVE_BASELINE, args.save_baseline.as_deref(), Kind::Baseline);
    deliver::prepare(&inputs(&args, &paths, &flags), junit.iter().chain(&saved), caller)?;

    let started = SystemTime::now();
    let models = paths.iter().zip(&flags).map(|(path, own)| model(path, &own.flags, caller));
    let models = models.collect::<Result<Vec<_>>>()?;
    let check = Arc::new(crate::check(models, &options(&args, caller)?)?);

    let baseline = args.baseline.as_deref();
    let saved = saved.filter(|saved| may_save(saved, &check, baseline, &caller.monitor));
    deliver::first_error([
        caller.audience.receive(Answer::Check(check.clone()), args.json),
        deliver::save_if_asked(junit.as_ref(), || Ok(check.junit(started))),
        deliver::save_if_asked(saved.as_ref(), || Ok(check.baseline_json())),
    ])
}

fn options(args: &Args, caller: &Caller) -> Result<CheckOptions> {
    let job = &args.common.flags.job;
    Ok(CheckOptions {
        chip: job.compile.chip.choice(caller)?,
        settings: job.settings(caller)?,
        min_accuracy: None,
        baseline: args.baseline.clone(),
        allowance: Allowance { rise: args.max_regression, drop: args.max_accuracy_drop },
        max_snr_drop_db: args.max_snr_drop,
        fail_on_missing: args.fail_on_missing,
        executor: args.workers.executor(caller),
        monitor: caller.monitor.activity("checking"),
    })
}

fn model(path: &Path, flags: &PerModel, caller: &Caller) -> Result<CheckModel> {
    Ok(CheckModel {
        path: path.into(),
        chip: Some(flags.job.compile.chip.choice(caller)?),
        settings: Some(flags.job.settings(caller)?),
        min_accuracy: flags.min_accuracy,
    })
}

fn inputs(args: &Args, paths: &[PathBuf], flags: &[Typed<PerModel>]) -> Vec<Input> {
    let mut inputs = BTreeSet::from_iter(paths.iter().map(Input::model));
    inputs.extend(flags.iter().chain([&args.common]).flat_map(Typed::inputs));
    inputs.extend(args.flags_file.input());
    inputs.extend(args.baseline.as_ref().map(|file| Input::plain(file).updated_by(SAVE_BASELINE)));
    inputs.into_iter().collect()
}

/// Says why, if not.
fn may_save(saved: &Output, check: &Check, baseline: Option<&Path>, monitor: &Monitor) -> bool {
    let reason = if !check.is_complete() {
        "not every model could be checked"
    } else if check.failures() > 0 && baseline.is_some_and(|file| saved.is_at(file)) {
        "the check against it failed; to accept the change, save it without --baseline"
    } else {
        return true;
    };
    monitor.notice(&format!("the baseline is not saved, since {reason}"));
    false
}
