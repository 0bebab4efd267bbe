//! The driver: it takes a model through the stages of `spatial`, `pim` and `codegen` to a bundle.
//!
//! | File | Job |
//! |---|---|
//! | `single_chip` | The pipeline for one graph on one chip. Start here. |
//! | `mapper` | Its first steps: the network, the policy and the target |
//! | `search/`, `space` | Tries mappings, and keeps the best |
//! | `quick` | The same with no schedules, for low effort and for estimates |
//! | `timed` | Checks a program and has the simulator time it |
//! | `estimate/` | The costs of a mapping, with no program |
//! | `segments/` | The pipeline for a model that must be cut, or is to be |
//! | `stages` | Deals a decoder's blocks to chips, for those segments |
//! | `companion` | A second program for the same weights and state |
//! | `step_costs` | What one run costs, where some blocks may stand for the others |
//! | `data`, `manifest`, `debug_info`, `report/` | What a bundle's files say of the result |
//! | `converters`, `state` | What those gain on a physical chip, and for a model with state |
//! | `measure` | Executes the result on samples, to fit its converters and find its fidelity |
//! | `write` | Streams the result to disk |
//! | `widths` | Quantizes again for the weight widths that a mapping file pins |
//! | `advice/`, `idle` | Which flags would make a model fit, or make use of idle cores |

mod advice;
mod companion;
mod converters;
mod data;
mod debug_info;
mod estimate;
mod idle;
mod manifest;
mod mapper;
mod measure;
mod progress;
mod quick;
mod report;
mod search;
mod segments;
mod single_chip;
mod space;
mod stages;
mod state;
mod step_costs;
mod timed;
mod widths;
mod write;

pub use estimate::{Estimate, LayerEstimate, estimate};
pub(crate) use measure::NO_ROOM_FOR_DRAFT;
pub(crate) use stages::{MANY_WEIGHTS, Staging, on_enough_chips};
pub(crate) use step_costs::{Repeats, StepCosts};
pub use widths::standing_notices;
pub use write::{View, WriteOptions};

use crate::frontend::Model;
use crate::options::Options;
use crate::report::Report;
use crate::spatial::spec::MappingSpec;
use mapper::Subject;
use pimc_base::{Result, usage};
use pimc_target::Chip;
use segments::InSegments;
use single_chip::{Artifacts, SingleChip};

/// A model compiled for a chip. There is no bundle until [`Compiled::write`].
pub struct Compiled {
    form: Form,
    notices: Vec<String>,
}

enum Form {
    Whole(Box<SingleChip>),
    InSegments(Box<InSegments>),
}

/// Compiles `model` for `chip`. The same arguments always give the same bundle.
///
/// A physical chip gets the integer program, unless the model was loaded for ideal numerics. If the
/// model has samples or came quantized, a draft is executed in the system's temporary folder.
///
/// The monitor of `options` hears the notices of the chip, of the model and of the compilation,
/// each once. If the model does not fit, the error is [`DoesNotFit`](crate::Error::DoesNotFit),
/// and names settings with which it would.
pub fn compile(model: &Model, chip: &Chip, options: &Options) -> Result<Compiled> {
    compile_pinned(model, chip, options, &MappingSpec::parse(options.mapping.as_deref())?)
}

/// With these pins, in place of those of the options.
fn compile_pinned(
    model: &Model,
    chip: &Chip,
    options: &Options,
    spec: &MappingSpec,
) -> Result<Compiled> {
    let monitor = &options.monitor;
    let (model, requantized) = prepare(model, chip, options, spec)?;
    let model = requantized.as_ref().map_or(model, |own| &own.model);
    let used = &effective_options(model, options)?;
    let mut compiled = whole_or_in_segments(model, chip, used, spec)
        .map_err(|error| advice::added_to(error, model, chip, used, spec))?;
    compiled.measure(model, monitor)?;
    compiled.notices.extend(state::notices(model, options, compiled.report()));
    compiled.notices.extend(requantized.into_iter().flat_map(|own| own.notices));
    monitor.notices(compiled.notices.iter().filter(|&notice| !chip.notices().contains(notice)));
    Ok(compiled)
}

/// The first steps of a compile and of an estimate. Gives the model in the chip's numerics, and that
/// model with the pinned widths, if there are any.
fn prepare<'a>(
    model: &'a Model,
    chip: &Chip,
    options: &Options,
    spec: &MappingSpec,
) -> Result<(&'a Model, Option<widths::Requantized>)> {
    let monitor = &options.monitor;
    monitor.check()?;
    monitor.notices(chip.notices());
    monitor.notices(widths::notices_that_stand(spec, model));
    check_ranges(options)?;
    stages::require_room_for_weights(model, chip, options)?;
    let model = model_for(model, chip, options)?;
    let requantized = widths::apply(spec, model, monitor)?;
    Ok((model, requantized))
}

fn check_ranges(options: &Options) -> Result<()> {
    if !(1..=32).contains(&options.bits) {
        usage!("--bits must be from 1 to 32, not {}", options.bits);
    }
    let loss = options.max_layout_loss_db;
    if !loss.is_finite() || loss < 0.0 {
        usage!("--max-layout-loss must be a number of decibels that is zero or more, not {loss}");
    }
    Ok(())
}

/// The model in the numerics that this chip gives it.
pub(crate) fn model_for<'a>(model: &'a Model, chip: &Chip, options: &Options) -> Result<&'a Model> {
    if chip.device().is_none() {
        return model.require_samples_for_integers().map(|()| model);
    }
    // Only ideal numerics have another width.
    if options.bits != Options::default().bits && model.may_stay_ideal() {
        return Ok(model);
    }
    model.with_integers(&options.monitor)
}

/// `given`, less what the model can make no use of.
fn effective_options(model: &Model, given: &Options) -> Result<Options> {
    if model.state.is_empty() { Ok(given.clone()) } else { state::options(given) }
}

fn whole_or_in_segments(
    model: &Model,
    chip: &Chip,
    options: &Options,
    spec: &MappingSpec,
) -> Result<Compiled> {
    let on_one_chip = || {
        let subject = Subject::whole(model, chip, &spec.layers);
        let mut whole = single_chip::compile(model, chip, options, subject)?;
        let Artifacts { report, manifest, target, notices, figures, .. } = &mut whole.artifacts;
        state::add_to_report(report, model, manifest, &[manifest], target, figures);
        report.experts = report::experts(model, report);
        let notices = segments::with_idle_requests(notices, target.chip(), options, &[]);
        Ok(Compiled { form: Form::Whole(whole.into()), notices })
    };
    match segments::unless_cut(model, chip, options, spec, on_one_chip)? {
        Some(compiled) => Ok(compiled),
        None => segments::compile(model, chip, options, spec),
    }
}

fn weight_bits(model: &Model, options: &Options) -> u32 {
    model.weight_bits.unwrap_or(options.bits)
}

impl Compiled {
    /// The time of one sample, or of one batch if there is any, under the strict timing model.
    pub fn latency_ns(&self) -> f64 {
        self.report().timing.latency_ns
    }

    /// The steady time between samples that overlap.
    pub fn interval_ns(&self) -> f64 {
        self.report().timing.interval_ns
    }

    /// The energy of one sample.
    pub fn energy_pj(&self) -> f64 {
        self.report().timing.energy_pj
    }

    /// [`Self::report`] as the text of `report.json`.
    pub fn report_json(&self) -> String {
        serde_json::to_string(self.report()).expect("a report has only string keys")
    }

    /// What was placed where, and what it costs.
    pub fn report(&self) -> &Report {
        match &self.form {
            Form::Whole(whole) => &whole.artifacts.report,
            Form::InSegments(segments) => &segments.report,
        }
    }

    /// Its report alone, which frees the memory of its programs.
    pub fn into_report(self) -> Report {
        match self.form {
            Form::Whole(whole) => whole.artifacts.report,
            Form::InSegments(segments) => segments.report,
        }
    }

    /// The whole, or its first segment, which has what all have in common.
    fn first(&self) -> &Artifacts {
        match &self.form {
            Form::Whole(whole) => &whole.artifacts,
            Form::InSegments(segments) => &segments.parts[0].artifacts,
        }
    }

    /// Each segment, or the whole.
    fn parts(&self) -> Vec<&Artifacts> {
        match &self.form {
            Form::Whole(whole) => vec![&whole.artifacts],
            Form::InSegments(all) => all.parts.iter().map(|part| &part.artifacts).collect(),
        }
    }

    fn parts_mut(&mut self) -> Vec<&mut Artifacts> {
        match &mut self.form {
            Form::Whole(whole) => vec![&mut whole.artifacts],
            Form::InSegments(all) => all.parts.iter_mut().map(|part| &mut part.artifacts).collect(),
        }
    }

    /// What was assumed while compiling, for the user to read.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Compiled").field("model", &self.report().model).finish_non_exhaustive()
    }
}
