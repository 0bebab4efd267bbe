//! The flags that say what one job of `pimc check` or `pimc sweep` does.

use super::Caller;
use super::flags::CompileFlags;
use crate::Result;
use crate::study::{AccuracyTest, Comparison, Settings};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct JobFlags {
    #[command(flatten)]
    pub compile: CompileFlags,
    #[command(flatten)]
    scoring: Scoring,
}

/// How to measure top-1 accuracy. It goes beside flags named `input` and `seed`.
#[derive(Clone, clap::Args)]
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

impl JobFlags {
    pub fn settings(&self, caller: &Caller) -> Result<Settings> {
        let CompileFlags { verify, comparison, loading, chip, options } = &self.compile;
        let Scoring { labels, device, trials } = self.scoring.clone();
        let seed = comparison.seed.unwrap_or_default();
        let test = |(samples, labels)| AccuracyTest { samples, labels, device, trials, seed };
        let accuracy = comparison.input.clone().zip(labels).map(test);
        // With --labels, --input and --seed have a use without --verify.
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
