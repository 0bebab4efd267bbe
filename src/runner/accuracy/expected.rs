//! The values that a bundle's first output should have, and its signal-to-noise ratio against them.

use super::{Score, first_outputs};
use crate::runner::{Runner, SampleResult};
use pimc_base::fidelity::Snr;
use pimc_base::npy::{self, ArraySource};
use pimc_base::{Result, usage};

/// The elements of all samples, one after another.
pub struct Expected(Vec<f32>);

impl Expected {
    pub fn read(source: &ArraySource) -> Result<Self> {
        let values = npy::read_one(source)?.to_f32().into_owned();
        if values.iter().any(|value| !value.is_finite()) {
            return Err(source.invalid("an expected value is infinite or NaN"));
        }
        Ok(Self(values))
    }

    /// Those that another run gave.
    pub fn of_results(results: &[SampleResult], runner: &Runner) -> Self {
        let (_, outputs) = first_outputs(results, runner);
        Self(outputs.iter().flat_map(|output| output.to_f32().into_owned()).collect())
    }

    pub fn score(&self, results: &[SampleResult], runner: &Runner) -> Result<Score> {
        let Self(found) = Self::of_results(results, runner);
        let count = self.0.len();
        if found.len() != count {
            usage!("there are {count} expected values for the first output's {}", found.len());
        }
        let mut snr = Snr::default();
        found.iter().zip(&self.0).for_each(|(&found, &expected)| snr.add(found, expected));
        let Some(value) = snr.db() else {
            usage!(
                "the first output should be zero throughout, so it has no signal-to-noise ratio"
            );
        };
        Ok(Score { value, count, threshold: None })
    }
}
