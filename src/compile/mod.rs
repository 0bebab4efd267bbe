//! The whole pipeline, from a model to a bundle.

mod advice;
mod converters;
mod data;
mod describe;
mod efficiency;
mod flows;
mod idle;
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
use crate::graph::Graph;
use crate::options::{Options, Replication};
use crate::pim;
use crate::report::Report;
use crate::spatial::state::Keeping;
use crate::spatial::{self, Candidates, Mapping, Network};
use data::Data;
use index_vec::IndexVec;
use pimc_base::error::Resource;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result, limits};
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
/// each once. If the model does not fit, the [`Error::DoesNotFit`] names settings with which it would.
pub fn compile(model: &Model, chip: &Chip, options: &Options) -> Result<Compiled> {
    let monitor = &options.monitor;
    monitor.check()?;
    monitor.notices(chip.notices());
    monitor.notices(standing_notices(model, options));
    let compiled = compile_without_notices(model, chip, options)?;
    monitor.notices(compiled.notices.iter().filter(|&notice| !chip.notices().contains(notice)));
    Ok(compiled)
}

fn compile_without_notices(model: &Model, chip: &Chip, options: &Options) -> Result<Compiled> {
    if !(1..=32).contains(&options.bits) {
        return Err(Error::Usage(format!("--bits must be from 1 to 32, not {}", options.bits)));
    }
    if let Some(widths::Taken { layers, rest }) = widths::take(options.mapping.as_deref(), model)? {
        let options = Options { mapping: Some(rest), ..options.clone() };
        let unused = widths::unused_default(model, &layers);
        let model = model.with_layer_bits(layers)?;
        let mut compiled = compile_without_notices(&model, chip, &options)?;
        compiled.notices.extend(model.rounding_notices().iter().cloned().chain(unused));
        return Ok(compiled);
    }
    let stepwise = (!model.state.is_empty()).then(|| state::options(options)).transpose()?;
    let used = stepwise.as_ref().unwrap_or(options);
    let mut compiled = whole_or_in_segments(model, chip, used)
        .map_err(|error| advice::added_to(error, model, chip, used))?;
    compiled.notices.extend(state::notices(model, options, compiled.report()));
    Ok(compiled)
}

fn whole_or_in_segments(model: &Model, chip: &Chip, options: &Options) -> Result<Compiled> {
    if segments::are_asked_for(model, options)? {
        return segments::compile(model, chip, options);
    }
    let keeping = Keeping { pairs: &model.state, cores: chip.cores().unwrap_or(limits::MAX_CORES) };
    match whole(model, &model.graph, chip, options, keeping) {
        Ok(mut whole) => {
            let Placed { report, manifest, target, notices, .. } = &mut whole.placed;
            state::add_to_report(report, model, &[manifest]);
            let notices = segments::with_idle_requests(notices, target.chip(), options, &[]);
            Ok(Compiled { form: Form::Whole(whole.into()), notices })
        }
        Err(error) if error.does_not_fit() && segments::can_help(model, chip, options)? => {
            segments::compile(model, chip, options)
        }
        Err(error) => Err(error),
    }
}

/// `graph` is that of the model, or of one of its segments. Its state stays in global memory after
/// all, if keeping it leaves some step no room.
fn whole(
    model: &Model,
    graph: &Graph,
    chip: &Chip,
    options: &Options,
    keeping: Keeping,
) -> Result<Whole> {
    match whole_keeping(model, graph, chip, options, keeping) {
        Err(error) if error.does_not_fit() && !keeping.pairs.is_empty() && keeping.cores > 0 => {
            whole_keeping(model, graph, chip, options, Keeping { cores: 0, ..keeping })
        }
        outcome => outcome,
    }
}

fn whole_keeping(
    model: &Model,
    graph: &Graph,
    chip: &Chip,
    options: &Options,
    keeping: Keeping,
) -> Result<Whole> {
    let bits = weight_bits(model, options);
    let core = &chip.plain_core(bits)?;
    let network = spatial::network(graph, bits, core.addressable_bytes(), keeping);
    if network.is_integer() && options.bits != 8 {
        return Err(Error::Usage(
            "--bits applies to ideal numerics; int8 takes --weight-bits".into(),
        ));
    }
    let mut chip = chip.clone();
    if chip.device().is_some() && !network.is_integer() {
        chip.note(crate::report::summary::ideal_on_physical(options.bits));
        chip.idle_under_ideal_numerics().into_iter().for_each(|notice| chip.note(notice));
    }
    spatial::size::check_network(&network, core)?;
    let candidates = Candidates::new(&network, core, options)?;
    let policy = candidates.policy(wanted_policy(&chip, options))?;
    let target = chip.resolve(bits, core_count(&chip, &candidates, policy)?)?;

    let (mapping, timed) = search::best(&candidates, &target, policy)?;
    mapping.verify(&network, &target)?;
    let target = with_enough_global_memory(target, timed.program.plan.global.bytes)?;
    let mut notices = target.chip().notices().to_vec();
    notices.extend(idle::notice(&candidates, &target, policy, &mapping)?);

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

    let graph = graph.to_string();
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

fn wanted_policy(chip: &Chip, options: &Options) -> Replication {
    let usual = if chip.cores().is_some() { Replication::Balanced } else { Replication::None };
    options.replication.unwrap_or(usual)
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

/// The chip's own count if that is enough, and without one the fewest that fit.
fn core_count(chip: &Chip, candidates: &Candidates, policy: Replication) -> Result<usize> {
    let (needed, why) = match policy {
        Replication::Width => (candidates.cores_by_width(), " under --replication width"),
        _ if candidates.has_pins() => (candidates.fewest_cores(), " with this mapping"),
        _ => (candidates.fewest_cores(), ""),
    };
    let present = chip.cores().unwrap_or(limits::MAX_CORES);
    if needed <= present {
        return Ok(chip.cores().unwrap_or(needed));
    }
    let bound = if chip.cores().is_some() { "the chip has" } else { "the limit is" };
    let cause = format!("the model needs {needed} cores{why}, and {bound} {present}");
    Err(Resource::Cores.short_of(needed as u64, present as u64, cause))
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
