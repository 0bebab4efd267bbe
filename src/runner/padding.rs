//! A prompt that is shorter than its prefill.
//!
//! The prefill's caches and scores have an entry for each place of padding, and only its mask tells
//! those from tokens. So a padded mask is saved beside the outputs, and generation reads it there.

use super::Runner;
use crate::tokens::LOGITS;
use crate::tokens::is_context;
use pimc_base::tensor::{Array, Arrays};
use pimc_bundle::{Decoding, Mask};

const CACHE_WORDS: [&str; 3] = ["present", "past", "cache"];

impl Runner {
    /// The masks of a prefill's sample that mark padding. Any other bundle has none.
    pub fn padded_masks(&self, sample: &Arrays) -> Arrays {
        let outputs = &self.manifest().model_outputs;
        let is_cache = |name: &String| CACHE_WORDS.iter().any(|w| name.to_lowercase().contains(w));
        if !self.pairs().is_empty() || outputs.len() < 2 || !outputs.iter().any(is_cache) {
            return Arrays::new();
        }
        let marks_padding = |(name, array): &(&String, &Array)| {
            let is_mask = name.to_lowercase().contains("mask") && !is_context(name);
            let values = array.to_f32();
            let is_one_row = array.shape.last() == Some(&values.len());
            is_mask && is_one_row && values.iter().any(|value| *value != values[0])
        };
        let masks = sample.iter().filter(marks_padding);
        masks.map(|(name, mask)| (name.clone(), mask.clone())).collect()
    }

    /// Cuts the places that the masks among a prefill's outputs hide from its caches and scores.
    pub(super) fn drop_padding(
        &self,
        decoding: &Decoding,
        found: &mut Arrays,
    ) -> Result<(), String> {
        for (name, role) in &decoding.inputs {
            let Some((mask, given)) = role.mask().zip(found.get(name)) else { continue };
            let places = given.to_f32().len();
            let tokens = leading_tokens(mask, given).ok_or_else(|| {
                format!("its {name} has padding before a token; pad the prompt at its end")
            })?;
            if tokens < places {
                return self.keep_first(tokens, places, found).ok_or_else(|| {
                    format!(
                        "the padding that its {name} marks cannot be cut from this model's state; \
                         compile the prefill for {tokens} tokens"
                    )
                });
            }
        }
        Ok(())
    }

    /// `None` unless all state is caches with an entry for each place.
    fn keep_first(&self, tokens: usize, places: usize, found: &mut Arrays) -> Option<()> {
        for pair in self.pairs().into_iter().filter(|pair| Some(&pair.input) != self.counter()) {
            let axis = pair.grows?.axis;
            for name in [&pair.input, &pair.output] {
                let Some(cache) = found.get_mut(name) else { continue };
                if cache.shape.get(axis) != Some(&places) {
                    return None;
                }
                *cache = cache.first_entries(axis, tokens);
            }
        }
        // Scores of the last place alone are those of padding.
        let scores = found.remove(LOGITS).filter(|scores| scores.shape.get(1) == Some(&places));
        found.extend(scores.map(|scores| (LOGITS.into(), scores.first_entries(1, tokens))));
        Some(())
    }
}

/// The count of its tokens, if they all come before its padding.
fn leading_tokens(mask: Mask, given: &Array) -> Option<usize> {
    let values = given.to_f32();
    let tokens = values.iter().take_while(|&&value| value == mask.token).count();
    (!values[tokens..].contains(&mask.token)).then_some(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_must_follow_all_tokens() {
        let mask = Mask { axis: 1, token: 1.0, empty: 0.0, new: 1, from_start: false };
        let tokens =
            |values: [i64; 4]| leading_tokens(mask, &Array::integers(vec![1, 4], values.into()));
        assert_eq!(tokens([1, 1, 0, 0]), Some(2));
        assert_eq!(tokens([1, 1, 1, 1]), Some(4));
        assert_eq!(tokens([0, 1, 1, 1]), None);
    }
}
