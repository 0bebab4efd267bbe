//! `pimc sweep`: models on many chips.

mod axes;

use super::flags::{DimFlags, OptionFlags, ReadingFlags, WeightFlags};
use super::flags_file::FlagsFile;
use super::job_flags::{JobFlags, Scoring};
use super::typed::Typed;
use super::workers::WorkerFlags;
use super::{Answer, Caller, deliver, verify};
use crate::files::{Input, Kind, Output};
use crate::study::{Axes, Settings, Shard, Spelling, Sweep, SweepModel, SweepOptions, find_models};
use crate::{Error, Result};
use axes::AxisFlags;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc sweep model.onnx --cores 32,64,128 --xbar 128,256 --html sweep.html
  pimc sweep a.onnx b.onnx --chip isaac-ce,puma --resume kept.jsonl --csv sweep.csv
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
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: Shard,
    /// Compile nothing: join the --json output of shards, and find the front of the whole
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["models", "shard", "resume", "flags_file", "AxisFlags"])]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    flags_file: FlagsFile,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    axes: AxisFlags,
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

/// What a line of a flags file may give a model.
#[derive(clap::Args)]
struct ModelLine {
    #[command(flatten)]
    sizes: DimFlags,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    _rest: PerModel,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Accuracy")]
struct TestSet {
    /// Samples to execute at every point (.npy or .npz); accuracy then joins the Pareto front
    #[arg(long, value_name = "X", requires = "score")]
    input: Option<PathBuf>,
    #[command(flatten)]
    scoring: Scoring,
    /// Seed of the faults
    #[arg(long, value_name = "N", default_value_t = 0, requires = "score")]
    seed: u64,
    /// Keep a point off the front if its fidelity on the --calibrate samples is lower [default: 10]
    #[arg(long, value_name = "DB", value_parser = verify::decibels, allow_negative_numbers = true)]
    min_snr: Option<f64>,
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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    if args.json && args.prints_csv() {
        return Err(Error::Usage("--json and --csv cannot both print; give --csv a file".into()));
    }
    if args.resume.is_some() && caller.policy.is_some() {
        let cause = "--resume could not tell whether the policy has changed; leave one of them out";
        return Err(Error::Usage(cause.into()));
    }
    let csv = args.csv.as_ref().and_then(Option::as_deref);
    let csv = Output::if_asked("--csv", csv, Kind::SweepCsv);
    let page = Output::if_asked("--html", args.html.as_deref(), Kind::SweepPage);
    let journal = Output::if_asked("--resume", args.resume.as_deref(), Kind::Journal);
    let outputs = [&journal, &csv, &page].into_iter().flatten();
    let sweep = Arc::new(if args.merge.is_empty() {
        compile_points(&args, outputs, caller)?
    } else {
        deliver::prepare(&Vec::from_iter(args.merge.iter().map(Input::plain)), outputs, caller)?;
        Sweep::merge(&args.merge, &caller.monitor)?
    });
    let answer = Answer::Sweep { sweep: sweep.clone(), as_csv: args.prints_csv() };
    deliver::first_error([
        caller.audience.receive(answer, args.json),
        deliver::save_if_asked(csv.as_ref(), || sweep.csv()),
        deliver::save_if_asked(page.as_ref(), || Ok(sweep.html())),
    ])
}

fn compile_points<'a>(
    args: &Args,
    outputs: impl Iterator<Item = &'a Output>,
    caller: &Caller,
) -> Result<Sweep> {
    let paths = find_models(&args.models)?;
    let common = Typed::parse(&[args.axes.fixed_dims(), args.common.words()].concat())?;
    let flags = args.flags_file.flags_of(&paths, &common, caller)?;
    let options = SweepOptions {
        settings: settings(&common, caller)?,
        axes: args.axes.axes(caller)?,
        shard: args.shard,
        resume: args.resume.clone(),
        program: caller.installation.code.clone(),
        executor: args.workers.executor(caller),
        monitor: caller.monitor.activity("sweeping"),
        ..SweepOptions::default()
    };
    let models =
        paths.iter().zip(&flags).map(|(path, own)| model(path, own, &options.axes, caller));
    let models = models.collect::<Result<Vec<_>>>()?;

    let mut inputs = BTreeSet::from_iter(paths.iter().map(Input::model));
    inputs.extend(flags.iter().chain([&common]).flat_map(Typed::inputs));
    inputs.extend(args.axes.chips_named().filter_map(|chip| Input::chip(&chip)));
    inputs.extend(args.flags_file.input());
    deliver::prepare(&Vec::from_iter(inputs), outputs, caller)?;
    crate::sweep(models, &options)
}

fn model(
    path: &Path,
    flags: &Typed<ModelLine>,
    axes: &Axes,
    caller: &Caller,
) -> Result<SweepModel> {
    let is_swept = |name: &String| axes.dims.iter().any(|(other, _)| other == name);
    if let Some((dim, size)) = flags.flags.sizes.dim.iter().find(|(dim, _)| is_swept(dim)) {
        return Err(Error::Usage(format!(
            "the flags file gives {} `--dim {dim}={size}`, which the sweep varies; keep one",
            path.display()
        )));
    }
    if flags.flags.weights.weight_bits.is_some() && !axes.weight_bits.is_empty() {
        let path = path.display();
        return Err(Error::Usage(format!(
            "{path} has --weight-bits of its own, and so has the sweep; keep one"
        )));
    }
    let compile = [
        flags.words_of::<DimFlags>(),
        flags.words_of::<WeightFlags>(),
        flags.words_of::<Compilation>(),
    ]
    .concat();
    Ok(SweepModel {
        path: path.into(),
        settings: Some(settings(flags, caller)?),
        // No flag spells a policy.
        spelling: caller.policy.is_none().then(|| Spelling { all: flags.words(), compile }),
    })
}

/// A sweep's flags are some of those of a check, and mean the same.
fn settings(flags: &Typed<ModelLine>, caller: &Caller) -> Result<Settings> {
    Typed::<JobFlags>::parse(&flags.words())?.flags.settings(caller)
}

/// `2/8`.
fn shard(text: &str) -> Result<Shard, &'static str> {
    let parse = |(i, n): (&str, &str)| Shard::new(i.parse().ok()?, n.parse().ok()?).ok();
    text.split_once('/').and_then(parse).ok_or("expected I/N with I from 1 to N, such as 2/8")
}
