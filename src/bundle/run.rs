//! Executing a bundle on samples, and measuring its accuracy.

use super::Bundle;
use crate::runner::{Accuracy, Metric, Padding, Runner, SampleResult, Scorer, SequenceState};
use crate::tokens::{self, Prompt};
use pimc_base::fidelity::DEFAULT_MIN_SNR_DB;
use pimc_base::npy::{self, ArraySource};
use pimc_base::tensor::Arrays;
use pimc_base::{Error, MemoryFiles, Monitor, Result, usage};
use pimc_bundle::{DebugInfo, Probe};
use pimc_sim::{Arithmetic, Device, Draw, Run};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const IDLE_TRIALS: &str = "the crossbars have no random faults, so all trials are the same";
const NO_NOISE: &str = "the products are exact, so a ratio against exact products shows no noise; \
    give the model's own outputs as --labels";
const NO_LABELS: &str = "perplexity takes no --labels, since the text has the right tokens";

/// How to run a bundle. Start from [`RunOptions::default`] and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// How the crossbars multiply.
    pub crossbars: CrossbarModel,
    /// How many differently faulty chips to run on. Above 1, outputs get a leading axis for them.
    pub trials: NonZeroUsize,
    /// The seed of the faults.
    pub seed: u64,
    /// Intermediate tensors to add to the outputs, by their own names or by those of their layers.
    pub tensors: Vec<String>,
    /// The right class for each prediction, for [`RunResult::accuracy`]. For [`Metric::Snr`], the
    /// values that the first output should have.
    pub labels: Option<ArraySource>,
    /// What that measures. Without one, it is top-1 accuracy if there are labels.
    pub metric: Option<Metric>,
    /// For a text: a `tokenizer.json`, or its folder. Without it, the bundle's folder or its parent.
    pub tokenizer: Option<PathBuf>,
    /// Samples are refused if the bundle's `int8` inputs leave them a lower signal-to-noise ratio.
    pub min_snr_db: f64,
    /// For a bundle with state: what the first step starts from, in place of zeros.
    pub state: Option<ArraySource>,
    /// Whether to give [`RunResult::state`]. It needs a bundle with state, and a single trial.
    pub save_state: bool,
    /// Whether to go on when a cache is full, and let its oldest tokens drop out.
    pub sliding_window: bool,
    /// Hears of progress and notices, and can cancel.
    pub monitor: Monitor,
}

/// How the crossbars of an `int8` bundle multiply. Under ideal numerics they are always exact.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum CrossbarModel {
    /// With the cells, converters and faults of a physical chip, and exactly on a logical one.
    #[default]
    OfChip,
    /// Exactly, whatever the chip.
    Exact,
    /// As the chip does, but for the keys that this device has.
    Device(Device),
}

/// What [`Bundle::run`] gives.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunResult {
    /// The model's outputs, less those that become its state, and [`RunOptions::tensors`]. Samples
    /// lie along the same axis as they did in the inputs.
    pub outputs: Arrays,
    /// With [`RunOptions::labels`] or [`RunOptions::metric`].
    pub accuracy: Option<Accuracy>,
    /// With [`RunOptions::save_state`]: what the last step leaves, for a later run to start from.
    pub state: Option<Arrays>,
}

/// How to measure accuracy. Start from [`AccuracyOptions::default`] and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AccuracyOptions {
    /// What to measure.
    pub metric: Metric,
    /// As [`RunOptions::tokenizer`].
    pub tokenizer: Option<PathBuf>,
    /// Cells, converters and faults in place of the chip's own.
    pub device: Option<Device>,
    /// How many differently faulty chips to average over. One will do for a chip without faults.
    pub trials: NonZeroUsize,
    /// The seed of the faults.
    pub seed: u64,
    /// Hears of progress and notices, and can cancel.
    pub monitor: Monitor,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            crossbars: CrossbarModel::OfChip,
            trials: NonZeroUsize::MIN,
            seed: 0,
            tensors: Vec::new(),
            labels: None,
            metric: None,
            tokenizer: None,
            min_snr_db: DEFAULT_MIN_SNR_DB,
            state: None,
            save_state: false,
            sliding_window: false,
            monitor: Monitor::default(),
        }
    }
}

impl Default for AccuracyOptions {
    fn default() -> Self {
        Self {
            metric: Metric::Top1,
            tokenizer: None,
            device: None,
            trials: NonZeroUsize::MIN,
            seed: 0,
            monitor: Monitor::default(),
        }
    }
}

impl Bundle {
    /// Executes the bundle's programs on `inputs`, which has an array for each input of the model.
    ///
    /// An extra leading axis holds several samples or, for a bundle with state, consecutive steps.
    /// For [`Metric::Perplexity`], `inputs` is a row of token ids or a `.txt` file, and no outputs are
    /// kept.
    pub fn run(&self, inputs: impl Into<ArraySource>, options: &RunOptions) -> Result<RunResult> {
        let inputs = inputs.into();
        let monitor = &options.monitor;
        let trials = Trials { count: options.trials.get(), seed: options.seed, monitor };
        if options.save_state && trials.count > 1 {
            return Err(Error::Usage("only a single trial leaves a state to save".into()));
        }
        if options.min_snr_db.is_nan() {
            return Err(Error::Usage("--min-snr must be a number of decibels".into()));
        }
        let runner = trials.open(self)?;
        let metric = options.metric.or(options.labels.as_ref().map(|_| Metric::Top1));
        if metric.is_some() && !matches!(options.crossbars, CrossbarModel::Exact) {
            runner.require_converters_count()?;
        }
        if metric == Some(Metric::Perplexity) {
            options.require_text_alone()?;
            let tokens = self.read_tokens(&inputs, options.tokenizer.as_deref())?;
            let arithmetic = trials.arithmetic(&runner, &options.crossbars)?;
            let accuracy = Some(trials.perplexity(runner, &tokens, arithmetic.as_ref())?);
            return Ok(RunResult { outputs: Arrays::new(), accuracy, state: None });
        }
        if options.tokenizer.is_some() || as_text(&inputs).is_some() {
            usage!("a text and --tokenizer are for --metric perplexity");
        }
        if options.state.is_some() || options.save_state {
            runner.require_state()?;
        }
        let start = SequenceState::read(options.state.as_ref(), &runner, Padding::Keep, monitor)?;

        let mut read = runner.read_samples(&inputs)?;
        monitor.notices(&read.notices);
        let samples = std::mem::take(&mut read.samples);
        let mask_notice = runner.check_steps(&start, &samples, options.sliding_window)?;
        // Only one sample's outputs can start a decoder.
        let masks = match &samples[..] {
            [only] => runner.padded_masks(only),
            _ => Arrays::new(),
        };
        let mut samples = runner.prepare(samples)?;
        monitor.notices(runner.check_ranges(&inputs, &samples, options.min_snr_db)?);
        monitor.notices(mask_notice);
        samples.start_from(&start.arrays);
        let scorer = |metric| Scorer::new(metric, options.labels.as_ref(), &runner, &samples);
        let scorer = metric.map(scorer).transpose()?;
        let arithmetic = trials.arithmetic(&runner, &options.crossbars)?;
        if metric == Some(Metric::Snr) && options.labels.is_none() && arithmetic.is_none() {
            monitor.notice(NO_NOISE);
        }
        let probes = find_probes(&runner, &options.tensors)?;

        let mut outputs = Vec::new();
        let mut scores = Vec::new();
        let mut state = None;
        trials.for_each(|draw| {
            let run = Run { probes: &probes, arithmetic: arithmetic.as_ref(), draw, earlier: 0 };
            let mut results = runner.execute(&samples, run)?;
            if let Some(scorer) = &scorer {
                scores.push(scorer.score(&results, &runner)?);
            }
            if options.save_state {
                let steps = results.len();
                let left = std::mem::take(&mut results[steps - 1].state);
                state = Some(start.after(steps, left, &runner).into_arrays());
            }
            outputs.push(read.join(results.into_iter().map(|one| all_arrays(one, masks.clone()))));
            Ok(())
        })?;
        let outputs = if trials.count == 1 { outputs.remove(0) } else { npy::stack(outputs) };
        if outputs.is_empty() && !options.save_state {
            monitor.notice("every output of the model is state, which only --save-state saves");
        }
        let accuracy = metric.map(|metric| Accuracy::new(metric, &scores));
        Ok(RunResult { outputs, accuracy, state })
    }

    /// The [`Self::score`] of `inputs`, where `labels` has the right class for each prediction.
    pub fn accuracy(
        &self,
        inputs: impl Into<ArraySource>,
        labels: impl Into<ArraySource>,
        options: &AccuracyOptions,
    ) -> Result<Accuracy> {
        self.score(inputs, Some(&labels.into()), options)
    }

    /// The value of a metric on `inputs`. They and the `labels` are as for [`Self::run`].
    ///
    /// This is for comparing chips. Unlike [`Self::run`], it keeps no outputs, and takes any
    /// samples and any seed. Both refuse a bundle with nominal ranges, and a score under ideal
    /// numerics on a physical chip.
    pub fn score(
        &self,
        inputs: impl Into<ArraySource>,
        labels: Option<&ArraySource>,
        options: &AccuracyOptions,
    ) -> Result<Accuracy> {
        let inputs = inputs.into();
        let &AccuracyOptions { metric, ref monitor, .. } = options;
        let mut trials = Trials { count: options.trials.get(), seed: options.seed, monitor };
        let runner = trials.open(self)?;
        runner.require_converters_count()?;
        let mut notices = Vec::new();
        let arithmetic = runner.arithmetic(options.device.as_ref(), &mut notices)?;
        monitor.notices(notices);
        if trials.count > 1 && !arithmetic.as_ref().is_some_and(Arithmetic::is_random) {
            monitor.notice(IDLE_TRIALS);
            trials.count = 1;
        }
        match (metric, labels) {
            (Metric::Perplexity, Some(_)) => usage!("{NO_LABELS}"),
            (Metric::Perplexity, None) => {
                let tokens = self.read_tokens(&inputs, options.tokenizer.as_deref())?;
                return trials.perplexity(runner, &tokens, arithmetic.as_ref());
            }
            (Metric::Snr, None) if arithmetic.is_none() => monitor.notice(NO_NOISE),
            _ => {}
        }
        let samples = runner.prepare(runner.read_samples(&inputs)?.samples)?;
        // The score is true however poor it is, but a mismatch of scales would explain it.
        monitor.notices(runner.check_ranges(&inputs, &samples, f64::NEG_INFINITY)?);
        let scorer = Scorer::new(metric, labels, &runner, &samples)?;
        let mut scores = Vec::new();
        trials.for_each(|draw| {
            let run = Run { arithmetic: arithmetic.as_ref(), draw, ..Run::default() };
            scores.push(scorer.score(&runner.execute(&samples, run)?, &runner)?);
            Ok(())
        })?;
        Ok(Accuracy::new(metric, &scores))
    }

    /// A row of token ids, or those of a text.
    fn read_tokens(&self, source: &ArraySource, tokenizer: Option<&Path>) -> Result<Vec<i64>> {
        let Some(text) = as_text(source) else { return Ok(Prompt::read(source)?.tokens) };
        let parent = self.dir.join("..");
        let places = tokenizer.map_or(vec![&*self.dir, &*parent], |given| vec![given]);
        tokens::read_text(text, &places, &MemoryFiles::default())
    }
}

fn as_text(source: &ArraySource) -> Option<&Path> {
    match source {
        ArraySource::File(path) if tokens::is_text(path) => Some(path),
        _ => None,
    }
}

impl RunOptions {
    /// Refuses what perplexity would ignore.
    fn require_text_alone(&self) -> Result<()> {
        if self.labels.is_some() {
            usage!("{NO_LABELS}");
        }
        if self.state.is_some()
            || self.save_state
            || self.sliding_window
            || !self.tensors.is_empty()
        {
            usage!(
                "perplexity starts each window from an empty cache, and keeps no tensors; leave out \
                 --state, --save-state, --sliding-window and --dump-tensor"
            );
        }
        Ok(())
    }
}

/// The chips to run on. Each has faults of its own, drawn from the seed and its number.
pub(crate) struct Trials<'a> {
    pub count: usize,
    pub seed: u64,
    pub monitor: &'a Monitor,
}

impl Trials<'_> {
    fn open(&self, bundle: &Bundle) -> Result<Runner> {
        let runner = Runner::open(&bundle.dir, &self.inner_monitor())?;
        runner.require_real_ranges()?;
        Ok(runner)
    }

    /// `None` for exact products. Trials and a seed that could change nothing are refused.
    pub fn arithmetic(
        &self,
        runner: &Runner,
        crossbars: &CrossbarModel,
    ) -> Result<Option<Arithmetic>> {
        let mut notices = Vec::new();
        let arithmetic = match crossbars {
            CrossbarModel::OfChip => runner.arithmetic(None, &mut notices)?,
            CrossbarModel::Device(device) => runner.arithmetic(Some(device), &mut notices)?,
            CrossbarModel::Exact => None,
        };
        if arithmetic.is_none() && (self.count > 1 || self.seed != 0) {
            return Err(Error::Usage(
                "--trials and --seed need --device, or an int8 bundle for a physical chip".into(),
            ));
        }
        self.monitor.notices(notices);
        if self.count > 1 && !arithmetic.as_ref().is_some_and(Arithmetic::is_random) {
            self.monitor.notice(IDLE_TRIALS);
        }
        Ok(arithmetic)
    }

    fn perplexity(
        &self,
        runner: Runner,
        tokens: &[i64],
        arithmetic: Option<&Arithmetic>,
    ) -> Result<Accuracy> {
        // A text takes many executions, so it is counted in tokens, and not in their steps.
        let runner = runner.silenced();
        let monitor = self.inner_monitor();
        let mut scores = Vec::new();
        self.for_each(|draw| {
            let run = Run { arithmetic, draw, ..Run::default() };
            scores.push(runner.perplexity(tokens, run, &monitor)?);
            Ok(())
        })?;
        Ok(Accuracy::new(Metric::Perplexity, &scores))
    }

    /// Progress counts trials if there are several, and otherwise what happens inside one.
    fn inner_monitor(&self) -> Monitor {
        if self.count > 1 { self.monitor.silenced() } else { self.monitor.clone() }
    }

    fn for_each(&self, mut run: impl FnMut(Draw) -> Result<()>) -> Result<()> {
        for trial in 0..self.count {
            if self.count > 1 {
                self.monitor.progress("trials", trial, self.count)?;
            }
            run(Draw { seed: self.seed, trial, segment: 0 })?;
        }
        Ok(())
    }
}

/// A probe for each name, which its tensor is then given under.
fn find_probes(runner: &Runner, names: &[String]) -> Result<Vec<Probe>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let debug = runner.debug_info()?;
    let find = |name: &String| {
        let tensor = debug.tensors.iter().find(|probe| probe.name == *name);
        let layer = debug.tensors.iter().rfind(|probe| debug.layers[probe.layer as usize] == *name);
        let probe = tensor.or(layer).ok_or_else(|| no_such_tensor(runner, &debug, name))?;
        Ok(Probe { name: name.clone(), ..probe.clone() })
    };
    names.iter().map(find).collect()
}

fn no_such_tensor(runner: &Runner, debug: &DebugInfo, name: &str) -> Error {
    let known = Vec::from_iter(debug.tensors.iter().map(|probe| probe.name.as_str()));
    let is_state = runner.pairs().iter().any(|pair| pair.input == name || pair.output == name);
    Error::Usage(if is_state {
        format!("{name} is state; --save-state saves that")
    } else if known.is_empty() {
        format!("cannot find {name}: the bundle has no debug information")
    } else {
        format!(
            "{name} is not on the chip, perhaps because it was fused away; these are: {}",
            known.join(", ")
        )
    })
}

fn all_arrays(result: SampleResult, masks: Arrays) -> Arrays {
    let tensors = result.tensors.into_iter().map(|(name, tensor)| (name, tensor.real()));
    tensors.chain(masks).chain(result.outputs).collect()
}
