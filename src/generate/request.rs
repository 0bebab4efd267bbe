//! What a caller asks of a generation.

use super::Sampling;
use crate::bundle::CrossbarModel;
use crate::frontend::LoadOptions;
use crate::options::Options;
use crate::verify::VerifyOptions;
use pimc_base::npy::ArraySource;
use pimc_base::{Monitor, Result, usage};
use std::path::PathBuf;

/// What the model starts from. For an encoder-decoder it is the encoder's input.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum PromptSource {
    /// Token ids.
    Tokens(Vec<i64>),
    /// A text, as it is.
    Text(String),
    /// A user's turn, which the model's chat template wraps.
    Chat(String),
    /// Token ids, with one row or one for each sequence; or a speech model's features.
    Arrays(ArraySource),
    /// A WAV file, for a speech model.
    Sound(PathBuf),
    /// Only the count of its tokens. That gives costs, and nothing is executed.
    Length(usize),
}

/// How to generate. Start from [`GenerationRequest::new`] and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GenerationRequest {
    /// What the model starts from.
    pub prompt: PromptSource,
    /// The most new tokens. Without it: 64, or as many as the model has positions for.
    pub tokens: Option<usize>,
    /// How many sequences share each step. Without it: as many as the prompt has rows.
    pub sequences: Option<usize>,
    /// The most tokens of each sequence that one run of the prefill takes.
    pub chunk: Option<usize>,
    /// How each token is chosen.
    pub sampling: Sampling,
    /// Whether to go on past the end of the text.
    pub ignore_end: bool,
    /// How the crossbars multiply.
    pub crossbars: CrossbarModel,
    /// The seed of the sampling and of the faults.
    pub seed: u64,
    /// The most chips for the decoder, in place of [`Options::chips`]. Without it: as many as hold
    /// all its weights at once.
    pub chips: Option<usize>,
    /// Whether to compile every block, even where one could stand for the others.
    pub every_block: bool,
    /// Compares each bundle with its model.
    pub verify: Option<VerifyOptions>,
    /// The folder in which to keep the bundles.
    pub output: Option<PathBuf>,
    /// How to load the model. Its sizes and its state are found, and need not be given.
    pub loading: LoadOptions,
    /// How to compile it.
    pub options: Options,
    /// Hears of activities, progress and notices, and can cancel.
    pub monitor: Monitor,
}

impl GenerationRequest {
    /// Greedy tokens for one sequence.
    pub fn new(prompt: PromptSource) -> Self {
        Self {
            prompt,
            tokens: None,
            sequences: None,
            chunk: None,
            sampling: Sampling::default(),
            ignore_end: false,
            crossbars: CrossbarModel::default(),
            seed: 0,
            chips: None,
            every_block: false,
            verify: None,
            output: None,
            loading: LoadOptions::default(),
            options: Options::default(),
            monitor: Monitor::default(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let length = if let PromptSource::Length(own) = self.prompt { Some(own) } else { None };
        for (flag, count) in [
            ("tokens", self.tokens),
            ("sequences", self.sequences),
            ("chunk", self.chunk),
            ("prompt-length", length),
        ] {
            if let Some(count) = count.filter(|count| !(1..=Self::MOST).contains(count)) {
                usage!("--{flag} must be from 1 to {}, not {count}", Self::MOST);
            }
        }
        if self.options.batch > 1 {
            usage!("--batch is for reprogrammed chips; --sequences runs several side by side");
        }
        if !self.loading.input_shapes.is_empty() {
            usage!("a generation finds its inputs' shapes itself; leave out --input-shape");
        }
        self.sampling.check()
    }

    /// Of tokens, and of sequences.
    const MOST: usize = 1 << 20;
}
