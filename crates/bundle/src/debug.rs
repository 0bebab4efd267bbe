//! `debug.json`: which layer each instruction belongs to, and where each tensor can be seen.

use crate::io::{damaged, read_json};
use crate::{DEBUG, Quantization, validate};
use pimc_base::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// What ties a bundle's instructions and bytes back to the model. Execution does not need it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DebugInfo {
    /// Layer names, in the order of the report's layers.
    pub layers: Vec<String>,
    /// For each core, ascending: an instruction index, and the layer that runs from there on.
    pub spans: Vec<Vec<(u32, u32)>>,
    /// The model's tensors that exist on the chip, each after those that it depends on.
    pub tensors: Vec<Probe>,
}

impl DebugInfo {
    /// `None` for a bundle without debug information.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(DEBUG);
        if !path.exists() {
            return Ok(None);
        }
        let debug = read_json(&path)?;
        validate::debug_info(&debug).map_err(|cause| damaged(&path, cause))?;
        Ok(Some(debug))
    }

    /// The index of the layer that an instruction belongs to.
    pub fn layer_at(&self, core: usize, instruction: usize) -> Option<usize> {
        let spans = self.spans.get(core)?;
        let begun = spans.partition_point(|&(start, _)| start as usize <= instruction);
        spans[..begun].last().map(|&(_, layer)| layer as usize)
    }
}

/// How to collect one of the model's tensors from the scratchpads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    /// The model's name for it.
    pub name: String,
    /// The index of the layer that makes it.
    pub layer: u32,
    /// The model's tensor is this strided view of a dense array of shape `dims`.
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<usize>,
    /// Images, rows, columns and channels.
    pub dims: [usize; 4],
    /// Only under `int8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    /// Together they cover the dense array, as far as the chip computes it.
    pub pieces: Vec<Piece>,
}

/// A dense block of one image. Columns that overhang the tensor's width are not part of it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// The core that holds it.
    pub core: u32,
    /// The block is in the scratchpad once this many of the core's instructions have run.
    pub after: u32,
    /// In that core's scratchpad.
    pub address: u32,
    /// Its first image, row, column and channel in the dense array.
    pub origin: [u32; 4],
    /// Rows, columns and channels.
    pub extent: [u32; 3],
}
