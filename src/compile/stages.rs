//! Spreads a decoder's blocks over chips, so that no crossbar is ever reprogrammed.
//!
//! A token passes every weight once, so nothing could share the cost of programming. Each chip takes
//! as many whole blocks, and the last ones take the blocks that are left and the scoring layer.

use super::{Compiled, compile_pinned, model_for};
use crate::frontend::{Blocks, Model};
use crate::graph::{Graph, NodeId, Op, StatePair};
use crate::options::Options;
use crate::spatial::segment::Stager;
use crate::spatial::spec::{MappingSpec, SegmentPin, SegmentStart};
use crate::spatial::state;
use pimc_base::Result;
use pimc_base::error::Resource;
use pimc_base::limits::{MAX_CORES, MAX_SEGMENTS};
use pimc_base::text::{count, counted};
use pimc_target::Chip;
use rustc_hash::FxHashMap;

/// With more weights, a model takes minutes to quantize and to cut, so its size is judged first.
pub(crate) const MANY_WEIGHTS: usize = 1 << 29;

/// How blocks are dealt to chips.
#[derive(Debug, Clone, Copy)]
pub struct Staging {
    /// The blocks of one stage. A stage has one chip, unless a single block needs more.
    pub blocks: usize,
    pub chips: usize,
}

impl Staging {
    /// The stagings that a chip allows, by ascending blocks. The last has the whole on one chip, if
    /// that fits. The graph may still have float weights, which are to get `weight_bits`.
    pub(crate) fn all(
        graph: &Graph,
        pairs: &[StatePair],
        blocks: &Blocks,
        weight_bits: u32,
        chip: &Chip,
        options: &Options,
    ) -> Result<Vec<Self>> {
        let core = chip.plain_core(weight_bits)?;
        let cores = chip.cores().unwrap_or(MAX_CORES);
        let states = pairs.iter().filter_map(|pair| graph.state_ports(pair));
        let bytes = states.map(|ports| state::bytes_of(graph, ports.input.node, options.bits));
        let block_bytes = bytes.sum::<usize>() / blocks.count();
        Stager::with(graph, &core, cores, &options.settings_on(chip), |stager| {
            if stager.chips_between(None, None)? == 1 {
                return Ok(vec![Self { blocks: blocks.count(), chips: 1 }]);
            }
            let mut all = Vec::new();
            for each in 1..=blocks.count() {
                options.monitor.check()?;
                let chips = stager.chips_between(None, Some(blocks.edge_after(each)))?;
                let keeps_state =
                    state::cores_for(each * block_bytes, core.addressable_bytes()) <= cores;
                if each > 1 && (chips > 1 || !keeps_state) {
                    break;
                }
                let stages = blocks.count() / each;
                let rest = stager.chips_between(Some(blocks.edge_after(stages * each)), None)?;
                all.push(Self { blocks: each, chips: stages * chips + rest });
            }
            Ok(all)
        })
    }

    /// The tensors with which the stages end, in a model that has the first `count` of the blocks.
    pub(crate) fn ends(self, blocks: &Blocks, count: usize) -> Vec<&str> {
        (1..=count / self.blocks).map(|stage| blocks.edge_after(stage * self.blocks)).collect()
    }
}

/// Compiles a model for as many chips as hold all its weights at once, where one ends with each of
/// the tensors `ends`. Also gives the chips up to the first of those.
pub(crate) fn on_enough_chips(
    model: &Model,
    ends: &[&str],
    chip: &Chip,
    options: &Options,
) -> Result<(Compiled, usize)> {
    let integer = model_for(model, chip, options)?;
    let core = chip.plain_core(super::weight_bits(integer, options))?;
    let cores = chip.cores().unwrap_or(MAX_CORES);
    let settings = options.settings_on(chip);
    let starts = Stager::with(&integer.graph, &core, cores, &settings, |own| own.starts(ends))?;
    let is_end = |start: &SegmentStart| matches!(start, SegmentStart::After(_));
    let first_stage = starts.iter().position(is_end).unwrap_or(starts.len()) + 1;
    let options = Options { chips: starts.len() + 1, ..options.clone() };
    let pin = |from| SegmentPin { from, chip: None, layers: Default::default() };
    let segments = starts.into_iter().map(pin).collect();
    let spec = MappingSpec { segments, ..MappingSpec::default() };
    Ok((compile_pinned(model, chip, &options, &spec)?, first_stage))
}

/// Refuses a large model that the chips can hold neither in their crossbars nor, to program them
/// from, in their global memories.
pub(super) fn require_room_for_weights(
    model: &Model,
    chip: &Chip,
    options: &Options,
) -> Result<()> {
    let graph = &model.graph;
    // Layers may share their weights.
    let matrix = |id: NodeId| {
        let Op::Linear(layer) = &graph[id].op else { return None };
        let fan_in = graph[graph.operands(id)[0]].shape.c / layer.groups * layer.window.taps();
        Some((layer.weights.bytes.as_ptr(), fan_in * graph[id].shape.c))
    };
    let matrices = FxHashMap::from_iter(graph.order().into_iter().filter_map(matrix));
    let weights: usize = matrices.values().sum();
    if weights <= MANY_WEIGHTS {
        return Ok(());
    }
    let bits = model.expected_weight_bits().unwrap_or(options.bits);
    let core = chip.plain_core(bits)?;
    let cores = chip.cores().unwrap_or(MAX_CORES);
    let in_crossbars =
        cores * core.crossbars() * core.cells().rows() * core.cells().weights_across();
    let in_memory = match chip.global_bytes() {
        _ if !chip.can_be_reprogrammed() => 0,
        Some(bytes) => (bytes as usize).saturating_mul(8) / bits as usize,
        None => usize::MAX,
    };
    if weights <= in_crossbars.max(in_memory).saturating_mul(options.chips) {
        return Ok(());
    }
    let settings = options.settings_on(chip);
    let chips = Stager::with(graph, &core, cores, &settings, |own| own.chips_between(None, None))?;
    let advice = if chips <= MAX_SEGMENTS {
        format!("pass --chips {chips}")
    } else {
        format!("it would take {chips} chips, and the limit is {MAX_SEGMENTS}, so raise --cores")
    };
    let cause = format!(
        "the model has {} weights, which is more than the crossbars and the global memory of {} \
         hold; {advice}",
        count(weights as u64),
        counted(options.chips, "chip")
    );
    Err(Resource::Chips.short_of(chips as u64, options.chips as u64, cause))
}
