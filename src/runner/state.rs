//! The state between the steps of a sequence, and its form as named arrays: the outputs of a
//! prefill, or what an earlier run saved.

use super::Runner;
use crate::tokens::{LOGITS, SequencePosition};
use pimc_base::npy::{self, ArraySource};
use pimc_base::tensor::{Array, ArrayData, Arrays, Growth};
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Decoding, Pair};
use std::collections::BTreeMap;

/// The count of tokens so far, which a cache of a fixed length does not show.
const POSITION: &str = "next_position";

/// All that a sequence needs in order to go on. The default is a fresh start.
#[derive(Default)]
pub struct SequenceState {
    /// By the names of the inputs, and in their shapes. Empty for a fresh start.
    pub arrays: Arrays,
    pub(super) progress: SequencePosition,
    pub(super) logits: Option<Array>,
    /// Whether it was read from arrays in which nothing shows the count of tokens.
    pub(super) lacks_position: bool,
}

/// What becomes of the entries that a prompt's padding left in a prefill's caches.
#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    /// For steps that the user gives, whose own masks hide it.
    Keep,
    /// For generation, whose masks take every entry for a token.
    Drop,
}

impl SequenceState {
    /// Each array has the name of its pair's output or input. Caches may have any one length.
    pub fn read(
        source: Option<&ArraySource>,
        runner: &Runner,
        padding: Padding,
        monitor: &Monitor,
    ) -> Result<Self> {
        let Some(source) = source else { return Ok(Self::default()) };
        let refuse = |cause: String| Error::Usage(format!("{source}: {cause}"));
        let mut found = npy::read_named(source, |_| true)?;
        let decoding = runner.decoding()?;
        if padding == Padding::Drop {
            runner.drop_padding(&decoding, &mut found).map_err(refuse)?;
        }
        let masks = decoding.masks();
        found.retain(|name, _| !masks.contains(name));
        let state = Self::take(&mut found, runner).map_err(refuse)?;
        let outputs = &runner.manifest().model_outputs;
        if let Some(name) = found.keys().find(|name| !outputs.contains(name)) {
            monitor.notice(&format!("{source}: {name} is no state of this bundle, and is ignored"));
        }
        Ok(state)
    }

    /// Removes from `found` what it uses.
    fn take(found: &mut Arrays, runner: &Runner) -> Result<Self, String> {
        let mut arrays = Arrays::new();
        // From the length of a cache on the chip to that of its array.
        let mut lengths = BTreeMap::new();
        let counter = runner.counter();
        for pair in runner.pairs().into_iter().filter(|pair| Some(&pair.input) != counter) {
            let array = take_array(found, pair)?;
            let shape = &runner.manifest().model_inputs[&pair.input];
            check_shape(pair, &array.shape, shape)?;
            if let Some(Growth { axis, .. }) = pair.grows {
                // Caches that are equally long on the chip must be so in the file.
                let own = array.shape[axis];
                let other = *lengths.entry(shape[axis]).or_insert(own);
                if own != other {
                    return Err(format!(
                        "the cache {} has {own} entries, and another {other}",
                        pair.input
                    ));
                }
            }
            arrays.insert(pair.input.clone(), array.last_entries(shape));
        }
        let room = lengths.keys().copied().max().unwrap_or(0);
        let cached = lengths.into_values().max();
        let lacks_position = cached.is_none() && !found.contains_key(POSITION);
        let position = match found.remove(POSITION).map(|array| array.data) {
            None => cached.unwrap_or(0),
            Some(ArrayData::I64(values)) if values.len() == 1 && values[0] >= 0 => {
                values[0] as usize
            }
            Some(_) => return Err(format!("{POSITION} must be one whole number")),
        };
        let progress =
            SequencePosition { position, filled: cached.map_or(position, |all| all.min(position)) };
        if let Some(counter) = counter {
            if progress.filled < position.min(room) {
                return Err(format!(
                    "its caches have lost some of their {position} tokens, so this model can go on \
                     only with a bundle whose caches are no longer than theirs"
                ));
            }
            // A saved state has the same count under both names.
            found.remove(counter);
            arrays.insert(counter.clone(), Array::integers(vec![1], vec![position as i64]));
        }
        Ok(Self { arrays, progress, logits: found.remove(LOGITS), lacks_position })
    }

    pub(super) fn require_position(&self) -> Result<()> {
        if self.lacks_position {
            return Err(Error::Usage(format!(
                "the --state file does not show how many tokens it holds; add that count as {POSITION}"
            )));
        }
        Ok(())
    }

    /// Refuses to feed so many more tokens that the last of them could not see the first of all.
    pub fn require_room(&self, decoding: &Decoding, tokens: usize) -> Result<()> {
        let SequencePosition { position, filled } = self.progress.after(tokens);
        let remedy = match decoding.window {
            Some(window) if position > window => format!(
                "a step of this bundle sees {window} tokens, and this run comes to {position}; \
                 compile with a cache that is {} longer",
                position - window
            ),
            Some(_) if filled < position => format!(
                "the --state file has lost the first {} of its tokens; start from the prompt",
                position - filled
            ),
            _ => return Ok(()),
        };
        Err(Error::Usage(format!(
            "the results would not be the model's: {remedy}, or pass --sliding-window to let the \
             oldest tokens drop out"
        )))
    }

    /// What this state has become after some steps on given samples.
    pub fn after(&self, steps: usize, arrays: Arrays, runner: &Runner) -> Self {
        let progress = self.progress.after(steps.saturating_mul(runner.entries_per_step()));
        Self { arrays, progress, logits: None, lacks_position: self.lacks_position }
    }

    /// Those of the next token.
    pub fn take_scores(&mut self) -> Option<Array> {
        self.logits.take()
    }

    pub fn into_arrays(mut self) -> Arrays {
        let position = Array::integers(vec![], vec![self.progress.position as i64]);
        self.arrays.insert(POSITION.into(), position);
        self.arrays.extend(self.logits.map(|logits| (LOGITS.into(), logits)));
        self.arrays
    }
}

impl Runner {
    /// For what only a bundle with state can do.
    pub fn require_state(&self) -> Result<()> {
        if self.has_state() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{} keeps no state, which --state, --save-state and --generate need; compile it with \
             --state auto",
            self.dir.display()
        )))
    }

    /// The name of the state that counts the tokens so far, if the compiler added one.
    pub(super) fn counter(&self) -> Option<&String> {
        self.manifest().decoding.as_ref()?.counter.as_ref()
    }

    /// The entries that a step adds to its caches, or else 1.
    pub(super) fn entries_per_step(&self) -> usize {
        self.pairs().iter().filter_map(|pair| Some(pair.grows?.by)).min().unwrap_or(1)
    }
}

/// Under the name of the pair's output, of its input or, as in an `.npy` file, under none.
fn take_array(found: &mut Arrays, Pair { input, output, .. }: &Pair) -> Result<Array, String> {
    match (found.remove(output), found.remove(input)) {
        (Some(_), Some(_)) => {
            Err(format!("has both {output} and {input}; keep the one to start from"))
        }
        (first, second) => first
            .or(second)
            .or_else(|| found.remove(""))
            .ok_or(format!("has no array {output} or {input}")),
    }
}

fn check_shape(pair: &Pair, found: &[usize], wanted: &[usize]) -> Result<(), String> {
    let suits = |axis: usize| {
        found[axis] == wanted[axis] || pair.grows.is_some_and(|growth| growth.axis == axis)
    };
    if found.len() == wanted.len() && (0..found.len()).all(suits) {
        Ok(())
    } else {
        Err(format!(
            "the array for {} has the shape {found:?}, and the state has {wanted:?}",
            pair.input
        ))
    }
}
