//! `pimc run`.

mod files;

use super::output;
use files::save;
use pimc::{
    Array, ArraySource, Bundle, CrossbarModel, Device, GenerateOptions, Result, RunOptions,
};
use pimc_base::text::table;
use serde_json::json;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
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
    #[arg(long, value_name = "DB", default_value_t = RunOptions::default().min_snr_db)]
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
    files::check_outputs(&args)?;
    let bundle = Bundle::at(&args.dir);
    match (args.steps.generate, &args.input) {
        (None, Some(input)) => on_samples(&bundle, &args, input),
        (count, _) => generate(&bundle, &args, count.unwrap_or(0)),
    }
}

fn on_samples(bundle: &Bundle, args: &Args, input: &Path) -> anyhow::Result<()> {
    let mut options = RunOptions::default();
    options.crossbars = args.crossbars()?;
    options.trials = NonZeroUsize::try_from(args.trials as usize)?;
    options.seed = args.seed;
    options.tensors = args.dump_tensor.clone();
    options.labels = args.labels.as_ref().map(ArraySource::from);
    options.min_snr_db = args.min_snr;
    options.state = args.steps.state.as_ref().map(ArraySource::from);
    options.save_state = args.steps.save_state.is_some();
    options.sliding_window = args.steps.sliding_window;
    let result = output::during("running", |monitor| {
        options.monitor = monitor;
        bundle.run(input, &options)
    })?;

    if let (Some(path), Some(state)) = (&args.steps.save_state, &result.state) {
        save(path, state)?;
    }
    let outputs = &result.outputs;
    if let Some(path) = &args.output {
        save(path, outputs)?;
    }
    if args.json {
        let shapes = BTreeMap::from_iter(outputs.iter().map(|(name, array)| (name, &array.shape)));
        return output::print_json(&json!({ "shapes": shapes, "accuracy": result.accuracy }));
    }
    output::print(table(&["output", "shape", ">least", ">greatest"], outputs.iter().map(row)))?;
    if let Some(accuracy) = result.accuracy {
        output::print(format!("\n{accuracy}"))?;
    }
    Ok(())
}

fn generate(bundle: &Bundle, args: &Args, count: usize) -> anyhow::Result<()> {
    let typed = || token_array(args.steps.prompt.iter().map(|&token| token.into()).collect());
    let prompt = args.input.as_ref().map_or_else(|| typed().into(), ArraySource::from);
    let mut options = GenerateOptions::default();
    options.crossbars = args.crossbars()?;
    options.seed = args.seed;
    options.state = args.steps.state.as_ref().map(ArraySource::from);
    options.save_state = args.steps.save_state.is_some();
    options.sliding_window = args.steps.sliding_window;
    let outcome = output::during("generating", |monitor| {
        options.monitor = monitor;
        bundle.generate(prompt, count, &options)
    });

    let generation = match outcome {
        Ok(generation) => generation,
        Err(failure) => {
            if !failure.tokens.is_empty() {
                deliver_tokens(args, failure.tokens)?;
            }
            return Err(failure.error.into());
        }
    };
    deliver_tokens(args, generation.tokens)?;
    if let (Some(path), Some(state)) = (&args.steps.save_state, &generation.state) {
        save(path, state)?;
    }
    Ok(())
}

impl Args {
    fn crossbars(&self) -> Result<CrossbarModel> {
        Ok(match &self.device {
            Some(path) => CrossbarModel::Device(Device::load(path)?),
            None if self.exact => CrossbarModel::Exact,
            None => CrossbarModel::OfChip,
        })
    }
}

fn deliver_tokens(args: &Args, tokens: Vec<i64>) -> anyhow::Result<()> {
    if args.json {
        output::print_json(&json!({ "tokens": tokens }))?
    } else {
        output::print(Vec::from_iter(tokens.iter().map(i64::to_string)).join(","))?
    }
    if let Some(path) = &args.output {
        save(path, &[("tokens".into(), token_array(tokens))].into())?;
    }
    Ok(())
}

fn token_array(tokens: Vec<i64>) -> Array {
    Array::integers(vec![tokens.len()], tokens)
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
