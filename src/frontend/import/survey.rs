//! The shapes and the constants that an import finds, without its graph.

use super::tensors::Slot;
use super::{Importer, Settings};
use crate::frontend::builder::Value;
use pimc_base::Result;
use pimc_onnx::Onnx;
use rustc_hash::FxHashMap;

pub struct Survey {
    /// Only those that hold for every input.
    pub shapes: FxHashMap<String, Vec<usize>>,
    pub constants: FxHashMap<String, Value>,
}

/// `onnx` is unrolled.
pub fn survey(onnx: &Onnx, settings: Settings) -> Result<Survey> {
    let mut importer = Importer::new(onnx, settings)?;
    onnx.nodes.iter().try_for_each(|node| importer.step(node))?;
    let tensors = importer.tensors;
    let shape = |name: &String| Some((name.clone(), tensors.shape(name)?.to_vec()));
    let shapes = tensors.slots.keys().filter_map(shape).collect();
    let constant = |(name, slot)| match slot {
        Slot::Value(value) if value.is_constant() => Some((name, value)),
        _ => None,
    };
    Ok(Survey { shapes, constants: tensors.slots.into_iter().filter_map(constant).collect() })
}
