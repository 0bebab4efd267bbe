//! A file of token ids.

use pimc_base::npy::ArraySource;
use pimc_base::tensor::{Array, ArrayData, Arrays};
use pimc_base::{Error, Result, npy};

pub const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";

/// One row of token ids, as a tokenizer gives it.
pub struct Prompt {
    /// Without those that its mask hides.
    pub tokens: Vec<i64>,
    /// The file's other arrays.
    pub others: Arrays,
}

impl Prompt {
    /// From a file's `input_ids`, or its only array.
    pub fn read(source: &ArraySource) -> Result<Self> {
        let refuse = |cause: String| Error::Usage(format!("{source}: {cause}"));
        let mut arrays = npy::read_named(source, |_| true)?;
        let ids = if arrays.len() == 1 {
            arrays.pop_first().map(|(_, only)| only)
        } else {
            arrays.remove(IDS)
        };
        let Array { shape, data } = ids.ok_or_else(|| refuse(format!("has no array {IDS}")))?;
        if shape.iter().filter(|&&size| size > 1).count() > 1 {
            return Err(refuse(format!(
                "a prompt is one row of token ids, but this has the shape {shape:?}"
            )));
        }
        let mut tokens = match data {
            ArrayData::I64(tokens) if tokens.iter().all(|&token| token >= 0) => tokens,
            _ => return Err(refuse("token ids must be integers, from 0 up".into())),
        };
        if let Some(mask) = arrays.remove(MASK) {
            if mask.shape != shape {
                return Err(refuse(format!(
                    "{MASK} has the shape {:?}, and the tokens {shape:?}",
                    mask.shape
                )));
            }
            tokens = tokens
                .into_iter()
                .zip(&*mask.to_f32())
                .filter(|(_, open)| **open != 0.0)
                .map(|(token, _)| token)
                .collect();
        }
        Ok(Self { tokens, others: arrays })
    }
}
