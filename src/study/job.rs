//! One compilation of a study: what is asked, and how it is done.

use super::settings::Resolved;
use super::{ChipChoice, Outcome, Settings, Status};
use crate::bundle::{AccuracyOptions, Bundle};
use crate::compile::{Compiled, NO_ROOM_FOR_DRAFT, WriteOptions, compile, standing_notices};
use crate::files::{Inbox, Input, Snapshot};
use crate::frontend::{LoadOptions, Model};
use crate::runner::Accuracy;
use crate::tokens;
use crate::verify::VerifyOptions;
use pimc_base::error::catch_panic;
use pimc_base::temporary::Temporary;
use pimc_base::{Error, Event, Monitor, Result, os_path};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

/// One model on one chip. It can be serialized, and evaluated by any process on this machine. For
/// another machine, see [`Job::for_sending`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    /// The ONNX file.
    #[serde(with = "os_path")]
    pub model: PathBuf,
    /// The chip.
    pub chip: ChipChoice,
    /// How to load, compile and test the model.
    pub settings: Settings,
    /// Where to read the files that these name.
    pub(super) snapshot: Snapshot,
}

impl Job {
    /// A job that reads its files where they lie.
    pub fn new(model: impl Into<PathBuf>, chip: impl Into<ChipChoice>, settings: Settings) -> Self {
        Self { model: model.into(), chip: chip.into(), settings, snapshot: Snapshot::default() }
    }

    /// A job of a study, for an evaluator that may not see this machine's files. If
    /// [`Evaluator::has_files`] says that it does not, give [`Self::files`] to [`Evaluator::receive`].
    #[must_use]
    pub fn for_sending(&self) -> Self {
        Self {
            snapshot: self.snapshot.clone().watching(&Input::model(&self.model)),
            ..self.clone()
        }
    }

    /// The contents of the files that it reads.
    pub fn files(&self) -> Result<Vec<Vec<u8>>> {
        self.snapshot.contents()
    }
}

/// Evaluates jobs in turn. It keeps the last model loaded, since a sweep asks for it many times.
///
/// So it does not see an edit to that model's file between two jobs made by [`Job::new`].
#[derive(Default)]
pub struct Evaluator {
    last: Option<LoadedModel>,
    inbox: Inbox,
}

struct LoadedModel {
    path: PathBuf,
    /// The options with which it was loaded, in a form that can be compared.
    options: String,
    model: Result<Model>,
}

/// Why a job ended early.
enum Failure {
    /// The model, the chip or the settings are at fault, or pimc is.
    Job(Error),
    /// The machine is at fault, so nothing was learnt of the model.
    System(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(cause) if cause.contains(NO_ROOM_FOR_DRAFT) => Self::System(cause),
            _ => Self::Job(error),
        }
    }
}

impl Evaluator {
    /// Whether each file of the job is where the job says, or has been received.
    pub fn has_files(&self, job: &Job) -> bool {
        self.inbox.find(&job.snapshot).is_some()
    }

    /// Keeps what [`Job::files`] gave, for this job and for others that read the same files.
    pub fn receive(&mut self, job: &Job, files: &[impl AsRef<[u8]>]) -> Result<()> {
        self.inbox.receive(&job.snapshot, files)
    }

    /// Loads, compiles and tests, as far as the job asks. No bundle is kept.
    ///
    /// A failure or a panic is the outcome's status. The only error is [`Error::Cancelled`].
    pub fn evaluate(&mut self, job: &Job, monitor: &Monitor) -> Result<Outcome> {
        monitor.check()?;
        let start = Instant::now();
        let snapshot = self.inbox.find(&job.snapshot).unwrap_or_else(|| job.snapshot.clone());
        let job = &Job { snapshot, ..job.clone() };
        let mut outcome = Outcome::default();
        // A panic is a bug that this job has met, and the others may not.
        let work = || self.fill(&mut outcome, job, &monitor.silenced());
        let result = catch_panic("the compilation", work).unwrap_or_else(|bug| Err(bug.into()));
        // Whatever was learnt, it may be of other contents than the snapshot's hashes name.
        if let Err(changed) = job.snapshot.require_unchanged() {
            outcome = Outcome::failed(Status::SystemError, changed.to_string());
        } else if let Err(failure) = result {
            let (status, message) = match failure {
                Failure::Job(error) => (Status::of(&error)?, error.to_string()),
                Failure::System(message) => (Status::SystemError, message),
            };
            outcome.status = status;
            outcome.message = Some(message);
        }
        for text in outcome.message.iter_mut().chain(&mut outcome.notices) {
            *text = job.snapshot.with_original_paths(text);
        }
        outcome.seconds = start.elapsed().as_secs_f64();
        Ok(outcome)
    }

    /// Adds to `outcome` step by step, so that it keeps what was learnt before a failure.
    fn fill(&mut self, outcome: &mut Outcome, job: &Job, monitor: &Monitor) -> Result<(), Failure> {
        // This only saves time. The look that counts comes after the last read.
        job.snapshot.require_unchanged()?;
        let chip = job.chip.build_from(&job.snapshot)?;
        let mut resolved = job.settings.resolve(&job.snapshot)?;
        resolved.settings.load.tokenizer = Some(tokens::folder_of(&job.model).into());
        resolved.settings.load.monitor = monitor.clone();
        resolved.settings.options.monitor = monitor.clone();
        let Settings { load, options, verify, accuracy, min_snr_db, .. } = &resolved.settings;

        let model = self.load(job.snapshot.source(&job.model), load);
        outcome.unloadable = model.is_err();
        let model = model?;
        outcome.notices.extend_from_slice(standing_notices(model, options)?);

        let compiled = compile(model, &chip, options)?;
        outcome.notices.extend_from_slice(compiled.notices());
        outcome.record(compiled.report(), resolved.settings.floor_db());
        if min_snr_db.is_some() && verify.is_none() && compiled.report().fidelity.is_empty() {
            let cause = "--min-snr has no fidelity to hold; pass --calibrate SAMPLES";
            return Err(Error::Usage(cause.into()).into());
        }
        if verify.is_none() && accuracy.is_none() {
            return Ok(());
        }

        let folder = Temporary::scratch_folder()
            .map_err(|cause| no_room_for_bundle(Error::io(&std::env::temp_dir(), cause)))?;
        let dir = folder.path().join("bundle");
        let (sender, notices) = mpsc::channel();
        let collector = monitor.with_listener(move |event| {
            if let Event::Notice(text) = event {
                sender.send(text.to_owned()).expect("the receiver outlives the work");
            }
        });
        let accuracy = write(compiled, &dir, monitor)
            .and_then(|bundle| execute(&bundle, model, &resolved, &collector));
        outcome.notices.extend(notices.try_iter());
        let score = accuracy.map_err(|error| match &error {
            Error::Invalid(cause) if cause.starts_with(&*dir.to_string_lossy()) => {
                no_room_for_bundle(error)
            }
            _ => error.into(),
        })?;
        outcome.accuracy = score.as_ref().and_then(|own| own.metric.ranks().and(Some(own.mean)));
        (outcome.metric, outcome.value) = score.map(|own| (own.metric, own.mean)).unzip();
        Ok(())
    }

    fn load(&mut self, path: &Path, options: &LoadOptions) -> Result<&Model> {
        let key = serde_json::to_string(options).expect("load options have only string keys");
        // The old model goes first, so that two are never in memory.
        self.last.take_if(|last| {
            last.path != path || last.options != key || matches!(last.model, Err(Error::Cancelled))
        });
        let loaded = self.last.get_or_insert_with(|| LoadedModel {
            path: path.into(),
            options: key,
            model: Model::load(path, options),
        });
        loaded.model.as_ref().map_err(Error::clone)
    }
}

/// Takes `compiled`, so that its memory is free before the bundle is executed.
fn write(compiled: Compiled, dir: &Path, monitor: &Monitor) -> Result<Bundle> {
    compiled.write_with(dir, &WriteOptions { monitor: monitor.clone(), ..WriteOptions::default() })
}

/// Verifies and scores the bundle, as far as was asked. Gives the score.
fn execute(
    bundle: &Bundle,
    model: &Model,
    Resolved { settings, device }: &Resolved,
    monitor: &Monitor,
) -> Result<Option<Accuracy>> {
    if let Some(comparison) = &settings.verify {
        let options = VerifyOptions {
            tolerance: comparison.tolerance,
            min_snr_db: comparison.min_snr_db.or(settings.min_snr_db),
            seed: comparison.seed,
            input: comparison.samples.as_ref().map(Into::into),
            monitor: monitor.clone(),
        };
        bundle.verify(model, &options)?;
    }
    let Some(test) = &settings.accuracy else { return Ok(None) };
    let options = AccuracyOptions {
        metric: test.metric,
        tokenizer: settings.load.tokenizer.clone(),
        device: *device,
        trials: test.trials,
        seed: test.seed,
        monitor: monitor.clone(),
    };
    bundle.score(&test.samples, test.labels.as_ref().map(Into::into).as_ref(), &options).map(Some)
}

fn no_room_for_bundle(cause: Error) -> Failure {
    Failure::System(format!(
        "cannot keep a temporary bundle: {cause}; make room, or set TMPDIR to another folder"
    ))
}
