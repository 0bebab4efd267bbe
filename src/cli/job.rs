//! One compilation of a batch: what is asked, how it is done, and what comes back.

use super::flags::{CompileFlags, ModelFlags};
use super::typed::Typed;
use crate::compile::standing_notices;
use crate::files::Snapshot;
use crate::report::outcome::{Figures, Status, Summary};
use crate::{
    AccuracyOptions, ArraySource, Bundle, Compiled, Event, Model, Monitor, Options, VerifyOptions,
};
use pimc_base::temporary::Temporary;
use pimc_base::{Error, Result};
use pimc_sim::Device;
use pimc_target::Chip;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub model: OsString,
    /// The words of its [`JobFlags`].
    pub flags: Vec<OsString>,
    /// Where to read the files that these name.
    pub snapshot: Snapshot,
}

#[derive(clap::Args)]
pub struct JobFlags {
    #[command(flatten)]
    pub compile: CompileFlags,
    #[command(flatten)]
    scoring: Scoring,
}

/// How to measure top-1 accuracy. It goes beside flags named `input` and `seed`.
#[derive(clap::Args)]
#[command(next_help_heading = "Accuracy")]
pub struct Scoring {
    /// The classes of the --input samples, on which top-1 accuracy is measured
    #[arg(long, value_name = "FILE", requires = "input")]
    labels: Option<PathBuf>,
    /// Cells, converters and faults to use in place of the chip's own
    #[arg(long, value_name = "FILE", requires = "labels")]
    device: Option<PathBuf>,
    /// Draws of the faults to average over
    #[arg(long, value_name = "N", default_value = "1", requires = "labels")]
    trials: NonZeroUsize,
}

/// All that was learnt, up to the step that failed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub status: Status,
    pub message: Option<String>,
    /// It failed in reading the model, as it would on any chip.
    pub unloadable: bool,
    pub figures: Option<Figures>,
    pub summary: Option<Summary>,
    /// The chip's cores, which are known only now if the count was left open.
    pub chip_cores: Option<usize>,
    pub area_mm2: Option<f64>,
    pub accuracy: Option<f64>,
    pub notices: Vec<String>,
    pub seconds: f64,
}

/// Why a job ended early.
struct Failure {
    status: Status,
    message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: Status::of(&error), message: error.to_string() }
    }
}

impl Failure {
    /// One that says nothing about the model.
    fn of_system(cause: impl ToString) -> Self {
        Self { status: Status::SystemError, message: cause.to_string() }
    }

    fn of_temporary_bundle(cause: impl std::fmt::Display) -> Self {
        Self::of_system(format_args!(
            "cannot keep a temporary bundle: {cause}; make room, or set TMPDIR to another folder"
        ))
    }
}

impl Answer {
    pub fn failed(error: Error) -> Self {
        Self::default().ending_in(error.into())
    }

    fn ending_in(self, Failure { status, message }: Failure) -> Self {
        Self { status, message: Some(message), ..self }
    }
}

impl Job {
    pub fn answer(&self, last_model: &mut LastModel) -> Answer {
        let snapshot = &self.snapshot;
        let mut answer = Answer::default();
        // The first look only saves time.
        let outcome = snapshot.require_unchanged().map(|()| self.fill(&mut answer, last_model));
        let mut answer = match snapshot.require_unchanged().and(outcome) {
            Ok(Ok(())) => answer,
            Ok(Err(failure)) => answer.ending_in(failure),
            Err(changed) => Answer::default().ending_in(Failure::of_system(changed)),
        };
        for text in answer.message.iter_mut().chain(&mut answer.notices) {
            *text = snapshot.as_typed(text);
        }
        answer
    }

    fn fill(&self, answer: &mut Answer, last_model: &mut LastModel) -> Result<(), Failure> {
        let flags = Typed::<JobFlags>::parse(&self.flags)?.reading(&self.snapshot, Ok)?;
        let plan = flags.plan()?;
        let path = self.snapshot.source(self.model.as_ref());
        let model = last_model.load(path, &flags.compile.loading);
        let model = model.inspect_err(|_| answer.unloadable = true)?;
        answer.notices.extend_from_slice(standing_notices(model, &plan.options));

        let compiled = crate::compile(model, &plan.chip, &plan.options)?;
        let report = compiled.report();
        answer.notices.extend_from_slice(compiled.notices());
        answer.figures = Some(Figures::of(report));
        answer.summary = Some(Summary::of(report));
        answer.chip_cores = Some(report.chip.cores);
        answer.area_mm2 = report.efficiency.as_ref().and_then(|efficiency| efficiency.area_mm2);
        answer.accuracy = plan.execute(model, compiled, &mut answer.notices)?;
        Ok(())
    }
}

/// A job's flags, with the small files that they name read.
pub struct Plan {
    pub chip: Chip,
    options: Options,
    comparison: Option<VerifyOptions>,
    test_set: Option<TestSet>,
}

struct TestSet {
    input: ArraySource,
    labels: PathBuf,
    options: AccuracyOptions,
}

impl JobFlags {
    pub fn plan(&self) -> Result<Plan> {
        let CompileFlags { chip, options, verify, .. } = &self.compile;
        let (chip, options) = (chip.applied_to(chip.base()?)?, options.options(chip)?);
        let VerifyOptions { input, seed, tolerance, min_snr_db, .. } =
            self.compile.comparison.options();
        let Scoring { labels, device, trials } = &self.scoring;
        let device = device.as_deref().map(Device::load).transpose()?;
        let test_set = input.zip(labels.clone()).map(|(input, labels)| TestSet {
            input,
            labels,
            options: AccuracyOptions {
                device,
                trials: *trials,
                seed,
                ..AccuracyOptions::default()
            },
        });
        let only_scores = test_set.is_some() && !verify && tolerance.or(min_snr_db).is_none();
        let comparison = if only_scores { None } else { self.compile.verify_options()? };
        Ok(Plan { chip, options, comparison, test_set })
    }
}

impl Plan {
    /// Verifies and scores a temporary bundle, as far as was asked. Gives the accuracy.
    fn execute(
        &self,
        model: &Model,
        compiled: Compiled,
        notices: &mut Vec<String>,
    ) -> Result<Option<f64>, Failure> {
        if self.comparison.is_none() && self.test_set.is_none() {
            return Ok(None);
        }
        let folder = Temporary::scratch_folder().map_err(|cause| {
            Failure::of_temporary_bundle(Error::io(&std::env::temp_dir(), cause))
        })?;
        let bundle = folder.path().join("bundle");
        self.execute_in(&bundle, model, compiled, notices).map_err(|error| match error {
            Error::Invalid(cause) if cause.starts_with(&*bundle.to_string_lossy()) => {
                Failure::of_temporary_bundle(cause)
            }
            other => other.into(),
        })
    }

    fn execute_in(
        &self,
        bundle: &Path,
        model: &Model,
        compiled: Compiled,
        notices: &mut Vec<String>,
    ) -> Result<Option<f64>> {
        compiled.write(bundle)?;
        drop(compiled);
        let (sender, heard) = std::sync::mpsc::channel();
        let monitor = Monitor::default().with_listener(move |event| {
            if let Event::Notice(text) = event {
                _ = sender.send(text.to_owned());
            }
        });
        let accuracy = self.verify_and_score(&Bundle::at(bundle), model, monitor);
        notices.extend(heard.try_iter());
        accuracy
    }

    fn verify_and_score(
        &self,
        bundle: &Bundle,
        model: &Model,
        monitor: Monitor,
    ) -> Result<Option<f64>> {
        if let Some(comparison) = self.comparison.clone() {
            bundle.verify(model, &VerifyOptions { monitor: monitor.clone(), ..comparison })?;
        }
        let Some(TestSet { input, labels, options }) = &self.test_set else { return Ok(None) };
        let options = AccuracyOptions { monitor, ..options.clone() };
        Ok(Some(bundle.accuracy(input, labels, &options)?.mean))
    }
}

/// A sweep asks for one model many times running.
#[derive(Default)]
pub struct LastModel(Option<Loaded>);

struct Loaded {
    path: PathBuf,
    flags: ModelFlags,
    model: Result<Model>,
}

impl LastModel {
    fn load(&mut self, path: &Path, flags: &ModelFlags) -> Result<&Model> {
        self.0.take_if(|last| last.path != path || last.flags != *flags);
        let loaded = self.0.get_or_insert_with(|| Loaded {
            path: path.into(),
            flags: flags.clone(),
            model: Model::load(path, &flags.load_options()),
        });
        loaded.model.as_ref().map_err(Error::clone)
    }
}
