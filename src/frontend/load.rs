//! The steps from a file to a [`Model`].

use super::decoding::{self, CheckedModel};
use super::import::{self, ImportOptions};
use super::nominal::Source;
use super::numerics::RealModel;
use super::state_names::StateNames;
use super::{Calibrated, LoadOptions, Model, language, quantized, state_names};
use crate::graph::quantize::Precision;
use pimc_base::error::Context;
use pimc_base::{Result, usage};
use pimc_bundle::Numerics;
use pimc_onnx::Onnx;
use std::path::Path;
use std::sync::Arc;

impl Model {
    /// Reads an ONNX file, and its external data if it has any. The file may be one of
    /// [`LoadOptions::memory`].
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        read(path, options).at(|| path.display().to_string())
    }
}

fn read(path: &Path, options: &LoadOptions) -> Result<Model> {
    options.monitor.check()?;
    let options = &options.with_text_tokenized(path)?;
    let mut notices = Vec::new();
    let mut onnx = match options.memory.bytes(path)? {
        Some(bytes) => Onnx::decode(bytes, &options.for_reading(), &mut notices)?,
        None => Onnx::read(path, &options.for_reading(), &mut notices)?,
    };
    quantized::expand(&mut onnx)?;
    import::settle_casts(&mut onnx);
    from_file(path, onnx, options, notices)
}

/// `onnx` has been read from `path`, and its quantized operators spelled out.
pub(super) fn from_file(
    path: &Path,
    mut onnx: Onnx,
    options: &LoadOptions,
    notices: Vec<String>,
) -> Result<Model> {
    if options.last_scores {
        language::keep_last_scores(&mut onnx)?;
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
    let maps = onnx.maps.clone();
    let model = from_onnx(name, onnx, options, notices);
    maps.release();
    // A file that changed while it was mapped explains any other error, so it is reported first.
    maps.require_unchanged().and(model)
}

pub(super) fn import_options<'a>(
    options: &'a LoadOptions,
    state: &'a [StateNames],
) -> ImportOptions<'a> {
    ImportOptions {
        is_calibrated: options.calibration.is_some()
            || options.calibrated.is_nominal
            || !options.calibrated.ranges.is_empty(),
        precision: Precision::EightBit,
        prepares_floats: false,
        stored_ranges: &options.calibrated.ranges,
        state,
        monitor: &options.monitor,
    }
}

pub(super) fn from_onnx(
    name: String,
    mut onnx: Onnx,
    options: &LoadOptions,
    mut notices: Vec<String>,
) -> Result<Model> {
    let source = Source::new(&onnx, options, &notices);
    let pairs = state_names::pairs(&onnx, options, &mut notices)?;
    onnx.mark_sliding_caches(pairs.iter().map(|pair| &pair.input));
    if options.last_scores && pairs.is_empty() {
        usage!("--last-scores needs --state");
    }
    let settings = import_options(options, &pairs);
    let CheckedModel { onnx, real, stepping } = decoding::prepare(onnx, settings, options)?;
    let RealModel { imported, precision } = real;
    let inputs = || onnx.inputs.iter();
    let model = Model {
        name,
        inputs: inputs().map(|input| (input.name.clone(), input.shape.clone())).collect(),
        input_types: inputs().map(|input| (input.name.clone(), input.kind)).collect(),
        outputs: onnx.outputs.clone(),
        original: onnx,
        graph: imported.graph,
        host_before: imported.host_before,
        host_after: imported.host_after,
        state: imported.state,
        context: imported.context,
        stepping,
        experts: imported.experts,
        numerics: Numerics::Ideal,
        weight_bits: None,
        pinned_bits: None,
        calibrated: Calibrated::default(),
        samples: Arc::default(),
        unrounded: None,
        source: None,
        notices,
        rounding_notices: 0,
    };
    match precision {
        Some(precision) if options.has_other_shapes => {
            let calibrated = options.calibrated.extended_to(&model.graph);
            model.into_int8(&LoadOptions { calibrated, ..options.clone() }, precision)
        }
        Some(precision) => model.into_int8(options, precision),
        None => Ok(Model { source: source.map(Arc::new), ..model }),
    }
}
