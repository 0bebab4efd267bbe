//! Makes sure that a model with caches of a fixed length computes what it does with growing ones.
//!
//! Ordinary generation starts from an empty cache, which grows by a token at each step. A program
//! has fixed shapes, so on the chip a cache has one length: its oldest places are empty at first,
//! and each step drops one. That is right only if a mask hides the empty places, and if the model
//! does not take its position from the cache's length.
//!
//! Exporters write masks and positions in too many ways to read that off the nodes, so it is found
//! by experiment, on the model's first layers (`attention`):
//!
//! 1. Guess what each input is for, and find the mask values that hide a place ([`crate::tokens`]).
//! 2. Run a few steps in both forms (`generation`), and compare them.
//! 3. If they differ, give the model a count of its tokens (`counter`), and compare again.
//! 4. If they still differ, refuse the model, and say how to export it.

mod attention;
mod counter;
mod generation;
mod stateful;

use super::LoadOptions;
use super::import::ImportOptions;
use super::numerics::RealModel;
use crate::tokens::{Signature, StepProbe};
use generation::Generation;
use pimc_base::error::Tried;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Decoding, Role};
use pimc_onnx::Onnx;
use stateful::StatefulModel;
use std::sync::Arc;

/// The third step is the first in which the order of the cached entries matters.
const STEPS_COMPARED: usize = 3;

/// Imports a model, in a form whose steps are right with caches of a fixed length.
pub fn prepare(onnx: Onnx, settings: ImportOptions, options: &LoadOptions) -> Result<CheckedModel> {
    let mut real = RealModel::new(&onnx, settings, options)?;
    if settings.state.is_empty() {
        return Ok(CheckedModel { onnx, real, stepping: None });
    }
    let monitor = settings.monitor;
    monitor.progress("decoding checks", 0, 2)?;
    let model = StatefulModel::new(onnx, &real.imported.state, None);
    if options.skips_trials {
        let stepping = Stepping::guess(model);
        let onnx = stepping.compiled.onnx.clone();
        return Ok(CheckedModel { onnx, real, stepping: Some(stepping) });
    }
    let has_longer_outputs = model.signature.caches().next().is_some();
    let trimming = model.with_trimmed_caches(monitor)?;
    let slides_itself = trimming.is_some() && !has_longer_outputs;
    let mut stepping = Stepping::guess(trimming.unwrap_or(model));
    stepping.decoding.last_scores = options.last_scores;
    let mismatch = stepping.find_mismatch(monitor)?;
    monitor.progress("decoding checks", 1, 2)?;
    if let Some(mismatch) = mismatch {
        // Whatever keeps the counter from helping, the mismatch is what the user can mend.
        let mended =
            stepping.add_counter(&mismatch, settings, options).ok_unless_fatal()?.flatten();
        real = mended.ok_or_else(|| mismatch.refusal())?;
    } else if slides_itself {
        // The model drops old entries in ordinary generation too, so the chip sets no limit of its
        // own.
        stepping.decoding.window = None;
    }
    monitor.progress("decoding checks", 2, 2)?;
    Ok(CheckedModel { onnx: stepping.compiled.onnx.clone(), real, stepping: Some(stepping) })
}

/// How a model with state goes from step to step.
#[derive(Clone)]
pub struct Stepping {
    /// What each input is for, as the manifest records it.
    pub decoding: Decoding,
    /// Over all the sequences of a batch.
    pub tokens_per_step: usize,
    /// The model that is compiled, with any counter.
    compiled: Arc<StatefulModel>,
    /// The model as the file has it, if that runs with caches which grow.
    growing: Option<Arc<StatefulModel>>,
}

pub struct CheckedModel {
    /// The file's model, with a counter if it needs one.
    pub onnx: Onnx,
    pub real: RealModel,
    /// Only with state.
    pub stepping: Option<Stepping>,
}

/// How the fixed form differs from ordinary generation.
struct Mismatch {
    /// Which tensor differs first, and when.
    symptom: String,
    sees_empty_places: bool,
    /// The part that was evaluated.
    part: StatefulModel,
    /// What that part gives with growing caches.
    wanted: Generation,
}

impl Stepping {
    /// Runs steps of the model that is compiled.
    pub fn probe(&self, monitor: &Monitor) -> StepProbe<'_> {
        self.compiled.probe(monitor)
    }

    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    /// A few steps of the whole model as the file has it. `None` if it does not run with caches
    /// that grow.
    pub fn ordinary_generation(&self, monitor: &Monitor) -> Result<Option<Generation>> {
        let Some(model) = &self.growing else { return Ok(None) };
        let probe = model.probe(monitor);
        let roles = &self.decoding.inputs;
        Generation::run(&probe, roles, &probe.tokens(roles)?).map(Some)
    }

    /// From names and shapes alone.
    fn guess(model: StatefulModel) -> Self {
        let mut inputs = model.signature.guess_roles();
        let used = model.onnx.used_names();
        let unread = inputs.iter_mut().filter(|(name, _)| !used.contains(name.as_str()));
        unread.for_each(|(_, role)| *role = Role::Zero);
        Self {
            tokens_per_step: model.tokens_per_step(&inputs),
            decoding: Decoding { inputs, counter: None, window: None, last_scores: false },
            compiled: model.into(),
            growing: None,
        }
    }

    /// Finds how the masks are fed and how many tokens a step sees. Then compares the fixed form
    /// with the growing one, if the model has both.
    fn find_mismatch(&mut self, monitor: &Monitor) -> Result<Option<Mismatch>> {
        let model = self.compiled.clone();
        let masks = self.decoding.masks();
        let takes_tokens = self.decoding.has(Role::Token);
        let attends = !model.attention().is_empty();
        // A cache whose length is a symbol, or that a language model attends to, is meant to grow.
        // Any other has one length in the file too, and is meant to start as zeros.
        let has_symbolic_length = model.signature.caches().any(|cache| cache.symbol.is_some());
        let has_caches = model.signature.caches().next().is_some();
        let should_grow = has_symbolic_length || has_caches && takes_tokens && attends;
        if !should_grow && (masks.is_empty() || !takes_tokens) {
            return Ok(None);
        }

        let part = model.leading_part(&masks)?;
        let probe = part.probe(monitor);
        let tokens = probe.tokens(&self.decoding.inputs)?;
        if !masks.is_empty() {
            match probe.find_masks(&self.decoding.inputs, &tokens).map_err(experiment_failed)? {
                Some(roles) => self.decoding.inputs = roles,
                None if should_grow => {
                    let cause =
                        format!("no values of {masks:?} hide the first places of its cache");
                    return Err(refusal(&cause, "a mask that has 1 for a token and 0 for padding"));
                }
                None => self.decoding.inputs.extend(masks.iter().map(|m| (m.clone(), Role::Given))),
            }
            self.decoding.window = model.signature.window(&self.decoding.inputs);
        }
        if !should_grow {
            return Ok(None);
        }

        let roles = &self.decoding.inputs;
        // This fails for a model that runs with only one length of cache.
        let wanted = Generation::run(&probe, roles, &tokens[..STEPS_COMPARED]).ok_unless_fatal()?;
        let wanted = wanted.filter(Generation::has_steady_output);
        if wanted.is_none() && !attends {
            return Ok(None);
        }
        self.decoding.window = model.signature.window(roles);
        let sees_empty_places = masks.is_empty()
            && !probe.hides_empty_places(roles, &tokens).map_err(experiment_failed)?;
        let Some(wanted) = wanted else {
            return if sees_empty_places { Err(refusal(UNMASKED, WITH_MASK)) } else { Ok(None) };
        };
        self.growing = Some(model);
        let symptom = wanted.first_difference(&probe).map_err(experiment_failed)?;
        drop(probe);
        Ok(symptom.map(|symptom| Mismatch { symptom, sees_empty_places, part, wanted }))
    }

    /// Imports the model with a counter, if that makes the two forms agree.
    fn add_counter(
        &mut self,
        mismatch: &Mismatch,
        settings: ImportOptions,
        options: &LoadOptions,
    ) -> Result<Option<RealModel>> {
        let request = counter::CounterOptions {
            signature: &self.compiled.signature,
            roles: &self.decoding.inputs,
            settings,
            adds_mask: mismatch.sees_empty_places,
        };
        let Some(onnx) = counter::with_counter(&self.compiled.onnx, request)? else {
            return Ok(None);
        };
        let counter = counter::names();
        let state = [settings.state, std::slice::from_ref(&counter)].concat();
        let real = RealModel::new(&onnx, ImportOptions { state: &state, ..settings }, options)?;
        let counted = self.compiled.with_counter(onnx, counter);
        let part = counted.part_like(&mismatch.part)?;
        if mismatch.wanted.first_difference(&part.probe(settings.monitor))?.is_some() {
            return Ok(None);
        }
        self.decoding.counter = counted.signature.counter.clone();
        self.compiled = counted.into();
        Ok(Some(real))
    }
}

const UNMASKED: &str = "nothing hides the places of its cache that are still empty";
const WITH_MASK: &str = "an attention_mask input";

impl Mismatch {
    fn refusal(&self) -> Error {
        let symptom = &self.symptom;
        if self.sees_empty_places {
            refusal(&format!("{UNMASKED} ({symptom})"), WITH_MASK)
        } else {
            let cause = format!("it counts positions from the length of its cache ({symptom})");
            refusal(&cause, "positions that come from a position_ids input")
        }
    }
}

fn refusal(cause: &str, remedy: &str) -> Error {
    Error::Unsupported(format!(
        "with --state a cache has a fixed length, and this model would then give other results \
         than with one that grows: {cause}; export it with {remedy}, or leave out --state to \
         compile one step after a full cache"
    ))
}

/// The error for an experiment that could not run. The model has been imported, so it is the
/// made-up inputs that it cannot take.
fn experiment_failed(error: Error) -> Error {
    if error.is_fatal() {
        return error;
    }
    Error::Unsupported(format!(
        "with --state a cache has a fixed length, and pimc cannot try out whether this model is \
         right with one ({error}); leave out --state to compile one step after a full cache"
    ))
}
