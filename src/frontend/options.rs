//! What a caller can say about how a model is loaded.

use super::Calibrated;
use pimc_base::{MemoryFiles, Monitor};
use pimc_bundle::Numerics;
use pimc_onnx::ReadOptions;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How to load a model. Start from [`LoadOptions::default`] and set fields.
///
/// It can be serialized, less its monitor and its files in memory, so that a study can send it to
/// another process.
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
    /// Without one: `Int8` for a quantized or calibrated model and on a physical chip, and otherwise
    /// `Ideal`.
    pub numerics: Option<Numerics>,
    /// An `.npy` or `.npz` file of typical inputs, from which a float model is quantized. For a
    /// language model it may be a `.txt` file, which the `tokenizer.json` beside the model reads.
    #[serde(with = "pimc_base::os_path::optional")]
    pub calibration: Option<PathBuf>,
    /// The bits of a weight under `Int8`, from 2 to 8. Without them: 8, or 4 where the model has those.
    pub weight_bits: Option<u32>,
    /// The input rows of a layer whose weights share a scale, if those have fewer than 8 bits; or 0
    /// for all rows. Without it: a model's own blocks, 128 for a language model, and otherwise all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_group: Option<u32>,
    /// Inputs, each with the output that becomes it for the next sample.
    pub state: Vec<(String, String)>,
    /// Whether names such as `past` and `present`, or `h0` and `hn`, make such pairs too.
    pub auto_state: bool,
    /// Whether a language model with state scores only its last position, as a prefill needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last_scores: bool,
    /// Stands in for the model's file, or that of `calibration`, if it has one of that name. In a
    /// study, it does so for any file of the model's settings.
    #[serde(skip)]
    pub memory: MemoryFiles,
    /// Hears the progress of loading, and can cancel it.
    #[serde(skip)]
    pub monitor: Monitor,
    /// Whether its steps are already known to be right with caches of a fixed length, and with no
    /// counter. They are then not tried out.
    #[serde(skip)]
    pub(crate) skips_trials: bool,
    /// The folder with the tokenizer for a text, if the model has been copied away from it.
    #[serde(skip)]
    pub(crate) tokenizer: Option<PathBuf>,
    /// Whether `calibrated` is of the model in other shapes.
    #[serde(skip)]
    pub(crate) has_other_shapes: bool,
    /// What an earlier calibration found, in place of its samples.
    #[serde(skip)]
    pub(crate) calibrated: Calibrated,
}

impl LoadOptions {
    pub(super) fn for_reading(&self) -> ReadOptions {
        ReadOptions {
            dims: self.dims.clone(),
            input_shapes: self.input_shapes.clone(),
            input_values: self.input_values.clone(),
            random_weights: self.random_weights,
            sizes_later: false,
        }
    }
}
