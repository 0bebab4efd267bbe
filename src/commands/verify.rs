//! `pimc verify`, and the flags that it shares with `--verify`.

use super::flags::ModelFlags;
use super::{Answer, Caller, load};
use crate::{Bundle, Error, Model, Result, VerifyOptions};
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
    pub tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under int8, in decibels [default: 10]
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true)]
    pub min_snr: Option<f64>,
    /// The seed of the random samples [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Samples to use in place of random ones
    #[arg(long, value_name = "X.npy|X.npz")]
    pub input: Option<PathBuf>,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let bundle = Bundle::at(args.dir);
    let load = |options: &_| bundle.load_model(&args.model, options);
    let model = load::model(&args.loading, caller, load)?;
    let answer = verify(&bundle, &model, args.comparison.options(caller), caller)?;
    caller.audience.receive(answer, args.json)
}

pub fn verify(
    bundle: &Bundle,
    model: &Model,
    options: VerifyOptions,
    caller: &Caller,
) -> Result<Answer> {
    let options = VerifyOptions { monitor: caller.monitor.activity("verifying"), ..options };
    Ok(Answer::Verification(bundle.verify(model, &options)?.into()))
}

impl Flags {
    fn options(&self, caller: &Caller) -> VerifyOptions {
        VerifyOptions {
            tolerance: self.tolerance,
            min_snr_db: self.min_snr,
            seed: self.seed.unwrap_or_default(),
            input: self.input.as_ref().map(|path| caller.memory.arrays(path)),
            ..VerifyOptions::default()
        }
    }

    /// For a command that compares only when given `--verify`.
    pub fn when(&self, verify: bool, caller: &Caller) -> Result<Option<VerifyOptions>> {
        if verify {
            return Ok(Some(self.options(caller)));
        }
        if self.min_snr.is_some() {
            return Err(Error::Usage("--min-snr needs --verify".into()));
        }
        self.refuse_unused().map(|()| None)
    }

    /// The flags that mean nothing where nothing is compared.
    pub fn refuse_unused(&self) -> Result<()> {
        if self.tolerance.is_some() || self.seed.is_some() || self.input.is_some() {
            return Err(Error::Usage("--tolerance, --seed and --input need --verify".into()));
        }
        Ok(())
    }
}

pub fn decibels(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or("expected a number of decibels, such as 20")
}

pub fn tolerance(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
    value.ok_or("expected a number that is zero or more, such as 1e-3")
}
