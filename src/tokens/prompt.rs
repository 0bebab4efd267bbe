//! A file of token ids.

use pimc_base::npy::ArraySource;
use pimc_base::tensor::{Array, ArrayData, Arrays};
use pimc_base::{Error, Result, npy, usage};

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
        let (mut rows, others) = Self::read_rows(source)?;
        if rows.len() > 1 {
            let shape = [rows.len(), rows.iter().map(Vec::len).fold(0, usize::max)];
            usage!("{source}: a prompt is one row of token ids, but this has the shape {shape:?}");
        }
        Ok(Self { tokens: rows.pop().unwrap_or_default(), others })
    }

    /// The same with a row for each sequence. Gives those, and the file's other arrays.
    pub fn read_rows(source: &ArraySource) -> Result<(Vec<Vec<i64>>, Arrays)> {
        let refuse = |cause: String| Error::Usage(format!("{source}: {cause}"));
        let mut arrays = npy::read_named(source, |_| true)?;
        let ids = if arrays.len() == 1 {
            arrays.pop_first().map(|(_, only)| only)
        } else {
            arrays.remove(IDS)
        };
        let Array { shape, data } = ids.ok_or_else(|| refuse(format!("has no array {IDS}")))?;
        let tokens = match data {
            ArrayData::I64(tokens) if tokens.iter().all(|&token| token >= 0) => tokens,
            _ => return Err(refuse("token ids must be integers, from 0 up".into())),
        };
        let mask = arrays.remove(MASK);
        if let Some(mask) = mask.as_ref().filter(|mask| mask.shape != shape) {
            return Err(refuse(format!(
                "{MASK} has the shape {:?}, and the tokens {shape:?}",
                mask.shape
            )));
        }
        let mask = mask.as_ref().map(Array::to_f32);
        let length = shape.iter().copied().rfind(|&size| size > 1).unwrap_or(1);
        let row = |start: usize| {
            let shown = (start..start + length)
                .filter(|&at| mask.as_ref().is_none_or(|own| own[at] != 0.0));
            shown.map(|at| tokens[at]).collect()
        };
        Ok(((0..tokens.len()).step_by(length).map(row).collect(), arrays))
    }
}
