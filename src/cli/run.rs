//! `pimc run`.

use super::output;
use crate::bundle::Probe;
use crate::report::text::table;
use crate::runner::{Accuracy, IDLE_TRIALS, Labels, Outcome, Runner};
use crate::sim::{Arithmetic, Device, Draw};
use crate::tensor::{Array, Arrays};
use crate::{Error, Result, npy};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc run model.pimc --input x.npy -o y.npz
  pimc run model.pimc --input x.npy -o y.npz --dump-tensor relu3
  pimc run int8.pimc --input x.npy --labels classes.npy --device rram.json --trials 10")]
pub struct Args {
    /// The bundle
    dir: PathBuf,
    /// The model's inputs; an extra leading axis holds several samples
    #[arg(long, value_name = "X.npy|X.npz")]
    input: PathBuf,
    /// Save the outputs by name; an .npy file holds just one
    #[arg(short, long, value_name = "Y.npz")]
    output: Option<PathBuf>,
    /// Also collect an intermediate tensor, or the result of a layer
    #[arg(long, value_name = "NAME")]
    dump_tensor: Vec<String>,
    /// The right class for each sample, to print top-1 accuracy
    #[arg(long, value_name = "FILE.npy")]
    labels: Option<PathBuf>,
    /// Cells, converters and faults for an int8 bundle, in place of the chip's own
    #[arg(long, value_name = "FILE.json")]
    device: Option<PathBuf>,
    /// Multiply exactly, whatever the chip's cells and converters
    #[arg(long, conflicts_with_all = ["device", "trials", "seed"])]
    exact: bool,
    /// Run on this many differently faulty chips; above 1, outputs get a leading axis for them
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,
    /// The seed of the faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the outputs' shapes and the accuracy as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let runner = Runner::open(&args.dir)?;
    refuse_to_overwrite_inputs(&args)?;
    args.output.as_deref().map(Format::of).transpose()?;
    let samples = runner.read_samples(&args.input)?;
    output::notices(&samples.notices);
    let labels = args.labels.as_deref().map(Labels::read).transpose()?;
    let arithmetic = if args.exact { None } else { arithmetic(&runner, &args)? };
    let probes = probes(&runner, &args.dump_tensor)?;

    let (mut trials, mut scores) = (Vec::new(), Vec::new());
    let progress = output::progress(args.trials as usize);
    for trial in progress.wrap_iter(0..args.trials as usize) {
        let draw = Draw { seed: args.seed, trial, segment: 0 };
        let outcomes = runner.trial(&samples.samples, &probes, arithmetic.as_ref(), draw)?;
        if let Some(labels) = &labels {
            scores.push(labels.score(&outcomes, runner.manifest())?);
        }
        trials.push(samples.join(outcomes.into_iter().map(arrays)));
    }
    progress.finish_and_clear();

    let outputs = if trials.len() == 1 { trials.remove(0) } else { npy::stack(trials) };
    if let Some(path) = &args.output {
        save(path, &outputs)?;
    }
    let accuracy = labels.map(|labels| Accuracy::new(scores, &labels));
    if args.json {
        let shapes = BTreeMap::from_iter(outputs.iter().map(|(name, array)| (name, &array.shape)));
        return output::print_json(&json!({ "shapes": shapes, "accuracy": accuracy }));
    }
    output::print(table(&["output", "shape", ">least", ">greatest"], outputs.iter().map(row)))?;
    accuracy.map_or(Ok(()), |accuracy| output::print(format!("\n{accuracy}")))
}

fn arithmetic(runner: &Runner, args: &Args) -> Result<Option<Arithmetic>> {
    let device = args.device.as_deref().map(Device::load).transpose()?;
    let mut notices = Vec::new();
    let arithmetic = runner.arithmetic(device.as_ref(), &mut notices)?;
    match &arithmetic {
        None if args.trials > 1 || args.seed != 0 => {
            let needs = "--device, or an int8 bundle for a physical chip";
            return Err(Error::Usage(format!("--trials and --seed need {needs}")));
        }
        Some(chosen) if args.trials > 1 && !chosen.is_random() => notices.push(IDLE_TRIALS.into()),
        _ => {}
    }
    output::notices(notices);
    Ok(arithmetic)
}

fn refuse_to_overwrite_inputs(args: &Args) -> Result<()> {
    let target = args.output.as_ref().and_then(|path| path.canonicalize().ok());
    let sources = [Some(&args.input), args.labels.as_ref(), args.device.as_ref()];
    match sources.into_iter().flatten().find(|path| path.canonicalize().ok() == target) {
        Some(path) if target.is_some() => {
            Err(Error::Usage(format!("-o would overwrite {}, which is read", path.display())))
        }
        _ => Ok(()),
    }
}

/// A probe for each name, which its tensor is then saved under.
fn probes(runner: &Runner, names: &[String]) -> Result<Vec<Probe>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let debug = runner.debug_info()?;
    let find = |name: &String| {
        let tensor = debug.tensors.iter().find(|probe| probe.name == *name);
        let layer = debug.tensors.iter().rfind(|probe| debug.layers[probe.layer as usize] == *name);
        let probe = tensor.or(layer).ok_or_else(|| {
            let known = Vec::from_iter(debug.tensors.iter().map(|probe| probe.name.as_str()));
            Error::Usage(match known.is_empty() {
                true => format!("cannot find {name}: the bundle has no debug information"),
                false => format!(
                    "{name} is not on the chip, perhaps because it was fused away; these are: {}",
                    known.join(", ")
                ),
            })
        })?;
        Ok(Probe { name: name.clone(), ..probe.clone() })
    };
    names.iter().map(find).collect()
}

fn arrays(outcome: Outcome) -> Arrays {
    let tensors = outcome.tensors.into_iter().map(|(name, tensor)| (name, tensor.real()));
    tensors.chain(outcome.outputs).collect()
}

#[derive(PartialEq)]
enum Format {
    Npy,
    Npz,
}

impl Format {
    /// A name with no ending, such as /dev/stdout, gets the format that holds any outputs.
    fn of(path: &Path) -> Result<Self> {
        match path.extension() {
            Some(ending) if ending.eq_ignore_ascii_case("npy") => Ok(Self::Npy),
            Some(ending) if !ending.eq_ignore_ascii_case("npz") => Err(Error::Usage(format!(
                "pimc cannot write {}; give -o a name that ends in .npz or .npy",
                path.display()
            ))),
            _ => Ok(Self::Npz),
        }
    }
}

fn save(path: &Path, arrays: &Arrays) -> Result<()> {
    let bytes = match Vec::from_iter(arrays.values())[..] {
        _ if Format::of(path)? == Format::Npz => npy::encode_npz(arrays),
        [array] => npy::encode_npy(array),
        _ => {
            let cause = format!("an .npy file cannot hold {} arrays", arrays.len());
            return Err(Error::Usage(format!("{cause}; give -o an .npz file")));
        }
    };
    output::save(path, bytes.map_err(|cause| Error::io(path, cause))?)
}

fn row((name, array): (&String, &Array)) -> Vec<String> {
    let shape = Vec::from_iter(array.shape.iter().map(usize::to_string)).join("x");
    let values = array.to_f32();
    let extreme = |pick: fn(f32, f32) -> f32| values.iter().copied().fold(f32::NAN, pick);
    let nans = values.iter().filter(|value| value.is_nan()).count();
    let shape = if nans == 0 { shape } else { format!("{shape} ({nans} NaN)") };
    vec![
        name.clone(),
        shape,
        format!("{:?}", extreme(f32::min)),
        format!("{:?}", extreme(f32::max)),
    ]
}
