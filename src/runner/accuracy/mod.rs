//! Top-1 accuracy of a bundle, and its spread over differently faulty chips.

mod labels;

pub use labels::Labels;

use super::Runner;
use labels::Score;
use pimc_base::Result;
use pimc_sim::{Arithmetic, Device, Draw};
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
    /// For a binary classifier, the score above which it predicts class 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f32>,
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
        // The accuracy is true however poor it is, but a mismatch of scales would explain it.
        notices.extend(runner.check_ranges(&self.input, &samples, f64::NEG_INFINITY)?);
        let labels = Labels::read(&self.labels)?;
        let arithmetic = runner.arithmetic(self.device.as_ref(), notices)?;
        let is_random = arithmetic.as_ref().is_some_and(Arithmetic::is_random);
        if self.trials > 1 && !is_random {
            notices.push(IDLE_TRIALS.into());
        }
        let scores = (0..if is_random { self.trials } else { 1 }).map(|trial| {
            let draw = Draw { seed: self.seed, trial, segment: 0 };
            labels.score(&runner.trial(&samples, &[], arithmetic.as_ref(), draw)?, &runner)
        });
        Ok(Accuracy::new(scores.collect::<Result<_>>()?, &labels))
    }
}

impl Accuracy {
    pub fn new(scores: Vec<Score>, labels: &Labels) -> Self {
        let threshold = scores.first().and_then(|score| score.threshold);
        let trials = Vec::from_iter(scores.iter().map(|score| score.share));
        let count = trials.len() as f64;
        let mean = trials.iter().sum::<f64>() / count;
        let squares: f64 = trials.iter().map(|share| (share - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0).max(1.0)).sqrt();
        Self { mean, deviation, trials, labels: labels.count(), threshold }
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { mean, deviation, trials, labels, threshold } = self;
        write!(f, "top-1 accuracy {:.2}%", 100.0 * mean)?;
        if trials.len() == 1 {
            write!(f, " ({:.0} of {labels})", mean * *labels as f64)?;
        } else {
            let lowest = 100.0 * trials.iter().copied().fold(1.0, f64::min);
            let highest = 100.0 * trials.iter().copied().fold(0.0, f64::max);
            let points = 100.0 * deviation;
            let count = trials.len();
            write!(
                f,
                " ± {points:.2} over {count} trials of {labels} ({lowest:.2}% to {highest:.2}%)"
            )?;
        }
        threshold.map_or(Ok(()), |least| write!(f, ", with a score above {least} as class 1"))
    }
}
