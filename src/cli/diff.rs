//! `pimc diff`.

use super::output;
use pimc::Bundle;
use std::path::PathBuf;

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
    let [a, b] = [args.a, args.b].map(Bundle::at);
    let diff = output::during("timing", |monitor| a.diff(&b, &monitor))?;
    if args.json { output::print_json(&diff) } else { output::print(diff.text(args.all)) }
}
