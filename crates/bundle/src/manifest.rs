//! `manifest.json`: what execution needs beyond the instructions.

use crate::state::{Pair, Resident, State};
use crate::{Decoding, Fidelity};
use pimc_base::tensor::FixedInput;
use pimc_target::{Activity, Core, GroupUse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The format that pimc writes. Every earlier one is read too.
pub const FORMAT_VERSION: u32 = 2;
/// That of a manifest with a `context`, which a reader of format 2 would leave unloaded.
pub const CONTEXT_FORMAT_VERSION: u32 = 3;

/// What execution needs beyond the instructions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// The version of the bundle's format.
    pub format_version: u32,
    /// How elements are represented.
    pub numerics: Numerics,
    /// The element width under `ideal` numerics, and that of the widest weights under both.
    pub bits: u32,
    /// On a physical chip, the columns of cells that hold one weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns_per_weight: Option<usize>,
    /// What the mapping file said of weights' widths, which verification must repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_bits: Option<PinnedBits>,
    /// The input rows of a layer whose narrow weights share a scale. Without it, all do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_group: Option<u32>,
    /// Global memory used.
    pub global_bytes: u64,
    /// The model's inputs, each with the shape compiled for.
    pub model_inputs: BTreeMap<String, Vec<usize>>,
    /// The inputs that were compiled as constants. They are not among `model_inputs`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fixed_inputs: BTreeMap<String, FixedInput>,
    /// The model's output names, in order.
    #[serde(default)]
    pub model_outputs: Vec<String>,
    /// Where the chip reads its inputs.
    pub inputs: Vec<Port>,
    /// Where it leaves its outputs.
    pub outputs: Vec<Port>,
    /// What is in global memory before the first sample.
    pub constants: Vec<Constant>,
    /// For each core, its array groups.
    pub groups: Vec<Vec<Group>>,
    /// The parts of the model that run on the host.
    pub host: Host,
    /// The ranges outside which an iterative recipe would give a wrong value.
    #[serde(default)]
    pub range_checks: Vec<RangeCheck>,
    /// For a calibrated model, the least and the greatest value seen at each node of its graph.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub calibration: BTreeMap<String, [f32; 2]>,
    /// Whether those ranges come from noise, for want of samples. The programs then show costs,
    /// and their results mean nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nominal: bool,
    /// The nodes for which that one range in 8 bits was not enough.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refinements: BTreeMap<String, Refinement>,
    /// The signal-to-noise ratio of each of the chip's outputs on the calibration's samples.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub calibration_snr_db: BTreeMap<String, f64>,
    /// What the model's outputs keep on some of those samples, also through the converters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// For an input whose port holds more than the program takes from it, the values at which it
    /// saturates. An element has the range at its offset in the port, modulo their count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub input_limits: BTreeMap<String, Vec<[f32; 2]>>,
    /// On a physical chip under `int8`, by ascending `offset`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readouts: Vec<Readout>,
    /// In the order in which they run. A manifest that has them has no ports, constants or groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<SegmentEntry>,
    /// The samples that each segment runs before the next one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// Tensors that last in the scratchpads from each sample to the next. They are not ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<State>,
    /// Inputs that no step changes, and that lie in the scratchpads. They are not ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<crate::Context>,
    /// Only with `state` or `context`: constants that are in the scratchpads before the first sample.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resident: Vec<Resident>,
    /// State that passes from each sample to the next as an ordinary output and input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<Pair>,
    /// Only with state, and not in a segment: what each input of a step is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoding: Option<Decoding>,
}

/// What a tensor gets beyond one range in 8 bits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refinement {
    /// With 16, it keeps 16 bits even where crossbars read it. With 32, it also keeps 32 bits as an
    /// input, through a re-indexing, and as the argument of a function. Squares keep 32 bits, and their
    /// mean is taken in two scales.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<u8>,
    /// Whether its 16 bits end just past the calibrated range, in place of twice as far or more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tight: bool,
    /// If each channel has a scale of its own, the least and the greatest value seen in each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<[f32; 2]>,
    /// In place of `channels`: how far from its centre each channel's integers reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub radii: Vec<f32>,
    /// With `radii`, the value that each channel holds as 0. Without them, all are zero.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub centres: Vec<f32>,
    /// Each channel's standard deviation. Narrow weights are clipped to suit the channels that vary
    /// most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deviations: Vec<f32>,
}

/// The widths to which weights were rounded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PinnedBits {
    pub layers: BTreeMap<String, u8>,
    /// The width of all other layers' weights.
    pub others: u32,
}

/// A part of a model that is larger than the chip.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SegmentEntry {
    /// It holds a whole bundle, with no host part.
    pub folder: String,
    pub chip: usize,
    /// By `offset`, for the matrices of weights that other segments use too. Equal matrices have
    /// equal fingerprints.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fingerprints: BTreeMap<u64, String>,
}

impl Manifest {
    /// How the crossbars of this group are driven and read, if the manifest says.
    pub fn readout(&self, group: &Group) -> Option<&Readout> {
        let index = self.readouts.binary_search_by_key(&group.offset, |readout| readout.offset);
        index.ok().map(|index| &self.readouts[index])
    }

    /// What an `mvmul` uses of this group, which is so many crossbars wide.
    pub fn group_use(&self, group: &Group, crossbars: usize) -> GroupUse {
        let activity = self.readout(group).and_then(|readout| readout.activity?.checked());
        GroupUse { crossbars, rows: group.rows, columns: group.cols, activity }
    }

    /// The bytes of an element under `ideal` numerics, and of the narrowest one under `int8`.
    pub fn element_bytes(&self) -> u64 {
        self.bits.div_ceil(8).into()
    }

    /// What a port's tensor takes of global memory.
    pub fn port_bytes(&self, port: &Port) -> u64 {
        let width = port.quantization.map_or(self.element_bytes(), |own| (own.bits / 8).into());
        port.shape.iter().fold(width, |bytes, &size| bytes.saturating_mul(size as u64))
    }

    /// The bytes of a weight in `data.bin`.
    pub fn weight_bytes(&self) -> u64 {
        if self.numerics == Numerics::Ideal { 4 } else { 1 }
    }
}

/// How elements are represented on the chip.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Numerics {
    /// An element counts as `bits` wide, but carries its exact `f32` value.
    Ideal,
    /// Bit-true integer arithmetic.
    Int8,
}

/// A tensor in global memory that enters or leaves the chip.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    pub name: String,
    pub shape: Vec<usize>,
    /// In bytes.
    pub address: u64,
    /// In elements.
    pub strides: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

/// A signed integer `q` of `bits` bits stands for `scale * (q - zero_point)`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quantization {
    pub bits: u32,
    pub scale: f32,
    pub zero_point: i32,
}

/// Preloaded global memory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Constant {
    pub address: u64,
    /// Bytes into `data.bin`.
    pub offset: u64,
    /// In elements.
    pub count: u64,
    /// Under `int8`, the width of these little-endian integers. Without it they are `f32`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<u32>,
}

/// A row-major matrix in `data.bin`: `f32` under `ideal`, and `i8` under `int8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub rows: usize,
    pub cols: usize,
    pub offset: u64,
    /// On a physical chip, the width of its weights if that is below the manifest's `bits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<u32>,
}

impl Group {
    /// How many of this core's crossbars it takes.
    pub fn crossbars(&self, core: &Core) -> usize {
        core.cells().holding(self.bits).crossbars(self.cols)
    }
}

/// How the crossbars that hold one matrix are driven and read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Readout {
    /// The `offset` of the matrix's groups.
    pub offset: u64,
    /// Whether its inputs can stand for negative numbers.
    #[serde(default)]
    pub signed_inputs: bool,
    /// For each ADC resolution, the calibrated step of each of a weight's cells, the least
    /// significant first. The last entry holds for all higher resolutions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub adc_steps: BTreeMap<u32, Vec<f32>>,
    /// What the calibration's samples did to its crossbars. Without it, energy is nominal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<MeasuredActivity>,
}

/// Means over all the reads of one matrix, as shares from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeasuredActivity {
    /// The level of a row's DAC.
    pub drive: f32,
    /// The level of a cell. Each counts by the drive that it met.
    pub conductance: f32,
}

impl MeasuredActivity {
    /// `None` if either is no share.
    pub fn checked(self) -> Option<Activity> {
        let share = |value: f32| (0.0..=1.0).contains(&value).then_some(f64::from(value));
        Some(Activity { drive: share(self.drive)?, conductance: share(self.conductance)? })
    }
}

impl Readout {
    /// The calibrated step of each of a weight's cells, for an ADC of this resolution.
    pub fn steps(&self, adc_bits: u32) -> Option<&[f32]> {
        self.adc_steps.range(..=adc_bits).next_back().map(|(_, steps)| &steps[..])
    }
}

/// The files of the model's parts that run on the host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The range in which a recipe is valid, and the instructions whose first source must lie in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RangeCheck {
    pub layer: String,
    pub recipe: String,
    /// The most negative `f32` means no bound.
    #[serde(serialize_with = "finite")]
    pub min: f32,
    /// The largest `f32` means no bound.
    #[serde(serialize_with = "finite")]
    pub max: f32,
    /// Each is a core and the index of a vector instruction in its program.
    pub sites: Vec<(u32, u32)>,
}

impl RangeCheck {
    /// Whether the value is in the range. An infinity is where that side has no bound; a NaN never.
    pub fn admits(&self, value: f32) -> bool {
        (self.min..=self.max).contains(&value.clamp(f32::MIN, f32::MAX))
    }
}

/// JSON has no infinity.
fn finite<S: serde::Serializer>(bound: &f32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f32(bound.clamp(f32::MIN, f32::MAX))
}
