//! Runs a language model's real graph over a text, a token at a time.
//!
//! A step's inputs hold whole caches, so the steps of a text are too many to keep. Each is shown to the
//! survey as it passes, and only a short stretch is kept as samples.

use crate::frontend::int8::bench::work;
use crate::frontend::int8::samples::CalibrationSamples;
use crate::frontend::int8::survey::Survey;
use crate::frontend::{Model, StateStream};
use crate::graph::{Evaluator, Graph};
use crate::tokens::SequencePosition;
use pimc_base::error::Context;
use pimc_base::npy::ArraySource;
use pimc_base::{Monitor, Result};
use std::ops::Range;

/// As many tokens are read as this much [`work`] pays for, and at least this many.
const TEXT_WORK: f64 = 2e10;
const FEWEST_TOKENS: usize = 512;
/// The same for the steps that are kept.
const STRETCH_WORK: f64 = 1e9;
const SHORTEST_STRETCH: usize = 4;
/// The largest values come with a sequence's first token, and differ with that token. So this many
/// more of the text's tokens are each tried as a first.
const FIRST_TOKENS: usize = 16;

/// A text, and where it comes from.
pub struct Text<'a> {
    pub tokens: Vec<i64>,
    pub source: &'a ArraySource,
}

/// Shows the text to the survey in windows, each from an empty cache. Gives the steps that are kept.
pub fn survey(
    model: &Model,
    real: &Graph,
    text: &Text,
    survey: &mut Survey,
    monitor: &Monitor,
) -> Result<CalibrationSamples> {
    let inputs = model.token_inputs()?.expect("only a model that takes tokens reads a text");
    let affordable = |budget: f64, least: usize| ((budget / work(real)) as usize).max(least);
    let tokens = &text.tokens[..text.tokens.len().min(affordable(TEXT_WORK, FEWEST_TOKENS))];
    let window = model.window().unwrap_or(usize::MAX).min(tokens.len());
    let stretch = middle(window, affordable(STRETCH_WORK, SHORTEST_STRETCH));
    let firsts = tokens.chunks(1).skip(1).step_by(tokens.len().div_ceil(FIRST_TOKENS));
    let windows = Vec::from_iter(tokens.chunks(window).chain(firsts));
    let total = windows.iter().map(|window| window.len()).sum();

    let evaluator = Evaluator::new(real);
    let mut kept = Vec::new();
    let mut done = 0;
    for window in windows {
        let mut stream = StateStream::new(model);
        for (position, &token) in window.iter().enumerate() {
            let label = || format!("token {token} at position {position}, of {}", text.source);
            let step =
                stream.inputs(&inputs.step(token, SequencePosition::default().after(position)));
            let known = model.run_host_before(&step).at(label)?;
            let values = evaluator.run(&known).at(label)?;
            survey.add_token(&values, position + 1 == window.len(), label)?;
            stream.advance(model.run_host_after(known, real.output_arrays(&values)).at(label)?);
            if stretch.contains(&done) {
                kept.push(step);
            }
            done += 1;
            monitor.progress("calibration tokens", done, total)?;
        }
    }
    CalibrationSamples::of_stream(model, kept, text.source)
}

/// At most `count` steps from the middle of a window, where a mask both shows and hides places.
fn middle(window: usize, count: usize) -> Range<usize> {
    let start = window.saturating_sub(count) / 2;
    start..window.min(start + count)
}
