//! Whether a model would compile, found out quickly enough for an error message.
//!
//! The stages ahead of scheduling take little time, and raise most refusals. A small model then goes
//! through the rest too. For a large one, what the rest would count is estimated on the high side.

use super::setting::Request;
use crate::compile::space::Space;
use crate::compile::{self, segments};
use crate::frontend::Model;
use crate::options::{Effort, Lever, Options, Replication};
use crate::spatial::size;
use crate::spatial::size::Size;
use crate::spatial::state::Keeping;
use crate::spatial::{self, Candidates, Network, Planner, segment};
use pimc_base::Result;
use pimc_base::error::Resource;
use pimc_target::Chip;

/// Operations that compile in a blink, and in a few seconds.
const FEW_OPERATIONS: u64 = 30_000;
const BEARABLE_OPERATIONS: u64 = 1_000_000;

/// Memories that only an unusual model outgrows once it has been mapped.
const ROOMY_SCRATCHPAD: u64 = 16 << 10;
const ROOMY_GLOBAL_MEMORY: u64 = 256 << 20;

/// The quick counts are on the low side, so a value that is chosen by them leaves this much room.
const HEADROOM: u64 = 4;

/// What is known of a compile before anything is scheduled.
struct Outline {
    operations: u64,
    global_bytes: u64,
}

/// `lacked` is what the user's own request was refused for.
pub fn run(model: &Model, Request { chip, options, .. }: &Request, lacked: Resource) -> Result<()> {
    let sizes_programs = matches!(lacked, Resource::Scratchpad | Resource::ProgramSize);
    let outline = outline(model, chip, options, if sizes_programs { HEADROOM } else { 1 })?;
    // These limits bear on the mapping that the search chooses, and not only on its first.
    let depends_on_search = chip.instruction_memory_bytes().is_some()
        || chip.has_paper_format()
        || chip.global_bytes().is_some_and(|bytes| bytes < ROOMY_GLOBAL_MEMORY);
    let may_fail_late = depends_on_search
        || chip.local_bytes() < ROOMY_SCRATCHPAD
        || options.mapping.is_some()
        || options.replication == Some(Replication::Width);
    if outline.operations > if may_fail_late { BEARABLE_OPERATIONS } else { FEW_OPERATIONS } {
        return compile::require_global_memory(chip, outline.global_bytes);
    }
    let effort = if depends_on_search { options.effort } else { Effort::Low };
    compile::whole_or_in_segments(model, chip, &Options { effort, ..options.clone() }).map(drop)
}

fn outline(model: &Model, chip: &Chip, options: &Options, headroom: u64) -> Result<Outline> {
    if segments::are_asked_for(model, options)? {
        return in_segments(model, chip, options);
    }
    match whole(model, chip, options, headroom) {
        Err(error) if error.does_not_fit() && segments::can_help(model, chip, options)? => {
            in_segments(model, chip, options)
        }
        outcome => outcome,
    }
}

/// With its state in global memory, which is the compiler's last resort.
fn whole(model: &Model, chip: &Chip, options: &Options, headroom: u64) -> Result<Outline> {
    let bits = compile::weight_bits(model, options);
    let keeping = Keeping { pairs: &model.state, cores: 0 };
    let core = &chip.plain_core(bits)?;
    let network = spatial::network(&model.graph, bits, core.addressable_bytes(), keeping);
    size::check_network(&network, core)?;
    let candidates = Candidates::new(&network, core, options)?;
    let policy = candidates.policy(compile::wanted_policy(chip, options))?;
    let target = chip.resolve(bits, compile::core_count(chip, &candidates, policy)?)?;

    let strategy = Space::new(&candidates, &target, policy).fallback(&candidates);
    let mapping = Planner::new(&candidates, &target, policy, strategy.cores).map(&strategy)?;
    let size = mapping.map(|mapping| Size::of(&network, &mapping, &target)).unwrap_or_default();
    size.check_with_headroom(headroom)?;
    let operations = size::operations_of(&network, core).max(size.operations as u64);
    Ok(Outline { operations, global_bytes: tensor_bytes(&network) })
}

fn in_segments(model: &Model, chip: &Chip, options: &Options) -> Result<Outline> {
    let greedy = Options { without: vec![Lever::ChosenCuts], ..options.clone() };
    let partition = segments::Cutting::new(model, chip, &greedy)?.partition;
    let network = &partition.units.network;
    let mut global_bytes = tensor_bytes(network);
    if partition.candidates.iter().any(|cuts| segment::reprograms(cuts)) {
        global_bytes = global_bytes.saturating_mul(options.batch as u64) + weight_bytes(network);
    }
    Ok(Outline {
        operations: size::operations_of(network, partition.target.plain_core()),
        global_bytes,
    })
}

/// Ports and spills: a few of the largest tensors.
fn tensor_bytes(network: &Network) -> u64 {
    let bytes = |layer: &spatial::Layer| {
        layer.shape.elements() as u64 * u64::from(network.bits_of(layer.element).div_ceil(8))
    };
    HEADROOM * network.layers.iter().map(bytes).fold(0, u64::max)
}

/// Twice over, since layouts pad their matrices and shift copies of a kernel.
fn weight_bytes(network: &Network) -> u64 {
    let convolutions = network.layers.iter().filter_map(|layer| layer.convolution());
    let weights: usize = convolutions.map(|conv| conv.fan_in() * conv.layer.shape.c).sum();
    2 * weights as u64 * u64::from(network.bits.div_ceil(8))
}
