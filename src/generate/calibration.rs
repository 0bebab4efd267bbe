//! Samples for a float model that is to be executed in integers, and was given none.
//!
//! The float model takes the prompt first, and the tokens that it passes through are the samples.

use super::phase::Job;
use super::plan::Plan;
use super::sequences;
use super::source::Source;
use crate::frontend::{LoadOptions, Model, StateStream};
use crate::tokens::{IDS, SequencePosition, TokenInputs, folder_of, read_text, scores};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Result, npy, usage};
use pimc_bundle::Numerics;
use std::path::Path;

const SAMPLES_FILE: &str = "the prompt and what follows it";
/// Each of an encoder-decoder's samples holds all of the encoder's results, so they are limited to
/// this many values.
const MOST_VALUES: usize = 1 << 26;

/// Of an encoder's samples that are cut from a text.
const MOST_ROWS: usize = 64;

pub const NOTICE: &str = "the ranges are calibrated on this prompt and the float model's own \
    answer, which flatters the integers; give --calibrate other text for a fair test";

/// Whether a model that was loaded as the user asked still lacks the ranges to be executed.
pub fn is_needed(job: &Job, model: &Model) -> bool {
    job.executes() && job.wants_integers() && model.numerics == Numerics::Ideal
}

pub fn use_samples(loading: &mut LoadOptions, samples: Arrays) {
    loading.memory.insert_arrays(SAMPLES_FILE, samples);
    loading.calibration = Some(SAMPLES_FILE.into());
}

/// A text as samples for an encoder whose input has this shape.
pub fn rows_of_text(job: &Job, path: &Path, shape: &[usize]) -> Result<Array> {
    let tokenizer = job.loading.tokenizer.as_deref().unwrap_or(folder_of(&job.checkpoint.step));
    let mut tokens = read_text(path, &[tokenizer], &job.loading.memory)?;
    let each: usize = shape.iter().product();
    let count = (tokens.len() / each).min(MOST_ROWS);
    if count == 0 {
        usage!("{} has {} tokens, and the encoder takes {each}", path.display(), tokens.len());
    }
    tokens.truncate(count * each);
    Ok(Array::integers([&[count], shape].concat(), tokens))
}

/// The steps by which a float decoder answers the prompt.
pub fn own_steps(
    job: &Job,
    model: &Model,
    source: &Source,
    plan: &Plan,
    mut context: Arrays,
) -> Result<Arrays> {
    let roles = model.decoding().expect("a step has state").inputs;
    let inputs = TokenInputs::new(&roles, &model.inputs, &mut context)?;
    let mut stream = StateStream::new(model);
    let mut steps = Vec::new();
    let mut first_tokens = Vec::new();
    sequences::complete(job, source, plan, 1, &mut |tokens| {
        let step = inputs.step_of(tokens, SequencePosition::default().after(first_tokens.len()));
        let outputs = stream.advance(model.reference(&stream.inputs(&step), &[])?);
        let values: usize = step.values().map(|array| array.shape.iter().product::<usize>()).sum();
        if steps.is_empty() || (steps.len() + 1) * values <= MOST_VALUES {
            steps.push(step);
        }
        first_tokens.push(tokens[0]);
        scores(outputs)
    })?;
    if source.is_encoded {
        return Ok(npy::stack(steps));
    }
    Ok([(IDS.into(), Array::integers(vec![first_tokens.len()], first_tokens))].into())
}
