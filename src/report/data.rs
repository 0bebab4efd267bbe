//! `report.json`: the placement report.

use super::efficiency::Efficiency;
use super::experts::Experts;
use super::fidelity::Ranges;
use super::state::State;
use crate::options::Objective;
use pimc_bundle::{FidelityRun, Numerics, OutputFidelity};
use pimc_sim::timing::chain::{Chain, Pipeline, SegmentRun};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What was placed where, and what it costs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this file's format.
    pub format_version: u32,
    /// The model's file name, without its folder.
    pub model: String,
    /// How elements are represented.
    pub numerics: Numerics,
    /// The element width under `ideal` numerics, and that of the widest weights under both.
    pub bits: u32,
    /// Under `int8`, where the tensors' ranges came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    /// With calibration samples: what each output keeps of the model's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fidelity: Vec<OutputFidelity>,
    /// How many of the samples that was measured on, and what clipped in them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity_run: Option<FidelityRun>,
    /// What the search minimised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
    /// The chip that it was compiled for.
    pub chip: ChipSummary,
    /// In the order in which they run.
    pub layers: Vec<Layer>,
    /// By ascending id.
    pub cores: Vec<Core>,
    /// The way that each tensor takes through the memories.
    pub tensors: Vec<Tensor>,
    /// Bytes sent between each pair of cores that talk.
    pub traffic: Vec<Traffic>,
    /// The operators that run on the host.
    pub host: HostWork,
    /// Where the model's arithmetic is done.
    pub multiply_adds: MultiplyAdds,
    /// Sums over the whole chip.
    pub totals: Totals,
    /// How compactly the compute kernels were stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Kernels>,
    /// Time and energy.
    pub timing: Timing,
    /// Rates, area, and energy by component.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency: Option<Efficiency>,
    /// For a model in segments. The layers are then those of each segment in turn, the cores count
    /// on from chip to chip, and a core's `crossbars` are the most that any segment takes of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
    /// For a model in segments, how they follow one another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<Pipeline>,
    /// For a model compiled with `--state`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// For a mixture of experts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub experts: Option<Experts>,
}

impl Report {
    pub(crate) fn chain(&self) -> Option<Chain> {
        let segments = self.segments.iter().map(|segment| segment.turn.clone()).collect();
        Some(Chain { segments, pipeline: self.pipeline.clone()? })
    }
}

/// A part of a model that is larger than the chip.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Segment {
    /// The names of its layers.
    pub layers: Vec<String>,
    /// What it costs to program and run.
    #[serde(flatten)]
    pub turn: SegmentRun,
}

/// The chip's main sizes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChipSummary {
    /// Its cores, used or not.
    pub cores: usize,
    /// Mesh columns and rows.
    pub mesh: [usize; 2],
    /// Crossbar rows and columns.
    pub crossbar: [usize; 2],
    /// The crossbars in each core.
    pub crossbars_per_core: usize,
    /// The size of each core's scratchpad.
    pub local_bytes: u64,
    /// On a physical chip, the columns of cells that hold one weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns_per_weight: Option<usize>,
}

/// One primitive, with the element-wise steps that were fused after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// The name by which a mapping file pins it.
    pub name: String,
    /// The model's nodes that it computes.
    pub onnx_nodes: Vec<String>,
    /// Its kind, such as `conv` or `load`.
    pub op: String,
    /// Copies of the weights; for a layer with none, the cores that share its work.
    pub replicas: usize,
    /// The crossbars that all its copies take.
    pub crossbars: usize,
    /// The ids of the cores that compute it.
    pub cores: Vec<usize>,
    /// Its instructions, on all cores together.
    pub instructions: u64,
    /// What its instructions cost. Leakage belongs to no layer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy_pj: Option<f64>,
    /// How windows reach the crossbars, for a layer that uses them.
    pub unfolding: Option<String>,
    /// Where converters or faults lose anything: the decibels by which that layout is forecast to
    /// lower the layer's signal-to-noise ratio, beside the plain one. A gain is negative.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout_loss_db: Option<f64>,
    /// Under `int8`, the width of its weights if that is below the report's `bits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_bits: Option<u32>,
    /// The index of the earlier layer whose crossbars it shares, and under which they are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crossbars_of: Option<usize>,
}

/// What one core holds and runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Core {
    /// Its number, as in `core_<id>.pim`.
    pub id: usize,
    /// Mesh column and row.
    pub position: [usize; 2],
    /// Its crossbars that hold weights.
    pub crossbars: usize,
    /// The most bytes of scratchpad that its program uses at once.
    pub local_bytes: u64,
    /// The part of it that holds state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// A count for each opcode.
    pub instructions: BTreeMap<String, u64>,
    /// Each layer's share of it.
    pub units: Vec<Unit>,
}

/// A layer's share of a core.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unit {
    /// An index into the report's layers.
    pub layer: usize,
    /// The layer's crossbars on this core.
    pub crossbars: usize,
    /// The layer's instructions on this core.
    pub instructions: u64,
    /// For each buffer of its flows, the scratchpad addresses that it ranges over in its lifetime.
    pub buffers: Vec<BufferSpan>,
}

/// The part of a scratchpad that a buffer ranges over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BufferSpan {
    /// The buffer's name.
    pub buffer: String,
    /// Its lowest address.
    pub address: u64,
    /// From there to its highest.
    pub bytes: u64,
}

/// An activation, a weight or a constant, and the buffers that it passes through.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tensor {
    /// The model's name for it, or one made from its layer's.
    pub name: String,
    /// The index of the layer that makes it or, for weights and constants, uses it.
    pub layer: usize,
    /// Its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// In the order in which the data moves.
    pub flow: Vec<Stop>,
}

/// One place that a tensor passes through.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    /// The kind of memory, such as `DDR`, `L1` or `L0A`.
    pub level: String,
    /// The buffer's name.
    pub buffer: String,
    /// Bytes that instructions move into this buffer; for DDR, into it and out of it. Weights move
    /// before the run.
    pub bytes: u64,
    /// The part of `bytes` that crosses the mesh from another core.
    pub noc_bytes: u64,
    /// The index of the layer that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<usize>,
    /// The indices of the stops from which the data comes here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<usize>,
    /// How it comes: view, copy, mesh, load, store, fill, compute or programming.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<String>,
}

/// The size of the address tables (grids) of all compute kernels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kernels {
    /// The entries of all address tables written out: steps times lanes.
    pub cells: u64,
    /// The numbers that were stored to describe them all.
    pub stored: u64,
}

/// What one core sends to another for each sample.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// The sender's id.
    pub from: usize,
    /// The receiver's id.
    pub to: usize,
    /// The bytes sent.
    pub bytes: u64,
}

impl Traffic {
    /// The same link on a chip whose cores count from `first`.
    pub(crate) fn on_cores_from(&self, first: usize) -> Self {
        Self { from: first + self.from, to: first + self.to, bytes: self.bytes }
    }
}

/// The distinct operators that run on the host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostWork {
    /// Those that prepare inputs.
    pub before: Vec<String>,
    /// Those that finish outputs.
    pub after: Vec<String>,
}

/// The model's multiply-adds, by where they are done.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MultiplyAdds {
    /// On crossbars.
    pub crossbar: u64,
    /// On vector units.
    pub vector: u64,
    /// On the host.
    pub host: u64,
}

impl MultiplyAdds {
    pub(crate) fn total(&self) -> u64 {
        self.crossbar.saturating_add(self.vector).saturating_add(self.host)
    }
}

/// Sums over all cores. Bytes are for one sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// Cores that have a program.
    pub cores: usize,
    /// Crossbars that hold weights.
    pub crossbars: usize,
    /// More than `crossbars` where a logical chip's cells are narrower than a weight.
    pub physical_crossbars: usize,
    /// The instructions of all programs.
    pub instructions: u64,
    /// Bytes loaded from global memory.
    pub global_read_bytes: u64,
    /// Bytes stored to global memory.
    pub global_write_bytes: u64,
    /// Bytes sent between cores.
    pub noc_bytes: u64,
    /// Bytes stored to global memory for lack of scratchpad.
    pub spill_bytes: u64,
}

/// Figures of the `strict` timing model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    /// The time of one sample, or of one batch if there is any.
    pub latency_ns: f64,
    /// The steady time between samples that overlap.
    pub interval_ns: f64,
    /// The energy of one sample.
    pub energy_pj: f64,
    /// Components in use to which the chip gives no energy.
    pub zero_energy: Vec<String>,
    /// Lower bounds on the latency.
    pub bounds: Vec<Bound>,
    /// The latency over the largest of the bounds.
    pub bound_ratio: f64,
}

/// A latency that no mapping of the model on this chip beats, under the stated assumptions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bound {
    /// What sets it.
    pub name: String,
    /// The bound.
    pub latency_ns: f64,
    /// The assumptions, in words.
    pub assumes: String,
}
