//! `pimc sweep`: models on many chips.

mod axes;
mod journal;
mod study;

use super::batch::Jobs;
use super::flags::{OptionFlags, ReadingFlags};
use super::flags_file::FlagsFile;
use super::job::Scoring;
use super::typed::Typed;
use super::values::Shard;
use super::{deliver, output, values};
use crate::files::{Input, Kind, Output};
use crate::report::html;
use crate::report::outcome::Status;
use crate::report::sweep::{Point, Sweep};
use axes::Axes;
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use std::path::PathBuf;
use study::Study;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc sweep model.onnx --cores 32,64,128 --xbar 128,256 --html sweep.html
  pimc sweep a.onnx b.onnx --chip isaac,puma --resume kept.jsonl --csv sweep.csv
  pimc sweep model.onnx --cores 32,64 --xbars-per-core 64,32 --together cores,xbars-per-core
  pimc sweep model.onnx --cores 32,64,128 --shard 1/2 --json > part1.json
  pimc sweep decoder.onnx --state auto --dim sequence_length=1 --dim past_sequence_length=127,1023
  pimc sweep --merge part1.json part2.json")]
pub struct Args {
    /// Models, or folders of them, to compile for every chip
    #[arg(value_name = "MODEL.onnx", required_unless_present = "merge")]
    models: Vec<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Print CSV in place of the table, or write it to a file
    #[arg(long, value_name = "FILE")]
    csv: Option<Option<PathBuf>>,
    /// Also write a plot
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Keep each finished point in this file, and skip the points that it has already
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Do only the I-th of N equal parts, counted from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = values::shard)]
    shard: Shard,
    /// Compile nothing: join the --json output of shards, and find the front of the whole
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["models", "shard", "resume", "flags_file", "Axes"])]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    flags_file: FlagsFile,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    axes: Axes,
    #[command(flatten)]
    common: Typed<PerModel>,
}

/// The flags that are the same on every chip, and may differ from one model to the next.
#[derive(clap::Args)]
struct PerModel {
    #[command(flatten)]
    _test_set: TestSet,
    #[command(flatten)]
    _compilation: Compilation,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Accuracy")]
struct TestSet {
    /// Samples to execute at every point (.npy or .npz); accuracy then joins the Pareto front
    #[arg(long, value_name = "X", requires = "labels")]
    input: Option<PathBuf>,
    #[command(flatten)]
    scoring: Scoring,
    /// Seed of the faults
    #[arg(long, value_name = "N", default_value_t = 0, requires = "labels")]
    seed: u64,
}

/// What a point's own command has besides its chip.
#[derive(clap::Args)]
struct Compilation {
    #[command(flatten)]
    loading: ReadingFlags,
    #[command(flatten)]
    options: OptionFlags,
}

impl Args {
    fn prints_csv(&self) -> bool {
        self.csv == Some(None)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.json && args.prints_csv() {
        return Err(
            Error::Usage("--json and --csv cannot both print; give --csv a file".into()).into()
        );
    }
    let csv = args.csv.as_ref().and_then(Option::as_deref);
    let csv = Output::if_asked("--csv", csv, Kind::SweepCsv);
    let page = Output::if_asked("--html", args.html.as_deref(), Kind::SweepPage);
    let journal = Output::if_asked("--resume", args.resume.as_deref(), Kind::Journal);
    let outputs = [&journal, &csv, &page].into_iter().flatten();
    let sweep = if args.merge.is_empty() {
        let study = Study::new(&args)?;
        deliver::prepare(&Vec::from_iter(study.inputs().chain(args.flags_file.input())), outputs)?;
        study.run(&args)?
    } else {
        deliver::prepare(&Vec::from_iter(args.merge.iter().map(Input::plain)), outputs)?;
        let mut notices = Vec::new();
        let sweep = Sweep::merge(&args.merge, &mut notices)?;
        output::notices(notices);
        sweep
    };
    deliver::first_error([
        print(&sweep, &args),
        deliver::save_if_asked(csv.as_ref(), || sweep.csv()),
        deliver::save_if_asked(page.as_ref(), || html::sweep_page(&sweep)),
    ])?;
    Ok(conclude(&sweep)?)
}

fn print(sweep: &Sweep, args: &Args) -> anyhow::Result<()> {
    if args.json {
        output::print_json(sweep)
    } else if args.prints_csv() {
        output::print(String::from_utf8(sweep.csv()?)?)
    } else {
        output::print(sweep.text())
    }
}

/// Any failure but that of a point to fit fails the sweep, once it is printed.
fn conclude(sweep: &Sweep) -> Result<()> {
    let failed: Vec<&Point> =
        sweep.points.iter().filter(|point| !is_result(point.status)).collect();
    let Some(first) = failed.first() else { return Ok(()) };
    let cause = first.message.as_deref().unwrap_or_default();
    Err(first
        .status
        .error(format!("{} failed; the first: {cause}", counted(failed.len(), "point"))))
}

fn is_result(status: Status) -> bool {
    matches!(status, Status::Ok | Status::DoesNotFit)
}
