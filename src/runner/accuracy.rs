//! Top-1 accuracy of a bundle, and its spread over differently faulty chips.

use super::{Outcome, Runner};
use crate::bundle::Manifest;
use crate::sim::{Arithmetic, Device, Draw};
use crate::tensor::ArrayData;
use crate::{Error, Result, npy};
use serde::Serialize;
use std::fmt;
use std::path::{Path, PathBuf};

pub const IDLE_TRIALS: &str = "the crossbars have no random faults, so all trials are the same";

/// Shares of the labels, from 0 to 1.
#[derive(Debug, Clone, Serialize)]
pub struct Accuracy {
    pub mean: f64,
    /// The sample standard deviation over trials, or 0 for one trial.
    pub deviation: f64,
    pub trials: Vec<f64>,
    pub labels: usize,
}

/// Labelled samples, and the chips to try them on.
pub struct TestSet {
    pub input: PathBuf,
    pub labels: PathBuf,
    pub device: Option<Device>,
    pub trials: usize,
    pub seed: u64,
}

impl TestSet {
    /// Runs the bundle in `dir` once for each trial, or just once if all would be the same.
    pub fn accuracy(&self, dir: &Path, notices: &mut Vec<String>) -> Result<Accuracy> {
        let runner = Runner::open(dir)?;
        let samples = runner.read_samples(&self.input)?.samples;
        let labels = Labels::read(&self.labels)?;
        let arithmetic = runner.arithmetic(self.device.as_ref(), notices)?;
        let is_random = arithmetic.as_ref().is_some_and(Arithmetic::is_random);
        if self.trials > 1 && !is_random {
            notices.push(IDLE_TRIALS.into());
        }
        let scores = (0..if is_random { self.trials } else { 1 }).map(|trial| {
            let draw = Draw { seed: self.seed, trial, segment: 0 };
            labels
                .score(&runner.trial(&samples, &[], arithmetic.as_ref(), draw)?, runner.manifest())
        });
        Ok(Accuracy::new(scores.collect::<Result<_>>()?, &labels))
    }
}

/// One class number for each row of the model's first output, over all samples.
pub struct Labels(Vec<i64>);

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let is_class = |label: &f32| label.fract() == 0.0 && *label >= 0.0;
        let array = npy::read_one(path)?;
        let labels = array.to_f32();
        match labels.iter().find(|label| !is_class(label)) {
            Some(label) => Err(Error::io(path, format!("{label} is not a class number"))),
            None => Ok(Self(labels.iter().map(|&label| label as i64).collect())),
        }
    }

    pub fn score(&self, outcomes: &[Outcome], manifest: &Manifest) -> Result<f64> {
        let mut predicted = Vec::new();
        for Outcome { outputs, .. } in outcomes {
            let first = manifest.model_outputs.first().and_then(|name| outputs.get(name));
            let Some(output) = first.or(outputs.values().next()) else { continue };
            match &output.data {
                // The model has taken the ArgMax itself.
                ArrayData::I64(classes) => predicted.extend(classes),
                ArrayData::F32(scores) => {
                    let classes = output.shape.iter().rfind(|&&size| size > 1).map_or(1, |&n| n);
                    if let Some(label) = self.0.iter().find(|&&label| label as usize >= classes) {
                        let cause = format!("label {label} is not one of the {classes} classes");
                        return Err(Error::Usage(format!("{cause}, which count from 0")));
                    }
                    predicted.extend(scores.chunks(classes).map(best));
                }
            }
        }
        let (labels, predictions) = (self.0.len(), predicted.len());
        if labels != predictions {
            let cause = format!("there are {labels} labels for {predictions} predictions");
            return Err(Error::Usage(format!("{cause}; give one class number for each")));
        }
        let right = predicted.iter().zip(&self.0).filter(|(class, label)| class == label).count();
        Ok(right as f64 / labels as f64)
    }
}

/// The first of the highest scores. With a NaN among them there is none.
fn best(scores: &[f32]) -> i64 {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let class = scores.iter().position(|&score| score == highest);
    class.filter(|_| !scores.iter().any(|score| score.is_nan())).map_or(-1, |class| class as i64)
}

impl Accuracy {
    pub fn new(trials: Vec<f64>, labels: &Labels) -> Self {
        let count = trials.len() as f64;
        let mean = trials.iter().sum::<f64>() / count;
        let squares: f64 = trials.iter().map(|share| (share - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0).max(1.0)).sqrt();
        Self { mean, deviation, trials, labels: labels.0.len() }
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { mean, deviation, trials, labels } = self;
        write!(f, "top-1 accuracy {:.2}%", 100.0 * mean)?;
        if trials.len() == 1 {
            return write!(f, " ({:.0} of {labels})", mean * *labels as f64);
        }
        let lowest = 100.0 * trials.iter().copied().fold(1.0, f64::min);
        let highest = 100.0 * trials.iter().copied().fold(0.0, f64::max);
        let (points, count) = (100.0 * deviation, trials.len());
        write!(f, " ± {points:.2} over {count} trials of {labels} ({lowest:.2}% to {highest:.2}%)")
    }
}
