//! Checks: each model compiled once, and compared with a baseline.

mod baseline;
mod junit;
mod result;
mod table;

pub use baseline::Allowance;
pub use result::{Check, ModelResult};

use super::executor::run_jobs;
use super::models::{portable_name, require_models};
use super::{ChipChoice, Executor, InProcess, Job, Outcome, Settings, Status};
use crate::files::{Input, Snapshotter};
use pimc_base::text::one_line;
use pimc_base::{Monitor, Result, usage};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Compiles each model, tests it as the settings ask, and compares it with the baseline.
///
/// A model that fails is no error here: see [`Check::require_pass`]. An error means that the check
/// could not begin, as with an unreadable chip or baseline, or that it was cancelled.
pub fn check(
    models: impl IntoIterator<Item = impl Into<CheckModel>>,
    options: &CheckOptions,
) -> Result<Check> {
    let models = Vec::from_iter(models.into_iter().map(Into::into));
    require_models(models.len())?;
    require_distinct(&models)?;
    require_working_limits(&models, options)?;
    let monitor = &options.monitor;
    let read_baseline = |file| baseline::read(file, &models, monitor);
    let baseline = options.baseline.as_deref().map(read_baseline).transpose()?;

    let mut check = Check::new(measure(&models, options)?);
    if let Some(baseline) = &baseline {
        check.unwatched(baseline).iter().for_each(|notice| monitor.notice(notice));
        check.other_accounting(baseline).iter().for_each(|notice| monitor.notice(notice));
        check.compare(baseline, options);
        if options.fail_on_missing {
            check.add_missing(baseline);
        }
    }
    Ok(check)
}

/// How to [`check()`]. Start from [`CheckOptions::default`] and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The chip of every model that has none of its own.
    pub chip: ChipChoice,
    /// The settings of every model that has none of its own.
    pub settings: Settings,
    /// Fail a model whose accuracy is below this, in percent, unless it has a floor of its own.
    /// Each model that has a floor needs [`Settings::accuracy`].
    pub min_accuracy: Option<f64>,
    /// A stored check. A model fails if it gets worse than it is there, and not if it fails alike.
    pub baseline: Option<PathBuf>,
    /// How much worse than the baseline a model may be.
    pub allowance: Allowance,
    /// How far an output's fidelity may fall below the baseline's.
    pub max_snr_drop_db: f64,
    /// Fail the models of the baseline that are not in this check.
    pub fail_on_missing: bool,
    /// Where the jobs run.
    pub executor: Arc<dyn Executor>,
    /// Hears of finished jobs and of notices, and can cancel.
    pub monitor: Monitor,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            chip: ChipChoice::default(),
            settings: Settings::default(),
            min_accuracy: None,
            baseline: None,
            allowance: Allowance::default(),
            // Another placement draws other faults, which alone moves the ratio a little.
            max_snr_drop_db: 1.0,
            fail_on_missing: false,
            executor: Arc::new(InProcess),
            monitor: Monitor::default(),
        }
    }
}

/// A model to check, and what it has in place of the [`CheckOptions`]' own. Any path converts to it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CheckModel {
    /// The ONNX file. Baselines know a model by this path.
    pub path: PathBuf,
    /// Its own chip.
    pub chip: Option<ChipChoice>,
    /// Its own settings.
    pub settings: Option<Settings>,
    /// Its own least accuracy, in percent.
    pub min_accuracy: Option<f64>,
}

impl<P: AsRef<Path>> From<P> for CheckModel {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().into(), chip: None, settings: None, min_accuracy: None }
    }
}

/// A baseline that listed a model twice could not be read back.
fn require_distinct(models: &[CheckModel]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in models.iter().map(|model| portable_name(&model.path)) {
        if !seen.insert(name.clone()) {
            usage!("{name} is in the check twice; give each model once");
        }
    }
    Ok(())
}

/// Refuses a limit that would pass any model: a NaN, or a floor under what is not measured.
fn require_working_limits(models: &[CheckModel], options: &CheckOptions) -> Result<()> {
    let Allowance { rise, drop } = options.allowance;
    if rise.is_nan() || drop.is_nan() || options.max_snr_drop_db.is_nan() {
        usage!("--max-snr-drop, --max-regression and --max-accuracy-drop must be numbers");
    }
    for model in models {
        let Some(least) = model.min_accuracy.or(options.min_accuracy) else { continue };
        if !(0.0..=100.0).contains(&least) {
            usage!("--min-accuracy must be a percentage from 0 to 100, not {least}");
        }
        let settings = model.settings.as_ref().unwrap_or(&options.settings);
        let has_accuracy =
            settings.accuracy.as_ref().is_some_and(|test| test.metric.ranks().is_some());
        if !has_accuracy && settings.usage_error.is_none() {
            usage!(
                "{}: --min-accuracy needs --input and --labels, with top1 or top5",
                portable_name(&model.path)
            );
        }
    }
    Ok(())
}

fn measure(models: &[CheckModel], options: &CheckOptions) -> Result<Vec<ModelResult>> {
    let monitor = &options.monitor;
    let mut snapshotter = Snapshotter::default();

    // A mistake in what all models share is no model's failure.
    let inputs = options.settings.inputs().into_iter().chain(options.chip.input());
    let shared = snapshotter.take(inputs, &options.settings.load.memory)?;
    let chip = options.chip.build_from(&shared)?;
    options.settings.resolve(&shared)?;
    let chip_notices =
        Vec::from_iter(chip.notices().iter().map(|text| shared.with_original_paths(text)));
    chip_notices.iter().for_each(|notice| monitor.notice(notice));

    let mut jobs = Vec::new();
    for model in models {
        let chip = model.chip.as_ref().unwrap_or(&options.chip);
        let settings = model.settings.as_ref().unwrap_or(&options.settings);
        // A model is loaded just once, so it needs a copy only if a worker could not read it.
        let memory = &settings.load.memory;
        let is_private = |input: &Input| input.is_pipe() || memory.contains(input.path());
        let private = Some(Input::model(&model.path)).filter(is_private);
        let inputs = private.into_iter().chain(settings.inputs()).chain(chip.input());
        let snapshot = snapshotter.take(inputs, memory)?;
        jobs.push(Job { snapshot, ..Job::new(&model.path, chip.clone(), settings.clone()) });
    }
    let outcomes = run_jobs(&*options.executor, &jobs, monitor, |_, _| {})?;

    let mut results = Vec::new();
    for (model, outcome) in models.iter().zip(outcomes) {
        let name = portable_name(&model.path);
        for notice in outcome.notices.iter().filter(|notice| !chip_notices.contains(notice)) {
            monitor.notice(&format!("{}: {notice}", one_line(&name)));
        }
        let mut result = result_of(&model.path, outcome);
        if let Some(least) = model.min_accuracy.or(options.min_accuracy) {
            result.require_accuracy(least);
        }
        results.push(result);
    }
    Ok(results)
}

fn result_of(path: &Path, outcome: Outcome) -> ModelResult {
    // The path is shown beside the message already.
    let prefix = format!("{}: ", path.display());
    let without_path = |message: String| message.strip_prefix(&prefix).unwrap_or(&message).into();
    let summary = outcome.summary.as_ref();
    let efficiency = summary.and_then(|summary| summary.efficiency.as_ref());
    let (status, message) = match outcome.below_floor {
        Some(why) if outcome.status == Status::Ok => (Status::Inaccurate, Some(why)),
        _ => (outcome.status, outcome.message.map(without_path)),
    };
    ModelResult {
        path: portable_name(path),
        status,
        known_failure: false,
        message,
        figures: outcome.figures,
        steady_energy_pj: efficiency.and_then(|efficiency| efficiency.steady_energy_pj),
        power_w: efficiency.and_then(|efficiency| efficiency.power_w),
        tops_per_w: efficiency.and_then(|efficiency| efficiency.tops_per_w),
        zero_energy: summary.map(|summary| summary.zero_energy.clone()).unwrap_or_default(),
        fidelity: summary.map(|summary| summary.fidelity.clone()).unwrap_or_default(),
        converters_clipped: summary.and_then(|summary| summary.converters_clipped),
        outputs_clipped: summary.and_then(|summary| summary.outputs_clipped),
        accuracy: outcome.accuracy,
        metric: outcome.metric,
        value: outcome.value,
        seconds: Some(outcome.seconds),
    }
}
