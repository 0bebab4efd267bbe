//! `pimc diff`.

use super::{Answer, Caller};
use crate::{Bundle, Result};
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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let [a, b] = [args.a, args.b].map(Bundle::at);
    let diff = a.diff(&b, &caller.monitor.activity("timing"))?.into();
    caller.audience.receive(Answer::Diff { diff, lists_all: args.all }, args.json)
}
