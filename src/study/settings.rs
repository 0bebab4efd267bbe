//! What a job does with its model, on whichever chip.

use crate::files::{Input, Snapshot};
use crate::frontend::LoadOptions;
use crate::options::Options;
use crate::runner::Metric;
use pimc_base::{Error, Result, os_path, usage};
use pimc_sim::Device;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// How to load, compile and test a model. Start from [`Settings::default`] and set fields.
///
/// Data is named by its file, which may be one of [`LoadOptions::memory`], so that a job can go to
/// another process, and a result can be tied to the hashes of its inputs. The monitors in `load`
/// and `options` are not used; a study has its own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// How to load the model.
    pub load: LoadOptions,
    /// How to compile it.
    pub options: Options,
    /// A mapping file, whose text takes the place of [`Options::mapping`].
    #[serde(with = "os_path::optional")]
    pub mapping_file: Option<PathBuf>,
    /// Execute what was compiled, and compare it with the model.
    pub verify: Option<Comparison>,
    /// Execute what was compiled, and score its results.
    pub accuracy: Option<AccuracyTest>,
    /// The floor under each output's fidelity, in place of the default. A check fails a model that
    /// is below it, and a sweep keeps such a point off its front.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_snr_db: Option<f64>,
    /// A mistake that the caller found in what its user gave for this one model. The model is then
    /// not compiled, and gets [`Status::NeedsOptions`](super::Status) with this message.
    pub usage_error: Option<String>,
}

/// How a job compares its bundle with its model.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The error allowed, as a share of an output's largest magnitude, in place of the default.
    pub tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under `int8`, in place of the default.
    pub min_snr_db: Option<f64>,
    /// The seed of the random samples.
    pub seed: u64,
    /// An `.npy` or `.npz` file, in place of random samples.
    #[serde(with = "os_path::optional")]
    pub samples: Option<PathBuf>,
}

/// Samples, and the faults under which a job scores its results on them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AccuracyTest {
    /// What to measure.
    #[serde(default)]
    pub metric: Metric,
    /// An `.npy` or `.npz` file of inputs. For perplexity it has token ids, or is a `.txt` file for the
    /// tokenizer beside the model.
    #[serde(with = "os_path")]
    pub samples: PathBuf,
    /// The file of their classes, or for a ratio that of their outputs.
    #[serde(with = "os_path::optional")]
    pub labels: Option<PathBuf>,
    /// A device file: cells, converters and faults to use in place of the chip's own.
    #[serde(with = "os_path::optional")]
    pub device: Option<PathBuf>,
    /// How many draws of the faults to average over.
    pub trials: NonZeroUsize,
    /// The seed of the faults.
    pub seed: u64,
}

impl AccuracyTest {
    /// Top-1 accuracy in one trial, on the chip's own devices.
    pub fn new(samples: impl Into<PathBuf>, labels: impl Into<PathBuf>) -> Self {
        Self { labels: Some(labels.into()), ..Self::of_metric(Metric::Top1, samples) }
    }

    /// The same for a metric that needs no labels.
    pub fn of_metric(metric: Metric, samples: impl Into<PathBuf>) -> Self {
        Self {
            metric,
            samples: samples.into(),
            labels: None,
            device: None,
            trials: NonZeroUsize::MIN,
            seed: 0,
        }
    }
}

/// Settings whose paths lead into a snapshot, and whose small files have been read.
pub(super) struct Resolved {
    pub settings: Settings,
    pub device: Option<Device>,
}

impl Settings {
    /// The files that it names, in the order in which a sweep lists them.
    pub(super) fn inputs(&self) -> Vec<Input> {
        self.clone().paths_mut().into_iter().map(|path| Input::plain(&*path)).collect()
    }

    /// One floor holds for the fidelity and the comparison, unless each is given its own.
    pub(super) fn floor_db(&self) -> Option<f64> {
        self.min_snr_db.or(self.verify.as_ref().and_then(|comparison| comparison.min_snr_db))
    }

    /// The same with something else in place of each path.
    pub(super) fn with_paths(&self, replace: impl Fn(&Path) -> PathBuf) -> Self {
        let mut settings = self.clone();
        for path in settings.paths_mut() {
            *path = replace(path);
        }
        settings
    }

    /// Finds every mistake that does not depend on the model.
    pub(super) fn resolve(&self, snapshot: &Snapshot) -> Result<Resolved> {
        let settings = self.with_paths(|path| snapshot.source(path).into());
        settings.read_small_files().map_err(|error| snapshot.blame_original(error))
    }

    fn read_small_files(mut self) -> Result<Resolved> {
        if let Some(file) = &self.mapping_file {
            self.options.mapping = Some(self.load.memory.text(file)?);
        }
        let device_file = self.accuracy.as_ref().and_then(|test| test.device.as_deref());
        let device = device_file.map(Device::load).transpose()?;
        if self.min_snr_db.is_some_and(f64::is_nan) {
            usage!("--min-snr must be a number");
        }
        if let Some(message) = self.usage_error {
            return Err(Error::Usage(message));
        }
        Ok(Resolved { settings: self, device })
    }

    fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::new();
        if let Some(comparison) = &mut self.verify {
            paths.extend(&mut comparison.samples);
        }
        if let Some(test) = &mut self.accuracy {
            paths.push(&mut test.samples);
            paths.extend(&mut test.labels);
            paths.extend(&mut test.device);
        }
        paths.extend(&mut self.load.calibration);
        paths.extend(&mut self.mapping_file);
        paths
    }
}
