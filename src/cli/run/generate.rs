//! `pimc run --generate`.

use super::files::save;
use super::{Args, arithmetic};
use crate::cli::output;
use crate::runner::{Decoder, Runner, StateFile};
use crate::tokens::Prompt;
use pimc_base::Result;
use pimc_base::tensor::{Array, Arrays};
use pimc_sim::{Draw, Run};
use serde_json::json;

/// A step that fails, as one past the model's last position does, loses none of the earlier tokens.
pub fn run(runner: &Runner, args: &Args, count: usize, start: StateFile) -> anyhow::Result<()> {
    let Prompt { tokens: prompt, mut others } = prompt(args)?;
    let arithmetic = arithmetic(runner, args)?;
    let draw = Draw { seed: args.seed, ..Draw::default() };
    let run = Run { arithmetic: arithmetic.as_ref(), draw, ..Run::default() };
    let decoding = runner.decoding()?;
    let mut decoder = Decoder::new(runner, &decoding, run, start, &mut others)?;
    if !others.is_empty() {
        let names = Vec::from_iter(others.into_keys()).join(", ");
        output::notice(format_args!(
            "--generate makes masks and positions itself, and ignores {names}"
        ));
    }
    // The last token need only be fed for a state that is to go on.
    let fed = if args.steps.save_state.is_some() { count } else { count.saturating_sub(1) };
    let steps = prompt.len().saturating_add(fed);
    if !args.steps.sliding_window {
        decoder.state.require_room(&decoding, steps)?;
    }

    let progress = output::progress(steps);
    let mut tokens = Vec::new();
    progress.wrap_iter(prompt.into_iter()).try_for_each(|token| decoder.feed(token))?;
    let outcome = progress.wrap_iter(0..count).try_for_each(|nth| {
        tokens.push(decoder.next_token()?);
        if nth < fed { decoder.feed(tokens[nth]) } else { Ok(()) }
    });
    progress.finish_and_clear();
    if outcome.is_ok() || !tokens.is_empty() {
        deliver(args, &tokens)?;
    }
    outcome?;
    if let Some(path) = &args.steps.save_state {
        save(path, &decoder.state.into_arrays())?;
    }
    Ok(())
}

fn prompt(args: &Args) -> Result<Prompt> {
    let typed = || args.steps.prompt.iter().map(|&token| token.into()).collect();
    args.input
        .as_deref()
        .map_or_else(|| Ok(Prompt { tokens: typed(), others: Arrays::new() }), Prompt::read)
}

fn deliver(args: &Args, tokens: &[i64]) -> anyhow::Result<()> {
    if args.json {
        output::print_json(&json!({ "tokens": tokens }))?
    } else {
        output::print(Vec::from_iter(tokens.iter().map(i64::to_string)).join(","))?
    }
    if let Some(path) = &args.output {
        save(
            path,
            &[("tokens".into(), Array::integers(vec![tokens.len()], tokens.into()))].into(),
        )?;
    }
    Ok(())
}
