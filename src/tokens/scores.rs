//! The scores of the next token.

use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Result};

pub const LOGITS: &str = "logits";

/// Takes them out of a step's outputs.
pub fn scores(mut outputs: Arrays) -> Result<Array> {
    let names = Vec::from_iter(outputs.keys().cloned());
    let name = if let [only] = &names[..] { only } else { LOGITS };
    outputs.remove(name).ok_or_else(|| {
        Error::Usage(format!(
            "a language model needs one output, or one named {LOGITS}, but the model has {names:?}"
        ))
    })
}
