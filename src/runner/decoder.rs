//! Greedy decoding: the host picks each token, and makes the mask and the position of the next step.

use super::accuracy::argmax;
use super::{Runner, SequenceState};
use crate::tokens::{LOGITS, TokenInputs, mask_of_empty_places, scores};
use pimc_base::tensor::{ArrayData, Arrays};
use pimc_base::{Error, Result};
use pimc_bundle::{Decoding, Role};
use pimc_sim::Run;

/// A sequence of tokens that is under way.
pub struct Decoder<'a> {
    runner: &'a Runner,
    run: Run<'a>,
    inputs: TokenInputs<'a>,
    pub state: SequenceState,
}

impl Runner {
    /// What each input of a step means. Refuses a bundle whose steps are known to be wrong.
    pub fn decoding(&self) -> Result<Decoding> {
        self.manifest().decoding.clone().map_or_else(|| self.infer_decoding(), Ok)
    }

    /// Checks steps whose inputs the user gives. They may overflow the cache only with
    /// `sliding_window`, or if they bring their own masks. Gives a notice if such a mask shows a
    /// place of the cache that holds no token yet.
    pub fn check_steps(
        &self,
        start: &SequenceState,
        steps: &[Arrays],
        sliding_window: bool,
    ) -> Result<Option<String>> {
        let decoding = self.decoding()?;
        let per_step = self.entries_per_step();
        if !sliding_window && decoding.masks().is_empty() {
            start.require_room(&decoding, steps.len().saturating_mul(per_step))?;
        }
        if decoding.window.is_none() || start.lacks_position {
            return Ok(None);
        }
        Ok(steps.iter().enumerate().find_map(|(index, step)| {
            let name =
                mask_of_empty_places(&decoding, step, start.progress.after(index * per_step))?;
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
                scores.rchunks(words).next().and_then(|last| argmax(last.iter().copied()))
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

    /// Runs one step on a single token. If it fails, the state stays as it was.
    pub fn feed(&mut self, token: i64) -> Result<()> {
        self.inputs.require_one_token()?;
        self.feed_all(&[token])
    }

    /// The same on all the tokens that a step takes, one sequence after another.
    pub fn feed_all(&mut self, tokens: &[i64]) -> Result<()> {
        let progress = self.state.progress;
        let mut step = self.inputs.step_of(tokens, progress);
        step.extend(self.state.arrays.clone());
        let run = Run { earlier: progress.position, ..self.run };
        let result = match self.runner.run(&[step], run) {
            Ok(mut results) => results.remove(0),
            // The bundle has been read, so it is the token or the position that its tables lack.
            Err(Error::Invalid(cause)) => {
                let token = Vec::from_iter(tokens.iter().map(i64::to_string)).join(",");
                return Err(Error::Usage(format!(
                    "the model cannot take token {token} at position {}: {cause}",
                    progress.position
                )));
            }
            Err(other) => return Err(other),
        };
        let logits = Some(scores(result.outputs)?);
        self.state = SequenceState { logits, ..self.state.after(1, result.state, self.runner) };
        Ok(())
    }
}
