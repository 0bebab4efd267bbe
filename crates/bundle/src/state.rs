//! What a manifest says of the tensors that pass from each sample to the next.

use crate::{Manifest, Quantization};
use pimc_base::tensor::Growth;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The next sample's `input` is this one's `output` or, where that is longer, its last entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub input: String,
    pub output: String,
    /// Only for a cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grows: Option<Growth>,
}

/// A tensor that lasts in the scratchpads from one sample to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    #[serde(flatten)]
    pub pair: Pair,
    /// The input's shape.
    pub shape: Vec<usize>,
    /// In elements, through the regions laid end to end.
    pub strides: Vec<usize>,
    /// Only under `int8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    /// Where it lies. They start as zeros, or under `int8` as the zero point.
    pub regions: Vec<Region>,
}

/// An input that no step changes, as the keys and values of cross-attention. The host loads it into
/// the scratchpads before the first step that has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Context {
    pub input: String,
    pub shape: Vec<usize>,
    /// In elements, through the regions laid end to end.
    pub strides: Vec<usize>,
    /// Only under `int8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    /// Where it lies.
    pub regions: Vec<Region>,
}

/// How an input lies in the scratchpads, be it a [`State`] or a [`Context`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Kept<'a> {
    pub input: &'a str,
    pub shape: &'a [usize],
    pub strides: &'a [usize],
    pub quantization: Option<Quantization>,
    pub regions: &'a [Region],
}

impl State {
    pub fn kept(&self) -> Kept<'_> {
        let Self { pair, shape, strides, quantization, regions } = self;
        Kept { input: &pair.input, shape, strides, quantization: *quantization, regions }
    }
}

impl Context {
    pub fn kept(&self) -> Kept<'_> {
        let Self { input, shape, strides, quantization, regions } = self;
        Kept { input, shape, strides, quantization: *quantization, regions }
    }
}

/// Bytes of one core's scratchpad.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Region {
    pub core: usize,
    pub address: u64,
    pub bytes: u64,
}

/// A constant that is in a scratchpad before the first sample.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resident {
    #[serde(flatten)]
    pub region: Region,
    /// Bytes into `data.bin`.
    pub offset: u64,
}

impl Manifest {
    /// The inputs that lie in the scratchpads: the state, and then the context.
    pub fn kept(&self) -> impl Iterator<Item = Kept<'_>> {
        self.state.iter().map(State::kept).chain(self.context.iter().map(Context::kept))
    }

    /// The state that is kept in the scratchpads, and then that which is carried through ports.
    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.state.iter().map(|state| &state.pair).chain(&self.carried)
    }
}
