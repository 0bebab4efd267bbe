//! Greedy decoding: the host picks each token, and makes the mask and the position of the next step.

use super::state::LOGITS;
use super::{Runner, SequenceState};
use crate::tokens::TokenInputs;
use crate::tokens::mask_of_empty_places;
use pimc_base::tensor::{Array, ArrayData, Arrays};
use pimc_base::{Error, Result};
use pimc_bundle::{Decoding, Role};
use pimc_sim::Run;

pub struct Decoder<'a> {
    runner: &'a Runner,
    run: Run<'a>,
    inputs: TokenInputs<'a>,
    pub state: SequenceState,
}

impl Runner {
    /// Refuses a bundle whose steps are known to be wrong.
    pub fn decoding(&self) -> Result<Decoding> {
        self.manifest().decoding.clone().map_or_else(|| self.find_decoding(), Ok)
    }

    /// Refuses given steps that would drop tokens unasked. A mask among them has the length of the
    /// window, and so asks for it. Gives a notice if one shows a place that holds no token.
    pub fn check_steps(
        &self,
        start: &SequenceState,
        steps: &[Arrays],
        slides: bool,
    ) -> Result<Option<String>> {
        let decoding = self.decoding()?;
        let each = self.entries_per_step();
        if !slides && decoding.masks().is_empty() {
            start.require_room(&decoding, steps.len().saturating_mul(each))?;
        }
        if decoding.window.is_none() || start.lacks_position {
            return Ok(None);
        }
        Ok(steps.iter().enumerate().find_map(|(index, step)| {
            let name = mask_of_empty_places(&decoding, step, start.progress.after(index * each))?;
            Some(format!(
                "in step {index}, {name} shows places of the cache that hold no token yet; a cache \
                 that grows has its newest token last, so pad the mask on the left"
            ))
        }))
    }
}

impl<'a> Decoder<'a> {
    /// The inputs that are the same in every step are taken out of `given`.
    pub fn new(
        runner: &'a Runner,
        decoding: &'a Decoding,
        run: Run<'a>,
        state: SequenceState,
        given: &mut Arrays,
    ) -> Result<Self> {
        let inputs = TokenInputs::new(&decoding.inputs, &runner.manifest().model_inputs, given)?;
        if decoding.has(Role::Position) || decoding.window.is_some() {
            state.require_position()?;
        }
        Ok(Self { runner, run, inputs, state })
    }

    /// The likeliest token to follow those so far.
    pub fn next_token(&self) -> Result<i64> {
        let Some(logits) = &self.state.logits else {
            return Err(Error::Usage(format!(
                "--generate has nothing to follow; give --prompt, or a --state file that has {LOGITS}"
            )));
        };
        let best = match (&logits.data, logits.shape.last()) {
            (ArrayData::I64(chosen), _) => chosen.last().copied().filter(|&token| token >= 0),
            (ArrayData::F32(scores), Some(&words @ 2..)) => {
                scores.rchunks(words).next().and_then(first_largest)
            }
            _ => None,
        };
        let position = self.state.progress.position;
        best.ok_or_else(|| {
            Error::Check(format!(
                "the {LOGITS} for position {position} are no scores of words, or hold a NaN"
            ))
        })
    }

    /// Runs one step. If it fails, the state stays as it was.
    pub fn feed(&mut self, token: i64) -> Result<()> {
        let progress = self.state.progress;
        let mut step = self.inputs.step(token, progress);
        step.extend(self.state.arrays.clone());
        let result = self.runner.run(&[step], Run { earlier: progress.position, ..self.run });
        let result = result
            .map_err(|error| match error {
                // The bundle has been read, so it is the token or the position that its tables lack.
                Error::Invalid(cause) => Error::Usage(format!(
                    "the model cannot take token {token} at position {}: {cause}",
                    progress.position
                )),
                other => other,
            })?
            .remove(0);
        let logits = Some(scores(result.outputs)?);
        self.state = SequenceState { logits, ..self.state.after(1, result.state, self.runner) };
        Ok(())
    }
}

fn scores(mut outputs: Arrays) -> Result<Array> {
    let names = Vec::from_iter(outputs.keys().cloned());
    let name = if let [only] = &names[..] { only } else { LOGITS };
    outputs.remove(name).ok_or_else(|| {
        Error::Usage(format!(
            "--generate needs one output, or one named {LOGITS}, but the model has {names:?}"
        ))
    })
}

/// `None` if any is a NaN.
fn first_largest(scores: &[f32]) -> Option<i64> {
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let place = scores.iter().position(|&score| score == largest)?;
    scores.iter().all(|score| !score.is_nan()).then_some(place as i64)
}
