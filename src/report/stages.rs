//! The stages of a mapping, found from where its layers lie, and the pace that each could keep.
//!
//! A bundle does not record its stages, so they are taken to be the runs of layers that share no
//! core. To time one alone, every other core's program is cut down to its side of the stage's
//! transfers. Those cores are then always ready, and the interval that the simulator finds is the
//! stage's own.

use super::data::Layer;
use pimc_base::{Monitor, Result};
use pimc_bundle::Programs;
use pimc_sim::timing;
use pimc_sim::timing::TimingModel;
use pimc_target::isa::{Instruction, Opcode};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Consecutive layers that share no core with any other layer, and so can be on another sample.
#[derive(Serialize)]
pub struct Stage {
    layers: Range<usize>,
    cores: BTreeSet<usize>,
    /// Its interval between samples if no other stage ever kept it waiting.
    time_ns: f64,
}

/// Empty where all layers make one stage.
pub fn stages(layers: &[Layer], programs: &Programs, monitor: &Monitor) -> Result<Vec<Stage>> {
    let cores_of_layers: Vec<_> = layers.iter().map(|layer| &layer.cores[..]).collect();
    let runs = runs_that_share_no_core(&cores_of_layers);
    if runs.len() < 2 {
        return Ok(Vec::new());
    }
    let stage = |layers: Range<usize>| {
        let cores = cores_of_layers[layers.clone()].concat().into_iter().collect();
        let time_ns =
            timing::measure(&alone(programs, &cores), TimingModel::Strict, monitor)?.interval_ns;
        Ok(Stage { layers, cores, time_ns })
    };
    runs.into_iter().map(stage).collect()
}

fn runs_that_share_no_core(cores_of_layers: &[&[usize]]) -> Vec<Range<usize>> {
    let mut last_layer_on = BTreeMap::new();
    for (layer, cores) in cores_of_layers.iter().enumerate() {
        last_layer_on.extend(cores.iter().map(|&core| (core, layer)));
    }
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (layer, cores) in cores_of_layers.iter().enumerate() {
        let Some(end) = cores.iter().map(|core| last_layer_on[core] + 1).max() else { continue };
        match runs.last_mut() {
            Some(run) if layer < run.end => run.end = run.end.max(end),
            _ => runs.push(layer..end),
        }
    }
    runs
}

/// The programs with every other core doing nothing but its side of the stage's transfers.
fn alone(programs: &Programs, stage: &BTreeSet<usize>) -> Programs {
    let meets_stage = |instruction: &&Instruction| {
        instruction.op.has_peer() && stage.contains(&(instruction.arg as usize))
    };
    // The scalar instructions that set its address are gone, so it uses address 0.
    let bare = |instruction: &Instruction| match instruction.op {
        Opcode::Sync => *instruction,
        _ => Instruction { b: 0, ..*instruction },
    };
    let program = |(core, whole): (usize, &Vec<Instruction>)| {
        if stage.contains(&core) {
            whole.clone()
        } else {
            whole.iter().filter(meets_stage).map(bare).collect()
        }
    };
    Programs {
        target: programs.target.clone(),
        groups: programs.groups.clone(),
        cores: programs.cores.iter().enumerate().map(program).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_core_joins_all_the_layers_between() {
        let runs = runs_that_share_no_core(&[&[0], &[1], &[0, 2], &[], &[3], &[4, 5], &[5]]);
        assert_eq!(runs, [0..3, 4..5, 5..7]);
    }
}
