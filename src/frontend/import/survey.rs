//! The shapes and the constants that an import finds, without its graph.

use super::tensors::Binding;
use super::{ImportOptions, Importer};
use crate::frontend::builder::Value;
use pimc_base::Result;
use pimc_onnx::Onnx;
use rustc_hash::FxHashMap;

pub struct ShapeSurvey {
    /// Only those that are the same for every input.
    pub shapes: FxHashMap<String, Vec<usize>>,
    pub constants: FxHashMap<String, Value>,
}

/// `onnx` must be [`unrolled`](super::unrolled).
pub fn survey(onnx: &Onnx, settings: ImportOptions) -> Result<ShapeSurvey> {
    let mut importer = Importer::new(onnx, settings)?;
    onnx.nodes.iter().try_for_each(|node| importer.step(node))?;
    let tensors = importer.tensors;
    let shape = |name: &String| Some((name.clone(), tensors.shape(name)?.to_vec()));
    let shapes = tensors.bindings.keys().filter_map(shape).collect();
    let constant = |(name, binding)| match binding {
        Binding::Value(value) if value.is_constant() => Some((name, value)),
        _ => None,
    };
    Ok(ShapeSurvey {
        shapes,
        constants: tensors.bindings.into_iter().filter_map(constant).collect(),
    })
}
