//! Top-1 accuracy of a bundle, and its spread over differently faulty chips.

mod labels;

pub use labels::{Labels, argmax};

use labels::Score;
use serde::Serialize;
use std::fmt;

/// Top-1 accuracy, as shares of the labels from 0 to 1. It displays as one line.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// The mean over trials.
    pub mean: f64,
    /// The sample standard deviation over trials, or 0 for one trial.
    pub deviation: f64,
    /// That of each trial.
    pub trials: Vec<f64>,
    /// How many labels there are.
    pub labels: usize,
    /// For a binary classifier, the score above which it predicts class 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f32>,
}

impl Accuracy {
    pub(crate) fn new(scores: Vec<Score>, labels: &Labels) -> Self {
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

#[cfg(test)]
mod tests {
    use super::*;
    use pimc_base::tensor::Array;

    #[test]
    fn the_deviation_is_that_of_a_sample_of_chips() {
        let labels = Labels::read(&Array::integers(vec![4], vec![0; 4]).into()).unwrap();
        let scores = [0.5, 0.75, 1.0].map(|share| Score { share, threshold: None });
        assert_eq!(
            Accuracy::new(scores.into(), &labels).to_string(),
            "top-1 accuracy 75.00% ± 25.00 over 3 trials of 4 (50.00% to 100.00%)"
        );
    }
}
