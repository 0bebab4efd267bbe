//! Samples as the consecutive steps of a model with state: a *stream*.

use super::{LoadOptions, Model};
use crate::tokens;
use crate::tokens::{Prompt, SequencePosition, TokenInputs};
use pimc_base::error::Tried;
use pimc_base::npy::ArraySource;
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Monitor, Result, npy, usage};
use pimc_bundle::Role;
use std::collections::BTreeMap;
use std::path::Path;

/// Carries a model's state from each step to the next, however the steps are computed.
pub struct StateStream<'a> {
    model: &'a Model,
    /// By the names of the inputs. Empty before the first step has ended.
    pub state: Arrays,
}

impl<'a> StateStream<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, state: Arrays::new() }
    }

    /// All inputs of the next step. The first starts from zeros, unless its sample has a state.
    pub fn inputs(&self, sample: &Arrays) -> Arrays {
        let mut inputs = sample.clone();
        inputs.extend(self.state.clone());
        for pair in &self.model.state {
            let zeros = || Array::zeros(self.model.inputs[&pair.input].clone());
            inputs.entry(pair.input.clone()).or_insert_with(zeros);
        }
        inputs
    }

    /// Takes the next state out of a step's outputs, and gives the rest.
    pub fn advance(&mut self, mut outputs: Arrays) -> Arrays {
        for pair in &self.model.state {
            if let Some(made) = outputs.remove(&pair.output) {
                let next = made.last_entries(&self.model.inputs[&pair.input]);
                self.state.insert(pair.input.clone(), next);
            }
        }
        outputs
    }
}

impl LoadOptions {
    /// With token ids in place of a text to calibrate on, by the tokenizer beside `model`.
    pub(super) fn with_text_tokenized(&self, model: &Path) -> Result<Self> {
        let mut options = self.clone();
        if let Some(text) = self.calibration.as_deref().filter(|path| tokens::is_text(path)) {
            let folder = self.tokenizer.as_deref().unwrap_or(tokens::folder_of(model));
            let ids = tokens::read_text(text, &[folder], &self.memory)?;
            let ids = Array::integers(vec![ids.len()], ids);
            options.memory.insert_arrays(text, Arrays::from([(tokens::IDS.into(), ids)]));
        }
        Ok(options)
    }
}

impl Model {
    /// Samples with all their inputs. A file that leaves out the state holds consecutive steps.
    pub(super) fn read_whole_samples(
        &self,
        source: &ArraySource,
        monitor: &Monitor,
    ) -> Result<Vec<Arrays>> {
        let mut wanted = self.wanted_inputs();
        if self.state.is_empty() || self.has_state_arrays(source)? {
            if self.counter().is_some() {
                usage!(
                    "{source}: this model's steps rest on the count of tokens before them, so leave \
                     its caches out, and give consecutive steps"
                );
            }
            return Ok(npy::read_samples(source, &wanted)?.samples);
        }
        let shapes = self.step_inputs();
        wanted.shapes = &shapes;
        self.as_stream(&npy::read_samples(source, &wanted)?.samples, monitor)
    }

    /// Whether a file of samples has arrays for the state too.
    pub(super) fn has_state_arrays(&self, source: &ArraySource) -> Result<bool> {
        let is_state = |name: &str| self.state.iter().any(|pair| pair.input == name);
        Ok(!npy::read_named(source, is_state)?.is_empty())
    }

    /// Runs the samples as consecutive steps, from the state of the first. Gives each with all its
    /// inputs.
    pub(super) fn as_stream(&self, samples: &[Arrays], monitor: &Monitor) -> Result<Vec<Arrays>> {
        let mut steps = StateStream::new(self);
        let whole = |(done, sample)| {
            let inputs = steps.inputs(sample);
            steps.advance(self.reference(&inputs, &[])?);
            monitor.progress("calibration steps", done + 1, samples.len())?;
            Ok(inputs)
        };
        samples.iter().enumerate().map(whole).collect()
    }

    /// Whether its steps take token ids.
    pub(super) fn takes_tokens(&self) -> bool {
        let mut roles = self.stepping.iter().flat_map(|stepping| &stepping.decoding.inputs);
        roles.any(|(name, role)| *role == Role::Token && !self.input_types[name].is_float())
    }

    /// The most tokens of which a step sees all, if there is a limit.
    pub(super) fn window(&self) -> Option<usize> {
        self.stepping.as_ref()?.decoding.window
    }

    /// What makes a step's inputs, if they follow from its token alone.
    pub(super) fn token_inputs(&self) -> Result<Option<TokenInputs<'_>>> {
        let Some(stepping) = &self.stepping else { return Ok(None) };
        let roles = &stepping.decoding.inputs;
        let inputs = TokenInputs::new(roles, &self.inputs, &mut Arrays::new()).ok_unless_fatal()?;
        let has_floats_alone =
            roles.len() == 1 && roles.keys().all(|name| self.input_types[name].is_float());
        Ok(inputs.filter(|own| own.require_one_token().is_ok() && !has_floats_alone))
    }

    /// The token ids in a file that has no other input of a language model.
    pub(super) fn read_tokens(&self, source: &ArraySource) -> Result<Option<Vec<i64>>> {
        let is_other = |name: &str| name != tokens::IDS && self.inputs.contains_key(name);
        if self.token_inputs()?.is_none() || !npy::read_named(source, is_other)?.is_empty() {
            return Ok(None);
        }
        let text = Prompt::read(source)?.tokens;
        if text.is_empty() {
            usage!("{source}: it has no tokens");
        }
        Ok(Some(text))
    }

    /// The steps of a language model, if the file has only their token ids.
    pub(crate) fn read_text(&self, source: &ArraySource) -> Result<Option<Vec<Arrays>>> {
        let Some((inputs, text)) = self.token_inputs()?.zip(self.read_tokens(source)?) else {
            return Ok(None);
        };
        let step = |(count, token)| inputs.step(token, SequencePosition::default().after(count));
        Ok(Some(text.into_iter().enumerate().map(step).collect()))
    }

    /// A random counter starts at 0 or 1, and the model may have no position past its cache's length.
    pub(crate) fn most_random_steps(&self) -> usize {
        let counted = self.stepping.as_ref().filter(|_| self.counter().is_some());
        counted.map_or(usize::MAX, |stepping| (stepping.signature().steps_held() - 1).max(1))
    }

    /// The shapes of the inputs that are no state.
    fn step_inputs(&self) -> BTreeMap<String, Vec<usize>> {
        let mut shapes = self.inputs.clone();
        shapes.retain(|name, _| self.state.iter().all(|pair| pair.input != *name));
        shapes
    }
}
