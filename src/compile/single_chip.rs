//! The pipeline for one graph on one chip, which is a whole model or one of its segments: choose a
//! mapping and its program, check them, and describe them for the bundle.

use super::data::DataLayout;
use super::mapper::{Mapper, Subject};
use super::{converters, debug_info, idle, manifest, report, search, state};
use crate::frontend::Model;
use crate::options::Options;
use crate::pim::Program;
use crate::report::Report;
use crate::spatial::{Mapping, Network};
use index_vec::IndexVec;
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use pimc_bundle::{DebugInfo, Manifest};
use pimc_onnx::Maps;
use pimc_sim::timing::Figures;
use pimc_target::{Chip, CoreId, Target};

/// A graph that has been compiled for one chip.
pub struct SingleChip {
    pub artifacts: Artifacts,
    pub program: Program,
}

/// All that a bundle is written from but the program, which is large, and follows from the mapping.
pub struct Artifacts {
    pub model: ModelParts,
    pub network: Network,
    pub mapping: Mapping,
    pub target: Target,
    pub notices: Vec<String>,
    pub manifest: Manifest,
    pub debug: DebugInfo,
    pub data: DataLayout,
    pub instruction_counts: IndexVec<CoreId, u32>,
    pub figures: Figures,
    pub report: Report,
}

/// What a bundle takes from the model besides its layers.
pub struct ModelParts {
    pub graph_text: String,
    pub host: HostFiles,
    /// The mapped files in which the weights still lie.
    pub weights: Maps,
}

/// The ONNX files of what runs on the host.
#[derive(Default)]
pub struct HostFiles {
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

pub fn compile(
    model: &Model,
    chip: &Chip,
    options: &Options,
    subject: Subject,
) -> Result<SingleChip> {
    subject.with_or_without_state(|subject| attempt(model, chip, options, subject))
}

fn attempt(model: &Model, chip: &Chip, options: &Options, subject: Subject) -> Result<SingleChip> {
    let (network, core) = subject.network(model, chip, options)?;
    let mut chip = chip.clone();
    if chip.device().is_some() && !network.is_integer() {
        chip.note(crate::report::summary::ideal_on_physical(options.bits));
        chip.idle_under_ideal_numerics().into_iter().for_each(|notice| chip.note(notice));
    }
    let mapper = Mapper::new(&network, &core, &chip, options, subject.pins)?;
    let like = subject.earlier.iter().find(|(other, _)| network.has_form_of(other));
    // Its sums may be wider than the other's, and find no room.
    let repeated = like.map(|&(_, mapping)| search::repeated(&mapper, options, mapping.clone()));
    let (mapping, timed) = match repeated {
        Some(outcome) if !outcome.as_ref().is_err_and(Error::does_not_fit) => outcome?,
        _ => search::best(&mapper, options, subject.is_segment)?,
    };
    let target = with_enough_global_memory(mapper.target.clone(), timed.program.plan.global.bytes)?;
    let mut notices = target.chip().notices().to_vec();
    notices.extend(idle::notice(&mapper, options, &mapping)?);

    let data = DataLayout::new(&network, &timed.program.plan)?;
    let mut manifest = manifest::of_program(model, &network, &timed, &data, &target);
    manifest.readouts =
        converters::readouts(&manifest, &network, &mapping, &timed.program.plan, &target)?;
    state::add_to_manifest(&mut manifest, model, &network, &timed.program, &data)?;
    let debug = debug_info::debug_info(&network, &timed)?;
    options.monitor.check()?;
    let report = report::report(model, &network, &mapping, &timed, &target, options.objective)?;

    let artifacts = Artifacts {
        model: ModelParts {
            graph_text: subject.graph.to_string(),
            host: HostFiles::of(model),
            weights: model.maps(),
        },
        network,
        mapping,
        target,
        notices,
        manifest,
        debug,
        data,
        instruction_counts: timed.outlines.iter().map(|outline| outline.instructions).collect(),
        figures: timed.figures,
        report,
    };
    Ok(SingleChip { artifacts, program: timed.program })
}

impl HostFiles {
    pub fn of(model: &Model) -> Self {
        Self {
            before: model.host_before.as_ref().map(|part| part.onnx.clone()),
            after: model.host_after.as_ref().map(|part| part.onnx.clone()),
        }
    }
}

/// A chip that leaves its global memory open gets just what is needed.
fn with_enough_global_memory(target: Target, needed: u64) -> Result<Target> {
    require_global_memory(target.chip(), needed)?;
    Ok(if target.global_limit().is_some() { target } else { target.with_global_bytes(needed) })
}

pub fn require_global_memory(chip: &Chip, needed: u64) -> Result<()> {
    match chip.global_bytes() {
        Some(size) if size < needed => Err(Resource::GlobalMemory.short_of(
            needed,
            size,
            format!("the program needs {needed} bytes of global memory, and the chip has {size}"),
        )),
        _ => Ok(()),
    }
}
