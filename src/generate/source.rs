//! The model's first input, from whatever the user gave.

use super::phase::Job;
use super::{PromptSource, audio, chat};
use crate::frontend::EncoderFile;
use crate::tokens::{IDS, Prompt};
use pimc_base::limits::checked_elements;
use pimc_base::npy::{self, ArraySource};
use pimc_base::tensor::{Array, ArrayData};
use pimc_base::{Result, usage};

/// What a generation starts from, with a row for each sequence.
pub struct Source {
    /// Token ids, or a speech model's features.
    pub array: Array,
    /// Whether an encoder takes it, and not the decoder.
    pub is_encoded: bool,
}

impl Source {
    pub fn read(job: &Job, encoder: Option<&EncoderFile>) -> Result<Self> {
        let features = encoder.map(|own| &own.source).filter(|input| input.kind.is_float());
        let given = match (&job.request.prompt, features) {
            (PromptSource::Sound(path), Some(_)) => audio::features(job.checkpoint, path)?,
            (PromptSource::Arrays(file), Some(input)) => {
                let mut array = read_features(file, &input.name)?;
                if array.shape.len() + 1 == input.shape.len() {
                    array.shape.insert(0, 1);
                }
                array
            }
            (&PromptSource::Length(length), Some(input)) => {
                let size = |axis| {
                    if axis > 0 && input.symbol(axis).is_some() {
                        length
                    } else {
                        input.shape[axis]
                    }
                };
                let shape = Vec::from_iter((0..input.shape.len()).map(size));
                checked_elements(&shape)?;
                Array::zeros(shape)
            }
            (_, Some(input)) => {
                usage!(
                    "this model takes {}, and no text; give --input a .wav or an .npy",
                    input.name
                )
            }
            (prompt, None) => token_rows(job, prompt)?,
        };
        if given.shape.contains(&0) || given.shape.is_empty() {
            usage!("the prompt is empty");
        }
        let array = for_each_sequence(given, job.request.sequences)?;
        Ok(Self { array, is_encoded: encoder.is_some() })
    }

    pub fn sequences(&self) -> usize {
        self.array.shape[0]
    }

    /// The tokens of each sequence, or the frames of its features.
    pub fn length(&self) -> usize {
        self.array.shape[self.array.shape.len() - 1]
    }

    /// The decoder's own prompt, one sequence after another. Empty if an encoder takes it.
    pub fn prompt(&self) -> &[i64] {
        match &self.array.data {
            ArrayData::I64(tokens) if !self.is_encoded => tokens,
            _ => &[],
        }
    }
}

fn read_features(file: &ArraySource, name: &str) -> Result<Array> {
    let mut arrays = npy::read_named(file, |_| true)?;
    let only = if arrays.len() == 1 { arrays.pop_first().map(|(_, own)| own) } else { None };
    let array = only.or_else(|| arrays.remove(name));
    array.ok_or_else(|| file.invalid(format!("it has no array {name}")))
}

fn token_rows(job: &Job, prompt: &PromptSource) -> Result<Array> {
    let mut tokens = match prompt {
        PromptSource::Tokens(tokens) => tokens.clone(),
        PromptSource::Text(text) => job.require_tokenizer()?.encode(text)?,
        PromptSource::Chat(turn) => {
            job.require_tokenizer()?.encode_verbatim(&chat::wrapped(job.checkpoint, turn)?)?
        }
        &PromptSource::Length(length) => vec![0; length],
        PromptSource::Arrays(file) => {
            let rows = Prompt::read_rows(file)?.0;
            let length = rows.first().map_or(0, Vec::len);
            if rows.iter().any(|row| row.len() != length) {
                usage!("{file}: sequences go in step, so each row of {IDS} needs as many tokens");
            }
            return Ok(Array::integers(vec![rows.len(), length], rows.concat()));
        }
        PromptSource::Sound(path) => {
            usage!("{} is a sound, and this model takes tokens", path.display())
        }
    };
    if tokens.is_empty() {
        tokens.extend(job.checkpoint.config.bos_token_id);
    }
    Ok(Array::integers(vec![1, tokens.len()], tokens))
}

/// A single row stands for all sequences.
fn for_each_sequence(Array { mut shape, data }: Array, sequences: Option<usize>) -> Result<Array> {
    let rows = shape[0];
    let sequences = sequences.unwrap_or(rows);
    if rows != 1 && rows != sequences {
        usage!("the input has {rows} rows, and --sequences is {sequences}");
    }
    shape[0] = sequences;
    checked_elements(&shape)?;
    Ok(match data {
        ArrayData::I64(values) => Array::integers(shape, values.repeat(sequences / rows)),
        ArrayData::F32(values) => Array::floats(shape, values.repeat(sequences / rows)),
    })
}
