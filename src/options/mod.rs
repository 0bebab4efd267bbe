//! What the user asks of a compilation, apart from the model and the chip.

use pimc_base::Monitor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to compile. Start from [`Options::default`] and set fields.
///
/// It can be serialized, less its monitor, so that a study can send it to another process.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// What the search minimises.
    pub objective: Objective,
    /// Without one: `Balanced` on a chip with a core count, and `None` on one without.
    pub replication: Option<Replication>,
    /// How many mappings the search tries.
    pub effort: Effort,
    /// Where depthwise convolutions run.
    pub depthwise: Depthwise,
    /// The element width under `ideal` numerics, from 1 to 32.
    pub bits: u32,
    /// The text of a mapping file that pins some or all layers.
    pub mapping: Option<String>,
    /// Optimisations to switch off, in order to measure what they are worth.
    pub without: Vec<Lever>,
    /// How many chips the model is cut over, as a pipeline.
    pub chips: usize,
    /// The samples that each segment runs before the crossbars are reprogrammed.
    pub batch: usize,
    /// Hears of progress, and can cancel.
    #[serde(skip)]
    pub monitor: Monitor,
    /// What is being compiled is one of a model's segments.
    #[serde(skip)]
    pub(crate) is_segment: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            objective: Objective::Latency,
            replication: None,
            effort: Effort::Normal,
            depthwise: Depthwise::Auto,
            bits: 8,
            mapping: None,
            without: Vec::new(),
            chips: 1,
            batch: 1,
            monitor: Monitor::default(),
            is_segment: false,
        }
    }
}

impl Options {
    pub(crate) fn uses(&self, lever: Lever) -> bool {
        !self.without.contains(&lever)
    }

    pub(crate) fn unpinned(&self) -> Self {
        Self { mapping: None, ..self.clone() }
    }
}

/// What the search minimises.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Objective {
    /// The time of one sample
    Latency,
    /// The steady interval between overlapping samples
    Throughput,
}

/// How spare crossbars become copies of layers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Replication {
    /// Copies go where they save the most time, and layers share cores
    Balanced,
    /// The classic baseline: copies own whole cores, and go to the widest input
    Width,
    /// One copy of each layer, on the fewest cores
    None,
}

/// How many mappings the search tries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effort {
    /// One
    Low,
    /// From 4 for a large model to 32 for a small one
    Normal,
    /// From 40 to 96, each timed by the simulator
    High,
}

/// Where depthwise convolutions run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Depthwise {
    /// Ask the cost model for each layer
    Auto,
    /// On the vector unit
    Vector,
    /// On crossbars, packed block-diagonally
    Crossbar,
}

/// An optimisation that can be switched off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Lever {
    /// Transfers go as soon as their data is ready, while earlier tasks still run
    TimedTransfers,
    /// Windows overlap inside a core
    Pipelining,
    /// Vector layers are spread over cores
    VectorSpreading,
    /// Early and late layers share cores
    CoreSharing,
    /// Kernel rows are read in place, with no gather
    InPlaceRows,
    /// Shifted kernel copies make several outputs from one mvmul
    ShiftedKernels,
    /// Bias and ReLU are done by the crossbar where they can be
    CrossbarEpilogue,
    /// Cores that talk are placed near each other
    Placement,
    /// Constants are loaded once and passed between cores
    SharedConstants,
    /// The operations of different tasks and transfers overlap inside a core
    Interleaving,
    /// Kernel columns, or all taps, lie side by side, so that one read of the input serves them all
    KernelColumns,
    /// Cores stay idle where the model has too little work for them
    IdleCores,
    /// Segments end where it costs least, and not only where the chip is full
    ChosenCuts,
}
