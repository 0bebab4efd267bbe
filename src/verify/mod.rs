//! Executing a bundle and comparing it with the model that it was compiled from.
//!
//! The reference is the interpreter of `pimc_onnx`, which shares nothing with the compiler's passes.
//!
//! | File | Job |
//! |---|---|
//! | `load` | Loads the model with the shapes and calibration that the bundle records |
//! | `sample_count` | How many random samples stand in, where the user gives none |
//! | `ideal` | Under ideal numerics: holds the outputs to the model's, within a tolerance |
//! | `half_precision` | Allows there for the model's own roundings to 16 bits |
//! | `int8` | Under `int8`: holds every tensor to the quantized graph, bit for bit |
//! | `quantization_error` | Measures there how far quantization takes it from the model |
//! | `converters` | Holds there what a physical chip's converters leave to a floor |
//! | `generation` | Holds a decoder's fixed cache to one that grows |
//! | `compare` | The measure of error between two arrays |

mod compare;
mod converters;
mod generation;
mod half_precision;
mod ideal;
mod int8;
mod load;
mod quantization_error;
mod sample_count;

pub use converters::{ChipFidelity, MeasuredOn};
pub use quantization_error::{Distance, QuantizationError, WorstChannel};

use crate::bundle::Bundle;
use crate::frontend::{Model, random_samples};
use crate::runner::Runner;
use pimc_base::npy::ArraySource;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Manifest, Numerics};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;

/// The fewest that show whether one sample can disturb the next.
const OVERLAPPING_SAMPLES: usize = 2;
const IDEAL_TOLERANCE: f64 = 1e-4;

/// How to compare a bundle with its model. Start from [`VerifyOptions::default`] and set fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// The error allowed, as a share of an output's largest magnitude. Without one it is 1e-4, and
    /// `int8` is held only to its signal-to-noise ratio.
    pub tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under `int8`, also through a physical chip's
    /// converters. Without one it is 10 dB, or 0 dB through converters that only noise can try.
    pub min_snr_db: Option<f64>,
    /// The seed of the random samples.
    pub seed: u64,
    /// Samples in place of random ones.
    pub input: Option<ArraySource>,
    /// Hears of progress and notices, and can cancel.
    pub monitor: Monitor,
}

/// The findings of a comparison that passed. It displays as `pimc verify` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many samples, or steps, were compared.
    pub samples: usize,
    /// The worst difference from the model, as a share of an output's largest magnitude.
    pub error: f64,
    /// What that was held to.
    pub tolerance: Option<f64>,
    /// Under `int8`: what quantization costs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int8: Option<QuantizationError>,
    /// Under `int8`: what the chip's converters and faults cost besides.
    #[serde(flatten)]
    pub chip: Option<ChipFidelity>,
    /// The chip is physical, and no real sample has gone through its converters. The program is
    /// then right, but may be of no use.
    pub chip_accuracy_unknown: bool,
}

impl Bundle {
    /// Executes the bundle on exact crossbars, and compares its results with those of `model`.
    /// Under `int8`, those through a physical chip's converters and faults are held to a floor too.
    ///
    /// A difference past the tolerance, or a fault in the simulator, is an [`Error::Check`] that
    /// names the first wrong layer. If the model is not at hand, [`Self::load_model`] loads it.
    pub fn verify(&self, model: &Model, options: &VerifyOptions) -> Result<Verification> {
        options.require_numbers()?;
        let mut runner = Runner::open(self.dir(), &options.monitor.silenced())?;
        let is_nominal = runner.manifest().nominal;
        let model = if is_nominal { model.with_integers(&options.monitor)? } else { model };
        generation::require_same_counter(model, &runner)?;
        require_same_inputs(model, runner.manifest())?;
        require_same_state(model, &runner)?;
        let verification = match &options.input {
            Some(source) => on_given_samples(model, &mut runner, source, options)?,
            None => on_random_samples(model, &mut runner, options)?,
        };
        generation::verify(model, &runner, options.ideal_tolerance(), &options.monitor.silenced())?;
        Ok(verification)
    }
}

impl VerifyOptions {
    /// No error compares as worse than a NaN, so with one any bundle would pass.
    fn require_numbers(&self) -> Result<()> {
        if self.tolerance.is_some_and(|tolerance| !tolerance.is_finite() || tolerance < 0.0) {
            return Err(Error::Usage("--tolerance must be a number that is zero or more".into()));
        }
        if self.min_snr_db.is_some_and(f64::is_nan) {
            return Err(Error::Usage("--min-snr must be a number of decibels".into()));
        }
        Ok(())
    }

    fn ideal_tolerance(&self) -> f64 {
        self.tolerance.unwrap_or(IDEAL_TOLERANCE)
    }
}

fn on_given_samples(
    model: &Model,
    runner: &mut Runner,
    source: &ArraySource,
    options: &VerifyOptions,
) -> Result<Verification> {
    if let Some(steps) = model.read_text(source)? {
        return compare_on(model, runner, &steps, options);
    }
    let read = runner.read_samples(source)?;
    let verification = compare_on(model, runner, &read.samples, options)?;
    options.monitor.notices(read.notices);
    Ok(verification)
}

/// A failure is the bundle's only if the model itself has an answer for the samples.
fn on_random_samples(
    model: &Model,
    runner: &mut Runner,
    options: &VerifyOptions,
) -> Result<Verification> {
    let mut random = random_samples::draw(model, sample_count::for_model(model), options.seed)?;
    // The context must be seen to last from one step to the next.
    if let Some((first, rest)) = random.split_first_mut() {
        let context = || model.context.iter().map(|name| (name.clone(), first[name].clone()));
        rest.iter_mut().for_each(|step| step.extend(context()));
    }
    match compare_on(model, runner, &random, options) {
        Err(fault) if !fault.is_fatal() => match random_samples::within_domain(model, &random)? {
            Some(adjusted) => compare_on(model, runner, &adjusted, options),
            None => Err(fault),
        },
        outcome => outcome,
    }
}

fn compare_on(
    model: &Model,
    runner: &mut Runner,
    samples: &[Arrays],
    options: &VerifyOptions,
) -> Result<Verification> {
    match (model.numerics, runner.manifest().numerics) {
        (Numerics::Ideal, Numerics::Ideal) => {
            ideal::verify(model, runner, samples, options.ideal_tolerance(), &options.monitor)
        }
        (Numerics::Int8, Numerics::Int8) => {
            let pinned = runner.manifest().pinned_bits.as_ref();
            let repinned = pinned
                .map(|pinned| model.with_layer_bits(pinned.layers.clone(), &options.monitor))
                .transpose()?;
            int8::verify(repinned.as_ref().unwrap_or(model), runner, samples, options)
        }
        _ => Err(Error::Check("the bundle is not this model's: only one of them is int8".into())),
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { error, tolerance, int8, chip, chip_accuracy_unknown, .. } = self;
        let samples = pimc_base::text::counted(self.samples, "sample");
        let subject = if *chip_accuracy_unknown { "program verified" } else { "verified" };
        write!(f, "{subject} on {samples}: ")?;
        match int8 {
            Some(integer) => {
                writeln!(f, "bit for bit the integer evaluation of the model\n")?;
                integer.write(f, *error)?;
            }
            None => {
                let tolerance = tolerance.unwrap_or(IDEAL_TOLERANCE);
                write!(f, "relative error {error:.1e}, tolerance {tolerance:e}")?;
            }
        }
        if let Some(chip) = chip {
            write!(f, "\n{chip}")?;
        }
        self.caveat().map_or(Ok(()), |caveat| write!(f, "\n{caveat}"))
    }
}

impl Verification {
    /// What a reader might wrongly take to have been shown.
    fn caveat(&self) -> Option<String> {
        let why = match &self.int8 {
            Some(integer) if !self.chip_accuracy_unknown => {
                let noise = "the table's samples were noise; pass --input to measure on real ones";
                return integer.random_samples.then(|| noise.into());
            }
            None if !self.chip_accuracy_unknown => return None,
            None => {
                "ideal numerics ignore its converters; compile with --calibrate SAMPLES instead"
            }
            Some(integer) if integer.nominal => {
                "the ranges are nominal; compile with --calibrate SAMPLES"
            }
            Some(_) => "no real sample has met its converters; pass --input SAMPLES",
        };
        Some(format!("the chip's accuracy is NOT verified: {why}"))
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
