//! The lengths that the programs are compiled for, and the tokens that are not free to choose.

use super::checkpoint::TokenConfig;
use super::phase::Job;
use super::source::Source;
use crate::frontend::StepFile;
use pimc_base::{Result, usage};
use std::collections::BTreeMap;

const USUAL_TOKENS: usize = 64;
/// Of a chunk, over all sequences. Programs are unrolled, so they grow with it.
const USUAL_CHUNK: usize = 16;

pub struct Plan {
    pub sequences: usize,
    /// The tokens of each sequence that the decoder takes before its first new one.
    pub prompt: usize,
    /// For an encoder-decoder those tokens, each as the ones that the model may choose among.
    pub opening: Vec<Vec<i64>>,
    /// The tokens or frames that the encoder takes, or else 0.
    pub source: usize,
    /// The most new tokens.
    pub tokens: usize,
    /// The entries of a cache.
    pub cached: usize,
    /// The tokens of each sequence that the prefill takes. With 1 there is none.
    pub chunk: usize,
}

impl Plan {
    pub fn new(job: &Job, step: &StepFile, source: &Source) -> Result<Self> {
        let config = &job.checkpoint.config;
        let opening = if source.is_encoded { opening(config)? } else { Vec::new() };
        let prompt = if source.is_encoded { opening.len() } else { source.length() };
        let room = config.positions().map(|all| all.saturating_sub(prompt));
        let tokens = job
            .request
            .tokens
            .unwrap_or(room.map_or(USUAL_TOKENS, |room| room.clamp(1, USUAL_TOKENS)));
        // The last new token is never fed.
        let fed = prompt + tokens - 1;
        if let Some(positions) = config.positions().filter(|&positions| positions < fed) {
            job.request.monitor.notice(&format!(
                "the model was made for {positions} positions, and the prompt and the new tokens take {fed}"
            ));
        }
        // A step sees its own token besides the cache.
        let needed = (fed - 1).max(1);
        let cached = match job.loading.dims.iter().find(|(name, _)| step.counts_entries(name)) {
            Some((name, &given)) if given < needed => {
                usage!(
                    "--dim {name}={given} is too short: the prompt and the new tokens need {needed}"
                )
            }
            Some((_, &given)) => given,
            None => needed,
        };

        let mut most = job.request.chunk.unwrap_or(USUAL_CHUNK / source.sequences());
        if source.is_encoded || !step.takes_chunks() {
            most = 1;
        }
        Ok(Self {
            sequences: source.sequences(),
            prompt,
            opening,
            source: if source.is_encoded { source.length() } else { 0 },
            tokens,
            cached,
            chunk: even_chunk(prompt, most.clamp(1, cached)),
        })
    }
}

/// The chunk that takes a prompt in the fewest runs, where what is left over goes token by token.
/// Of equals, the shortest.
fn even_chunk(prompt: usize, most: usize) -> usize {
    (1..=most.min(prompt)).min_by_key(|chunk| prompt / chunk + prompt % chunk).unwrap_or(1)
}

fn opening(config: &TokenConfig) -> Result<Vec<Vec<i64>>> {
    let Some(start) = config.decoder_start_token_id.or(config.bos_token_id) else {
        usage!("the model's config.json must give its decoder_start_token_id");
    };
    let mut opening = vec![vec![start]];
    let languages = Vec::from_iter(config.lang_to_id.values().copied());
    let forced = |position| config.forced_decoder_ids.iter().find(|(own, _)| *own == position);
    if languages.is_empty() {
        while let Some(&(_, Some(token))) = forced(opening.len()) {
            opening.push(vec![token]);
        }
    } else {
        // A multilingual speech model names the language that it hears, and is then told its task.
        let token = |position| forced(position).and_then(|(_, token)| *token);
        let language = named(config.language.as_deref(), &config.lang_to_id)?.or(token(1));
        opening.push(language.map_or(languages, |own| vec![own]));
        let task = named(config.task.as_deref(), &config.task_to_id)?.or(token(2));
        let task = task.or(config.task_to_id.get("transcribe").copied());
        opening.extend(task.map(|own| vec![own]));
    }
    let plain = config.no_timestamps_token_id.map(|token| vec![token]);
    opening.extend(plain.filter(|own| !opening.contains(own)));
    Ok(opening)
}

/// The token of a language or a task that the configuration names.
fn named(name: Option<&str>, tokens: &BTreeMap<String, i64>) -> Result<Option<i64>> {
    let Some(name) = name else { return Ok(None) };
    let Some(&token) = tokens.get(name).or_else(|| tokens.get(&format!("<|{name}|>"))) else {
        let known = Vec::from_iter(tokens.keys().map(|own| own.trim_matches(['<', '|', '>'])));
        usage!("the model's configuration names {name:?}; put one of {} there", known.join(", "));
    };
    Ok(Some(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_leaves_few_tokens_over() {
        let chunks = [5, 32, 33, 37, 512].map(|prompt| even_chunk(prompt, 32));
        assert_eq!(chunks, [5, 32, 32, 18, 32]);
    }

    #[test]
    fn a_speech_model_opens_with_a_language_of_its_choice_and_its_task() {
        let config = r#"{"decoder_start_token_id": 9, "forced_decoder_ids": [[1, null], [2, 7]],
            "lang_to_id": {"de": 3, "en": 4}, "no_timestamps_token_id": 8}"#;
        let found = opening(&serde_json::from_str(config).unwrap()).unwrap();
        assert_eq!(found, [vec![9], vec![3, 4], vec![7], vec![8]]);

        let tuned = r#"{"decoder_start_token_id": 9, "language": "de", "task": "translate",
            "lang_to_id": {"<|de|>": 3, "<|en|>": 4}, "task_to_id": {"transcribe": 7, "translate": 6}}"#;
        assert_eq!(opening(&serde_json::from_str(tuned).unwrap()).unwrap(), [[9], [3], [6]]);
    }
}
