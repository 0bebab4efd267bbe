//! `pimc report`.

use super::{deliver, output};
use crate::files::{Kind, Output};
use crate::report::html::{self, Placement};
use pimc_base::Error;
use pimc_bundle as bundle;
use std::path::PathBuf;

const PAGE: &str = "report.html";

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
    let file = args.output.clone().unwrap_or_else(|| args.bundle.join(PAGE));
    let page = Output::new("pimc report", &file, Kind::ReportPage);
    deliver::prepare(&[], [&page])?;
    let placement = output::during("timing", || Placement::of_bundle(&args.bundle))?;
    page.save(html::report_page(&placement)?)?;
    if args.output.is_none() {
        bundle::record_view(&args.bundle, PAGE).map_err(|cause| Error::io(&args.bundle, cause))?;
    }
    output::print(file.display())
}
