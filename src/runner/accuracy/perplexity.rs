//! A language model's perplexity: e to the mean of −ln p, where p is the probability that it gives
//! each token of a text but the first.
//!
//! A cache holds only so many tokens. So the text is fed in consecutive *windows* of that many, each
//! from an empty cache and from position 0. Every step predicts the text's next token.

use super::Score;
use crate::runner::Runner;
use crate::tokens::{SequencePosition, TokenInputs, scores};
use pimc_base::tensor::{ArrayData, Arrays};
use pimc_base::{Error, Monitor, Result, usage};
use pimc_sim::Run;
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Steps for one execution. Their scores are held meanwhile.
const STEPS_AT_ONCE: usize = 64;
/// Windows for one execution, where they can go together. Each has its own caches meanwhile.
const WINDOWS_AT_ONCE: usize = 8;

/// A text on its way through a bundle.
struct Reading<'a> {
    runner: &'a Runner,
    inputs: TokenInputs<'a>,
    tokens: &'a [i64],
    run: Run<'a>,
    monitor: &'a Monitor,
    done: AtomicUsize,
}

impl Runner {
    pub fn perplexity(&self, tokens: &[i64], run: Run, monitor: &Monitor) -> Result<Score> {
        if !self.has_state() {
            usage!(
                "perplexity needs a language model that takes one token a step; compile it with \
                 --state auto"
            );
        }
        let &[_, _, ..] = tokens else {
            usage!("perplexity needs at least 2 tokens, since the first is not predicted");
        };
        let decoding = self.decoding()?;
        let shapes = &self.manifest().model_inputs;
        let inputs = TokenInputs::new(&decoding.inputs, shapes, &mut Arrays::new())?;
        if inputs.tokens_per_step()? > 1 {
            usage!(
                "perplexity feeds one token a step; compile with a batch and a sequence length of 1"
            );
        }
        let reading = Reading { runner: self, inputs, tokens, run, monitor, done: 0.into() };
        let count = tokens.len() - 1;
        let window = decoding.window.unwrap_or(count).clamp(1, count);
        let starts = Vec::from_iter((0..count).step_by(window));
        let surprises: Vec<_> = if self.carries_all_state() {
            starts.chunks(WINDOWS_AT_ONCE).map(|some| reading.side_by_side(some, window)).collect()
        } else {
            // Each execution has its own copy of faulty cells, which may take gigabytes.
            let together = if run.arithmetic.is_some() { usize::MAX } else { 1 };
            let alone = |&start: &usize| reading.alone(start, window.min(count - start));
            starts.par_iter().with_min_len(together).map(alone).collect()
        };
        let total = surprises.into_iter().sum::<Result<f64>>()?;
        // JSON has no infinity.
        let value = libm::exp(total / count as f64).min(f64::MAX);
        Ok(Score { value, count, threshold: None })
    }
}

impl Reading<'_> {
    /// The sum of −ln p over one window.
    fn alone(&self, start: usize, length: usize) -> Result<f64> {
        let mut state = Arrays::new();
        let mut total = 0.0;
        for first in (0..length).step_by(STEPS_AT_ONCE) {
            let positions = first..length.min(first + STEPS_AT_ONCE);
            let mut steps = Vec::from_iter(positions.clone().map(|at| self.step(start, at)));
            steps[0].append(&mut state);
            let run = Run { earlier: start + first, ..self.run };
            let results = self.runner.run(&steps, run).map_err(blame_text)?;
            for (result, position) in results.into_iter().zip(positions) {
                total += self.surprise(start + position, result.outputs)?;
                state = result.state;
            }
        }
        Ok(total)
    }

    /// The same over several windows, which take each step together. A chip that carries its state
    /// through the host is opened and programmed for every step, and they share that.
    fn side_by_side(&self, starts: &[usize], window: usize) -> Result<f64> {
        let count = self.tokens.len() - 1;
        let mut states = vec![self.runner.first_state(None); starts.len()];
        let mut total = 0.0;
        for position in 0..window.min(count - starts[0]) {
            let open = starts.iter().take_while(|&&start| start + position < count);
            let step = |(&start, mut state): (&usize, Arrays)| {
                state.extend(self.step(start, position));
                state
            };
            let steps = open.zip(std::mem::take(&mut states)).map(step).collect();
            let run = Run { earlier: self.done.load(Ordering::Relaxed), ..self.run };
            let results = self.runner.step_each(steps, run).map_err(blame_text)?;
            for (result, start) in results.into_iter().zip(starts) {
                total += self.surprise(start + position, result.outputs)?;
                states.push(result.state);
            }
        }
        Ok(total)
    }

    /// The inputs at this position of the window that has this start.
    fn step(&self, start: usize, position: usize) -> Arrays {
        self.inputs.step(self.tokens[start + position], SequencePosition::default().after(position))
    }

    /// −ln p of the token after the text's `nth`, from the outputs of that one's step.
    fn surprise(&self, nth: usize, outputs: Arrays) -> Result<f64> {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.monitor.progress("tokens", done, self.tokens.len() - 1)?;
        surprise_at(self.tokens[nth + 1], outputs)
    }
}

/// The bundle has been read, so it is a token or a position that its tables lack.
fn blame_text(error: Error) -> Error {
    match error {
        Error::Invalid(cause) => Error::Usage(format!(
            "the model cannot take this text; is it from the model's own tokenizer? {cause}"
        )),
        other => other,
    }
}

/// −ln of the probability that a step's scores give this token.
fn surprise_at(token: i64, outputs: Arrays) -> Result<f64> {
    let scores = match scores(outputs)?.data {
        ArrayData::F32(scores) if scores.len() > 1 => scores,
        _ => usage!("perplexity needs a score for each word, which the model does not give"),
    };
    let Some(&own) = scores.get(token as usize) else {
        usage!("token {token} is not one of the model's {} words", scores.len());
    };
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f64 = scores.iter().map(|score| f64::from(libm::expf(score - highest))).sum();
    let surprise = libm::log(sum) + f64::from(highest - own);
    if surprise.is_nan() {
        return Err(Error::Check("the model's scores hold a NaN".into()));
    }
    Ok(surprise)
}
