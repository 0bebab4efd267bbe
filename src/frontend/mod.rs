//! ONNX in and out: the only place that names tract or protobuf types.

#[macro_use]
mod errors;

mod builder;
mod import;
mod indexing;
mod onnx;
mod operators;
mod quantized;
mod reference;
mod tract;

pub use onnx::Maps;
pub use onnx::write_filled;
pub use operators::{Support, supported};

use crate::Result;
use crate::bundle::Numerics;
use crate::graph::quantize::Ranges;
use crate::graph::{self, Graph};
use crate::npy::Wanted;
use crate::tensor::{Array, ArrayData, Arrays, DataType};
use errors::Context;
use onnx::Onnx;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// An ONNX model with concrete shapes, ready to compile.
pub struct Model {
    /// The file's name, without its extension.
    pub(crate) name: String,
    pub(crate) graph: Graph,
    /// The model's inputs, each with the shape compiled for.
    pub(crate) inputs: BTreeMap<String, Vec<usize>>,
    pub(crate) outputs: Vec<String>,
    pub(crate) host_before: Option<HostPart>,
    pub(crate) host_after: Option<HostPart>,
    pub(crate) numerics: Numerics,
    /// What calibration found, if there was any.
    pub(crate) ranges: Ranges,
    input_types: BTreeMap<String, DataType>,
    notices: Vec<String>,
    /// The model as the file has it, for reference values.
    original: Onnx,
}

/// How to load a model. Start from [`LoadOptions::default`] and set fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Values for symbolic dimensions, by name.
    pub dims: BTreeMap<String, usize>,
    /// Whole shapes, by input name.
    pub input_shapes: BTreeMap<String, Vec<usize>>,
    /// The seed with which to fill a model that is stored without its weights.
    pub random_weights: Option<u64>,
    /// Without one: `Int8` for a quantized or calibrated model, and otherwise `Ideal`.
    pub numerics: Option<Numerics>,
    /// An `.npy` or `.npz` file of typical inputs, from which a float model is quantized.
    pub calibration: Option<PathBuf>,
    /// What an earlier calibration found, in place of its samples.
    pub(crate) ranges: Ranges,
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
        let mut notices = Vec::new();
        let mut original = Onnx::read(path, options, &mut notices)?;
        quantized::expand(&mut original)?;
        let imported = import::import(&original)?;
        let float_only = quantized::float_only_nodes(&original, &imported.graph);
        let inputs = || original.inputs.iter();
        let model = Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            graph: graph::simplify(imported.graph)?,
            inputs: inputs().map(|input| (input.name.clone(), input.shape.clone())).collect(),
            outputs: original.outputs.clone(),
            host_before: imported.host_before,
            host_after: imported.host_after,
            numerics: Numerics::Ideal,
            ranges: Ranges::new(),
            input_types: inputs().map(|input| (input.name.clone(), input.kind)).collect(),
            notices,
            original,
        };
        let model = model.with_numerics(options, &float_only)?;
        model.original.maps.release();
        Ok(model)
    }

    /// What was assumed while loading, for the user to read.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub(crate) fn maps(&self) -> Maps {
        self.original.maps.clone()
    }

    fn wanted_inputs(&self) -> Wanted<'_> {
        let mut unread: BTreeSet<_> = self.inputs.keys().cloned().collect();
        let read = self.original.nodes.iter().flat_map(onnx::NodeExt::reads);
        read.for_each(|name| _ = unread.remove(name));
        Wanted { shapes: &self.inputs, unread }
    }

    pub(crate) fn input_types(&self) -> &BTreeMap<String, DataType> {
        &self.input_types
    }

    /// The model's outputs and the `extra` tensors, computed by tract from the original nodes.
    pub(crate) fn reference(&self, inputs: &Arrays, extra: &[String]) -> Result<Arrays> {
        reference::run(&self.original, inputs, extra).at(|| "reference".into())
    }
}

/// The outputs of a host part. Arrays that it does not take are ignored.
pub fn run_host(onnx: &[u8], known: &Arrays) -> Result<Arrays> {
    let part = Onnx::from_bytes(onnx.to_vec().into());
    part.and_then(|part| reference::run(&part, known, &[])).at(|| "host part".into())
}

/// The names of the arrays that a host part takes.
pub fn host_inputs(onnx: &[u8]) -> Result<Vec<String>> {
    let part = Onnx::from_bytes(onnx.to_vec().into()).at(|| "host part".into())?;
    Ok(part.inputs.into_iter().map(|input| input.name).collect())
}
