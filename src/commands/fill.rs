//! `pimc fill`: writes out what `--random-weights` compiles.

use super::{Caller, deliver};
use crate::Result;
use crate::files::{Input, Kind, Output};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pimc fill models/zoo/resnet18.onnx -o resnet18.onnx")]
pub struct Args {
    /// An ONNX model that is stored without its weights
    model: PathBuf,
    /// The ordinary ONNX file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The seed, as in --random-weights=SEED
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    deliver::prepare(
        &[Input::model(&args.model)],
        [&Output::new("-o", &args.output, Kind::Model)],
        caller,
    )?;
    crate::write_filled(&args.model, args.seed, &args.output)
}
