//! ONNX in and out: the only place that names protobuf types.

mod builder;
mod decoding;
mod import;
mod indexing;
mod operators;
mod pairing;
mod quantized;
mod steps;

pub use import::HalfCast;
pub use operators::{Support, supported};
pub use quantized::Calibrated;
pub use steps::Steps;

use crate::graph::quantize::Precision;
use crate::graph::{Graph, StatePair};
use pimc_base::error::Context;
use pimc_base::npy::Wanted;
use pimc_base::tensor::{Arrays, DataType, FixedInput};
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Numerics, PinnedBits};
use pimc_onnx::interpreter::Request;
use pimc_onnx::{Maps, Onnx, ReadOptions, interpreter};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An ONNX model with concrete shapes, ready to compile.
#[derive(Clone)]
pub struct Model {
    /// The file's name, without its extension.
    pub(crate) name: String,
    pub(crate) graph: Graph,
    /// The model's inputs, each with the shape compiled for.
    pub(crate) inputs: BTreeMap<String, Vec<usize>>,
    pub(crate) outputs: Vec<String>,
    pub(crate) host_before: Option<HostPart>,
    pub(crate) host_after: Option<HostPart>,
    pub(crate) state: Vec<StatePair>,
    /// Only with state.
    pub(crate) stepping: Option<decoding::Stepping>,
    pub(crate) numerics: Numerics,
    /// Under `Int8`, of the widest weights.
    pub(crate) weight_bits: Option<u32>,
    pub(crate) pinned_bits: Option<PinnedBits>,
    unrounded: Option<Arc<quantized::Unrounded>>,
    /// What calibration found, if there was any.
    pub(crate) calibrated: Calibrated,
    /// What enters the chip in some samples of the calibration, for a physical chip's converters.
    pub(crate) samples: Arc<[Arrays]>,
    input_types: BTreeMap<String, DataType>,
    notices: Vec<String>,
    /// How many of them, at the end, tell what rounding the weights has lost.
    rounding_notices: usize,
    /// The model as the file has it, for reference values.
    original: Onnx,
}

/// How to load a model. Start from [`LoadOptions::default`] and set fields.
///
/// It can be serialized, less its monitor, so that a study can send it to another process.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Values for symbolic dimensions, by name.
    pub dims: BTreeMap<String, usize>,
    /// Whole shapes, by input name.
    pub input_shapes: BTreeMap<String, Vec<usize>>,
    /// Inputs that are this constant in all their elements: 0 or 1 for a boolean. Samples omit them.
    pub input_values: Vec<(String, f64)>,
    /// The seed with which to fill a model that is stored without its weights.
    pub random_weights: Option<u64>,
    /// Without one: `Int8` for a quantized or calibrated model, and otherwise `Ideal`.
    pub numerics: Option<Numerics>,
    /// An `.npy` or `.npz` file of typical inputs, from which a float model is quantized.
    #[serde(with = "pimc_base::os_path::optional")]
    pub calibration: Option<PathBuf>,
    /// The bits of a weight under `Int8`, from 2 to 8. Without them: 8, or 4 where the model has those.
    pub weight_bits: Option<u32>,
    /// Inputs, each with the output that becomes it for the next sample.
    pub state: Vec<(String, String)>,
    /// Whether names such as `past` and `present`, or `h0` and `hn`, make such pairs too.
    pub auto_state: bool,
    /// Hears the progress of loading, and can cancel it.
    #[serde(skip)]
    pub monitor: Monitor,
    /// What an earlier calibration found, in place of its samples.
    #[serde(skip)]
    pub(crate) calibrated: Calibrated,
}

impl LoadOptions {
    fn for_reading(&self) -> ReadOptions {
        ReadOptions {
            dims: self.dims.clone(),
            input_shapes: self.input_shapes.clone(),
            input_values: self.input_values.clone(),
            random_weights: self.random_weights,
        }
    }
}

/// The part of a model that runs on the host, before or after the chip.
#[derive(Debug, Clone)]
pub struct HostPart {
    /// A whole ONNX file.
    pub onnx: Vec<u8>,
    /// The distinct operators in it.
    pub operators: Vec<String>,
    pub multiply_adds: u64,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut model = f.debug_struct("Model");
        model.field("name", &self.name).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

impl Model {
    /// Reads an ONNX file, and its external data if it has any.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path, options).at(|| path.display().to_string())
    }

    fn read(path: &Path, options: &LoadOptions) -> Result<Self> {
        options.monitor.check()?;
        let mut notices = Vec::new();
        let mut original = Onnx::read(path, &options.for_reading(), &mut notices)?;
        quantized::expand(&mut original)?;
        import::settle_casts(&mut original);
        let maps = original.maps.clone();
        let model = Self::import(path, original, options, notices);
        maps.release();
        maps.require_unchanged().and(model)
    }

    fn import(
        path: &Path,
        mut original: Onnx,
        options: &LoadOptions,
        mut notices: Vec<String>,
    ) -> Result<Self> {
        let pairs = pairing::pairs(&original, options, &mut notices)?;
        original.mark_sliding_caches(pairs.iter().map(|pair| &pair.input));
        let is_calibrated = options.calibration.is_some() || !options.calibrated.ranges.is_empty();
        let settings = import::Settings {
            is_calibrated,
            precision: Precision::Bytes,
            prepares_floats: false,
            ranges: &options.calibrated.ranges,
            state: &pairs,
            monitor: &options.monitor,
        };
        let decoding::Prepared { onnx: original, lowered, stepping } =
            decoding::prepare(original, settings, options)?;
        let imported = lowered.imported;
        let precision = lowered.precision;
        let inputs = || original.inputs.iter();
        let model = Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            graph: imported.graph,
            inputs: inputs().map(|input| (input.name.clone(), input.shape.clone())).collect(),
            outputs: original.outputs.clone(),
            host_before: imported.host_before,
            host_after: imported.host_after,
            state: imported.state,
            stepping,
            numerics: Numerics::Ideal,
            weight_bits: None,
            pinned_bits: None,
            unrounded: None,
            calibrated: Calibrated::default(),
            samples: Arc::default(),
            input_types: inputs().map(|input| (input.name.clone(), input.kind)).collect(),
            notices,
            rounding_notices: 0,
            original,
        };
        match precision {
            Some(precision) => model.quantized(options, precision),
            None => Ok(model),
        }
    }

    /// What was assumed while loading, for the user to read.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub(crate) fn fixed_inputs(&self) -> &BTreeMap<String, FixedInput> {
        &self.original.fixed_inputs
    }

    pub(crate) fn is_state_output(&self, name: &str) -> bool {
        self.state.iter().any(|pair| pair.output == name)
    }

    pub(crate) fn maps(&self) -> Maps {
        self.original.maps.clone()
    }

    fn wanted_inputs(&self) -> Wanted<'_> {
        let used = self.original.used_names();
        let unread =
            self.inputs.keys().filter(|name| !used.contains(name.as_str())).cloned().collect();
        Wanted { shapes: &self.inputs, unread }
    }

    pub(crate) fn input_types(&self) -> &BTreeMap<String, DataType> {
        &self.input_types
    }

    /// The model's outputs and the `extra` tensors, computed from the original nodes.
    pub(crate) fn reference(&self, inputs: &Arrays, extra: &[String]) -> Result<Arrays> {
        self.interpret(Request { inputs, extra, replaced: None })
    }

    /// The same, were the tensors of `replaced` to have these values.
    pub(crate) fn reference_from(
        &self,
        inputs: &Arrays,
        extra: &[String],
        replaced: &Arrays,
    ) -> Result<Arrays> {
        self.interpret(Request { inputs, extra, replaced: Some(replaced) })
    }

    /// The model has been imported, so a failure here is no fault of its file.
    fn interpret(&self, request: Request) -> Result<Arrays> {
        let outcome = interpreter::run(&self.original, request).map_err(|error| match error {
            Error::Invalid(cause) | Error::Unsupported(cause) => Error::Unsupported(format!(
                "pimc's reference cannot compute the model, so the bundle is not verified: {cause}"
            )),
            other => other,
        });
        self.original.maps.require_unchanged().and(outcome)
    }
}
