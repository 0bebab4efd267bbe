//! What the user asks of the mapper in flags.

use super::policy::{MappingPolicy, Replication};
use pimc_base::Monitor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The mapper's part of a compile's [`Options`](crate::Options), where the fields are described.
#[derive(Clone)]
pub struct Settings {
    pub objective: Objective,
    /// Resolved from its name, or from the chip if none was given.
    pub policy: Arc<dyn MappingPolicy>,
    pub depthwise: Depthwise,
    pub max_layout_loss_db: f64,
    /// Quicker, and less exact.
    pub times_few_copy_counts: bool,
    pub without: Vec<Lever>,
    pub chips: usize,
    pub batch: usize,
    pub monitor: Monitor,
}

impl Settings {
    pub fn uses(&self, lever: Lever) -> bool {
        !self.without.contains(&lever)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            objective: Objective::Latency,
            policy: Replication::Balanced.policy(),
            depthwise: Depthwise::Auto,
            max_layout_loss_db: 0.5,
            times_few_copy_counts: false,
            without: Vec::new(),
            chips: 1,
            batch: 1,
            monitor: Monitor::default(),
        }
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
    /// The energy of one sample alone, with what the chip leaks meanwhile
    Energy,
}

impl Objective {
    /// What stands for it where samples cannot overlap.
    pub(crate) fn of_one_sample(self) -> Self {
        if self == Self::Throughput { Self::Latency } else { self }
    }

    /// The one of these figures that it names.
    pub(crate) fn figure(self, latency_ns: f64, interval_ns: f64, energy_pj: f64) -> f64 {
        match self {
            Self::Latency => latency_ns,
            Self::Throughput => interval_ns,
            Self::Energy => energy_pj,
        }
    }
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
    /// Under int8, sums and the steps after them take only the bytes that they are proved to need
    NarrowSums,
    /// The policy's mapping is improved by many small changes
    Refinement,
    /// Vector work that feeds a crossbar layer is done on that layer's cores, in its input buffer
    FusedAhead,
    /// The forms of a kernel's address tables decide what stays in registers, and what an offset reaches
    GridForms,
    /// A layer works ahead of its readers by the time that its waves take
    SkewedWaves,
    /// A depthwise convolution on the vector unit reads its input in place, and makes no padded copy
    DirectDepthwise,
}
