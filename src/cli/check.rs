//! `pimc check`: compile many models, and compare them with a baseline.

use super::batch::Jobs;
use super::flags_file::FlagsFile;
use super::job::{Answer, Job, JobFlags};
use super::models::{self, key};
use super::typed::Typed;
use super::{deliver, output, values};
use crate::files::{Input, Kind, Output, Snapshots};
use crate::report::Versioned;
use crate::report::check::{Allowance, Check, Checked};
use crate::report::outcome::Status;
use pimc_base::text::{counted, one_line};
use pimc_base::{Error, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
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
    /// How many percentage points below the baseline an accuracy may fall
    #[arg(long, value_name = "POINTS", default_value = "0", requires = "baseline")]
    #[arg(value_parser = values::percent)]
    max_accuracy_drop: f64,
    /// Fail if a model of the baseline is not in this run
    #[arg(long, requires = "baseline")]
    fail_on_missing: bool,
    /// Write the results for later use as a baseline; over that of --baseline only if the check passes
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    #[command(flatten)]
    flags_file: FlagsFile,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    common: Typed<Demands>,
}

/// The flags that may differ from one model to the next.
#[derive(clap::Args)]
struct Demands {
    #[command(flatten)]
    job: JobFlags,
    /// Fail a model whose accuracy is below this
    #[arg(long, value_name = "PERCENT", requires = "labels", value_parser = values::accuracy)]
    #[arg(help_heading = "Accuracy")]
    min_accuracy: Option<f64>,
}

const SAVE_BASELINE: &str = "--save-baseline";

pub fn run(args: Args) -> anyhow::Result<()> {
    let paths = models::find(&args.paths)?;
    let demands = args.flags_file.flags_of(&paths, &args.common)?;
    let junit = Output::if_asked("--junit", args.junit.as_deref(), Kind::Junit);
    let saved = Output::if_asked(SAVE_BASELINE, args.save_baseline.as_deref(), Kind::Baseline);
    deliver::prepare(&inputs(&args, &paths, &demands), junit.iter().chain(&saved))?;
    let baseline = args.baseline.as_deref().map(|file| read_baseline(file, &paths)).transpose()?;

    let started = SystemTime::now();
    let mut check = Check::new(check_all(&args, &paths, &demands)?);
    let next_baseline = check.as_baseline();
    if let Some(baseline) = &baseline {
        let allowance = Allowance { rise: args.max_regression, drop: args.max_accuracy_drop };
        output::notices(check.unwatched(baseline));
        check.compare(baseline, allowance);
        if args.fail_on_missing {
            check.add_missing(baseline);
        }
    }
    let saved = saved.filter(|saved| may_save(saved, &check, args.baseline.as_deref()));
    deliver::first_error([
        if args.json { output::print_json(&check) } else { output::print(check.text()) },
        deliver::save_if_asked(junit.as_ref(), || check.junit(started)),
        deliver::save_if_asked(saved.as_ref(), || {
            serde_json::to_string_pretty(&next_baseline).map(|json| json + "\n")
        }),
    ])?;
    let all = counted(check.models.len(), "model");
    match check.failures() {
        0 => Ok(()),
        failed => Err(Error::Check(format!("{failed} of {all} failed")).into()),
    }
}

fn inputs(args: &Args, paths: &[PathBuf], demands: &[Typed<Demands>]) -> Vec<Input> {
    let mut inputs = BTreeSet::from_iter(paths.iter().map(Input::model));
    inputs.extend(demands.iter().chain([&args.common]).flat_map(Typed::inputs));
    inputs.extend(args.flags_file.input());
    inputs.extend(args.baseline.as_ref().map(|file| Input::plain(file).updated_by(SAVE_BASELINE)));
    inputs.into_iter().collect()
}

/// Says why, if not.
fn may_save(saved: &Output, check: &Check, baseline: Option<&Path>) -> bool {
    let reason = if check.models.iter().any(|model| model.status == Status::SystemError) {
        "not every model could be checked"
    } else if check.failures() > 0 && baseline.is_some_and(|file| saved.is_at(file)) {
        "the check against it failed; to accept the change, save it without --baseline"
    } else {
        return true;
    };
    output::notice(format_args!("the baseline is not saved, since {reason}"));
    false
}

fn check_all(args: &Args, paths: &[PathBuf], demands: &[Typed<Demands>]) -> Result<Vec<Checked>> {
    let mut snapshots = Snapshots::default();
    let shared = snapshots.take(args.common.inputs())?;
    // A slip in the flags that all models share is no model's failure.
    let chip = args.common.reading(&shared, |flags| flags.job.plan())?.chip;
    let chip_notices = Vec::from_iter(chip.notices().iter().map(|text| shared.as_typed(text)));
    output::notices(&chip_notices);

    let mut jobs = Vec::new();
    for (path, demands) in paths.iter().zip(demands) {
        // A model is loaded just once, so it needs a copy only if a worker could not read it.
        let model = Some(Input::model(path)).filter(Input::is_pipe);
        jobs.push(Job {
            model: path.into(),
            flags: demands.words_of::<JobFlags>(),
            snapshot: snapshots.take(model.into_iter().chain(demands.inputs()))?,
        });
    }
    let answers = args.jobs.run(&jobs.iter().collect::<Vec<_>>(), |_, _| {});

    let mut models = Vec::new();
    for ((path, demands), answer) in paths.iter().zip(demands).zip(answers) {
        let own = answer.notices.iter().filter(|notice| !chip_notices.contains(notice));
        output::notices(own.map(|notice| format!("{}: {notice}", one_line(&key(path)))));
        models.push(checked(path, answer).held_to(demands.flags.min_accuracy));
    }
    Ok(models)
}

fn checked(path: &Path, answer: Answer) -> Checked {
    Checked {
        path: key(path),
        status: answer.status,
        known_failure: false,
        message: answer.message.map(|message| without_path(&message, path)),
        figures: answer.figures,
        accuracy: answer.accuracy,
        seconds: Some(answer.seconds),
    }
}

/// The path is shown beside the message already.
fn without_path(message: &str, path: &Path) -> String {
    message.strip_prefix(&format!("{}: ", path.display())).unwrap_or(message).to_owned()
}

/// Refuses a baseline that would watch nothing.
fn read_baseline(file: &Path, paths: &[PathBuf]) -> Result<Check> {
    let mut notices = Vec::new();
    let baseline = Check::read_noting(file, &mut notices)?;
    output::notices(notices);
    let mut seen = BTreeSet::new();
    if let Some(model) = baseline.models.iter().find(|model| !seen.insert(&model.path)) {
        return Err(Error::io(file, format_args!("it lists {} twice; keep one", model.path)));
    }
    if paths.iter().all(|path| baseline.find(&key(path)).is_none()) {
        return Err(Error::Usage(format!(
            "{}: none of these models is in the baseline; name them by the paths that it was \
             saved with, or save it again",
            file.display()
        )));
    }
    Ok(baseline)
}
