//! `pimc report`.

use super::{Answer, Caller, deliver};
use crate::files::{Kind, Output};
use crate::{Bundle, Result};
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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let bundle = Bundle::at(args.bundle);
    let monitor = &caller.monitor.activity("timing");
    let answer = match args.output {
        None => Answer::SavedPage(bundle.add_html(monitor)?),
        Some(name) if caller.memory.contains(&name) => Answer::Page(bundle.html(monitor)?),
        Some(file) => {
            let page = Output::new("pimc report", &file, Kind::ReportPage);
            deliver::prepare(&[], [&page], caller)?;
            page.save(bundle.html(monitor)?)?;
            Answer::SavedPage(file)
        }
    };
    caller.audience.receive(answer, false)
}
