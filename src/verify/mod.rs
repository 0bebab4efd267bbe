//! Executing a bundle and comparing it with the model that it was compiled from.

mod accuracy;
mod compare;
mod generation;
mod integer;
mod real;
mod rounding;
mod samples;

use crate::frontend::Model;
use crate::runner::Runner;
use pimc_base::npy::Samples;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result};
use pimc_bundle::{Manifest, Numerics};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

/// The fewest that show whether one sample can disturb the next.
const OVERLAPPING_SAMPLES: usize = 2;
const IDEAL_TOLERANCE: f64 = 1e-4;

#[derive(Debug, Clone, Default)]
pub struct VerifyOptions {
    /// The error allowed, as a share of an output's largest magnitude. Without one, `int8` is
    /// held only to its signal-to-noise ratio.
    pub tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under `int8`, in place of the default.
    pub min_snr_db: Option<f64>,
    pub seed: u64,
    /// An `.npy` or `.npz` file, in place of random samples.
    pub input: Option<PathBuf>,
}

/// The findings of a comparison that passed.
#[derive(Debug, Clone, Serialize)]
pub struct Verification {
    pub samples: usize,
    /// The worst difference from the model, as a share of an output's largest magnitude.
    pub error: f64,
    pub tolerance: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int8: Option<accuracy::Accuracy>,
    /// What was left out of the given samples.
    #[serde(skip)]
    pub notices: Vec<String>,
}

/// A fault in the simulator, or a difference past the tolerance, is an [`Error::Check`].
pub fn verify(model: &Model, dir: &Path, options: &VerifyOptions) -> Result<Verification> {
    let runner = Runner::open(dir)?;
    generation::require_same_counter(model, &runner)?;
    require_same_inputs(model, runner.manifest())?;
    require_same_state(model, &runner)?;
    let verification = on_samples(model, &runner, options)?;
    generation::verify(model, &runner, options.tolerance.unwrap_or(IDEAL_TOLERANCE))?;
    Ok(verification)
}

fn on_samples(model: &Model, runner: &Runner, options: &VerifyOptions) -> Result<Verification> {
    let compare = |samples: &[Arrays]| compare_on(model, runner, samples, options);
    match &options.input {
        Some(path) if let Some(steps) = model.read_text(path)? => compare(&steps),
        Some(path) => {
            let Samples { samples, notices, .. } = runner.read_samples(path)?;
            Ok(Verification { notices, ..compare(&samples)? })
        }
        None => {
            let random = samples::random_samples(model, options.seed);
            compare(&random).or_else(|fault| {
                samples::tamed(model, &random).map_or(Err(fault), |tamed| compare(&tamed))
            })
        }
    }
}

fn compare_on(
    model: &Model,
    runner: &Runner,
    samples: &[Arrays],
    options: &VerifyOptions,
) -> Result<Verification> {
    match (model.numerics, runner.manifest().numerics) {
        (Numerics::Ideal, Numerics::Ideal) => {
            real::verify(model, runner, samples, options.tolerance.unwrap_or(IDEAL_TOLERANCE))
        }
        (Numerics::Int8, Numerics::Int8) => {
            let pinned = runner.manifest().pinned_bits.as_ref();
            let own =
                pinned.map(|pinned| model.with_layer_bits(pinned.layers.clone())).transpose()?;
            integer::verify(own.as_ref().unwrap_or(model), runner, samples, options)
        }
        _ => Err(Error::Check("the bundle is not this model's: only one of them is int8".into())),
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { samples, error, tolerance, int8, .. } = self;
        if let Some(accuracy) = int8 {
            return accuracy.write(f, *samples, *error);
        }
        let tolerance = tolerance.unwrap_or(IDEAL_TOLERANCE);
        let samples = pimc_base::text::counted(*samples, "sample");
        write!(f, "verified on {samples}: relative error {error:.1e}, tolerance {tolerance:e}")
    }
}

fn require_same_inputs(model: &Model, manifest: &Manifest) -> Result<()> {
    if model.inputs == manifest.model_inputs {
        return Ok(());
    }
    Err(Error::Check(format!(
        "the bundle is not this model's: it takes {:?}, and the model takes {:?}",
        manifest.model_inputs, model.inputs
    )))
}

fn require_same_state(model: &Model, runner: &Runner) -> Result<()> {
    let own = BTreeSet::from_iter(model.state.iter().map(|pair| [&pair.input, &pair.output]));
    let kept =
        BTreeSet::from_iter(runner.pairs().into_iter().map(|pair| [&pair.input, &pair.output]));
    if own == kept {
        Ok(())
    } else {
        Err(Error::Check(format!("the bundle's state is {kept:?}, and that of the model {own:?}")))
    }
}

/// The samples to execute: a lone one goes twice, so that rounds still overlap. Steps do not, since
/// that would leave another state.
fn overlapping<'a>(model: &Model, samples: &'a [Arrays]) -> std::borrow::Cow<'a, [Arrays]> {
    match samples {
        [lone] if model.state.is_empty() => vec![lone.clone(); OVERLAPPING_SAMPLES].into(),
        several => several.into(),
    }
}
