//! The loop over tokens: the prompt in chunks, and then a step for each new token.

use super::phase::Job;
use super::plan::Plan;
use super::source::Source;
use pimc_base::tensor::{Array, ArrayData};
use pimc_base::{Error, Result};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

/// Runs a step on as many tokens of each sequence, one sequence after another, and gives its scores.
pub type Feed<'a> = dyn FnMut(&[i64]) -> Result<Array> + 'a;

/// The new tokens of each sequence, with the one that ends it. `feed` takes one token of each
/// sequence, or `chunk`.
pub fn complete(
    job: &Job,
    source: &Source,
    plan: &Plan,
    chunk: usize,
    feed: &mut Feed,
) -> Result<Vec<Vec<i64>>> {
    let config = &job.checkpoint.config;
    let monitor = job.request.monitor.activity("generating");
    let mut scores = None;
    let mut fed = 0;
    while fed < plan.prompt {
        monitor.progress("tokens", fed, plan.prompt + plan.tokens)?;
        let count = if plan.prompt - fed >= chunk { chunk } else { 1 };
        let tokens = match plan.opening.get(fed) {
            Some(allowed) => best_of(allowed, scores.as_ref(), plan.sequences)?,
            None => {
                let rows = source.prompt().chunks(plan.prompt);
                rows.flat_map(|row| &row[fed..fed + count]).copied().collect()
            }
        };
        scores = Some(feed(&tokens)?);
        fed += count;
    }
    let mut scores = scores.expect("a prompt has a token");

    // Each sequence has a generator of its own, so its tokens do not depend on the others.
    let seeds = Pcg64Mcg::seed_from_u64(job.request.seed);
    let randoms = (0..plan.sequences).scan(seeds, |seeds, _| Some(Pcg64Mcg::from_rng(seeds)));
    let mut randoms = Vec::from_iter(randoms);
    let mut sequences = vec![Vec::new(); plan.sequences];
    let has_ended = |tokens: &Vec<i64>| {
        !job.request.ignore_end && tokens.last().is_some_and(|last| config.ends().contains(last))
    };
    for nth in 0..plan.tokens {
        monitor.progress("tokens", fed + nth, plan.prompt + plan.tokens)?;
        let rows = last_scores(&scores, plan.sequences)?;
        for ((tokens, mut scored), random) in sequences.iter_mut().zip(rows).zip(&mut randoms) {
            let banned_first = config.begin_suppress_tokens.iter().filter(|_| nth == 0);
            let banned = Vec::from_iter(config.suppress_tokens.iter().chain(banned_first));
            scored.retain(|(token, _)| !banned.contains(&token));
            let forced = config.forced_bos_token_id.filter(|_| nth == 0 && source.is_encoded);
            let chosen = forced.or_else(|| job.request.sampling.choose(scored, random));
            if !has_ended(tokens) {
                tokens.push(chosen.ok_or_else(no_token)?);
            }
        }
        if nth + 1 == plan.tokens || sequences.iter().all(has_ended) {
            break;
        }
        // A sequence that has ended keeps its place, and is fed its last token again.
        scores = feed(&Vec::from_iter(sequences.iter().flat_map(|own| own.last()).copied()))?;
    }
    Ok(sequences)
}

/// For each sequence, the likeliest of the `allowed` tokens.
fn best_of(allowed: &[i64], scores: Option<&Array>, sequences: usize) -> Result<Vec<i64>> {
    let Some(scores) = scores.filter(|_| allowed.len() > 1) else {
        return Ok(vec![allowed[0]; sequences]);
    };
    let best = |scored: Vec<(i64, f32)>| {
        let own = scored.into_iter().filter(|(token, _)| allowed.contains(token));
        own.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token).ok_or_else(no_token)
    };
    last_scores(scores, sequences)?.into_iter().map(best).collect()
}

/// For each sequence, every token with its score at the last position.
fn last_scores(scores: &Array, sequences: usize) -> Result<Vec<Vec<(i64, f32)>>> {
    match (&scores.data, scores.shape.last()) {
        // The model has made the choice itself.
        (ArrayData::I64(chosen), _) if chosen.len() >= sequences => {
            let rows = chosen.chunks(chosen.len() / sequences);
            Ok(rows.map(|row| vec![(row[row.len() - 1], 0.0)]).collect())
        }
        (ArrayData::F32(all), Some(&words @ 2..))
            if all.len() >= words * sequences && !all.iter().any(|score| score.is_nan()) =>
        {
            let last = |row: &[f32]| (0..).zip(row[row.len() - words..].iter().copied()).collect();
            Ok(all.chunks(all.len() / sequences).map(last).collect())
        }
        _ => Err(Error::Check("the model's outputs are no scores of words, or hold a NaN".into())),
    }
}

fn no_token() -> Error {
    Error::Invalid("the model's configuration allows none of its tokens".into())
}
