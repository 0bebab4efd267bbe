//! Makes sure that a model with caches of a fixed length computes what it does with growing ones.
//!
//! Ordinary generation starts from an empty cache, which grows. On the chip a cache has one length,
//! its oldest places are empty at first, and a mask must hide them. Whether that gives the same
//! results shows only in how the model behaves, so its first layers are evaluated for a few steps in
//! both forms. A model that differs gets a count of its tokens, and is refused if it still does.

mod attention;
mod counter;
mod growth;
mod subject;

use super::LoadOptions;
use super::import::Settings;
use super::quantized::Lowered;
use crate::tokens::{Probe, Signature};
use growth::Generation;
use pimc_base::error::Tried;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Decoding, Role};
use pimc_onnx::Onnx;
use std::sync::Arc;
use subject::Subject;

/// The third is the first in which the order of the cached entries matters.
const STEPS_COMPARED: usize = 3;

/// How a model with state goes from step to step.
#[derive(Clone)]
pub struct Stepping {
    pub decoding: Decoding,
    /// Over all the sequences of a batch.
    pub tokens_per_step: usize,
    compiled: Arc<Subject>,
    /// The model as the file has it, if that runs with caches which grow.
    growing: Option<Arc<Subject>>,
}

pub struct Prepared {
    /// The file's model, with a counter if it needs one.
    pub onnx: Onnx,
    pub lowered: Lowered,
    /// Only with state.
    pub stepping: Option<Stepping>,
}

/// How the fixed form differs from ordinary generation.
struct Fault {
    symptom: String,
    sees_empty_places: bool,
    /// The part that was evaluated.
    part: Subject,
    wanted: Generation,
}

/// Imports a model, in a form whose steps are right.
pub fn prepare(onnx: Onnx, settings: Settings, options: &LoadOptions) -> Result<Prepared> {
    let mut lowered = Lowered::new(&onnx, settings, options)?;
    if settings.state.is_empty() {
        return Ok(Prepared { onnx, lowered, stepping: None });
    }
    let monitor = settings.monitor;
    monitor.progress("decoding checks", 0, 2)?;
    let subject = Subject::new(onnx, &lowered.imported.state, None);
    let has_longer_outputs = subject.signature.caches().next().is_some();
    let trimming = subject.with_trimmed_caches(monitor)?;
    let slides_itself = trimming.is_some() && !has_longer_outputs;
    let mut stepping = Stepping::guess(trimming.unwrap_or(subject));
    let fault = stepping.try_out(monitor)?;
    monitor.progress("decoding checks", 1, 2)?;
    if let Some(fault) = fault {
        // Whatever keeps the counter from helping, it is the fault that the user can mend.
        let mended = stepping.add_counter(&fault, settings, options).ok_unless_fatal()?.flatten();
        lowered = mended.ok_or_else(|| fault.refusal())?;
    } else if slides_itself {
        stepping.decoding.window = None;
    }
    monitor.progress("decoding checks", 2, 2)?;
    Ok(Prepared { onnx: stepping.compiled.onnx.clone(), lowered, stepping: Some(stepping) })
}

impl Stepping {
    /// The model that is compiled.
    pub fn probe(&self, monitor: &Monitor) -> Probe<'_> {
        self.compiled.probe(monitor)
    }

    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    /// A few steps of the whole model as the file has it, if that runs with caches which grow.
    pub fn ordinary_generation(&self, monitor: &Monitor) -> Result<Option<Generation>> {
        let Some(subject) = &self.growing else { return Ok(None) };
        let probe = subject.probe(monitor);
        let roles = &self.decoding.inputs;
        Generation::run(&probe, roles, &probe.tokens(roles)?).map(Some)
    }

    fn guess(subject: Subject) -> Self {
        let mut inputs = subject.signature.guess_roles();
        let used = subject.onnx.used_names();
        let unread = inputs.iter_mut().filter(|(name, _)| !used.contains(name.as_str()));
        unread.for_each(|(_, role)| *role = Role::Zero);
        Self {
            tokens_per_step: subject.tokens_per_step(&inputs),
            decoding: Decoding { inputs, counter: None, window: None },
            compiled: subject.into(),
            growing: None,
        }
    }

    /// Settles the masks and the window, and compares the two forms where there are two.
    fn try_out(&mut self, monitor: &Monitor) -> Result<Option<Fault>> {
        let subject = self.compiled.clone();
        let masks = self.decoding.masks();
        let takes_tokens = self.decoding.has(Role::Token);
        let attends = !subject.attention().is_empty();
        // Any other cache has one length in the file too, and is meant to start as zeros.
        let is_open = subject.signature.caches().any(|cache| cache.symbol.is_some());
        let has_caches = subject.signature.caches().next().is_some();
        let should_grow = is_open || has_caches && takes_tokens && attends;
        if !should_grow && (masks.is_empty() || !takes_tokens) {
            return Ok(None);
        }

        let part = subject.leading_part(&masks)?;
        let probe = part.probe(monitor);
        let tokens = probe.tokens(&self.decoding.inputs)?;
        if !masks.is_empty() {
            match probe.find_masks(&self.decoding.inputs, &tokens).map_err(untried)? {
                Some(roles) => self.decoding.inputs = roles,
                None if should_grow => {
                    let cause =
                        format!("no values of {masks:?} hide the first places of its cache");
                    return Err(refusal(&cause, "a mask that has 1 for a token and 0 for padding"));
                }
                None => self.decoding.inputs.extend(masks.iter().map(|m| (m.clone(), Role::Given))),
            }
            self.decoding.window = subject.signature.window(&self.decoding.inputs);
        }
        if !should_grow {
            return Ok(None);
        }

        let roles = &self.decoding.inputs;
        let wanted = Generation::run(&probe, roles, &tokens[..STEPS_COMPARED]).ok_unless_fatal()?;
        let wanted = wanted.filter(Generation::has_steady_output);
        if wanted.is_none() && !attends {
            return Ok(None);
        }
        self.decoding.window = subject.signature.window(roles);
        let sees_empty_places =
            masks.is_empty() && !probe.hides_empty_places(roles, &tokens).map_err(untried)?;
        let Some(wanted) = wanted else {
            return if sees_empty_places { Err(refusal(UNMASKED, WITH_MASK)) } else { Ok(None) };
        };
        self.growing = Some(subject);
        let symptom = wanted.first_difference(&probe).map_err(untried)?;
        drop(probe);
        Ok(symptom.map(|symptom| Fault { symptom, sees_empty_places, part, wanted }))
    }

    /// Imports the model with a counter, if that makes the two forms agree.
    fn add_counter(
        &mut self,
        fault: &Fault,
        settings: Settings,
        options: &LoadOptions,
    ) -> Result<Option<Lowered>> {
        let request = counter::Request {
            signature: &self.compiled.signature,
            roles: &self.decoding.inputs,
            settings,
            adds_mask: fault.sees_empty_places,
        };
        let Some(onnx) = counter::with_counter(&self.compiled.onnx, request)? else {
            return Ok(None);
        };
        let counter = counter::names();
        let state = [settings.state, std::slice::from_ref(&counter)].concat();
        let lowered = Lowered::new(&onnx, Settings { state: &state, ..settings }, options)?;
        let counted = self.compiled.with_counter(onnx, counter);
        let part = counted.part_like(&fault.part)?;
        if fault.wanted.first_difference(&part.probe(settings.monitor))?.is_some() {
            return Ok(None);
        }
        self.decoding.counter = counted.signature.counter.clone();
        self.compiled = counted.into();
        Ok(Some(lowered))
    }
}

const UNMASKED: &str = "nothing hides the places of its cache that are still empty";
const WITH_MASK: &str = "an attention_mask input";

impl Fault {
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

/// The model has been imported, so it is the made-up inputs that it cannot take.
fn untried(error: Error) -> Error {
    if error.is_fatal() {
        return error;
    }
    Error::Unsupported(format!(
        "with --state a cache has a fixed length, and pimc cannot try out whether this model is \
         right with one ({error}); leave out --state to compile one step after a full cache"
    ))
}
