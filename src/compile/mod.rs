//! The whole pipeline, from a model to a bundle.

mod advice;
mod converters;
mod data;
mod describe;
mod efficiency;
mod flows;
mod idle;
mod mapper;
mod report;
mod search;
mod segments;
mod space;
mod state;
mod timed;
mod widths;
mod write;

pub use widths::standing_notices;
pub use write::{View, WriteOptions};

use crate::frontend::Model;
use crate::options::Options;
use crate::pim;
use crate::report::Report;
use crate::spatial::spec::MappingSpec;
use crate::spatial::{Mapping, Network};
use data::Data;
use index_vec::IndexVec;
use mapper::{Mapper, Subject};
use pimc_base::error::Resource;
use pimc_base::tensor::Arrays;
use pimc_base::{Result, usage};
use pimc_bundle::{DebugInfo, Manifest};
use pimc_onnx::Maps;
use pimc_sim::timing::Figures;
use pimc_target::{Chip, CoreId, Target};
use segments::InSegments;
use std::sync::Arc;

/// A model compiled for a chip. Nothing is on disk until [`Compiled::write`].
pub struct Compiled {
    form: Form,
    notices: Vec<String>,
}

enum Form {
    Whole(Box<Whole>),
    InSegments(Box<InSegments>),
}

/// A graph on one chip.
struct Whole {
    placed: Placed,
    program: pim::Program,
}

/// All of it but the program, which is large, and follows from the rest.
struct Placed {
    model: ModelParts,
    network: Network,
    mapping: Mapping,
    target: Target,
    notices: Vec<String>,
    manifest: Manifest,
    debug: DebugInfo,
    data: Data,
    /// The count of each core's instructions.
    lengths: IndexVec<CoreId, u32>,
    figures: Figures,
    report: Report,
}

/// What a bundle takes from the model besides its layers.
struct ModelParts {
    graph: String,
    host: [Option<Vec<u8>>; 2],
    weights: Maps,
    samples: Arc<[Arrays]>,
}

/// Compiles `model` for `chip`. The same arguments always give the same bundle.
///
/// The monitor of `options` hears the notices of the chip, of the model and of the compilation,
/// each once. If the model does not fit, the [`Error::DoesNotFit`](crate::Error::DoesNotFit) names settings with which it would.
pub fn compile(model: &Model, chip: &Chip, options: &Options) -> Result<Compiled> {
    let monitor = &options.monitor;
    monitor.check()?;
    monitor.notices(chip.notices());
    let spec = &MappingSpec::parse(options.mapping.as_deref())?;
    monitor.notices(widths::notices_that_stand(spec, model));
    check_ranges(options)?;
    let requantized = widths::apply(spec, model)?;
    let model = requantized.as_ref().map_or(model, |own| &own.model);
    let used = &effective_options(model, options)?;
    let mut compiled = whole_or_in_segments(model, chip, used, spec)
        .map_err(|error| advice::added_to(error, model, chip, used, spec))?;
    compiled.notices.extend(state::notices(model, options, compiled.report()));
    compiled.notices.extend(requantized.into_iter().flat_map(|own| own.notices));
    monitor.notices(compiled.notices.iter().filter(|&notice| !chip.notices().contains(notice)));
    Ok(compiled)
}

fn check_ranges(options: &Options) -> Result<()> {
    if !(1..=32).contains(&options.bits) {
        usage!("--bits must be from 1 to 32, not {}", options.bits);
    }
    Ok(())
}

/// Those that the model can make use of.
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
        let mut whole = whole(model, chip, options, Subject::whole(model, chip, &spec.layers))?;
        let Placed { report, manifest, target, notices, .. } = &mut whole.placed;
        state::add_to_report(report, model, &[manifest]);
        let notices = segments::with_idle_requests(notices, target.chip(), options, &[]);
        Ok(Compiled { form: Form::Whole(whole.into()), notices })
    };
    match segments::unless_cut(model, chip, options, spec, on_one_chip)? {
        Some(compiled) => Ok(compiled),
        None => segments::compile(model, chip, options, spec),
    }
}

fn whole(model: &Model, chip: &Chip, options: &Options, subject: Subject) -> Result<Whole> {
    subject.with_or_without_state(|subject| whole_keeping(model, chip, options, subject))
}

fn whole_keeping(model: &Model, chip: &Chip, options: &Options, subject: Subject) -> Result<Whole> {
    let (network, core) = subject.network(model, chip, options)?;
    let mut chip = chip.clone();
    if chip.device().is_some() && !network.is_integer() {
        chip.note(crate::report::summary::ideal_on_physical(options.bits));
        chip.idle_under_ideal_numerics().into_iter().for_each(|notice| chip.note(notice));
    }
    let mapper = Mapper::new(&network, &core, &chip, options, subject.pins)?;
    let (mapping, timed) = search::best(&mapper, options, subject.is_segment)?;
    mapping.verify(&network, &mapper.target)?;
    let target = with_enough_global_memory(mapper.target.clone(), timed.program.plan.global.bytes)?;
    let mut notices = target.chip().notices().to_vec();
    notices.extend(idle::notice(&mapper, options, &mapping)?);

    let data = Data::new(&network, &timed.program.plan)?;
    let mut manifest = describe::manifest(model, &network, &timed, &data, &target);
    manifest.readouts =
        converters::readouts(&manifest, &network, &mapping, &timed.program.plan, &target)?;
    state::describe(&mut manifest, model, &network, &timed.program, &data)?;
    let debug = describe::debug_info(&network, &timed)?;
    let (checked, report) = rayon::join(
        || timed.program.check_dataflow(&network, &mapping),
        || report::report(model, &network, &mapping, &timed, &target, options.objective),
    );
    checked?;
    let report = report?;
    let lengths = timed.outlines.iter().map(|outline| outline.instructions).collect();
    let program = timed.program;
    let figures = timed.figures;

    let graph = subject.graph.to_string();
    let samples = model.samples.clone();
    let model = ModelParts { graph, host: host_files(model), weights: model.maps(), samples };
    let placed = Placed {
        model,
        network,
        mapping,
        target,
        notices,
        manifest,
        debug,
        data,
        lengths,
        figures,
        report,
    };
    Ok(Whole { placed, program })
}

fn weight_bits(model: &Model, options: &Options) -> u32 {
    model.weight_bits.unwrap_or(options.bits)
}

fn host_files(model: &Model) -> [Option<Vec<u8>>; 2] {
    [&model.host_before, &model.host_after].map(|part| Some(part.as_ref()?.onnx.clone()))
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
            Form::Whole(whole) => &whole.placed.report,
            Form::InSegments(segments) => &segments.report,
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

fn with_enough_global_memory(target: Target, needed: u64) -> Result<Target> {
    require_global_memory(target.chip(), needed)?;
    Ok(if target.global_limit().is_some() { target } else { target.with_global_bytes(needed) })
}

fn require_global_memory(chip: &Chip, needed: u64) -> Result<()> {
    match chip.global_bytes() {
        Some(size) if size < needed => Err(Resource::GlobalMemory.short_of(
            needed,
            size,
            format!("the program needs {needed} bytes of global memory, and the chip has {size}"),
        )),
        _ => Ok(()),
    }
}
