//! `pimc report`.

use super::{deliver, output};
use pimc::Bundle;
use pimc::files::{Kind, Output};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc report model.pimc                  writes model.pimc/report.html
  pimc report model.pimc -o placement.html")]
pub struct Args {
    /// A bundle
    #[arg(value_name = "DIR")]
    bundle: PathBuf,
    /// The page to write [default: DIR/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let bundle = Bundle::at(args.bundle);
    let Some(file) = args.output else {
        let file = output::during("timing", |monitor| bundle.add_html(&monitor))?;
        return output::print(file.display());
    };
    let page = Output::new("pimc report", &file, Kind::ReportPage);
    deliver::prepare(&[], [&page])?;
    page.save(output::during("timing", |monitor| bundle.html(&monitor))?)?;
    output::print(file.display())
}
