//! Groups of flags that several commands share.

use super::{Caller, values, verify};
use crate::study::ChipChoice;
use crate::{
    Chip, Depthwise, Effort, Error, Lever, LoadOptions, Numerics, Objective, Options, Replication,
    Result,
};
use pimc_base::limits::{MAX_BATCH, MAX_SEGMENTS};
use std::path::PathBuf;

/// All that the compiler and `pimc check` have in common.
#[derive(clap::Args)]
pub struct CompileFlags {
    /// Execute what was compiled, and compare it with the model
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub comparison: verify::Flags,
    #[command(flatten)]
    pub loading: ModelFlags,
    #[command(flatten)]
    pub chip: ChipFlags,
    #[command(flatten)]
    pub options: OptionFlags,
}

/// How to load a model.
#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct ModelFlags {
    #[command(flatten)]
    sizes: DimFlags,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    weights: WeightFlags,
}

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct DimFlags {
    /// Give a symbolic dimension its size
    #[arg(long, value_name = "NAME=VALUE", value_parser = size_from_zero)]
    pub dim: Vec<(String, usize)>,
}

/// Those that a sweep does not vary.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ReadingFlags {
    /// Give an input its whole shape
    #[arg(long, value_name = "NAME=1x3x224x224", value_parser = shape_from_zero)]
    input_shape: Vec<(String, Vec<usize>)>,
    /// Make an input this constant in all its elements; 0 or 1 for a boolean
    #[arg(long, value_name = "NAME=VALUE", value_parser = named_number)]
    input_value: Vec<(String, f64)>,
    /// Keep these inputs on the chip, each as its output of the sample before
    #[arg(long, value_name = "auto|INPUT=OUTPUT,...", value_delimiter = ',', value_parser = state_pair)]
    state: Vec<StateFlag>,
    /// With --state, score only the last position of a step, as a prefill needs
    #[arg(long)]
    last_scores: bool,
    /// Fill a model stored without weights with seeded random ones
    #[arg(long, value_name = "SEED", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "0")]
    random_weights: Option<u64>,
    /// Exact values or bit-true integers [default: int8, but ideal on a logical chip without ranges]
    #[arg(long, value_enum, hide_possible_values = true, value_name = "ideal|int8")]
    numerics: Option<Numerics>,
    /// Quantize a float model to int8, with the ranges that these inputs or this text give
    #[arg(long, value_name = "SAMPLES.npy|.npz|.txt")]
    calibrate: Option<PathBuf>,
    /// Input rows whose narrow weights share a scale; 0 for all [default: 128 in a language model]
    #[arg(long, value_name = "ROWS")]
    weight_group: Option<u32>,
}

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct WeightFlags {
    /// The bits of a weight under int8, from 2 to 8 [default: 8, or a 4-bit model's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=8))]
    pub weight_bits: Option<u32>,
}

impl ModelFlags {
    pub fn load_options(&self, caller: &Caller) -> LoadOptions {
        let Self { sizes, reading, weights } = self;
        let named = |flag: &StateFlag| match flag {
            StateFlag::Pair { input, output } => Some((input.clone(), output.clone())),
            StateFlag::Auto => None,
        };
        LoadOptions {
            dims: sizes.dim.iter().cloned().collect(),
            state: reading.state.iter().filter_map(named).collect(),
            auto_state: reading.state.contains(&StateFlag::Auto),
            last_scores: reading.last_scores,
            input_shapes: reading.input_shape.iter().cloned().collect(),
            input_values: reading.input_value.clone(),
            random_weights: reading.random_weights,
            numerics: reading.numerics,
            weight_bits: weights.weight_bits,
            weight_group: reading.weight_group,
            calibration: reading.calibrate.clone(),
            memory: caller.memory.clone(),
            ..LoadOptions::default()
        }
    }
}

/// Which chip to compile for.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Chip")]
pub struct ChipFlags {
    /// A preset (see `pimc chips`) or a pimsim-nn configuration; the flags below override it
    #[arg(long, value_name = "PRESET|FILE")]
    pub chip: Option<PathBuf>,
    #[command(flatten)]
    pub changes: ChipChanges,
    /// Cut the model over this many chips, as a pipeline [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count_up_to(MAX_SEGMENTS))]
    pub chips: Option<usize>,
    /// Samples that each segment runs before the crossbars are reprogrammed [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count_up_to(MAX_BATCH))]
    pub batch: Option<usize>,
}

/// What to change in a preset or a chip file.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Chip")]
pub struct ChipChanges {
    /// Number of cores [default: the chip's, or the fewest that fit]
    #[arg(long, value_name = "N")]
    pub cores: Option<usize>,
    /// Crossbar size [default: the chip's, or 128]
    #[arg(long, value_name = "N|ROWSxCOLS", value_parser = values::crossbar)]
    pub xbar: Option<[usize; 2]>,
    /// Crossbars in each core [default: the chip's, or 64]
    #[arg(long, value_name = "N")]
    pub xbars_per_core: Option<usize>,
    /// Each core's scratchpad [default: the chip's, or 256KiB]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    pub local_memory: Option<u64>,
    /// Set any value of the chip file, such as rob_size=4
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    pub set: Vec<(String, String)>,
}

impl ChipFlags {
    /// Builds the chip, and passes on its notices.
    pub fn chip(&self, caller: &Caller) -> Result<Chip> {
        let chip = self.choice(caller)?.build()?;
        caller.monitor.notices(chip.notices());
        Ok(chip)
    }

    pub fn choice(&self, caller: &Caller) -> Result<ChipChoice> {
        Ok(ChipChoice {
            base: self.chip.as_ref().map(|name| caller.chip_source(name)).transpose()?,
            cores: self.changes.cores,
            crossbar: self.changes.xbar,
            crossbars_per_core: self.changes.xbars_per_core,
            local_memory: self.changes.local_memory,
            set: self.changes.set.clone(),
        })
    }
}

/// How to compile.
#[derive(clap::Args)]
#[command(next_help_heading = "Compilation")]
pub struct OptionFlags {
    /// What the search minimises
    #[arg(long, value_enum, default_value_t = Options::default().objective)]
    objective: Objective,
    /// How layers are copied [default: balanced with a core count, none without]
    #[arg(long, value_enum)]
    replication: Option<Replication>,
    /// How many mappings the search tries
    #[arg(long, value_enum, default_value_t = Options::default().effort)]
    effort: Effort,
    /// Where depthwise convolutions run
    #[arg(long, value_enum, default_value_t = Options::default().depthwise)]
    depthwise: Depthwise,
    /// On a physical chip, the signal-to-noise ratio that a layer may lose to a quicker layout
    #[arg(long, value_name = "DB", default_value_t = Options::default().max_layout_loss_db)]
    #[arg(value_parser = verify::decibels, allow_negative_numbers = true)]
    max_layout_loss: f64,
    /// Element width under ideal numerics
    #[arg(long, value_name = "N", default_value_t = Options::default().bits)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=32))]
    bits: u32,
    /// Pin some or all of the mapping, in the form that `--emit mapping` writes
    #[arg(long, value_name = "FILE")]
    pub mapping: Option<PathBuf>,
    /// Switch optimisations off, to measure what they are worth
    #[arg(long, value_enum, value_name = "LEVER,...", value_delimiter = ',')]
    without: Vec<Lever>,
}

impl OptionFlags {
    pub fn options(&self, chip: &ChipFlags, caller: &Caller) -> Result<Options> {
        let mapping = self.mapping.as_ref().map(|path| caller.memory.text(path)).transpose()?;
        Ok(Options { mapping, ..self.without_mapping(chip, caller)? })
    }

    /// For a study, which reads the mapping file itself.
    pub fn without_mapping(&self, chip: &ChipFlags, caller: &Caller) -> Result<Options> {
        if self.replication.is_some() && caller.policy.is_some() {
            return Err(Error::Usage("a policy takes the place of --replication; keep one".into()));
        }
        Ok(Options {
            objective: self.objective,
            replication: self.replication,
            policy: caller.policy.clone(),
            effort: self.effort,
            depthwise: self.depthwise,
            max_layout_loss_db: self.max_layout_loss,
            bits: self.bits,
            without: self.without.clone(),
            chips: chip.chips.unwrap_or(1),
            batch: chip.batch.unwrap_or(1),
            ..Options::default()
        })
    }
}

#[derive(Clone, PartialEq)]
enum StateFlag {
    Auto,
    Pair { input: String, output: String },
}

fn state_pair(text: &str) -> Result<StateFlag, &'static str> {
    match values::assignment(text) {
        _ if text.trim() == "auto" => Ok(StateFlag::Auto),
        Ok((input, output)) => {
            Ok(StateFlag::Pair { input: input.trim().into(), output: output.trim().into() })
        }
        Err(_) => Err("expected auto, or INPUT=OUTPUT"),
    }
}

fn named_number(text: &str) -> Result<(String, f64), String> {
    let (name, value) = values::assignment(text)?;
    let number = value.trim().parse().ok().filter(|number: &f64| number.is_finite());
    Ok((name, number.ok_or("expected a name and a number, such as sr=16000; a boolean is 0 or 1")?))
}

/// A cache of past tokens has the length 0 before the first.
pub fn size_from_zero(text: &str) -> Result<(String, usize), String> {
    match shape_from_zero(text) {
        Ok((name, sizes)) if sizes == [0] => Ok((name, 0)),
        _ => values::named_size(text),
    }
}

fn shape_from_zero(text: &str) -> Result<(String, Vec<usize>), String> {
    let with_zeros = || {
        let (name, sizes) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty())?;
        Some((name.into(), sizes.split('x').map(|size| size.parse().ok()).collect::<Option<_>>()?))
    };
    values::named_shape(text).or_else(|cause| with_zeros().ok_or(cause))
}
