//! A language model's files, as the models that a generation needs.
//!
//! An exporter leaves every size open, and splits an encoder-decoder in a way that suits a CPU. So
//! the files are read once, and each model is cut from them.
//!
//! | Module | Job |
//! |---|---|
//! | `step` | Finds what each open size of a decoder means, and gives them values |
//! | `encoder` | Joins an encoder to the layers that make the keys and values of cross-attention |
//! | `last_scores` | Leaves out the scores of all positions but the last |
//! | `blocks` | Finds the block that a decoder repeats, and leaves some of them out |
//! | `dataflow` | Which tensors depend on an input |

mod blocks;
mod dataflow;
mod encoder;
mod last_scores;
mod step;

pub use blocks::Blocks;
pub use encoder::EncoderFile;
pub(super) use last_scores::keep_last_scores;
pub use step::{StepFile, StepSizes};

use super::{LoadOptions, import, quantized};
use pimc_base::Result;
use pimc_base::error::Context;
use pimc_base::tensor::DataType;
use pimc_onnx::{Onnx, ReadOptions};
use std::path::Path;

/// Reads a file with 1 for each size that it leaves open.
fn read_unsized(path: &Path, options: &LoadOptions) -> Result<Onnx> {
    options.monitor.check()?;
    let reading = ReadOptions {
        random_weights: options.random_weights,
        sizes_later: true,
        ..Default::default()
    };
    let read = || {
        let mut notices = Vec::new();
        let mut onnx = Onnx::read(path, &reading, &mut notices)?;
        options.monitor.notices(notices);
        quantized::expand(&mut onnx)?;
        import::settle_casts(&mut onnx);
        Ok(onnx)
    };
    read().at(|| path.display().to_string())
}

/// The input by which a merged decoder chooses between its first step and the later ones.
fn branch_switch(onnx: &Onnx) -> Option<String> {
    let mut flags = onnx.inputs.iter().filter(|input| input.kind == DataType::Bool);
    flags.find(|input| input.name.contains("use_cache")).map(|input| input.name.clone())
}

/// Makes constants of the masks over an encoder's input, which has no padding here.
fn fix_masks(onnx: &mut Onnx, is_over_source: impl Fn(&str) -> bool) -> Result<()> {
    let names = onnx.inputs.iter().map(|input| input.name.clone());
    let masks = Vec::from_iter(names.filter(|name| name.contains("mask") && is_over_source(name)));
    onnx.fix_inputs(&masks.iter().map(|name| (&**name, 1.0)).collect())
}
