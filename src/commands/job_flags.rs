//! The flags that say what one job of `pimc check` or `pimc sweep` does.

use super::Caller;
use super::flags::CompileFlags;
use crate::study::{AccuracyTest, Comparison, Settings};
use crate::{Metric, Result};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct JobFlags {
    #[command(flatten)]
    pub compile: CompileFlags,
    #[command(flatten)]
    scoring: Scoring,
}

/// How to score a bundle's results. It goes beside flags named `input` and `seed`.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Accuracy")]
#[command(group(clap::ArgGroup::new("score").multiple(true)))]
pub struct Scoring {
    /// The classes of the --input samples, on which an accuracy is measured; or for snr, their outputs
    #[arg(long, value_name = "FILE", requires = "input", group = "score")]
    #[arg(required_if_eq_any = [("metric", "top1"), ("metric", "top5")])]
    labels: Option<PathBuf>,
    /// What to measure; for perplexity, --input is token ids or a .txt [default: top1, with --labels]
    #[arg(long, value_enum, hide_possible_values = true, value_name = "top1|top5|snr|perplexity")]
    #[arg(requires = "input", group = "score")]
    metric: Option<Metric>,
    /// Cells, converters and faults to use in place of the chip's own
    #[arg(long, value_name = "FILE", requires = "score")]
    device: Option<PathBuf>,
    /// Draws of the faults to average over
    #[arg(long, value_name = "N", default_value = "1", requires = "score")]
    trials: NonZeroUsize,
}

impl JobFlags {
    pub fn settings(&self, caller: &Caller) -> Result<Settings> {
        let CompileFlags { verify, comparison, loading, chip, options } = &self.compile;
        let Scoring { labels, metric, device, trials } = self.scoring.clone();
        let seed = comparison.seed.unwrap_or_default();
        let metric = metric.or(labels.as_ref().map(|_| Metric::Top1));
        let test =
            |(samples, metric)| AccuracyTest { metric, samples, labels, device, trials, seed };
        let accuracy = comparison.input.clone().zip(metric).map(test);
        // With a metric, --input and --seed have a use without --verify.
        let has_unused = !verify && (accuracy.is_none() || comparison.tolerance.is_some());
        let unused = comparison.refuse_unused().err().filter(|_| has_unused);
        Ok(Settings {
            load: loading.load_options(caller),
            options: options.without_mapping(chip, caller)?,
            mapping_file: options.mapping.clone(),
            verify: verify.then(|| Comparison {
                tolerance: comparison.tolerance,
                min_snr_db: comparison.min_snr,
                seed,
                samples: comparison.input.clone(),
            }),
            accuracy,
            min_snr_db: comparison.min_snr,
            usage_error: unused.map(|error| error.to_string()),
        })
    }
}
