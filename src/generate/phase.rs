//! What all phases have in common: their settings, and the way from a compiled model to its bundle.

use super::checkpoint::Checkpoint;
use super::{GenerationRequest, PromptSource};
use crate::bundle::{Bundle, Trials};
use crate::compile::{Compiled, Repeats, StepCosts, WriteOptions};
use crate::files::Input;
use crate::frontend::{EncoderFile, LoadOptions, Model, StepFile};
use crate::options::Options;
use crate::runner::Runner;
use crate::tokens::{TOKENIZER_FILE, Tokenizer};
use crate::verify::{Verification, VerifyOptions};
use pimc_base::error::Context;
use pimc_base::temporary::replace_file;
use pimc_base::{Error, Monitor, Result, usage};
use pimc_bundle::Numerics;
use pimc_sim::Arithmetic;
use pimc_target::Chip;
use std::path::{Path, PathBuf};

pub const ENCODER: &str = "encoder";
pub const PREFILL: &str = "prefill";
pub const DECODE: &str = "decode";

/// A request, with the model and the chip that it is for.
pub struct Job<'a> {
    pub checkpoint: &'a Checkpoint,
    pub chip: &'a Chip,
    pub request: &'a GenerationRequest,
    pub loading: LoadOptions,
    pub tokenizer: Option<Tokenizer>,
}

/// A phase that has been compiled.
pub struct Phase {
    pub name: &'static str,
    pub costs: StepCosts,
    /// Written only if it is executed, verified or kept.
    pub bundle: Option<Bundle>,
    pub is_kept: bool,
    /// The model's file, and the flags with which a compile loads it in the same way.
    pub model: Vec<String>,
    pub verification: Option<Verification>,
}

impl<'a> Job<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        chip: &'a Chip,
        request: &'a GenerationRequest,
    ) -> Result<Self> {
        let loading = LoadOptions {
            monitor: request.monitor.clone(),
            tokenizer: checkpoint.file(TOKENIZER_FILE),
            ..request.loading.clone()
        };
        let mut job = Self { checkpoint, chip, request, loading, tokenizer: None };
        job.check_output()?;
        request.monitor.notices(chip.notices());
        if !job.executes() {
            // No value matters, so a file without weights needs no flag.
            job.loading.random_weights.get_or_insert(0);
            return Ok(job);
        }
        job.tokenizer =
            checkpoint.file(TOKENIZER_FILE).map(|own| Tokenizer::read(&own)).transpose()?;
        let ignored = checkpoint.config.ignored(request.sampling.draws().is_some());
        if !ignored.is_empty() {
            let keys = ignored.join(", ");
            request
                .monitor
                .notice(&format!("the model's configuration sets {keys}, which pimc ignores"));
        }
        Ok(job)
    }

    pub fn executes(&self) -> bool {
        !matches!(self.request.prompt, PromptSource::Length(_))
    }

    /// Whether the programs are written, and so must be those of the whole model.
    pub fn writes_bundles(&self) -> bool {
        self.executes() || self.request.verify.is_some() || self.request.output.is_some()
    }

    /// Whether a float model is to get integers.
    pub fn wants_integers(&self) -> bool {
        let is_physical = self.chip.device().is_some() && self.request.options.bits == 8;
        let is_implied = is_physical || self.loading.weight_bits.is_some();
        self.loading.numerics.map_or(is_implied, |numerics| numerics == Numerics::Int8)
    }

    pub fn require_tokenizer(&self) -> Result<&Tokenizer> {
        let Some(tokenizer) = &self.tokenizer else {
            usage!(
                "a text needs a {TOKENIZER_FILE} beside the model; without one, give --prompt ids"
            );
        };
        Ok(tokenizer)
    }

    /// `None` unless the step attends to one.
    pub fn encoder_file(&self, step: &StepFile) -> Result<Option<EncoderFile>> {
        if step.context().is_empty() {
            return Ok(None);
        }
        EncoderFile::read(&self.checkpoint.encoder()?, &self.loading).map(Some)
    }

    /// A monitor for some work on a phase.
    pub fn activity(&self, work: &str, phase: &str) -> Monitor {
        self.request.monitor.activity(&format!("{work} the {phase}"))
    }

    pub fn options(&self, phase: &str) -> Options {
        Options {
            monitor: self.activity("compiling", phase),
            chips: self.request.chips.unwrap_or(1),
            ..self.request.options.clone()
        }
    }

    /// Writes and verifies the bundle, as far as the request needs that.
    pub fn finish(
        &self,
        name: &'static str,
        compiled: &Compiled,
        repeats: Option<Repeats>,
        model: &Model,
    ) -> Result<Phase> {
        let costs = compiled.step_costs(repeats)?;
        let write = || {
            let options =
                WriteOptions { monitor: self.activity("writing", name), views: Vec::new() };
            match self.bundle_folder(name) {
                Some(folder) => compiled.write_with(folder, &options),
                None => compiled.write_temporary(&options),
            }
        };
        let bundle = self.writes_bundles().then(write).transpose()?;
        let verify = |(bundle, options): (&Bundle, &VerifyOptions)| {
            let options =
                VerifyOptions { monitor: self.activity("verifying", name), ..options.clone() };
            bundle.verify(model, &options).at(|| format!("the {name}"))
        };
        let verification =
            bundle.as_ref().zip(self.request.verify.as_ref()).map(verify).transpose()?;
        let is_kept = self.request.output.is_some();
        Ok(Phase { name, costs, bundle, is_kept, model: Vec::new(), verification })
    }

    /// The phase's bundle, ready to execute, and how its crossbars multiply.
    pub fn open(&self, phase: &Phase) -> Result<(Runner, Option<Arithmetic>)> {
        let bundle = phase.bundle.as_ref().expect("a phase that is executed has been written");
        let monitor = &self.request.monitor;
        let runner = Runner::open(bundle.dir(), &monitor.silenced())?;
        runner.require_real_ranges()?;
        // The seed is also that of the sampling, so it need not change the arithmetic.
        let trial = Trials { count: 1, seed: 0, monitor };
        let arithmetic = trial.arithmetic(&runner, &self.request.crossbars)?;
        Ok((runner, arithmetic))
    }

    /// Saves a file beside the bundles, if those are kept, and gives its path.
    pub fn keep(&self, name: &str, bytes: &[u8]) -> Result<Option<PathBuf>> {
        let save = |path: PathBuf| match replace_file(&path, bytes) {
            Ok(()) => Ok(path),
            Err(cause) => Err(Error::io(&path, cause)),
        };
        self.request.output.as_ref().map(|folder| save(folder.join(name))).transpose()
    }

    /// So that `pimc run` can take a text.
    pub fn keep_tokenizer(&self) -> Result<()> {
        let Some(folder) = &self.request.output else { return Ok(()) };
        let Some(from) = self.checkpoint.file(TOKENIZER_FILE) else {
            let other = folder.join(TOKENIZER_FILE);
            let notice = || format!("{} stays, though it is not this model's", other.display());
            self.request.monitor.notices(other.exists().then(notice));
            return Ok(());
        };
        let bytes = std::fs::read(&from).map_err(|cause| Error::io(&from, cause))?;
        self.keep(TOKENIZER_FILE, &bytes).map(drop)
    }

    /// A bundle that an earlier generation kept would not go with the new ones.
    pub fn remove_earlier(&self, phase: &str) -> Result<()> {
        let Some(folder) = self.bundle_folder(phase) else { return Ok(()) };
        let joined = folder.with_file_name(EncoderFile::JOINED);
        if phase == ENCODER && folder.is_dir() && joined.is_file() {
            std::fs::remove_file(&joined).map_err(|cause| Error::io(&joined, cause))?;
        }
        pimc_bundle::remove(&folder).map_err(|cause| Error::io(&folder, cause))
    }

    fn bundle_folder(&self, phase: &str) -> Option<PathBuf> {
        self.request.output.as_ref().map(|folder| folder.join(format!("{phase}.pimc")))
    }

    /// Before any work. The folder must be new, or one that an earlier generation wrote.
    fn check_output(&self) -> Result<()> {
        let Some(folder) = &self.request.output else { return Ok(()) };
        let bundles = Vec::from_iter(
            [ENCODER, PREFILL, DECODE].map(|own| self.bundle_folder(own)).into_iter().flatten(),
        );
        let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut all| all.next().is_none());
        if folder.exists() && !is_empty(folder) && !bundles.iter().any(|own| own.is_dir()) {
            usage!("{} holds something else; give -o a new or an empty folder", folder.display());
        }
        let inputs = [Input::model(&self.checkpoint.step)];
        bundles.iter().try_for_each(|own| WriteOptions::default().prepare_folder(own, &inputs))
    }
}
