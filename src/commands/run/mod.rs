//! `pimc run`.

mod files;

use super::{Answer, Caller, deliver};
use crate::{
    Array, Bundle, CrossbarModel, GenerateError, GenerateOptions, Generation, Metric, Result,
    RunOptions, RunResult,
};
use files::save;
use pimc_base::text::table;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc run model.pimc --input x.npy -o y.npz
  pimc run model.pimc --input x.npy -o y.npz --dump-tensor relu3
  pimc run int8.pimc --input x.npy --labels classes.npy --device rram.json --trials 10
  pimc run decode.pimc --input text.txt --metric perplexity --tokenizer smollm2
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
    /// The right class for each sample, to print an accuracy; or for snr, the right outputs
    #[arg(long, value_name = "FILE.npy")]
    labels: Option<PathBuf>,
    /// What to measure; for perplexity, --input is token ids or a .txt [default: top1, with --labels]
    #[arg(long, value_enum, hide_possible_values = true, value_name = "top1|top5|snr|perplexity")]
    #[arg(conflicts_with_all = ["generate", "prompt"])]
    metric: Option<Metric>,
    /// The tokenizer.json for a text [default: in the bundle's folder, or in its parent]
    #[arg(long, value_name = "FILE|FOLDER", requires = "metric")]
    tokenizer: Option<PathBuf>,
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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    files::check_outputs(&args, caller)?;
    let bundle = Bundle::at(&args.dir);
    match (args.steps.generate, &args.input) {
        (None, Some(input)) => on_samples(&bundle, &args, input, caller),
        (count, _) => generate(&bundle, &args, count.unwrap_or(0), caller),
    }
}

fn on_samples(bundle: &Bundle, args: &Args, input: &Path, caller: &Caller) -> Result<()> {
    let arrays = |path: &PathBuf| caller.memory.arrays(path);
    let options = RunOptions {
        crossbars: args.crossbars(caller)?,
        trials: NonZeroUsize::new(args.trials as usize).expect("the flag's range starts at 1"),
        seed: args.seed,
        tensors: args.dump_tensor.clone(),
        labels: args.labels.as_ref().map(arrays),
        metric: args.metric,
        tokenizer: args.tokenizer.clone(),
        min_snr_db: args.min_snr,
        state: args.steps.state.as_ref().map(arrays),
        save_state: args.steps.save_state.is_some(),
        sliding_window: args.steps.sliding_window,
        monitor: caller.monitor.activity("running"),
    };
    let result = bundle.run(caller.memory.arrays(input), &options)?;
    deliver::first_error([
        save(caller.on_disk(args.steps.save_state.as_deref()), result.state.as_ref()),
        save(args.output.as_deref(), Some(&result.outputs)),
        caller.audience.receive(Answer::Run(result), args.json),
    ])
}

fn generate(bundle: &Bundle, args: &Args, count: usize, caller: &Caller) -> Result<()> {
    let arrays = |path: &PathBuf| caller.memory.arrays(path);
    let typed = || token_array(args.steps.prompt.iter().map(|&token| token.into()).collect());
    let prompt = args.input.as_ref().map_or_else(|| typed().into(), arrays);
    let options = GenerateOptions {
        crossbars: args.crossbars(caller)?,
        seed: args.seed,
        state: args.steps.state.as_ref().map(arrays),
        save_state: args.steps.save_state.is_some(),
        sliding_window: args.steps.sliding_window,
        monitor: caller.monitor.activity("generating"),
    };
    let (tokens, state, ending) = match bundle.generate(prompt, count, &options) {
        Ok(Generation { tokens, state }) => (tokens, state, Ok(())),
        Err(GenerateError { error, tokens }) if tokens.is_empty() => return Err(error),
        Err(GenerateError { error, tokens }) => (tokens, None, Err(error)),
    };
    let outputs = [("tokens".into(), token_array(tokens.clone()))].into();
    deliver::first_error([
        ending,
        save(args.output.as_deref(), Some(&outputs)),
        save(caller.on_disk(args.steps.save_state.as_deref()), state.as_ref()),
        caller.audience.receive(Answer::Generation { tokens, state }, args.json),
    ])
}

impl Args {
    fn crossbars(&self, caller: &Caller) -> Result<CrossbarModel> {
        caller.crossbars(self.device.as_deref(), self.exact)
    }
}

pub fn text(RunResult { outputs, accuracy, .. }: &RunResult) -> String {
    let table = table(&["output", "shape", ">least", ">greatest"], outputs.iter().map(row));
    match accuracy {
        Some(accuracy) if outputs.is_empty() => accuracy.to_string(),
        Some(accuracy) => format!("{}\n\n{accuracy}", table.trim_end()),
        None => table,
    }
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
