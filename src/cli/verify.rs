//! `pimc verify`, and the flags that it shares with `--verify`.

use super::flags::ModelFlags;
use super::output;
use crate::Model;
use crate::frontend::Calibrated;
use crate::verify::{VerifyOptions, verify};
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use pimc_bundle::{Manifest, Numerics};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc verify model.onnx model.pimc                       on two random samples
  pimc verify model.onnx model.pimc --input photos.npy    on samples of your own")]
pub struct Args {
    /// The ONNX file
    model: PathBuf,
    /// The bundle that was compiled from it
    dir: PathBuf,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    comparison: Flags,
    #[command(flatten)]
    loading: ModelFlags,
}

/// How to compare a bundle with its model.
#[derive(clap::Args)]
#[command(next_help_heading = "Verification")]
pub struct Flags {
    /// The error allowed, as a share of an output's largest magnitude [default: 1e-4; int8: see --min-snr]
    #[arg(long, value_name = "T", value_parser = tolerance)]
    tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under int8, in decibels [default: 10]
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// The seed of the random samples [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Samples to use in place of random ones
    #[arg(long, value_name = "X.npy|X.npz")]
    input: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let manifest = Manifest::read(&args.dir)?;
    let has_pinned_bits = manifest.pinned_bits.is_some();
    let model = load(&args, manifest)?;
    output::notices(if has_pinned_bits { model.loading_notices() } else { model.notices() });
    let verification = verify(&model, &args.dir, &args.comparison.options())?;
    output::notices(&verification.notices);
    if args.json { output::print_json(&verification) } else { output::print(verification) }
}

/// The bundle knows the shapes that it was compiled for, its state and its calibration, so
/// `--dim`, `--input-value`, `--state` and `--calibrate` need not be repeated.
fn load(args: &Args, manifest: Manifest) -> Result<Model> {
    let given = args.loading.load_options();
    let mut completed = given.clone();
    if manifest.numerics == Numerics::Int8 {
        let bits = manifest.pinned_bits.map_or(manifest.bits, |pinned| pinned.others);
        completed.weight_bits = given.weight_bits.or(Some(bits));
    }
    if given.state.is_empty() && !given.auto_state {
        completed.state =
            bundle::pairs(&args.dir)?.into_iter().map(|pair| (pair.input, pair.output)).collect();
    }
    completed.calibrated = Calibrated {
        ranges: manifest.calibration,
        refinements: manifest.refinements,
        snr_db: manifest.calibration_snr_db,
        input_limits: manifest.input_limits,
    };
    completed.input_shapes = manifest.model_inputs;
    for (name, fixed) in manifest.fixed_inputs {
        if given.input_values.iter().all(|(other, _)| *other != name) {
            completed.input_values.push((name.clone(), fixed.value));
        }
        completed.input_shapes.insert(name, fixed.shape);
    }
    // Loading adds a counter again, if the model needs one.
    if let Some(counter) = manifest.decoding.and_then(|decoding| decoding.counter) {
        completed.state.retain(|(input, _)| *input != counter);
        completed.input_shapes.remove(&counter);
    }
    completed.input_shapes.extend(given.input_shapes.clone());
    // If the shapes are another model's, the comparison will explain that better.
    Model::load(&args.model, &completed)
        .or_else(|first| Model::load(&args.model, &given).map_err(|_| first))
}

impl Flags {
    pub fn options(&self) -> VerifyOptions {
        let default = VerifyOptions::default();
        VerifyOptions {
            tolerance: self.tolerance,
            min_snr_db: self.min_snr,
            seed: self.seed.unwrap_or(default.seed),
            input: self.input.clone(),
        }
    }

    /// For a command that compares only when given `--verify`.
    pub fn when(&self, verify: bool) -> Result<Option<VerifyOptions>> {
        if !verify && self.min_snr.is_some() {
            return Err(Error::Usage("--min-snr needs --verify".into()));
        }
        if !verify && (self.tolerance.is_some() || self.seed.is_some() || self.input.is_some()) {
            return Err(Error::Usage("--tolerance, --seed and --input need --verify".into()));
        }
        Ok(verify.then(|| self.options()))
    }
}

pub fn decibels(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or("expected a number of decibels, such as 20")
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
    value.ok_or("expected a number that is zero or more, such as 1e-3")
}
