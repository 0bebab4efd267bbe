//! Scores of a bundle's results, and their spread over differently faulty chips.
//!
//! | File | Job |
//! |---|---|
//! | `metric` | What can be measured |
//! | `labels` | Top-1 and top-5 accuracy |
//! | `expected` | The signal-to-noise ratio |
//! | `perplexity` | Feeds a text to a language model, and scores that |

mod expected;
mod labels;
mod metric;
mod perplexity;

pub use labels::argmax;
pub use metric::Metric;

use super::{PreparedSamples, Runner, SampleResult};
use expected::Expected;
use labels::Labels;
use pimc_base::npy::ArraySource;
use pimc_base::tensor::Array;
use pimc_base::{Result, usage};
use pimc_sim::Run;
use serde::Serialize;
use std::fmt;

/// The value of a [`Metric`]. An accuracy is a share of the labels, from 0 to 1. It displays as one
/// line.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// What was measured.
    #[serde(skip)]
    pub metric: Metric,
    /// The mean over trials.
    pub mean: f64,
    /// The sample standard deviation over trials, or 0 for one trial.
    pub deviation: f64,
    /// That of each trial.
    pub trials: Vec<f64>,
    /// How many labels, expected values or predicted tokens there are.
    pub labels: usize,
    /// For a binary classifier, the score above which it predicts class 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f32>,
}

/// How one trial did.
pub struct Score {
    value: f64,
    /// The labels, values or tokens that it is over.
    count: usize,
    /// For a binary classifier, the score above which it predicts class 1.
    threshold: Option<f32>,
}

/// What the results of some samples are held to.
pub struct Scorer(Truth);

enum Truth {
    /// A label may be among this many of the highest scores.
    Classes(Labels, usize),
    Values(Expected),
}

impl Scorer {
    /// `labels` has classes for an accuracy. For a ratio it has the first output's values, which
    /// otherwise come from a run with exact products.
    pub fn new(
        metric: Metric,
        labels: Option<&ArraySource>,
        runner: &Runner,
        samples: &PreparedSamples,
    ) -> Result<Self> {
        Ok(Self(match (metric.ranks(), labels) {
            (Some(ranks), Some(labels)) => Truth::Classes(Labels::read(labels)?, ranks),
            (Some(_), None) => usage!("{metric} needs --labels, a file of the right classes"),
            (None, Some(values)) => Truth::Values(Expected::read(values)?),
            (None, None) => Truth::Values(Expected::of_results(
                &runner.execute(samples, Run::default())?,
                runner,
            )),
        }))
    }

    pub fn score(&self, results: &[SampleResult], runner: &Runner) -> Result<Score> {
        match &self.0 {
            Truth::Classes(labels, ranks) => labels.score(results, runner, *ranks),
            Truth::Values(expected) => expected.score(results, runner),
        }
    }
}

/// The name of the model's first output, if the manifest lists it, and its array in each sample.
fn first_outputs<'a>(
    results: &'a [SampleResult],
    runner: &'a Runner,
) -> (Option<&'a String>, Vec<&'a Array>) {
    let is_given = |name: &&String| results.iter().all(|result| result.outputs.contains_key(*name));
    let name = runner.manifest().model_outputs.iter().find(is_given);
    let arrays = results.iter().filter_map(|SampleResult { outputs, .. }| {
        name.map_or(outputs.values().next(), |name| outputs.get(name))
    });
    (name, arrays.collect())
}

impl Accuracy {
    /// From the scores of at least one trial.
    pub(crate) fn new(metric: Metric, scores: &[Score]) -> Self {
        let Score { count: labels, threshold, .. } = scores[0];
        let trials = Vec::from_iter(scores.iter().map(|score| score.value));
        let count = trials.len() as f64;
        let mean = trials.iter().sum::<f64>() / count;
        let squares: f64 = trials.iter().map(|value| (value - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0).max(1.0)).sqrt();
        Self { metric, mean, deviation, trials, labels, threshold }
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let &Self { metric, mean, deviation, ref trials, labels, threshold } = self;
        let is_share = metric.ranks().is_some();
        let over = match metric {
            Metric::Top1 | Metric::Top5 => labels.to_string(),
            Metric::Snr => format!("{labels} values"),
            Metric::Perplexity => format!("{labels} tokens"),
        };
        write!(f, "{metric} {}", metric.show(mean))?;
        if trials.len() > 1 {
            let lowest = metric.show(trials.iter().copied().fold(f64::INFINITY, f64::min));
            let highest = metric.show(trials.iter().copied().fold(f64::NEG_INFINITY, f64::max));
            let spread = if is_share { 100.0 * deviation } else { deviation };
            let count = trials.len();
            write!(f, " ± {spread:.2} over {count} trials of {over} ({lowest} to {highest})")?;
        } else if is_share {
            write!(f, " ({:.0} of {over})", mean * labels as f64)?;
        } else {
            write!(f, " (over {over})")?;
        }
        threshold.map_or(Ok(()), |least| write!(f, ", with a score above {least} as class 1"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deviation_is_that_of_a_sample_of_chips() {
        let scores = [0.5, 0.75, 1.0].map(|value| Score { value, count: 4, threshold: None });
        assert_eq!(
            Accuracy::new(Metric::Top1, &scores).to_string(),
            "top-1 accuracy 75.00% ± 25.00 over 3 trials of 4 (50.00% to 100.00%)"
        );
    }
}
