//! `pimc generate`.

use super::flags::{ChipFlags, ModelFlags, OptionFlags};
use super::{Answer, Caller, verify};
use crate::{GenerationRequest, PromptSource, Result, VerifyOptions};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
  pimc generate smollm2 --text \"What is a crossbar?\" --chat
  pimc generate whisper-tiny --input speech.wav
  pimc generate llama --prompt-length 512 --tokens 128 --sequences 8 --chip reram-edge --cores 1024")]
pub struct Args {
    /// A folder as Optimum exports it, or its decoder
    #[arg(value_name = "FOLDER|MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    start: Start,
    /// Wrap --text in the model's chat template, as a user's turn
    #[arg(long, requires = "text", conflicts_with_all = ["prompt", "input", "prompt_length"])]
    chat: bool,
    /// The most new tokens [default: 64, or as many as the model has positions for]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// Sequences that share each step [default: 1, or the rows of --input]
    #[arg(long, value_name = "N")]
    sequences: Option<usize>,
    /// The most tokens of a sequence in one run of the prefill [default: 16 over all sequences]
    #[arg(long, value_name = "N")]
    chunk: Option<usize>,
    /// With --prompt-length, compile every block, and not one stage for all
    #[arg(long)]
    every_block: bool,
    /// Keep the bundles in this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print the tokens and the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    loading: ModelFlags,
    #[command(flatten)]
    chip: ChipFlags,
    #[command(flatten)]
    options: OptionFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Start {
    /// The prompt, or an encoder's input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// The same as token ids
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    prompt: Vec<u32>,
    /// The same in a file: ids or features as .npy or .npz, a .txt, or a .wav
    #[arg(long, value_name = "X")]
    input: Option<PathBuf>,
    /// Only the costs for a prompt this long; nothing is executed
    #[arg(long, value_name = "N")]
    prompt_length: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Execution")]
#[group(multiple = true, conflicts_with = "prompt_length")]
struct ChoiceFlags {
    /// Draw tokens at this temperature [default: take the likeliest, or 1 with a limit]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Draw among this many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the fewest tokens whose probabilities come to this
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// The seed of the draws and of the faults [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Go on past the end of the text
    #[arg(long)]
    ignore_end: bool,
    /// Cells, converters and faults under int8, in place of the chip's own
    #[arg(long, value_name = "FILE.json")]
    device: Option<PathBuf>,
    /// Multiply exactly, whatever the chip's cells and converters
    #[arg(long, conflicts_with = "device")]
    exact: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Verification")]
struct ComparisonFlags {
    /// Compare each bundle with its model
    #[arg(long)]
    verify: bool,
    /// The error allowed, as a share of an output's largest magnitude [default: 1e-4; int8: see --min-snr]
    #[arg(long, value_name = "T", value_parser = verify::tolerance, requires = "verify")]
    tolerance: Option<f64>,
    /// The least signal-to-noise ratio of an output under int8, in decibels [default: 10]
    #[arg(long, value_name = "DB", value_parser = verify::decibels, requires = "verify")]
    #[arg(allow_negative_numbers = true)]
    min_snr: Option<f64>,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let chip = args.chip.choice(caller)?.build()?;
    let mut request = GenerationRequest::new(args.start.source(args.chat, caller)?);
    let ChoiceFlags { temperature, top_k, top_p, seed, ignore_end, device, exact } = args.choice;
    request.tokens = args.tokens;
    request.sequences = args.sequences;
    request.chunk = args.chunk;
    request.chips = args.chip.chips;
    request.every_block = args.every_block;
    request.output = args.output;
    request.sampling.temperature = temperature;
    request.sampling.top_k = top_k;
    request.sampling.top_p = top_p;
    request.seed = seed.unwrap_or_default();
    request.ignore_end = ignore_end;
    request.crossbars = caller.crossbars(device.as_deref(), exact)?;
    let ComparisonFlags { verify, tolerance, min_snr: min_snr_db } = args.comparison;
    request.verify = verify.then(|| VerifyOptions { tolerance, min_snr_db, ..Default::default() });
    request.loading = args.loading.load_options(caller);
    request.options = args.options.options(&args.chip, caller)?;
    request.monitor = caller.monitor.clone();
    let generated = crate::generate(&args.model, &chip, &request)?;
    caller.audience.receive(Answer::Generated(generated.into()), args.json)
}

impl Start {
    fn source(self, is_chat: bool, caller: &Caller) -> Result<PromptSource> {
        let is_a =
            |path: &Path, kind| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(kind));
        Ok(match self {
            Self { text: Some(text), .. } if is_chat => PromptSource::Chat(text),
            Self { text: Some(text), .. } => PromptSource::Text(text),
            Self { prompt_length: Some(length), .. } => PromptSource::Length(length),
            Self { input: Some(path), .. } if is_a(&path, "wav") => PromptSource::Sound(path),
            Self { input: Some(path), .. } if is_a(&path, "txt") => {
                PromptSource::Text(caller.memory.text(&path)?)
            }
            Self { input: Some(path), .. } => PromptSource::Arrays(caller.memory.arrays(&path)),
            Self { prompt, .. } => {
                PromptSource::Tokens(prompt.into_iter().map(i64::from).collect())
            }
        })
    }
}
