//! `report.json`: the placement report.

use super::efficiency::Efficiency;
use super::state::State;
use crate::options::Objective;
use pimc_bundle::Numerics;
use pimc_sim::timing::chain::{Chain, Pipeline, Turn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What was placed where, and what it costs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub format_version: u32,
    /// The model's file name, without its folder.
    pub model: String,
    pub numerics: Numerics,
    pub bits: u32,
    /// What the search minimised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
    pub chip: ChipSummary,
    pub layers: Vec<Layer>,
    pub cores: Vec<Core>,
    pub tensors: Vec<Tensor>,
    /// Bytes sent between each pair of cores that talk.
    pub traffic: Vec<Traffic>,
    /// The operators that run on the host.
    pub host: HostWork,
    pub multiply_adds: MultiplyAdds,
    pub totals: Totals,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Kernels>,
    pub timing: Timing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency: Option<Efficiency>,
    /// For a model in segments. The layers are then those of each segment in turn, the cores count
    /// on from chip to chip, and a core's `crossbars` are the most that any segment takes of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<Pipeline>,
    /// For a model compiled with `--state`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}

impl Report {
    pub fn chain(&self) -> Option<Chain> {
        let segments = self.segments.iter().map(|segment| segment.turn.clone()).collect();
        Some(Chain { segments, pipeline: self.pipeline.clone()? })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Segment {
    /// Their names.
    pub layers: Vec<String>,
    #[serde(flatten)]
    pub turn: Turn,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChipSummary {
    pub cores: usize,
    /// Mesh columns and rows.
    pub mesh: [usize; 2],
    /// Crossbar rows and columns.
    pub crossbar: [usize; 2],
    pub crossbars_per_core: usize,
    pub local_bytes: u64,
    /// On a physical chip, the columns of cells that hold one weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns_per_weight: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    pub name: String,
    pub onnx_nodes: Vec<String>,
    pub op: String,
    /// Copies of the weights; for a layer with none, the cores that share its work.
    pub replicas: usize,
    pub crossbars: usize,
    /// The ids of the cores that compute it.
    pub cores: Vec<usize>,
    pub instructions: u64,
    /// What its instructions cost. Leakage belongs to no layer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy_pj: Option<f64>,
    /// How windows reach the crossbars, for a layer that uses them.
    pub unfolding: Option<String>,
    /// Under `int8`, the width of its weights if that is below the report's `bits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_bits: Option<u32>,
    /// The index of the earlier layer whose crossbars it shares, and under which they are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crossbars_of: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Core {
    pub id: usize,
    /// Mesh column and row.
    pub position: [usize; 2],
    pub crossbars: usize,
    /// The most scratchpad that the program uses.
    pub local_bytes: u64,
    /// The part of it that holds state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// A count for each opcode.
    pub instructions: BTreeMap<String, u64>,
    pub units: Vec<Unit>,
}

/// A layer's share of a core.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unit {
    /// An index into the report's layers.
    pub layer: usize,
    pub crossbars: usize,
    pub instructions: u64,
    /// For each buffer of its flows, the scratchpad addresses that it ranges over in its lifetime.
    pub buffers: Vec<BufferSpan>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BufferSpan {
    pub buffer: String,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tensor {
    pub name: String,
    /// The index of the layer that makes it or, for weights and constants, uses it.
    pub layer: usize,
    /// Its own size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// In the order in which the data moves.
    pub flow: Vec<Stop>,
}

/// One place that a tensor passes through.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub level: String,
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

/// The grids of all compute kernels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kernels {
    /// Steps times lanes.
    pub cells: u64,
    /// The numbers kept.
    pub stored: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub from: usize,
    pub to: usize,
    pub bytes: u64,
}

impl Traffic {
    /// The same link on a chip whose cores count from `first`.
    pub fn on_cores_from(&self, first: usize) -> Self {
        Self { from: first + self.from, to: first + self.to, bytes: self.bytes }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostWork {
    pub before: Vec<String>,
    pub after: Vec<String>,
}

/// The model's multiply-adds, by where they are done.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MultiplyAdds {
    pub crossbar: u64,
    pub vector: u64,
    pub host: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// Cores that have a program.
    pub cores: usize,
    pub crossbars: usize,
    /// More than `crossbars` where a logical chip's cells are narrower than a weight.
    pub physical_crossbars: usize,
    pub instructions: u64,
    pub global_read_bytes: u64,
    pub global_write_bytes: u64,
    pub noc_bytes: u64,
    /// Bytes stored to global memory for lack of scratchpad.
    pub spill_bytes: u64,
}

/// Figures of the `strict` timing model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    pub latency_ns: f64,
    pub interval_ns: f64,
    pub energy_pj: f64,
    /// Components in use to which the chip gives no energy.
    pub zero_energy: Vec<String>,
    pub bounds: Vec<Bound>,
    /// The latency over the largest of the bounds.
    pub bound_ratio: f64,
}

/// A latency that no mapping of the model on this chip beats, under the stated assumptions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bound {
    pub name: String,
    pub latency_ns: f64,
    pub assumes: String,
}
