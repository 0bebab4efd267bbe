//! `pimc diff`.

use super::output;
use crate::report::diff::{Diff, Side};
use crate::report::{Report, Timeline};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc model.onnx --cores 64 -o small.pimc
  pimc model.onnx --cores 144 -o large.pimc
  pimc diff small.pimc large.pimc")]
pub struct Args {
    /// The bundle to compare against
    a: PathBuf,
    /// The bundle whose changes are shown
    b: PathBuf,
    /// Also list the layers that are the same in both
    #[arg(long)]
    all: bool,
    /// Print JSON, with every layer
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let side = |dir: &Path| -> pimc_base::Result<Side> {
        Ok(Side { report: Report::of_bundle(dir)?, timeline: Timeline::of_bundle(dir)? })
    };
    let (a, b) = output::during("timing", || rayon::join(|| side(&args.a), || side(&args.b)));
    let diff = Diff::between(&a?, &b?);
    if args.json { output::print_json(&diff) } else { output::print(diff.text(args.all)) }
}
