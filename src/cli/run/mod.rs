//! `pimc run`.

mod files;
mod generate;

use super::output;
use crate::runner::{Accuracy, IDLE_TRIALS, Labels, Outcome, Runner, StateFile};
use files::save;
use pimc_base::fidelity::DEFAULT_MIN_SNR_DB;
use pimc_base::tensor::{Array, Arrays};
use pimc_base::text::table;
use pimc_base::{Error, Result, npy};
use pimc_bundle::Probe;
use pimc_sim::{Arithmetic, Device, Draw};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc run model.pimc --input x.npy -o y.npz
  pimc run model.pimc --input x.npy -o y.npz --dump-tensor relu3
  pimc run int8.pimc --input x.npy --labels classes.npy --device rram.json --trials 10
  pimc run stream.pimc --input frames.npy -o y.npz --save-state last.npz
  pimc run decode.pimc --prompt 464,3290,318 --generate 32
  pimc run decode.pimc --state prefill.npz --generate 32")]
pub struct Args {
    /// The bundle
    dir: PathBuf,
    /// The model's inputs; an extra leading axis holds several samples, or consecutive steps
    #[arg(long, value_name = "X.npy|X.npz", required_unless_present_any = ["generate", "prompt"])]
    input: Option<PathBuf>,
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
    /// Refuse samples of which int8 inputs keep a lower signal-to-noise ratio, in decibels
    #[arg(long, value_name = "DB", default_value_t = DEFAULT_MIN_SNR_DB)]
    #[arg(value_parser = super::verify::decibels, allow_negative_numbers = true)]
    min_snr: f64,
    /// Print the outputs' shapes and the accuracy as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    steps: StateFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Bundles with state")]
struct StateFlags {
    /// Start from this state, such as a prefill's outputs [default: zeros]
    #[arg(long, value_name = "FILE.npz")]
    state: Option<PathBuf>,
    /// Save the state that the last step leaves
    #[arg(long, value_name = "FILE.npz", conflicts_with = "trials")]
    save_state: Option<PathBuf>,
    /// Decode this many tokens greedily, after the token ids of --prompt or --input
    #[arg(long, value_name = "N", conflicts_with_all = ["labels", "dump_tensor", "trials"])]
    generate: Option<usize>,
    /// Go on when a cache is full, and let its oldest tokens drop out
    #[arg(long)]
    sliding_window: bool,
    /// Token ids to feed first
    #[arg(
        long,
        value_name = "ID,...",
        value_delimiter = ',',
        requires = "generate",
        conflicts_with = "input"
    )]
    prompt: Vec<u32>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let runner = Runner::open(&args.dir)?;
    files::check_outputs(&args)?;
    let start = first_state(&runner, &args)?;
    match (args.steps.generate, &args.input) {
        (None, Some(input)) => on_samples(&runner, &args, input, start),
        (count, _) => generate::run(&runner, &args, count.unwrap_or(0), start),
    }
}

fn first_state(runner: &Runner, args: &Args) -> Result<StateFile> {
    let StateFlags { state, save_state, generate, .. } = &args.steps;
    if runner.pairs().is_empty() && (state.is_some() || save_state.is_some() || generate.is_some())
    {
        return Err(Error::Usage(format!(
            "{} keeps no state, which --state, --save-state and --generate need; compile it with --state auto",
            args.dir.display()
        )));
    }
    let mut notices = Vec::new();
    let read = |path| StateFile::read(path, runner, generate.is_some(), &mut notices);
    let start = state.as_deref().map(read).transpose()?;
    output::notices(notices);
    Ok(start.unwrap_or_default())
}

fn on_samples(
    runner: &Runner,
    args: &Args,
    input: &Path,
    mut start: StateFile,
) -> anyhow::Result<()> {
    let mut samples = runner.read_samples(input)?;
    output::notices(&samples.notices);
    output::notices(runner.check_ranges(input, &samples.samples, args.min_snr)?);
    output::notices(runner.check_steps(&start, &samples.samples, args.steps.sliding_window)?);
    // Only one sample's outputs can start a decoder.
    let masks = match &samples.samples[..] {
        [only] => runner.padded_masks(only),
        _ => Arrays::new(),
    };
    samples.samples[0].append(&mut start.arrays);
    let labels = args.labels.as_deref().map(Labels::read).transpose()?;
    let arithmetic = arithmetic(runner, args)?;
    let probes = probes(runner, &args.dump_tensor)?;

    let mut trials = Vec::new();
    let mut scores = Vec::new();
    let progress = output::progress(args.trials as usize);
    for trial in progress.wrap_iter(0..args.trials as usize) {
        let draw = Draw { seed: args.seed, trial, segment: 0 };
        let outcomes = runner.trial(&samples.samples, &probes, arithmetic.as_ref(), draw)?;
        if let Some(labels) = &labels {
            scores.push(labels.score(&outcomes, runner)?);
        }
        if let Some((path, last)) = args.steps.save_state.as_ref().zip(outcomes.last()) {
            save(path, &start.after(outcomes.len(), last.state.clone(), runner).into_arrays())?;
        }
        trials.push(samples.join(outcomes.into_iter().map(|own| arrays(own, masks.clone()))));
    }
    progress.finish_and_clear();

    let outputs = if trials.len() == 1 { trials.remove(0) } else { npy::stack(trials) };
    if outputs.is_empty() && args.steps.save_state.is_none() {
        output::notice("every output of the model is state, which only --save-state saves");
    }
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
    if args.exact {
        return Ok(None);
    }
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
                _ if runner
                    .pairs()
                    .iter()
                    .any(|pair| [&pair.input, &pair.output].contains(&name)) =>
                {
                    format!("{name} is state; --save-state saves that")
                }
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

fn arrays(outcome: Outcome, masks: Arrays) -> Arrays {
    let tensors = outcome.tensors.into_iter().map(|(name, tensor)| (name, tensor.real()));
    tensors.chain(masks).chain(outcome.outputs).collect()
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
