//! `debug.json`: which layer each instruction belongs to, and where each tensor can be seen.

use crate::Quantization;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DebugInfo {
    /// Layer names, in the order of the report's layers.
    pub layers: Vec<String>,
    /// For each core, ascending: an instruction index, and the layer that runs from there on.
    pub spans: Vec<Vec<(u32, u32)>>,
    /// The model's tensors that exist on the chip, each after those that it depends on.
    pub tensors: Vec<Probe>,
}

/// How to collect one of the model's tensors from the scratchpads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    pub layer: u32,
    /// The model's tensor is this strided view of a dense array of shape `dims`.
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub dims: [usize; 4],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    pub pieces: Vec<Piece>,
}

/// A dense block of one image. Columns that overhang the tensor's width are not part of it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub core: u32,
    /// The block is in the scratchpad once this many of the core's instructions have run.
    pub after: u32,
    pub address: u32,
    pub origin: [u32; 4],
    /// Rows, columns and channels.
    pub extent: [u32; 3],
}
