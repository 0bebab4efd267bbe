//! `pimc sweep`: one model on many chips.

use super::batch::Jobs;
use super::flags::{ChipFlags, ModelFlags, OptionFlags};
use super::job::{Answer, Job, JobFlags, Scoring};
use super::streams::Streams;
use super::typed::{Typed, flag};
use super::{output, values};
use crate::report::outcome::Status;
use crate::report::sweep::{Point, Sweep};
use crate::report::text::counted;
use crate::report::{Versioned, html};
use crate::{Error, Result, limits};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc sweep model.onnx --cores 32,64,128 --xbar 128,256 --html sweep.html
  pimc sweep model.onnx --chip isaac --set rob_size=1,4,16 --csv > sweep.csv
  pimc sweep model.onnx --cores 32,64,128 --shard 1/2 --json > part1.json
  pimc sweep --merge part1.json part2.json")]
pub struct Args {
    /// The model to compile at every point
    #[arg(value_name = "MODEL.onnx", required_unless_present = "merge")]
    model: Option<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Print CSV in place of the table, or write it to a file
    #[arg(long, value_name = "FILE")]
    csv: Option<Option<PathBuf>>,
    /// Also write a plot
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Do only the I-th of N equal parts, counted from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = values::shard)]
    shard: (usize, usize),
    /// Compile nothing: join the --json output of shards, and find the front of the whole
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["model", "shard", "Axes"])]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    axes: Axes,
    #[command(flatten)]
    common: Typed<Common>,
}

/// The flags that all points share.
#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    test_set: TestSet,
    #[command(flatten)]
    model_flags: ModelFlags,
    #[command(flatten)]
    options: OptionFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Chips (every combination is a point)")]
struct Axes {
    /// The preset or pimsim-nn configuration that supplies all other values
    #[arg(long, value_name = "PRESET|FILE")]
    chip: Option<PathBuf>,
    /// Core counts
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Crossbar sizes, each N or ROWSxCOLS
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::crossbar)]
    xbar: Vec<[usize; 2]>,
    /// Counts of crossbars in each core
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    xbars_per_core: Vec<usize>,
    /// Scratchpad sizes
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::bytes)]
    local_memory: Vec<u64>,
    /// Values for any key of the chip file; may be repeated
    #[arg(long, value_name = "KEY=V1,V2", value_parser = values::choices)]
    set: Vec<(String, Vec<String>)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Accuracy")]
struct TestSet {
    /// Samples to execute at every point (.npy or .npz)
    #[arg(long, value_name = "X", requires = "labels")]
    input: Option<PathBuf>,
    #[command(flatten)]
    scoring: Scoring,
    /// Seed of the faults
    #[arg(long, value_name = "N", default_value_t = 0, requires = "device")]
    seed: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let prints_csv = args.csv == Some(None);
    if args.json && prints_csv {
        return Err(
            Error::Usage("--json and --csv cannot both print; give --csv a file".into()).into()
        );
    }
    let sweep = match &args.model {
        Some(path) => explore(path, &args)?,
        None => merge(&args.merge)?,
    };
    if args.json {
        output::print_json(&sweep)?;
    } else if prints_csv {
        output::print(String::from_utf8(sweep.csv()?)?)?;
    } else {
        output::print(sweep.text())?;
    }
    if let Some(Some(file)) = &args.csv {
        output::save(file, sweep.csv()?)?;
    }
    if let Some(file) = &args.html {
        output::save(file, html::sweep_page(&sweep)?)?;
    }
    Ok(conclude(&sweep)?)
}

fn explore(path: &Path, args: &Args) -> Result<Sweep> {
    let mut streams = Streams::default();
    let chip = args.axes.chip.as_deref().map(|chip| streams.shared(chip)).transpose()?;
    let all = args.axes.combinations(chip)?;
    let common = streams.shared_flags(&args.common)?.words();
    Typed::<JobFlags>::parse(&common)?.flags.plan()?;
    // A value that no chip can have is a slip, best found before any time is spent.
    let base = all[0].base()?;
    let (mut points, mut notices) = (Vec::new(), BTreeSet::new());
    for (index, flags) in all.iter().enumerate() {
        let chip = flags.applied_to(base.clone())?;
        notices.extend(chip.notices().iter().cloned());
        points.push(Point::on(&chip, index, flags.set.clone()));
    }
    output::notices(&notices);

    // Taking every N-th point spreads the large chips over the shards.
    let (shard, shards) = args.shard;
    let own: Vec<_> = points.into_iter().skip(shard - 1).step_by(shards).collect();
    let model = OsString::from(streams.shared(path)?);
    let job = |point: &Point| Job {
        model: model.clone(),
        flags: [common.clone(), chip_words(&all[point.index])].concat(),
    };
    let jobs: Vec<_> = own.iter().map(job).collect();
    let answers = args.jobs.run(&jobs.iter().collect::<Vec<_>>(), |_, _| {});
    if let Some(first) = answers.first().filter(|_| answers.iter().all(|a| a.unloadable)) {
        return Err(first.status.error(first.message.clone().unwrap_or_default()));
    }
    let said = answers.iter().flat_map(|answer| answer.notices.iter().cloned());
    output::notices(said.filter(|notice| notices.insert(notice.clone())));
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Sweep::new(name, all.len(), own.into_iter().zip(answers).map(measured).collect()))
}

fn measured((point, answer): (Point, Answer)) -> Point {
    Point {
        cores: answer.chip_cores.or(point.cores),
        area_mm2: answer.area_mm2.or(point.area_mm2),
        status: answer.status,
        message: answer.message,
        figures: answer.figures,
        accuracy: answer.accuracy,
        ..point
    }
}

fn chip_words(flags: &ChipFlags) -> Vec<OsString> {
    let values = [
        ("cores", flags.cores.map(|cores| cores.to_string())),
        ("xbar", flags.xbar.map(|[rows, cols]| format!("{rows}x{cols}"))),
        ("xbars-per-core", flags.xbars_per_core.map(|count| count.to_string())),
        ("local-memory", flags.local_memory.map(|bytes| bytes.to_string())),
    ];
    let chip = flags.chip.iter().map(|chip| flag("chip", chip));
    let values = values.into_iter().filter_map(|(name, value)| Some(flag(name, value?)));
    let set = flags.set.iter().map(|(key, value)| flag("set", format!("{key}={value}")));
    chip.chain(values).chain(set).flatten().collect()
}

/// A point that does not fit is a result. Any other failure fails the sweep, once it is printed.
fn conclude(sweep: &Sweep) -> Result<()> {
    let is_failure = |point: &&Point| !matches!(point.status, Status::Ok | Status::DoesNotFit);
    let failed: Vec<_> = sweep.points.iter().filter(is_failure).collect();
    let Some(first) = failed.first() else { return Ok(()) };
    let cause = first.message.as_deref().unwrap_or_default();
    let text = format!("{} failed; the first: {cause}", counted(failed.len(), "point"));
    Err(first.status.error(text))
}

fn merge(files: &[PathBuf]) -> Result<Sweep> {
    let mut whole = Sweep::read(&files[0])?;
    for file in &files[1..] {
        let part = Sweep::read(file)?;
        if (&part.model, part.total_points) != (&whole.model, whole.total_points) {
            return Err(Error::io(
                file,
                format_args!("is of another sweep than {}", files[0].display()),
            ));
        }
        let known: BTreeSet<_> = whole.points.iter().map(|point| point.index).collect();
        if part.points.iter().any(|point| known.contains(&point.index)) {
            return Err(Error::io(file, "repeats points of an earlier file; give each shard once"));
        }
        whole.points.extend(part.points);
    }
    if whole.points.len() < whole.total_points {
        let (have, all) = (whole.points.len(), whole.total_points);
        output::notice(format_args!("these files hold only {have} of the sweep's {all} points"));
    }
    Ok(Sweep::new(whole.model, whole.total_points, whole.points))
}

impl Axes {
    /// The flags of each point's single compile. The last axis varies fastest.
    fn combinations(&self, chip: Option<PathBuf>) -> Result<Vec<ChipFlags>> {
        let mut all = vec![ChipFlags { chip, ..ChipFlags::default() }];
        vary(&mut all, &self.cores, |flags, &cores| flags.cores = Some(cores))?;
        vary(&mut all, &self.xbar, |flags, &size| flags.xbar = Some(size))?;
        vary(&mut all, &self.xbars_per_core, |flags, &count| flags.xbars_per_core = Some(count))?;
        vary(&mut all, &self.local_memory, |flags, &bytes| flags.local_memory = Some(bytes))?;
        for (key, values) in &self.set {
            vary(&mut all, values, |flags, value| flags.set.push((key.clone(), value.clone())))?;
        }
        Ok(all)
    }
}

fn vary<T>(all: &mut Vec<ChipFlags>, values: &[T], set: impl Fn(&mut ChipFlags, &T)) -> Result<()> {
    if all.len().saturating_mul(values.len()) > limits::MAX_SWEEP_POINTS {
        let limit = counted(limits::MAX_SWEEP_POINTS, "point");
        return Err(Error::DoesNotFit(format!(
            "a sweep may have at most {limit}; give fewer values"
        )));
    }
    if !values.is_empty() {
        let pairs = all.iter().flat_map(|flags| values.iter().map(|value| (flags.clone(), value)));
        *all = pairs
            .map(|(mut flags, value)| {
                set(&mut flags, value);
                flags
            })
            .collect();
    }
    Ok(())
}
